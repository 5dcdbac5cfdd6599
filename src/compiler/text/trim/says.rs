//! What a declaration's keywords and attributes say of it.

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub struct Says: u32 {
        /// It has template parameters.
        const TEMPLATE = 1;
        /// `template <>`.
        const SPECIALISED = 1 << 1;
        /// `template` with no brackets.
        const INSTANTIATED = 1 << 2;
        /// `typedef`, an alias or a concept.
        const ALIAS = 1 << 3;
        const USING = 1 << 4;
        const FRIEND = 1 << 5;
        const STATIC = 1 << 6;
        const EXTERN = 1 << 7;
        /// `extern "C"`.
        const LINKAGE = 1 << 8;
        const INLINE = 1 << 9;
        const CONSTEXPR = 1 << 10;
        const CONST = 1 << 11;
        const VIRTUAL = 1 << 12;
        /// Its type is deduced.
        const AUTO = 1 << 13;
        const VOID = 1 << 14;
        /// Its type has a name, and so may be a class.
        const NAMED_TYPE = 1 << 15;
        /// Any memory space of the device, or `__device__`.
        const DEVICE = 1 << 16;
        const HOST = 1 << 17;
        const KERNEL = 1 << 18;
        /// An attribute that may make it emit something, or the name of its symbol.
        const ACTS = 1 << 19;
        /// `static_assert` or `asm`, which declare nothing.
        const ASSERTION = 1 << 20;
        const HAS_TYPE = 1 << 21;
        /// As in `int : 4;`.
        const UNNAMED_FIELD = 1 << 22;
        /// NVIDIA's front end knows it, and may use such a type or variable of its own accord.
        const BUILT_IN = 1 << 23;
        /// `volatile`, `thread_local` and the like.
        const QUALIFIED = 1 << 24;
        const CONCEPT = 1 << 25;
    }
}

/// The attributes that do nothing unless their declaration is used.
const PASSIVE: &str = "cudart_builtin nonnull const pure always_inline gnu_inline artificial \
    deprecated noreturn aligned access malloc unused maybe_unused format format_arg leaf nothrow noinline alloc_size \
    alloc_align returns_nonnull warn_unused_result nodiscard abi_tag mode returns_twice packed may_alias vector_size cold \
    hot flatten target optimize sentinel warning error no_sanitize no_sanitize_address no_sanitize_undefined nonstring \
    no_unique_address launch_bounds nv_pure inline_hint nodebug device_builtin_texture_type device_builtin_surface_type \
    unavailable noclone noipa transparent_union gnu clang maxnreg cluster_dims block_size assume_aligned \
    no_instrument_function no_stack_protector no_icf simd ms_abi sysv_abi regparm fallthrough likely unlikely no_dangling \
    lifetimebound carries_dependency null_terminated_string_arg fd_arg";

impl Says {
    pub fn of_attribute(name: &str) -> Self {
        match name.trim_matches('_') {
            "device" | "constant" | "shared" | "managed" => Self::DEVICE,
            "host" => Self::HOST,
            "global" => Self::KERNEL,
            "device_builtin" => Self::BUILT_IN,
            "" | "visibility" => Self::empty(),
            name if PASSIVE.split(' ').any(|known| known == name) => Self::empty(),
            _ => Self::ACTS,
        }
    }
}
