//! In this folder, `cargo run --release --example trim -- CORPUS -max_total_time=600`. Each file in CORPUS is a header.
#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../src/compiler"]
mod compiler {
    pub mod text {
        mod markers;
        mod tokens;
        pub mod trim;
        mod whole;
    }
}

use compiler::text::trim::{Side, hold_for_source, read_layout, trim};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (library, own) = bytes.split_at(bytes.len() * 3 / 4);
    let text = [b"# 0 \"k.cu\"\n# 1 \"a.h\" 1 3\n", library, b"\n# 2 \"k.cu\" 2\n", own].concat();
    read_layout(&text, &[]);
    hold_for_source(&String::from_utf8_lossy(own), &text, &text);
    for side in [Side::Gcc, Side::Host, Side::Device] {
        assert!(!trim(&text, side, &[]).is_err_and(|why| why.0.contains("read back")));
    }
});
