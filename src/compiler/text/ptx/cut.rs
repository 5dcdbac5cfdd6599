//! Cuts PTX into parts for `ptxas`, and gives each kernel the key of its machine code.
//!
//! `ptxas` compiles the last kernel first. That one, and the first to use each extern function or shared memory, decide the
//! layout of the whole cubin. So every part holds them, if only as *stand-ins* that make those uses and nothing else. The
//! *frame* is the part with nothing but stand-ins.

use std::collections::{BTreeSet, HashMap};
use std::iter::{repeat, repeat_n};
use std::ops::Range;

use blake3::{Hash, Hasher};
use indexmap::{IndexMap, IndexSet};
use memchr::memmem;
use petgraph::unionfind::UnionFind;

use super::super::cubin::Moved;
use super::super::whole::{InParts, require};
use super::module::{Declaration, Declared, Function, Module};
use super::numbers::placeless;
use super::positions::{Loc, pattern, with_locs};

/// What starting on a kernel costs, in bytes of PTX.
const LEAST_WEIGHT: usize = 2000;
/// Stands for any shared variable that is declared inside a function.
const OWN_SHARED: &str = "__cudabuild_own_shared";
const STAND_INS_LOCS: [&str; 2] =
    ["\t.loc\t1 1 0\n", "\t.loc\t1 2 0, function_name $L__info_string0, inlined_at 1 1 0\n"];

pub struct Kernel {
    pub name: String,
    /// Of all that its machine code and its names in the cubin follow from, but for `ptxas` and its flags.
    pub key: u128,
    pub weight: u64,
    /// Kernels that use one static shared variable have the same number, and must be in the same part.
    pub group: usize,
    /// The pieces that hold it and its functions.
    functions: Vec<usize>,
}

/// A stretch of the PTX.
#[derive(Default)]
struct Piece {
    text: String,
    /// For a kernel: its place, and what a part holds instead if it is not wanted there.
    kernel: Option<(usize, String)>,
    /// As for a `Function`. Every part keeps it on those lines.
    lines: Range<u64>,
    locs: Vec<Loc>,
}

pub struct Cut {
    /// In the order in which `ptxas` compiles them.
    pub kernels: Vec<Kernel>,
    pieces: Vec<Piece>,
    /// Where the name of each inlined function starts in `.debug_str`.
    name_offsets: Vec<u64>,
    pub has_lines: bool,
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
    if module.with_called(kernel, &reach).any(|one| memmem::find(one.text.as_bytes(), b"\t.shared ").is_some()) {
        reach.insert(OWN_SHARED);
    }
    reach
}

/// The places of a kernel and of all that it calls.
fn functions(module: &Module, kernel: &Function, reach: &IndexSet<&str>) -> Vec<usize> {
    let is_own = |one: &Function| one.name == kernel.name || reach.contains(one.name);
    (0..module.functions.len()).filter(|at| is_own(&module.functions[*at])).collect()
}

/// The first such kernel also changes the order of the cubin's names.
fn has_inlined_lines(module: &Module, kernel: &Function, reach: &IndexSet<&str>) -> bool {
    module.with_called(kernel, reach).flat_map(|one| &one.locs).any(|loc| loc.inlined.is_some())
}

/// Whether its first use shows in the layout of the cubin.
fn shapes_layout(module: &Module, name: &str) -> bool {
    name == OWN_SHARED
        || module.declaration(name).is_some_and(|one| is_shared(one) || one.kind == Declared::ExternFunction)
}

