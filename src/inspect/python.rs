//! Compares an extension with the Python environment that is to import it.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::cudnn::{Built, BuiltTorch, Cudnn};
use super::loader::{Caller, Loader};
use super::symbols::{Linkage, demangled, load_all};
use crate::base::{Result, Version, list, os};

const SCRIPT: &str = include_str!("python.py");
const SHOWN: usize = 3;

#[derive(Deserialize, Serialize)]
pub struct Environment {
    pub executable: PathBuf,
    pub version: String,
    #[serde(skip_serializing)]
    suffixes: Vec<String>,
    site_packages: PathBuf,
    pub torch: Option<InstalledTorch>,
}

#[derive(Deserialize, Serialize)]
pub struct InstalledTorch {
    pub directory: PathBuf,
    pub version: String,
    pub cuda: Option<String>,
    #[serde(skip_serializing)]
    requires: Vec<String>,
}

pub fn is_torchs(library: &str) -> bool {
    library.starts_with("libtorch") || library.starts_with("libc10")
}

impl Linkage {
    /// Whether Python imports it, or torch loads it.
    pub fn is_extension(&self) -> bool {
        self.defined.iter().any(|one| one.name.starts_with("PyInit_")) || self.needed.iter().any(|one| is_torchs(one))
    }
}

impl InstalledTorch {
    fn mismatch(&self, built: &BuiltTorch) -> Option<String> {
        let (version, cuda) = (Version::leading(&self.version).first(2), self.cuda.as_deref().map(Version::leading));
        if version < built.version || version > built.version && !built.has_stable_abi {
            let later = if built.has_stable_abi { " or later" } else { "" };
            return Some(format!(
                "it is built for torch {}{later}, and the environment has {}",
                built.version, self.version
            ));
        }
        cuda.is_none_or(|cuda| cuda.major() != built.cuda.major()).then(|| {
            let cuda = self.cuda.as_ref().map_or("no CUDA".to_owned(), |cuda| format!("CUDA {cuda}"));
            format!("it is built for CUDA {}, and the environment's torch for {cuda}", built.cuda)
        })
    }

    /// The cuDNN that it loads, compared with the one that it requires.
    pub fn cudnn(&self) -> Result<Option<Cudnn>> {
        let library = self.directory.join("lib/libtorch_python.so");
        let Some(mut cudnn) = library.exists().then(|| Cudnn::of(&library, &[])).transpose()?.flatten() else {
            return Ok(None);
        };
        let pin =
            self.requires.iter().filter(|line| line.starts_with("nvidia-cudnn")).find_map(|line| line.split_once("=="));
        if let Some(((_, required), found)) = pin.zip(cudnn.parts[0].version.as_ref()) {
            cudnn.problems.extend(Cudnn::mismatch(&Version::leading(required), found));
        }
        Ok(Some(cudnn))
    }
}

impl Environment {
    /// The Python of the environment that holds `file`; else the active one's, the project's, or the one on `PATH`.
    pub fn nearest_python(file: &Path, project: Option<&Path>) -> PathBuf {
        let holder =
            file.ancestors().find(|one| one.ends_with("site-packages")).and_then(|site| site.ancestors().nth(3));
        let active = std::env::var_os("VIRTUAL_ENV").map(PathBuf::from);
        let prefixes =
            holder.map(Path::to_owned).into_iter().chain(active).chain(project.map(|root| root.join(".venv")));
        prefixes.map(|prefix| prefix.join(os::VENV_PYTHON)).find(|python| python.is_file()).unwrap_or(os::PYTHON.into())
    }

    /// `python` is an interpreter, or an environment's directory.
    pub fn of(python: &Path) -> Result<Self> {
        let python = if python.is_dir() { python.join(os::VENV_PYTHON) } else { python.to_owned() };
        let cannot = |why: String| {
            invalid!("cannot ask {} about its packages: {why}", python.display())
                .help("name the environment with --python")
        };
        let output =
            Command::new(&python).args(["-B", "-c", SCRIPT]).output().map_err(|error| cannot(error.to_string()))?;
        serde_json::from_slice(&output.stdout)
            .map_err(|_| cannot("it failed".to_owned()).with_output(String::from_utf8_lossy(&output.stderr)))
    }

