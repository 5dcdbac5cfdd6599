//! Whether an archive that is not unpacked, such as a `.tar.gz`, may hold device code.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::parse::{self, Archive, Unpacker};

pub fn head(file: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(parse::HEAD).read_to_end(&mut head).map(|_| head)
}

pub fn is_inspected(name: &Path, head: &[u8]) -> bool {
    parse::is_binary(head) || name.extension().is_some_and(|end| end == "ptx")
}

fn may_be_code(name: &Path, head: &[u8]) -> bool {
    is_inspected(name, head) || Archive::of(head).is_some()
}

fn in_tar(stream: impl Read, unpacker: &mut Unpacker) -> io::Result<bool> {
    for entry in tar::Archive::new(stream).entries()? {
        let mut entry = entry?;
        unpacker.reserve(entry.size())?;
        let head = head(&mut entry)?;
        if may_be_code(&entry.path()?, &head) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn in_zip(file: &File) -> io::Result<bool> {
    let mut zip = zip::ZipArchive::new(file)?;
    for index in 0..zip.len() {
        let mut member = zip.by_index(index)?;
        let head = head(&mut member)?;
        if may_be_code(Path::new(&*String::from_utf8_lossy(member.name_raw())), &head) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn look(name: &Path, mut file: &File, kind: Archive, unpacker: &mut Unpacker) -> io::Result<bool> {
    file.rewind()?;
    match kind {
        Archive::Zip => in_zip(file),
        Archive::Tar => in_tar(file, unpacker),
        Archive::Gzip => {
            let mut stream = MultiGzDecoder::new(file);
            let head = head(&mut stream)?;
            match Archive::of(&head) {
                Some(Archive::Tar) => in_tar(head.chain(stream), unpacker),
                _ => Ok(may_be_code(&name.with_extension(""), &head)),
            }
        }
        Archive::Other => Ok(true),
    }
}

/// False only if all of it was seen, as for the sdist beside a wheel.
pub fn may_hold_code(name: &Path, file: &File, kind: Archive, unpacker: &mut Unpacker) -> bool {
    look(name, file, kind, unpacker).unwrap_or(true)
}
