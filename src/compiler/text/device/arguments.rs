//! The constants that all callers of a function pass to it.
//!
//! The optimiser puts such a constant into the function before it inlines it, and the code then comes out differently. So a
//! new call in one kernel can change another. An error here gives code that is right, but not that of a whole run.

use std::collections::HashMap;

use super::super::tokens::{Kind, Token, group_length};
use super::file::{DeviceFile, Item, Role, TYPE_WORDS};

/// A constant's text, or `None` for what varies.
type Value = Option<Vec<u8>>;

/// What lies between the brackets that `tokens` start with, split at its commas.
fn arguments<'a, 'b>(tokens: &'b [Token<'a>]) -> impl Iterator<Item = &'b [Token<'a>]> {
    let (inside, mut depth) = (tokens.get(1..group_length(tokens).saturating_sub(1)).unwrap_or_default(), 0);
    inside.split(move |token| {
        depth += token.nesting();
        depth == 0 && token.is(",")
    })
}

/// The expression that `tokens` start with.
fn expression<'a, 'b>(tokens: &'b [Token<'a>]) -> &'b [Token<'a>] {
    let mut depth = 0;
    let is_end = |token: &Token| {
        depth += token.nesting();
        depth < 0 || depth == 0 && token.is_any(&[",", ";"])
    };
    &tokens[..tokens.iter().position(is_end).unwrap_or(tokens.len())]
}

/// A function's body, less the branches that a constant condition rules out.
fn live<'a>(item: &Item<'a>) -> Vec<Token<'a>> {
    let (mut rest, mut live, mut dead_from) = (&item.tokens[item.head().len()..], Vec::new(), Vec::new());
    while let [first, after @ ..] = rest {
        if let [_, condition, close, branch @ ..] = after
            && first.is("if")
            && close.is(")")
            && branch.first().is_some_and(|open| open.is("{"))
        {
            let end = &branch[group_length(branch)..];
            if condition.is("0") {
                rest = end;
                continue;
            }
            dead_from.extend(end.first().filter(|next| condition.is("1") && next.is("else")).map(|next| next.start));
        }
        if dead_from.pop_if(|start| *start == first.start).is_some() {
            rest = &after[group_length(after)..];
            continue;
        }
        live.push(*first);
        rest = after;
    }
    live
}

/// What is known inside one function.
struct Scope<'a, 'b> {
    file: &'b DeviceFile<'a>,
    values: HashMap<&'a [u8], Value>,
}

impl<'a> Scope<'a, '_> {
    /// Numbers, addresses of variables, and calls with such arguments count as constants.
    fn value(&self, expression: &[Token<'a>]) -> Value {
        let mut text = Vec::new();
        for (at, token) in
            expression.iter().enumerate().filter(|(_, token)| !token.is_any(&["(", ")"]) && !token.is_any(&TYPE_WORDS))
        {
            if !token.is_name() {
                text.extend_from_slice(token.text);
            } else if let Some(value) = self.values.get(token.text) {
                text.extend_from_slice(value.as_ref()?);
            } else {
                let item = &self.file.items[*self.file.declarations_of(token.text).last()?];
                let is_address = item.head_has(&["["]) && !expression.iter().any(|one| one.is("["))
                    || at > 0 && expression[at - 1].is("&");
                if item.role == Role::Prototype || item.role == Role::Variable && !is_address {
                    return None;
                }
                text.extend_from_slice(if item.role == Role::Type && !item.tokens[0].is("enum") {
                    b""
                } else {
                    token.text
                });
            }
        }
        Some(text)
    }

    /// A local is a constant if it is given one once, and nothing else may change it.
    fn add_locals(&mut self, body: &[Token<'a>]) {
        for (at, three) in body.windows(3).enumerate() {
            let [name, first, second] = three else { continue };
            let is_step = |one: &Token, other: &Token| one.is_any(&["+", "-"]) && one.text == other.text;
            let is_changed =
                is_step(first, second) || first.is_any(&["+", "-", "*", "/", "%", "&", "|", "^"]) && second.is("=");
            if name.kind == Kind::Word && first.is("=") && !second.is("=") {
                let value = self.value(expression(&body[at + 2..]));
                self.values.entry(name.text).and_modify(|old| *old = None).or_insert(value);
            } else if name.kind == Kind::Word && is_changed {
                self.values.insert(name.text, None);
            } else if second.kind == Kind::Word && (is_step(name, first) || name.is("(") && first.is("&")) {
                self.values.entry(second.text).and_modify(|old| *old = None);
            }
        }
    }
}

fn parameters<'a>(item: &Item<'a>) -> Vec<&'a [u8]> {
    let head = item.head();
    let list = head.iter().rposition(|token| item.names.contains(&token.text)).map_or(&[][..], |at| &head[at + 1..]);
    let name = |parameter: &[Token<'a>]| {
        parameter.iter().rfind(|token| token.kind == Kind::Word).map_or(&[][..], |word| word.text)
    };
    arguments(list).map(name).collect()
}

/// What a function's callers pass to it.
pub struct Passed {
    values: Vec<Value>,
    /// A few of the callers, which alone would give the same values.
    pub deciders: Vec<usize>,
}

impl Passed {
    fn add(&mut self, caller: usize, values: Vec<Value>) {
        let constants = self.values.iter().flatten().count();
        self.values.truncate(values.len());
        for (known, value) in self.values.iter_mut().zip(values) {
            known.take_if(|known| Some(&*known) != value.as_ref());
        }
        if self.values.iter().flatten().count() < constants {
            self.deciders.push(caller);
        }
    }

    /// The text of the arguments on which all callers agree.
    pub fn constants(&self) -> Vec<u8> {
        let known = self.values.iter().enumerate().filter_map(|(at, value)| Some((at, value.as_ref()?)));
        known.flat_map(|(at, value)| [format!("\n{at} ").as_bytes(), value].concat()).collect()
    }

    pub fn varies(&self) -> bool {
        self.values.contains(&None)
    }
}

/// By the functions that kernels call.
pub fn passed_arguments(file: &DeviceFile, callers_first: impl Iterator<Item = usize>) -> HashMap<usize, Passed> {
    let mut passed = HashMap::<usize, Passed>::new();
    for at in callers_first {
        let item = &file.items[at];
        if item.role == Role::Function && !passed.contains_key(&at) {
            continue;
        }
        let own = passed
            .get(&at)
            .map(|own| own.values.clone())
            .unwrap_or_default()
            .into_iter()
            .chain(std::iter::repeat(None));
        let (mut scope, body) = (Scope { file, values: parameters(item).into_iter().zip(own).collect() }, live(item));
        scope.add_locals(&body);
        for (place, token) in body.iter().enumerate().filter(|(_, token)| token.kind == Kind::Word) {
            let list = Some(&body[place + 1..]).filter(|rest| rest.first().is_some_and(|next| next.is("(")));
            for called in
                file.declarations_of(token.text).iter().filter(|other| file.items[**other].role == Role::Function)
            {
                let values = Vec::from_iter(list.into_iter().flat_map(arguments).map(|one| scope.value(one)));
                passed
                    .entry(*called)
                    .or_insert_with(|| Passed { values: values.clone(), deciders: vec![at] })
                    .add(at, values);
            }
        }
    }
    passed
}
