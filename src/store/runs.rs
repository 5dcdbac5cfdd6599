//! The directories that `run` and `test` start programs from. Each is a result directory that is named for its content,
//! so no other command has a reason to change it, and a lease keeps it while a program runs.

use std::path::{Path, PathBuf};

use super::{MARK, Mark, ResultFolder, Shelf, Store};
use crate::base::{Digest, Result, files, ui};

fn project_name(project: &Path) -> String {
    format!("{:.16}-", Digest::of_name(project))
}

impl Store {
    pub fn run_folder(&self, project: &Path, content: Digest) -> PathBuf {
        self.path(Shelf::Runs, format!("{}{content:.32}", project_name(project)))
    }

    /// Removes the directories of a project's programs that have ended.
    pub fn clear_runs_of(&self, project: &Path) -> Result<()> {
        self.clear_runs(&project_name(project))
    }

    /// Removes the unleased run directories whose names have this prefix. Files that a program wrote there stay.
    pub(super) fn clear_runs(&self, start: &str) -> Result<()> {
        for path in self.entries(Shelf::Runs)? {
            if !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes())) {
                continue;
            }
            let Some(_no_lease) = self.unless_leased(&path)? else { continue };
            // Another user's directory may not be writable, which is not an error.
            let _ = clear(&path);
        }
        Ok(())
    }
}

fn clear(path: &Path) -> Result<()> {
    let mut folder = ResultFolder::read(path.to_owned(), Vec::new())?;
    let had_outputs = !folder.mark.files.is_empty();
    folder.commit(Mark::new(Default::default()))?;
    if fs_err::read_dir(path)?.flatten().all(|entry| entry.file_name() == MARK) {
        return files::remove(path);
    }
    if had_outputs {
        let warning = failed!("a program wrote files next to its executable, and they are kept in {}", path.display());
        ui::warn(warning.help("move them out of the store, and have it write under its working directory"));
    }
    Ok(())
}
