//! A cubin: an ELF file with a section for each function's code, and its figures in `.nv.info`.

use std::collections::HashMap;
use std::io;

use memchr::memmem;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::model::{Contents, Figures, Form, Function, Image, PARTIAL_MARK};
use super::ptx::architecture;
use super::span::{Allowance, Span, damaged, number, text};

/// The layout that came with Blackwell, and that CUDA 13 gives every GPU.
const NEW_LAYOUT: u64 = 8;
/// The new layout keeps ptxas's version and command line here.
const TOOL_NOTE: &[u8] = b".note.nv.tkinfo";
/// In a symbol's `st_other`.
const IS_KERNEL: u8 = 0x10;

/// Attributes in `.nv.info`.
const FRAME_SIZE: u8 = 0x11;
const MIN_STACK_SIZE: u8 = 0x12;
const REGISTER_COUNT: u8 = 0x2f;
/// The format of an attribute whose value follows it. The others fit in its four bytes.
const SIZED_VALUE: u8 = 4;
const UNBOUNDED: u64 = u32::MAX as u64;

fn after<'a>(bytes: &'a [u8], word: &str) -> Option<&'a [u8]> {
    Some(&bytes[memmem::find(bytes, word.as_bytes())? + word.len()..])
}

/// A cubin that is a file of its own, and whether it is partial.
pub fn image(span: Span) -> io::Result<(Image, bool)> {
    let head = span.head(64)?;
    let (layout, flags) = (number(&head, 8, 1), number(&head, 48, 4) as u32);
    let (number, is_specific) =
        if layout >= NEW_LAYOUT { (flags >> 8 & 0xff, flags & 8 != 0) } else { (flags & 0xff, flags & 0x800 != 0) };
    let cache = ReadCache::new(span);
    let sections = FileHeader64::<LE>::parse(&cache).and_then(|header| header.sections(LE, &cache)).map_err(damaged)?;
    // The ELF flags cannot express the `f` suffix.
    let note = sections.section_by_name(LE, TOOL_NOTE).and_then(|(_, note)| note.data(LE, &cache).ok());
    let suffix = note.and_then(|note| architecture(after(note, "-arch sm_")?)?.1).or(is_specific.then_some('a'));
    let is_partial = sections.section_by_name(LE, format!(".text.{PARTIAL_MARK}").as_bytes()).is_some();
    let (offset, size, version) = (span.start, span.length, (1, layout as u32));
    Ok((Image { form: Form::Cubin, number, suffix, offset, size, packing: None, version }, is_partial))
}

fn toolkit(cubin: &[u8], note: Option<&[u8]>) -> Option<(u32, u32)> {
    if number(cubin, 8, 1) < NEW_LAYOUT {
        // `e_version` is 129 for CUDA 12.9.
        let version = number(cubin, 20, 4) as u32;
        return (version >= 10).then_some((version / 10, version % 10));
    }
    let release = text(after(note?, "release ")?.split(|byte| *byte == b',').next()?);
    let (major, minor) = release.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// The values of the attributes that are about one symbol, by attribute and symbol.
fn attributes(mut info: &[u8]) -> HashMap<(u8, u64), u64> {
    let mut found = HashMap::new();
    while let [format, attribute, low, high, rest @ ..] = info {
        let length = if *format == SIZED_VALUE { usize::from(u16::from_le_bytes([*low, *high])) } else { 0 };
        if length == 8 {
            found.insert((*attribute, number(rest, 0, 4)), number(rest, 4, 4));
        }
        info = rest.get(length..).unwrap_or_default();
    }
    found
}

#[derive(Default)]
struct Sections<'a> {
    info: &'a [u8],
    note: Option<&'a [u8]>,
    has_variables: bool,
    /// Each function's name, instructions and `sh_info`.
    code: Vec<(&'a [u8], &'a [u8], u32)>,
    /// By function.
    shared: HashMap<&'a [u8], u64>,
    constants: HashMap<&'a [u8], Vec<&'a [u8]>>,
}

impl<'a> Sections<'a> {
    fn add(&mut self, name: &'a [u8], data: &'a [u8], header: &elf::SectionHeader64<LE>) {
        if let Some(function) = name.strip_prefix(b".text.") {
            self.code.push((function, data, header.sh_info(LE)));
        } else if let Some(function) = name.strip_prefix(b".nv.shared.") {
            self.shared.insert(function, header.sh_size(LE));
        } else if let Some(function) = name.strip_prefix(b".nv.constant").and_then(|bank| after(bank, ".")) {
            self.constants.entry(function).or_default().push(data);
        } else if name == b".nv.info" {
            self.info = data;
        } else if name == TOOL_NOTE {
            self.note = Some(data);
        } else if name.starts_with(b".nv.global") || name == b".nv.constant3" {
            self.has_variables = true;
        }
    }
}

pub fn contents(cubin: &[u8]) -> io::Result<Contents> {
    let table = FileHeader64::<LE>::parse(cubin).and_then(|header| header.sections(LE, cubin)).map_err(damaged)?;
    // Blackwell's cubins list some of their data twice.
    let mut allowance = Allowance(4 * cubin.len() as u64);
    let mut sections = Sections::default();
    for header in table.iter() {
        let name = table.section_name(LE, header).map_err(damaged)?;
        // Before a device link, the sections of variables have NVIDIA's own types and no bytes.
        let is_stored = name.starts_with(b".text.") || name.starts_with(b".nv.constant") || name == b".nv.info";
        let data = if is_stored || name == TOOL_NOTE { header.data(LE, cubin).map_err(damaged)? } else { &[] };
        allowance.take((name.len() + data.len()) as u64)?;
        sections.add(name, data, header);
    }
    let symbols = table.symbols(LE, cubin, elf::SHT_SYMTAB).map_err(damaged)?;
    let attributes = attributes(sections.info);
    let mut functions = Vec::new();
    for (name, instructions, info) in sections.code {
        let index = u64::from(info & 0xff_ffff);
        let symbol = symbols.symbol(object::SymbolIndex(index as usize)).map_err(damaged)?;
        let attribute = |which: u8| attributes.get(&(which, index)).copied();
        // Only a device link adds up the frames of a kernel and of what it calls.
        let stack = attribute(MIN_STACK_SIZE).or(attribute(FRAME_SIZE)).unwrap_or(0);
        let constants = sections.constants.remove(name).unwrap_or_default();
        let figures = Figures {
            registers: attribute(REGISTER_COUNT).unwrap_or(u64::from(info >> 24)),
            stack: (stack != UNBOUNDED).then_some(stack),
            shared: sections.shared.get(name).copied().unwrap_or(0),
            constant: constants.iter().map(|bank| bank.len() as u64).sum(),
            size: instructions.len() as u64,
        };
        let mut hasher = blake3::Hasher::new();
        for part in [instructions].into_iter().chain(constants) {
            hasher.update(part);
        }
        let is_kernel = symbol.st_other().0 & IS_KERNEL != 0;
        functions.push(Function { name: text(name), is_kernel, figures: Some(figures), code: hasher.finalize() });
    }
    Ok(Contents { toolkit: toolkit(cubin, sections.note), functions, has_variables: sections.has_variables })
}
