//! Guesses where an edit lies. A wrong guess costs only time.

use super::lines::{CodeLine, code_lines};
use super::tokens::{Kind, Token, tokens};

/// Where the first changed line of `new` first differs. A change of digits alone may be that of `__LINE__` if lines moved.
fn first_change(old: &[u8], new: &[u8]) -> Option<usize> {
    let differ = |(before, after): &(CodeLine, CodeLine)| old[before.range.clone()] != new[after.range.clone()];
    let (before, after) = code_lines(old).into_iter().zip(code_lines(new)).find(differ)?;
    let (start, lines_moved) = (after.range.start, old[..before.range.start] != new[..after.range.start]);
    let (before, after) = (&old[before.range], &new[after.range]);
    let letters = |line: &[u8]| Vec::from_iter(line.iter().copied().filter(|byte| !byte.is_ascii_digit()));
    if lines_moved && letters(before) == letters(after) {
        return None;
    }
    Some(start + before.iter().zip(after).take_while(|(one, other)| one == other).count())
}

/// The name of a `__device__` or `__global__` function, from the tokens before its body.
fn device_function<'a>(head: &[Token<'a>]) -> Option<&'a [u8]> {
    head.windows(2).find(|two| two[0].is("(") && two[1].is_any(&["device", "global"]))?;
    let mut depth = 0;
    let name = head.windows(2).find(|two| {
        depth += two[0].nesting();
        depth == 0 && two[0].kind == Kind::Word && !two[0].is("__attribute__") && two[1].is("(")
    });
    name.map(|two| two[0].text)
}

/// The device function whose body holds the first difference between two preprocessed texts.
pub fn edited_device_function<'a>(old: &[u8], new: &'a [u8]) -> Option<&'a [u8]> {
    let (mut open, mut head) = (Vec::new(), Vec::new());
    for token in tokens(&new[..first_change(old, new)?]).filter(|token| token.kind != Kind::Directive) {
        match token.text {
            b"{" => open.push(device_function(&head)),
            b"}" => _ = open.pop(),
            b";" => {}
            _ => {
                head.push(token);
                continue;
            }
        }
        head.clear();
    }
    open.into_iter().flatten().next()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "namespace n {\ntemplate <int N> __attribute__((device)) int helper(int a) {\nif (a) {\nreturn 12;\n}\n}\n\
        int host() {\nreturn 34;\n}\n}";

    fn edited(old: &str, new: &str) -> Option<String> {
        let new = TEXT.replace(old, new);
        edited_device_function(TEXT.as_bytes(), new.as_bytes()).map(|name| String::from_utf8_lossy(name).into_owned())
    }

    #[test]
    fn only_an_edit_inside_a_device_function_names_it() {
        for (old, new) in [("12", "13"), ("return 12;", "a++;\nreturn 12;")] {
            assert_eq!(edited(old, new).as_deref(), Some("helper"), "{new}");
        }
        for (old, new) in
            [("34", "35"), ("template", "int more;\ntemplate"), ("return 12", "\nreturn 13"), ("12", "12")]
        {
            assert_eq!(edited(old, new), None, "{new}");
        }
    }
}
