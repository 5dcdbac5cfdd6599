//! Finds the code that matters though nothing calls it, because compiling it instantiates a kernel or a variable that
//! registers something, or keeps a warning away.
//!
//! No code can reach a member without getting hold of its class by a chain of names. So a member counts as its class, and
//! only namespaces' names are followed.

use super::code::Owner;
use super::declaration::{Declaration, Form, Stays};
use super::implied::is_called_unseen;
use super::mentions::{Lookup, Mention};
use super::names::{DeclarationId, EntityId, GLOBAL, Is, ScopeId};
use super::outline::Outline;
use super::says::Says;
use super::word::*;

/// Their variables register nothing.
const STANDARD: [&[u8]; 2] = [b"std", b"__gnu_cxx"];

/// How much of a declaration may have effects.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Reach {
    None,
    /// It is compiled once, whoever calls it.
    Body,
    /// So may any code that uses it.
    Users,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ways {
    All,
    /// Not through operators, specialisations or the namespaces of arguments, by which most code could reach Thrust.
    ByName,
    /// Only what names the source itself.
    Directly,
}

struct Effects<'a> {
    lookup: &'a Lookup<'a>,
    ways: Ways,
    /// By declaration.
    reach: Vec<Reach>,
    entities: Vec<bool>,
    /// By word: whether any such entity has this name.
    names: Vec<bool>,
    /// By scope: code in or near it may reach one with no name.
    namespaces: Vec<bool>,
    has_grown: bool,
}

fn is_standard(outline: &Outline, declaration: &Declaration) -> bool {
    let named = STANDARD.iter().filter_map(|name| outline.names.get(GLOBAL, outline.code.word_for(name)?));
    let holds = |entity: EntityId| {
        outline.names.enclosing(declaration.scope).any(|one| outline.names.entities[entity].inner.contains(&one))
    };
    // Other libraries specialise its templates, but keep away from its reserved names.
    let classes = std::iter::successors(Some(declaration), |one| Some(&outline.declarations[one.class?]));
    let mut parameters = classes.flat_map(|one| &outline.code.words[one.template.clone()]);
    declaration.owner == Owner::System
        && { named }.any(holds)
        && parameters.any(|word| outline.code.spelling(*word).starts_with(b"_"))
}

/// Whether instantiating it may make the host do something.
pub fn registers(outline: &Outline, declaration: &Declaration) -> bool {
    let acts = declaration.says.contains(Says::ACTS) || declaration.may_run_code && !is_standard(outline, declaration);
    declaration.is_templated && acts
}

/// By declaration, whether it leads to one of the sources.
pub fn leads_to(lookup: &Lookup, ways: Ways, is_source: impl Fn(DeclarationId) -> bool) -> Vec<bool> {
    let Outline { code, names, declarations, .. } = lookup.outline;
    let mut effects = Effects {
        lookup,
        ways,
        reach: vec![Reach::None; declarations.len()],
        entities: vec![false; names.entities.len()],
        names: vec![false; code.count_words()],
        namespaces: vec![false; names.scopes.len()],
        has_grown: false,
    };
    for id in (0..declarations.len()).filter(|id| is_source(*id)) {
        effects.spread_from(id);
    }
    while std::mem::take(&mut effects.has_grown) {
        (0..declarations.len()).for_each(|id| effects.examine(id));
    }
    effects.reach.into_iter().map(|reach| reach != Reach::None).collect()
}

