use super::*;
use crate::compiler::text::lines::code_lines;
use crate::compiler::text::tokens::{Kind, tokens};

fn text(library: &str, own: &str) -> String {
    let text = format!("# 0 \"k.cu\"\n# 1 \"lib/a.h\" 1\n{library}\n# 2 \"k.cu\" 2\n{own}\n");
    let spaces = [("HOST", "host"), ("DEVICE", "device"), ("KERNEL", "global")];
    spaces.iter().fold(text, |text, (short, space)| text.replace(short, &format!("__attribute__(({space}))")))
}

fn trimmed(side: Side, library: &str, own: &str) -> InParts<String> {
    trim(text(library, own).as_bytes(), side, &["lib".to_owned()]).map(|text| String::from_utf8(text).unwrap())
}

/// Of the library's names, those that start with `gone` must go, and those that start with `kept` must stay.
#[track_caller]
fn check(side: Side, library: &str, own: &str) {
    let trimmed = trimmed(side, library, own).unwrap();
    let mut marked = tokens(library.as_bytes()).map(|token| str::from_utf8(token.text).unwrap());
    assert!(
        !trimmed.contains("gone") && marked.all(|name| !name.starts_with("kept") || trimmed.contains(name)),
        "{trimmed}"
    );
}

#[test]
fn what_no_lookup_finds_goes() {
    for (library, own) in [
        (
            "int f(int kept); int g(int gone); typedef int gone_t; enum E { gone_e }; constexpr int gone_c = 1;",
            "int x = f(1);",
        ),
        ("namespace a { int f(int kept); } namespace b { int f(int gone); }", "int x = a::f(1);"),
        (
            "int size(int gone); struct S { int size(int kept); int other(int gone); int kept_field; };",
            "int x = S().size(1);",
        ),
        (
            "struct A { int f(int gone); }; struct B { int f(int kept); int g() { return f(1); } };",
            "A a; int x = B().g();",
        ),
        (
            "namespace a { struct T; int f(T *kept); } namespace b { struct T; int f(T *gone); }",
            "a::T *t; int x = f(t);",
        ),
        (
            "template <class> struct H; struct gone_a; struct K; template <> struct H<gone_a> {}; template <> struct H<K> { int kept; };",
            "H<K> h;",
        ),
        (
            "template <class> struct gone_v; template <class T> void operator+(gone_v<T>, T); template <class T> void f(gone_v<T> &);",
            "int x = f(1);",
        ),
        (
            "struct S { int f(); }; inline int S::f() { return gone; } struct gone_friend; struct T { friend struct gone_friend; };",
            "S s; T t;",
        ),
        ("int operator\"\"_a(const char *gone); int operator\"\"_b(const char *kept);", "int x = 1_b;"),
        ("template <class T> struct S { typedef char kept[sizeof(T) - 1]; typedef T gone; };", "S<int> s;"),
        ("namespace n {} namespace n { namespace kept {} } namespace n { int f(int gone); }", ""),
    ] {
        check(Side::Gcc, library, own);
    }
}

#[test]
fn what_is_not_understood_stays_with_all_that_it_names() {
    check(Side::Gcc, "namespace n { int kept_a(); } struct S { int kept_b(); }; ? S kept_a kept_b; int gone();", "");
    for library in [
        "#pragma unheard_of",
        "#pragma GCC diagnostic error \"-Wall\"",
        "int a<%1%>;",
        "int f(;",
        "extern \"C++\" namespace n {}",
        "using namespace none;",
        "asm(\".inc\" \"BIN a\");",
    ] {
        assert!(trimmed(Side::Gcc, library, "").is_err(), "{library}");
    }
    assert!(trimmed(Side::Gcc, &format!("{}{}", "namespace a {".repeat(9999), "}".repeat(9999)), "").is_err());
}

#[test]
fn each_side_loses_the_others_bodies_unless_they_may_launch_a_kernel() {
    let library = "template <class T> KERNEL void k(T) { device_body; }\nDEVICE inline int d() { device_body; }\n\
        template <class T> void h(T) { host_body; }\ninline void launch() { kept; k<<<1, 1>>>(1); }\n\
        HOST DEVICE inline void both() { kept_both; }\nconstexpr int c() { kept_constant; }";
    let own = "void f() { d(); h(1); both(); c(); }";
    check(Side::Host, &library.replace("device_body", "gone").replace("host_body", "kept_body"), own);
    check(Side::Device, &library.replace("device_body", "kept_body").replace("host_body", "gone"), own);
    let handing_over = "void f() { h([](auto a) { k<<<1, 1>>>(a); }); }";
    check(Side::Device, &library.replace("host_body", "kept_body").replace("kept_", "other_"), handing_over);
    assert!(trimmed(Side::Device, library, handing_over).unwrap().contains("host_body"));
}

