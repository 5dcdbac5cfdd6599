//! Tells an edit that `cudafe++` would pass over: one inside the body of a function that only the device has.
//!
//! It copies such a body under `#if 0`. The edit must keep every line in its place and bring no new name, and the device's front
//! end must read the same code, so that it gives any message that `cudafe++` would.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::lines::{CodeLine, code_lines, file_name, line_at};
use super::markers::marker;
use super::tokens::{Kind, Token, tokens};
use super::trim::is_in;

/// With one of these before its body, a function also matters to the host.
const FOR_THE_HOST: [&str; 5] = ["host", "constexpr", "consteval", "auto", "decltype"];

fn lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).chain([text.len()]).map(move |end| std::mem::replace(&mut start, end + 1)..end)
}

fn is_for_device_alone(head: &[Token]) -> bool {
    let is_space = |four: &[Token]| four[0].is("__attribute__") && four[3].is_any(&["device", "global"]);
    // A lambda in host code has a body that the host's wrapper depends on, and a variable has a value or a type.
    let is_function = head.last().is_some_and(|last| last.is_any(&[")", "const", "noexcept"]))
        && !head.iter().any(|token| token.is_any(&["[", "]", "struct", "union", "enum"]));
    is_function && head.windows(4).any(is_space) && !head.iter().any(|token| token.is_any(&FOR_THE_HOST))
}

/// A function that seems to be only the device's.
struct Function<'a> {
    head: Vec<&'a [u8]>,
    /// Between its braces.
    body: Range<usize>,
}

fn device_functions(text: &[u8]) -> Vec<Function<'_>> {
    let (mut found, mut head) = (Vec::new(), Vec::new());
    let mut rest = tokens(text).filter(|token| !matches!(token.kind, Kind::Directive | Kind::Comment));
    while let Some(token) = rest.next() {
        if token.is("{") && is_for_device_alone(&head) {
            let mut depth = 1;
            let end = rest.find(|inner| {
                depth += inner.nesting();
                depth == 0
            });
            let head = head.iter().map(|token| token.text).collect();
            found.extend(end.map(|end| Function { head, body: token.end()..end.start }));
        }
        if token.is_any(&["{", "}", ";"]) { head.clear() } else { head.push(token) }
    }
    found
}

/// The files and lines where the bodies start that `cudafe++` has put under `#if 0`. That of a lambda lies deeper.
fn bodies_left_out(output: &[u8]) -> HashSet<(&[u8], u32)> {
    let (mut found, mut origin, mut depth, mut is_first) = (HashSet::new(), (&[][..], 0), 0_usize, false);
    for line in lines(output).map(|range| &output[range]) {
        if let Some((number, file)) = marker(line) {
            origin = (if file.is_empty() { origin.0 } else { file }, number);
            continue;
        }
        found.extend((is_first && line.starts_with(b"{")).then_some(origin));
        is_first = depth == 0 && line == b"#if 0";
        depth = (depth + usize::from(line.starts_with(b"#if"))).saturating_sub(usize::from(line == b"#endif"));
    }
    found
}

/// What a front end reads.
pub struct FrontEndText {
    pub text: Vec<u8>,
    /// The directories of libraries, if their headers may have been trimmed. Each side keeps other parts of those.
    pub trimmed: Option<Vec<String>>,
}

/// What may decide what a front end says of some functions: all but the toolkit's headers, trimmed ones, paths, and the
/// bodies of other device functions.
#[derive(Default)]
struct Surroundings<'a> {
    /// By name, as the host's text and the device's include them in different orders. Each has whether it is the system's.
    files: HashMap<&'a [u8], (bool, BTreeSet<Vec<u8>>)>,
    /// The places of the functions that it holds.
    found: HashSet<usize>,
}

