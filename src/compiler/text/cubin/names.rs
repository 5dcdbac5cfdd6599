//! The names in a cubin's string and symbol tables, and their order.
//!
//! `ptxas` fills a table in passes, and goes through the kernels in each. Up to `.debug_frame` there is one pass. After it
//! there is one for each kind of name. A name of the whole module follows the first kernel that needs it.

use std::collections::{HashMap, HashSet};

use super::super::whole::{InParts, require};

/// How the name of a kernel's own section starts, less the starts in `WRAPPERS`.
const OWN_SECTIONS: [&str; 6] =
    [".text.", ".nv.info.", ".nv.shared.", ".nv.constant0.", ".nv.constant2.", ".nv.constant.optimizer."];
/// A section's name may follow these, in this order.
const WRAPPERS: [&str; 4] = [".nv.capmerc", MERCURY, ".rela", ".rel"];
const MERCURY: &str = ".nv.merc";
/// A helper that `ptxas` adds to a kernel. Its number counts through the whole cubin.
const HELPER: &str = "$__internal_";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Name<'a> {
    /// Empty for a name of the whole module.
    pub kernel: &'a str,
    /// Less a helper's number. Empty for a name that `ptxas` has erased.
    pub text: &'a str,
    pub is_helper: bool,
}

fn unwrapped(text: &str) -> &str {
    WRAPPERS.iter().fold(text, |text, start| text.strip_prefix(start).unwrap_or(text))
}

impl<'a> Name<'a> {
    /// `latest` is the kernel of the last name before it that had one.
    pub fn new(text: &'a str, kernels: &HashSet<&str>, latest: &'a str) -> Self {
        if let Some((_, rest)) = text.strip_prefix(HELPER).and_then(|rest| rest.split_once('_')) {
            return Self { kernel: latest, text: rest, is_helper: true };
        }
        let kernel = match text.strip_prefix('$') {
            Some(copy) => copy.split_once('$').map(|(kernel, _)| kernel),
            None => OWN_SECTIONS.iter().find_map(|start| unwrapped(text).strip_prefix(start)).or(Some(text)),
        };
        Self { kernel: kernel.filter(|kernel| kernels.contains(kernel)).unwrap_or_default(), text, is_helper: false }
    }

    pub fn spelt(&self, helpers_before: usize) -> String {
        if self.is_helper { format!("{HELPER}{helpers_before}_{}", self.text) } else { self.text.to_owned() }
    }

    /// For a name after `.debug_frame`.
    fn pass(&self) -> &'a str {
        let (inner, is_mercury) = (unwrapped(self.text), self.text.starts_with(MERCURY));
        let is_relocation = self.text.trim_start_matches(MERCURY).starts_with(".rel");
        let pick = |plain, mercury| if is_mercury { mercury } else { plain };
        if !self.text.starts_with('.') || self.text.starts_with(".nv.reservedSmem") {
            "global symbols"
        } else if is_relocation && !self.kernel.is_empty() {
            pick("relocations", "Mercury's relocations")
        } else if !is_relocation && inner.starts_with(".nv.constant") && !inner.starts_with(".nv.constant0") {
            pick("constants", "Mercury's constants")
        } else if self.text.starts_with(".nv.shared.") || self.text == ".nv.global" {
            "data with no bytes"
        } else {
            self.text.strip_suffix(self.kernel).unwrap_or(self.text)
        }
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'a, T> {
    pub name: Name<'a>,
    pub value: T,
    pass: &'a str,
    /// Its own kernel, or the one that it follows.
    owner: &'a str,
}

pub struct Table<'a, T> {
    pub entries: Vec<Entry<'a, T>>,
    passes: Vec<&'a str>,
    by_owner: HashMap<&'a str, Vec<usize>>,
}

