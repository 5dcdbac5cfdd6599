//! Whether NVIDIA's front ends would warn otherwise of the project's code, if libraries' templates lost their bodies.
//!
//! They warn of a template once it is instantiated, of an internal name that nothing uses, and of a `__host__ __device__`
//! function's calls once something needs it. A library's template may be the only one to do any of that.

use super::code::Owner;
use super::declaration::{Declaration, Form};
use super::effects::{Ways, leads_to};
use super::implied::is_called_unseen;
use super::locals::{Locals, locals};
use super::mentions::Lookup;
use super::outline::Outline;
use super::says::Says;
use super::word::*;

/// Whether a compiler warns if nothing uses it.
pub fn is_missed(declaration: &Declaration) -> bool {
    let Declaration { says, form, .. } = *declaration;
    let is_kind = form == Form::Function || form == Form::Variable && !says.contains(Says::CONST);
    let is_own = declaration.is_internal && declaration.owner != Owner::System && declaration.class.is_none();
    is_own && is_kind && !declaration.is_templated && !says.intersects(Says::INLINE | Says::CONSTEXPR)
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

/// Only the libraries' declarations that may `stay` count, and only those of the project's that are `at_risk`.
pub fn templates_matter(lookup: &Lookup, stays: impl Fn(usize) -> bool, at_risk: impl Fn(usize) -> bool) -> bool {
    let outline = lookup.outline;
    let is_ours = |one: &Declaration| one.owner == Owner::Project;
    let needs_both = leads_to(lookup, Ways::All, |one| is_ours(one) && one.says.contains(Says::HOST | Says::DEVICE));
    let uses = Uses::of(outline, stays);
    let matters = |(id, one): (usize, &Declaration)| {
        let is_watched = match one.form {
            Form::Unknown => return true,
            Form::Function => one.is_templated || one.is_internal || needs_both[id],
            Form::Variable => one.is_internal && one.says.contains(Says::STATIC) && one.class.is_some(),
            Form::Type => false,
        };
        let locals = locals(outline.code, one);
        is_watched && uses.may_reach(outline, one) && !is_in_unused_template(outline, one)
            || locals.intersects(Locals::GENERIC_LAMBDA | Locals::FOR_BOTH)
            || needs_both[id] && !locals.is_empty()
    };
    outline.declarations.iter().enumerate().filter(|(id, one)| is_ours(one) && at_risk(*id)).any(matters)
}
