//! Makes a whole run's PTX of kernels from partial runs of `cicc`, and from an earlier text's PTX.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};

use super::super::device::{Kernel, Survey};
use super::super::guards::Treatment;
use super::super::moves::LineMoves;
use super::super::names::has_made_up_name;
use super::super::whole::{InParts, RunsWhole, require};
use super::declarations::{Id, Rank, Sorted, UNNAMED, is_from_libdevice, rank, sort, string_number};
use super::module::{Declaration, Declared, Function, Module, string_in, words};
use super::numbers::{count_calls, placeless, renumbered, with_ends_counted};
use super::positions::{Legend, Loc, Position, with_locs};
use crate::base::Digest;

pub enum Spliced {
    Whole(String),
    /// The kernels at these places are in no run yet.
    Lacks(BTreeSet<usize>),
    /// It takes one run with all these kernels to tell something.
    LacksTogether(BTreeSet<usize>),
}

/// One run's PTX.
struct Source<'a> {
    module: Module<'a>,
    /// For an earlier text.
    earlier: Option<&'a Survey>,
    /// The places of the kernels that a partial run left out, or whose functions it did not see with enough of their callers.
    /// For an earlier text, of those whose lines cannot be followed.
    left_out: HashSet<usize>,
    /// What its `__unnamed_` strings are, as far as the kernels that are taken from it tell.
    unnamed: HashMap<&'a str, usize>,
}

/// A kernel's PTX.
struct KernelPtx<'a> {
    source: usize,
    reach: IndexSet<&'a str>,
}

struct Splicer<'a> {
    survey: &'a Survey,
    /// The partial runs, newest first, and then any earlier text's.
    sources: Vec<Source<'a>>,
    /// For each of the survey's kernels.
    taken: Vec<KernelPtx<'a>>,
}

fn parse<'a>(ptx: &'a [u8], survey: &Survey) -> InParts<Module<'a>> {
    let module = Module::parse(ptx)?;
    let has_made_up = has_made_up_name(ptx) || module.legend.names.iter().any(|name| has_made_up_name(name));
    require(!has_made_up, "its PTX holds positions in the source")?;
    let mut legend = Legend::default();
    let mut locs = module.functions.iter().flat_map(|function| &function.locs);
    require(
        locs.all(|loc| legend.adopt(&module.legend, *loc) == *loc) && legend == module.legend,
        "its PTX numbers its files in an unknown way",
    )?;
    let is_expected = |one: &&Function| one.is_kernel || survey.apart.contains(one.name) || is_from_libdevice(one.name);
    if let Some(function) = module.functions.iter().find(|one| !is_expected(one)) {
        return Err(RunsWhole(format!("`{}` is not inlined, and may be fitted to its callers", function.name)));
    }
    let names = module.kernels().map(|kernel| kernel.name);
    require(
        names.eq(survey.kernels.iter().map(|kernel| kernel.name.as_str())),
        "its PTX has other kernels than its device file",
    )?;
    Ok(module)
}

fn left_out(module: &Module, survey: &Survey) -> HashSet<usize> {
    let treatments = Vec::from_iter(module.kernels().map(|kernel| Treatment::of_ptx(kernel.text)));
    let in_view = survey.kernels.iter().zip(&treatments).filter(|(_, treatment)| **treatment >= Treatment::InView);
    let seen = HashSet::<&usize>::from_iter(in_view.flat_map(|(kernel, _)| &kernel.items));
    let is_good = |place: &usize| {
        treatments[*place] == Treatment::Compiled
            && survey.callers_needed([*place]).iter().all(|item| seen.contains(item))
    };
    (0..treatments.len()).filter(|place| !is_good(place)).collect()
}

