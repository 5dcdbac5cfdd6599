//! Finds the prebuilt objects and archives of a link whose device code is not linked yet.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::base::{Error, Result, list, unique};
use crate::cuda::{Capability, Tables};
use crate::exec::{Artifact, Mount};
use crate::fetch::Fetcher;
use crate::inspect::{self, Image, Relocatable, Verdict, fit};
use crate::plan::{Link, LockedLibrary, Prebuilt};

/// By their paths in a step's root.
#[derive(Default)]
pub struct Unlinked {
    pub files: Vec<(String, Artifact)>,
    /// Each with the locked library that holds it.
    pub archives: Vec<(String, Mount)>,
    /// Names a file that lacks one of the link's capabilities.
    pub unusable: Option<Error>,
}

enum Holder {
    Input(Artifact),
    Library(Mount),
}

struct Candidate {
    path: String,
    on_disk: PathBuf,
    holder: Holder,
}

/// The archive that `-l` followed by `name` takes from a library at `root`.
fn find_archive(library: &LockedLibrary, root: &Path, name: &str) -> Option<Candidate> {
    let archive = Prebuilt::archive_name(name);
    for directory in &library.lib {
        let on_disk = root.join(Path::new(directory).strip_prefix(&library.mount.path).ok()?);
        if on_disk.join(format!("lib{name}.so")).exists() {
            return None;
        }
        if on_disk.join(&archive).is_file() {
            let (path, holder) = (format!("{directory}/{archive}"), Holder::Library(library.mount.clone()));
            return Some(Candidate { path, on_disk: on_disk.join(archive), holder });
        }
    }
    None
}

async fn candidates(fetcher: &Fetcher, link: &Link, prebuilt: &Prebuilt) -> Result<Vec<Candidate>> {
    let (mut found, mut names) = (Vec::new(), unique(&prebuilt.names));
    for (path, artifact) in link.inputs.iter().filter(|(path, _)| prebuilt.files.contains(path)) {
        if let Some(source) = artifact.as_source() {
            let on_disk = source.private_copy()?.to_owned();
            found.push(Candidate { path: path.clone(), on_disk, holder: Holder::Input(artifact.clone()) });
        }
    }
    for library in &link.locked {
        let root = fetcher.prefix(&library.mount.prefix).await?;
        for name in std::mem::take(&mut names) {
            match find_archive(library, &root, name) {
                Some(archive) => found.push(archive),
                None => names.push(name),
            }
        }
    }
    Ok(found)
}

impl Candidate {
    /// nvlink leaves out code for other GPUs in silence, and its kernels then fail at their launch.
    fn check(&self, tables: &Tables, capabilities: &[Capability]) -> Result<()> {
        // What cannot be inspected is left to nvlink.
        let units = inspect::read(&self.on_disk).unwrap_or_default();
        let images = Vec::from_iter(inspect::images(&units));
        let fits = |image: &&Image, gpu| fit(tables, image.form, image.capability(), None, gpu) != Verdict::No;
        let lacking =
            Vec::from_iter(capabilities.iter().filter(|one| !images.iter().any(|image| fits(image, one.plain()))));
        if images.is_empty() || lacking.is_empty() {
            return Ok(());
        }
        let held = list(unique(images.iter().map(|image| image.name())));
        let text = format!("{} has no device code for capability {}, only {held}", self.path, list(&lacking));
        Err(failed!("its device link cannot work")
            .with_output(text)
            .help("build that file again, or change `capabilities`"))
    }
}

impl Unlinked {
    pub async fn find(fetcher: &Fetcher, tables: &Tables, link: &Link) -> Result<Self> {
        let Some(device) = &link.device else { return Ok(Self::default()) };
        let candidates = candidates(fetcher, link, &device.prebuilt).await?;
        let codes: Vec<Relocatable> =
            candidates.iter().map(|one| Relocatable::read(&one.on_disk)).collect::<Result<_>>()?;
        // One file may hold the device link of another.
        let linked: BTreeSet<Vec<u8>> = codes.iter().flat_map(|code| code.linked.clone()).collect();
        let mut found = Self::default();
        for (candidate, _) in candidates.into_iter().zip(codes).filter(|(_, code)| !code.modules.is_subset(&linked)) {
            found.unusable = found.unusable.or(candidate.check(tables, &device.capabilities).err());
            match candidate.holder {
                Holder::Input(artifact) => found.files.push((candidate.path, artifact)),
                Holder::Library(mount) => found.archives.push((candidate.path, mount)),
            }
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.archives.is_empty()
    }
}
