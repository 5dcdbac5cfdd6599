//! Decompresses images, within limits that a decompression bomb exceeds and real files do not.

use std::io;

use super::model::{Compression, Contents, Form, Image};
use super::span::{ByteSource, Span, damaged};
use super::{cubin, ptx};

/// NCCL's largest cubin is 160 MB.
const LARGEST_IMAGE: u64 = 1 << 30;
/// The code of PyTorch and of NVIDIA's libraries unpacks to at most 13 times the size of its wheel.
const EXPANSION: u64 = 100;
/// For a small file of very repetitive code: one of PyTorch's cubins unpacks to 200 times its size.
const SLACK: u64 = 256 << 20;

/// Serves one file and everything that is packed inside it.
pub struct Unpacker {
    limit: u64,
    unpacked: u64,
}

impl Unpacker {
    pub fn for_file_of(length: u64) -> Self {
        Self { limit: length.saturating_mul(EXPANSION).saturating_add(SLACK), unpacked: 0 }
    }

    /// Call it before unpacking `length` bytes.
    pub fn reserve(&mut self, length: u64) -> io::Result<()> {
        self.unpacked = self.with(length)?;
        Ok(())
    }

    /// Fails at once if these images together would go above the limit.
    pub fn check<'a>(&self, images: impl Iterator<Item = &'a Image>) -> io::Result<()> {
        let sizes = images.filter_map(|image| image.packing).map(|packing| packing.unpacked);
        self.with(sizes.fold(0, u64::saturating_add)).map(drop)
    }

    fn with(&self, more: u64) -> io::Result<u64> {
        let total = self.unpacked.saturating_add(more);
        if total > self.limit { Err(bomb(total, self.limit)) } else { Ok(total) }
    }

    fn bytes(&mut self, source: &dyn ByteSource, image: &Image) -> io::Result<Vec<u8>> {
        let stored = Span::new(source, image.offset, image.size);
        let Some(packing) = image.packing else { return stored.head(image.size) };
        if packing.unpacked > LARGEST_IMAGE {
            return Err(bomb(packing.unpacked, LARGEST_IMAGE));
        }
        self.reserve(packing.unpacked)?;
        let (packed, length) = (stored.head(packing.packed)?, packing.unpacked as usize);
        match packing.compression {
            Compression::Zstd => zstd::bulk::decompress(&packed, length).map_err(damaged),
            Compression::Lz4 => lz4_flex::block::decompress(&packed, length).map_err(damaged),
        }
    }

    /// `None` unless it is a cubin or PTX.
    pub fn contents(&mut self, source: &dyn ByteSource, image: &Image) -> io::Result<Option<Contents>> {
        match image.form {
            Form::Cubin => cubin::contents(&self.bytes(source, image)?).map(Some),
            Form::Ptx => ptx::contents(&self.bytes(source, image)?).map(Some),
            Form::Lto | Form::Unknown(_) => Ok(None),
        }
    }
}

fn bomb(length: u64, limit: u64) -> io::Error {
    let (length, limit) = (length >> 20, limit >> 20);
    io::Error::other(format!(
        "it would unpack to {length} MiB or more, above the limit of {limit} MiB, so it is damaged or a decompression bomb"
    ))
}
