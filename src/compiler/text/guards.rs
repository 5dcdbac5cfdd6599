//! Starts kernels with a constant test, so that `cicc`'s optimiser drops the bodies of those that are left out.
//!
//! The front end still reads and numbers everything, so its messages, its stub and its device file are a whole run's but for
//! the tests. An instance of a template can tell itself only by a hash of `__PRETTY_FUNCTION__`, which the first such run shows.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::bodies::{KernelDefinition, may_be_named};
use super::lines::{CodeLine, code_lines, line_at, start_with_prelude};
use super::tokens::{Token, tokens};

/// The comment that is all of a left-out kernel's PTX. Its treatment and its hash follow.
const LEFT_OUT: &str = "// cudabuild left this out";
/// How every name that this adds starts.
pub const OWN_NAMES: &str = "__cudabuild_";

/// The hash halves its range, as constant evaluation may not recurse as deeply as a name is long. The last function is known
/// to be true only once it is inlined.
const PRELUDE: &str = r#"# 1 "<cudabuild>" 3
__attribute__((device)) constexpr unsigned long __cudabuild_mix(unsigned long h) { return (h ^ h >> 29) * 0x9e3779b97f4a7c15ul; }
__attribute__((device)) constexpr unsigned long __cudabuild_hash(const char *a, int n) {
  return n == 1 ? (unsigned char)*a : __cudabuild_mix(__cudabuild_mix(__cudabuild_hash(a, n / 2) + n) + __cudabuild_hash(a + n / 2, n - n / 2));
}
template <unsigned long H, int T> struct __cudabuild_kernel { static const int treatment = T; static const unsigned long hash = H; };
static __attribute__((device, always_inline)) inline unsigned __cudabuild_same(unsigned a) { return a; }
static __attribute__((device, always_inline)) inline bool __cudabuild_true() {
  unsigned any; __asm__("mov.u32 %0, %%tid.x;" : "=r"(any)); return __cudabuild_same(any) == any;
}
"#;
const HASH: &str = "::__cudabuild_hash(__PRETTY_FUNCTION__, sizeof(__PRETTY_FUNCTION__))";
/// What follows a test's condition in the device file. `N` stands for the treatment and the hash, and `S` for the comment.
const LOWERED: &str = "{ __asm volatile ( S : : \"n\" ( N ) , \"n\" ( N ) ) ; return ; } }";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Treatment {
    #[default]
    Dropped,
    /// It is dropped only once calls are inlined. Until then the optimiser fits each function to all its callers, as by the
    /// constants that they pass.
    InView,
    Compiled,
}

impl Treatment {
    pub(super) fn of_ptx(kernel: &str) -> Self {
        match kernel.split_once(LEFT_OUT) {
            None => Self::Compiled,
            Some((_, rest)) if rest.starts_with(" 1 ") => Self::InView,
            Some(_) => Self::Dropped,
        }
    }
}

/// A kernel that an earlier run had.
pub struct Known<'a> {
    pub name: &'a str,
    pub hash: Option<u64>,
    pub treatment: Treatment,
}

/// Which kernels a run compiles. It may be more than the wanted ones.
pub struct Choice<'a> {
    pub definitions: &'a [KernelDefinition],
    pub kernels: Vec<Known<'a>>,
    /// The definitions of these names are wanted too.
    pub new_names: HashSet<&'a [u8]>,
}

