//! Directories whose place should not matter: the compiler's installation, and the temporary environment of a Python
//! build. Keys and records have a mark instead, unless the output depends on the place.

use std::path::Path;

use memchr::memmem;

use crate::base::{replaced, unique};

/// How pip, `python -m build` and uv start the random name of a build's environment.
const ENVIRONMENTS: [&str; 3] = ["/pip-build-env-", "/build-env-", "/builds-v0/.tmp"];
/// What outputs call such an environment.
const ENVIRONMENT: &str = "/build-env";

#[derive(Debug, Default)]
pub struct Roots {
    /// Each ends with a slash.
    directories: Vec<String>,
    /// 1 if the first is the installation. The others are environments.
    installations: usize,
}

/// No path, argument or variable can hold a NUL.
fn mark(index: usize) -> String {
    format!("\0{index}/")
}

fn environment_in(argument: &str) -> Option<&str> {
    let name = ENVIRONMENTS.iter().find_map(|start| Some(argument.find(start)? + start.len()))?;
    Some(&argument[argument.find('/')?..name + argument[name..].find('/')?])
}

impl Roots {
    /// `own` are the caller's directory and source. A root that holds either would hide the project's own paths.
    pub fn new(installation: Option<&Path>, base: Option<&Path>, arguments: &[String], own: &[&Path]) -> Self {
        // A depfile escapes other characters, and would keep such a root.
        let is_usable = |root: &&str| {
            let is_plain = root.chars().all(|c| c.is_alphanumeric() || "/._+-@".contains(c));
            is_plain && !own.iter().any(|path| path.starts_with(root))
        };
        let is_below_base = |root: &&str| base.is_some_and(|base| Path::new(root).starts_with(base));
        let environments = arguments.iter().filter_map(|argument| environment_in(argument));
        let environments = unique(environments.filter(is_usable).filter(is_below_base));
        let is_apart = |root: &&str| !environments.iter().any(|other| Path::new(root).starts_with(other));
        let installation = installation.and_then(Path::to_str).filter(is_usable).filter(is_apart);
        let directories = installation.into_iter().chain(environments).map(|root| format!("{root}/")).collect();
        Self { directories, installations: installation.iter().len() }
    }

    pub fn get(&self, index: usize) -> Option<&str> {
        self.directories.get(index).map(String::as_str)
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.directories.iter().map(String::as_str)
    }

    pub fn holds(&self, path: &str) -> bool {
        self.directories.iter().any(|root| path.starts_with(root))
    }

    /// gcc's flags that keep the environments' random names out of its output.
    pub fn prefix_maps(&self) -> impl Iterator<Item = String> {
        self.directories[self.installations..].iter().map(|root| format!("-ffile-prefix-map={root}={ENVIRONMENT}/"))
    }

    /// Those that no prefix map keeps out of debug information.
    pub fn unmapped(&self) -> std::ops::Range<usize> {
        0..self.installations
    }

    /// Whether a record may serve another place of any of them. Debug information ties it to the installation.
    pub fn any_is_left_open(&self, records_paths: bool) -> bool {
        self.directories.len() > if records_paths { self.installations } else { 0 }
    }

    pub fn found_in(&self, bytes: &[u8]) -> Vec<usize> {
        let is_found = |index: &usize| memmem::find(bytes, self.directories[*index].as_bytes()).is_some();
        (0..self.directories.len()).filter(is_found).collect()
    }

    pub fn hide_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let roots = self.directories.iter().enumerate();
        roots.fold(bytes.to_vec(), |bytes, (index, root)| replaced(&bytes, root, mark(index).as_bytes()))
    }

    pub fn show_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let roots = self.directories.iter().enumerate();
        roots.fold(bytes.to_vec(), |bytes, (index, root)| replaced(&bytes, &mark(index), root.as_bytes()))
    }

    pub fn hide(&self, text: &str) -> String {
        let roots = self.directories.iter().enumerate();
        roots.fold(text.to_owned(), |text, (index, root)| text.replace(root, &mark(index)))
    }

    pub fn show(&self, text: &str) -> String {
        if !text.contains('\0') {
            return text.to_owned();
        }
        let roots = self.directories.iter().enumerate();
        roots.fold(text.to_owned(), |text, (index, root)| text.replace(&mark(index), root))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roots(installation: &str, base: &str, argument: &str) -> Roots {
        Roots::new(
            Some(installation.as_ref()),
            Some(base.as_ref()),
            &[argument.to_owned()],
            &["/work/project".as_ref()],
        )
    }

    #[test]
    fn what_one_place_hides_another_shows_as_its_own() {
        let first = roots("/opt/a", "/tmp", "-I/tmp/pip-build-env-x1/overlay/include");
        let second = roots("/home/b/env", "/tmp", "-I/tmp/pip-build-env-y2/overlay/include");
        let hidden = first.hide("/opt/a/k.h /opt/ab/k.h /tmp/pip-build-env-x1/t.h");
        assert_eq!(second.show(&hidden), "/home/b/env/k.h /opt/ab/k.h /tmp/pip-build-env-y2/t.h");
        assert_eq!(Vec::from_iter(first.prefix_maps()), ["-ffile-prefix-map=/tmp/pip-build-env-x1/=/build-env/"]);
        assert_eq!((first.unmapped(), first.found_in(b"\0/opt/a/k.h")), (0..1, vec![0]));
    }

    #[test]
    fn the_project_and_what_lies_outside_the_base_are_no_roots() {
        assert!(roots("/work", "/home", "-I/tmp/pip-build-env-x/include").directories.is_empty());
        assert!(roots("/with space", "/", "-DX=/build-env-").directories.is_empty());
    }
}