/// Gives the unchanged kernels in an earlier text's PTX today's lines. Returns the places of the others.
fn move_lines(module: &mut Module, earlier: &Survey, survey: &Survey, moves: &LineMoves) -> HashSet<usize> {
    let files = Vec::from_iter(module.legend.files.iter().map(|path| moves.file(path)));
    let old = earlier.kernels_by_name();
    let moved = |kernel: &Kernel| {
        let old = old.get(kernel.name.as_str()).filter(|old| old.key == kernel.key)?;
        let items = old.items.iter().zip(&kernel.items);
        let moved = moves
            .of_functions(items.filter_map(|(old, new)| Some([earlier.lines.get(old)?, survey.lines.get(new)?])))?;
        let now = |old: Position| Some(Position { line: files[old.file - 1].line(old.line, &moved)?, ..old });
        let locs = |function: &Function| function.locs.iter().map(|loc| loc.try_map(now)).collect::<Option<Vec<Loc>>>();
        let own = module.function(&kernel.name)?;
        let reach = module.reach(own);
        let functions = module.with_called(own, &reach);
        functions.map(|function| Some((function.name.to_owned(), locs(function)?))).collect::<Option<Vec<_>>>()
    };
    let all = Vec::from_iter(survey.kernels.iter().map(moved));
    let others = (0..all.len()).filter(|place| all[*place].is_none()).collect();
    let mut locs = HashMap::<_, _>::from_iter(all.into_iter().flatten().flatten());
    for function in &mut module.functions {
        function.locs = locs.remove(function.name).unwrap_or_default();
    }
    others
}

/// Whether kernels can be taken from this PTX.
pub fn check_can_splice(ptx: &[u8], survey: &Survey) -> InParts<()> {
    parse(ptx, survey).map(drop)
}

impl<'a> Source<'a> {
    /// All that a kernel uses, unless this is an earlier text's and the kernel has changed since. `head` is its head in a partial run.
    fn offer(&self, survey: &Survey, kernel: &Kernel, old: Option<&Kernel>, head: &str) -> Option<IndexSet<&'a str>> {
        let function = self.module.function(&kernel.name)?;
        if self.earlier.is_none() {
            return Some(self.module.reach(function));
        }
        let old = old.filter(|old| old.key == kernel.key && function.head == head)?;
        let reach = self.module.reach(function);
        let is_stale = |name: &&str| match self.module.function(name) {
            Some(_) => !is_from_libdevice(name) && !survey.apart.contains(*name),
            None => string_number(name).is_some() && old.strings != kernel.strings,
        };
        (!reach.iter().any(is_stale)).then_some(reach)
    }

    /// Ties the `__unnamed_` strings that a kernel uses to the items that declare them. Equal ones go by their order.
    fn name_strings(&mut self, survey: &Survey, kernel: &Kernel, reach: &IndexSet<&'a str>) -> InParts<()> {
        const UNKNOWN: &str = "the strings of `__func__` cannot be told apart";
        let mut by_text = HashMap::<Vec<u8>, Vec<(usize, &str)>>::new();
        for name in reach.iter().filter(|name| name.starts_with(UNNAMED)) {
            let text = self.module.declaration(name).and_then(|one| string_in(one.text)).ok_or(UNKNOWN)?;
            by_text.entry(text).or_default().push((name[UNNAMED.len()..].parse().map_err(|_| UNKNOWN)?, name));
        }
        for (text, mut names) in by_text {
            let items =
                BTreeSet::from_iter(kernel.items.iter().filter(|item| survey.name_strings.get(item) == Some(&text)));
            require(items.len() == names.len() && (items.len() == 1 || self.earlier.is_none()), UNKNOWN)?;
            names.sort_unstable();
            for ((_, name), item) in names.into_iter().zip(items) {
                require(*self.unnamed.entry(name).or_insert(*item) == *item, UNKNOWN)?;
            }
        }
        Ok(())
    }

    /// A function, with its positions in the numbers of `legend`.
    fn located(&self, name: &str, legend: &mut Legend<'a>) -> Option<String> {
        let Function { text, locs, .. } = self.module.function(name)?;
        Some(with_locs(text, locs.iter().map(|loc| legend.adopt(&self.module.legend, *loc))))
    }

    /// A function, less what differs between runs for no reason.
    fn plain(&self, name: &str) -> Option<String> {
        let mut legend = Legend::default();
        Some(placeless(&self.located(name, &mut legend)?) + &legend.to_string())
    }

    fn id(&self, name: &'a str) -> Option<Id<'a>> {
        if name.starts_with(UNNAMED) { self.unnamed.get(name).copied().map(Id::Unnamed) } else { Some(Id::Named(name)) }
    }

    /// The declarations that no function leads to, such as the variables that only the host uses.
    fn unreached(&self) -> impl Iterator<Item = &Declaration<'a>> {
        let used: HashSet<&str> = self.module.functions.iter().flat_map(|one| self.module.reach(one)).collect();
        self.module.declarations.iter().filter(move |one| !used.contains(one.name))
    }

    /// With its `__unnamed_` strings numbered as in the whole PTX.
    fn with_numbers(&self, text: &str, numbers: &HashMap<Id, usize>) -> InParts<String> {
        if !text.contains(UNNAMED) {
            return Ok(text.to_owned());
        }
        let (mut new, mut copied) = (String::new(), 0);
        for (at, name) in words(text).filter(|(_, word)| word.starts_with(UNNAMED)) {
            let number =
                self.id(name).and_then(|id| numbers.get(&id)).ok_or("a variable points to a string of `__func__`")?;
            new.extend([&text[copied..at], UNNAMED, &number.to_string()]);
            copied = at + name.len();
        }
        Ok(new + &text[copied..])
    }
}

