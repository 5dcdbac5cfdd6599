//! The rules for a function: whether it is one, whether it is emitted, and what a call of it needs.

use std::ops::Range;

use super::angles::split_list;
use super::classify::REDECLARES;
use super::code::Code;
use super::conditions::Classes;
use super::declaration::{Form, Stays};
use super::names::{DeclarationId, Is};
use super::outline::{Outline, Place};
use super::says::Says;
use super::syntax::{Declarator, Path, Reader, Syntax};
use super::word::*;

/// Of `operator"" SUFFIX`.
fn literal_suffix(code: &Code, path: &Path) -> Option<Word> {
    match code.words[path.last..path.tokens.end] {
        [OPERATOR, LITERAL, suffix] if suffix.is_name() && !path.is_qualified() => Some(suffix),
        _ => None,
    }
}

impl Outline<'_> {
    /// `Type name(other);` may also define a variable.
    pub(super) fn is_function(
        &self,
        syntax: &Syntax,
        declarator: &Declarator,
        parameters: &Range<usize>,
        place: Place,
    ) -> bool {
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
                let is_it = |at: usize| {
                    let name = words[at + 1 + usize::from(words[at + 1] == ELLIPSIS)];
                    matches!(words[at], CLASS | TYPENAME) && name == words[path.last]
                };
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

    pub(super) fn function(
        &mut self,
        id: DeclarationId,
        syntax: &Syntax,
        declarator: &Declarator,
        place: Place,
    ) -> Option<()> {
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
}
