//! `--kernels`: starts each kernel with a constant test of its name, so that the optimiser drops the bodies of the others.

use std::collections::BTreeSet;

use super::bodies::{KernelDefinition, kernel_definitions};
use super::device::DeviceFile;
use super::lines::start_with_prelude;
use super::tokens::{Kind, Token, unquoted};

const REFUSE: &str = "__cudabuild_refuse";
const MESSAGE: &str = "cudabuild: this build left out the kernel %s\n";

/// The searches halve their ranges, as constant evaluation may not recurse as deeply as a name is long.
const PRELUDE: &str = r#"# 1 "<cudabuild>" 3
__attribute__((device)) constexpr bool __cudabuild_equal(const char *a, const char *b, int n) {
  return *a == *b && (n == 1 || (__cudabuild_equal(a, b, n / 2) && __cudabuild_equal(a + n / 2, b + n / 2, n - n / 2)));
}
__attribute__((device)) constexpr bool __cudabuild_find(const char *a, int places, const char *b, int n) {
  return places < 2 ? places == 1 && __cudabuild_equal(a, b, n)
    : __cudabuild_find(a, places / 2, b, n) || __cudabuild_find(a + places / 2, places - places / 2, b, n);
}
template <bool B> struct __cudabuild_constant { static const bool value = B; };
static __attribute__((device)) __attribute__((always_inline)) inline void __cudabuild_refuse(int, const char *);
"#;

/// One thread reports, so that the name is printed once and before the trap. The optimiser cannot see through `exit`.
const ENDING: &str = r#"
# 1 "<cudabuild>" 3
static __attribute__((device)) __attribute__((always_inline)) inline void __cudabuild_refuse(int, const char *name) {
  if ((threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.x | blockIdx.y | blockIdx.z) == 0) {
    ::printf(MESSAGE, name);
    ::__trap();
  }
  __asm__ __volatile__("exit;");
}
"#;

fn name_test(wanted: &str) -> String {
    let escaped: String = wanted.bytes().map(|byte| format!("\\{byte:03o}")).collect();
    let length = wanted.len();
    format!(
        "::__cudabuild_find(__PRETTY_FUNCTION__, (int)sizeof(__PRETTY_FUNCTION__) - {length}, \"{escaped}\", {length})"
    )
}

struct Kernel {
    /// Its `__PRETTY_FUNCTION__`.
    name: String,
    /// Which of the text's `__global__` definitions it comes from.
    definition: usize,
    item: usize,
}

/// What the front end made of text from `Trimmed::text`.
pub struct Trimmed<'a> {
    file: DeviceFile<'a>,
    kernels: Vec<Kernel>,
}

impl<'a> Trimmed<'a> {
    /// `None` if the text defines no kernel. No `wanted` may be empty. The kernels of the `kept` definitions refuse to
    /// run like the others, but the optimiser still sees their bodies.
    pub fn text(text: &[u8], wanted: &[String], kept: &BTreeSet<usize>) -> Option<Vec<u8>> {
        let test = wanted.iter().map(|one| name_test(one)).collect::<Vec<_>>().join(" || ");
        let (mut trimmed, mut at) = (start_with_prelude(text, PRELUDE), 0);
        for (definition, KernelDefinition { body, .. }) in kernel_definitions(text).into_iter().enumerate() {
            let end = if kept.contains(&definition) { "" } else { "__builtin_unreachable();" };
            let refuse = format!("::{REFUSE}({definition}, __PRETTY_FUNCTION__);");
            trimmed.extend_from_slice(&text[at..body]);
            trimmed.extend(format!(" if (!::__cudabuild_constant<({test})>::value) {{ {refuse} {end} }} ").bytes());
            at = body;
        }
        let ending = ENDING.replace("MESSAGE", &format!("{MESSAGE:?}"));
        (at > 0).then(|| [&trimmed, &text[at..], ending.as_bytes()].concat())
    }

    pub fn read(device_file: &'a [u8]) -> Self {
        let file = DeviceFile::parse(device_file);
        let kernels = (0..file.items.len()).filter_map(|item| Self::kernel(&file, item)).collect();
        Self { file, kernels }
    }