impl Choice<'_> {
    /// What becomes of a definition, as far as no hash says otherwise.
    fn treatment(&self, definition: &KernelDefinition) -> Treatment {
        let by_name = self
            .kernels
            .iter()
            .filter(|one| one.treatment != Treatment::Dropped && (one.hash.is_none() || !definition.is_template));
        let known = by_name.filter(|one| may_be_named(one.name, &definition.name)).map(|one| one.treatment).max();
        if self.new_names.contains(definition.name.as_slice()) {
            Treatment::Compiled
        } else {
            known.unwrap_or_default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.new_names.is_empty() && self.kernels.iter().all(|kernel| kernel.treatment != Treatment::Compiled)
    }

    /// For each of `kernels`, whether it is likely to be compiled.
    pub fn compiles(&self) -> Vec<bool> {
        let taken = Vec::from_iter(self.definitions.iter().filter(|one| self.treatment(one) == Treatment::Compiled));
        let is_taken =
            |one: &Known| one.hash.is_none() && taken.iter().any(|taken| may_be_named(one.name, &taken.name));
        self.kernels.iter().map(|one| one.treatment == Treatment::Compiled || is_taken(one)).collect()
    }

    /// Whether some instances of templates cannot yet be told apart.
    pub fn lacks_hashes(&self) -> bool {
        let mut templates = self.definitions.iter().filter(|definition| definition.is_template);
        templates
            .any(|template| self.kernels.iter().any(|one| one.hash.is_none() && may_be_named(one.name, &template.name)))
    }

    /// The text with the tests. No line moves, and with `keeps_columns` no column.
    pub fn guarded(&self, text: &[u8], keeps_columns: bool) -> Vec<u8> {
        let mut by_hash = BTreeMap::<u64, Treatment>::new();
        for (hash, treatment) in self.kernels.iter().filter_map(|kernel| Some((kernel.hash?, kernel.treatment))) {
            by_hash.entry(hash).and_modify(|other| *other = treatment.max(*other)).or_insert(treatment);
        }
        let (mut guarded, mut at) = (start_with_prelude(text, PRELUDE), 0);
        for (hash, treatment) in by_hash {
            let members = format!(
                "static const int treatment = {}; static const unsigned long hash = {hash}ul;",
                treatment as u8
            );
            guarded
                .extend(format!("template <int T> struct __cudabuild_kernel<{hash}ul, T> {{ {members} }};\n").bytes());
        }
        let tests = self.definitions.iter().filter_map(|definition| Some((definition.body, self.test(definition)?)));
        let insertions = if keeps_columns {
            as_macros(text, tests)
        } else {
            tests.map(|(at, test)| (at..at, test.into())).collect()
        };
        for (replaced, new) in insertions {
            guarded.extend([&text[at..replaced.start], &new].concat());
            at = replaced.end;
        }
        [&guarded, &text[at..]].concat()
    }

    fn test(&self, definition: &KernelDefinition) -> Option<String> {
        let (treatment, hash) = (self.treatment(definition), if definition.is_template { HASH } else { "0" });
        let own = format!("::__cudabuild_kernel<{hash}, {}>", treatment as u8);
        let comment =
            format!("__asm__ __volatile__(\"{LEFT_OUT} %0 %1\" :: \"n\"({own}::treatment), \"n\"({own}::hash));");
        let leave = format!("if ({own}::treatment == 0 || ::__cudabuild_true()) {{ {comment} return; }}");
        // A plain `if` changes a wanted kernel even when it is false: its `__restrict__` locals lose their effect.
        let test = format!(" if constexpr ({own}::treatment < 2) {{ {leave} }} ");
        (treatment != Treatment::Compiled || definition.is_template).then_some(test)
    }
}

/// Line information has columns, so a macro of one letter takes the place of each brace, and brings its test. A kernel whose
/// brace touches a word gets none, and is compiled in every run. Returns the lines and what replaces them.
fn as_macros(text: &[u8], tests: impl Iterator<Item = (usize, String)>) -> Vec<(Range<usize>, Vec<u8>)> {
    let (lines, mut by_line) = (code_lines(text), BTreeMap::<usize, Vec<_>>::new());
    let stands_alone = |body: usize| [body - 2, body].iter().all(|at| b" \t\n)}".contains(&text[*at]));
    for (body, test) in tests.filter(|(body, _)| stands_alone(*body)) {
        by_line.entry(line_at(&lines, body)).or_default().push((body - 1, test));
    }
    let with_macros = |(line, tests): (&CodeLine, Vec<(usize, String)>)| {
        let range = line.indented(text);
        let (mut code, words) = (text[range.clone()].to_vec(), Vec::from_iter(tokens(&text[range.clone()])));
        let mut free = (b'A'..=b'Z').filter(|letter| words.iter().all(|word| word.text != [*letter]));
        let mut letters = BTreeMap::new();
        for (brace, test) in tests {
            let Some(letter) = letters.get(&test).copied().or_else(|| free.next()) else { continue };
            code[brace - range.start] = letter;
            letters.insert(test, letter);
        }
        let defined = letters.iter().map(|(test, letter)| format!("#define {} {{{test}\n", char::from(*letter)));
        let undefined = letters.values().map(|letter| format!("#undef {}\n", char::from(*letter)));
        // A message that quotes this line must be known for one of ours.
        let after = format!(" /* {OWN_NAMES} */\n{}", String::from_iter(undefined));
        let next = line.marker(1 + memchr::memchr_iter(b'\n', &code).count());
        (range, [String::from_iter(defined).into(), line.marker(0), "\n".into(), code, after.into(), next].concat())
    };
    by_line.into_iter().filter_map(|(at, tests)| Some((lines.get(at)?, tests))).map(with_macros).collect()
}

