//! Hashes an item of the device file together with all that it uses.

use std::collections::HashMap;

use indexmap::IndexSet;
use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use super::super::names::{Renumbering, made_up_length};
use super::super::tokens::{Kind, Token};
use super::super::unshown::Unshown;
use super::arguments::passed_arguments;
use super::file::{DeviceFile, Item, Role};
use crate::base::Digest;

/// An item, apart from what it uses.
struct Hashed {
    digest: Digest,
    /// The items that it names, in the order of first use.
    uses: Vec<usize>,
    /// The functions that it names, once for each time.
    calls: Vec<usize>,
}

pub struct Keys {
    items: Vec<Hashed>,
    /// For each item, how many tokens it has once all its calls are inlined.
    pub weights: Vec<u64>,
    /// The functions that call themselves, if only through others.
    pub recursive: IndexSet<usize>,
    /// By function, a few callers that show the optimiser which of its arguments vary.
    pub deciders: HashMap<usize, Vec<usize>>,
}

fn hashed(file: &DeviceFile, own: usize, item: &Item, unshown: &Unshown) -> Hashed {
    let (mut text, mut numbers, mut end) = (item.pragma.to_vec(), Renumbering::default(), None);
    let (mut names, mut calls, head) = (IndexSet::new(), Vec::new(), item.head().len());
    for (at, token) in item.tokens.iter().enumerate() {
        // `- -` is not `--`, but white space beside a bracket only follows the source's lines.
        let may_join = token.nesting() == 0 && !token.is_any(&[";", ","]);
        text.push(if may_join && end == Some(token.start) { 0 } else { b' ' });
        end = may_join.then(|| token.end());
        let declarations = if token.kind == Kind::Word { file.declarations_of(token.text) } else { &[] };
        if declarations.is_empty() {
            numbers.write(token.text, &mut text);
            continue;
        }
        let (number, _) = names.insert_full(token.text);
        match made_up_length(token.text).is_some() {
            true => text.extend(format!("@@{number}").bytes()),
            false => text.extend_from_slice(token.text),
        }
        let is_called = |other: &&usize| file.items[**other].role == Role::Function && (**other != own || at >= head);
        calls.extend(declarations.iter().filter(is_called).filter(|_| item.role != Role::Prototype));
    }
    // The file shows neither the sign nor the payload of a computed NaN. Nor can attributes be tied to a kernel with no name.
    let is_nameless_kernel = |token: &Token| item.role == Role::Unknown && token.is("__global__");
    if item.tokens.iter().any(|token| token.text.starts_with(b"__builtin_nan") || is_nameless_kernel(token)) {
        text.extend(unshown.all_else.0);
    }
    let uses = names.iter().flat_map(|name| file.declarations_of(name)).copied().collect();
    Hashed { digest: Digest::of(text), uses, calls }
}

impl Keys {
    pub fn new(file: &DeviceFile, unshown: &Unshown) -> Self {
        let mut items = Vec::from_iter(file.items.iter().enumerate().map(|(at, item)| hashed(file, at, item, unshown)));
        let edges = items.iter().enumerate().flat_map(|(at, item)| item.calls.iter().map(move |called| (at, *called)));
        let graph = DiGraphMap::<usize, ()>::from_edges(edges);
        let mut weights = Vec::from_iter(file.items.iter().map(|item| item.tokens.len() as u64));
        let mut recursive = IndexSet::new();
        // Those that are called come first.
        let circles = tarjan_scc(&graph);
        let callers_first = circles.iter().rev().flatten().copied();
        let mut deciders = HashMap::new();
        for (function, passed) in passed_arguments(file, callers_first) {
            items[function].digest = Digest::of([&items[function].digest.0[..], &passed.constants()].concat());
            deciders.extend(passed.varies().then_some((function, passed.deciders)));
        }
        for circle in circles {
            if circle.len() > 1 || graph.contains_edge(circle[0], circle[0]) {
                recursive.extend(&circle);
            }
            for at in circle {
                weights[at] =
                    items[at].calls.iter().fold(weights[at], |sum, called| sum.saturating_add(weights[*called]));
            }
        }
        Self { items, weights, recursive, deciders }
    }

    pub fn of_item(&self, item: usize) -> Digest {
        self.items[item].digest
    }

    /// These items and all that they use, with the digest of them all.
    pub fn reach(&self, starts: impl IntoIterator<Item = usize>) -> (IndexSet<usize>, Digest) {
        let (mut reached, mut next, mut bytes) = (IndexSet::from_iter(starts), 0, Vec::new());
        while let Some(&at) = reached.get_index(next) {
            let Hashed { digest, uses, .. } = &self.items[at];
            bytes.extend(digest.0.into_iter().chain(uses.len().to_le_bytes()));
            for used in uses {
                bytes.extend((reached.insert_full(*used).0 as u32).to_le_bytes());
            }
            next += 1;
        }
        (reached, Digest::of(bytes))
    }
}
