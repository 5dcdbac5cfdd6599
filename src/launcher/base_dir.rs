//! Makes the paths below a base directory relative to the working directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::probes::{Inode, inode};
use super::roots::Roots;
use crate::base::guard;
use crate::compiler::gcc::GCC;
use crate::compiler::{Arg, Args, Effects};

/// Spells paths from the working directory, whichever links lead to it.
pub struct Relative {
    /// The working directory first, and then each one above it.
    above: Vec<Option<Inode>>,
    known: Mutex<HashMap<PathBuf, Option<usize>>>,
}

impl Relative {
    /// `directory` must hold no link, so that each `..` leads where its name suggests.
    pub fn new(directory: &Path) -> Self {
        Self { above: directory.ancestors().map(inode).collect(), known: Mutex::default() }
    }

    fn levels_up_to(&self, path: &Path) -> Option<usize> {
        let find = || inode(path).and_then(|found| self.above.iter().position(|one| *one == Some(found)));
        *guard(&self.known).entry(path.to_owned()).or_insert_with(find)
    }

    /// Only the start of the path changes, as a `..` after a link cannot be shortened.
    pub fn of(&self, path: &str) -> String {
        let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        let starts = ends.filter(|_| path.starts_with('/')).take_while(|end| !path[..*end].ends_with("/.."));
        let nearest = starts.filter_map(|end| Some((self.levels_up_to(path[..end.max(1)].as_ref())?, end))).min();
        let Some((levels, end)) = nearest else { return path.to_owned() };
        let rest = Some(path[end..].trim_start_matches('/')).filter(|rest| !rest.is_empty());
        match std::iter::repeat_n("..", levels).chain(rest).collect::<Vec<_>>().join("/") {
            text if text.is_empty() => ".".to_owned(),
            // It would be taken for a flag, a response file or the sysroot.
            text if text.starts_with(['-', '@', '=']) => format!("./{text}"),
            text => text,
        }
    }
}

pub struct BaseDir<'a> {
    /// As the user spelt it, and with its links followed.
    spellings: Vec<PathBuf>,
    relative: &'a Relative,
    roots: &'a Roots,
}

impl<'a> BaseDir<'a> {
    pub fn new(base: Option<&Path>, relative: &'a Relative, roots: &'a Roots) -> Self {
        let spellings = base.into_iter().flat_map(|base| base.canonicalize().into_iter().chain([base.to_owned()]));
        Self { spellings: spellings.collect(), relative, roots }
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.spellings.iter().any(|base| path.starts_with(base))
    }

    pub fn path(&self, path: &str) -> String {
        if self.holds(path.as_ref()) && !self.roots.holds(path) { self.relative.of(path) } else { path.to_owned() }
    }

    pub fn flags(&self, flags: &Args) -> Args {
        let has_path = |arg: &Arg| arg.has(Effects::SEARCHES | Effects::INCLUDES | Effects::SYSROOT);
        let change = |arg: &Arg| if has_path(arg) { arg.with_values(|path| self.path(path)) } else { arg.clone() };
        // nvcc may forward a flag that it does not know to gcc.
        let forwarded =
            |arg: &Arg| arg.with_values(|word| GCC.parse([word]).iter().flat_map(|one| change(one).words).collect());
        flags.iter().map(|arg| if arg.is_unknown() { forwarded(arg) } else { change(arg) }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::Dialect;
    use crate::compiler::nvcc::NVCC;

    fn checkout() -> (tempfile::TempDir, String, Relative) {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs_err::create_dir_all(top.join("co/build/-x")).unwrap();
        std::os::unix::fs::symlink("co", top.join("link")).unwrap();
        let relative = Relative::new(&top.join("co/build"));
        (folder, top.display().to_string(), relative)
    }

    #[test]
    fn a_path_is_spelt_from_the_nearest_directory_above() {
        let (_folder, top, relative) = checkout();
        for (path, expected) in [
            ("co/src/k.cu", "../src/k.cu"),
            ("link/src/../k.cu", "../src/../k.cu"),
            ("link/build/../k.cu", "../k.cu"),
            ("co/build/", "."),
            ("co/build/-x", "./-x"),
            ("other", "../../other"),
        ] {
            assert_eq!(relative.of(&format!("{top}/{path}")), expected);
        }
        assert_eq!(relative.of("src/k.cu"), "src/k.cu");
    }

    #[test]
    fn only_paths_below_the_base_change_and_no_define() {
        let ((_folder, top, relative), roots) = (checkout(), Roots::default());
        let base = BaseDir::new(Some(format!("{top}/co").as_ref()), &relative, &roots);
        let expected = |line: &str| shlex::split(&line.replace('T', &top)).unwrap();
        let flags = |line: &str, dialect: &Dialect| base.flags(&dialect.parse(expected(line))).words();
        assert_eq!(
            flags("-IT/co/a -isystem T/co/b -DX=T/co/c -IT/other -I=T/co --sysroot=T/co/d", &GCC),
            expected("-I../a -isystem ../b -DX=T/co/c -IT/other -I=T/co --sysroot=../d")
        );
        assert_eq!(
            flags("-I=T/co/a,T/co/b -Xcompiler -IT/co/c -iquoteT/co/d", &NVCC),
            expected("-I=../a,../b -Xcompiler -IT/co/c -iquote../d")
        );
    }
}
