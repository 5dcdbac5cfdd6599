//! The functions that the objects of a shared library define, by whether another binary may replace them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use object::read::archive::ArchiveFile;
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex};
use object::{SymbolKind, elf};

use super::parse::FATBIN_SECTIONS;
use crate::base::Result;

/// `operator new` and `operator delete`, of which a process must have one set.
const ALLOCATORS: [&str; 4] = ["_Znw", "_Zna", "_Zdl", "_Zda"];
/// Every kernel's stub calls it.
const IN_EVERY_STUB: &str = "__cudaPopCallConfiguration";

#[derive(Clone, PartialEq, Eq, Hash)]
enum Place {
    Symbol(String),
    /// With its object's number.
    Section(usize, SectionIndex),
}

#[derive(Default)]
pub struct Functions {
    objects: usize,
    /// Each with whether it is bound if it leads to a kernel.
    defined: BTreeMap<String, bool>,
    /// In the objects with device code, what refers to each place.
    users: HashMap<Place, Vec<Place>>,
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
            self.objects += 1;
            // An archive's member is not aligned.
            self.add_object(&Vec::from(object)).ok();
        }
        Ok(())
    }

    fn add_object(&mut self, data: &[u8]) -> object::read::Result<()> {
        let file = ElfFile64::<LE>::parse(data)?;
        if file.kind() != ObjectKind::Relocatable {
            return Ok(());
        }
        let has_device_code = FATBIN_SECTIONS.iter().any(|name| file.section_by_name_bytes(name).is_some());
        let name_of = |bytes| String::from_utf8_lossy(bytes).into_owned();
        for symbol in file.symbols().filter(|symbol| symbol.is_global() && symbol.kind() == SymbolKind::Text) {
            let (Some(section), name) = (symbol.section_index(), name_of(symbol.name_bytes()?)) else { continue };
            // A template or an inline function is weak too, but lies in a group.
            let flags = file.section_by_index(section)?.elf_section_header().sh_flags.get(LE);
            let is_hook = symbol.is_weak() && !flags.contains(elf::SHF_GROUP);
            let may_bind = has_device_code && !is_hook && !ALLOCATORS.iter().any(|start| name.starts_with(start));
            if may_bind {
                self.users.entry(Place::Section(self.objects, section)).or_default().push(Place::Symbol(name.clone()));
            }
            *self.defined.entry(name).or_default() |= may_bind;
        }
        for section in file.sections().filter(|_| has_device_code) {
            for (_, relocation) in section.relocations() {
                let RelocationTarget::Symbol(index) = relocation.target() else { continue };
                let symbol = file.symbol_by_index(index)?;
                let used = match symbol.section_index().filter(|_| symbol.is_local()) {
                    Some(own) => Place::Section(self.objects, own),
                    None => Place::Symbol(name_of(symbol.name_bytes()?)),
                };
                self.users.entry(used).or_default().push(Place::Section(self.objects, section.index()));
            }
        }
        Ok(())
    }

    /// Those that cannot lead to a kernel. `None` if that is all of them.
    pub fn replaceable(&self) -> Option<Vec<String>> {
        let start = Place::Symbol(IN_EVERY_STUB.to_owned());
        let (mut reached, mut pending) = (HashSet::new(), vec![&start]);
        while let Some(place) = pending.pop() {
            pending.extend(self.users.get(place).into_iter().flatten().filter(|user| reached.insert(*user)));
        }
        let is_bound = |name: &String| self.defined[name] && reached.contains(&Place::Symbol(name.clone()));
        let others = Vec::from_iter(self.defined.keys().filter(|name| !is_bound(name)).cloned());
        (others.len() < self.defined.len()).then_some(others)
    }
}
