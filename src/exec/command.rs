//! Before and after a user's command.

use std::path::{Path, PathBuf};

use crate::base::{Digest, Result, Spanned, files, glob, list};

/// What sets a user's command apart from a compiler's: it may change directory, and its outputs are not known before.
#[derive(Clone)]
pub struct UserCommand {
    /// Where it starts.
    pub folder: String,
    /// Globs under `out/`. With none, all that it writes there counts.
    pub outputs: Vec<Spanned<String>>,
    /// What it gets of this machine, which differs between the sandboxes. `Engine::with_sandbox` sets it.
    pub sandbox: Option<Digest>,
}

impl UserCommand {
    /// Equal times keep make from regenerating files that came ready-made.
    pub(super) fn arrange(&self, root: &Path, inputs: &[PathBuf]) -> Result<()> {
        fs_err::create_dir_all(root.join(&self.folder))?;
        inputs.iter().try_for_each(|input| Ok(fs_err::File::open(input)?.set_modified(files::fixed_time(0))?))
    }

    /// The outputs that it left. A link counts as the file that it leads to, which must be the step's own.
    pub(super) fn written(&self, root: &Path) -> Result<Vec<String>> {
        let (out, own) = (root.join("out"), fs_err::canonicalize(root)?);
        let mut names = Vec::new();
        for entry in walkdir::WalkDir::new(&out).sort_by_file_name() {
            let entry = entry?;
            if !entry.path().is_dir() {
                names.push(entry.path().strip_prefix(&out)?.to_string_lossy().into_owned());
            }
        }
        let mut globs = Vec::new();
        for pattern in &self.outputs {
            let matcher = glob(pattern, &pattern.origin)?;
            if !names.iter().any(|name| matcher.is_match(name)) {
                let wrote = if names.is_empty() { "nothing".to_owned() } else { list(names.iter().take(10)) };
                let error = failed!("the command wrote nothing that matches `{}`", **pattern).at(&pattern.origin, "");
                return Err(error.help(format!("under $OUT it wrote {wrote}")));
            }
            globs.push(matcher);
        }
        names.retain(|name| globs.is_empty() || globs.iter().any(|glob| glob.is_match(name)));
        if names.is_empty() {
            return Err(
                failed!("the command wrote no output").help("have it write under the directory that $OUT names")
            );
        }
        match names.iter().find(|name| !out.join(name).canonicalize().is_ok_and(|real| real.starts_with(&own))) {
            Some(name) => Err(failed!("the output {name} is a link to a file that the command did not make")
                .help("copy the file, or link to it by a relative path")),
            None => Ok(names.into_iter().map(|name| format!("out/{name}")).collect()),
        }
    }
}
