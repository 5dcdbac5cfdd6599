//! The rules for types, aliases and friends, and those that all declarations share: which names lead to one, and what it
//! does without being named.

use std::ops::Range;

use super::conditions::Conditions;
use super::declaration::{Form, Stays};
use super::names::{DeclarationId, GLOBAL, Is, ScopeId};
use super::outline::{Outline, Place};
use super::says::Says;
use super::syntax::{Declarator, Path, Syntax, Tag};
use super::word::*;

/// The members that remain to be read, if a declaration defines a class.
type Members = Option<(Place, Range<usize>)>;

pub const REDECLARES: Says = Says::SPECIALISED.union(Says::INSTANTIATED);

impl Outline<'_> {
    /// `None` if it turns out not to be understood.
    pub(super) fn classify(&mut self, id: DeclarationId, syntax: &Syntax, place: Place) -> Option<Members> {
        let (says, declaration) = (syntax.says, &mut self.declarations[id]);
        (declaration.form, declaration.says, declaration.template) = (Form::Type, says, syntax.template.clone());
        declaration.is_templated |= says.contains(Says::TEMPLATE);
        declaration.is_internal |= says.contains(Says::STATIC) && place.class.is_none();
        let is_instantiation = says.contains(Says::INSTANTIATED) && !says.contains(Says::EXTERN);
        if is_instantiation {
            self.keep(id, Stays::Always);
        }
        if says.intersects(Says::ACTS | Says::KERNEL | Says::ASSERTION) {
            self.keep_unnamed(id, says);
        }
        if says.contains(Says::UNNAMED_FIELD) {
            place.class?;
            self.keep(id, Stays::WithClass);
        }
        if says.contains(Says::FRIEND) {
            self.friend(id, syntax, place)?;
            return Some(None);
        }
        let mut members = None;
        if let Some(tag) = syntax.tag.as_ref().filter(|tag| tag.body.is_some() || syntax.declarators.is_empty()) {
            members = self.tag(id, syntax, tag, place)?;
            self.instantiated.extend(tag.path.iter().filter(|_| is_instantiation).map(|one| self.code.words[one.last]));
        }
        for declarator in &syntax.declarators {
            match &declarator.parameters {
                _ if says.contains(Says::USING) => self.using(id, &declarator.path, place),
                _ if says.contains(Says::ALIAS) => self.alias(id, syntax, declarator, place)?,
                Some(parameters) if self.is_function(syntax, declarator, parameters, place) => {
                    self.function(id, syntax, declarator, place)?;
                }
                _ => self.variable(id, syntax, declarator, place)?,
            }
        }
        if says.contains(Says::BUILT_IN) && self.declarations[id].form != Form::Function {
            self.keep(id, Stays::Always);
        }
        let declaration = &self.declarations[id];
        let end = syntax.body.iter().chain(members.iter().map(|(_, tokens)| tokens)).map(|one| one.start).min();
        self.declare_elaborated(
            id,
            syntax.template.end.max(declaration.tokens.start)..end.unwrap_or(syntax.end),
            place,
        );
        Some(members)
    }

    pub(super) fn keep(&mut self, id: DeclarationId, stays: Stays) {
        self.declarations[id].stays = self.declarations[id].stays.max(stays);
    }

    /// For what acts with no use. In a template it does so only once that is instantiated.
    fn keep_unnamed(&mut self, id: DeclarationId, says: Says) {
        let declaration = &self.declarations[id];
        match (declaration.class, declaration.is_templated) {
            (Some(_), is_templated) if is_templated || says.contains(Says::ASSERTION) => {
                self.keep(id, Stays::WithClass)
            }
            (_, true) => {}
            (_, false) => self.keep(id, Stays::Always),
        }
    }

    pub(super) fn conditions(&self, id: DeclarationId, place: Place) -> Conditions<'_> {
        let template = self.declarations[id].template.clone();
        Conditions { code: self.code, names: &self.names, scope: place.scope, template }
    }

    /// `struct X *p` declares `X` in the nearest namespace, unless it is known.
    fn declare_elaborated(&mut self, id: DeclarationId, tokens: Range<usize>, place: Place) {
        let words = &self.code.words;
        for at in tokens.filter(|at| words[*at] == CLASS && words[at + 1].is_name() && words[at + 2] != SCOPE) {
            let (name, names) = (words[at + 1], &self.names);
            let is_class = |entity: usize| names.entities[entity].is.contains(Is::CLASS);
            if !names.enclosing(place.scope).filter_map(|scope| names.get(scope, name)).any(is_class) {
                // It may also be one that a base or a using-directive brings.
                let is = if names.in_namespaces[name.index()].is_empty() && place.class.is_none() {
                    Is::CLASS
                } else {
                    Is::CLASS | Is::ALIAS
                };
                self.add_entity(id, names.namespace_of(place.scope), name, is);
                self.keep(id, if place.class.is_some() { Stays::Always } else { Stays::IfFound });
            }
        }
    }

    /// What a path's last name is filed under. All of a scope's operators are one entity, as are its constructors.
    fn name_of(&self, path: &Path, scope: ScopeId) -> Word {
        let (name, own) = (self.code.words[path.last], self.names.scopes[scope].entity);
        if own.is_some_and(|class| self.names.entities[class].name == name) { CLASS } else { name }
    }

    /// A qualified name or a specialisation must be of something that its scope has declared.
    pub(super) fn declare_path(&mut self, id: DeclarationId, path: &Path, place: Place, is: Is) -> Option<usize> {
        let mut scope = place.scope;
        if path.is_qualified() {
            scope = self.names.qualifier(self.code, path, place.scope)?;
            self.names.enclosing(scope).find(|outer| *outer == place.scope)?;
        }
        let (name, declaration) = (self.name_of(path, scope), &self.declarations[id]);
        if path.is_qualified() || path.arguments.is_some() || declaration.says.intersects(REDECLARES) {
            self.names.get(scope, name).filter(|entity| self.names.entities[*entity].stands_for.is_none())?;
        }
        // One declaration has one scope for its lookups.
        (declaration.name == 0 || declaration.scope == scope).then_some(())?;
        let declaration = &mut self.declarations[id];
        declaration.scope = scope;
        declaration.name = if declaration.name == 0 { path.last } else { declaration.name };
        let has_linkage = place.has_linkage || declaration.says.contains(Says::LINKAGE);
        if has_linkage && is.intersects(Is::FUNCTION | Is::VALUE) && !self.names.scopes[scope].is_class {
            self.add_entity(id, GLOBAL, name, is);
        }
        Some(self.add_entity(id, scope, name, is))
    }

    pub(super) fn specialise(&mut self, id: DeclarationId, path: &Path, place: Place) {
        if let Some(arguments) =
            path.arguments.clone().filter(|_| !self.names.scopes[self.declarations[id].scope].is_class)
        {
            self.declarations[id].needs_all = self.conditions(id, place).of_arguments(arguments);
        }
    }

    fn tag(&mut self, id: DeclarationId, syntax: &Syntax, tag: &Tag, place: Place) -> Option<Members> {
        let mut entity = None;
        if let Some(path) = &tag.path {
            entity = Some(self.declare_path(id, path, place, Is::CLASS)?);
            self.specialise(id, path, place);
        } else if place.class.is_some() {
            self.keep(id, Stays::WithClass);
        } else if syntax.declarators.is_empty() || !syntax.says.contains(Says::ALIAS) {
            // Unnamed types are numbered.
            self.keep(id, Stays::Always);
        }
        let (scope, Some(body)) = (self.declarations[id].scope, tag.body.clone()) else { return Some(None) };
        if tag.is_enum {
            let words = &self.code.words;
            let is_first = |at: &usize| matches!(words[at - 1], BRACE | COMMA) && words[*at].is_name();
            // In `A<B, C>` this takes `C` for one too.
            let is = if self.code.has(body.clone(), LESS) { Is::all() } else { Is::VALUE };
            for at in self.code.outermost(body).filter(is_first).filter(|_| !tag.is_scoped) {
                self.add_entity(id, scope, words[at], is);
            }
            return Some(None);
        }
        let inner = match entity.map(|entity| self.names.entities[entity].inner.as_slice()) {
            Some([known]) if self.names.scopes[*known].is_class => *known,
            Some([_, ..]) => return None,
            _ => {
                let inner = self.names.add_scope(scope, true, entity);
                entity.inspect(|entity| self.names.entities[*entity].inner.push(inner));
                inner
            }
        };
        self.names.scopes[inner].has_bases |= tag.has_bases;
        self.names.scopes[inner].definitions.push(id);
        let (declaration, name) = (&self.declarations[id], tag.path.as_ref().map(|path| self.code.words[path.last]));
        // An attribute of the class may emit its members.
        self.instantiated.extend(name.filter(|_| syntax.says.contains(Says::ACTS)));
        let mut place = place;
        (place.scope, place.class, place.has_linkage) = (inner, Some((id, name)), false);
        (place.is_templated, place.is_internal) = (declaration.is_templated, declaration.is_internal);
        Some(Some((place, body)))
    }

    fn alias(&mut self, id: DeclarationId, syntax: &Syntax, declarator: &Declarator, place: Place) -> Option<()> {
        let is_plain =
            place.class.is_none() && !syntax.says.contains(Says::TEMPLATE) && declarator.parameters.is_none();
        let named = syntax.named_type.as_ref().filter(|_| is_plain);
        let class = named.and_then(|path| self.names.resolve_class(self.code, path, place.scope));
        let entity = self.declare_path(
            id,
            &declarator.path,
            place,
            if syntax.says.contains(Says::CONCEPT) { Is::VALUE } else { Is::ALIAS },
        )?;
        // A library checks its template's arguments so, where it has no `static_assert`.
        let is_check = place.is_templated && !syntax.says.contains(Says::TEMPLATE) && self.is_check(id);
        self.keep(id, if is_check { Stays::WithClass } else { Stays::IfFound });
        let entity = &mut self.names.entities[entity];
        entity.stands_for = class.filter(|_| entity.declarations.len() == 1);
        Some(())
    }

    /// Whether a declaration has a `sizeof`, an array or an address, which no alias needs that only names a type.
    fn is_check(&self, id: DeclarationId) -> bool {
        let words = &self.code.words;
        let checks = |at: usize| match words[at..] {
            [LESS | COMMA, AMPERSAND, ..] | [SQUARE, ..] => true,
            [KEYWORD, ..] => self.code.token(at) == b"sizeof",
            _ => false,
        };
        self.declarations[id].tokens.clone().any(checks)
    }

    fn using(&mut self, id: DeclarationId, path: &Path, place: Place) {
        let name = self.code.words[path.last];
        if place.class.is_some() {
            // It may name constructors, by any alias of the base.
            self.keep(id, Stays::WithClass);
            self.add_entity(id, place.scope, name, Is::all());
            return;
        }
        let class = self.names.resolve_class(self.code, path, place.scope);
        let is_new = self.names.get(place.scope, name).is_none();
        let entity = self.add_entity(id, place.scope, name, Is::ANYTHING);
        self.names.entities[entity].stands_for = class.filter(|_| is_new);
    }

    /// A friend is of no use unless something finds what it names.
    fn friend(&mut self, id: DeclarationId, syntax: &Syntax, place: Place) -> Option<()> {
        let (code, namespace, (_, class)) = (self.code, self.names.namespace_of(place.scope), place.class?);
        match (syntax.declarators.as_slice(), syntax.tag.as_ref().and_then(|tag| tag.path.as_ref())) {
            ([Declarator { path, parameters: Some(parameters), .. }], _) => {
                let declaration = &mut self.declarations[id];
                (declaration.form, declaration.body) = (Form::Function, syntax.body.clone().filter(|_| !syntax.is_try));
                declaration.has_other_scope = path.is_qualified();
                if path.is_qualified() || path.arguments.is_some() {
                    self.keep(id, Stays::WithClass);
                    return Some(());
                }
                declaration.name = path.last;
                self.add_entity(id, namespace, code.words[path.last], Is::FUNCTION);
                let is_own = |word: &Word| {
                    Some(*word) == class
                        || self
                            .names
                            .get(place.scope, *word)
                            .is_some_and(|one| !self.names.entities[one].is.intersects(Is::VALUE | Is::FUNCTION))
                };

                if syntax.body.is_some()
                    && !code.words[parameters.clone()].iter().any(is_own)
                    && code.words[path.last].is_name()
                {
                    self.loose_friends.push(id);
                }
                self.declare_elaborated(id, parameters.clone(), place);
            }
            ([], Some(path)) => {
                let is_sure = |entity: &usize| path.is_qualified() || self.names.entities[*entity].scope == namespace;
                let class = if path.is_qualified() {
                    self.names.resolve_class(code, path, namespace)
                } else {
                    self.names.resolve_class(code, path, place.scope)
                };
                match class.filter(is_sure) {
                    Some(class) => self.join(id, class),
                    None => self.keep(id, Stays::WithClass),
                }
            }
            ([], None) => self.keep(id, Stays::WithClass),
            _ => return None,
        }
        Some(())
    }
}
