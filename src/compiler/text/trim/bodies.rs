//! The functions whose bodies one side can do without: the host's for `cicc`, and the device's for `cudafe++`.

use super::code::Owner;
use super::declaration::{Declaration, Form};
use super::names::DeclarationId;
use super::outline::Outline;
use super::syntax::Says;
use super::word::*;

/// Should code reach an emptied body after all, `ptxas` or the assembler refuses this.
pub const EMPTIED_MARK: &str = "CUDABUILD_EMPTIED";
pub const EMPTIED: &str = "__asm__ volatile(\"CUDABUILD_EMPTIED;\"); for (;;);";

/// What `cudafe++` gives the host for an instance of a kernel template, unless the stub has its own. It launches nothing.
const NO_LAUNCH: &str = "::cudaLaunchKernel(0, 0, 0, 0, 0, 0);";

/// Has the assembler refuse `cudafe++`'s output if the host's code uses a kernel that `cicc` has not instantiated.
pub fn refusing_missing_kernels(host: &[u8]) -> Vec<u8> {
    let (mut refusing, mut start) = (Vec::with_capacity(host.len()), 0);
    for at in memchr::memmem::find_iter(host, NO_LAUNCH) {
        refusing.extend([&host[start..at], EMPTIED.as_bytes()].into_iter().flatten());
        start = at + NO_LAUNCH.len();
    }
    refusing.extend_from_slice(&host[start..]);
    refusing
}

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

/// Whether a template can call it with no name: through an object, or by the namespaces of its arguments.
fn needs_no_name(outline: &Outline, declaration: &Declaration) -> bool {
    let is_member = outline.names.scopes[declaration.scope].is_class;
    declaration.form == Form::Function && (is_member || outline.code.words[declaration.name] == OPERATOR)
}

/// Whether it holds a generic lambda or a local class.
fn holds_templates(outline: &Outline, declaration: &Declaration) -> bool {
    let words = &outline.code.words;
    let is_one = |at: usize| match words[at..] {
        [SQUARE_END, LESS, CLASS | TYPENAME | TYPE | AUTO, ..] => true,
        [PAREN | COMMA | CONST, AUTO, ..] => {
            let before =
                words[..=at].iter().rposition(|word| matches!(*word, KEYWORD | SQUARE_END | SEMICOLON | BRACE));
            before.is_some_and(|before| words[before] == SQUARE_END)
        }
        [CLASS, BRACE, ..] | [CLASS, _, BRACE | COLON, ..] => declaration.form != Form::Type,
        _ => false,
    };
    declaration.members.is_none() && declaration.tokens.clone().any(is_one)
}

/// Whether a library's template may be handed it, and be the one that instantiates it.
pub fn may_be_handed_over(outline: &Outline, declaration: &Declaration) -> bool {
    declaration.form != Form::Function || needs_no_name(outline, declaration) || holds_templates(outline, declaration)
}

/// Whether the project's warnings may depend on a library's template calling it.
pub fn may_change_warnings(outline: &Outline, declaration: &Declaration) -> bool {
    let is_for_both = declaration.is_templated && declaration.says.contains(Says::HOST | Says::DEVICE);
    let is_watched = (declaration.is_internal || is_for_both) && needs_no_name(outline, declaration);
    declaration.owner == Owner::Project
        && (is_watched || declaration.form == Form::Unknown || holds_templates(outline, declaration))
}
