//! Puts the declarations and the functions of spliced PTX in the order of a whole run.
//!
//! The device file gives each a rank. Among those of one rank, only a run that had several of them can tell the order.

use std::collections::{BTreeMap, HashMap};

use petgraph::Direction::Incoming;
use petgraph::graphmap::DiGraphMap;

use super::super::device::Survey;
use super::super::whole::{InParts, RunsWhole, require};
use super::module::{Declaration, Declared, string_in};

const STRING: &str = "$str";
/// The front end's strings, such as `__func__`, which are numbered in the order of their declarations.
pub const UNNAMED: &str = "__unnamed_";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    #[default]
    Function,
    /// With the item that declares it.
    Variable(usize),
    /// With the item that first uses it.
    MadeOnUse(usize),
    Libdevice,
}

/// A name that is the same in every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id<'a> {
    Named(&'a str),
    /// With the item that declares it.
    Unnamed(usize),
}

pub fn is_from_libdevice(name: &str) -> bool {
    ["__internal_", "__cudart_", "__nv_"].iter().any(|start| name.starts_with(start))
}

pub fn string_number(name: &str) -> Option<usize> {
    match name.strip_prefix(STRING)? {
        "" => Some(0),
        rest => rest.strip_prefix('$')?.parse().ok(),
    }
}

pub fn rank(survey: &Survey, id: Id, declaration: &Declaration) -> InParts<Rank> {
    let Declaration { kind, name, text, .. } = declaration;
    let first_use = |of: &[u8]| survey.first_users.get(of).map(|item| Rank::MadeOnUse(*item));
    let rank = match (id, kind) {
        (Id::Unnamed(item), _) => Some(Rank::Variable(item)),
        (_, Declared::ExternFunction | Declared::Function) => Some(Rank::Function),
        (_, Declared::ExternShared) => first_use(name.as_bytes()),
        _ if string_number(name).is_some() => first_use(&string_in(text).unwrap_or_default()),
        _ => survey
            .variables
            .get(*name)
            .map(|item| Rank::Variable(*item))
            .or(is_from_libdevice(name).then_some(Rank::Libdevice)),
    };
    rank.ok_or_else(|| RunsWhole(format!("the place of `{name}` in the PTX is not known")))
}

pub enum Sorted<'a> {
    InOrder(Vec<Id<'a>>),
    /// No run has shown the order of these.
    Open(Vec<Id<'a>>),
}

/// Each of `runs` lists some of the `ranks`' names, and perhaps others, in their true order.
pub fn sort<'a>(ranks: &HashMap<Id<'a>, Rank>, runs: &[Vec<Id<'a>>]) -> InParts<Sorted<'a>> {
    const CLASH: &str = "the order of the PTX's declarations is not the expected one";
    let mut by_rank = BTreeMap::<Rank, DiGraphMap<Id, ()>>::new();
    for (id, rank) in ranks {
        by_rank.entry(*rank).or_default().add_node(*id);
    }
    for run in runs {
        let known = Vec::from_iter(run.iter().filter_map(|id| Some((*id, *ranks.get(id)?))));
        for pair in known.windows(2) {
            require(pair[0].1 <= pair[1].1, CLASH)?;
            if pair[0].1 == pair[1].1 {
                by_rank.entry(pair[0].1).or_default().add_edge(pair[0].0, pair[1].0, ());
            }
        }
    }
    let (mut sorted, mut open) = (Vec::new(), Vec::new());
    for graph in by_rank.values() {
        let order = petgraph::algo::toposort(graph, None).map_err(|_| CLASH)?;
        let is_certain =
            order.windows(2).all(|pair| graph.neighbors_directed(pair[1], Incoming).any(|one| one == pair[0]));
        if is_certain { &mut sorted } else { &mut open }.extend(order);
    }
    Ok(if open.is_empty() { Sorted::InOrder(sorted) } else { Sorted::Open(open) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted(runs: &[&'static str]) -> InParts<String> {
        let ids = |run: &'static str| Vec::from_iter(run.split(' ').map(Id::Named));
        let ranks = [("f", Rank::Function), ("g", Rank::Function), ("h", Rank::Function), ("v", Rank::Variable(1))];
        let name = |id: &Id<'static>| if let Id::Named(name) = id { *name } else { "" };
        Ok(
            match sort(
                &ranks.map(|(name, rank)| (Id::Named(name), rank)).into(),
                &Vec::from_iter(runs.iter().copied().map(ids)),
            )? {
                Sorted::InOrder(all) => all.iter().map(name).collect(),
                Sorted::Open(some) => format!("{} open", some.len()),
            },
        )
    }

    #[test]
    fn an_order_is_taken_only_if_no_other_fits() {
        assert_eq!(sorted(&["h gone g v", "g f"]).unwrap(), "hgfv");
        assert_eq!(sorted(&["h g", "h f"]).unwrap(), "3 open");
        assert!(sorted(&["h g f", "f h"]).is_err() && sorted(&["v f g h"]).is_err());
    }
}
