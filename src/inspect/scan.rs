//! Reads what a verdict needs of one file: which of its fatbins must load, their kernels, and the CUDA that made them.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{Opened, walk};
use super::libraries::is_driver;
use super::parse::{Fatbin, Form, Image, Unit, embedded_code};
use crate::base::Version;
use crate::cuda::dlls;

#[derive(Default)]
pub struct Scan {
    pub name: PathBuf,
    pub size: u64,
    pub units: Vec<Unit>,
    /// The fatbins that hold anything. nvcc adds an empty one to every program that it links.
    pub modules: Vec<Module>,
    /// The newest CUDA that made a cubin of it, or whose runtime it loads.
    pub cuda: Option<Version>,
    pub unseen: Vec<Unseen>,
    /// The archive of a library that is known to be linked into it.
    pub holds_library: Option<String>,
    /// For a library that was not given, the first file that was seen to load it.
    pub loaded_by: Option<PathBuf>,
}

/// What may decide whether a file runs, and cannot be judged.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Unseen {
    /// The sign of code that it hands to the driver itself.
    Code(&'static str),
    /// A library that it needs and that was not found.
    Library(String),
    /// A library of the driver that it takes from elsewhere than the machine.
    Driver(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Plain,
    /// The result of a device link.
    Link,
    /// Relocatable code that went into a device link.
    Linked,
}

#[derive(Default)]
pub struct Module {
    /// Its object's name, in an archive.
    pub member: String,
    pub images: Vec<Image>,
    /// Mangled.
    pub kernels: Vec<String>,
    pub role: Role,
    pub relocatable: bool,
    /// Or in a shared library.
    pub is_in_program: bool,
    /// Its object's symbols show that it is not the result of a device link.
    pub is_surely_plain: bool,
}

impl Module {
    pub fn has(&self, form: Form) -> bool {
        self.images.iter().any(|image| image.form == form)
    }

    /// As in `libk.a(k.o)`.
    pub fn in_file(&self, file: &Path) -> String {
        if self.member.is_empty() { file.display().to_string() } else { format!("{}({})", file.display(), self.member) }
    }
}

impl Scan {
    pub fn read(opened: &mut Opened) -> io::Result<Self> {
        let mut units = opened.units()?;
        // Linux wheels and environments carry Windows' script launchers for every processor, and never run them.
        for unit in units.iter_mut().filter(|unit| unit.is_for_windows && unit.is_linked && unit.fatbins.is_empty()) {
            unit.machine = unit.machine.filter(|_| unit.needed.iter().any(|name| dlls::is_nvidias(name)));
        }
        let runtime =
            |name: &String| name.strip_prefix("libcudart.so.").map(Version::leading).or(dlls::runtime_version(name));
        let mut cuda = units.iter().flat_map(|unit| &unit.needed).filter_map(runtime).max();
        let (mut modules, mut unseen) = (Vec::new(), Vec::new());
        for unit in &units {
            if unseen.is_empty() && !unit.soname.as_deref().is_some_and(is_driver) {
                unseen.extend(embedded_code(opened.file, unit)?.map(Unseen::Code));
            }
            for fatbin in &unit.fatbins {
                let Some(kernels) = look_into(opened, fatbin, &mut cuda)? else { continue };
                modules.push(Module {
                    member: unit.name.clone(),
                    images: fatbin.images.clone(),
                    kernels,
                    role: Role::Plain,
                    relocatable: fatbin.relocatable,
                    is_in_program: unit.is_linked,
                    is_surely_plain: unit.machine.is_some() && !unit.is_linked && !unit.names_device_link,
                });
            }
        }
        find_device_links(&mut modules);
        Ok(Self { name: opened.name.clone(), size: opened.size, units, modules, cuda, unseen, ..Self::default() })
    }

    /// `None` unless `path` is one binary that can be read.
    pub fn of_file(path: &Path) -> Option<Self> {
        let mut found = None;
        walk(Some(path).filter(|path| path.is_file())?, &mut |mut opened| {
            Self::read(&mut opened).map(|scan| found = Some(scan))
        })
        .ok()?;
        found.filter(|scan| scan.name == path)
    }

    pub fn embeds_code(&self) -> bool {
        self.unseen.iter().any(|unseen| matches!(unseen, Unseen::Code(_)))
    }

    pub fn unread(&self) -> Option<&'static str> {
        self.units.iter().find_map(|unit| unit.unread)
    }

    /// Whether the GPU or the driver matters to it.
    pub fn uses_cuda(&self) -> bool {
        let has_runtime = self.cuda.is_some() && self.units.iter().any(|unit| unit.is_linked);
        !self.modules.is_empty() || has_runtime || self.unread().is_some() || !self.unseen.is_empty()
    }

    /// The name that programs load it by, or else its file's.
    pub fn library_name(&self) -> String {
        let own = || self.name.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.units.iter().find_map(|unit| unit.soname.clone()).unwrap_or_else(own)
    }
}

/// A fatbin's kernels, from its smallest image that holds anything. `None` if none does.
fn look_into(opened: &mut Opened, fatbin: &Fatbin, cuda: &mut Option<Version>) -> io::Result<Option<Vec<String>>> {
    let mut images = Vec::from_iter(&fatbin.images);
    images.sort_by_key(|image| (image.form, image.unpacked_size()));
    for image in images {
        let Some(contents) = opened.contents(image)? else { return Ok(Some(Vec::new())) };
        *cuda = cuda.take().max(contents.toolkit.map(|(major, minor)| Version::from_parts(vec![major, minor])));
        if contents.has_variables || !contents.functions.is_empty() {
            let kernels = contents.functions.iter().filter(|function| function.is_kernel);
            let names = kernels.map(|kernel| kernel.name.clone()).collect();
            opened.keep(image, contents);
            return Ok(Some(names));
        }
    }
    Ok(None)
}

/// A device link's result looks like any other fatbin, but for having the kernels of relocatable ones.
fn find_device_links(modules: &mut [Module]) {
    fn kernels_of(modules: &[Module], is_wanted: impl Fn(&Module) -> bool) -> HashSet<String> {
        modules.iter().filter(|module| is_wanted(module)).flat_map(|module| module.kernels.clone()).collect()
    }
    let relocatable = kernels_of(modules, |module| module.relocatable);
    let may_be_link = |module: &&mut Module| {
        let has_only_theirs = module.kernels.iter().all(|kernel| relocatable.contains(kernel));
        !module.relocatable && !module.is_surely_plain && !module.kernels.is_empty() && has_only_theirs
    };
    // Plain code may instantiate the same templates, but a link has them beside all its other kernels.
    let mut candidates: Vec<&mut Module> = modules.iter_mut().filter(may_be_link).collect();
    candidates.sort_by_key(|module| std::cmp::Reverse(module.kernels.len()));
    let mut seen = HashSet::new();
    for module in candidates {
        if !module.kernels.iter().all(|kernel| seen.contains(kernel)) {
            module.role = Role::Link;
            seen.extend(module.kernels.clone());
        }
    }
    let linked = kernels_of(modules, |module| module.role == Role::Link);
    for module in modules.iter_mut().filter(|module| module.relocatable) {
        let is_taken = module.is_in_program
            || module.kernels.is_empty()
            || module.kernels.iter().any(|kernel| linked.contains(kernel));
        // The names in LTO IR cannot be read, but a program has had its link.
        if is_taken && !linked.is_empty() || module.is_in_program && module.has(Form::Lto) {
            module.role = Role::Linked;
        }
    }
}
