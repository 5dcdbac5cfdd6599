//! Reads text files in the encodings that editors write.

use std::path::Path;
use std::sync::Arc;

use super::{Result, Text};

impl Text {
    /// Reads UTF-8, with or without a byte order mark, or UTF-16 with one.
    pub fn read(path: &Path, name: &str) -> Result<Arc<Self>> {
        let bytes = std::fs::read(path).map_err(|error| invalid!("cannot read {name}: {error}"))?;
        let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
            let units: Vec<u16> = rest.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
            String::from_utf16(&units).map_err(|_| invalid!("{name} is not valid UTF-16").help("save it as UTF-8"))
        };
        let body = match bytes.as_slice() {
            [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes)?,
            [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes)?,
            [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).map_err(|error| {
                let line = 1 + rest[..error.utf8_error().valid_up_to()].iter().filter(|b| **b == b'\n').count();
                invalid!("{name}:{line}: this line is not UTF-8").help("save the file as UTF-8")
            })?,
        };
        // Classic Mac OS files end their lines with a carriage return alone.
        Ok(Self::new(name, if body.contains('\n') { body } else { body.replace('\r', "\n") }))
    }
}