    /// Where torch and NVIDIA's wheels keep their libraries.
    pub fn library_directories(&self) -> Vec<PathBuf> {
        let torch = self.torch.as_ref().map(|torch| &torch.directory);
        let site = torch.and_then(|torch| torch.parent()).unwrap_or(&self.site_packages);
        let nvidias = std::fs::read_dir(site.join("nvidia")).into_iter().flatten().flatten().map(|entry| entry.path());
        torch.cloned().into_iter().chain(nvidias).map(|package| package.join("lib")).collect()
    }

    fn loading_problems(&self, file: &Path, linkage: &Linkage, unit: &super::Unit) -> Result<Vec<String>> {
        let loader = Loader::new(&self.library_directories());
        let python = Linkage::read(&self.executable)?.unwrap_or_default();
        let beside_python = fs_err::canonicalize(&self.executable)?.with_file_name("../lib");
        let by_path =
            |name: &str| Some(file.with_file_name(name.strip_prefix("$ORIGIN/")?)).filter(|path| path.is_file());
        let soname = |path: &Path| super::read(path).ok()?.into_iter().next()?.soname;
        // One that was loaded by its path then answers to its SONAME.
        let named =
            Vec::from_iter(linkage.needed.iter().filter_map(|name| by_path(name)).map(|path| (soname(&path), path)));
        let find = |name: &str| {
            if name.starts_with("$ORIGIN/") {
                return by_path(name);
            }
            if let Some((_, path)) = named.iter().find(|(soname, _)| soname.as_deref() == Some(name)) {
                return Some(path.clone());
            }
            let own = Some(beside_python.join(name)).filter(|path| python.search_path.is_some() && path.is_file());
            own.or_else(|| loader.find(name, &[&Caller { path: file, unit }]))
        };
        let loaded = load_all(linkage.needed.iter().chain(&python.needed), find)?;
        // `doctor` reports a missing driver by itself.
        let missing = linkage.needed.iter().filter(|name| !loaded.contains_key(*name));
        if missing.clone().next().is_some() {
            let missing = list(missing.filter(|name| *name != "libcuda.so.1"));
            return Ok(Vec::from_iter((!missing.is_empty()).then(|| format!("the environment has no {missing}"))));
        }
        let mut problems = Vec::new();
        for (version, library) in &linkage.versions {
            if loaded
                .get(library)
                .is_some_and(|found| found.defined.iter().all(|one| one.version.as_ref() != Some(version)))
            {
                problems.push(format!("it needs {version}, which this machine's {library} lacks"));
            }
        }
        let lacking = linkage.undefined_by(loaded.values().chain([&python]));
        if !lacking.is_empty() {
            let names = list(lacking.iter().take(SHOWN).map(|one| demangled(&one.name)));
            problems.push(format!("the environment lacks {} of its symbols, such as {names}", lacking.len()));
        }
        Ok(problems)
    }

    /// Why pip would refuse a wheel of this name, by its tags for Python and its ABI.
    pub fn tag_problem(&self, wheel: &str) -> Option<String> {
        let [_, abi, tag] = *wheel.rsplit('-').collect::<Vec<_>>().first_chunk()?;
        let (built, own) = (tag.strip_prefix("cp3")?.parse::<u32>().ok()?, Version::leading(&self.version).part(1));
        let (fits, later) = if abi == "abi3" { (built <= own, " or later") } else { (built == own, "") };
        (!fits).then(|| format!("it is built for Python 3.{built}{later}, and the environment has {}", self.version))
    }

    /// Why the extension in `file` would not import.
    pub fn problems(&self, file: &Path, linkage: &Linkage) -> Result<Vec<String>> {
        let (name, mut problems) = (file.file_name().unwrap_or_default().to_string_lossy(), Vec::new());
        if let Some(suffix) =
            name.find(".cpython-").map(|at| &name[at..]).filter(|suffix| !self.suffixes.iter().any(|one| one == suffix))
        {
            problems.push(format!("Python {} imports no file that ends in {suffix}", self.version));
        }
        let unit = super::read(file)?.into_iter().next().unwrap_or_default();
        let built: Built = unit.note.as_deref().and_then(|note| serde_json::from_str(note).ok()).unwrap_or_default();
        match &self.torch {
            None if linkage.needed.iter().any(|one| is_torchs(one)) => {
                problems.push("the environment has no torch".to_owned())
            }
            torch => {
                problems
                    .extend(torch.as_ref().zip(built.torch.as_ref()).and_then(|(torch, built)| torch.mismatch(built)));
                problems.extend(self.loading_problems(file, linkage, &unit)?);
            }
        }
        Ok(problems)
    }
}
