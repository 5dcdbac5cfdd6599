use super::*;

const FILE: &str = r#"# 1 "k.cu"
struct Host;
enum Mode { fast, exact = 3 };
typedef const float *__restrict__ Input;
typedef float (*Step)(Input);
struct Host { int x; };
#pragma pack(2)
struct __attribute__((aligned(8))) Pair { Input first; int x; };
#pragma pack()
#if !defined(__CUDABE__)
 __device_builtin__ ___device__(extern  __no_sc__) int printf(const char *, ...);
#endif
static  __device__  __var_used__ const char __T7[7] = "unused";
static  __device__  __var_used__ Step table = pointed;
static  __device__  __var_used__ int _ZZ5countvE1n = 3;
___device__(static  __no_sc__) float pointed(Input p){ return p[1]; }
__asm__(".align 2");
___device__(static  __no_sc__) __inline__ void unused(int u){ __T7; }
___device__(static  __no_sc__) int count(void){ return _ZZ5countvE1n++; }
___device__(static  __no_sc__) __attribute__((x)) float (*called(struct Pair p))(int){ return fast; }
__global__ __var_used__ void k(float *x){
# 9 "k.cu"
{ int __T8; float __cuda_local_var_9_4_non_const_a; __T8 = - -1;
#pragma unroll 2
called("__T1"); }}
__launch_bounds__(64) __global__ __var_used__ static void a(void){ count(); printf((const char *)"a"); }
__global__ __var_used__ void b(void){ 1 + count(); printf((const char *)"b"); }
"#;

fn survey(text: &str) -> Survey {
    Survey::new(text.as_bytes(), &Unshown::nothing())
}

/// The kernels whose keys an edit changes, and `*` if it changes the file's digest.
fn reached(old: &str, new: &str) -> String {
    assert!(FILE.contains(old), "{old}");
    let (before, after) = (survey(FILE), survey(&FILE.replace(old, new)));
    let changed = before.kernels.iter().zip(&after.kernels).filter(|(one, other)| one.key != other.key);
    changed.map(|(one, _)| one.name.as_str()).chain((before.digest != after.digest).then_some("*")).collect()
}

#[test]
fn what_nothing_uses_is_left_out() {
    for (old, new) in [
        ("# 9", "# 12"),
        ("(\"__T1\");", "(\n\"__T1\") ;"),
        ("__T8", "__T31"),
        ("_9_4_", "_12_6_"),
        ("struct Host;", ""),
        ("Host { int x;", "Host { long x;"),
        ("\"unused\"", "\"UNUSED\""),
        ("__asm__(\".align 2\");", ""),
        ("int u)", "long u)"),
    ] {
        assert_eq!(reached(old, new), "", "{old}");
    }
}

#[test]
fn an_edit_changes_the_keys_of_the_kernels_that_it_reaches() {
    for (old, new, kernels) in [
        ("*__restrict__ Input", "*Input", "k*"),
        ("aligned(8)", "aligned(16)", "k*"),
        ("pack(2)", "pack(4)", "k*"),
        ("{ fast,", "{ slow, fast,", "k*"),
        ("return fast", "return 0", "k*"),
        ("unroll 2", "unroll 4", "k*"),
        ("- -1", "--1", "k*"),
        ("\"__T1\"", "\"__T2\"", "k*"),
        ("__T8 =", "__T9 =", "k*"),
        ("int printf", "long printf", "ab*"),
        ("float (*Step)", "double (*Step)", "*"),
        ("p[1]", "p[2]", "*"),
        ("static  __no_sc__) __inline__", "extern  __no_sc__)", "kab*"),
        ("struct Host;", "never_seen(before);", "kab*"),
    ] {
        assert_eq!(reached(old, new), kernels, "{old}");
    }
}

#[test]
fn kernels_that_share_a_static_variable_change_together() {
    assert_eq!((reached("1 + count", "2 + count"), reached("(64)", "(32)")), ("ab*".to_owned(), "ab*".to_owned()));
    let groups = Vec::from_iter(survey(FILE).kernels.iter().map(|kernel| kernel.group));
    assert!(groups[0] != groups[1] && groups[1] == groups[2]);
}

