//! All that the front end tells of a text: the key of each kernel's PTX, and what the PTX's layout follows from.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use indexmap::IndexSet;
use memchr::memmem;
use petgraph::unionfind::UnionFind;

use super::super::names::made_up_length;
use super::super::unshown::Unshown;
use super::file::{DeviceFile, Item, Role};
use super::keys::Keys;
use super::order::{Order, is_extern_shared, string};
use crate::base::{Digest, Facts};

/// A hash of a file's name, and a line in it.
pub type Line = (u64, u32);

pub fn line((file, number): (&[u8], u32)) -> Line {
    (BuildHasherDefault::<DefaultHasher>::new().hash_one(file), number)
}

pub struct Kernel {
    pub name: String,
    /// Two kernels with the same key have the same PTX, but for the numbers in its names.
    pub key: Digest,
    /// It is the same only if its strings have the numbers that they had.
    pub strings: Digest,
    /// Kernels that the optimiser treats with each other in view have the same number.
    pub group: usize,
    /// For a kernel with no launch bounds, the place of the last one before it that has them. Whether the optimiser tries to
    /// save registers is decided for that one, and the decision stays in force.
    pub follows: Option<usize>,
    /// How many tokens it has once all its calls are inlined.
    pub weight: u64,
    /// Of its `__PRETTY_FUNCTION__`, if it is an instance of a template and was left out.
    pub hash: Option<u64>,
    /// The items that it uses, starting with itself.
    pub items: IndexSet<usize>,
}

