//! The `.lib` files that link a program to a DLL. NVIDIA's wheels of cuDNN, cuBLAS and others leave them out.

use std::io::Cursor;
use std::path::Path;

use ar_archive_writer::{COFFShortExport, MachineTypes, write_import_library};
use object::read::ReadCache;
use object::read::pe::PeFile64;

use crate::base::Result;

fn export_names(dll: std::fs::File) -> object::Result<Vec<String>> {
    let cache = ReadCache::new(dll);
    let Some(table) = PeFile64::parse(&cache)?.export_table()? else { return Ok(Vec::new()) };
    let names = table.name_iter().map(|(pointer, _)| table.name_from_pointer(pointer));
    names.map(|name| Ok(String::from_utf8_lossy(name?).into_owned())).collect()
}

pub fn write(dll: &Path) -> Result<Vec<u8>> {
    let file_name = dll.file_name().unwrap_or_default().to_string_lossy();
    let names = export_names(fs_err::File::open(dll)?.into_file());
    let export = |name: String| COFFShortExport {
        name,
        ext_name: None,
        symbol_name: None,
        import_name: None,
        export_as: None,
        ordinal: 0,
        noname: false,
        data: false,
        private: false,
        constant: false,
    };
    let names = names.map_err(|error| failed!("cannot read the exports of {file_name}: {error}"))?;
    let (exports, mut library) = (Vec::from_iter(names.into_iter().map(export)), Cursor::new(Vec::new()));
    write_import_library(&mut library, &file_name, &exports, MachineTypes::AMD64, false, true, &[])?;
    Ok(library.into_inner())
}
