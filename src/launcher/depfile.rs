//! Writes depfiles: nvcc's, which it makes from the line markers of the preprocessed text, and any that a record holds.

use crate::base::unique;
use crate::compiler::nvcc::NvccDepfile;

/// A header's path, and whether it is a system header.
pub type Header = (Vec<u8>, bool);

/// The headers that a preprocessed file included.
pub fn headers(text: &[u8]) -> Vec<Header> {
    let marker = |start: usize| {
        let rest = &text[start + "\n# ".len()..];
        let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
        let (open, close) = (memchr::memchr(b'"', line)?, memchr::memrchr(b'"', line)?);
        let flags = Some(&line[close + 1..]).filter(|flags| flags.starts_with(b" 1"))?;
        let mut quoted = line.get(open + 1..close)?.iter();
        let mut name = Vec::new();
        while let Some(byte) = quoted.next() {
            name.push(*if *byte == b'\\' { quoted.next()? } else { byte });
        }
        (!name.starts_with(b"<")).then(|| (name, flags.contains(&b'3')))
    };
    memchr::memmem::find_iter(text, "\n# ").filter_map(marker).collect()
}

pub fn for_make(name: &[u8]) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b' ' | b'#' => vec![b'\\', *byte],
        b'$' => b"$$".to_vec(),
        _ => vec![*byte],
    };
    name.iter().flat_map(escape).collect()
}

/// All that follows the target.
pub fn nvccs_rules(asked: &NvccDepfile, source: &str, headers: &[Header]) -> Vec<u8> {
    let listed = headers.iter().filter(|(_, is_system)| asked.system || !is_system);
    let names: Vec<Vec<u8>> = unique(listed.map(|(name, _)| name)).into_iter().map(|name| for_make(name)).collect();
    let mut text = [b" : ", &for_make(source.as_bytes())[..]].concat();
    for name in &names {
        text.extend([b" \\\n    ", &name[..]].concat());
    }
    text.push(b'\n');
    if asked.phony {
        for name in &names {
            text.extend([b"\n", &name[..], b":\n"].concat());
        }
    }
    text
}

/// Adds a prerequisite to the first rule, and an empty rule that lets make do without it.
pub fn with_prerequisite(text: &[u8], path: &str) -> Vec<u8> {
    let end = memchr::memchr_iter(b'\n', text).find(|at| !text[..*at].ends_with(b"\\")).unwrap_or(text.len());
    let name = for_make(path.as_bytes());
    [&text[..end], b" \\\n ", &name, &text[end..], b"\n", &name, b":\n"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::includes::parse_depfile;

    #[test]
    fn an_added_prerequisite_joins_the_first_rule() {
        let text = with_prerequisite(b"k.o: k.c \\\n a.h\n\na.h:\n", "/a b/stamp");
        assert_eq!(parse_depfile(str::from_utf8(&text).unwrap()), ["k.c", "a.h", "/a b/stamp"]);
        assert!(text.ends_with(b"\na.h:\n\n/a\\ b/stamp:\n"));
    }
}
