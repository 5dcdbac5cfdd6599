//! In this folder, `cargo run --release --example join -- CORPUS -max_total_time=600`. Each file in CORPUS is PTX, a cubin,
//! or the length of a frame's cubin in four bytes, that cubin, and the cubin of one of its parts.
#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../src/compiler/text/cubin/mod.rs"]
mod cubin;
#[path = "../src/compiler/text/ptx"]
mod ptx {
    pub mod cut;
    mod module;
    mod numbers;
    mod positions;
}
#[path = "../src/compiler/text/whole.rs"]
mod whole;

use cubin::{Cubin, Lines, Messages, Moved, check_joins, join, retain_movable};

fn join_cubins(bytes: &[u8]) -> Option<()> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (frame, part) = rest.split_at_checked(u32::from_le_bytes(*length) as usize).unwrap_or((bytes, bytes));
    let (frame, part) = (Cubin::parse(frame).ok()?, Cubin::parse(part).ok()?);
    let _ = check_joins(&frame, &part, b"ret;");
    let lines = (0..3).flat_map(|file| (0..40).map(move |line| ((file, line), line * line))).collect();
    let (functions, files, names) = (vec![(0..999, 7)], [(1, 2), (2, 1)].into(), [(0, 200)].into());
    let _ = retain_movable(&part, &mut [(part.kernels[0], Moved { functions, files, lines, names })].into());
    // The frame's own stand-ins, and every other kernel from the part.
    let source = |kernel| if frame.kernels.contains(kernel) { &frame } else { &part };
    let lines = Lines { ptx: b"ret;", ..Lines::default() };
    let joined =
        join(&frame, &Vec::from_iter(part.kernels.iter().map(|kernel| (*kernel, source(kernel)))), &lines).ok()?;
    Cubin::parse(&joined).ok().map(drop)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    join_cubins(bytes);
    if let Ok(cut) = ptx::cut::Cut::new(bytes) {
        let all = cut.part(&(0..cut.kernels.len()).collect());
        assert!(cut.moved(0, &cut).is_some());
        assert!(cut.kernels.iter().all(|kernel| all.contains(&kernel.name)));
    }
    if let Some(messages) = str::from_utf8(bytes).ok().and_then(|text| Messages::parse(text).ok()) {
        let _ = messages.check_joins(&messages, &["k"]);
    }
});