pub struct Survey {
    /// In the order of the PTX.
    pub kernels: Vec<Kernel>,
    /// Two texts with the same digest have the same PTX.
    pub digest: Digest,
    /// It is the same only if the strings, the extern functions and the extern shared arrays have the order that they had.
    pub first_uses: Digest,
    /// It is the same only if the kernels and the functions in `apart` have the order that they had.
    pub function_order: Digest,
    /// By name, the item that first declares a variable.
    pub variables: HashMap<String, usize>,
    /// By item, the bytes of a string such as `__func__`.
    pub name_strings: HashMap<usize, Vec<u8>>,
    /// By its bytes or its name, the item in which a string or an extern shared array is first used.
    pub first_users: HashMap<Vec<u8>, usize>,
    /// The functions that may not be inlined. All their callers are in one group.
    pub apart: HashSet<String>,
    /// A test may have made a kernel's `__PRETTY_FUNCTION__` sooner than its own code would have.
    pub may_be_reordered: bool,
    /// By item, the files and lines of a function's statements, in their order.
    pub lines: HashMap<usize, IndexSet<Line>>,
    deciders: HashMap<usize, Vec<usize>>,
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

fn is_name_string(item: &Item) -> bool {
    item.role == Role::Variable
        && item.head_has(&["const"])
        && item.names.iter().all(|name| made_up_length(name).is_some())
}

/// A function's `static` or `__shared__` variable, or its guard.
fn is_local_variable(item: &Item) -> bool {
    item.role == Role::Variable && item.names.iter().any(|name| name.starts_with(b"_ZZ") || name.starts_with(b"_ZG"))
}

/// Whether the optimiser treats an item with all its users in view. It may take the first value of a `static` for a
/// constant, move a shared variable into its only kernel, or fit a function that is not inlined to its callers.
fn ties_users(keys: &Keys, at: usize, item: &Item) -> bool {
    match item.role {
        Role::Variable => !is_extern_shared(item) && (is_local_variable(item) || item.head_has(&["__shared__"])),
        Role::Function | Role::Prototype => {
            keys.recursive.contains(&at) || item.head_has(&["noinline", "__noinline__"])
        }
        _ => false,
    }
}

fn kernels(file: &DeviceFile, keys: &Keys, order: &Order, unshown: &Unshown, of_all: Digest) -> Vec<Kernel> {
    let places = Vec::from_iter((0..file.items.len()).filter(|at| file.items[*at].role == Role::Kernel));
    let ties = Vec::from_iter(file.items.iter().enumerate().map(|(at, item)| ties_users(keys, at, item)));
    let (mut groups, mut first_users, mut kernels) = (UnionFind::new(places.len()), HashMap::new(), Vec::new());
    let mut last_bounded = None;
    for (place, at) in places.into_iter().enumerate() {
        let (name, (items, code)) = (text(file.items[at].names[0]), keys.reach([at]));
        for tied in items.iter().filter(|item| ties[**item]) {
            groups.union(place, *first_users.entry(*tied).or_insert(place));
        }
        last_bounded = file.items[at].head_has(&["__launch_bounds__"]).then_some(place).or(last_bounded);
        let strings = items.iter().filter_map(|item| order.strings.get(item)).flatten();
        let key = [of_all, code].into_iter().chain(unshown.of_kernel(&name));
        kernels.push(Kernel {
            key: Facts::default().words("", key.map(|digest| digest.0)).key(),
            strings: Facts::default().words("", strings.map(|digest| digest.0)).key(),
            group: 0,
            follows: last_bounded.filter(|last| *last != place),
            weight: keys.weights[at],
            hash: file.items[at].hash.filter(|hash| *hash != 0),
            name,
            items,
        });
    }
    for (kernel, group) in kernels.iter_mut().zip(groups.into_labeling()) {
        kernel.group = group;
    }
    let (own, mut of_groups) = (Vec::from_iter(kernels.iter().map(|kernel| kernel.key)), HashMap::new());
    for place in 0..kernels.len() {
        let of_group = *of_groups.entry(kernels[place].group).or_insert_with(|| {
            Facts::default().words("", needed_with(&kernels, [place]).into_iter().map(|other| own[other].0)).key()
        });
        kernels[place].key = Facts::default().add("", own[place]).add("", of_group).key();
    }
    kernels
}

fn needed_with(kernels: &[Kernel], places: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
    let (mut groups, mut needed) =
        (HashSet::<usize>::from_iter(places.into_iter().map(|place| kernels[place].group)), BTreeSet::new());
    loop {
        let members = BTreeSet::from_iter((0..kernels.len()).filter(|place| groups.contains(&kernels[*place].group)));
        if members == needed {
            return needed;
        }
        groups.extend(members.iter().filter_map(|place| Some(kernels[kernels[*place].follows?].group)));
        needed = members;
    }
}

fn may_be_reordered(file: &DeviceFile, name_strings: &HashMap<usize, Vec<u8>>, kernel: &Kernel) -> bool {
    let words = file.items[kernel.items[0]].tokens.iter().filter_map(|token| file.declarations_of(token.text).first());
    let own = HashSet::<&usize>::from_iter(
        words.filter(|at| name_strings.contains_key(at) || is_local_variable(&file.items[**at])),
    );
    let is_pretty = |at: &&usize| name_strings.get(at).is_some_and(|name| memmem::find(name, b" [with ").is_some());
    own.len() > 1 && own.iter().any(is_pretty)
}

impl Survey {
    pub fn new(device_file: &[u8], unshown: &Unshown) -> Self {
        let file = DeviceFile::parse(device_file);
        let (keys, order, items) = (Keys::new(&file, unshown), Order::of(&file), file.items.iter().enumerate());
        let with_role = |role| items.clone().filter(move |(_, item)| item.role == role);
        let (roots, of_roots) = keys.reach(with_role(Role::Unknown).map(|(at, _)| at));
        let of_all = Facts::default().add("", of_roots).add("", unshown.of_all()).key();
        let kernels = kernels(&file, &keys, &order, unshown, of_all);

        let (mut variables, mut name_strings) = (HashMap::new(), HashMap::new());
        for (at, item) in with_role(Role::Variable) {
            let first = file.declarations_of(item.names[0]).first().map_or(at, |first| *first);
            variables.extend(item.names.iter().map(|name| (text(name), first)));
            if is_name_string(item) && item.head().len() < item.tokens.len() {
                name_strings.insert(first, string(&item.tokens[item.head().len() + 1..]));
            }
        }
        let named = with_role(Role::Variable).filter(|(_, item)| !is_name_string(item)).map(|(at, _)| at);
        let (of_variables, variables_digest) = keys.reach(named);
        let used: HashSet<usize> =
            kernels.iter().flat_map(|one| &one.items).chain(&roots).chain(&of_variables).copied().collect();
        let in_order =
            items.clone().filter(|(at, item)| used.contains(at) && !matches!(item.role, Role::Type | Role::Prototype));
        let strings = in_order.clone().filter_map(|(at, _)| order.strings.get(&at)).flatten();
        let mut digest = Facts::default();
        digest.add("", of_all).add("", variables_digest).add("", order.first_uses.key());
        digest.words("", kernels.iter().map(|kernel| kernel.key.0)).words("", strings.map(|digest| digest.0));
        digest.words("", in_order.clone().map(|(at, _)| keys.of_item(at).0));

        let is_apart = |at: usize| {
            file.declarations_of(file.items[at].names[0]).iter().any(|at| ties_users(&keys, *at, &file.items[*at]))
        };
        let defined = items.clone().filter(|(_, item)| matches!(item.role, Role::Kernel | Role::Function));
        let own_names = defined.clone().filter(|(at, item)| item.role == Role::Kernel || is_apart(*at));
        let lines = |item: &Item| item.lines.iter().copied().map(line).collect();
        Self {
            digest: digest.key(),
            first_uses: order.first_uses.key(),
            function_order: Facts::default().words("", own_names.clone().map(|(_, item)| item.names[0])).key(),
            apart: own_names
                .filter(|(_, item)| item.role == Role::Function)
                .map(|(_, item)| text(item.names[0]))
                .collect(),
            may_be_reordered: kernels.iter().any(|kernel| may_be_reordered(&file, &name_strings, kernel)),
            lines: defined.map(|(at, item)| (at, lines(item))).collect(),
            first_users: order.first_users,
            deciders: keys.deciders,
            kernels,
            variables,
            name_strings,
        }
    }

