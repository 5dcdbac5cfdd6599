//! A range of a file's bytes.

use std::io::{self, Read, Seek, SeekFrom};

pub trait ByteSource {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
}

impl ByteSource for &[u8] {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

pub fn damaged(why: impl ToString) -> io::Error {
    io::Error::other(format!("it is cut short or damaged ({})", why.to_string()))
}

/// A little-endian number of `width` bytes. Bytes past the end count as zero.
pub fn number(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes.iter().skip(at).take(width).rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Counts the bytes taken from a file, whose parts could otherwise overlap and be read over and over.
pub struct Allowance(pub u64);

impl Allowance {
    pub fn take(&mut self, length: u64) -> io::Result<()> {
        self.0 = self.0.checked_sub(length).ok_or_else(|| damaged("its parts overlap"))?;
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Span<'a> {
    source: &'a dyn ByteSource,
    pub start: u64,
    pub length: u64,
    position: u64,
}

impl Read for Span<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.length.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let count = self.source.read_at(&mut buffer[..room], self.start + self.position.min(self.length))?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Span<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(offset) => self.length.saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

impl<'a> Span<'a> {
    pub fn new(source: &'a dyn ByteSource, start: u64, length: u64) -> Self {
        Self { source, start, length, position: 0 }
    }

    pub fn part(self, offset: u64, length: u64) -> io::Result<Self> {
        if offset.checked_add(length).is_none_or(|end| end > self.length) {
            return Err(damaged("a part lies past its end"));
        }
        Ok(Self { start: self.start + offset, length, position: 0, ..self })
    }

    /// Its first bytes, up to `limit`.
    pub fn head(mut self, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; limit.min(self.length) as usize];
        self.read_exact(&mut bytes).map(|()| bytes)
    }
}
