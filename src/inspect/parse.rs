//! The file formats. Only headers are read, so memory stays small for a library of gigabytes.
//!
//! This file uses nothing else of the crate, so that `fuzz/` can build it alone.

use std::io::{self, Read, Seek, SeekFrom};

use object::Endianness;
use object::elf::{self, FileHeader64};
use object::read::archive::ArchiveFile;
use object::read::elf::{Dyn, FileHeader, SectionHeader};
use object::read::{ReadCache, ReadRef};

const FATBIN: [u8; 4] = 0xBA55_ED50u32.to_le_bytes();
/// Marks a build with `--kernels`: as the name of a kernel in its PTX and cubins, and in the headers of its fatbins.
pub const PARTIAL_MARK: &str = "__cudabuild_partial_build";
const CUDA_MACHINE: u64 = 190;
/// A cubin above this size is assumed to contain code, and is not parsed.
const LARGEST_EMPTY: u64 = 8192;

pub trait ByteSource {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
}

impl ByteSource for std::fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        std::os::unix::fs::FileExt::read_at(self, buffer, offset)
    }
}

impl ByteSource for &[u8] {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Cubin,
    Ptx,
    Lto,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub form: Form,
    pub number: u32,
    pub suffix: Option<char>,
    /// As stored, which may be compressed.
    pub size: u64,
    /// The ISA of PTX, or the ELF layout of a cubin.
    pub version: (u32, u32),
}

#[derive(Debug, Default)]
pub struct Fatbin {
    pub images: Vec<Image>,
    /// Relocatable device code (`-rdc`): the input of a device link, or left over from one.
    pub relocatable: bool,
    /// It has no kernel or variable, like the fatbin that nvcc adds to every program that it links.
    pub is_empty: bool,
    /// It was built with `--kernels`, so some of its kernels may only trap.
    pub is_partial: bool,
}

/// One file, or one member of an archive.
#[derive(Debug, Default)]
pub struct Unit {
    pub name: String,
    pub fatbins: Vec<Fatbin>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// The symbol versions that it needs, as in `GLIBC_2.17`.
    pub versions: Vec<String>,
    /// The JSON in its `.note.package`.
    pub note: Option<String>,
}

fn damaged(why: impl ToString) -> io::Error {
    io::Error::other(format!("it is cut short or damaged ({})", why.to_string()))
}

#[derive(Clone, Copy)]
struct Span<'a> {
    source: &'a dyn ByteSource,
    start: u64,
    length: u64,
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

impl Span<'_> {
    fn part(self, offset: u64, length: u64) -> io::Result<Self> {
        if offset.checked_add(length).is_none_or(|end| end > self.length) {
            return Err(damaged("a part lies past its end"));
        }
        Ok(Self { start: self.start + offset, length, position: 0, ..self })
    }

    /// Its first bytes, up to `limit`.
    fn head(mut self, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; limit.min(self.length) as usize];
        self.read_exact(&mut bytes).map(|()| bytes)
    }
}

fn number(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes.iter().skip(at).take(width).rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

fn find(bytes: &[u8], word: &str) -> Option<usize> {
    bytes.windows(word.len()).position(|window| window == word.as_bytes())
}

pub fn is_binary(head: &[u8]) -> bool {
    [&b"\x7fELF"[..], b"!<arch>\n", &FATBIN].iter().any(|magic| head.starts_with(magic))
}

pub fn units(source: &dyn ByteSource, length: u64, name: &str) -> io::Result<Vec<Unit>> {
    let span = Span { source, start: 0, length, position: 0 };
    if !span.head(8)?.starts_with(b"!<arch>\n") {
        return Ok(vec![unit(span, name.to_owned())?]);
    }
    let cache = ReadCache::new(span);
    let mut units = Vec::new();
    for member in ArchiveFile::parse(&cache).map_err(damaged)?.members() {
        let member = member.map_err(damaged)?;
        let (offset, length) = member.file_range();
        let part = span.part(offset, length)?;
        let own = String::from_utf8_lossy(member.name());
        if is_binary(&part.head(4)?) {
            units.push(unit(part, if name.is_empty() { own.into_owned() } else { format!("{name}({own})") })?);
        }
    }
    Ok(units)
}

fn unit(span: Span, name: String) -> io::Result<Unit> {
    let head = span.head(1 << 12)?;
    let mut unit = Unit { name, ..Unit::default() };
    let alone = |image, is_partial| vec![Fatbin { images: vec![image], is_partial, ..Fatbin::default() }];
    if head.starts_with(&FATBIN) {
        unit.fatbins = fatbins(span, false)?;
    } else if head.starts_with(b"\x7fELF") && number(&head, 18, 2) == CUDA_MACHINE {
        let (image, is_partial) = cubin(span, &head)?;
        unit.fatbins = alone(image, is_partial);
    } else if head.starts_with(b"\x7fELF") {
        host(span, &mut unit)?;
    } else {
        let foreign = || io::Error::other("it is not an ELF file, an archive, a fatbin, PTX or a wheel");
        let head = span.head(1 << 16)?;
        unit.fatbins = alone(ptx(&head, span.length).ok_or_else(foreign)?, find(&head, PARTIAL_MARK).is_some());
    }
    Ok(unit)
}

/// Reads `90a` from the start of `text`.
fn architecture(text: &[u8]) -> Option<(u32, Option<char>)> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    Some((
        str::from_utf8(&text[..digits]).ok()?.parse().ok()?,
        text.get(digits).map(|byte| *byte as char).filter(|letter| "af".contains(*letter)),
    ))
}