/// A statement that uses it.
fn use_of(module: &Module, name: &str) -> String {
    let store = format!("st.volatile.shared.u8 [{name}], 0; ");
    let text = match module.declaration(name) {
        None => return format!(".shared .b8 {name}[4]; {store}"),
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
    format!("{{ {locals}@%is_first call {returned}{name}, ({}); }} ", names(&parameters))
}

/// A function's text, less its positions, and the numbers and the names of shared variables that no cubin keeps.
fn without_local_names(module: &Module, function: &Function) -> String {
    let is_local = |name: &&&str| {
        name.contains("_INTERNAL_") && module.declaration(name).is_some_and(|one| one.kind == Declared::Demoted)
    };
    let local = function.uses.iter().filter(is_local).enumerate();
    let text = placeless(&with_locs(function.text, repeat("")));
    local.fold(text, |text, (number, name)| text.replace(name, &format!("<{number}>")))
}

fn count_lines(text: &str) -> u64 {
    memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64
}

/// With line tables it must fit in its kernel's lines, or those of the kernels after it would move.
fn stand_in(module: &Module, kernel: &Function, reach: &IndexSet<&str>) -> InParts<String> {
    let uses = reach.iter().filter(|name| shapes_layout(module, name)).map(|name| use_of(module, name));
    let start = ".reg .pred %is_first; .reg .b32 %thread; mov.u32 %thread, %tid.x; setp.eq.u32 %is_first, %thread, 0;";
    let count = usize::from(!kernel.locs.is_empty()) + usize::from(has_inlined_lines(module, kernel, reach));
    let locs = STAND_INS_LOCS[..count].concat();
    let text = format!("{}{{\n{locs}{start} {}ret;\n}}\n", kernel.head, String::from_iter(uses));
    let fits = kernel.lines.is_empty() || count_lines(&text) <= count_lines(kernel.text);
    require(fits, "a kernel's PTX has too few lines to be left out").map(|()| text)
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

    fn key(&self, module: &Module, functions: &[usize], place: usize, reach: &IndexSet<&str>) -> Hash {
        let mut key = Hasher::new();
        key.update(self.for_all.as_bytes()).update(&[u8::from(place == 0)]);
        let called = functions.iter().map(|at| &module.functions[*at]);
        for function in called.clone() {
            add(&mut key, without_local_names(module, function));
        }
        let positions = pattern(called.flat_map(|function| &function.locs));
        add(&mut key, Vec::from_iter(positions.into_iter().flat_map(|number| (number as u32).to_le_bytes())));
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
        let first_inlining =
            in_order.iter().zip(&reaches).position(|(one, reach)| has_inlined_lines(&module, one, reach));
        let (mut groups, mut kernels, mut stand_ins) = (UnionFind::new(in_order.len()), Vec::new(), HashMap::new());
        for (place, (kernel, reach)) in in_order.iter().zip(&reaches).enumerate() {
            let declared = reach.iter().filter_map(|name| module.declaration(name));
            for shared in declared.filter(|one| one.kind == Declared::Shared) {
                groups.union(place, context.first_users[shared.name]);
            }
            if place == 0 || context.first_users.values().chain(&first_inlining).any(|first| *first == place) {
                stand_ins.insert(kernel.name, stand_in(&module, kernel, reach)?);
            }
            let functions = functions(&module, kernel, reach);
            let weight = functions.iter().fold(LEAST_WEIGHT, |sum, at| sum + module.functions[*at].text.len()) as u64;
            let (name, key) = (kernel.name.to_owned(), short(context.key(&module, &functions, place, reach)));
            kernels.push(Kernel {
                name,
                key,
                weight,
                group: 0,
                functions: functions.iter().map(|at| at + 1).collect(),
            });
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
        let mut pieces =
            vec![Piece { text: [module.header].into_iter().chain(declarations).collect(), ..Piece::default() }];
        let mut places = (0..kernels.len()).rev();
        for Function { name, is_kernel, text, lines, locs, .. } in &module.functions {
            let place = is_kernel.then(|| places.next()).flatten();
            let kernel = place.map(|place| (place, stand_ins.remove(name).unwrap_or_default()));
            pieces.push(Piece { text: (*text).to_owned(), kernel, lines: lines.clone(), locs: locs.clone() });
        }
        let legend = &module.legend;
        pieces.push(Piece { text: legend.to_string(), ..Piece::default() });
        Ok(Self { kernels, pieces, name_offsets: legend.offsets(), has_lines: !legend.files.is_empty() })
    }

    /// The PTX for the kernels at these places. With none, this is the frame.
    pub fn part(&self, wanted: &BTreeSet<usize>) -> String {
        let (mut part, mut line) = (String::new(), 1);
        for Piece { text, kernel, lines, .. } in &self.pieces {
            let stand_in = kernel.as_ref().filter(|(place, _)| !wanted.contains(place)).map(|(_, stand_in)| stand_in);
            let (text, gap) = (stand_in.unwrap_or(text), lines.start.saturating_sub(line));
            part.extend(repeat_n("\n", gap as usize).chain([text.as_str()]));
            line += gap + count_lines(text);
        }
        part
    }

    /// How the positions of the kernel at `place` follow from those in `old`, which has one with its key.
    pub fn moved(&self, place: usize, old: &Self) -> Option<Moved> {
        let (kernel, mut moved) = (&self.kernels[place], Moved::default());
        let before = old.kernels.iter().find(|one| one.key == kernel.key)?;
        for (from, to) in before.functions.iter().zip(&kernel.functions) {
            let (from, to) = (&old.pieces[*from], &self.pieces[*to]);
            moved.functions.push((from.lines.clone(), to.lines.start));
            for (from, to) in from.locs.iter().zip(&to.locs) {
                let names = from.inlined.zip(to.inlined);
                moved.names.extend(names.map(|((from, _), (to, _))| (old.name_offsets[from], self.name_offsets[to])));
                for (from, to) in from.positions().zip(to.positions()) {
                    moved.files.insert(from.file as u64, to.file as u64);
                    moved.lines.insert((from.file as u64, from.line.into()), to.line.into());
                }
            }
        }
        let numbers = BTreeSet::from_iter(moved.lines.iter().map(|((_, from), to)| (*from, *to)));
        moved.lines.retain(|(_, from), _| numbers.range((*from, 0)..=(*from, u64::MAX)).count() == 1);
        Some(moved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The inlined line lies in `f`, so the last kernel's stand-in has a `.loc` more than that kernel.
    const PTX: &str = ".version 8.8\n.target sm_80\n.address_size 64\n\n\n\
        .func f()\n{\n\t.loc\t1 2 0, function_name $L__info_string0, inlined_at 1 1 0\n\tret;\n}\n\
        .entry k()\n{\n\t.loc\t1 3 0\n\tcall.uni f, (); ret;\n}\n\
        \t.file\t1 \"k.cu\"\n\t.section\t.debug_str\n\t{\n$L__info_string0:\n.b8 102,0\n\n\t}\n";

    #[test]
    fn a_stand_in_never_moves_the_lines_after_it() {
        assert_eq!(Cut::new(PTX.as_bytes()).err().unwrap().0, "a kernel's PTX has too few lines to be left out");
        let longer = PTX.replace("; ret;", ";\n\tret;");
        let cut = Cut::new(longer.as_bytes()).unwrap();
        assert_eq!(count_lines(&cut.part(&BTreeSet::new())), count_lines(&longer));
    }
}
