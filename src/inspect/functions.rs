//! The functions that the objects of a shared library define, by whether another binary may replace them.

use std::collections::BTreeSet;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::parse::FATBIN_SECTIONS;
use crate::base::Result;

/// `operator new` and `operator delete`, of which a process must have one set.
const ALLOCATORS: [&str; 4] = ["_Znw", "_Zna", "_Zdl", "_Zda"];

#[derive(Default)]
pub struct Functions {
    /// Those of objects with device code: kernels' stubs, and what launches them.
    bound: BTreeSet<String>,
    others: BTreeSet<String>,
}

impl Functions {
    /// Adds an object or an archive. What cannot be parsed is left for the linker to refuse.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let bytes = fs_err::read(path)?;
        let objects = match ArchiveFile::parse(&*bytes) {
            Ok(archive) => archive.members().map_while(Result::ok).filter_map(|one| one.data(&*bytes).ok()).collect(),
            Err(_) => vec![&*bytes],
        };
        for object in objects {
            // An archive's member is not aligned.
            self.add_object(&Vec::from(object)).ok();
        }
        Ok(())
    }

    fn add_object(&mut self, data: &[u8]) -> object::read::Result<()> {
        let header = FileHeader64::<LE>::parse(data)?;
        if header.e_type(LE) != elf::ET_REL {
            return Ok(());
        }
        let sections = header.sections(LE, data)?;
        let has_device_code = FATBIN_SECTIONS.iter().any(|name| sections.section_by_name(LE, name).is_some());
        let symbols = sections.symbols(LE, data, elf::SHT_SYMTAB)?;
        for (index, symbol) in symbols.enumerate().filter(|(_, symbol)| symbol.st_bind() != elf::STB_LOCAL) {
            let Some(section) = symbols.symbol_section(LE, symbol, index)? else { continue };
            if ![elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type()) {
                continue;
            }
            let name = String::from_utf8_lossy(symbols.symbol_name(LE, symbol)?).into_owned();
            // A template or an inline function is weak too, but lies in a group.
            let is_hook = symbol.is_weak() && !sections.section(section)?.sh_flags(LE).contains(elf::SHF_GROUP);
            let is_bound = has_device_code && !is_hook && !ALLOCATORS.iter().any(|start| name.starts_with(start));
            if is_bound { &mut self.bound } else { &mut self.others }.insert(name);
        }
        Ok(())
    }

    /// `None` if that is all of them.
    pub fn replaceable(&self) -> Option<Vec<String>> {
        (!self.bound.is_empty()).then(|| self.others.difference(&self.bound).cloned().collect())
    }
}
