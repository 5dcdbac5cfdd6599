//! What an ELF file asks of the dynamic loader.

use object::elf;
use object::read::elf::{Dyn, FileHeader, SectionTable};
use object::read::{ReadRef, Result, StringTable};

use super::span::text;

#[derive(Default)]
pub struct Dynamic {
    pub needed: Vec<String>,
    pub soname: Option<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// Where the later of those two starts among the strings.
    pub search_path_at: Option<u64>,
    /// The symbol versions that it needs, each with its library.
    pub versions: Vec<(String, String)>,
}

impl Dynamic {
    /// `most` bounds each list, as all of a damaged file's entries may name one long string.
    pub fn read<'a, Elf: FileHeader, R: ReadRef<'a>>(
        sections: &SectionTable<'a, Elf, R>,
        endian: Elf::Endian,
        data: R,
        strings: StringTable<'a, impl ReadRef<'a>>,
        most: usize,
    ) -> Result<Self> {
        let mut found = Self::default();
        let entries = sections.dynamic(endian, data)?.map(|(entries, _)| entries).unwrap_or_default();
        for entry in entries.iter().take(most) {
            let (value, at) = (|| entry.string(endian, strings).map(text), Some(entry.d_val(endian).into()));
            match entry.d_tag(endian) {
                elf::DT_NEEDED => found.needed.push(value()?),
                elf::DT_SONAME => found.soname = Some(value()?),
                elf::DT_RPATH => (found.rpath, found.search_path_at) = (Some(value()?), at),
                elf::DT_RUNPATH => (found.runpath, found.search_path_at) = (Some(value()?), at),
                _ => {}
            }
        }
        let Some((mut needs, _)) = sections.gnu_verneed(endian, data)? else { return Ok(found) };
        for _ in 0..most {
            let Some((library, mut versions)) = needs.next()? else { break };
            while let Some(version) = versions.next()?
                && found.versions.len() < most
            {
                found.versions.push((text(version.name(endian, strings)?), text(library.file(endian, strings)?)));
            }
        }
        Ok(found)
    }
}
