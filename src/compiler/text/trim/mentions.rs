//! C++'s name lookup, from above: all that the names in a declaration could find.

use std::ops::Range;

use super::angles::angle_end;
use super::code::Owner;
use super::declaration::{Declaration, Form};
use super::names::{DeclarationId, EntityId, GLOBAL, Is, ScopeId, Scopes};
use super::outline::Outline;
use super::word::*;

#[derive(Clone, Copy)]
pub enum Mention {
    Entity(EntityId),
    /// Of any class.
    Member(Word),
    /// Its arguments may lead to any namespace.
    Call(Word),
    /// Template arguments follow it.
    Spelt(Word),
    /// Its operators can be found.
    Namespace(ScopeId),
}

pub struct Lookup<'a> {
    pub outline: &'a Outline<'a>,
    /// By scope, for namespaces.
    visible: Vec<Scopes>,
    /// By scope: those in which a qualified name may be found.
    within: Vec<Scopes>,
    /// Those of literal operators that a literal anywhere may end with.
    pub suffixes: Vec<Word>,
    /// By word.
    is_namespace: Vec<bool>,
}

/// One pass over one declaration.
struct Scan<'a, Found> {
    lookup: &'a Lookup<'a>,
    declaration: &'a Declaration,
    visible: Scopes,
    aliases: Vec<(Word, Scopes)>,
    /// The names of namespaces that something of its own may hide.
    hidden: Vec<Word>,
    /// It may hold a class, whose bases are not known.
    has_unknown_class: bool,
    is_in_using: bool,
    found: Found,
}

fn used_suffixes(Outline { code, declarations, .. }: &Outline) -> Vec<Word> {
    let mut unused = Vec::from_iter(declarations.iter().filter_map(|one| one.suffix));
    unused.sort_unstable();
    unused.dedup();
    let (declared, is_declarator) = (unused.clone(), |at: usize| {
        declarations
            .binary_search_by_key(&at, |one| one.tokens.start)
            .map_or_else(|after| after.checked_sub(1), Some)
            .is_some_and(|id| declarations[id].name == at)
    });
    for at in code.all().filter(|_| !declared.is_empty()) {
        match code.words[at - 1..] {
            [OPERATOR, LITERAL, ..] if is_declarator(at - 1) => {}
            [_, LITERAL, name, ..] if name.is_name() => unused.retain(|suffix| *suffix != name),
            [_, NUMBER, ..] => {
                let number = code.token(at);
                if !number.last().is_some_and(u8::is_ascii_digit) || number.contains(&b'_') {
                    unused.retain(|suffix| !number.ends_with(code.spelling(*suffix)));
                }
            }
            _ => {}
        }
    }
    declared.into_iter().filter(|suffix| !unused.contains(suffix)).collect()
}

impl<'a> Lookup<'a> {
    pub fn new(outline: &'a Outline<'a>) -> Self {
        let names = &outline.names;
        let each = |of: &dyn Fn(ScopeId) -> Scopes| {
            Vec::from_iter(
                (0..names.scopes.len()).map(|id| if names.scopes[id].is_class { Scopes::new() } else { of(id) }),
            )
        };
        let mut is_namespace = vec![false; outline.code.count_words()];
        for entity in names.entities.iter().filter(|entity| entity.is.contains(Is::NAMESPACE)) {
            is_namespace[entity.name.index()] = true;
        }
        Self {
            outline,
            suffixes: used_suffixes(outline),
            visible: each(&|id| names.visible(id)),
            within: each(&|id| names.with_used([id])),
            is_namespace,
        }
    }

    pub fn visible(&self, scope: ScopeId) -> &Scopes {
        &self.visible[self.outline.names.namespace_of(scope)]
    }

