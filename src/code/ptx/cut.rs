//! Cuts PTX into parts for `ptxas`, and gives each kernel the key of its machine code.
//!
//! `ptxas` compiles the last kernel first. That one, and the first to use each extern function or shared memory, decide the
//! layout of the whole cubin. So every part holds them, if only as *stand-ins* that make those uses and nothing else. The
//! *frame* is the part with nothing but stand-ins.

use std::collections::{BTreeSet, HashMap};

use blake3::{Hash, Hasher};
use indexmap::{IndexMap, IndexSet};
use memchr::memmem;
use petgraph::unionfind::UnionFind;

use super::super::whole::{InParts, require};
use super::module::{Declaration, Declared, Function, Module};
use super::numbers::renumbered;

/// What starting on a kernel costs, in bytes of PTX.
const LEAST_WEIGHT: usize = 2000;
/// Stands for any shared variable that is declared inside a function.
const OWN_SHARED: &str = "__cudabuild_own_shared";

pub struct Kernel {
    pub name: String,
    /// Of all that its machine code and its names in the cubin follow from, but for `ptxas` and its flags.
    pub key: u128,
    pub weight: u64,
    /// Kernels that use one static shared variable have the same number, and must be in the same part.
    pub group: usize,
}

/// A stretch of the PTX.
struct Piece {
    text: String,
    /// For a kernel: its place, and what a part holds instead if it is not wanted there.
    kernel: Option<(usize, String)>,
}

pub struct Cut {
    /// In the order in which `ptxas` compiles them.
    pub kernels: Vec<Kernel>,
    pieces: Vec<Piece>,
}

fn add(hasher: &mut Hasher, text: impl AsRef<[u8]>) {
    hasher.update(&text.as_ref().len().to_le_bytes()).update(text.as_ref());
}

fn short(hash: Hash) -> u128 {
    u128::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}

fn is_shared(declaration: &Declaration) -> bool {
    matches!(declaration.kind, Declared::Shared | Declared::ExternShared)
}

/// All that a kernel uses, with `OWN_SHARED` if it or a function declares shared memory inside.
fn reach<'a>(module: &Module<'a>, kernel: &Function<'a>) -> IndexSet<&'a str> {
    let mut reach = module.reach(kernel);
    let mut functions = reach.iter().filter_map(|name| module.function(name)).chain([kernel]);
    if functions.any(|one| memmem::find(one.text.as_bytes(), b"\t.shared ").is_some()) {
        reach.insert(OWN_SHARED);
    }
    reach
}

/// Whether its first use shows in the layout of the cubin.
fn shapes_layout(module: &Module, name: &str) -> bool {
    name == OWN_SHARED
        || module.declaration(name).is_some_and(|one| is_shared(one) || one.kind == Declared::ExternFunction)
}

/// A statement that uses it.
fn use_of(module: &Module, name: &str) -> String {
    let store = format!("st.volatile.shared.u8 [{name}], 0;\n");
    let text = match module.declaration(name) {
        None => return format!(".shared .b8 {name}[4];\n{store}"),
        Some(declaration) if is_shared(declaration) => return store,
        Some(declaration) => declaration.text,
    };
    let (result, parameters) = text.split_at(text.find('\n').unwrap_or(0));
    let listed = |text: &str| -> Vec<String> {
        let inside = text.split(['(', ')']).nth(1).unwrap_or_default();
        inside.split(',').map(|one| one.trim().to_owned()).filter(|one| !one.is_empty()).collect()
    };
    let names = |all: &[String]| {
        let last_words = all.iter().filter_map(|one| one.split('[').next()?.split_whitespace().last());
        Vec::from_iter(last_words).join(", ")
    };
    let (result, parameters) = (listed(result), listed(parameters));
    let locals: String = result.iter().chain(&parameters).map(|one| format!("{one}; ")).collect();
    let returned = if result.is_empty() { String::new() } else { format!("({}), ", names(&result)) };
    format!("{{ {locals}@%is_first call {returned}{name}, ({}); }}\n", names(&parameters))
}

/// A function's text, less the numbers and the names of shared variables that no cubin keeps.
fn without_local_names(module: &Module, function: &Function) -> String {
    let is_local = |name: &&&str| {
        name.contains("_INTERNAL_") && module.declaration(name).is_some_and(|one| one.kind == Declared::Demoted)
    };
    let local = function.uses.iter().filter(is_local).enumerate();
    local.fold(renumbered(function.text, 0, 0), |text, (number, name)| text.replace(name, &format!("<{number}>")))
}

fn stand_in(module: &Module, kernel: &Function, reach: &IndexSet<&str>) -> String {
    let uses = reach.iter().filter(|name| shapes_layout(module, name)).map(|name| use_of(module, name));
    let start = ".reg .pred %is_first; .reg .b32 %thread; mov.u32 %thread, %tid.x; setp.eq.u32 %is_first, %thread, 0;";
    format!("{}{{\n{start}\n{}ret;\n}}\n", kernel.head, String::from_iter(uses))
}