#[test]
fn a_template_keeps_its_body_for_the_device_only_if_it_could_use_what_gets_warnings() {
    let library = "template <class T> void h(T a) { host_body; a.go(); visit(a); }";
    let keeps_body = |own: &str| {
        trimmed(Side::Device, library, &format!("{own} void g() {{ h(1); }}")).unwrap().contains("host_body")
    };
    for own in [
        "static void f() { struct L { void go() {} }; h(L()); }",
        "HOST DEVICE inline void both() {} void f() { [&] { both(); }(); int a[1] = {}; a[0] = 1; }",
        "template <class T> struct Unused { void go() {} };",
        "template <class T> struct A { void other() {} }; A<int> a; static void go() {}",
    ] {
        assert!(!keeps_body(own), "{own}");
    }
    for own in [
        "static void visit(int) {}",
        "template <class T> struct A { ~A() {} }; A<int> *a;",
        "HOST DEVICE inline void both() {} void f() { h([&](int) mutable { both(); }); }",
    ] {
        assert!(keeps_body(own), "{own}");
    }
}

#[test]
fn a_pragma_goes_only_with_what_it_applies_to() {
    let library = "#pragma nv_exec_check_disable\ninline void f() {\n#pragma GCC diagnostic pop\n#pragma unroll\nfor (;;);\n}\nint g();";
    assert_eq!(trimmed(Side::Gcc, library, "int x = g();").unwrap().matches("#pragma").count(), 1);
}

#[test]
fn an_open_quote_keeps_the_text_whole() {
    for (literal, is_closed) in [("\"a", false), ("\"a\\\"", false), ("\"a\\\\\"", true), ("R\"(\n)\"", true)] {
        assert_eq!(trimmed(Side::Gcc, "", &format!("auto a = {literal}\n;")).is_ok(), is_closed, "{literal}");
    }
}

#[test]
fn a_marker_that_both_enters_and_leaves_keeps_the_text_whole() {
    assert!(trimmed(Side::Gcc, "# 1 \"b.h\" 2 1\nint n;", "int m;").is_err());
}

#[test]
fn a_cut_takes_both_symbols_of_its_last_token() {
    assert!(!trimmed(Side::Device, "inline int f() { -> }", "int n = f(); DEVICE int m = f();").unwrap().contains('>'));
}

#[test]
fn a_setting_within_a_librarys_declaration_keeps_the_text_whole() {
    for pragma in ["pack(1)", "GCC visibility push(hidden)", "STDC FP_CONTRACT OFF"] {
        let with = |code: &str| code.replace('@', &format!("\n#pragma {pragma}\n"));
        for code in ["struct S { int f() { @ } };", "template <class> struct S { @ };", "DEVICE void f() { @ }"] {
            assert!(trimmed(Side::Host, &with(code), "").is_err() && trimmed(Side::Host, "", &with(code)).is_ok());
        }
        assert!(trimmed(Side::Gcc, &with("@ struct S {}; namespace n { @ int f(); @ }"), "").is_ok());
    }
}

#[test]
fn what_names_a_template_of_the_projects_stays_for_its_warnings() {
    let own = "template <class T> int own(T) { int never; }\n# 1 \"lib/b.h\" 1\n\
        inline int kept() { return own(1L); } inline int gone();\n# 3 \"k.cu\" 2";
    for side in [Side::Gcc, Side::Host, Side::Device] {
        let trimmed = trimmed(side, "", own).unwrap();
        assert!(trimmed.contains("own(1L)") && !trimmed.contains("gone"), "{trimmed}");
    }
}

#[test]
fn a_system_macro_in_the_projects_code_is_the_projects_and_joins_no_token() {
    for width in [0, 5000] {
        for column in width..width + 4 {
            let (first, second) = (" ".repeat(width), " ".repeat(column));
            let own = format!("int a = 1\n{first}-\n# 3 \"k.cu\" 3 4\n{second}-1\n# 3 \"k.cu\"\n;");
            let trimmed = trimmed(Side::Gcc, "", &own).unwrap();
            assert!(!trimmed.contains("--") && !trimmed.contains(" 3 4"), "{trimmed}");
        }
    }
}

