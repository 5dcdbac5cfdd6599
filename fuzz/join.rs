//! In this folder, `cargo run --release --example join -- CORPUS -max_total_time=600`. Each file in CORPUS is PTX, a cubin,
//! or the length of a frame's cubin in four bytes, that cubin, and the cubin of one of its parts.
#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../src/code/cubin/mod.rs"]
mod cubin;
#[path = "../src/code/ptx"]
mod ptx {
    pub mod cut;
    mod module;
    mod numbers;
}
#[path = "../src/code/whole.rs"]
mod whole;

use cubin::{Cubin, Messages, check_joins, join};

fn join_cubins(bytes: &[u8]) -> Option<()> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (frame, part) = rest.split_at_checked(u32::from_le_bytes(*length) as usize).unwrap_or((bytes, bytes));
    let (frame, part) = (Cubin::parse(frame).ok()?, Cubin::parse(part).ok()?);
    let _ = check_joins(&frame, &part);
    // The frame's own stand-ins, and every other kernel from the part.
    let source = |kernel| if frame.kernels.contains(kernel) { &frame } else { &part };
    let joined = join(&frame, &Vec::from_iter(part.kernels.iter().map(|kernel| (*kernel, source(kernel))))).ok()?;
    Cubin::parse(&joined).ok().map(drop)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    join_cubins(bytes);
    if let Ok(cut) = ptx::cut::Cut::new(bytes) {
        let all = cut.part(&(0..cut.kernels.len()).collect());
        assert!(cut.kernels.iter().all(|kernel| all.contains(&kernel.name)));
    }
    if let Some(messages) = str::from_utf8(bytes).ok().and_then(|text| Messages::parse(text).ok()) {
        let _ = messages.check_joins(&messages, &["k"]);
    }
});