/// Takes the test out of a kernel's tokens in the device file, and returns the hash in it. That of no template is 0.
pub(super) fn remove_test(kernel: &mut Vec<Token>) -> Option<u64> {
    let pattern = Vec::from_iter(LOWERED.split(' '));
    let comment = kernel
        .iter()
        .position(|token| token.text.get(1..).is_some_and(|text| text.starts_with(LEFT_OUT.as_bytes())))?;
    let start = comment.checked_sub(pattern.iter().position(|word| *word == "S")?)?;
    let test = kernel.get(start..start + pattern.len())?;
    if !test.iter().zip(&pattern).all(|(token, word)| token.is(word) || ["N", "S"].contains(word)) {
        return None;
    }
    let hash = test[pattern.iter().rposition(|word| *word == "N")?].text;
    let hash = str::from_utf8(hash).ok()?.trim_end_matches(['U', 'L']).parse().ok()?;
    let opening = kernel[..start].iter().rposition(|token| token.is("{"))?;
    kernel.drain(opening..start + pattern.len());
    Some(hash)
}

#[cfg(test)]
mod tests {
    use super::super::bodies::kernel_definitions;
    use super::*;

    #[test]
    fn instances_are_told_apart_once_their_hashes_are_known() {
        let text =
            "G void a() {\n}\nG void b() {}\ntemplate <int> G void t() {}".replace('G', "__attribute__((global))");
        let definitions = kernel_definitions(text.as_bytes());
        let choice = |hashes: [Option<u64>; 2]| {
            let kernels = [
                ("_Z1av", None, true),
                ("_Z1bv", None, false),
                ("_Z1tILi1EEvv", hashes[0], true),
                ("_Z1tILi2EEvv", hashes[1], false),
            ];
            let kernels = kernels
                .map(|(name, hash, is_wanted)| Known {
                    name,
                    hash,
                    treatment: if is_wanted { Treatment::Compiled } else { Treatment::Dropped },
                })
                .into();
            Choice { definitions: &definitions, kernels, new_names: HashSet::new() }
        };
        let (first, later) = (choice([None; 2]), choice([Some(7), Some(8)]));
        assert_eq!((first.compiles(), first.lacks_hashes()), (vec![true, false, true, true], true));
        assert_eq!((later.compiles(), later.lacks_hashes()), (vec![true, false, true, false], false));
        let guarded = String::from_utf8(later.guarded(text.as_bytes(), false)).unwrap();
        let own = &guarded[guarded.find("__attribute__((global))").unwrap()..];
        assert_eq!((own.matches(LEFT_OUT).count(), own.lines().count()), (2, text.lines().count()));
    }

    #[test]
    fn a_test_leaves_no_trace_in_the_device_file() {
        let text = format!(
            "{{ int a; {{ if (1) {{ __asm volatile(\"{LEFT_OUT} %0 %1\" : : \"n\" (0), \"n\" (18446744073709551615UL)); return; }} }} a = 1; }}"
        );
        let mut kernel = Vec::from_iter(tokens(text.as_bytes()));
        assert_eq!(remove_test(&mut kernel), Some(u64::MAX));
        assert_eq!(kernel.iter().map(|token| token.text).collect::<Vec<_>>().concat(), b"{inta;a=1;}");
    }
}
