//! Reads text files in the encodings that editors write.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use super::{Result, Text};

/// UTF-8, unless a byte order mark says UTF-16. What is neither becomes U+FFFD, and makes the flag true.
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    (text, is_damaged)
}

impl Text {
    pub fn read(path: &Path, name: &str) -> Result<Arc<Self>> {
        let bytes = std::fs::read(path).map_err(|error| invalid!("cannot read {name}: {error}"))?;
        let (body, is_damaged) = decode(&bytes);
        if is_damaged {
            let line =
                1 + body.chars().take_while(|c| *c != char::REPLACEMENT_CHARACTER).filter(|c| *c == '\n').count();
            return Err(invalid!("{name}:{line}: this line is not UTF-8").help("save the file as UTF-8"));
        }
        Ok(Self::new(name, body.into_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_chooses_the_encoding_and_damage_names_its_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            Text::read(file.path(), "t").map(|text| text.body.clone()).map_err(|error| error.to_string())
        };
        for bytes in [&b"\xc3\xa9\n"[..], b"\xef\xbb\xbf\xc3\xa9\n", b"\xff\xfe\xe9\0\n\0", b"\xfe\xff\0\xe9\0\n"] {
            assert_eq!(read(bytes).unwrap(), "é\n");
        }
        assert_eq!(read(b"a\ncaf\xe9\nb").unwrap_err(), "t:2: this line is not UTF-8");
    }
}