#[test]
fn layout_that_gcc_may_warn_of_needs_the_source() {
    let macros = "#define ONE(a) do { a; a; } while (0)\n#define TWO(a) a; a\n#define INNER TWO(1)\n#define SELF SELF";
    let is_trimmed = |body: &str| {
        !read_layout(text(macros, &format!("void f() {{\n  {body}\n}}")).as_bytes(), &["lib".to_owned()]).may_warn
    };
    for body in [
        "if (a) ONE(b); // c;\n  TWO(c);",
        "if (a) SELF;",
        "RUN([&] {\n    if (a)\n      b();\n    c();\n  });",
        "for (;;)\n    if (a) b();\n  c();",
        "do { a(); } while (0); b();",
        "if (a) {} else if (b) {} c();",
    ] {
        assert!(is_trimmed(body), "{body}");
    }
    for body in [
        "if (a) b(); c();",
        "if (a) INNER;",
        "if (a)\n\tb();\n\tc();",
        "\n#define OWN if (a) b(); c();",
        "while (a)\n    b();\n    c();",
        "if (a);\n  { b(); }",
        "if (a) {} else b(); c();",
    ] {
        assert!(!is_trimmed(body), "{body}");
    }
}

const PIECES: [&str; 44] = [
    "struct A",
    "template <class T>",
    "template <>",
    "namespace n {",
    "}",
    "{",
    "}",
    "{}",
    "()",
    "(int)",
    "(A, T)",
    ";",
    ";",
    ";",
    "int",
    "A",
    "f",
    "n",
    "::",
    "<",
    ">",
    "<A>",
    ",",
    "=",
    "operator",
    "+",
    "inline",
    "static",
    "using",
    "typedef",
    "friend",
    "enum",
    ":",
    "~",
    "\"\"",
    "extern",
    "->",
    "KERNEL",
    "\n",
    "\n",
    "\n#pragma unroll\n",
    "\n#pragma pack()\n",
    "\n# 7 \"b.h\" 1 3\n",
    "\n# 9 \"lib/a.h\" 2\n",
];

/// What `_Pragma` and a system header's macro give, within one line of the source.
const WITHIN_A_LINE: [&str; 3] = [
    "\n# 5 \"k.cu\"\n#pragma pack()\n# 5 \"k.cu\"\n                ",
    "\n# 5 \"k.cu\"\nint\n# 5 \"k.cu\" 3 4\n  ",
    "\n# 5 \"k.cu\"\n",
];

/// Each token with its file, its line and its column.
fn placed(text: &str) -> Vec<(String, u32, usize, String)> {
    let (text, string) = (text.as_bytes(), |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
    let of_line = |line: crate::compiler::text::lines::CodeLine| {
        let code = tokens(&text[line.indented(text)]).filter(|token| token.kind != Kind::Directive);
        Vec::from_iter(code.map(|token| (string(line.origin.0), line.origin.1, token.start, string(token.text))))
    };
    code_lines(text).into_iter().flat_map(of_line).collect()
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 3000, ..crate::base::seeded() })]

    #[test]
    fn what_stays_keeps_its_place_and_the_projects_code_stays(
        library in proptest::collection::vec(proptest::sample::select(&PIECES[..]), 0..14),
        own in proptest::collection::vec(proptest::sample::select([&PIECES[..40], &WITHIN_A_LINE].concat()), 0..6),
    ) {
        let (library, own) = (library.join(" "), own.join(" "));
        let all = [Side::Gcc, Side::Host, Side::Device].map(|side| trimmed(side, &library, &own));
        assert!(!all.iter().any(|one| one.as_ref().is_err_and(|why| why.0 == write::MISWRITTEN)));
        if let [Ok(trimmed), ..] = all {
            let (whole, kept) = (placed(&text(&library, &own)), placed(&trimmed));
            let mut rest = whole.iter();
            assert!(trimmed.contains("_Tp") || kept.iter().all(|token| rest.any(|one| one == token)), "{trimmed}");
            let is_own = |token: &&(String, u32, usize, String)| token.0 == "\"k.cu\"";
            assert!(library.contains("b.h") || whole.iter().filter(is_own).eq(kept.iter().filter(is_own)), "{trimmed}");
        }
    }
}
