//! The file formats. A file is read in parts, so memory stays small for a library of gigabytes.
//!
//! This directory uses nothing else of the crate, so that `fuzz/` can build it alone.

mod contents;
mod cubin;
mod dynamic;
mod embedded;
mod fatbin;
mod host;
mod model;
mod ptx;
mod span;
#[cfg(test)]
mod tests;
mod units;
mod windows;

pub use contents::Unpacker;
pub use dynamic::Dynamic;
pub use embedded::embedded_code;
pub use host::FATBIN_SECTIONS;
pub use model::{Compression, Contents, Fatbin, Figures, Form, Image, PARTIAL_MARK, Packing, Unit};
pub use span::ByteSource;
pub use units::{Archive, HEAD, is_binary, units};
