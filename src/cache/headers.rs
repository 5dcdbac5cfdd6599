//! Recognises NVIDIA's headers in what is about to be pushed, whatever flag or command put them there.

use std::io::Write;

use memchr::memmem;

/// Any of these gives a text away.
const SIGNS: [&str; 11] = [
    // The preprocessor's output, of whatever headers.
    "\n# 0 \"<built-in>\"",
    "\n# 1 \"<built-in>\"",
    // That of `-dM`.
    "#define __DRIVER_TYPES_H__",
    "#define __cuda_cuda_h__",
    "#define __HOST_DEFINES_H__",
    // The notices of the headers themselves.
    "NOTICE TO LICENSEE",
    "source code is subject to NVIDIA ownership rights",
    "NVIDIA_COPYRIGHT_BEGIN",
    "and its licensors retain all intellectual property",
    "affiliates and licensors retain all intellectual",
    "LicenseRef-NvidiaProprietary",
];
/// With `-P` only declarations are left. Nearly every header of NVIDIA's includes one that defines one of these.
const ENUMERATORS: [&str; 4] = [
    "cudaErrorMissingConfiguration",
    "CUDA_ERROR_DEINITIALIZED",
    "NVRTC_ERROR_OUT_OF_MEMORY",
    "NVML_ERROR_UNINITIALIZED",
];
/// The start of gcc's precompiled headers.
const PRECOMPILED: &[u8] = b"gpch";
/// No sign is longer, with the spaces that align an enumerator's value.
const LONGEST: usize = 256;

fn defines(text: &[u8], name: &str) -> bool {
    let is_given_a_value = |rest: &[u8]| matches!(rest.trim_ascii_start(), [b'=', b' ' | b'0'..=b'9', ..]);
    memmem::find_iter(text, name).any(|at| is_given_a_value(&text[at + name.len()..]))
}

pub fn are_in(text: &[u8]) -> bool {
    SIGNS.iter().any(|sign| memmem::find(text, sign.as_bytes()).is_some())
        || ENUMERATORS.iter().any(|name| defines(text, name))
}

/// Takes a file in pieces.
#[derive(Default)]
pub struct Search {
    tail: Vec<u8>,
    is_past_start: bool,
    pub has_found: bool,
}

impl Write for Search {
    fn write(&mut self, piece: &[u8]) -> std::io::Result<usize> {
        self.tail.extend_from_slice(piece);
        self.has_found =
            self.has_found || are_in(&self.tail) || !self.is_past_start && self.tail.starts_with(PRECOMPILED);
        self.is_past_start |= self.tail.len() > LONGEST;
        self.tail.drain(..self.tail.len().saturating_sub(LONGEST));
        Ok(piece.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CASES: [(&str, bool); 7] = [
        ("# 0 \"k.cu\"\n# 0 \"<built-in>\"\n", true),
        ("enum cudaError {\n cudaErrorMissingConfiguration         =     52,", true),
        ("cudaErrorMissingConfiguration = 52, ", true),
        (" * NOTICE TO LICENSEE:\n", true),
        ("if (cudaErrorMissingConfiguration == e) return cudaErrorMissingConfiguration;", false),
        ("\0cudaErrorMissingConfiguration\0<built-in>\0gpch", false),
        ("#APP\n# 12 \"k.h\" 1\n", false),
    ];

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_sign_is_found_wherever_the_pieces_end(case in 0..CASES.len(), before in 0..700usize, piece in 1..400usize) {
            let (text, is_header) = CASES[case];
            let mut search = Search::default();
            for piece in format!("{}{text}{}", ".".repeat(before), ".".repeat(300)).as_bytes().chunks(piece) {
                search.write_all(piece).unwrap();
            }
            assert_eq!(search.has_found, is_header, "{text}");
        }
    }
}
