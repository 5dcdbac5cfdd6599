//! Each kernel of a file, for each architecture, with its figures.

use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use serde::ser::SerializeStruct;

use super::files::Opened;
use super::parse::{Figures, Form};
use super::scan::{Role, Scan};
use super::symbols::demangled;

/// Or a device function that was not inlined.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: Rc<str>,
    pub arch: Rc<str>,
    pub file: Rc<str>,
    /// Its file within the path that was given.
    pub place: Rc<str>,
    pub is_kernel: bool,
    pub figures: Option<Figures>,
    pub code: blake3::Hash,
}

impl Kernel {
    /// An unbounded stack is above every other.
    pub fn stack(&self) -> u64 {
        self.figures.map_or(0, |figures| figures.stack.unwrap_or(u64::MAX))
    }

    /// Greater for a kernel that is more likely to be slow: the stack holds spills, and registers limit occupancy.
    pub fn weight(&self) -> [u64; 4] {
        let figures = self.figures.unwrap_or_default();
        [self.stack(), figures.registers, figures.shared, figures.size]
    }
}

impl serde::Serialize for Kernel {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut fields = to.serialize_struct("Kernel", 8)?;
        fields.serialize_field("name", &self.name)?;
        fields.serialize_field("arch", &self.arch)?;
        fields.serialize_field("registers", &self.figures.map(|figures| figures.registers))?;
        fields.serialize_field("stack", &self.figures.and_then(|figures| figures.stack))?;
        fields.serialize_field("shared", &self.figures.map(|figures| figures.shared))?;
        fields.serialize_field("constant", &self.figures.map(|figures| figures.constant))?;
        fields.serialize_field("size", &self.figures.map(|figures| figures.size))?;
        fields.serialize_field("file", &self.file)?;
        fields.end()
    }
}

/// As the source spells it. nvcc puts an id of the source file, which differs between builds, into the names of
/// `static` functions.
pub fn source_name(mangled: &str) -> String {
    let unprefixed = || {
        let (length, rest) = mangled.strip_prefix("__nv_static_")?.split_once('_')?;
        rest.get(length.parse().ok()?..)?.strip_prefix('_')
    };
    let name = unprefixed().unwrap_or(mangled);
    // The copies of a device function are `NAME$1` and so on.
    let name = name.rsplit_once('$').filter(|(_, copy)| copy.parse::<u32>().is_ok()).map_or(name, |(name, _)| name);
    demangled(name).split_inclusive("::").map(without_made_up_namespace).collect()
}

/// Takes `_INTERNAL_5bde533f_4_k_cu::` from the end of a piece, and likewise the namespaces in which CUB and Thrust
/// spell out their version and the architectures of the build.
fn without_made_up_namespace(piece: &str) -> &str {
    let Some(text) = piece.strip_suffix("::") else { return piece };
    let before = text.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let namespace = &text[before.len()..];
    let is_versioned = |start: &&str| {
        let version = namespace.strip_prefix(start).and_then(|rest| rest.split_once('_'));
        version.is_some_and(|(version, _)| version.len() == 6 && version.parse::<u32>().is_ok())
    };
    if namespace.starts_with("_INTERNAL_") || ["CUB_", "THRUST_", "_V_"].iter().any(is_versioned) {
        before
    } else {
        piece
    }
}

/// Gathers the kernels of one or more files.
#[derive(Default)]
pub struct Kernels {
    pub all: Vec<Kernel>,
    /// The files that hold code whose figures cannot be read.
    pub unmeasured: Vec<Rc<str>>,
    /// By mangled name. Each architecture repeats them, and a template's is long.
    names: HashMap<String, Rc<str>>,
}

impl Kernels {
    /// Adds those whose names contain `text`. PTX counts only in a fatbin with no cubin.
    pub fn add(&mut self, opened: &mut Opened, scan: &Scan, text: &str) -> io::Result<()> {
        if scan.unread().is_some() || text.is_empty() && scan.embeds_code() {
            self.unmeasured.push(scan.name.to_string_lossy().into());
        }
        for module in scan.modules.iter().filter(|module| module.role != Role::Linked) {
            let file: Rc<str> = module.in_file(&opened.name).into();
            let place: Rc<str> = module.in_file(&opened.place).into();
            let has_cubin = module.has(Form::Cubin);
            let mut is_unmeasured = !has_cubin && !module.has(Form::Ptx);
            for image in module.images.iter().filter(|image| image.form == Form::Cubin || !has_cubin) {
                let arch: Rc<str> = image.name().into();
                for function in opened.contents(image)?.unwrap_or_default().functions {
                    let name = self.names.entry(function.name).or_insert_with_key(|name| source_name(name).into());
                    if !name.contains(text) {
                        continue;
                    }
                    is_unmeasured |= !has_cubin && function.is_kernel;
                    self.all.push(Kernel {
                        name: name.clone(),
                        arch: arch.clone(),
                        file: file.clone(),
                        place: place.clone(),
                        is_kernel: function.is_kernel,
                        figures: function.figures,
                        code: function.code,
                    });
                }
            }
            if is_unmeasured && self.unmeasured.last() != Some(&file) {
                self.unmeasured.push(file);
            }
        }
        Ok(())
    }

    /// Without the device functions.
    pub fn worst_first(&self) -> Vec<&Kernel> {
        let mut kernels: Vec<&Kernel> = self.all.iter().filter(|one| one.is_kernel).collect();
        kernels.sort_by(|a, b| b.weight().cmp(&a.weight()).then_with(|| (&a.name, &a.arch).cmp(&(&b.name, &b.arch))));
        kernels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_does_not_depend_on_the_build() {
        for (mangled, name) in [
            ("_Z5stackILi100EEvPfi", "void stack<100>(float*, int)"),
            ("__nv_static_25__5bde533f_4_k_cu_3b36b60f__Z6hiddenPi", "hidden(int*)"),
            ("_ZN36_GLOBAL__N__5bde533f_4_k_cu_3b36b60f4anonEPi", "(anonymous namespace)::anon(int*)"),
            ("_ZN34_INTERNAL_5bde533f_4_k_cu_3b36b60f4deepEPf$6", "deep(float*)"),
            ("_ZN3cub21CUB_200802_SM_800_9006detail11EmptyKernelIvEEvv", "void cub::detail::EmptyKernel<void>()"),
            ("_ZN6CUB_1_1kEv", "CUB_1_::k()"),
            ("affine_f32", "affine_f32"),
            ("__nv_static_99_x", "__nv_static_99_x"),
        ] {
            assert_eq!(source_name(mangled), name);
        }
    }
}
