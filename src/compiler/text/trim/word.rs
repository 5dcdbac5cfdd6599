//! A token as a number: a symbol is its byte, each kind of keyword has one, and each name has its own.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Word(pub u32);

macro_rules! words {
    ($($name:ident $($spellings:literal)?),* $(,)?) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Order { $($name),* }
        $(pub const $name: Word = Word(128 + Order::$name as u32);)*
        /// The words that have spellings, which spaces part.
        pub const SPELT: &[(Word, &str)] = &[$($(($name, $spellings),)?)*];
    };
}

words! {
    END, NUMBER, LITERAL,
    // Two symbols in one. `PAIR` is any other that starts with `<`, `>` or `-`, or is `==`.
    SCOPE, ARROW, ELLIPSIS, SHIFT, PAIR,
    CLASS "class struct union", ENUM "enum", NAMESPACE "namespace", USING "using", TYPEDEF "typedef",
    TEMPLATE "template", TYPENAME "typename", CONCEPT "concept", REQUIRES "requires", OPERATOR "operator",
    FRIEND "friend", STATIC "static", EXTERN "extern", INLINE "inline __inline __inline__", VIRTUAL "virtual",
    CONSTEXPR "constexpr consteval", CONST "const __const __const__", EXPLICIT "explicit", AUTO "auto", VOID "void",
    ACCESS "public protected private", TRY "try", CATCH "catch", THIS "this", EXTENSION "__extension__",
    ASSERTION "static_assert _Static_assert", ASM "asm __asm __asm__", NOEXCEPT "noexcept throw",
    ATTRIBUTE "__attribute__ __attribute", ALIGNAS "alignas _Alignas",
    TYPEOF "decltype __decltype typeof __typeof __typeof__ __underlying_type",
    COROUTINE "co_await co_yield co_return",
    QUALIFIER "volatile __volatile __volatile__ __restrict __restrict__ mutable register constinit thread_local __thread \
        _Thread_local _Noreturn",
    TYPE "bool char char16_t char32_t wchar_t short int long signed __signed __signed__ unsigned float double __int128 \
        _Bool _Complex __complex __complex__",
    KEYWORD "if else for while do switch case default break continue return goto new delete sizeof alignof _Alignof \
        __alignof __alignof__ typeid static_cast dynamic_cast const_cast reinterpret_cast true false nullptr and and_eq \
        bitand bitor compl not not_eq or or_eq xor xor_eq export __real __real__ __imag __imag__ __label__ __null _Atomic",
}

pub const FIRST_NAME: u32 = 256;
pub const SEMICOLON: Word = Word(b';' as u32);
pub const COMMA: Word = Word(b',' as u32);
pub const COLON: Word = Word(b':' as u32);
pub const EQUALS: Word = Word(b'=' as u32);
pub const DOT: Word = Word(b'.' as u32);
pub const STAR: Word = Word(b'*' as u32);
pub const AMPERSAND: Word = Word(b'&' as u32);
pub const BAR: Word = Word(b'|' as u32);
pub const TILDE: Word = Word(b'~' as u32);
pub const LESS: Word = Word(b'<' as u32);
pub const GREATER: Word = Word(b'>' as u32);
pub const PAREN: Word = Word(b'(' as u32);
pub const PAREN_END: Word = Word(b')' as u32);
pub const SQUARE: Word = Word(b'[' as u32);
pub const SQUARE_END: Word = Word(b']' as u32);
pub const BRACE: Word = Word(b'{' as u32);
pub const BRACE_END: Word = Word(b'}' as u32);

impl Word {
    pub fn is_name(self) -> bool {
        self.0 >= FIRST_NAME
    }

    pub fn opens(self) -> bool {
        matches!(self, PAREN | SQUARE | BRACE)
    }

    pub fn closes(self) -> bool {
        matches!(self, PAREN_END | SQUARE_END | BRACE_END | END)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}