    /// These kernels, and all that a run must compile with them to give them a whole run's code.
    pub fn needed_with(&self, places: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        needed_with(&self.kernels, places)
    }

    /// The items that the optimiser must see for these kernels' functions to be fitted to their callers as in a whole run.
    pub fn callers_needed(&self, places: impl IntoIterator<Item = usize>) -> IndexSet<usize> {
        let (mut needed, mut next) =
            (IndexSet::from_iter(places.into_iter().flat_map(|place| &self.kernels[place].items).copied()), 0);
        while let Some(item) = needed.get_index(next) {
            needed.extend(self.deciders.get(item).into_iter().flatten());
            next += 1;
        }
        needed
    }

    /// A few other kernels, which have those items.
    pub fn in_view_with(&self, wanted: &BTreeSet<usize>) -> BTreeSet<usize> {
        let mut seen =
            HashSet::<usize>::from_iter(wanted.iter().flat_map(|place| &self.kernels[*place].items).copied());
        let mut others = BTreeSet::new();
        for item in self.callers_needed(wanted.iter().copied()) {
            let users = self.kernels.iter().enumerate().filter(|(_, kernel)| kernel.items.contains(&item));
            if !seen.contains(&item)
                && let Some((place, kernel)) = users.min_by_key(|(_, kernel)| kernel.weight)
            {
                seen.extend(&kernel.items);
                others.insert(place);
            }
        }
        others
    }

    pub fn kernels_by_name(&self) -> HashMap<&str, &Kernel> {
        self.kernels.iter().map(|one| (one.name.as_str(), one)).collect()
    }

    pub fn weight(&self, places: impl IntoIterator<Item = usize>) -> u64 {
        places.into_iter().fold(0, |sum, place| sum.saturating_add(self.kernels[place].weight))
    }
}

#[cfg(test)]
mod tests;
