//! What a step printed.

use std::io::{Read, Seek, SeekFrom};

use crate::base::{Result, ui};

/// Of a longer log, this much is kept from its start and as much from its end.
const KEPT: u64 = 1 << 20;

/// How gcc, binutils and NVIDIA's tools start to say that they, or a child, ran out of memory.
const OUT_OF_MEMORY: [&str; 7] = [
    "out of memory",
    "memory exhausted",
    "virtual memory exhausted",
    "Memory allocation failure",
    "Killed signal terminated program",
    "ld terminated with signal 9",
    "terminate called after throwing an instance of 'std::bad_alloc'",
];

pub fn read(mut log: impl Read + Seek, whole: bool) -> Result<String> {
    let (size, mut bytes) = (log.seek(SeekFrom::End(0))?, Vec::new());
    log.rewind()?;
    if size > 2 * KEPT && !whole {
        log.by_ref().take(KEPT).read_to_end(&mut bytes)?;
        bytes.extend(format!("\n[{} of output is left out here]\n", ui::size(size - 2 * KEPT)).bytes());
        log.seek(SeekFrom::Start(size - KEPT))?;
    }
    log.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether a tool says so itself. A diagnostic about the user's code, which may quote any words, names a line.
pub fn reports_out_of_memory(log: &str) -> bool {
    log.lines().any(|line| {
        let is_quote = line.starts_with(char::is_whitespace) || line.contains(" | ");
        let mut parts = line.split(": ");
        let has_line_number = |place: &str| {
            let place = place.trim_end_matches(')');
            let before = place.trim_end_matches(|c: char| c.is_ascii_digit());
            before.len() < place.len() && before.ends_with([':', '('])
        };
        if is_quote || parts.clone().next().is_some_and(has_line_number) {
            return false;
        }
        parts.any(|part| {
            OUT_OF_MEMORY.iter().any(|start| part.starts_with(start)) || part.contains("died due to signal 9")
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tools_own_words_count_as_out_of_memory() {
        for said in [
            "cc1plus: out of memory allocating 65536 bytes after a total of 1 bytes",
            "virtual memory exhausted: Cannot allocate memory",
            "x86_64-conda-linux-gnu-g++: fatal error: Killed signal terminated program cc1plus",
            "nvcc error   : 'cicc' died due to signal 9 (Kill signal)",
            "LLVM ERROR: out of memory",
            "ptxas fatal   : Memory allocation failure",
            "terminate called after throwing an instance of 'std::bad_alloc'",
            "collect2: fatal error: ld terminated with signal 9 [Killed]",
        ] {
            assert!(reports_out_of_memory(&format!("k.cu:1:2: warning: first\n{said}\n")), "{said}");
        }
        for said in [
            "    1 | puts(\"cuda: out of memory\")",
            "12345 | puts(\"cuda: out of memory\")",
            "  puts(\"cuda: out of memory\")",
            "k.c:1:2: error: #error out of memory",
            "k.cpp:3:1: error: static assertion failed: out of memory",
            "k.cu(3): error: #error directive: out of memory",
            "k.cpp:(.text+0x1): undefined reference to `std::bad_alloc::~bad_alloc()'",
        ] {
            assert!(!reports_out_of_memory(said), "{said}");
        }
    }

    #[test]
    fn a_long_log_keeps_both_ends() {
        let log = format!("first{}last", "x".repeat(5 << 20));
        let kept = read(std::io::Cursor::new(&log), false).unwrap();
        assert!(kept.starts_with("first") && kept.ends_with("last") && kept.contains("3.00 MiB of output is left out"));
        assert!(kept.len() < (2 << 20) + 100 && read(std::io::Cursor::new(&log), true).unwrap() == log);
    }
}
