//! Garbage collection roots: the entries that results and `develop` projects keep alive.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Id, MARK, Record, Shelf, Store};
use crate::base::{Digest, Result};

/// How many of a project's `develop` prefixes are kept even when limits are exceeded.
const NEWEST_PREFIXES: usize = 4;

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Root {
    /// A file whose presence shows that the result or the project is still there.
    pub mark: PathBuf,
    pub records: Vec<Id>,
    /// The trees that are kept whatever the limits.
    pub linked: Vec<String>,
    /// The trees that a rebuild would use.
    pub toolchain: Vec<String>,
    /// False for a result of the first release, whose libraries are symbolic links into `linked`.
    #[serde(default)]
    pub is_self_contained: bool,
}

impl Root {
    /// Whether it is a result that needs the store, and that may have moved away with its project.
    fn may_have_moved(&self) -> bool {
        let is_project_gone = self.mark.ancestors().nth(2).is_some_and(|project| !project.exists());
        self.mark.ends_with(MARK) && !self.is_self_contained && !self.linked.is_empty() && is_project_gone
    }
}

impl Store {
    pub fn put_root(&self, root: &Root) -> Result<()> {
        let path = self.project_file(&root.mark, "root");
        if self.load::<Root>(&path)?.as_ref() == Some(root) { Ok(()) } else { self.save(&path, root) }
    }

    /// Holds one more `develop` prefix for as long as `manifest` exists, since build directories name it by its path.
    pub async fn hold_prefix(&self, manifest: &Path, tree: String) -> Result<()> {
        let _held = self.lock(Digest::of_name(manifest), manifest.display()).await?;
        let old = self.load::<Root>(&self.project_file(manifest, "root"))?.unwrap_or_default();
        let mut linked = crate::base::unique([tree].into_iter().chain(old.linked).chain(old.toolchain));
        linked.retain(|name| self.path(Shelf::Trees, name).exists());
        let toolchain = linked.split_off(linked.len().min(NEWEST_PREFIXES));
        self.put_root(&Root { mark: manifest.to_owned(), linked, toolchain, ..Root::default() })
    }

    /// Includes roots whose mark no longer exists.
    pub fn roots(&self) -> Result<Vec<Root>> {
        let mut roots = Vec::new();
        for path in self.entries(Shelf::Projects)? {
            if path.extension().is_some_and(|end| end == "root") {
                roots.extend(Self::peek::<Root>(&path)?);
            }
        }
        Ok(roots)
    }

    /// The entries to keep. `deep` adds the toolchains and intermediate outputs that make a rebuild incremental.
    pub(super) fn rooted(&self, deep: bool) -> Result<HashSet<PathBuf>> {
        let mut held = HashSet::new();
        let tree = |name: &String| self.path(Shelf::Trees, name);
        for root in self.roots()? {
            let exists = root.mark.exists();
            if exists || deep && root.may_have_moved() {
                held.insert(self.project_file(&root.mark, "root"));
                held.extend(root.linked.iter().map(tree));
            }
            if !exists {
                continue;
            }
            if deep {
                held.extend(root.toolchain.iter().map(tree));
                if let Some(project) = root.mark.ancestors().nth(2) {
                    held.extend(["stamps", "history", "logs"].map(|name| self.project_file(project, name)));
                }
            }
            for id in if deep { self.closure(&root.records)? } else { root.records } {
                let record = Self::peek::<Record>(&self.path(Shelf::Records, id.key))?.unwrap_or_default();
                held.extend(record.outputs.values().map(|file| self.path(Shelf::Blobs, file.digest)));
                held.extend([
                    self.path(Shelf::Records, id.key),
                    self.parts_path(id.key),
                    self.path(Shelf::Reads, id.base),
                ]);
            }
        }
        Ok(held)
    }
}
