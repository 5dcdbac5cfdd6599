//! Compares the cuDNN that a binary was built against with the one that it will load. cuDNN loads its sub-libraries
//! with `dlopen` by file name, so each may come from a different installation.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::loader::{Caller, Loader};
use crate::base::{Result, Version};
use crate::cuda::headers;

/// The sub-libraries that every cuDNN 9 has. The others are optional.
const CORE: [&str; 7] = ["graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"];

/// The header versions that the link recorded in the file's `.note.package`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Built {
    pub cudnn: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cudnn_frontend: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub torch: Option<BuiltTorch>,
}

/// Its versions are minor ones.
#[derive(Clone, Serialize, Deserialize)]
pub struct BuiltTorch {
    pub version: Version,
    pub cuda: Version,
    pub has_stable_abi: bool,
}

#[derive(Serialize)]
pub struct Part {
    pub name: String,
    pub path: Option<PathBuf>,
    pub version: Option<Version>,
}

#[derive(Serialize)]
pub struct Cudnn {
    pub built: Built,
    /// The main library first.
    pub parts: Vec<Part>,
    pub problems: Vec<String>,
}

/// From the file's name after resolving symbolic links, or else from the header that came with it.
fn version_of(path: &Path) -> Option<Version> {
    let real = path.canonicalize().ok()?;
    let named = real
        .file_name()?
        .to_str()?
        .split_once(".so.")?
        .1
        .parse::<Version>()
        .ok()
        .filter(|version| version.precision() >= 3);
    named.or_else(|| headers::cudnn_in(real.parent()?.parent()?))
}

/// The sub-libraries that a library names in its strings. Only those that load others are small enough to read.
fn names_in(path: &Path) -> BTreeSet<String> {
    let is_small = path.metadata().is_ok_and(|file| file.len() < 32 << 20);
    let bytes = if is_small { std::fs::read(path).unwrap_or_default() } else { Vec::new() };
    let name = |text: &[u8]| {
        let rest = text.strip_prefix(b"libcudnn_")?;
        let letters = rest.iter().map(|byte| *byte as char).take_while(|c| c.is_ascii_lowercase() || *c == '_');
        let name: String = letters.collect();
        (!name.is_empty()).then_some(name)
    };
    bytes.split(|byte| *byte == 0).filter_map(name).collect()
}

impl Cudnn {
    /// `None` if the file does not load cuDNN. `first` is searched before `LD_LIBRARY_PATH`.
    pub fn of(file: &Path, first: &[PathBuf]) -> Result<Option<Self>> {
        let file = fs_err::canonicalize(file)?;
        let loader = Loader::new(first);
        let Some(unit) = super::read(&file)?.into_iter().next() else { return Ok(None) };
        let built: Built = unit.note.as_deref().and_then(|note| serde_json::from_str(note).ok()).unwrap_or_default();
        let Some(name) = unit.needed.iter().find(|name| name.starts_with("libcudnn.so.")) else { return Ok(None) };
        let program = Caller { path: &file, unit: &unit };
        let part = |name: &str, path: Option<PathBuf>| Part {
            name: name.to_owned(),
            version: path.as_deref().and_then(version_of),
            path,
        };
        let mut parts = vec![part(name, loader.find(name, &[&program]))];
        if let Some(path) = parts[0].path.clone() {
            let Some(main) = super::read(&path)?.into_iter().next() else {
                return Err(failed!("{} is not a library", path.display()));
            };
            let version = parts[0].version.clone().unwrap_or(Version::leading(&name["libcudnn.so.".len()..]));
            let find = |part: &str| {
                let names = [3, 2, 1]
                    .map(|count| format!("libcudnn_{part}.so.{}", version.first(count)))
                    .into_iter()
                    .chain([format!("libcudnn_{part}.so")]);
                names.into_iter().find_map(|name| loader.find(&name, &[&Caller { path: &path, unit: &main }, &program]))
            };
            let mut names = names_in(&path);
            if version.major() >= 9 {
                names.extend(CORE.map(str::to_owned));
            }
            if let Some(graph) = find("graph") {
                names.extend(names_in(&graph));
            }
            let found = names
                .iter()
                .map(|name| (name, find(name)))
                .filter(|(name, path)| path.is_some() || CORE.contains(&name.as_str()));
            parts.extend(found.map(|(name, path)| part(&format!("libcudnn_{name}"), path)));
        }
        let mut cudnn = Self { built, parts, problems: Vec::new() };
        cudnn.problems = cudnn.find_problems();
        Ok(Some(cudnn))
    }

    fn find_problems(&self) -> Vec<String> {
        let main = self.parts[0].version.as_ref();
        let mut problems = Vec::new();
        if let Some((built, found)) = self.built.cudnn.as_ref().zip(main) {
            problems.extend(Self::mismatch(built, found));
        }
        for part in &self.parts {
            match (&part.path, part.version.as_ref().zip(main)) {
                (None, _) => problems.push(format!("{} is not on the loader's path", part.name)),
                (Some(path), Some((own, main))) if own != main => {
                    problems.push(format!("{} is {own}, from {}, but libcudnn is {main}", part.name, path.display()))
                }
                _ => {}
            }
        }
        if let Some((frontend, found)) = self.built.cudnn_frontend.as_ref().zip(main)
            && frontend.major() >= 1
            && *found < Version::leading("8.5")
        {
            problems.push(format!("the frontend {frontend} needs cuDNN 8.5 or later"));
        }
        problems
    }

    /// A program runs on the major version that it was built against, from that minor version on.
    pub fn mismatch(built: &Version, found: &Version) -> Option<String> {
        let fits = built.major() == found.major() && built.first(2) <= found.first(2);
        (!fits).then(|| {
            format!(
                "it was built against cuDNN {}, so it needs {} or a later {}.x, and not {}",
                built.first(3),
                built.first(2),
                built.major(),
                found.first(3)
            )
        })
    }
}
