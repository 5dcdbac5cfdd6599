//! The classes without which a specialisation cannot match, and a function template cannot be called.

use std::ops::Range;

use smallvec::SmallVec;

use super::angles::split_list;
use super::code::Code;
use super::names::{EntityId, Names, ScopeId};
use super::syntax::{Path, Reader};
use super::word::*;

pub type Classes = SmallVec<[EntityId; 2]>;

/// The path of a type that is only that, with `const`, `*`, `&` and a parameter's name.
fn plain_type(code: &Code, tokens: &Range<usize>) -> Option<Path> {
    let mut reader = Reader::new(code, tokens.start);
    while reader.take(CONST) || reader.take(QUALIFIER) {}
    let path = reader.path()?;
    let rest = code.words.get(reader.at..tokens.end)?;
    let is_plain = |word: &Word| word.is_name() || matches!(*word, CONST | QUALIFIER | STAR | AMPERSAND);
    // What follows `Class<T>::` is not deduced.
    (rest.iter().all(is_plain) && !code.has(path.tokens.start..path.last, LESS)).then_some(path)
}

/// One declaration, by its template parameters and its scope.
pub struct Conditions<'a> {
    pub code: &'a Code<'a>,
    pub names: &'a Names,
    pub scope: ScopeId,
    pub template: Range<usize>,
}

impl Conditions<'_> {
    fn class_of(&self, path: &Path) -> Option<EntityId> {
        let first = self.code.words[path.tokens.start];
        let may_be_parameter =
            |at: usize| self.code.words[at] == first && matches!(self.code.words[at + 1], COMMA | GREATER | EQUALS);
        let class = self.names.resolve_class(self.code, path, self.scope)?;
        (!self.template.clone().any(may_be_parameter)).then_some(class)
    }

    /// A specialisation matches only if all of these are named somewhere.
    pub fn of_arguments(&self, arguments: Range<usize>) -> Classes {
        let arguments = split_list(self.code, arguments).unwrap_or_default();
        arguments.iter().filter_map(|argument| self.class_of(&plain_type(self.code, argument)?)).collect()
    }

    /// The class of a parameter such as `const Class<T, int> &x`.
    fn deduced_from(&self, parameter: &Range<usize>, wanted: Word) -> Option<EntityId> {
        let path = plain_type(self.code, parameter)?;
        let is_it = |argument: &Range<usize>| self.code.words[argument.clone()] == [wanted];
        let class = self.class_of(&path).filter(|_| {
            split_list(self.code, path.arguments.clone().unwrap_or_default()).is_some_and(|all| all.iter().any(is_it))
        })?;
        // A braced list is deduced to be one of these.
        (self.code.spelling(self.names.entities[class].name) != b"initializer_list").then_some(class)
    }

    /// Only an assignment's last operand can be a braced list, so each of these must be deduced from an object of its class.
    pub fn of_operands(&self, parameters: Range<usize>, is_assignment: bool) -> Classes {
        let (code, words) = (self.code, &self.code.words);
        let is_parameter = |name: Word| {
            let is_it = |one: &Range<usize>| match words[one.clone()] {
                [CLASS | TYPENAME | TYPE, own] | [CLASS | TYPENAME, ELLIPSIS, own] => own == name,
                _ => false,
            };
            name.is_name() && split_list(code, self.template.clone()).is_some_and(|all| all.iter().any(is_it))
        };
        let is_deduced = |one: &Range<usize>| match words[one.clone()] {
            [name] | [name, ELLIPSIS | PAREN, ..] => is_parameter(name),
            _ => false,
        };
        let class = |parameter: &Range<usize>| {
            let path = plain_type(code, parameter)?;
            self.class_of(&path).filter(|_| {
                path.arguments.and_then(|list| split_list(code, list)).is_some_and(|all| all.iter().any(is_deduced))
            })
        };
        split_list(code, parameters)
            .unwrap_or_default()
            .iter()
            .take(if is_assignment { 1 } else { 2 })
            .filter_map(class)
            .collect()
    }

    /// One of a function's template parameters can be deduced only from an object of one of these classes.
    pub fn of_parameters(&self, parameters: Range<usize>) -> Classes {
        let (code, lists) = (self.code, [self.template.clone(), parameters]);
        let [Some(template), Some(parameters)] = lists.map(|list| split_list(code, list)) else {
            return Classes::new();
        };
        let needed = template.into_iter().filter_map(|one| match code.words[one] {
            [CLASS | TYPENAME | TYPE, name] if name.is_name() => Some(name),
            _ => None,
        });
        let classes = needed.filter_map(|name| {
            // Nothing is deduced from `T::name`.
            let users = parameters
                .iter()
                .filter(|one| (*one).clone().any(|at| code.words[at] == name && code.words[at + 1] != SCOPE));
            users.map(|parameter| self.deduced_from(parameter, name)).collect::<Option<Classes>>()
        });
        { classes }.find(|classes| !classes.is_empty()).unwrap_or_default()
    }
}
