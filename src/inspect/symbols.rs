//! What an ELF file offers to the dynamic loader, and what it asks of it.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::read::{ReadCache, ReadRef};

use super::parse::Dynamic;
use crate::base::Result;

pub struct Symbol {
    pub name: String,
    pub version: Option<String>,
    /// Its place in the dynamic symbol table.
    pub index: usize,
}

#[derive(Default)]
pub struct Linkage {
    pub machine: u16,
    pub needed: Vec<String>,
    /// Its `RUNPATH` or `RPATH`, and the bytes of the file that hold nothing but that text and its NUL.
    pub search_path: Option<(String, Range<usize>)>,
    pub defined: Vec<Symbol>,
    /// Without the weak ones, which may stay undefined.
    pub undefined: Vec<Symbol>,
    /// The symbol versions that it needs, each with its library.
    pub versions: Vec<(String, String)>,
    /// Where the table of its symbols' versions starts in the file.
    pub version_table: Option<usize>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A symbol as the source spells it.
pub fn demangled(name: &str) -> String {
    let symbol = cpp_demangle::Symbol::new(name).ok().filter(|_| name.starts_with("_Z"));
    let mut spelt = Bounded { text: String::new(), limit: 100 * name.len() };
    match symbol.map(|symbol| symbol.structured_demangle(&mut spelt, &Default::default())) {
        Some(Ok(())) => spelt.text,
        _ => name.to_owned(),
    }
}

/// Each few bytes of a mangled name can double its length.
struct Bounded {
    text: String,
    limit: usize,
}

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, more: &str) -> std::fmt::Result {
        self.text.push_str(more);
        if self.text.len() > self.limit { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// These libraries and all that they need, as far as `find` finds them.
pub fn load_all<'a>(
    names: impl Iterator<Item = &'a String>,
    find: impl Fn(&str) -> Option<PathBuf>,
) -> Result<BTreeMap<String, Linkage>> {
    let (mut pending, mut loaded) = (Vec::from_iter(names.cloned()), BTreeMap::new());
    while let Some(name) = pending.pop() {
        if !loaded.contains_key(&name)
            && let Some(path) = find(&name)
            && let Some(linkage) = Linkage::read(&path)?
        {
            pending.extend(linkage.needed.iter().cloned());
            loaded.insert(name, linkage);
        }
    }
    Ok(loaded)
}

impl Linkage {
    /// The symbols that it needs and none of `others` has. Those with a version do not count, as the linker gives one
    /// only to a symbol that it found.
    pub fn undefined_by<'a>(&self, others: impl Iterator<Item = &'a Self>) -> Vec<&Symbol> {
        let plain = self.undefined.iter().filter(|one| one.version.is_none());
        let mut open: HashMap<&str, &Symbol> = plain.map(|one| (one.name.as_str(), one)).collect();
        for defined in others.flat_map(|other| &other.defined) {
            open.remove(defined.name.as_str());
        }
        let mut open = Vec::from_iter(open.into_values());
        open.sort_by_key(|one| &one.name);
        open
    }

    /// `None` unless it is a 64-bit ELF file with a dynamic section.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let (mut file, mut start) = (fs_err::File::open(path)?, Vec::new());
        file.by_ref().take(6).read_to_end(&mut start)?;
        if start != b"\x7fELF\x02\x01" {
            return Ok(None);
        }
        Self::parse(&ReadCache::new(file)).map_err(|error| error.context(format!("{} is damaged", path.display())))
    }

    fn parse<'a>(data: impl ReadRef<'a>) -> Result<Option<Self>> {
        let header = FileHeader64::<LE>::parse(data)?;
        let sections = header.sections(LE, data)?;
        let Some((_, strings_at)) = sections.dynamic(LE, data)? else { return Ok(None) };
        // One read for all the names: libtorch has a hundred thousand.
        let section = sections.section(strings_at)?;
        let bytes = section.data(LE, data)?;
        let strings = object::StringTable::<&[u8]>::new(bytes);
        let Dynamic { needed, versions, search_path_at, .. } = Dynamic::read(&sections, LE, data, strings, usize::MAX)?;
        let search_path = search_path_at.and_then(|at| {
            let (path, start) = (strings.get(at as u32).ok()?, (section.sh_offset(LE) + at) as usize);
            Some((text(path), start..start + path.len() + 1))
        });
        let mut linkage = Self { machine: header.e_machine(LE).0, needed, versions, search_path, ..Self::default() };
        let versions = sections.versions(LE, data)?.unwrap_or_default();
        for (index, symbol) in sections.symbols(LE, data, elf::SHT_DYNSYM)?.enumerate() {
            // A linker stores a name that ends another string only as that string's end.
            let name_at = section.sh_offset(LE) as usize + symbol.st_name(LE) as usize;
            if let Some((_, place)) = linkage.search_path.as_mut().filter(|(_, place)| place.contains(&name_at)) {
                place.end = name_at;
            }
            let list = match symbol.is_undefined(LE) {
                _ if symbol.st_bind() == elf::STB_LOCAL => continue,
                true if symbol.is_weak() => continue,
                true => &mut linkage.undefined,
                false => &mut linkage.defined,
            };
            let version = versions.version(versions.version_index(LE, index).index())?.map(|one| text(one.name()));
            list.push(Symbol { name: text(symbol.name(LE, strings)?), version, index: index.0 });
        }
        let table = sections.iter().find(|one| one.sh_type(LE) == elf::SHT_GNU_VERSYM);
        linkage.version_table = table.map(|table| table.sh_offset(LE) as usize);
        Ok(Some(linkage))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_that_doubles_itself_stays_mangled() {
        let doublings = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|at| format!("S_IS{at}_S{at}_E"));
        let name = format!("_Z1f1AIiE{}", String::from_iter(doublings));
        assert_eq!(super::demangled(&name), name);
        assert_eq!(super::demangled(&name[..19]), "f(A<int>, A<A<int>, A<int> >)");
    }
}
