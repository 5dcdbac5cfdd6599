//! Whether code for one architecture runs on a GPU, and which driver it needs.

use super::parse::{Compression, Form, Image};
use crate::base::Version;
use crate::cuda::{Capability, Suffix, Tables, zstd_driver};

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Native,
    /// The driver JIT-compiles its PTX.
    Jit,
    /// A desktop cubin from CUDA 13 on a Jetson, which is expected to run but not promised to.
    NotGuaranteed,
    Unknown,
    No,
}

impl Verdict {
    pub fn runs(self) -> bool {
        self <= Self::Jit
    }

    /// As in JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Jit => "jit",
            Self::NotGuaranteed => "not-guaranteed",
            Self::Unknown => "unknown",
            Self::No => "no",
        }
    }
}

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
            Form::Unknown(kind) => format!("kind{kind}_{}", self.capability().compact()),
        }
    }
}

/// By the architectures alone. `cuda` is the toolkit that made the code.
pub fn fit(tables: &Tables, form: Form, code: Capability, cuda: Option<&Version>, gpu: Capability) -> Verdict {
    let renamed = |one: Capability| tables.gpu(one).and_then(|row| row.renamed).unwrap_or(one.plain());
    let (built, on) = (renamed(code), renamed(gpu));
    let fits = match code.suffix {
        Suffix::Arch => built == on,
        Suffix::None if form != Form::Cubin => code.number <= gpu.number || built == on,
        _ => built.major() == on.major() && built <= on,
    };
    match form {
        Form::Unknown(_) => Verdict::Unknown,
        _ if !fits => Verdict::No,
        Form::Ptx => Verdict::Jit,
        Form::Lto => Verdict::Unknown,
        _ if built == on || !tables.is_jetson(built) && !tables.is_jetson(on) => Verdict::Native,
        _ if cuda.is_some_and(|cuda| cuda.major() >= 13) && !tables.is_jetson(built) => Verdict::NotGuaranteed,
        _ => Verdict::No,
    }
}

/// A lower limit on the driver.
#[derive(Clone, Debug)]
pub struct Need {
    pub driver: Version,
    /// What needs it, as in `its PTX`.
    pub by: String,
    /// False for something newer than the tables, which needs this driver or a later one.
    pub is_known: bool,
}

impl Need {
    pub fn known(driver: Version, by: impl Into<String>) -> Self {
        Self { driver, by: by.into(), is_known: true }
    }

    fn beyond(tables: &Tables, by: String) -> Option<Self> {
        tables.cuda.last_key_value().map(|(_, row)| Self { driver: row.driver.clone(), by, is_known: false })
    }

    /// For its cubins and its runtime. Every driver in the tables runs those of an earlier CUDA.
    pub fn of_toolkit(tables: &Tables, cuda: &Version) -> Option<Self> {
        let by = format!("CUDA {cuda}");
        if tables.cuda.keys().all(|known| known.major() < cuda.major()) {
            return Self::beyond(tables, by);
        }
        let floor = &tables.nearest_toolkit(cuda)?.floor;
        let is_shared = tables.cuda.iter().all(|(other, row)| other.major() != cuda.major() || row.floor == *floor);
        Some(Self::known(floor.clone(), if is_shared { format!("CUDA {}", cuda.major()) } else { by }))
    }

    pub fn of_image(tables: &Tables, image: &Image) -> impl Iterator<Item = Self> + use<> {
        let is_zstd = image.compression() == Some(Compression::Zstd);
        let packing = is_zstd.then(|| Self::known(zstd_driver(), "its zstd compression"));
        let ptx = (image.form == Form::Ptx).then(|| Self::of_ptx(tables, image.version)).flatten();
        packing.into_iter().chain(ptx)
    }

    /// The driver of the first toolkit that writes this ISA.
    fn of_ptx(tables: &Tables, (major, minor): (u32, u32)) -> Option<Self> {
        let isa = Version::from_parts(vec![major, minor]);
        let by = format!("its PTX {isa}");
        match tables.cuda.values().find(|row| row.ptx >= isa) {
            Some(row) => Some(Self::known(row.driver.clone(), by)),
            None => Self::beyond(tables, by),
        }
    }
}
