//! A declaration, with all that decides whether it stays.

use std::ops::Range;

use smallvec::SmallVec;

use super::code::Owner;
use super::conditions::Classes;
use super::names::{DeclarationId, EntityId, ScopeId};
use super::says::Says;
use super::word::Word;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stays {
    /// If a lookup finds it, and a member only if its class stays.
    IfFound,
    /// The same, and then its class stays too.
    IfFoundAnywhere,
    /// It shapes its class, or is used with no name.
    WithClass,
    /// It emits host code or data, or runs at start-up.
    OnHost,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Function,
    Variable,
    /// A class, an enum, an alias or a using-declaration.
    Type,
    /// It was not understood, so each of its names may mean or declare anything.
    Unknown,
}

pub struct Declaration {
    pub tokens: Range<usize>,
    pub form: Form,
    pub says: Says,
    pub stays: Stays,
    pub owner: Owner,
    /// Where lookups from it start. For `void A::f() {}` that is `A`.
    pub scope: ScopeId,
    /// The definition of the class that it stands in.
    pub class: Option<DeclarationId>,
    /// The token of the name that it declares, or 0.
    pub name: usize,
    /// Between the angle brackets of its last `template`.
    pub template: Range<usize>,
    /// A function's, between the braces.
    pub body: Option<Range<usize>>,
    /// For the definition of a class: its scope, the tokens of its members, and the first declaration after them.
    pub members: Option<(ScopeId, Range<usize>, DeclarationId)>,
    pub entities: SmallVec<[EntityId; 1]>,
    /// It is of no use without every one of these, and without any one of those, unless a call spells out its arguments.
    pub needs_all: Classes,
    pub needs_any: Classes,
    /// A literal operator is of no use unless a literal ends so.
    pub suffix: Option<Word>,
    /// For the first function template of its name: one that nothing can call, and that hides the same outer names.
    pub stand_in: Option<Box<str>>,
    /// It is a template, or lies in one.
    pub is_templated: bool,
    /// It is `static`, or lies in an unnamed namespace.
    pub is_internal: bool,
    /// It defines a variable whose initialiser or destructor may run code.
    pub may_run_code: bool,
    /// A constant of a class, made from nothing. Libraries make those `__device__` for `cicc` alone, and the stub names them.
    pub is_tag_object: bool,
    /// A friend's names may be looked up in another class.
    pub has_other_scope: bool,
}

/// `namespace NAME { ... }` or `extern "C" { ... }`.
pub struct Block {
    pub tokens: Range<usize>,
    pub inside: Range<usize>,
    /// It is a library's, and declares no new namespace.
    pub may_go: bool,
}