impl Effects<'_> {
    fn mark(&mut self, entity: EntityId) {
        self.has_grown |= !std::mem::replace(&mut self.entities[entity], true);
        self.names[self.lookup.outline.names.entities[entity].name.index()] = true;
    }

    fn mark_namespace(&mut self, scope: ScopeId) {
        self.has_grown |= self.ways == Ways::All && !std::mem::replace(&mut self.namespaces[scope], true);
    }

    fn spread_from(&mut self, id: DeclarationId) {
        let Outline { code, names, declarations, .. } = self.lookup.outline;
        if std::mem::replace(&mut self.reach[id], Reach::Users) == Reach::Users {
            return;
        }
        self.has_grown = true;
        let declaration = &declarations[id];
        if self.ways == Ways::ByName && declaration.name > 0 && code.words[declaration.name + 1] == LESS {
            return;
        }
        let scope = &names.scopes[declaration.scope];
        let classes = declaration.class.as_ref().map_or(scope.definitions.as_slice(), std::slice::from_ref);
        classes.iter().for_each(|class| self.spread_from(*class));
        if scope.is_class && declaration.stays != Stays::IfFoundAnywhere {
            return;
        }
        // Any of the classes that it needs would do, and the last one has the fewest users.
        let own = declaration.entities.iter().filter(|entity| names.entities[**entity].name != OPERATOR);
        let last = declaration.needs_all.iter().chain(own).max_by_key(|entity| names.entities[**entity].first);
        if self.ways == Ways::All {
            let last = last.filter(|_| !declaration.needs_all.is_empty());
            last.into_iter().chain(&declaration.needs_any).for_each(|class| self.mark(*class));
        }
        if !declaration.needs_all.is_empty() || self.ways == Ways::ByName && !declaration.needs_any.is_empty() {
            return;
        }
        for entity in &declaration.entities {
            let (name, is_using) = (names.entities[*entity].name, declaration.says.contains(Says::USING));
            let is_open = declaration.is_templated && declaration.needs_any.is_empty() || is_using;
            if is_open && is_called_unseen(code, name) {
                self.mark_namespace(names.entities[*entity].scope);
            }
            if name != OPERATOR || is_open && self.ways == Ways::All {
                self.mark(*entity);
            }
        }
    }

    /// Whether a call that does not see it may find it by its arguments.
    fn is_open_to_arguments(&self, entity: EntityId) -> bool {
        let Outline { names, declarations, .. } = self.lookup.outline;
        let is_open = |id: &DeclarationId| {
            let declaration = &declarations[*id];
            self.reach[*id] == Reach::Users && declaration.is_templated && declaration.needs_any.is_empty()
        };
        self.entities[entity]
            && names.entities[entity].is.contains(Is::FUNCTION)
            && names.entities[entity]
                .declarations
                .iter()
                .any(|id| is_open(id) || declarations[*id].says.contains(Says::USING))
    }

    fn examine(&mut self, id: DeclarationId) {
        let (lookup, Outline { code, names, declarations, .. }) = (self.lookup, self.lookup.outline);
        let declaration = &declarations[id];
        if self.reach[id] == Reach::Users {
            return;
        }
        let scope = &names.scopes[declaration.scope];
        let classes = declaration.class.as_ref().map_or(scope.definitions.as_slice(), std::slice::from_ref);
        let is_marked = |entity: EntityId| self.entities[entity];
        let is_in_one = classes.iter().any(|class| self.reach[*class] == Reach::Users);
        // A class may be marked for the sake of a specialisation or an operator that needs it.
        let is_marked_class = declaration.form == Form::Type
            && declaration.needs_all.is_empty()
            && declaration.entities.iter().copied().any(is_marked);
        if is_in_one || is_marked_class || lookup.visible(declaration.scope).iter().any(|one| self.namespaces[*one]) {
            return self.spread_from(id);
        }
        let end = declaration.members.as_ref().map_or(declaration.tokens.end, |(_, members, _)| members.start);
        let has_name = |words: &[Word]| words.iter().any(|word| self.names[word.index()] || *word == NAMESPACE);
        let tail = declaration.members.as_ref().map_or(end, |(_, members, _)| members.end);
        if !has_name(&code.words[declaration.tokens.start..end]) && !has_name(&code.words[tail..declaration.tokens.end])
        {
            return;
        }
        let (mut first, mut called) = (None, Vec::new());
        lookup.mentions(id, None, |mention, at| match mention {
            Mention::Entity(entity) if self.entities[entity] && names.entities[entity].first < at => {
                _ = first.get_or_insert(at)
            }
            Mention::Namespace(scope) if self.namespaces[scope] => _ = first.get_or_insert(at),
            Mention::Call(name) if self.names[name.index()] => called.push((name, at)),
            _ => {}
        });
        for (name, at) in called {
            for entity in &names.in_namespaces[name.index()] {
                let (scope, is_earlier) = (names.entities[*entity].scope, names.entities[*entity].first < at);
                let is_seen = is_earlier && lookup.visible(declaration.scope).contains(&scope);
                if !is_seen && (is_earlier || declaration.is_templated) && self.is_open_to_arguments(*entity) {
                    self.mark_namespace(scope);
                }
            }
        }
        let Some(first) = first else { return };
        let is_in_body = declaration.body.as_ref().is_some_and(|body| body.contains(&first));
        // A front end may put off an inline function's instantiations until something calls it.
        let is_emitted = declaration.stays >= Stays::OnHost
            && !declaration.is_internal
            && declaration.class.is_none()
            && !declaration.says.intersects(Says::INLINE | Says::CONSTEXPR);
        let is_barrier = !declaration.is_templated
            && !declaration.says.contains(Says::AUTO)
            && (is_emitted || self.ways == Ways::ByName);
        match is_in_body && is_barrier || self.ways == Ways::Directly {
            true => self.reach[id] = Reach::Body,
            false => self.spread_from(id),
        }
    }
}
