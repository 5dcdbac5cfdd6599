//! Signs of device code that a program hands to the driver itself, where nvcc's sections do not list it.

use std::io;

use memchr::memmem::find_iter;

use super::fatbin;
use super::model::Unit;
use super::ptx::architecture;
use super::span::{ByteSource, Span, number};
use super::units::{CUDA_MACHINE, ELF};

pub(super) const CHUNK: u64 = 1 << 20;
/// No sign is longer.
const OVERLAP: u64 = 64;
/// The starts of the functions that load or compile device code.
const LOADERS: [&str; 4] = ["cuModuleLoad", "cuLibraryLoad", "cudaLibraryLoad", "nvrtcCompileProgram"];

fn code_in(bytes: &[u8]) -> Option<&'static str> {
    let is_ptx = |at: usize| {
        let target = bytes[at + ".target".len()..].trim_ascii_start();
        target.strip_prefix(b"sm_").and_then(architecture).is_some()
    };
    if find_iter(bytes, &fatbin::MAGIC).any(|at| bytes[at + 4..].starts_with(&[1, 0, 16, 0])) {
        Some("it holds a fatbin as data")
    } else if find_iter(bytes, ELF).any(|at| number(&bytes[at..], 18, 2) == CUDA_MACHINE) {
        Some("it holds a cubin as data")
    } else if find_iter(bytes, ".target").any(is_ptx) {
        Some("it holds PTX as data")
    } else {
        None
    }
}

fn loader_in(names: &[u8]) -> Option<&'static str> {
    LOADERS.iter().any(|name| find_iter(names, name).next().is_some()).then_some("it loads device code at run time")
}

/// The first sign in a unit's data, or else among its symbols.
pub fn embedded_code(source: &dyn ByteSource, unit: &Unit) -> io::Result<Option<&'static str>> {
    let search = |ranges: &[(u64, u64)], sign: fn(&[u8]) -> Option<&'static str>| {
        for (start, length) in ranges {
            for at in (0..*length).step_by(CHUNK as usize) {
                if let Some(found) = sign(&Span::new(source, start + at, length - at).head(CHUNK + OVERLAP)?) {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    };
    match search(&unit.data, code_in)? {
        None => search(&unit.symbol_names, loader_in),
        found => Ok(found),
    }
}
