//! The functions whose bodies one side can do without: the host's for `cicc`, and the device's for `cudafe++`.

use super::code::Owner;
use super::declaration::{Declaration, Form};
use super::locals::{Locals, locals};
use super::names::DeclarationId;
use super::outline::Outline;
use super::says::Says;
use super::word::*;

/// Should code reach an emptied body after all, `ptxas` or the assembler refuses this.
pub const EMPTIED_MARK: &str = "CUDABUILD_EMPTIED";
pub const EMPTIED: &str = "__asm__ volatile(\"CUDABUILD_EMPTIED;\"); for (;;);";

/// What `cudafe++` gives the host for an instance of a kernel template, unless the stub has its own. It launches nothing.
pub const NO_LAUNCH: &str = "::cudaLaunchKernel(0, 0, 0, 0, 0, 0);";

pub const FOR_DEVICE: Says = Says::DEVICE.union(Says::KERNEL);

/// By declaration, whether it says one of these. For a function, any of its declarations may be the one that does.
pub fn may_say(outline: &Outline, any: Says) -> Vec<bool> {
    let Outline { names, declarations, .. } = outline;
    let says_so = |id: &DeclarationId| declarations[*id].says.intersects(any);
    let entities = Vec::from_iter(names.entities.iter().map(|entity| entity.declarations.iter().any(says_so)));
    let is_one = |(id, one): (DeclarationId, &Declaration)| {
        let is_only_one = one.class.is_some() && !one.says.contains(Says::FRIEND);
        says_so(&id) || !is_only_one && one.entities.iter().any(|entity| entities[*entity])
    };
    declarations.iter().enumerate().map(is_one).collect()
}

/// Whether it is a library's function, and nothing outside its body depends on that body.
pub fn may_lose_body(declaration: &Declaration) -> bool {
    let is_needed = declaration.says.intersects(Says::CONSTEXPR | Says::AUTO | Says::ACTS);
    declaration.owner != Owner::Project && declaration.body.as_ref().is_some_and(|body| !body.is_empty()) && !is_needed
}

/// Whether a library's template may be handed it, and be the one that instantiates it. A lambda that is no template is
/// compiled where it stands.
pub fn may_be_handed_over(outline: &Outline, declaration: &Declaration) -> bool {
    declaration.form != Form::Function
        || outline.names.scopes[declaration.scope].is_class
        || outline.code.words[declaration.name] == OPERATOR
        || locals(outline.code, declaration).intersects(Locals::GENERIC_LAMBDA | Locals::CLASS)
}
