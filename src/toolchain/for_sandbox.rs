//! Makes a toolchain run on its own loader and libc, with no namespace.
//!
//! gcc starts its own children, so its programs get a loader path and a library path that are relative
//! to a step's root. NVIDIA's programs stay as they are, and steps start them through that loader.

use std::path::Path;

use object::Endianness;
use object::elf::{DT_RPATH, DT_RUNPATH, FileHeader64, PT_INTERP, SHT_DYNAMIC};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};

use crate::base::{Platform, RelPath, Result};
use crate::fetch::Package;
use crate::store::{FileRef, TreeWriter};

/// The directory of the loader and the tools' libraries, as a step sees it. Short enough to overwrite `$ORIGIN/../lib`.
pub const LOADER: &str = "tools/loader";

/// Keeps gcc from resolving links, which would write the store's path into its output.
pub const RELATIVE_GCC: [&str; 2] = ["-no-canonical-prefixes", "-fno-canonical-system-headers"];

/// A program that has the machine's loader written into it, started on the locked one.
pub fn on_locked_loader(program: &str) -> Vec<String> {
    strings![format!("{LOADER}/ld.so"), "--library-path", LOADER, program]
}

/// The new content of a file that must be rewritten for the sandbox.
pub fn rewrite(package: &Package, path: &Path, file: FileRef) -> Result<Option<Vec<u8>>> {
    let is_gcc =
        ["gcc_impl_", "gxx_impl_", "binutils_impl_", "ld_impl_"].iter().any(|name| package.name.starts_with(name));
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !is_gcc {
        Ok(None)
    } else if name == "specs" {
        Ok(Some(without_rpath(&fs_err::read_to_string(path)?).into_bytes()))
    } else if file.executable && !name.contains(".so") && !name.starts_with("cc1obj") && !name.ends_with("lto-dump") {
        Ok(with_own_loader(fs_err::read(path)?))
    } else {
        Ok(None)
    }
}

/// conda's gcc would write its install prefix into every result.
pub fn without_rpath(specs: &str) -> String {
    let mut parts = specs.split("-rpath /");
    let first = parts.next().unwrap_or_default();
    [first]
        .into_iter()
        .chain(parts.map(|part| part.trim_start_matches(|c: char| !c.is_whitespace() && c != '}')))
        .collect()
}

fn with_own_loader(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let header = FileHeader64::<Endianness>::parse(&*bytes).ok()?;
    let endian = header.endian().ok()?;
    let interpreter =
        header.program_headers(endian, &*bytes).ok()?.iter().find(|one| one.p_type(endian) == PT_INTERP)?;
    let mut edits = vec![(interpreter.p_offset(endian), format!("{LOADER}/ld.so"))];
    let sections = header.sections(endian, &*bytes).ok()?;
    let dynamic = sections.iter().find(|section| section.sh_type(endian) == SHT_DYNAMIC)?;
    let (entries, strings) = dynamic.dynamic(endian, &*bytes).ok()??;
    let strings = sections.section(strings).ok()?.sh_offset(endian);
    let paths = entries.iter().filter(|entry| [DT_RPATH, DT_RUNPATH].contains(&entry.d_tag(endian)));
    edits.extend(paths.map(|entry| (strings + entry.d_val(endian), LOADER.to_owned())));
    for (offset, text) in edits {
        let old =
            bytes.get_mut(offset as usize..)?.get_mut(..=text.len()).filter(|old| !old[..text.len()].contains(&0))?;
        old.copy_from_slice(format!("{text}\0").as_bytes());
    }
    Some(bytes)
}

/// Gathers the sysroot's glibc and the tools' other libraries in one directory.
pub fn add_loader(tree: &mut TreeWriter, platform: Platform) -> Result<()> {
    let folders = ["lib".to_owned(), format!("{}/sysroot/lib64", platform.triple())];
    let is_library =
        |path: &&RelPath| path.name().contains(".so") && folders.iter().any(|folder| folder == path.parent().as_str());
    for path in tree.listing.keys().filter(is_library).cloned().collect::<Vec<_>>() {
        tree.add_link(&format!("loader/{}", path.name()).parse()?, &format!("../{path}"))?;
        if path.name().starts_with("ld-linux-") {
            tree.add_link(&"loader/ld.so".parse()?, &format!("../{path}"))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_install_prefix_leaves_the_specs() {
        assert_eq!(
            super::without_rpath("%{T*} %{!static:-rpath /a_placehold/lib} -rpath /b x"),
            "%{T*} %{!static:}  x"
        );
    }
}
