//! In this folder, `cargo run --release --example inspect -- CORPUS -max_total_time=600`, with some objects,
//! archives, fatbins, cubins and PTX in CORPUS to start from.
#![no_main]

#[path = "../src/inspect/parse/mod.rs"]
#[allow(dead_code, unused_imports)]
mod parse;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let length = bytes.len() as u64;
    let Ok(units) = parse::units(&bytes, length) else { return };
    let mut unpacker = parse::Unpacker::for_file_of(length);
    for image in units.iter().flat_map(|unit| &unit.fatbins).flat_map(|fatbin| &fatbin.images) {
        let _ = unpacker.contents(&bytes, image);
    }
});
