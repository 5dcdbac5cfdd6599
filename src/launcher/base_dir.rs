//! Makes the paths below a base directory relative to the working directory.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::roots::Roots;
use crate::base::guard;

/// The flags of gcc and nvcc whose value is a path, either joined to them or in the next argument.
const WITH_PATH: [&str; 11] = [
    "--include-path",
    "--system-include",
    "--pre-include",
    "--sysroot",
    "-I",
    "-isystem",
    "-isysroot",
    "-iquote",
    "-idirafter",
    "-include",
    "-imacros",
];
/// Their values are for other programs.
const HANDS_ON: &str = "-X";

type Identity = (u64, u64);

fn identity(path: &Path) -> Option<Identity> {
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// Spells paths from the working directory, whichever links lead to it.
pub struct Relative {
    /// The working directory first, and then each one above it.
    above: Vec<Option<Identity>>,
    known: Mutex<HashMap<PathBuf, Option<usize>>>,
}

impl Relative {
    /// `directory` must hold no link, so that each `..` leads where its name suggests.
    pub fn new(directory: &Path) -> Self {
        Self { above: directory.ancestors().map(identity).collect(), known: Mutex::default() }
    }

    fn levels_up_to(&self, path: &Path) -> Option<usize> {
        let find = || identity(path).and_then(|found| self.above.iter().position(|one| *one == Some(found)));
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

    /// nvcc takes lists with commas.
    pub fn flags(&self, flags: &[String], has_lists: bool) -> Vec<String> {
        let value = |text: &str| match has_lists {
            true => text.split(',').map(|path| self.path(path)).collect::<Vec<_>>().join(","),
            false => self.path(text),
        };
        let (mut changed, mut rest) = (Vec::new(), flags.iter());
        while let Some(flag) = rest.next() {
            match WITH_PATH.iter().find_map(|name| Some((name, flag.strip_prefix(name)?))) {
                Some((_, "")) => changed.extend([flag.clone()].into_iter().chain(rest.next().map(|path| value(path)))),
                Some((name, joined)) => changed.push(match joined.strip_prefix('=') {
                    Some(path) if has_lists || name.starts_with("--") => format!("{name}={}", value(path)),
                    _ => format!("{name}{}", value(joined)),
                }),
                None if flag.starts_with(HANDS_ON) && !flag.contains('=') => {
                    changed.extend([flag].into_iter().chain(rest.next()).cloned());
                }
                None => changed.push(flag.clone()),
            }
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let flags = |line: &str, has_lists| base.flags(&shlex::split(&line.replace('T', &top)).unwrap(), has_lists);
        let expected = |line: &str| shlex::split(&line.replace('T', &top)).unwrap();
        assert_eq!(
            flags("-IT/co/a -isystem T/co/b -DX=T/co/c -IT/other -I=T/co --sysroot=T/co/d", false),
            expected("-I../a -isystem ../b -DX=T/co/c -IT/other -I=T/co --sysroot=../d")
        );
        assert_eq!(flags("-I=T/co/a,T/co/b -Xcompiler -I T/co/c", true), expected("-I=../a,../b -Xcompiler -I T/co/c"));
    }
}