fn ptx(head: &[u8], size: u64) -> Option<Image> {
    let text = String::from_utf8_lossy(head);
    let directive =
        |name: &str| text.lines().find_map(|line| line.trim_start().strip_prefix(name)?.split_whitespace().next());
    let (number, suffix) = architecture(directive(".target")?.strip_prefix("sm_")?.as_bytes())?;
    let (major, minor) = directive(".version")?.split_once('.')?;
    Some(Image { form: Form::Ptx, number, suffix, size, version: (major.parse().ok()?, minor.parse().ok()?) })
}

/// Also tells whether it is partial.
fn cubin(span: Span, head: &[u8]) -> io::Result<(Image, bool)> {
    let layout = number(head, 8, 1) as u32;
    let flags = number(head, 48, 4) as u32;
    let (number, is_specific) =
        if layout >= 8 { (flags >> 8 & 0xff, flags & 8 != 0) } else { (flags & 0xff, flags & 0x800 != 0) };
    let cache = ReadCache::new(span);
    let header = FileHeader64::<Endianness>::parse(&cache).map_err(damaged)?;
    let endian = header.endian().map_err(damaged)?;
    // The ELF flags cannot express the `f` suffix, but newer cubins keep ptxas's command line in a note.
    let sections = header.sections(endian, &cache).map_err(damaged)?;
    let note =
        sections.section_by_name(endian, b".note.nv.tkinfo").and_then(|(_, note)| note.data(endian, &cache).ok());
    let suffix =
        note.and_then(|note| architecture(&note[find(note, "-arch sm_")? + 9..])?.1).or(is_specific.then_some('a'));
    let is_partial = sections.section_by_name(endian, format!(".text.{PARTIAL_MARK}").as_bytes()).is_some();
    Ok((Image { form: Form::Cubin, number, suffix, size: span.length, version: (1, layout) }, is_partial))
}

/// Whether a small cubin has neither code nor data.
fn is_blank(entry: &[u8], payload: Span) -> io::Result<bool> {
    let flags = number(entry, 40, 8);
    let packed = number(entry, 16, 4);
    let unpacked = number(entry, 56, 8);
    if payload.length > LARGEST_EMPTY || unpacked > LARGEST_EMPTY {
        return Ok(false);
    }
    let bytes = match flags & 0xa000 {
        0 => Some(payload.head(LARGEST_EMPTY)?),
        0x8000 => zstd::bulk::decompress(&payload.head(packed)?, unpacked as usize).ok(),
        _ => lz4_flex::block::decompress(&payload.head(packed)?, unpacked as usize).ok(),
    };
    Ok(bytes.is_some_and(|bytes| {
        [".text.", ".nv.global", ".nv.constant3"].iter().all(|section| find(&bytes, section).is_none())
    }))
}