#[test]
fn a_kernel_changes_with_the_constants_that_all_callers_of_its_functions_agree_on() {
    let key = |call: &str| {
        let functions = "___device__(static) int f(int n, float *p){ return n; } ___device__(static) int g(int m){ return f((m), 0); }";
        survey(&format!(
            "{functions} __global__ void a(float *x){{ f(4, x); }} __global__ void b(int n){{ int w; {call} }}"
        ))
        .kernels[0]
            .key
    };
    for same in [
        "f(4, 0);",
        "g(4);",
        "w = 4; f(w, 0);",
        "((w = 4) , (void)(v = n)) , f(w, 0);",
        "if (0) { f(5, 0); }",
        "if (1) { } else { g(n); }",
        "f(((int)4), 0);",
    ] {
        assert_eq!(key(same), key(""), "{same}");
    }
    for other in ["f(5, 0);", "g(5);", "g(n);", "w = 4; w = n; f(w, 0);", "w = 4; w++; f(w, 0);", "if (1) { f(n, 0); }"]
    {
        assert!(key(other) != key("") && key(other) == key("f(6, 0);"), "{other}");
    }
}

#[test]
fn a_kernel_with_no_launch_bounds_changes_with_the_last_one_that_has_them() {
    let file = "G a(){ 1; } B G b(){ 2; } B G c(){ 3; } G d(){ 4; } G e(){ 5; }";
    let file = file.replace('G', "__global__ void").replace('B', "__launch_bounds__(64)");
    let reached = |number: &str| -> String {
        let (before, after) = (survey(&file), survey(&file.replace(&format!(" {number};"), " 0;")));
        before
            .kernels
            .iter()
            .zip(after.kernels)
            .filter(|(one, other)| one.key != other.key)
            .map(|(_, other)| other.name)
            .collect()
    };
    assert_eq!(["1", "2", "3", "4"].map(reached), ["a", "b", "cde", "d"]);
    assert_eq!(survey(&file).needed_with([0, 4]), [0, 2, 4].into());
}

#[test]
fn a_few_callers_show_that_an_argument_varies() {
    let calls = ["f(1, 7)", "f(1, 7)", "f(2, 7)", "f(3, 7)", "0"].into_iter().enumerate();
    let kernels: String = calls.map(|(at, call)| format!("__global__ void k{at}(){{ {call}; }}")).collect();
    let survey = survey(&format!("___device__(static) int f(int n, int m){{ return n; }} {kernels}"));
    let in_view = survey.in_view_with(&[1].into());
    assert!(in_view.len() <= 2 && in_view.iter().any(|place| [2, 3].contains(place)), "{in_view:?}");
    assert!(survey.in_view_with(&[4].into()).is_empty());
}

#[test]
fn a_string_keeps_its_number_until_those_before_it_change() {
    let keeps =
        |old: &str, new: &str| survey(FILE).kernels[2].strings == survey(&FILE.replace(old, new)).kernels[2].strings;
    assert!(
        keeps("\"a\"", "\"other\"") && keeps("\"b\"); }", "\"b\"); } __global__ void c(void){ (const char *)\"c\"; }")
    );
    assert!(
        !keeps("\"a\"", "\"b\"")
            && !keeps("{ __T7; }", "{ (const char *)\"new\"; }")
            && !keeps("const char *)\"a", "char *)\"a")
    );
}

proptest::proptest! {
    #![proptest_config(crate::base::seeded())]

    #[test]
    fn a_kernel_counts_whatever_comes_before_it(
        junk in "(struct |enum |typedef |___device__\\(static|__var_used__ |__global__ |char |__T1 |f|=|\"|\\(|\\)|\\{|\\}|;|\n#x\n){0,10}"
    ) {
        let digest = |value: u8| survey(&format!("{junk}\n__global__ void k(){{ {value}; }}")).digest;
        assert_ne!(digest(1), digest(2));
    }
}
