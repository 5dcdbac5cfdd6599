//! A source distribution, which every build back end must be able to make.

use std::path::{Path, PathBuf};

use super::metadata::PyProject;
use super::sources::sources;
use crate::base::{Result, files};

pub fn write_sdist(project: &PyProject, directory: &Path) -> Result<PathBuf> {
    let (stem, mut sources) = (format!("{}-{}", project.name, project.version), sources(&project.root)?);
    // The metadata names them, so they must be there even if git ignores them.
    sources.extend(project.licence_files()?.iter().map(|path| PathBuf::from(path.as_str())));
    sources.sort();
    sources.dedup();
    let path = directory.join(format!("{stem}.tar.gz"));
    let mut draft = files::Draft::at_known_name(&path)?;
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(&mut draft.file, Default::default()));
    let mut add = |name: &Path, bytes: &[u8], is_executable: bool| {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(if is_executable { 0o755 } else { 0o644 });
        header.set_mtime(files::EPOCH);
        archive.append_data(&mut header, Path::new(&stem).join(name), bytes)
    };
    // A wheel also requires what its binaries load.
    let metadata = project.metadata()?.replacen("\nName:", "\nDynamic: Requires-Dist\nName:", 1);
    add("PKG-INFO".as_ref(), metadata.as_bytes(), false)?;
    for name in sources {
        let source = project.root.join(&name);
        add(&name, &fs_err::read(&source)?, files::is_executable(&fs_err::metadata(&source)?))?;
    }
    archive.into_inner()?.finish()?;
    draft.commit()?;
    Ok(path)
}
