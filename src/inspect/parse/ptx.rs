//! PTX, as far as its target and its functions go.

use std::io;

use super::model::{Contents, Form, Function, Image, PARTIAL_MARK};
use super::span::{Span, damaged, text};

/// A function takes ten times the memory of its shortest text.
const MOST_FUNCTIONS: usize = 1_000_000;
/// Labels that carry their function's place in the module, which changes when another function is added.
const NUMBERED: [&str; 3] = ["$L__BB", "__local_depot", "callseq "];

/// Reads `90a` from the start of `text`.
pub fn architecture(text: &[u8]) -> Option<(u32, Option<char>)> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    Some((
        str::from_utf8(&text[..digits]).ok()?.parse().ok()?,
        text.get(digits).map(|byte| *byte as char).filter(|letter| "af".contains(*letter)),
    ))
}

/// A PTX file, and whether it is partial. `None` if it is no PTX.
pub fn image(span: Span) -> io::Result<Option<(Image, bool)>> {
    let head = text(&span.head(1 << 16)?);
    let directive =
        |name: &str| head.lines().find_map(|line| line.trim_start().strip_prefix(name)?.split_whitespace().next());
    let read = || {
        let (number, suffix) = architecture(directive(".target")?.strip_prefix("sm_")?.as_bytes())?;
        let (major, minor) = directive(".version")?.split_once('.')?;
        let version = (major.parse().ok()?, minor.parse().ok()?);
        Some(Image { form: Form::Ptx, number, suffix, offset: span.start, size: span.length, packing: None, version })
    };
    Ok(read().map(|image| (image, head.contains(PARTIAL_MARK))))
}

/// The name that a line declares, and whether it is a kernel's.
fn declared(line: &str) -> Option<(&str, bool)> {
    let (rest, is_kernel) = match line.split_once(".entry") {
        Some((_, rest)) => (rest, true),
        None => (line.split_once(".func")?.1, false),
    };
    // A device function's result comes before its name.
    let rest = rest.trim_start();
    let rest = if rest.starts_with('(') { rest.split_once(')')?.1.trim_start() } else { rest };
    let name = rest.split(|c: char| c.is_whitespace() || "(;{".contains(c)).next()?;
    (line.starts_with('.') && !name.is_empty()).then_some((name, is_kernel))
}

fn hash_line(line: &str, hasher: &mut blake3::Hasher) {
    let mut rest = line;
    for start in NUMBERED {
        if let Some((before, after)) = rest.split_once(start) {
            hasher.update(before.as_bytes());
            rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
        }
    }
    hasher.update(rest.as_bytes()).update(b"\n");
}

pub fn contents(bytes: &[u8]) -> io::Result<Contents> {
    let module = String::from_utf8_lossy(bytes);
    let mut contents = Contents::default();
    let mut open: Option<(&str, bool)> = None;
    let (mut hasher, mut depth) = (blake3::Hasher::new(), 0usize);
    for line in module.lines().map(|line| line.split("//").next().unwrap_or_default().trim()) {
        if depth == 0
            && let Some(function) = declared(line)
        {
            open = Some(function);
            hasher.reset();
        }
        let Some((name, is_kernel)) = open else {
            contents.has_variables |= line.split_whitespace().any(|word| word == ".global" || word == ".const");
            continue;
        };
        if !line.is_empty() && line.split_whitespace().next() != Some(".loc") {
            hash_line(line, &mut hasher);
        }
        depth = (depth + line.matches('{').count()).saturating_sub(line.matches('}').count());
        if depth == 0 && line.ends_with('}') {
            if contents.functions.len() == MOST_FUNCTIONS {
                return Err(damaged("its PTX has a million functions"));
            }
            let code = hasher.finalize();
            contents.functions.push(Function { name: name.to_owned(), is_kernel, figures: None, code });
        }
        if depth == 0 && line.ends_with(['}', ';']) && !line.starts_with(".pragma") {
            open = None;
        }
    }
    Ok(contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_keeps_its_code_when_it_moves() {
        let kernel = |place: u32, value: u32| {
            format!(
                ".visible .entry k(\n.param .u64 p\n)\n.maxntid 32, 1, 1\n{{\n.loc 1 {place} 0\n\
                 {{ // callseq {place}\nmov.u32 %r1, {value};\n}}\n$L__BB{place}_1:\nret;\n}}\n"
            )
        };
        let others =
            ".extern .func (.param .b32 r) vprintf\n(\n.param .b64 a\n)\n;\n.func (.param .b32 r) f()\n{\nret;\n}\n";
        let [first, moved, edited] = [kernel(0, 1), others.to_owned() + &kernel(12, 1), kernel(0, 2)]
            .map(|text| contents(text.as_bytes()).unwrap());
        let names: Vec<_> = moved.functions.iter().map(|one| (one.name.as_str(), one.is_kernel)).collect();
        assert_eq!(names, [("f", false), ("k", true)]);
        assert_eq!(first.functions[0].code, moved.functions[1].code);
        assert_ne!(first.functions[0].code, edited.functions[0].code);
        assert!(!moved.has_variables && contents(b".visible .global .u32 counter;").unwrap().has_variables);
    }
}
