//! Picks the code of `libstdc++.a` that an older shared library lacks, and that is safe to have twice in a process.

use std::collections::{HashMap, HashSet};

use object::read::archive::ArchiveFile;
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, Reversed};

use super::members::{Member, Use};
use crate::base::Result;

/// A member's place in the archive, and a section's in that member.
type Section = (usize, usize);
/// Objects, with their names.
type Objects = Vec<(String, Vec<u8>)>;

fn reached<G>(graph: G, starts: Vec<Section>) -> HashSet<Section>
where
    G: petgraph::visit::IntoNeighbors<NodeId = Section> + petgraph::visit::Visitable,
{
    let mut search = Dfs::empty(graph);
    search.stack = starts;
    std::iter::from_fn(|| search.next(graph)).collect()
}

/// The members, cut down to what the `new` symbols need, and those of `new` that they define. They take `old`
/// symbols from the shared library. A new symbol that reaches a variable in any other way is left out.
pub fn select<'a>(
    archive: &[u8],
    old: &HashSet<&str>,
    new: impl Iterator<Item = &'a str>,
) -> Result<(Objects, HashSet<&'a str>)> {
    let mut members = Vec::new();
    for entry in ArchiveFile::parse(archive)?.members() {
        let entry = entry?;
        members.push(Member::parse(String::from_utf8_lossy(entry.name()).into_owned(), entry.data(archive)?)?);
    }
    let mut definitions: HashMap<&str, Section> = HashMap::new();
    for (at, member) in members.iter().enumerate().rev() {
        definitions.extend(member.definitions().map(|(name, section)| (name, (at, section))));
    }

    let variables = members.iter().enumerate().flat_map(|(at, one)| one.variables().map(move |section| (at, section)));
    let variables: Vec<Section> = variables.collect();
    let graph_with = |may_copy: &dyn Fn(Section) -> bool| {
        let mut graph = DiGraphMap::<Section, ()>::new();
        for (at, member) in members.iter().enumerate() {
            for Use { from, global, section, is_inline, .. } in &member.uses {
                let target = match (global, section.map(|section| (at, section))) {
                    (Some(name), own) if old.contains(name) => own.filter(|own| *is_inline && may_copy(*own)),
                    (name, own) => own.or_else(|| definitions.get((*name)?).copied()),
                };
                graph.extend(target.map(|target| ((at, *from), target)));
            }
        }
        graph
    };
    // A release may export an inline function by accident, under an old version that never had it. So a member keeps
    // its own copy of each that has no state.
    let uncopyable = reached(Reversed(&graph_with(&|_| true)), variables.clone());
    let graph = graph_with(&|section| !uncopyable.contains(&section));
    let stateful = reached(Reversed(&graph), variables);
    let added: HashSet<&str> =
        new.filter(|name| definitions.get(name).is_some_and(|section| !stateful.contains(section))).collect();
    let mut kept = vec![HashSet::new(); members.len()];
    for (at, section) in reached(&graph, added.iter().map(|name| definitions[name]).collect()) {
        kept[at].insert(section);
    }
    let used = members.iter().zip(kept).filter(|(_, kept)| !kept.is_empty());
    let objects = used.map(|(member, kept)| Ok((member.name.clone(), member.with_only(kept, old)?)));
    Ok((objects.collect::<Result<_>>()?, added))
}
