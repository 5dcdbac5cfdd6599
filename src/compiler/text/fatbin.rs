//! The `.fatbin.c` file, which hands the fatbin to the host compiler as lines of `.quad`.

use memchr::memmem;

use super::tokens::line_length;

/// Where the assembler finds the fatbin instead.
const DATA: &str = "\".incbin \\\"tmp/device.fatbin\\\"\\n\"";

#[derive(Debug)]
pub struct FatbinSource {
    /// The file with neither the fatbin nor its length, and so the same for any device code.
    pub frame: Vec<u8>,
    pub fatbin_size: u64,
}

impl FatbinSource {
    pub const FATBIN: &str = "tmp/device.fatbin";

    /// `None` if it has another form than the one known.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (quad, array) = (b"\n\".quad ", "fatbinData[");
        let (first, last) = (memmem::find(text, quad)? + 1, memmem::rfind(text, quad)? + 1);
        let tail = str::from_utf8(&text[last + line_length(&text[last..])..]).ok()?;
        let (before, rest) = tail.split_once(array)?;
        let (length, after) = rest.split_once(']')?;
        let frame = [&text[..first], format!("{DATA}{before}{array}]{after}").as_bytes()].concat();
        Some(Self { frame, fatbin_size: length.parse::<u64>().ok()?.checked_mul(8)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(quads: &str, length: &str) -> Option<FatbinSource> {
        let text =
            format!("asm(\n\"fatbinData:\\n\"\n{quads}\".text\\n\");\nextern long fatbinData[{length}];\nint rest;");
        FatbinSource::parse(text.as_bytes())
    }

    #[test]
    fn the_frame_is_the_same_for_any_fatbin() {
        let (small, large) =
            (parse("\".quad 0x1\\n\"\n", "1").unwrap(), parse(&"\".quad 0x2,0x3\\n\"\n".repeat(3), "6").unwrap());
        assert_eq!((small.fatbin_size, large.fatbin_size, &small.frame), (8, 48, &large.frame));
        let frame = String::from_utf8(small.frame).unwrap();
        assert!(frame.contains(FatbinSource::FATBIN) && frame.ends_with("fatbinData[];\nint rest;"), "{frame}");
    }

    #[test]
    fn another_form_is_not_guessed_at() {
        assert!(parse("\".byte 1\\n\"\n", "1").is_none() && parse("\".quad 0x1\\n\"\n", "N").is_none());
    }
}