impl<'a> Splicer<'a> {
    /// Takes each group of kernels from the first source that has them all. Returns the places of the others.
    fn take(&mut self) -> InParts<BTreeSet<usize>> {
        let (survey, mut groups, mut taken) = (self.survey, IndexMap::<usize, Vec<usize>>::new(), HashMap::new());
        for (place, kernel) in survey.kernels.iter().enumerate() {
            groups.entry(kernel.group).or_default().push(place);
        }
        let earlier = self.sources.last().and_then(|source| source.earlier);
        let old = earlier.map(Survey::kernels_by_name).unwrap_or_default();
        let offer = |source: usize, place: usize| {
            let kernel = &survey.kernels[place];
            let head = self.sources[0].module.function(&kernel.name)?.head;
            let reach = self.sources[source].offer(survey, kernel, old.get(kernel.name.as_str()).copied(), head)?;
            Some((place, KernelPtx { source, reach }))
        };
        for group in groups.values() {
            let of_group = |source| group.iter().map(|place| offer(source, *place)).collect::<Option<Vec<_>>>();
            let needed = survey.needed_with(group.iter().copied());
            let has_all = |source: &usize| needed.iter().all(|place| !self.sources[*source].left_out.contains(place));
            let mut offers = (0..self.sources.len()).filter(has_all).filter_map(of_group);
            let Some(first) = offers.next() else { continue };
            // A kernel that was compiled again though its key is the same puts the whole method to the test.
            for ((place, one), (_, other)) in offers.flat_map(|other| first.iter().zip(other)) {
                let text = |taken: &KernelPtx| self.sources[taken.source].plain(&survey.kernels[*place].name);
                let has_unnamed = one.reach.iter().any(|name| name.starts_with(UNNAMED));
                require(has_unnamed || text(one) == text(&other), "two runs give one kernel different PTX")?;
            }
            taken.extend(first);
        }
        let lacking = BTreeSet::from_iter((0..survey.kernels.len()).filter(|place| !taken.contains_key(place)));
        self.taken = (0..survey.kernels.len()).filter_map(|place| taken.remove(&place)).collect();
        Ok(lacking)
    }

    fn users(&self, name: &'a str) -> impl Iterator<Item = usize> {
        (0..self.taken.len()).filter(move |place| self.taken[*place].reach.contains(name))
    }

