//! Keeps the manifest of a fetched input from naming anything else on this machine.

use std::path::{Component, Path, PathBuf};

use super::{Config, Input, Location};
use crate::base::{Origin, RelPath, Result, Spanned};

pub(super) struct Confinement<'a> {
    input: &'a str,
    folder: &'a Path,
    /// The fetched tree that holds `folder`. A project on the user's own disk has none.
    tree: Option<PathBuf>,
    /// A repository that the user named by its path may name others in the same way.
    is_local_repository: bool,
}

/// Whether git would look for `address` on this machine. `HOST:PATH` is SSH, and `NAME::` starts a program.
fn is_local_repository(address: &str) -> bool {
    match address.split_once(':') {
        _ if matches!(Path::new(address).components().next(), Some(Component::Prefix(_))) => true,
        Some((start, rest)) => {
            start.contains(std::path::is_separator) || start.eq_ignore_ascii_case("file") || rest.starts_with(':')
        }
        None => true,
    }
}

impl<'a> Confinement<'a> {
    pub fn of(config: &Config, input: &'a str, folder: &'a Path) -> Self {
        let entry = &config.inputs[input];
        let is_fetched = !matches!(entry.location, Location::Path(_));
        Self {
            input,
            folder,
            tree: if is_fetched { Some(folder.to_owned()) } else { entry.confined_to.clone() },
            is_local_repository: matches!(&entry.location, Location::Git { address, .. } if is_local_repository(address)),
        }
    }

    fn refuse(&self, origin: &Origin) -> crate::base::Error {
        invalid!("input `{}` was fetched, so it cannot read outside its own files", self.input).at(origin, "")
    }

    /// Whether `path` stays inside both as it is written, and through the links that it passes.
    fn holds(&self, path: &Path) -> bool {
        let Some(tree) = &self.tree else { return true };
        let within = path.strip_prefix(tree).ok().and_then(RelPath::of);
        within.is_some() && dunce::canonicalize(path).ok().is_none_or(|real| real.starts_with(tree))
    }

    pub fn check_overlay(&self, name: &Spanned<String>) -> Result<()> {
        let path = if name.ends_with(".toml") { name.value.clone() } else { format!("overlays/{}.toml", name.value) };
        if self.holds(&self.folder.join(path)) {
            return Ok(());
        }
        Err(self.refuse(&name.origin).help("if you trust it, clone it, and make it a `path` input"))
    }

    /// A path in `input` has been joined to the directory of its manifest.
    pub fn check_input(&self, input: &mut Input) -> Result<()> {
        let is_allowed = match &input.location {
            _ if self.tree.is_none() => true,
            Location::Path(path) => self.holds(path.as_ref()),
            Location::Git { address, .. } => self.is_local_repository || !is_local_repository(address),
            Location::Url { url, .. } => url.scheme() != "file",
            Location::Crate { .. } => true,
        };
        input.confined_to = self.tree.clone();
        if is_allowed {
            return Ok(());
        }
        let help = format!("declare that input in this project, and give it to `{}` with `follows`", self.input);
        Err(self.refuse(&input.origin).help(help))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_are_told_apart_as_git_does() {
        for local in ["../lib", "/srv/a:b", "lib", "file:///srv/lib", "FILE:///srv", "ext::sh -c x", "./a:b"] {
            assert!(super::is_local_repository(local), "{local}");
        }
        for remote in ["https://example.org/lib", "git@example.org:a/lib", "ssh://example.org/lib"] {
            assert!(!super::is_local_repository(remote), "{remote}");
        }
    }
}