fn fatbins(span: Span, relocatable: bool) -> io::Result<Vec<Fatbin>> {
    let mut all = Vec::new();
    let mut at = 0;
    while at < span.length {
        let header = span.part(at, span.length - at)?.head(256)?;
        if !header.starts_with(&FATBIN) {
            // The linker pads between them.
            at += header.iter().position(|byte| *byte != 0).unwrap_or(header.len()).max(usize::from(header[0] == 0))
                as u64;
            if header[0] == 0 { continue } else { return Err(damaged("a fatbin has no magic number")) }
        }
        let start = at + number(&header, 6, 2).max(16);
        let entries = span.part(start, number(&header, 8, 8))?;
        let mut fatbin = Fatbin { relocatable, is_empty: true, ..Fatbin::default() };
        let mut offset = 0;
        while offset < entries.length {
            let entry = entries.part(offset, 64)?.head(64)?;
            let payload = entries.part(offset + number(&entry, 4, 4).max(64), number(&entry, 8, 8))?;
            let header = entries.part(offset, number(&entry, 4, 4))?.head(1 << 13)?;
            fatbin.is_partial |= find(&header, PARTIAL_MARK).is_some();
            offset = payload.start + payload.length - entries.start;
            let form = match number(&entry, 0, 2) {
                1 | 64 => Form::Ptx,
                2 | 16 => Form::Cubin,
                8 => Form::Lto,
                _ => continue,
            };
            let flags = number(&entry, 40, 8);
            let suffix = [(0x10_0000, 'a'), (0x20_0000, 'f')]
                .into_iter()
                .find(|(bit, _)| flags & bit != 0)
                .map(|(_, letter)| letter);
            let version = (number(&entry, 26, 2) as u32, number(&entry, 24, 2) as u32);
            fatbin.is_empty = fatbin.is_empty && form == Form::Cubin && is_blank(&entry, payload)?;
            fatbin.images.push(Image {
                form,
                number: number(&entry, 28, 4) as u32,
                suffix,
                size: payload.length,
                version,
            });
        }
        all.push(fatbin);
        at = start + entries.length;
    }
    Ok(all)
}

fn host(span: Span, unit: &mut Unit) -> io::Result<()> {
    let cache = ReadCache::new(span);
    let header = FileHeader64::<Endianness>::parse(&cache).map_err(|_| damaged("it has no 64-bit ELF header"))?;
    let endian = header.endian().map_err(damaged)?;
    let sections = header.sections(endian, &cache).map_err(damaged)?;
    // Overlapping sections could otherwise make the same bytes be read many times.
    let mut unread = span.length;
    for section in sections.iter() {
        let name = sections.section_name(endian, section).unwrap_or_default();
        let Some((offset, length)) = section.file_range(endian) else { continue };
        if matches!(name, b".nv_fatbin" | b"__nv_relfatbin") {
            unread = unread.checked_sub(length).ok_or_else(|| damaged("its sections overlap"))?;
            unit.fatbins.extend(fatbins(span.part(offset, length)?, name != b".nv_fatbin")?);
        } else if name == b".note.package" && unit.note.is_none() {
            let note = span.part(offset, length)?.head(1 << 12)?;
            unit.note =
                find(&note, "{").map(|at| String::from_utf8_lossy(&note[at..]).trim_end_matches('\0').to_owned());
        }
    }
    links(&sections, endian, &cache, unit).map_err(damaged)
}

fn links<'a, R: ReadRef<'a>>(
    sections: &object::read::elf::SectionTable<'a, FileHeader64<Endianness>, R>,
    endian: Endianness,
    data: R,
    unit: &mut Unit,
) -> object::read::Result<()> {
    const MOST: usize = 1024;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if let Some((entries, strings)) = sections
        .iter()
        .find(|section| section.sh_type(endian) == elf::SHT_DYNAMIC)
        .map_or(Ok(None), |section| section.dynamic(endian, data))?
    {
        let strings = sections.strings(endian, data, strings)?;
        for entry in entries.iter().take(MOST) {
            match entry.d_tag(endian) {
                elf::DT_NEEDED => unit.needed.push(text(entry.string(endian, strings)?)),
                elf::DT_RPATH => unit.rpath = Some(text(entry.string(endian, strings)?)),
                elf::DT_RUNPATH => unit.runpath = Some(text(entry.string(endian, strings)?)),
                _ => {}
            }
        }
    }
    if let Some((mut needs, strings)) = sections.gnu_verneed(endian, data)? {
        let strings = sections.strings(endian, data, strings)?;
        for _ in 0..MOST {
            let Some((_, mut versions)) = needs.next()? else { break };
            while let Some(version) = versions.next()?
                && unit.versions.len() < MOST
            {
                unit.versions.push(text(version.name(endian, strings)?));
            }
        }
    }
    Ok(())
}