impl<'a> Surroundings<'a> {
    fn of(heads: &[Vec<Vec<u8>>], FrontEndText { text, trimmed }: &'a FrontEndText) -> Self {
        let (lines, mut files, mut this) = (code_lines(text), HashMap::new(), Self::default());
        let toolkit = lines.iter().find_map(|line| line.origin.0.strip_suffix(b"cuda_runtime.h\""));
        for line in lines.iter().filter(|line| !toolkit.is_some_and(|start| line.origin.0.starts_with(start))) {
            let (_, code) = files.entry(line.origin.0).or_insert((line.is_system, Vec::new()));
            code.extend(text[line.range.clone()].iter().chain(b"\n"));
        }
        if let Some(libraries) = trimmed {
            files.retain(|path, (is_system, _)| !*is_system && !is_in(libraries, path));
        }
        for (path, (is_system, code)) in files {
            let mut others = device_functions(&code);
            others.retain(|other| {
                let place = heads.iter().position(|head| *head == other.head);
                this.found.extend(place);
                place.is_none()
            });
            let counts = |token: &Token| {
                let next = others.get(others.partition_point(|function| function.body.end <= token.start));
                let is_path = token.kind == Kind::Literal && token.text.contains(&b'/');
                !is_path && !next.is_some_and(|function| function.body.contains(&token.start))
            };
            let counted = Vec::from_iter(tokens(&code).filter(counts).map(|token| token.text)).join(&b' ');
            this.files.entry(file_name(path)).or_insert((is_system, BTreeSet::new())).1.insert(counted);
        }
        this
    }

    /// The toolkit includes a few of the system's headers on only one side.
    fn is_within(&self, other: &Self) -> bool {
        let is_there = |(name, (is_system, code)): (_, &(bool, _))| {
            other.files.get(name).map_or(*is_system, |(_, theirs)| theirs == code)
        };
        self.files.iter().all(is_there)
    }
}

/// An edit of the host's text that `cudafe++` would pass over.
pub struct DeviceEdit {
    /// The tokens before the body of each edited function.
    heads: Vec<Vec<Vec<u8>>>,
}

impl DeviceEdit {
    /// `output` is what `cudafe++` made of `old`.
    pub fn new(old: &[u8], output: &[u8], new: &[u8]) -> Option<Self> {
        let functions = edited_functions(old, new)?;
        let (lines, left_out) = (code_lines(old), bodies_left_out(output));
        let is_left_out = |function: &Function| {
            let line = lines.get(line_at(&lines, function.body.start));
            // Another function on that line may be the one that was left out. A kernel always is.
            let is_alone = |line: &&CodeLine| {
                !old[line.range.start..function.body.start].contains(&b'}')
                    && !old[function.body.start..line.range.end].contains(&b'{')
            };
            let is_kernel = function.head.contains(&&b"global"[..]);
            line.filter(|line| is_kernel || is_alone(line)).is_some_and(|line| left_out.contains(&line.origin))
        };
        let heads = functions.iter().map(|one| one.head.iter().map(|token| token.to_vec()).collect()).collect();
        functions.iter().all(is_left_out).then_some(Self { heads })
    }

    /// Whether the front end for a device checks the edit as `cudafe++` would.
    pub fn is_checked_with(&self, host_text: &FrontEndText, device_text: &FrontEndText) -> bool {
        let [ours, theirs] = [host_text, device_text].map(|text| Surroundings::of(&self.heads, text));
        ours.found.len() == self.heads.len() && ours.is_within(&theirs) && theirs.is_within(&ours)
    }
}

