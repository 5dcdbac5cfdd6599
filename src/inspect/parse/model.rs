//! What a file holds.

/// Marks a build with `--kernels`: as the name of a kernel in its PTX and cubins, and in the headers of its fatbins.
pub const PARTIAL_MARK: &str = "__cudabuild_partial_build";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    #[default]
    Cubin,
    Ptx,
    Lto,
    /// A kind of fatbin entry that is not known here, by its number.
    Unknown(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Lz4,
    Zstd,
}

/// The code for one architecture.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub form: Form,
    pub number: u32,
    pub suffix: Option<char>,
    /// Where it starts in its file.
    pub offset: u64,
    /// As stored, with its padding.
    pub size: u64,
    pub packing: Option<Packing>,
    /// The ISA of PTX, or the ELF layout of a cubin.
    pub version: (u32, u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub compression: Compression,
    pub packed: u64,
    pub unpacked: u64,
}

impl Image {
    pub fn compression(&self) -> Option<Compression> {
        self.packing.map(|packing| packing.compression)
    }

    pub fn unpacked_size(&self) -> u64 {
        self.packing.map_or(self.size, |packing| packing.unpacked)
    }
}

#[derive(Debug, Default)]
pub struct Fatbin {
    pub images: Vec<Image>,
    /// Relocatable device code (`-rdc`): the input of a device link, or left over from one.
    pub relocatable: bool,
    /// It was built with `--kernels`, so some of its kernels may only trap.
    pub is_partial: bool,
}

/// One file, or one member of an archive.
#[derive(Debug, Default)]
pub struct Unit {
    pub name: String,
    pub fatbins: Vec<Fatbin>,
    /// The processor of its host code, as `uname -m` names it.
    pub machine: Option<&'static str>,
    pub is_for_windows: bool,
    /// Why it may hold device code that is not in `fatbins`.
    pub unread: Option<&'static str>,
    /// The start and the length in its file of each section of data.
    pub data: Vec<(u64, u64)>,
    /// The same for the names of the symbols that a linker or the loader resolves.
    pub symbol_names: Vec<(u64, u64)>,
    /// Whether it is an executable or a shared library.
    pub is_linked: bool,
    /// Whether its symbols name the functions that a device link defines.
    pub names_device_link: bool,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// The symbol versions that it needs, as in `GLIBC_2.17`, each with its library.
    pub versions: Vec<(String, String)>,
    /// The JSON in its `.note.package`.
    pub note: Option<String>,
}

/// What is inside an image.
#[derive(Debug, Default)]
pub struct Contents {
    /// The major and minor version of the CUDA that made a cubin.
    pub toolkit: Option<(u32, u32)>,
    pub functions: Vec<Function>,
    pub has_variables: bool,
}

#[derive(Debug)]
pub struct Function {
    /// Mangled.
    pub name: String,
    /// Otherwise it is a device function that was not inlined.
    pub is_kernel: bool,
    /// PTX has none until the driver compiles it.
    pub figures: Option<Figures>,
    pub code: blake3::Hash,
}

/// In bytes, but for the registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Figures {
    pub registers: u64,
    /// For each thread. `None` where recursion leaves it unbounded.
    pub stack: Option<u64>,
    pub shared: u64,
    pub constant: u64,
    pub size: u64,
}
