//! Whether it could show, in the PTX or in a warning of the project's code, that libraries' templates have lost their bodies.
//!
//! NVIDIA's front ends warn of a template once it is instantiated, and of an internal name that nothing uses. They compile a
//! `__host__ __device__` function once something needs it. A library's template may be the only one to do any of that.

use std::cell::LazyCell;

use super::code::Owner;
use super::declaration::{Declaration, Form};
use super::implied::is_called_unseen;
use super::locals::{Locals, locals};
use super::outline::Outline;
use super::says::Says;
use super::word::*;

/// Whether a compiler warns if nothing uses it.
pub fn is_missed(declaration: &Declaration) -> bool {
    let Declaration { says, form, owner, is_internal, .. } = *declaration;
    let is_constant = form == Form::Variable && says.intersects(Says::CONST | Says::CONSTEXPR);
    let is_kind = match owner {
        Owner::Project => is_internal || is_constant,
        Owner::Library => is_internal && !is_constant && !says.intersects(Says::INLINE | Says::CONSTEXPR),
        Owner::System => false,
    };
    is_kind
        && matches!(form, Form::Function | Form::Variable)
        && declaration.class.is_none()
        && !declaration.is_templated
}

/// Whether its warnings depend on what instantiates it.
pub fn is_projects_template(declaration: &Declaration) -> bool {
    let Declaration { owner, is_templated, class, .. } = *declaration;
    owner == Owner::Project && is_templated && class.is_none() && declaration.needs_all.is_empty()
}

/// By word, how the bodies of libraries' templates use a name.
struct Uses {
    is_spelt: Vec<bool>,
    /// With no qualifier, so that its arguments may lead to the project's function.
    is_called: Vec<bool>,
}

impl Uses {
    fn of(Outline { code, declarations, .. }: &Outline, stays: impl Fn(usize) -> bool) -> Self {
        let (mut is_spelt, mut is_called) = (vec![false; code.count_words()], vec![false; code.count_words()]);
        let is_template = |one: &Declaration| one.is_templated && one.owner != Owner::Project;
        let templates = declarations.iter().enumerate().filter(|(id, one)| stays(*id) && is_template(one));
        for at in templates.filter_map(|(_, one)| one.body.clone()).flatten() {
            let [before, name, next, ..] = code.words[at - 1..] else { continue };
            is_spelt[name.index()] = true;
            is_called[name.index()] |= !matches!(before, DOT | ARROW | SCOPE) && matches!(next, PAREN | LESS);
        }
        Self { is_spelt, is_called }
    }

    fn may_reach(&self, Outline { code, names, .. }: &Outline, declaration: &Declaration) -> bool {
        declaration.entities.iter().map(|entity| &names.entities[*entity]).any(|entity| {
            let used = if names.scopes[entity.scope].is_class { &self.is_spelt } else { &self.is_called };
            !entity.name.is_name() || is_called_unseen(code, entity.name) || used[entity.name.index()]
        })
    }
}

/// Whether it is a member of a class template that nothing else names, and so is never instantiated.
fn is_in_unused_template(Outline { code, declarations, .. }: &Outline, declaration: &Declaration) -> bool {
    declaration.class.map(|class| &declarations[class]).is_some_and(|class| {
        let (name, around) = (code.words[class.name], [0..class.tokens.start, class.tokens.end..code.all().end]);
        let is_alone = class.class.is_none() && class.says.contains(Says::TEMPLATE) && name.is_name();
        is_alone && !around.into_iter().rev().any(|tokens| code.has(tokens, name))
    })
}

/// Only the declarations that may `stay` and are `at_risk` count. One `needs_both` if it leads to a function that
/// `shows_its_need`.
pub fn templates_matter(
    outline: &Outline,
    stays: impl Fn(usize) -> bool,
    at_risk: impl Fn(usize) -> bool,
    needs_both: impl Fn(usize) -> bool,
) -> bool {
    let uses = LazyCell::new(|| Uses::of(outline, &stays));
    let matters = |id: usize| {
        let (one, locals) = (&outline.declarations[id], locals(outline.code, &outline.declarations[id]));
        let is_watched = match one.form {
            Form::Unknown => return true,
            Form::Function => one.is_templated || one.is_internal || needs_both(id),
            Form::Variable => one.is_internal && one.says.contains(Says::STATIC) && one.class.is_some(),
            Form::Type => false,
        };
        is_watched && uses.may_reach(outline, one) && !is_in_unused_template(outline, one)
            || locals.intersects(Locals::GENERIC_LAMBDA | Locals::FOR_BOTH)
            || needs_both(id) && !locals.is_empty()
    };
    let counts = |id: &usize| outline.declarations[*id].owner == Owner::Project || needs_both(*id) && stays(*id);
    (0..outline.declarations.len()).filter(|id| counts(id) && at_risk(*id)).any(matters)
}
