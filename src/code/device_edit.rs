//! Tells an edit that `cudafe++` would pass over: one inside the body of a function that only the device has.
//!
//! It copies such a body under `#if 0`. The edit must keep every line in its place and bring no new name, so that it can hardly
//! draw a message that the device's front end does not give too.

use std::collections::HashSet;
use std::ops::Range;

use super::tokens::{Kind, Token, tokens};

/// With one of these before its body, a function also matters to the host.
const FOR_THE_HOST: [&str; 5] = ["host", "constexpr", "consteval", "auto", "decltype"];

fn lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).chain([text.len()]).map(move |end| std::mem::replace(&mut start, end + 1)..end)
}

fn is_for_device_alone(head: &[Token]) -> bool {
    let is_space = |four: &[Token]| four[0].is("__attribute__") && four[3].is_any(&["device", "global"]);
    // A lambda in host code has a body that the host's wrapper depends on, and a variable has a value.
    let is_function = head.last().is_some_and(|last| last.is_any(&[")", "const", "noexcept"]))
        && !head.iter().any(|token| token.is("["));
    is_function && head.windows(4).any(is_space) && !head.iter().any(|token| token.is_any(&FOR_THE_HOST))
}

/// Each function that only the device has: the inside of its body, and the words of all of it.
fn device_functions(text: &[u8], wanted: impl Fn(&Range<usize>) -> bool) -> Vec<(Range<usize>, HashSet<&[u8]>)> {
    let (mut found, mut head) = (Vec::new(), Vec::new());
    let mut rest = tokens(text).filter(|token| !matches!(token.kind, Kind::Directive | Kind::Comment));
    while let Some(token) = rest.next() {
        if token.is("{") && is_for_device_alone(&head) {
            let mut depth = 1;
            head.extend(rest.by_ref().take_while(|inner| {
                depth += inner.nesting();
                depth > 0
            }));
            let body = token.end()..head.last().map_or(0, Token::end);
            found.extend(wanted(&body).then(|| (body, head.iter().map(|token| token.text).collect())));
        }
        if token.is_any(&["{", "}", ";"]) { head.clear() } else { head.push(token) }
    }
    found
}

/// The lines of `new` that differ from those of `old`, if `cudafe++` would pass over all of the edit.
pub fn edited_device_lines<'a>(old: &[u8], new: &'a [u8]) -> Option<Vec<&'a [u8]>> {
    if lines(old).count() != lines(new).count() {
        return None;
    }
    let changed =
        Vec::from_iter(lines(old).zip(lines(new)).filter(|(before, after)| old[before.clone()] != new[after.clone()]));
    let functions =
        device_functions(old, |body| changed.iter().any(|(line, _)| line.start < body.end && body.start < line.end));
    for (before, after) in changed.iter().cloned() {
        let (was, is) = (Vec::from_iter(tokens(&old[before.clone()])), Vec::from_iter(tokens(&new[after])));
        let same = |(one, other): &(&Token, &Token)| one.text == other.text;
        let start = was.iter().zip(&is).take_while(same).count();
        let end = was[start..].iter().rev().zip(is[start..].iter().rev()).take_while(same).count();
        // The token before the edit may be the body's own brace.
        let from = before.start + was.get(start.wrapping_sub(1)).map_or(0, Token::end);
        let to = before.start + was[..was.len() - end].last().map_or(0, Token::end);
        let (_, words) = functions.iter().find(|(body, _)| body.start <= from && to <= body.end && from <= body.end)?;
        let is_plain = |token: &Token| match token.kind {
            Kind::Word => token.text[0].is_ascii_digit() || words.contains(token.text),
            Kind::Symbol => !token.is_any(&["{", "}", "#", "\\"]),
            Kind::Literal | Kind::Comment | Kind::Directive => false,
        };
        if !was[start..was.len() - end].iter().chain(&is[start..is.len() - end]).all(is_plain) {
            return None;
        }
    }
    Some(changed.into_iter().map(|(_, after)| &new[after]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "template <int N> D int helper(int a, int b) {\nif (a) { return 11; }\nreturn 12;\n} int after = 13;\n\
        H D int both() { return 21; }\nconstexpr D int known() { return 22; }\nD auto deduced() { return 23; }\n\
        D int table[] = {24};\nvoid host() { run([] D () { return 25; }); }\nstruct S { G void k(int *x) const { *x = 14; } };";

    fn is_passed_over(old: &str, new: &str) -> bool {
        assert!(TEXT.contains(old), "{old}");
        let spelt = |text: &str| {
            let spaces = [("D ", "device"), ("H ", "host"), ("G ", "global")];
            spaces.iter().fold(text.to_owned(), |text, (short, space)| {
                text.replace(short, &format!("__attribute__(({space})) "))
            })
        };
        edited_device_lines(spelt(TEXT).as_bytes(), spelt(&TEXT.replace(old, new)).as_bytes())
            .is_some_and(|lines| lines.len() == 1)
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
