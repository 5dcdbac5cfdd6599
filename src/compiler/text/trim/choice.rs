//! What each compiler gets: the declarations that stay, and the bodies that they lose.

use super::bodies::{FOR_DEVICE, may_be_handed_over, may_lose_body, may_say};
use super::declaration::{Declaration, Form, Stays};
use super::effects::{Ways, leads_to, registers};
use super::live::Live;
use super::mentions::Lookup;
use super::says::Says;
use super::traces::{has_own_symbol, is_device_template, shows_its_need};
use super::users::{is_missed, is_projects_template, templates_matter};

/// Who reads a text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// For a C++ source.
    Gcc,
    /// `cudafe++`, and then gcc with the stub that `cicc` writes.
    Host,
    /// `cicc`, which emits no host code.
    Device,
}

pub struct Choice {
    /// By declaration.
    pub stays: Vec<bool>,
    pub loses_body: Vec<bool>,
    /// By entity.
    pub is_found: Vec<bool>,
}

impl Choice {
    fn new(
        lookup: &Lookup,
        must_stay: impl Fn(usize) -> bool,
        with_class: impl Fn(usize) -> bool,
        loses_body: Vec<bool>,
    ) -> Self {
        let rule = |(id, one): (usize, &Declaration)| match must_stay(id) {
            true => Stays::Always,
            false if with_class(id) => Stays::WithClass,
            false => one.stays.min(Stays::WithClass),
        };
        let rules = Vec::from_iter(lookup.outline.declarations.iter().enumerate().map(rule));
        let Live { stays, is_found, .. } = Live::of(lookup, &rules, &loses_body);
        Self { stays, is_found, loses_body }
    }

    pub fn of(lookup: &Lookup, side: Side) -> Self {
        let (outline, declarations) = (lookup.outline, &lookup.outline.declarations);
        // A kernel that only unused code instantiates is never launched. It stays so that the PTX is the same.
        let named = leads_to(lookup, Ways::ByName, |id| is_device_template(&declarations[id]));
        let may_warn = |id: usize| is_missed(&declarations[id]) || is_projects_template(&declarations[id]);
        let spares_warning = leads_to(lookup, Ways::Directly, may_warn);
        let registering = leads_to(lookup, Ways::All, |id| registers(outline, &declarations[id]));
        let on_host = |id: usize| {
            let one = &declarations[id];
            let has_effects = named[id] && one.form != Form::Type || registering[id];
            one.stays >= Stays::OnHost
                || has_effects && !one.is_templated
                || spares_warning[id]
                || side == Side::Host && one.is_tag_object
        };
        let mut loses_body = vec![false; declarations.len()];
        if side == Side::Host {
            let for_host = may_say(outline, Says::HOST);
            let templates_too = !templates_matter(outline, |_| true, |id| declarations[id].is_internal, |_| false);
            for (id, one) in declarations.iter().enumerate() {
                let is_idle =
                    one.says.intersects(FOR_DEVICE) && !for_host[id] && !registering[id] && !spares_warning[id];
                let may_launch = named[id] && !one.says.contains(Says::KERNEL);
                loses_body[id] = is_idle && !may_launch && may_lose_body(one) && (templates_too || !one.is_templated);
            }
        }
        // A template's members are declared whenever it is instantiated, which may take the address of a variable or a kernel.
        let with_class = |id: usize| registering[id] || named[id] && declarations[id].form != Form::Function;
        let for_host = Self::new(lookup, on_host, with_class, loses_body);
        if side == Side::Device { Self::for_device(lookup, &for_host.stays, &spares_warning) } else { for_host }
    }

    /// Whatever the host's code may launch must be instantiated here too.
    fn for_device(lookup: &Lookup, on_host: &[bool], spares_warning: &[bool]) -> Self {
        let (outline, declarations) = (lookup.outline, &lookup.outline.declarations);
        let launches = leads_to(lookup, Ways::All, |id| is_device_template(&declarations[id]));
        let has_symbol = Vec::from_iter(declarations.iter().map(|one| has_own_symbol(outline.code, one)));
        let meets_symbol = leads_to(lookup, Ways::ByName, |id| has_symbol[id] && declarations[id].is_templated);
        let needs_both =
            leads_to(lookup, Ways::All, |id| on_host[id] && shows_its_need(outline.code, &declarations[id]));
        let for_device = may_say(outline, FOR_DEVICE);
        let is_hosts = |id: usize| {
            !for_device[id] || declarations[id].says.contains(Says::HOST) || declarations[id].form == Form::Unknown
        };
        let hands_over_launch =
            |id: usize| on_host[id] && launches[id] && is_hosts(id) && may_be_handed_over(outline, &declarations[id]);
        let templates_too = !(0..declarations.len()).any(hands_over_launch)
            && !templates_matter(outline, |id| on_host[id], is_hosts, |id| needs_both[id]);
        let loses_body = declarations.iter().enumerate().map(|(id, one)| {
            !for_device[id]
                && !launches[id]
                && !needs_both[id]
                && !meets_symbol[id]
                && !spares_warning[id]
                && may_lose_body(one)
                && (templates_too || !one.is_templated)
        });
        let must_stay = |id: usize| {
            let one = &declarations[id];
            let may_launch = launches[id] && on_host[id] && !one.is_templated;
            one.stays == Stays::Always
                || one.stays == Stays::OnHost && (for_device[id] || needs_both[id])
                || may_launch
                || (has_symbol[id] || meets_symbol[id]) && one.form != Form::Type && !one.is_templated
                || spares_warning[id]
        };
        Self::new(lookup, must_stay, |id| launches[id] && on_host[id], loses_body.collect())
    }
}