impl<'a, T: Copy> Table<'a, T> {
    pub fn new(names: Vec<(Name<'a>, T)>, first_kernel: &'a str) -> Self {
        let mut table = Self { entries: Vec::new(), passes: vec![""], by_owner: HashMap::new() };
        let (mut pass, mut owner) = ("", first_kernel);
        for (name, value) in names {
            let is_in_first_pass = pass.is_empty() && name.text != ".debug_frame";
            if !is_in_first_pass && !name.text.is_empty() && name.pass() != pass {
                (pass, owner) = (name.pass(), first_kernel);
                if !table.passes.contains(&pass) {
                    table.passes.push(pass);
                }
            }
            if !name.kernel.is_empty() {
                owner = name.kernel;
            }
            table.by_owner.entry(owner).or_default().push(table.entries.len());
            table.entries.push(Entry { name, value, pass, owner });
        }
        table
    }

    /// The table of a cubin with these kernels, each from a table of its own. The module's names must come out as they
    /// are in this one, the frame's, and get its values. Each entry comes with the place of its kernel.
    pub fn merge(&self, kernels: &[(&str, &Self)]) -> InParts<Vec<(Option<usize>, Entry<'a, T>)>> {
        let (mut passes, mut merged) = (self.passes.clone(), Vec::new());
        for (place, (kernel, table)) in kernels.iter().enumerate() {
            for entry in table.by_owner.get(kernel).into_iter().flatten().map(|at| table.entries[*at]) {
                if !passes.contains(&entry.pass) {
                    let before = table.passes.iter().take_while(|pass| **pass != entry.pass);
                    let last = before.filter_map(|pass| passes.iter().position(|known| known == pass)).last();
                    let at = last.unwrap_or(0) + 1;
                    let is_certain = passes.get(at).is_none_or(|next| self.passes.contains(next));
                    require(is_certain, "the order of the cubin's names is not known")?;
                    passes.insert(at, entry.pass);
                }
                merged.push((Some(place), entry));
            }
        }
        merged.sort_by_cached_key(|(_, entry)| passes.iter().position(|pass| *pass == entry.pass));
        let mut expected = self.entries.iter().filter(|entry| entry.name.kernel.is_empty());
        for (place, entry) in merged.iter_mut().filter(|(_, entry)| entry.name.kernel.is_empty()) {
            match expected.next().filter(|one| (one.name, one.owner) == (entry.name, entry.owner)) {
                Some(frames) => (*place, *entry) = (None, *frames),
                None => return Err(format!("a kernel adds `{}` to the whole cubin", entry.name.text).into()),
            }
        }
        require(expected.next().is_none(), "ptxas drops a kernel's use of something that all share")?;
        Ok(merged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &str) -> Table<'_, ()> {
        let kernels = HashSet::from(["a", "b", "init"]);
        let names = Vec::from_iter(text.split(' ').map(|word| (Name::new(word, &kernels, ""), ())));
        let first = names.iter().map(|(name, ())| name.kernel).find(|kernel| !kernel.is_empty()).unwrap();
        Table::new(names, first)
    }

    #[test]
    fn a_kernel_may_be_named_like_a_section_of_the_module() {
        let kernel = |text| Name::new(text, &HashSet::from(["init", "info"]), "").kernel;
        assert_eq!([".nv.global.init", ".nv.info", ".nv.merc.nv.info", "$str$1"].map(kernel), [""; 4]);
        assert_eq!([".nv.info.init", ".nv.merc.rela.text.init", "$init$f", "init"].map(kernel), ["init"; 4]);
    }

    #[test]
    fn names_come_kernel_by_kernel_and_then_kind_by_kind() {
        let frame = table(".text.a g .debug_frame .nv.callgraph a .nv.constant0.a");
        let other = table(".text.init x .text.b .debug_frame .nv.callgraph .rela.text.b init b .nv.constant0.b");
        let merged = frame.merge(&[("a", &frame), ("b", &other)]).unwrap();
        let expected = ".text.a g .text.b .debug_frame .nv.callgraph .rela.text.b a b .nv.constant0.a .nv.constant0.b";
        assert_eq!(Vec::from_iter(merged.iter().map(|(_, entry)| entry.name.text)).join(" "), expected);
        assert!(frame.merge(&[("a", &frame), ("init", &other)]).is_err());
    }
}
