//! The copy of this program that an exported flake builds with. Nix's sandbox has no libc, so one that is not linked
//! statically takes its loader and its libraries along.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::export::FOLDER;
use crate::base::{Platform, Result, files, ui};

/// Many projects have git ignore `*.so*`, or convert line ends.
const FOR_GIT: [(&str, &str); 2] = [(".gitignore", "!*\n"), (".gitattributes", "[!.]* binary\n")];

/// Files, by their names in the export.
pub struct Builder(BTreeMap<String, PathBuf>);

/// From what the loader prints for `ldd`.
fn libraries(listing: &str) -> impl Iterator<Item = (String, PathBuf)> {
    listing.lines().filter_map(|line| {
        let found = line.trim().rsplit_once(" (0x")?.0;
        let (name, path) = found.split_once(" => ").unwrap_or((found, found));
        let name = if name.starts_with('/') { "loader" } else { name };
        path.starts_with('/').then(|| (name.to_owned(), path.into()))
    })
}

impl Builder {
    pub fn this_program() -> Result<Self> {
        let program = PathBuf::from("/proc/self/exe");
        let mut ldd = Command::new(&program);
        let listing = ldd.arg("--version").env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").output()?.stdout;
        let mut all: BTreeMap<_, _> = libraries(&String::from_utf8_lossy(&listing)).collect();
        all.insert("cudabuild".to_owned(), program);
        Ok(Self(all))
    }

    /// Returns the paths in the project of the files that changed.
    pub fn write(&self, project: &Path) -> Result<Vec<String>> {
        let folder = format!("{FOLDER}/builder/{}", Platform::here());
        let mut contents = Vec::from(FOR_GIT.map(|(name, text)| (name, text.as_bytes().to_vec())));
        for (name, path) in &self.0 {
            contents.push((name, fs_err::read(path)?));
        }
        let mut written = Vec::new();
        for (name, bytes) in &contents {
            let place = project.join(&folder).join(name);
            if std::fs::read(&place).ok().as_ref() != Some(bytes) {
                files::replace(&place, bytes)?;
                written.push(format!("{folder}/{name}"));
            }
            files::set_executable(&place, !name.starts_with('.'))?;
        }
        // Its presence tells the flake how to start the program.
        if !self.0.contains_key("loader") {
            files::remove(&project.join(&folder).join("loader"))?;
        }
        if !written.is_empty() {
            let size = ui::size(contents.iter().map(|(_, bytes)| bytes.len() as u64).sum());
            ui::status("Wrote", format!("{folder}/, a copy of this cudabuild for Nix to build with ({size})"));
        }
        Ok(written)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_loader_and_each_library_are_found() {
        let listing =
            "\tlinux-vdso.so.1 (0x7f)\n\tlibc.so.6 => /a b/libc-2.31.so (0x7f)\n\t/lib64/ld.so.2 => /c/ld.so (0x7f)";
        let found: Vec<_> =
            super::libraries(listing).map(|(name, path)| format!("{name} {}", path.display())).collect();
        assert_eq!(found, ["libc.so.6 /a b/libc-2.31.so", "loader /c/ld.so"]);
        assert_eq!(super::libraries("cudabuild 0.1.0").count(), 0);
    }
}