    /// The functions that are not inlined, each with its source. The optimiser fits one to all its callers, so where those
    /// are not all of one run, the error lists them.
    fn functions(&self) -> Result<HashMap<&'a str, usize>, BTreeSet<usize>> {
        let (mut functions, mut lacking) = (HashMap::new(), BTreeSet::new());
        for KernelPtx { source, reach } in &self.taken {
            let module = &self.sources[*source].module;
            for function in reach.iter().filter_map(|name| module.function(name)) {
                let first = *functions.entry(function.name).or_insert(*source);
                let [one, other] = [first, *source].map(|source| &self.sources[source]);
                let is_alike = first == *source || one.plain(function.name) == other.plain(function.name);
                lacking.extend(if is_alike { Vec::new() } else { self.users(function.name).collect() });
            }
        }
        if let Some((last, Source { module, earlier: Some(_), .. })) = self.sources.iter().enumerate().next_back() {
            for function in module.functions.iter().filter(|one| !one.is_kernel) {
                let kept = self.users(function.name).filter(|place| self.taken[*place].source == last).count();
                if kept > 0
                    && kept != module.kernels().filter(|kernel| module.reach(kernel).contains(function.name)).count()
                {
                    lacking.extend(self.users(function.name));
                }
            }
        }
        if lacking.is_empty() { Ok(functions) } else { Err(lacking) }
    }

    /// All that the kernels use, and all that a run declares whether it is used or not.
    fn declarations(&self) -> InParts<HashMap<Id<'a>, (usize, &Declaration<'a>)>> {
        let used = self.taken.iter().flat_map(|KernelPtx { source, reach }| {
            reach.iter().filter_map(|name| Some((*source, self.sources[*source].module.declaration(name)?)))
        });
        let partial = self.sources.iter().enumerate().filter(|(_, source)| source.earlier.is_none());
        let unused = partial.flat_map(|(at, source)| source.unreached().map(move |one| (at, one)));
        let mut all = HashMap::new();
        for (source, one) in unused.chain(used) {
            let id = self.sources[source].id(one.name).ok_or("a string of `__func__` belongs to no kernel")?;
            let (_, first): (_, &Declaration) = *all.entry(id).or_insert((source, one));
            if first.text.replacen(first.name, "", 1) != one.text.replacen(one.name, "", 1) {
                return Err(RunsWhole(format!("two runs declare `{}` differently", one.name)));
            }
        }
        for source in self.sources.iter().filter(|source| source.earlier.is_some()) {
            let was_variable = |name: &str| source.earlier.is_some_and(|earlier| earlier.variables.contains_key(name));
            let is_gone = |name: &str| was_variable(name) && !self.survey.variables.contains_key(name);
            let mut unreached =
                source.unreached().filter(|one| !all.contains_key(&Id::Named(one.name)) && !is_gone(one.name));
            require(unreached.next().is_none(), "the earlier PTX declares something that belongs to no kernel")?;
        }
        Ok(all)
    }

    /// The optimiser merges equal constants, and keeps the first that is in use.
    fn check_none_merged(&self, declarations: &HashMap<Id<'a>, (usize, &Declaration<'a>)>) -> InParts<()> {
        let mut by_value = HashMap::<&str, Vec<&Declaration>>::new();
        for (_, one) in declarations.values().filter(|(_, one)| one.kind == Declared::Variable) {
            by_value.entry(one.text.split_once(" = ").map_or(one.name, |(_, value)| value)).or_default().push(one);
        }
        let is_made_up = |one: &&&Declaration| string_number(one.name).is_some();
        for alike in by_value.values().filter(|alike| alike.iter().filter(is_made_up).count() > 1) {
            let has_all = |source: &Source| alike.iter().all(|one| source.module.declaration(one.name).is_some());
            require(self.sources.iter().any(has_all), "two runs name one string differently")?;
        }
        Ok(())
    }

    /// The names in each run whose order still holds.
    fn orders(&self, list: impl Fn(&Module<'a>) -> Vec<&'a str>, digest: fn(&Survey) -> Digest) -> Vec<Vec<Id<'a>>> {
        let holds = |source: &&Source| source.earlier.is_none_or(|earlier| digest(earlier) == digest(self.survey));
        let ids = |source: &Source<'a>| {
            // The device file has the last word on its variables.
            let is_variable = |name: &&str| {
                name.starts_with(UNNAMED)
                    || self.survey.variables.contains_key(*name)
                        && !self.survey.first_users.contains_key(name.as_bytes())
            };
            let is_trusted = |name: &&str| !is_variable(name) || source.earlier.is_none() && !name.starts_with(UNNAMED);
            list(&source.module).into_iter().filter(is_trusted).map(Id::Named).collect()
        };
        self.sources.iter().filter(holds).map(ids).collect()
    }

    /// The lightest kernel that uses each of these.
    fn witnesses(&self, open: &[Id<'a>]) -> BTreeSet<usize> {
        let names = open.iter().filter_map(|id| if let Id::Named(name) = id { Some(*name) } else { None });
        names.filter_map(|name| self.users(name).min_by_key(|place| self.survey.kernels[*place].weight)).collect()
    }

    fn write(&self, mut functions: HashMap<&'a str, usize>) -> InParts<Spliced> {
        let declarations = self.declarations()?;
        self.check_none_merged(&declarations)?;
        let ranks = declarations.iter().map(|(id, (_, one))| Ok((*id, rank(self.survey, *id, one)?)));
        let ranks = ranks.collect::<InParts<HashMap<_, _>>>()?;
        let mut orders =
            self.orders(|module| module.declarations.iter().map(|one| one.name).collect(), |survey| survey.first_uses);
        let strings = declarations.iter().filter_map(|(id, (_, one))| Some((string_number(one.name)?, *id)));
        orders.push(BTreeSet::from_iter(strings).into_iter().map(|(_, id)| id).collect());

        functions.extend(
            self.survey.kernels.iter().zip(&self.taken).map(|(kernel, taken)| (kernel.name.as_str(), taken.source)),
        );
        let is_last = |name: &str| {
            is_from_libdevice(name)
                && self.sources[functions[name]].module.function(name).is_some_and(|one| !one.is_kernel)
        };
        let function_ranks = functions
            .keys()
            .map(|name| (Id::Named(name), if is_last(name) { Rank::Libdevice } else { Rank::Function }));
        let both = |survey: &Survey| Digest::of([survey.function_order.0, survey.first_uses.0].concat());
        let function_orders = self.orders(|module| module.functions.iter().map(|one| one.name).collect(), both);
        match [sort(&ranks, &orders)?, sort(&function_ranks.collect(), &function_orders)?] {
            [Sorted::InOrder(declared), Sorted::InOrder(defined)] => {
                let unnamed = declared.iter().filter(|id| matches!(id, Id::Unnamed(_)));
                let numbers: HashMap<Id, usize> = unnamed.copied().zip(1..).collect();
                let text = |id: &Id| self.sources[declarations[id].0].with_numbers(declarations[id].1.text, &numbers);
                let declared = declared.iter().map(text).collect::<InParts<Vec<_>>>()?;
                let (mut texts, mut calls, mut legend) = (Vec::new(), 0, Legend::default());
                for id in defined {
                    let Id::Named(name) = id else { continue };
                    let source = &self.sources[functions[name]];
                    let text = &source.located(name, &mut legend).ok_or("a function is in no run")?;
                    texts.push(renumbered(&source.with_numbers(text, &numbers)?, texts.len(), calls));
                    calls += count_calls(text);
                }
                let code = with_ends_counted(&self.sources[0].module.write(&declared, &texts));
                Ok(Spliced::Whole(code + &legend.to_string()))
            }
            both => {
                let open =
                    both.into_iter().flat_map(|sorted| if let Sorted::Open(ids) = sorted { ids } else { Vec::new() });
                Ok(Spliced::LacksTogether(self.witnesses(&Vec::from_iter(open))))
            }
        }
    }
}

