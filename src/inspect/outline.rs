//! As much of a file's device code as a verdict on a GPU and a driver needs, in a form that can be stored.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::kernels::source_name;
use super::parse::{Compression, Form, Image, Packing};
use super::scan::{Module, Role, Scan};
use crate::base::Version;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    cuda: Option<Version>,
    modules: Vec<ModuleOutline>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct ModuleOutline {
    member: String,
    role: Role,
    /// The first, to name it by.
    kernel: Option<String>,
    images: Vec<ImageOutline>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct ImageOutline {
    #[serde(with = "StoredForm")]
    form: Form,
    number: u32,
    suffix: Option<char>,
    is_zstd: bool,
    version: (u32, u32),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Form")]
enum StoredForm {
    Cubin,
    Ptx,
    Lto,
    Unknown(u16),
}

impl ImageOutline {
    fn of(image: &Image) -> Self {
        let Image { form, number, suffix, version, .. } = *image;
        Self { form, number, suffix, version, is_zstd: image.compression() == Some(Compression::Zstd) }
    }

    fn image(&self) -> Image {
        let Self { form, number, suffix, version, is_zstd } = *self;
        let packing = is_zstd.then_some(Packing { compression: Compression::Zstd, packed: 0, unpacked: 0 });
        Image { form, number, suffix, version, packing, ..Image::default() }
    }
}

impl Outline {
    /// `None` if the file holds no fatbin with code. A loose cubin or PTX is for a program to choose.
    pub fn read(path: &Path) -> Option<Self> {
        let scan = Scan::of_file(path)?;
        if scan.modules.iter().flat_map(|module| &module.images).all(|image| image.offset == 0) {
            return None;
        }
        let outline = |module: &Module| ModuleOutline {
            member: module.member.clone(),
            role: module.role,
            kernel: module.kernels.first().map(|name| source_name(name)),
            images: module.images.iter().map(ImageOutline::of).collect(),
        };
        Some(Self { modules: scan.modules.iter().map(outline).collect(), cuda: scan.cuda })
    }

    pub fn has_module_with(&self, first_kernel: Option<&String>) -> bool {
        self.modules.iter().any(|module| module.kernel.as_ref() == first_kernel)
    }

    pub fn scan(&self, name: &str) -> Scan {
        let module = |outline: &ModuleOutline| Module {
            member: outline.member.clone(),
            role: outline.role,
            kernels: Vec::from_iter(outline.kernel.clone()),
            images: outline.images.iter().map(ImageOutline::image).collect(),
            ..Module::default()
        };
        let modules = self.modules.iter().map(module).collect();
        Scan { name: name.into(), modules, cuda: self.cuda.clone(), ..Scan::default() }
    }
}