/// `None` unless all of the edit lies within lines of device functions, and brings no new name into them.
fn edited_functions<'a>(old: &'a [u8], new: &[u8]) -> Option<Vec<Function<'a>>> {
    if lines(old).count() != lines(new).count() {
        return None;
    }
    let changed =
        Vec::from_iter(lines(old).zip(lines(new)).filter(|(before, after)| old[before.clone()] != new[after.clone()]));
    let mut functions = device_functions(old);
    functions.retain(|Function { body, .. }| {
        changed.iter().any(|(line, _)| line.start <= body.end && body.start <= line.end)
    });
    for (before, after) in changed {
        let (was, is) = (Vec::from_iter(tokens(&old[before.clone()])), Vec::from_iter(tokens(&new[after])));
        let same = |(one, other): &(&Token, &Token)| one.text == other.text;
        let start = was.iter().zip(&is).take_while(same).count();
        let end = was[start..].iter().rev().zip(is[start..].iter().rev()).take_while(same).count();
        // The token before the edit may be the body's own brace.
        let from = before.start + was.get(start.wrapping_sub(1)).map_or(0, Token::end);
        let to = before.start + was[..was.len() - end].last().map_or(0, Token::end);
        let Function { head, body } =
            functions.iter().find(|one| one.body.start <= from && from.max(to) <= one.body.end)?;
        let words =
            HashSet::<&[u8]>::from_iter(tokens(&old[body.clone()]).map(|token| token.text).chain(head.iter().copied()));
        let is_plain = |token: &Token| match token.kind {
            Kind::Word => !token.is_name() || words.contains(token.text),
            Kind::Symbol => !token.is_any(&["{", "}", "#", "\\"]),
            Kind::Literal | Kind::Comment | Kind::Directive => false,
        };
        if !was[start..was.len() - end].iter().chain(&is[start..is.len() - end]).all(is_plain) {
            return None;
        }
    }
    Some(functions)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "template <int N> D int helper(int a, int b) {\nif (a) { return 11; }\nreturn 12;\n} int after = 13;\n\
        H D int both() { return 21; }\nconstexpr D int known() { return 22; }\nD auto deduced() { return 23; }\n\
        D int table[] = {24};\nvoid host() { run([] D () { return 25; }); }\nstruct S { G void k(int *x) const { *x = 14; } };";

    fn spelt(text: &str) -> Vec<u8> {
        let spaces = [("D ", "device"), ("H ", "host"), ("G ", "global")];
        let spell =
            |text: String, (short, space): &(&str, &str)| text.replace(short, &format!("__attribute__(({space})) "));
        spaces.iter().fold(format!("# 1 \"k.cu\"\n{text}"), spell).into_bytes()
    }

    fn is_passed_over(old: &str, new: &str) -> bool {
        assert!(TEXT.contains(old), "{old}");
        edited_functions(&spelt(TEXT), &spelt(&TEXT.replace(old, new))).is_some_and(|functions| functions.len() == 1)
    }

    #[test]
    fn cudafe_must_have_left_the_body_out_and_the_device_must_read_the_same() {
        let (old, new) = (spelt(TEXT), TEXT.replace("12", "7"));
        let (text, block) = (spelt(&new), "#if 0\n# 1\n{\n}\n#endif\n");
        let edit = |output: &str| DeviceEdit::new(&old, &spelt(output), &text);
        for output in ["{\n}\n", &block.replace('1', "2"), &format!("#if 0\n[]\n{block}#endif\n")] {
            assert!(edit(output).is_none(), "{output}");
        }
        let whole = |text| FrontEndText { text, trimmed: None };
        let is_checked = |old, other| {
            edit(block).unwrap().is_checked_with(&whole(text.clone()), &whole(spelt(&new.replace(old, other))))
        };
        assert_eq!(["14", "11", "13", "22"].map(|number| is_checked(number, "0")), [true, false, false, false]);
    }

    #[test]
    fn only_an_edit_within_a_line_of_the_devices_own_code_is_passed_over() {
        for (old, new) in
            [("11", "(b + N) * 2"), ("return 12", "a++; return 12"), ("14", "15.5f"), ("*x = 14;", "*x = 14; ++x;")]
        {
            assert!(is_passed_over(old, new), "{new}");
        }
        for number in ["13", "21", "22", "23", "24", "25"] {
            assert!(!is_passed_over(number, "7"), "{number}");
        }
        for (old, new) in [
            ("12", "unknown"),
            ("12", "\n12"),
            ("12", "\"a\"[0]"),
            ("12;", "12; } int a() {"),
            ("int b", "int a"),
            ("} int", "} int a; int"),
        ] {
            assert!(!is_passed_over(old, new), "{new}");
        }
    }
}
