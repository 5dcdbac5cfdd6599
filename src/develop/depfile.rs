//! nvcc's `-MD`, which it makes from the line markers of the preprocessed text.

use std::collections::BTreeSet;

use super::call::{Depfile, Job};
use crate::base::Result;

/// A header's path, and whether it is a system header.
pub type Header = (Vec<u8>, bool);

/// The headers that a preprocessed file included.
pub fn headers(text: &[u8]) -> Vec<Header> {
    let marker = |line: &[u8]| {
        let line = line.strip_prefix(b"# ")?;
        let open = memchr::memchr(b'"', line)?;
        let close = memchr::memrchr(b'"', line)?;
        let mut quoted = line.get(open + 1..close)?.iter();
        let mut name = Vec::new();
        while let Some(byte) = quoted.next() {
            name.push(*if *byte == b'\\' { quoted.next()? } else { byte });
        }
        let flags = &line[close + 1..];
        (flags.starts_with(b" 1") && !name.starts_with(b"<")).then(|| (name, flags.contains(&b'3')))
    };
    text.split(|byte| *byte == b'\n').filter_map(marker).collect()
}

fn for_make(name: &[u8]) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b' ' | b'#' => vec![b'\\', *byte],
        b'$' => b"$$".to_vec(),
        _ => vec![*byte],
    };
    name.iter().flat_map(escape).collect()
}

impl Depfile {
    pub fn write(&self, job: &Job, headers: &[Header]) -> Result<()> {
        let listed = headers.iter().filter(|(_, is_system)| self.system || !is_system);
        let names: BTreeSet<Vec<u8>> = listed.map(|(name, _)| for_make(name)).collect();
        let target = self.target.clone().map_or_else(|| for_make(job.output.as_bytes()), String::into_bytes);
        let mut text = [&target[..], b" : ", &for_make(job.source.as_bytes())].concat();
        for name in &names {
            text.extend([b" \\\n    ", &name[..]].concat());
        }
        text.push(b'\n');
        if self.phony {
            for name in &names {
                text.extend([b"\n", &name[..], b":\n"].concat());
            }
        }
        let usual = || std::path::Path::new(&job.output).with_extension("d");
        Ok(fs_err::write(self.path.as_ref().map_or_else(usual, Into::into), text)?)
    }
}
