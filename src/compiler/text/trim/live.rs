//! Which declarations stay: those that must, and all that a lookup from one that stays could find.

use rustc_hash::FxHashMap;

use super::declaration::{Form, Stays};
use super::implied::implied_names;
use super::mentions::{Lookup, Mention};
use super::names::{DeclarationId, EntityId, Is, ScopeId};
use super::outline::Outline;
use super::says::Says;
use super::word::*;

pub struct Live<'a> {
    lookup: &'a Lookup<'a>,
    rules: &'a [Stays],
    /// By declaration.
    pub stays: Vec<bool>,
    /// By entity.
    pub is_found: Vec<bool>,
    /// By scope: a class has a definition that stays, or a namespace is visible from a declaration that does.
    is_reached: Vec<bool>,
    /// By word.
    is_member: Vec<bool>,
    is_called: Vec<bool>,
    is_spelt: Vec<bool>,
    /// By scope, the entities that are found once it is reached.
    for_scope: Vec<Vec<EntityId>>,
    for_class: FxHashMap<EntityId, Vec<DeclarationId>>,
    to_find: Vec<EntityId>,
    to_scan: Vec<DeclarationId>,
}

impl<'a> Live<'a> {
    /// `rules` has each declaration's, on this side. What the body of a function that `loses_body` names does not count.
    pub fn of(lookup: &'a Lookup<'a>, rules: &'a [Stays], loses_body: &[bool]) -> Self {
        let Outline { code, names, declarations, .. } = lookup.outline;
        let by_word = || vec![false; code.count_words()];
        let mut live = Self {
            lookup,
            rules,
            stays: vec![false; declarations.len()],
            is_found: vec![false; names.entities.len()],
            is_reached: vec![false; names.scopes.len()],
            is_member: by_word(),
            is_called: by_word(),
            is_spelt: by_word(),
            for_scope: vec![Vec::new(); names.scopes.len()],
            for_class: FxHashMap::default(),
            to_find: Vec::new(),
            to_scan: Vec::new(),
        };
        live.note(Mention::Call(OPERATOR));
        implied_names(lookup.outline, |mention| live.note(mention));
        (0..declarations.len()).filter(|id| rules[*id] == Stays::Always).for_each(|id| live.wake(id));
        loop {
            while let Some(entity) = live.to_find.pop() {
                let waiting = live.for_class.remove(&entity).unwrap_or_default();
                names.entities[entity].declarations.iter().chain(&waiting).for_each(|id| live.consider(*id));
            }
            let Some(id) = live.to_scan.pop() else { return live };
            live.follow(id, loses_body[id]);
        }
    }

    fn find(&mut self, entity: EntityId) {
        let names = &self.lookup.outline.names;
        let scope = names.entities[entity].scope;
        if self.is_found[entity] {
            return;
        }
        if names.scopes[scope].is_class && !self.is_reached[scope] {
            return self.for_scope[scope].push(entity);
        }
        self.is_found[entity] = true;
        self.to_find.push(entity);
    }

    fn reach(&mut self, scope: ScopeId) {
        if !std::mem::replace(&mut self.is_reached[scope], true) {
            std::mem::take(&mut self.for_scope[scope]).into_iter().for_each(|entity| self.find(entity));
        }
    }

    fn note(&mut self, mention: Mention) {
        let names = &self.lookup.outline.names;
        let is_new = |all: &mut [bool], name: Word| !std::mem::replace(&mut all[name.index()], true);
        match mention {
            Mention::Entity(entity) => self.find(entity),
            Mention::Namespace(scope) => self.reach(scope),
            Mention::Member(name) if is_new(&mut self.is_member, name) => {
                names.in_classes[name.index()].iter().for_each(|entity| self.find(*entity));
            }
            Mention::Call(name) if is_new(&mut self.is_called, name) => {
                for id in &names.in_namespaces[name.index()] {
                    match (names.entities[*id].is.contains(Is::FUNCTION), names.entities[*id].scope) {
                        (false, _) => {}
                        (true, scope) if self.is_reached[scope] => self.find(*id),
                        (true, scope) => self.for_scope[scope].push(*id),
                    }
                }
            }
            Mention::Spelt(name) if is_new(&mut self.is_spelt, name) => {
                self.to_find.extend(names.in_namespaces[name.index()].iter().filter(|entity| self.is_found[**entity]));
            }
            _ => {}
        }
    }

    /// For a declaration that a lookup finds.
    fn consider(&mut self, id: DeclarationId) {
        let Outline { code, declarations, .. } = self.lookup.outline;
        let declaration = &declarations[id];
        let lacks_class = declaration.class.is_some_and(|class| !self.stays[class]);
        if self.stays[id] || lacks_class && declaration.stays != Stays::IfFoundAnywhere {
            return;
        }
        if declaration.suffix.is_some_and(|suffix| !self.lookup.suffixes.contains(&suffix)) {
            return;
        }
        let is_overload = declaration.form == Form::Function && declaration.says.contains(Says::TEMPLATE);
        if is_overload && self.is_spelt[code.words[declaration.name].index()] {
            return self.wake(id);
        }
        if let Some(class) = declaration.needs_all.iter().find(|class| !self.is_found[**class]) {
            return self.for_class.entry(*class).or_default().push(id);
        }
        let has_one = declaration.needs_any.iter().any(|class| self.is_found[*class]);
        if has_one || declaration.needs_any.is_empty() {
            return self.wake(id);
        }
        for class in &declaration.needs_any {
            self.for_class.entry(*class).or_default().push(id);
        }
    }

    fn wake(&mut self, id: DeclarationId) {
        if !std::mem::replace(&mut self.stays[id], true) {
            self.to_scan.push(id);
            self.lookup.outline.declarations[id].class.inspect(|class| self.wake(*class));
        }
    }

    fn follow(&mut self, id: DeclarationId, loses_body: bool) {
        let (lookup, declarations) = (self.lookup, &self.lookup.outline.declarations);
        let declaration = &declarations[id];
        if declaration.class.is_none() {
            lookup.visible(declaration.scope).iter().for_each(|scope| self.reach(*scope));
        }
        declaration.entities.iter().for_each(|entity| self.find(*entity));
        lookup.mentions(id, declaration.body.as_ref().filter(|_| loses_body), |mention, _| self.note(mention));
        let Some((scope, _, end)) = declaration.members else { return };
        self.reach(scope);
        for (member, one) in declarations.iter().enumerate().take(end).skip(id + 1) {
            let is_found = || one.entities.iter().any(|entity| self.is_found[*entity]);
            if one.class == Some(id) && (self.rules[member] >= Stays::WithClass || is_found()) {
                self.wake(member);
            }
        }
    }
}
