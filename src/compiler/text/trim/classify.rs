//! The rules for each kind of declaration: which names lead to it, and what it does without being named.

use std::ops::Range;

use super::code::Code;
use super::conditions::{Classes, Conditions};
use super::declaration::{Form, Stays};
use super::names::{DeclarationId, GLOBAL, Is, ScopeId};
use super::outline::{Outline, Place};
use super::syntax::{Declarator, Path, Reader, Says, Syntax, Tag, split_list};
use super::word::*;

/// The members that remain to be read, if a declaration defines a class.
type Members = Option<(Place, Range<usize>)>;

const REDECLARES: Says = Says::SPECIALISED.union(Says::INSTANTIATED);

/// Of `operator"" SUFFIX`.
fn literal_suffix(code: &Code, path: &Path) -> Option<Word> {
    match code.words[path.last..path.tokens.end] {
        [OPERATOR, LITERAL, suffix] if suffix.is_name() && !path.is_qualified() => Some(suffix),
        _ => None,
    }
}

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

    fn keep(&mut self, id: DeclarationId, stays: Stays) {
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

    fn conditions(&self, id: DeclarationId, place: Place) -> Conditions<'_> {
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
    fn declare_path(&mut self, id: DeclarationId, path: &Path, place: Place, is: Is) -> Option<usize> {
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

    fn specialise(&mut self, id: DeclarationId, path: &Path, place: Place) {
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

    /// `Type name(other);` may also define a variable.
    fn is_function(&self, syntax: &Syntax, declarator: &Declarator, parameters: &Range<usize>, place: Place) -> bool {
        let (words, says) = (&self.code.words, syntax.says);
        let is_void = says.contains(Says::VOID) && !declarator.is_pointer;
        if place.class.is_some() || syntax.body.is_some() || declarator.has_suffix || declarator.initialiser.is_some() {
            return true;
        }
        if is_void || parameters.is_empty() || !says.contains(Says::HAS_TYPE) || words[declarator.path.last] == OPERATOR
        {
            return true;
        }
        // What is declared again was a function before, or it is none.
        if declarator.path.is_qualified() {
            let scope = self.names.qualifier(self.code, &declarator.path, place.scope);
            let entity = scope.and_then(|scope| self.names.get(scope, words[declarator.path.last]));
            return says.intersects(REDECLARES)
                && entity.is_some_and(|one| self.names.entities[one].is == Is::FUNCTION);
        }
        let declares = |parameter: &Range<usize>| {
            let mut reader = Reader::new(self.code, parameter.start);
            match words[parameter.start..] {
                [TYPE | VOID | TYPENAME | AUTO, PAREN | BRACE, ..] => return false,
                [TYPE | VOID | CONST | QUALIFIER | CLASS | ENUM | ELLIPSIS | ATTRIBUTE | AUTO, ..] => return true,
                _ => reader.take(TYPENAME),
            };
            let Some(path) = reader.path() else { return false };
            let is_type = |entity: usize| (Is::CLASS | Is::ALIAS).contains(self.names.entities[entity].is);
            let is_parameter = || {
                let is_it = |at: usize| matches!(words[at..], [CLASS | TYPENAME, ELLIPSIS, name, ..] | [CLASS | TYPENAME, name, ..] if name == words[path.last]);
                !path.is_qualified() && syntax.template.clone().any(is_it)
            };
            match words.get(reader.at..parameter.end) {
                Some([next, ..]) if next.is_name() || *next == CONST => true,
                Some([.., STAR | AMPERSAND]) => true,
                Some([] | [STAR | AMPERSAND | ELLIPSIS, ..]) => {
                    words[parameter.start] == TYPENAME
                        || is_parameter()
                        || self.names.resolve(self.code, &path, place.scope).is_some_and(is_type)
                }
                _ => false,
            }
        };
        split_list(self.code, parameters.clone()).is_some_and(|all| all.iter().any(declares))
    }

    fn function(&mut self, id: DeclarationId, syntax: &Syntax, declarator: &Declarator, place: Place) -> Option<()> {
        let (code, says, path) = (self.code, syntax.says, &declarator.path);
        // A deduction guide has its class's name, and hides nothing.
        let is_guide = !says.contains(Says::HAS_TYPE)
            && place.class.is_none()
            && !path.is_qualified()
            && code.words[path.last].is_name();
        let entity = self.declare_path(id, path, place, if is_guide { Is::empty() } else { Is::FUNCTION })?;
        let name = self.names.entities[entity].name;
        let declaration = &mut self.declarations[id];
        declaration.form = Form::Function;
        declaration.is_templated |= code.outermost(declarator.parameters.clone()?).any(|at| code.words[at] == AUTO);
        declaration.body = syntax.body.clone().filter(|_| !syntax.is_try);
        if place.class.is_some() {
            self.virtuals.extend(says.contains(Says::VIRTUAL).then_some(name));
            self.keep(id, if name.is_name() { Stays::IfFound } else { Stays::WithClass });
            return Some(());
        }
        let is_defaulted = declarator.initialiser.as_ref().is_some_and(|one| code.token(one.end - 1) != b"delete");
        if (syntax.body.is_some() || is_defaulted) && !says.intersects(Says::TEMPLATE | Says::INLINE | Says::CONSTEXPR)
        {
            self.keep(id, Stays::OnHost);
        }
        let parameters = declarator.parameters.clone()?;
        if name == OPERATOR && matches!(code.words[path.last + 1], KEYWORD) && !path.is_qualified() {
            // `new` and `delete` replace the program's own.
            self.keep(
                id,
                if syntax.body.is_some() && !says.contains(Says::TEMPLATE) { Stays::Always } else { Stays::IfFound },
            );
        } else if let Some(suffix) = literal_suffix(code, path) {
            self.declarations[id].suffix = Some(suffix);
        } else if says.intersects(REDECLARES) && !says.contains(Says::TEMPLATE) {
            let conditions = self.conditions(id, place);
            let lists = path.arguments.iter().cloned().chain((!path.is_qualified()).then_some(parameters));
            self.declarations[id].needs_all = lists.flat_map(|list| conditions.of_arguments(list)).collect();
        } else if says.contains(Says::TEMPLATE) && !path.is_qualified() && !is_guide {
            self.overload(id, path, parameters, place);
        }
        Some(())
    }

    /// A function template that cannot be called may go without the others of its name.
    fn overload(&mut self, id: DeclarationId, path: &Path, parameters: Range<usize>, place: Place) {
        let (code, conditions) = (self.code, self.conditions(id, place));
        let Some(name) = code.spelt_out(&path.tokens) else { return };
        let is_assignment = name
            .strip_prefix("operator")
            .is_some_and(|sign| sign.ends_with('=') && !["==", "!=", "<=", ">="].contains(&sign));
        let (all, any) = match code.words[path.last] {
            OPERATOR => (conditions.of_operands(parameters.clone(), is_assignment), Classes::new()),
            _ => (Classes::new(), conditions.of_parameters(parameters.clone())),
        };
        let is_binary = split_list(code, parameters).is_some_and(|all| all.len() == 2)
            && !name.ends_with("++")
            && !name.ends_with("--");
        let declaration = &mut self.declarations[id];
        if self.overloaded.insert((place.exact, name.clone())) {
            let operands = if is_binary { "_Tp, _Tp" } else { "_Tp" };
            declaration.stand_in =
                Some(format!(" template <class _Tp, char, class, char> void {name}({operands});").into());
        }
        (declaration.needs_all, declaration.needs_any) = (all, any);
    }

    fn variable(&mut self, id: DeclarationId, syntax: &Syntax, declarator: &Declarator, place: Place) -> Option<()> {
        let (code, says) = (self.code, syntax.says);
        let entity = self.declare_path(id, &declarator.path, place, Is::VALUE)?;
        let value = declarator.initialiser.clone().or(declarator.parameters.clone());
        let is_definition = match place.class {
            Some(_) => says.contains(Says::INLINE),
            None => value.is_some() || !says.intersects(Says::EXTERN | Says::LINKAGE),
        };
        let is_redeclared = self.names.entities[entity].declarations.len() > 1;
        self.virtuals.extend(says.contains(Says::VIRTUAL).then_some(self.names.entities[entity].name));
        // A member that has its value within its class is a constant.
        let first = &self.declarations[self.names.entities[entity].declarations[0]];
        let is_constant = says.contains(Says::CONSTEXPR)
            || value.is_none()
                && first.class.is_some()
                && code.outermost(first.tokens.clone()).any(|at| code.words[at] == EQUALS);
        let is_made_from_nothing = value.as_ref().is_none_or(|value| {
            code.words[value.clone()].iter().rfind(|word| !word.closes()).is_some_and(|word| word.opens())
        });
        let may_call = |at: usize| match code.words[at] {
            NUMBER => code.token(at).contains(&b'_'),
            word => word.is_name() || word == KEYWORD,
        };
        let is_object = says.contains(Says::NAMED_TYPE) && (!declarator.is_pointer || declarator.is_reference);
        let is_plain = !is_object && !value.is_some_and(|mut value| value.any(may_call));
        self.specialise(id, &declarator.path, place);
        let declaration = &mut self.declarations[id];
        declaration.form = Form::Variable;
        declaration.may_run_code |= is_definition && !is_constant && !is_plain;
        declaration.is_tag_object = is_definition
            && is_made_from_nothing
            && says.contains(Says::NAMED_TYPE)
            && place.class.is_none()
            && !declaration.is_templated;
        let is_own =
            says.intersects(Says::CONSTEXPR | Says::CONST) && !says.contains(Says::QUALIFIED) && !declarator.is_pointer
                || says.intersects(Says::CONSTEXPR | Says::STATIC);
        let is_exported = says.intersects(Says::EXTERN | Says::LINKAGE | Says::SPECIALISED)
            || declarator.path.is_qualified()
            || is_redeclared
            || !is_own;
        let stays = match place.class {
            Some(_) if !says.contains(Says::STATIC) => Stays::WithClass,
            _ if declaration.is_templated => Stays::IfFound,
            _ if says.contains(Says::DEVICE) => Stays::Always,
            _ if declaration.may_run_code => Stays::OnHost,
            None if is_definition && is_exported && !says.contains(Says::INLINE) => Stays::OnHost,
            _ => Stays::IfFound,
        };
        declaration.may_run_code &= stays != Stays::WithClass;
        self.keep(id, stays);
        Some(())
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
