//! The rules for a variable: whether it is emitted, and whether its initialiser may run code.

use super::declaration::{Form, Stays};
use super::names::{DeclarationId, Is};
use super::outline::{Outline, Place};
use super::says::Says;
use super::syntax::{Declarator, Syntax};
use super::word::*;

impl Outline<'_> {
    pub(super) fn variable(
        &mut self,
        id: DeclarationId,
        syntax: &Syntax,
        declarator: &Declarator,
        place: Place,
    ) -> Option<()> {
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
}