    /// `found` gets each with its token. A class's members are left out, and so is `except`.
    pub fn mentions(&self, id: DeclarationId, except: Option<&Range<usize>>, found: impl FnMut(Mention, usize)) {
        let Outline { code, declarations, .. } = self.outline;
        let declaration = &declarations[id];
        let classes = std::iter::successors(declaration.class, |class| declarations[*class].class);
        let outer = classes.flat_map(|class| declarations[class].tokens.start..declarations[class].template.end);
        let hidden = outer.filter(|at| self.is_namespace[code.words[*at].index()] && code.words[at + 1] != SCOPE);
        let mut scan = Scan {
            lookup: self,
            declaration,
            visible: self.visible(declaration.scope).clone(),
            aliases: Vec::new(),
            hidden: hidden.map(|at| code.words[at]).collect(),
            has_unknown_class: declaration.has_other_scope,
            is_in_using: false,
            found,
        };
        let tokens = &declaration.tokens;
        let hole = except.or(declaration.members.as_ref().map(|(_, members, _)| members));
        let hole = hole.cloned().unwrap_or(tokens.end..tokens.end);
        scan.run(tokens.start..hole.start);
        scan.run(hole.end..tokens.end);
    }
}

impl<Found: FnMut(Mention, usize)> Scan<'_, Found> {
    fn run(&mut self, tokens: Range<usize>) {
        let words = &self.lookup.outline.code.words;
        if self.declaration.form == Form::Unknown {
            return tokens.filter(|at| words[*at].is_name() || words[*at] == OPERATOR).for_each(|at| self.anything(at));
        }
        let mut at = tokens.start;
        while at < tokens.end {
            match words[at] {
                word if word.is_name() || word == OPERATOR => at = self.path(at),
                NAMESPACE => self.local_namespace(at),
                USING => self.is_in_using = at > self.declaration.tokens.start && words[at + 2] != EQUALS,
                SEMICOLON => self.is_in_using = false,
                CLASS if at > self.declaration.name && at > self.declaration.template.end => {
                    self.has_unknown_class = true
                }
                _ => {}
            }
            at += 1;
        }
    }

    fn anything(&mut self, at: usize) {
        let Outline { code, names, .. } = self.lookup.outline;
        let name = code.words[at];
        (self.found)(Mention::Member(name), at);
        (self.found)(Mention::Spelt(name), at);
        for entity in &names.in_namespaces[name.index()] {
            (self.found)(Mention::Entity(*entity), at);
            for scope in names.entities[*entity].inner.iter().flat_map(|inner| self.lookup.visible(*inner)) {
                (self.found)(Mention::Namespace(*scope), at);
            }
        }
    }

    /// A using-directive or an alias within a function holds to the declaration's end.
    fn local_namespace(&mut self, at: usize) {
        let Outline { code, names, .. } = self.lookup.outline;
        let is_alias = code.words[at + 2] == EQUALS;
        let start = if is_alias { at + 3 } else { at + 1 };
        let mut named = names.namespaces_at(code, start, &self.visible).0;
        if self.aliases.iter().any(|(alias, _)| *alias == code.words[start]) {
            let last = (start..code.all().end).step_by(2).find(|at| code.words[at + 1] != SCOPE).unwrap_or(start);
            let all = names.in_namespaces[code.words[last].index()].iter().flat_map(|one| &names.entities[*one].inner);
            named.extend(
                all.chain(self.aliases.iter().flat_map(|(_, scopes)| scopes))
                    .copied()
                    .filter(|scope| !names.scopes[*scope].is_class),
            );
        }
        if is_alias {
            return self.aliases.push((code.words[at + 1], named));
        }
        for scope in names.with_used(named) {
            (self.found)(Mention::Namespace(scope), at);
            self.visible.push(scope);
        }
    }

    /// Gives the namespaces that the name may be, and whether it may be a type too.
    fn in_namespaces(&mut self, at: usize, scopes: Option<&Scopes>) -> (Scopes, bool) {
        let Outline { code, names, .. } = self.lookup.outline;
        let (mut inner, mut may_be_type) = (Scopes::new(), false);
        for id in &names.in_namespaces[code.words[at].index()] {
            let entity = &names.entities[*id];
            if scopes.unwrap_or(&self.visible).contains(&entity.scope) {
                (self.found)(Mention::Entity(*id), at);
                may_be_type |= entity.is.intersects(Is::CLASS | Is::ALIAS);
                if entity.is.contains(Is::NAMESPACE) {
                    inner.extend(entity.inner.iter().flat_map(|scope| &self.lookup.within[*scope]).copied());
                }
            }
        }
        (inner, may_be_type)
    }

    /// Whether a class around the declaration is sure to have declared this member by then.
    fn is_sure(&self, scope: ScopeId, entity: EntityId, at: usize) -> bool {
        let (Outline { names, declarations, .. }, own) = (self.lookup.outline, self.declaration);
        let is_in_body = own.body.as_ref().is_some_and(|body| body.contains(&at));
        let class = match names.scopes[scope].definitions[..] {
            [only] => Some(only),
            _ => own.class.filter(|_| scope == own.scope),
        };
        let is_there = |id: &DeclarationId| {
            declarations[*id].class == class && class.is_some() && (is_in_body || declarations[*id].tokens.end <= at)
        };
        // A return type is looked up outside the class.
        (own.class.is_some() || at > own.name)
            && names.entities[entity].is != Is::all()
            && names.entities[entity].declarations.iter().any(is_there)
    }

    /// Whether a member hides all the rest.
    fn in_classes(&mut self, at: usize, may_hide: bool) -> bool {
        let Outline { code, names, .. } = self.lookup.outline;
        let name = code.words[at];
        if names.in_classes[name.index()].is_empty() {
            return false;
        }
        if self.has_unknown_class {
            (self.found)(Mention::Member(name), at);
            return false;
        }
        for scope in names.enclosing(self.declaration.scope).take_while(|scope| names.scopes[*scope].is_class) {
            if let Some(entity) = names.get(scope, name) {
                (self.found)(Mention::Entity(entity), at);
                if may_hide && self.is_sure(scope, entity, at) {
                    return true;
                }
            }
            if names.scopes[scope].has_bases {
                (self.found)(Mention::Member(name), at);
            }
        }
        false
    }

    fn unqualified(&mut self, at: usize) -> (Scopes, bool) {
        let Outline { code, names, .. } = self.lookup.outline;
        let [before, name, next, ..] = code.words[at - 1..] else { return Default::default() };
        let follows_type = before.is_name() || matches!(before, TYPE | VOID | AUTO);
        if self.lookup.is_namespace[name.index()] && !matches!(next, SCOPE | PAREN) && before != NAMESPACE {
            self.hidden.push(name);
        }
        // What the project's own variables shadow stays, for the warning.
        let is_declared =
            follows_type && matches!(next, COMMA | PAREN_END | SEMICOLON | EQUALS | SQUARE | BRACE | COLON);
        if is_declared && self.declaration.owner != Owner::Project {
            return Default::default();
        }
        // In these places only types count, so a function of that name hides nothing.
        let wants_type = next == SCOPE || matches!(before, CLASS | ENUM) || self.declaration.members.is_some();
        if self.in_classes(at, !wants_type && !follows_type && !self.is_in_using) {
            return Default::default();
        }
        let opens_arguments =
            |at: usize| matches!(code.words[at..], [SHIFT, LESS, ..] | [PAREN, ..]) && code.words[at + 1] != PAREN_END;
        let is_call = || {
            opens_arguments(at + 1)
                || next == LESS
                    && angle_end(code, at + 1).is_none_or(|end| {
                        opens_arguments(end + 1)
                            || code
                                .outermost(at..end)
                                .any(|at| code.words[at] == GREATER && code.words[at + 1] == PAREN)
                    })
        };
        if !follows_type && !names.in_namespaces[name.index()].is_empty() && is_call() {
            (self.found)(Mention::Call(name), at);
        }
        let (mut inner, mut may_be_type) = self.in_namespaces(at, None);
        for (_, scopes) in self.aliases.iter().filter(|(alias, _)| *alias == name) {
            inner.extend(scopes.iter().flat_map(|scope| &self.lookup.within[*scope]).copied());
        }
        if !inner.is_empty() && next == SCOPE {
            let is_type = |member: &EntityId| names.entities[*member].is.intersects(Is::CLASS | Is::ALIAS);
            let may_be_member = self.has_unknown_class || names.scopes[self.declaration.scope].is_class;
            may_be_type |=
                self.hidden.contains(&name) || may_be_member && names.in_classes[name.index()].iter().any(is_type);
        }
        (inner, may_be_type)
    }

    /// Follows `A::B::c` as far as it has no template arguments, and gives the place of its last name.
    fn path(&mut self, mut at: usize) -> usize {
        let code = self.lookup.outline.code;
        let words = &code.words;
        let before = at - 1 - usize::from(matches!(words[at - 1], TEMPLATE | TILDE) && at > 1);
        let (mut inner, mut may_be_type) = (Scopes::new(), false);
        let mut is_member = false;
        if at != self.declaration.name {
            match words[before] {
                DOT | ARROW | SCOPE => (self.found)(Mention::Member(words[at]), at),
                // `x.operator Type()` looks in the class of `x`.
                OPERATOR => (self.found)(Mention::Member(words[at]), at),
                _ => {}
            }
            // Any other arrow may lead to a return type.
            let is_access = words[before] == DOT
                || words[before] == ARROW && (words[before - 1].is_name() || words[before - 1] == THIS);
            is_member = is_access && words[at + 1] != SCOPE && words[at - 1] != TILDE && !self.is_base_named(at);
            if words[before] == SCOPE {
                (inner, may_be_type) = self.in_namespaces(at, Some(&self.lookup.within[GLOBAL]));
                may_be_type |= matches!(words[before - 1], GREATER | PAREN_END);
                if words[at - 1] == TILDE {
                    self.unqualified(at);
                }
            } else if !is_member {
                (inner, may_be_type) = self.unqualified(at);
                may_be_type |= matches!(words[before], DOT | ARROW);
            }
        }
        while words[at + 1] == SCOPE {
            let next = at + 2 + usize::from(words[at + 2] == TEMPLATE);
            if !words[next].is_name() && words[next] != OPERATOR {
                break;
            }
            // A built-in type may come before the `::` of the global namespace.
            if code.follows_space(at + 1) {
                inner.extend(self.lookup.within[GLOBAL].iter().copied());
                may_be_type = true;
            }
            at = next;
            if at == self.declaration.name {
                return at;
            }
            let is_in_class = may_be_type || inner.is_empty();
            if is_in_class {
                (self.found)(Mention::Member(words[at]), at);
            }
            (inner, may_be_type) = self.in_namespaces(at, Some(&inner));
            may_be_type |= is_in_class;
        }
        if self.is_in_using {
            (self.found)(Mention::Call(words[at]), at);
        }
        if at != self.declaration.name && !is_member && self.has_arguments(at) {
            (self.found)(Mention::Spelt(words[at]), at);
        }
        at
    }

    /// As in `x.Base<T>::f`.
    fn is_base_named(&self, at: usize) -> bool {
        let code = self.lookup.outline.code;
        code.words[at + 1] == LESS && angle_end(code, at + 1).is_some_and(|end| code.words[end + 1] == SCOPE)
    }

    fn has_arguments(&self, at: usize) -> bool {
        let words = &self.lookup.outline.code.words;
        let opens = |at: usize| words[at] == LESS && words[at + 1] != GREATER;
        if words[at] == OPERATOR { opens(at + 2) || words[at + 2] != PAREN && opens(at + 3) } else { opens(at + 1) }
    }
}
