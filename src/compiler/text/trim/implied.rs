//! The names that the language, the compilers and nvcc's generated code use though no text spells them.

use super::code::Code;
use super::mentions::Mention;
use super::names::{GLOBAL, Is};
use super::outline::Outline;
use super::pragmas::Pragma;
use super::word::*;
use crate::compiler::text::tokens::tokens;

/// Range-based `for` and structured bindings look for these as members, and by their arguments.
const CALLED: &str = "begin end get";
/// The members of `tuple_size`, `tuple_element`, the comparison categories, and a message of `static_assert`.
const MEMBERS: &str = "value type less equal equivalent greater unordered __impl size data";
const IN_STD: &str = "tuple_size tuple_element initializer_list type_info bad_alloc bad_array_new_length bad_cast bad_typeid \
    nothrow_t align_val_t destroying_delete_t strong_ordering weak_ordering partial_ordering byte terminate \
    size_t ptrdiff_t nullptr_t";
const FOR_COROUTINES: &str = "coroutine_traits coroutine_handle promise_type get_return_object initial_suspend final_suspend \
    unhandled_exception return_void return_value yield_value await_transform await_ready await_suspend await_resume \
    get_return_object_on_allocation_failure from_address from_promise address nothrow";
/// gcc may turn other calls into these once they are declared, and the rest are for nvcc.
const GLOBALS: &str = "main stpcpy stpncpy mempcpy memcpy memmove memset memcmp memchr strlen strnlen strcpy strncpy strchr \
    strcmp puts putchar fputc fputs fwrite putchar_unlocked puts_unlocked fputc_unlocked fputs_unlocked fwrite_unlocked \
    sincos sincosf sincosl exp10 exp10f exp10l malloc calloc free abort exit atexit printf vprintf size_t dim3 uint3 \
    cudaStream_t cudaError_t CUstream_st cudaLaunchKernel cudaLaunchKernel_ptsz cudaConfigureCall cudaSetupArgument \
    cudaKernel_t cudaGetParameterBuffer cudaGetParameterBufferV2 cudaLaunchDevice cudaLaunchDeviceV2 cudaLaunchDevice_ptsz \
    cudaLaunchDeviceV2_ptsz";
/// What the toolkit's headers call, which the stub includes.
const FOR_THE_STUB: &str = "__isnan __isinf __signbit __isnanf copysign copysignf cos sin erfc exp exp2 fabs floor log log1p log2 nanf \
    nextafterf round sqrt";
/// A global function that starts so may be the compilers' own.
const STARTS: [&[u8]; 3] = [b"__cuda", b"__cxa_", b"__assert"];
/// The same if it has no body. The rest convert between number formats.
const BUILT_IN: &[u8] = b"__nv_";

/// Whether code can call a function of this name without spelling it.
pub fn is_called_unseen(code: &Code, name: Word) -> bool {
    name == OPERATOR || CALLED.split(' ').any(|called| called.as_bytes() == code.spelling(name))
}

pub fn implied_names(outline: &Outline, mut note: impl FnMut(Mention)) {
    let Outline { code, names, declarations, .. } = outline;
    let words = |list: &'static str| list.split(' ').filter_map(|name| code.word_for(name.as_bytes()));
    words(CALLED).flat_map(|name| [Mention::Member(name), Mention::Call(name)]).for_each(&mut note);
    words("get").map(Mention::Spelt).for_each(&mut note);
    words(MEMBERS).map(Mention::Member).for_each(&mut note);

    let std = words("std").flat_map(|name| names.namespaces_named(name, &[GLOBAL])).collect::<Vec<_>>();
    let in_std = words(IN_STD).flat_map(|name| std.iter().filter_map(move |std| names.get(*std, name)));
    let is_compilers = |entity: &usize| {
        let entity = &names.entities[*entity];
        let (name, has_no_body) = (code.spelling(entity.name), |id: &usize| declarations[*id].body.is_none());
        let is_built_in = name.starts_with(BUILT_IN) && entity.declarations.iter().all(has_no_body);
        entity.is == Is::FUNCTION && (is_built_in || STARTS.iter().any(|start| name.starts_with(start)))
    };
    let globals = words(GLOBALS).chain(words(FOR_THE_STUB)).filter_map(|name| names.get(GLOBAL, name));
    let compilers = names.scopes[GLOBAL].entities.iter().copied().filter(is_compilers);
    in_std.chain(globals).chain(compilers).map(Mention::Entity).for_each(&mut note);

    // The compiler must see that a namespace has the name of something else.
    let clashes = (0..names.entities.len()).filter(|entity| names.entities[*entity].is.contains(Is::NAMESPACE));
    clashes.map(Mention::Entity).for_each(&mut note);

    let pragmas = code.directives.iter().filter(|one| one.pragma != Pragma::ForRegion);
    let in_pragmas = pragmas.flat_map(|one| tokens(&code.text[one.bytes.start + 1..one.bytes.end]));
    let for_coroutines = words(if code.has(code.all(), COROUTINE) { FOR_COROUTINES } else { "" });
    for name in in_pragmas.filter_map(|token| code.word_for(token.text)).chain(for_coroutines) {
        note(Mention::Member(name));
        note(Mention::Spelt(name));
        names.in_namespaces[name.index()].iter().copied().map(Mention::Entity).for_each(&mut note);
    }
}
