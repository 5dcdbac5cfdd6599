//! Finds what `__DATE__`, `__TIME__` and `__TIMESTAMP__` leave in preprocessed text.

use memchr::{memchr_iter, memmem};

pub const TIME_MACROS: [&str; 3] = ["__DATE__", "__TIME__", "__TIMESTAMP__"];
const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// In `form`, a 9 stands for any digit, and a 0 for a digit or a space.
fn starts_like(text: &[u8], form: &[u8]) -> bool {
    let fits = |(byte, wanted): (&u8, &u8)| match wanted {
        b'9' => byte.is_ascii_digit(),
        b'0' => byte.is_ascii_digit() || *byte == b' ',
        _ => byte == wanted,
    };
    text.len() >= form.len() && text.iter().zip(form).all(fits)
}

/// A `#pragma` keeps a macro's name, and the compiler expands it later.
pub fn holds_time(text: &[u8]) -> bool {
    let is_date = |month: &&str| memmem::find_iter(text, month).any(|at| starts_like(&text[at + 3..], b" 09 9999"));
    memchr_iter(b':', text).any(|at| at >= 2 && starts_like(&text[at - 2..], b"99:99:99"))
        || MONTHS.iter().any(is_date)
        || TIME_MACROS.iter().any(|name| memmem::find(text, name.as_bytes()).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_macros_value_is_found() {
        for text in ["\"Jan  1 2027\"", "\"\\\"Dec 31 1999\\\"\"", "\"01:06:40\"", "#pragma message __DATE__"] {
            assert!(holds_time(text.as_bytes()), "{text}");
        }
        for text in ["a ? 10:20", "\"Jan\", \"May 2027\"", "std::chrono::March", ":"] {
            assert!(!holds_time(text.as_bytes()), "{text}");
        }
    }
}