    fn kernel(file: &DeviceFile, item: usize) -> Option<Kernel> {
        let tokens = &file.items[item].tokens;
        tokens.iter().take_while(|token| !token.is("{")).find(|token| token.is("__global__"))?;
        let call = tokens.iter().position(|token| memchr::memmem::find(token.text, REFUSE.as_bytes()).is_some())?;
        let mut arguments = tokens[call..].iter().take_while(|token| !token.is(";"));
        let definition = arguments.find_map(|token| str::from_utf8(token.text).ok()?.parse().ok())?;
        let with_variables = arguments.flat_map(|token| {
            let variable = file.declarations_of(token.text).iter().flat_map(|at| &file.items[*at].tokens);
            [token].into_iter().chain(variable)
        });
        // The front end writes a long string as several literals.
        let is_literal = |token: &&Token| token.kind == Kind::Literal;
        let pieces = with_variables.skip_while(|token| !is_literal(token)).take_while(is_literal);
        let name = String::from_utf8_lossy(&Vec::from_iter(pieces.flat_map(|piece| unquoted(piece.text)))).into_owned();
        (!name.is_empty()).then_some(Kernel { name, definition, item })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|kernel| kernel.name.as_str())
    }

    /// The strings that only the kernels which refuse to run need.
    pub fn added_strings(&self, wanted: &[String]) -> BTreeSet<Vec<u8>> {
        let unwanted = self.names().filter(|name| !wanted.iter().any(|text| name.contains(text)));
        unwanted.chain([MESSAGE]).map(|text| text.as_bytes().to_vec()).collect()
    }

    /// Whether a full build's last kernel would call `printf`.
    pub fn last_kernel_prints(&self) -> bool {
        let reached = self.file.reached_from(self.kernels.last().map(|kernel| kernel.item));
        let calls = |item: &[Token]| {
            let mut body = item.iter().skip_while(|token| !token.is("{"));
            body.any(|token| token.is("printf")) && !item.iter().any(|token| token.text.starts_with(b"\"cudabuild: "))
        };
        reached.iter().any(|at| calls(&self.file.items[*at].tokens))
    }

    /// The definitions of the unwanted kernels that may call one of these functions. The optimiser fits a function that
    /// it does not inline to all of its callers, so they must stay in its sight.
    pub fn sharing(&self, functions: &[&[u8]], wanted: &[String]) -> BTreeSet<usize> {
        let may_call = |kernel: &&Kernel| {
            let reached = self.file.reached_from([kernel.item]);
            // A function that the file lacks comes from libdevice, and its callers are unknown.
            functions
                .iter()
                .map(|name| self.file.declarations_of(name))
                .any(|declarations| declarations.is_empty() || declarations.iter().any(|at| reached.contains(at)))
        };
        let is_unwanted = |kernel: &&Kernel| !wanted.iter().any(|text| kernel.name.contains(text));
        if functions.is_empty() || self.kernels.iter().all(|kernel| is_unwanted(&kernel)) {
            return BTreeSet::new();
        }
        self.kernels.iter().filter(is_unwanted).filter(may_call).map(|kernel| kernel.definition).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wanted_text_stays_text_and_no_line_moves() {
        let source = "# 1 \"k.cu\"\n__attribute__((global)) void k() {\nx;\n}";
        let trimmed = Trimmed::text(source.as_bytes(), &["\"); evil(\n".to_owned()], &BTreeSet::new()).unwrap();
        let trimmed = String::from_utf8(trimmed).unwrap();
        let own = trimmed.split_once(PRELUDE).unwrap().1.split("\n# 1 \"<cudabuild>").next().unwrap();
        assert!(!own.contains("evil") && own.lines().count() == source.lines().count(), "{own}");
        assert_eq!(Trimmed::text(b"void host() {}", &["k".to_owned()], &BTreeSet::new()), None);
    }

    #[test]
    fn kernels_that_share_a_function_with_a_wanted_one_are_kept() {
        let file = br#"static __device__ __var_used__ const char __T0[9] = "void" " a()";
            ___device__(static) void shared(void){ }
            ___device__(static) void between(void){ shared(); }
            __global__ void a(void){ _Z18__cudabuild_refuseiPKc(0, (__T0)); shared(); }
            __global__ void b(void){ _Z18__cudabuild_refuseiPKc(1, "void b() [with C = \'x\']"); between(); }
            __global__ void c(void){ _Z18__cudabuild_refuseiPKc(2, "vo" "id c" "()"); }"#;
        let trimmed = Trimmed::read(file);
        assert_eq!(Vec::from_iter(trimmed.names()), ["void a()", "void b() [with C = 'x']", "void c()"]);
        let kept = |function: &[u8], wanted: &str| Vec::from_iter(trimmed.sharing(&[function], &[wanted.to_owned()]));
        assert_eq!(
            (kept(b"shared", "a("), kept(b"__internal_pow", "a("), kept(b"shared", "z")),
            (vec![1], vec![1, 2], vec![])
        );
    }
}
