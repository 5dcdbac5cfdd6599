//! In this folder, `cargo run --release --example inspect -- CORPUS -max_total_time=600`, with some objects,
//! archives, fatbins and cubins in CORPUS to start from.
#![no_main]

#[path = "../src/inspect/parse.rs"]
#[allow(dead_code)]
mod parse;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = parse::units(&bytes, bytes.len() as u64, "");
});
