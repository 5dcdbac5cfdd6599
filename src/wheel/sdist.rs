//! A source distribution, which every build back end must be able to make.

use std::path::{Path, PathBuf};

use super::metadata::PyProject;
use crate::base::{Result, files, list, ui};
use crate::store::MARK;
use crate::store::secret_key;

/// A directory that holds one of these was made by a tool.
const MADE: [&str; 4] = [MARK, "pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt"];

/// What git does not ignore; outside a repository, every file but for those that tools made.
fn sources(root: &Path) -> Result<Vec<PathBuf>> {
    let ask = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let listed = std::process::Command::new("git").args(ask).current_dir(root).output().ok();
    let listed = listed.filter(|output| output.status.success() && !output.stdout.is_empty());
    let starts: Vec<PathBuf> = match listed {
        Some(output) => String::from_utf8(output.stdout)?
            .split_terminator('\0')
            .map(|name| root.join(name))
            .filter(|path| path.exists())
            .collect(),
        None => vec![root.to_owned()],
    };
    let is_source = |path: &Path| {
        let mut directories = path.ancestors().take_while(|one| *one != root);
        !directories.any(|one| {
            one == root.join("dist")
                || one.ends_with(".git")
                || one.ends_with("__pycache__")
                || MADE.iter().any(|mark| one.join(mark).exists())
        })
    };
    let mut found = Vec::new();
    for start in starts {
        for entry in
            walkdir::WalkDir::new(start).follow_links(true).into_iter().filter_entry(|entry| is_source(entry.path()))
        {
            found.extend(Some(entry?.into_path()).filter(|path| path.is_file() && *path != root.join("PKG-INFO")));
        }
    }
    found.sort();
    found.dedup();
    let is_key = |path: &Path| path.metadata().is_ok_and(|file| secret_key::is_in(path, file.len()));
    let keys: Vec<PathBuf> = found.extract_if(.., |path| is_key(path) || path.ends_with(".env")).collect();
    if !keys.is_empty() {
        ui::warn(invalid!(
            "the sdist leaves out {}, which may hold secrets",
            list(keys.iter().map(|key| key.display()))
        ));
    }
    Ok(found)
}

pub fn write_sdist(project: &PyProject, directory: &Path) -> Result<PathBuf> {
    let (stem, sources) = (format!("{}-{}", project.name, project.version), sources(&project.root)?);
    let path = directory.join(format!("{stem}.tar.gz"));
    let mut draft = files::Draft::new(&path)?;
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(&mut draft.file, Default::default()));
    let mut add = |name: &Path, bytes: &[u8], is_executable: bool| {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(if is_executable { 0o755 } else { 0o644 });
        header.set_mtime(files::EPOCH);
        archive.append_data(&mut header, Path::new(&stem).join(name), bytes)
    };
    add("PKG-INFO".as_ref(), project.metadata()?.as_bytes(), false)?;
    for source in sources {
        add(
            source.strip_prefix(&project.root)?,
            &fs_err::read(&source)?,
            files::is_executable(&fs_err::metadata(&source)?),
        )?;
    }
    archive.into_inner()?.finish()?;
    draft.commit()?;
    Ok(path)
}
