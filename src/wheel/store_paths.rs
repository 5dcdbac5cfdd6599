//! Finds a path of the store where a program could use it. In device code it only names a source, as with `-lineinfo`.

use std::ops::Range;

use memchr::{memmem, memrchr};
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as LE, Object, ObjectSection};

const FATBIN: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const EM_CUDA: u16 = 190;

fn device_code(bytes: &[u8]) -> Vec<Range<u64>> {
    let elf = ElfFile64::<LE>::parse(bytes).ok();
    if bytes.starts_with(&FATBIN) || elf.as_ref().is_some_and(|elf| elf.elf_header().e_machine(LE).0 == EM_CUDA) {
        return Vec::from([0..u64::MAX; 1]);
    }
    let sections = elf.iter().flat_map(|elf| elf.sections());
    let fatbins = sections.filter(|one| one.name().is_ok_and(|name| [".nv_fatbin", "__nv_relfatbin"].contains(&name)));
    fatbins.filter_map(|one| one.file_range()).map(|(start, size)| start..start.saturating_add(size)).collect()
}

pub fn is_used_in(bytes: &[u8], store: &[u8]) -> bool {
    let mut found = memmem::find_iter(bytes, store).peekable();
    let harmless = found.peek().map(|_| device_code(bytes)).unwrap_or_default();
    let is_in_ptx =
        |at: usize| bytes[memrchr(b'\n', &bytes[..at]).unwrap_or(0)..at].trim_ascii_start().starts_with(b".file");
    found.any(|at| !harmless.iter().any(|range| range.contains(&(at as u64))) && !is_in_ptx(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_device_code_may_name_the_store() {
        let is_used = |bytes: &[u8]| is_used_in(bytes, b"/store");
        assert!(is_used(b"HOME = '/store/cuda'") && is_used(b"\t.file\t1 \"/store/k.h\"\n/store"));
        assert!(!is_used(b"ret;\n\t.file\t1 \"/store/k.h\"") && !is_used(b"\x50\xed\x55\xba /store") && !is_used(b""));
    }
}
