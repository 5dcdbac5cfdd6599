//! The programs and shared libraries that commands made, as `--copy-to` ships them.

use std::sync::Arc;

use super::result::{Item, Items};
use crate::base::{Result, unique};
use crate::config::Target;
use crate::exec::Artifact;
use crate::inspect::{Linkage, comes_with_driver, is_systems, is_torchs};
use crate::realize::outcomes::TargetResult;
use crate::store::Store;
use crate::toolchain::for_develop::room_for_search_path;

pub struct CommandProgram<'a> {
    pub target: &'a Target,
    /// Under `result/`.
    path: String,
    artifact: Artifact,
    pub linkage: Linkage,
}

/// Whether the machine, or the Python that imports the file, has it.
fn is_provided(library: &str) -> bool {
    is_systems(library) || comes_with_driver(library) || is_torchs(library)
}

impl<'a> CommandProgram<'a> {
    pub fn all(store: &Store, targets: &[(&'a Target, Arc<TargetResult>)]) -> Result<Vec<Self>> {
        let mut programs = Vec::new();
        for (target, result) in targets.iter().filter(|(target, _)| target.command.is_some()) {
            for (path, artifact) in result.artifacts() {
                let linkage = Linkage::read(&artifact.to_temp(store)?).map_err(|error| error.context(&path))?;
                programs.extend(linkage.map(|linkage| Self { target, path, artifact, linkage }));
            }
        }
        Ok(programs)
    }

    /// Points it at the `lib/` of `items`. The old search path is overwritten, so that nothing in the file moves.
    pub fn ship(&self, store: &Store, items: &mut Items) -> Result<()> {
        let (path, needed) = (&self.path, &self.linkage.needed);
        let is_shipped = |name: &String| items.contains_key(&format!("lib/{name}"));
        if let Some(name) = needed.iter().find(|name| !is_shipped(name) && !is_provided(name)) {
            let error = failed!("{path} cannot be shipped, as it loads {name}, which the result lacks");
            return Err(error
                .at(&self.target.origin, "")
                .help("add that library under [libraries] and to this command's `deps`, or link it statically"));
        }
        let lib = format!("$ORIGIN/{}lib", "../".repeat(path.matches('/').count()));
        let (old, place) = self.linkage.search_path.clone().unwrap_or_default();
        let room = room_for_search_path();
        let kept = old.split(':').filter(|entry| !entry.is_empty() && *entry != room);
        // A library that is loaded through its link in `lib/` has that as its origin.
        let new = unique(["$ORIGIN", &lib].into_iter().chain(kept)).join(":");
        if new.len() >= place.len() {
            let finds_them = old.split(':').any(|entry| entry == lib);
            let Some(name) = needed.iter().find(|name| is_shipped(name) && !finds_them) else { return Ok(()) };
            let error = failed!("{path} cannot be shipped, as it would not find lib/{name}");
            return Err(error
                .at(&self.target.origin, "")
                .help(format!("link it with the locked gcc, or with -Wl,-rpath,'{lib}'")));
        }
        let mut bytes = fs_err::read(&*self.artifact.to_temp(store)?)?;
        let text = bytes.get_mut(place).ok_or_else(|| failed!("{path} is damaged"))?;
        text.fill(0);
        text[..new.len()].copy_from_slice(new.as_bytes());
        let mut artifact = Artifact::inline(bytes);
        artifact.file.executable = self.artifact.file.executable;
        items.insert(path.clone(), Item::File(artifact));
        Ok(())
    }
}