/// `runs` are the partial runs on the text of `survey`, oldest first. There must be one. `moves` is for `-lineinfo`.
pub fn splice(
    survey: &Survey,
    runs: &[&[u8]],
    earlier: Option<(&[u8], &Survey)>,
    moves: Option<&LineMoves>,
) -> InParts<Spliced> {
    require(!runs.is_empty(), "cicc has not run")?;
    let all = runs.iter().rev().map(|ptx| (*ptx, None)).chain(earlier.map(|(ptx, survey)| (ptx, Some(survey))));
    let source = |(ptx, earlier): (_, Option<_>)| {
        let mut module = parse(ptx, earlier.unwrap_or(survey))?;
        let left_out = match (earlier, moves) {
            (Some(earlier), Some(moves)) => move_lines(&mut module, earlier, survey, moves),
            (Some(_), None) => HashSet::new(),
            (None, _) => left_out(&module, survey),
        };
        Ok(Source { module, earlier, left_out, unnamed: HashMap::new() })
    };
    let mut splicer = Splicer { survey, sources: all.map(source).collect::<InParts<_>>()?, taken: Vec::new() };
    require(
        splicer.sources.iter().all(|one| one.module.header == splicer.sources[0].module.header),
        "the PTX's header changed",
    )?;
    let lacking = splicer.take()?;
    if !lacking.is_empty() {
        return Ok(Spliced::Lacks(lacking));
    }
    for (kernel, KernelPtx { source, reach }) in survey.kernels.iter().zip(&splicer.taken) {
        splicer.sources[*source].name_strings(survey, kernel, reach)?;
    }
    match splicer.functions() {
        Ok(functions) => splicer.write(functions),
        Err(callers) => Ok(Spliced::LacksTogether(callers)),
    }
}
