//! The preprocessed text of a CUDA source's host compile, and the assembly that gcc makes of it.

use memchr::memmem;

use super::lines::{POSITION_WORDS, Sightings, code_lines};
use super::markers::marker_flags;
use super::names::{Renumbering, STARTS, Spelt, has_made_up_name};
use super::tokens::{line_length, tokens};
use crate::base::{Digest, replaced};

/// Stands in for the main file's name, which holds an architecture and which gcc writes into symbols.
const NAME: &str = "CUDABUILD_HOST_FILE";

pub struct HostText {
    pub text: Vec<u8>,
    /// Of its code, without positions or the numbers of made-up names. `None` if the code may ask for its position.
    pub code: Option<Digest>,
}

fn code_digest(text: &[u8]) -> Digest {
    let (mut code, mut numbers) = (Vec::with_capacity(text.len()), Renumbering::default());
    let (mut made_up, mut spelt) = (Sightings::new(text, &STARTS), Spelt::default());
    for line in code_lines(text) {
        let (whole, mut at) = (&text[line.range.clone()], 0);
        code.push(u8::from(line.is_system));
        if made_up.within(&line.range) {
            let line = Vec::from_iter(tokens(whole));
            for (place, token) in line.iter().enumerate() {
                code.extend_from_slice(&whole[at..token.start]);
                match spelt.keeps(&line, place) {
                    true => code.extend_from_slice(token.text),
                    false => numbers.write(token.text, &mut code),
                }
                at = token.end();
            }
        }
        code.extend_from_slice(&whole[at..]);
        code.push(b'\n');
    }
    Digest::of(code)
}

impl HostText {
    /// `None` unless it starts with a line marker, from which gcc takes the main file's name, and leaves `NAME` to that.
    pub fn new(preprocessed: &[u8]) -> Option<Self> {
        let (first, rest) = preprocessed.split_at(line_length(preprocessed));
        marker_flags(first).filter(|_| memmem::find(rest, NAME.as_bytes()).is_none())?;
        let asks_for_position = POSITION_WORDS.iter().any(|word| memmem::find(rest, word.as_bytes()).is_some());
        Some(Self {
            text: [format!("# 0 \"{NAME}\"").as_bytes(), rest].concat(),
            code: (!asks_for_position).then(|| code_digest(rest)),
        })
    }

    /// Whether this assembly serves all text with the same `code`.
    pub fn is_general(assembly: &[u8]) -> bool {
        !has_made_up_name(assembly)
    }
}

/// Gives the main file its name back. `None` if the assembler would read any file but the fatbin.
pub fn finish_assembly(assembly: &[u8], file_name: &str) -> Option<Vec<u8>> {
    let lower = assembly.to_ascii_lowercase();
    let count = |directive: &str| memmem::find_iter(&lower, directive).count();
    if count(".incbin") != 1 || count(".include") != 0 {
        return None;
    }
    let quoted = replaced(assembly, &format!("\"{NAME}\""), format!("\"{file_name}\"").as_bytes());
    Some(replaced(&quoted, NAME, file_name.replace('-', "_").as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(text: &str) -> Option<Digest> {
        HostText::new(format!("# 0 \"k.cpp\"\n{text}").as_bytes()).unwrap().code
    }

    #[test]
    fn positions_and_made_up_numbers_do_not_count() {
        let first = code("# 3 \"k.cu\"\nint __T3; int __T4; f(__T3, \"__T3\");");
        assert_eq!(first, code("# 9 \"j.cu\"\n\n int __T8; int __T19; f(__T8, \"__T3\");"));
        assert_ne!(first, code("int __T3; int __T4; f(__T4, \"__T3\");"));
        assert_ne!(first, code("int __T8; int __T4; f(__T8, \"__T8\");"));
        assert_ne!(first, code("# 3 \"k.cu\" 3\nint __T3; int __T4; f(__T3, \"__T3\");"));
        assert_eq!(code("# 3 \"v\" 3\nint f(int = __builtin_LINE());"), None);
        assert!(HostText::is_general(b"__TMC_END__:") && !HostText::is_general(b"_ZZ1fvE4__T3:"));
    }

    #[test]
    fn a_name_that_code_can_read_keeps_its_spelling() {
        for text in ["int __T9() {}", "struct __T9;", "class __T9 {};", "enum { a, __T9 };", "namespace __T9 {}"] {
            assert_ne!(code(text), code(&text.replace('9', "10")), "{text}");
        }
        let made_up = "namespace __T9 = a; template <class __C9> void f(int &__T91);";
        assert_eq!(code(made_up), code(&made_up.replace('9', "10")));
        assert!(HostText::new(format!("# 0 \"k.cpp\"\nputs(\"{NAME}\");").as_bytes()).is_none());
    }

    #[test]
    fn assembly_gets_its_name_unless_it_reads_other_files() {
        let assembly = format!(".file \"{NAME}\"\n.incbin \"f\"\n_GLOBAL__sub_I_{NAME}:");
        let finished = finish_assembly(assembly.as_bytes(), "a-b.cpp").unwrap();
        assert_eq!(finished, b".file \"a-b.cpp\"\n.incbin \"f\"\n_GLOBAL__sub_I_a_b.cpp:");
        for more in [".INCBIN \"g\"", ".include \"g\""] {
            assert_eq!(finish_assembly(format!("{assembly}\n{more}").as_bytes(), "k.cpp"), None);
        }
    }
}
