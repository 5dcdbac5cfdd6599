//! Reads any binary without a toolkit: what device code it contains, and which GPUs run it.

mod binaries;
mod cudnn;
mod driver;
mod launch;
mod loader;
mod machine;
mod manylinux;
mod parse;
mod python;
mod symbols;
mod verdict;

use std::io::{Read, Seek};
use std::path::Path;

pub use binaries::{Binary, binaries, libraries_in};
pub use cudnn::{Built, BuiltTorch, Cudnn};
pub use driver::DeviceCode;
pub use launch::{CudnnSwap, command_with_cudnn};
pub use machine::Machine;
pub use manylinux::Manylinux;
pub use parse::{Form, Image, PARTIAL_MARK, Unit};
pub use python::{Environment, is_torchs};
pub use symbols::{Linkage, Symbol, demangled, load_all};
pub use verdict::{Judge, Verdict};

use crate::base::Result;
use crate::cuda::{Capability, Suffix};

/// The size limit for one unpacked member of a wheel.
const LARGEST_MEMBER: u64 = 16 << 30;

impl Image {
    pub fn capability(&self) -> Capability {
        let suffix = match self.suffix {
            Some('a') => Suffix::Arch,
            Some('f') => Suffix::Family,
            _ => Suffix::None,
        };
        Capability { number: self.number, suffix }
    }

    /// As nvcc names it: `sm_90a`, `compute_80` or `lto_80`.
    pub fn name(&self) -> String {
        match self.form {
            Form::Cubin => self.capability().real(),
            Form::Ptx => self.capability().virtual_(),
            Form::Lto => format!("lto_{}", self.capability().compact()),
        }
    }
}

pub fn images(units: &[Unit]) -> impl Iterator<Item = &Image> {
    units.iter().flat_map(|unit| &unit.fatbins).flat_map(|fatbin| &fatbin.images)
}

/// Whether any of it was built with `--kernels`.
pub fn is_partial(units: &[Unit]) -> bool {
    units.iter().flat_map(|unit| &unit.fatbins).any(|fatbin| fatbin.is_partial)
}

/// Every executable, library, object, fatbin, cubin or PTX module in a file.
pub fn read(path: &Path) -> Result<Vec<Unit>> {
    let bad = |why: std::io::Error| invalid!("cannot inspect {}: {why}", path.display());
    let mut file = std::fs::File::open(path).map_err(bad)?;
    let mut magic = [0; 4];
    if file.read_exact(&mut magic).is_err() || magic != *b"PK\x03\x04" {
        return parse::units(&file, file.metadata()?.len(), "").map_err(bad);
    }
    file.rewind()?;
    let mut wheel = zip::ZipArchive::new(file).map_err(|error| bad(error.into()))?;
    let mut units = Vec::new();
    for index in 0..wheel.len() {
        let member = wheel.by_index(index).map_err(|error| bad(error.into()))?;
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        let mut member = member.take(LARGEST_MEMBER);
        let mut head = Vec::new();
        member.by_ref().take(8).read_to_end(&mut head).map_err(bad)?;
        if parse::is_binary(&head) || name.ends_with(".ptx") {
            let mut copy = tempfile::tempfile()?;
            let length = std::io::copy(&mut head.chain(member), &mut copy).map_err(bad)?;
            units.extend(parse::units(&copy, length, &name).map_err(|error| bad(error).context(&name))?);
        }
    }
    Ok(units)
}