/// What the kernels of one module have in common.
struct Context<'a> {
    /// By name, the place of its first user.
    first_users: IndexMap<&'a str, usize>,
    /// What concerns every kernel: the target, and the shared arrays.
    for_all: Hash,
    /// What also concerns one that uses a variable or an extern function. Each of those has a slot in constant bank 4.
    for_users: Hash,
}

impl<'a> Context<'a> {
    fn new(module: &Module<'a>, reaches: &[IndexSet<&'a str>]) -> Self {
        let mut first_users = IndexMap::new();
        for (place, name) in reaches.iter().enumerate().flat_map(|(at, all)| all.iter().map(move |name| (at, *name))) {
            if shapes_layout(module, name) {
                first_users.entry(name).or_insert(place);
            }
        }
        let (mut for_all, mut for_users) = (Hasher::new(), Hasher::new());
        add(&mut for_all, module.header);
        for one in module.declarations.iter().filter(|one| !matches!(one.kind, Declared::Demoted | Declared::Function))
        {
            add(if is_shared(one) { &mut for_all } else { &mut for_users }, one.text);
        }
        for (name, place) in &first_users {
            add(&mut for_users, format!("{name} {}", *place == 0));
        }
        Self { first_users, for_all: for_all.finalize(), for_users: for_users.finalize() }
    }

    fn key(&self, module: &Module, kernel: &Function, place: usize, reach: &IndexSet<&str>) -> Hash {
        let mut key = Hasher::new();
        key.update(self.for_all.as_bytes()).update(&[u8::from(place == 0)]);
        let called = module.functions.iter().filter(|one| one.name == kernel.name || reach.contains(one.name));
        for function in called {
            add(&mut key, without_local_names(module, function));
        }
        for (name, first) in &self.first_users {
            if reach.contains(name) || module.declaration(name).is_some_and(is_shared) {
                add(&mut key, format!("{name} {:?}", first.cmp(&place)));
            }
        }
        let mut kinds = reach.iter().filter_map(|name| Some(module.declaration(name)?.kind));
        if place == 0 || kinds.any(|kind| matches!(kind, Declared::Variable | Declared::ExternFunction)) {
            key.update(self.for_users.as_bytes());
        }
        key.finalize()
    }
}

impl Cut {
    pub fn new(ptx: &[u8]) -> InParts<Self> {
        let module = Module::parse(ptx)?;
        let in_order = Vec::from_iter(module.kernels().rev());
        require(!in_order.is_empty(), "it has no kernel")?;
        require(in_order.iter().all(|kernel| !kernel.name.contains('$')), "a kernel's name has a `$`")?;
        let reaches = Vec::from_iter(in_order.iter().map(|kernel| reach(&module, kernel)));
        let context = Context::new(&module, &reaches);
        let (mut groups, mut kernels, mut stand_ins) = (UnionFind::new(in_order.len()), Vec::new(), HashMap::new());
        for (place, (kernel, reach)) in in_order.iter().zip(&reaches).enumerate() {
            let declared = reach.iter().filter_map(|name| module.declaration(name));
            for shared in declared.filter(|one| one.kind == Declared::Shared) {
                groups.union(place, context.first_users[shared.name]);
            }
            if place == 0 || context.first_users.values().any(|first| *first == place) {
                stand_ins.insert(kernel.name, stand_in(&module, kernel, reach));
            }
            let called: usize = reach.iter().filter_map(|name| Some(module.function(name)?.text.len())).sum();
            let (key, weight) = (context.key(&module, kernel, place, reach), LEAST_WEIGHT + kernel.text.len() + called);
            kernels.push(Kernel { name: kernel.name.to_owned(), key: short(key), weight: weight as u64, group: 0 });
        }
        // `ptxas` places a shared variable with all of its users in view.
        let mut of_groups = HashMap::<usize, Hasher>::new();
        for (kernel, group) in kernels.iter_mut().zip(groups.into_labeling()) {
            kernel.group = group;
            of_groups.entry(group).or_default().update(&kernel.key.to_le_bytes());
        }
        for kernel in &mut kernels {
            kernel.key = short(of_groups[&kernel.group].clone().update(&kernel.key.to_le_bytes()).finalize());
        }
        let declarations = module.declarations.iter().filter(|one| one.kind != Declared::Demoted).map(|one| one.text);
        let mut pieces = vec![Piece { text: [module.header].into_iter().chain(declarations).collect(), kernel: None }];
        let mut places = (0..kernels.len()).rev();
        for Function { name, is_kernel, text, .. } in &module.functions {
            let place = is_kernel.then(|| places.next()).flatten();
            let kernel = place.map(|place| (place, stand_ins.remove(name).unwrap_or_default()));
            pieces.push(Piece { text: (*text).to_owned(), kernel });
        }
        Ok(Self { kernels, pieces })
    }

    /// The PTX for the kernels at these places. With none, this is the frame.
    pub fn part(&self, wanted: &BTreeSet<usize>) -> String {
        let text = |piece| match piece {
            &Piece { kernel: Some((place, ref stand_in)), .. } if !wanted.contains(&place) => stand_in.as_str(),
            Piece { text, .. } => text.as_str(),
        };
        self.pieces.iter().map(text).collect()
    }
}
