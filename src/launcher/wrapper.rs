//! Scripts that run one compiler through the launcher, for tools that take a single path as their compiler.

use std::path::{Path, PathBuf};

use crate::base::{Digest, Result, files};
use crate::store::{Store, access};

const HEAD: &str = "#!/bin/sh\ncompiler=";
const BODY: &str = r#"launcher=${CUDABUILD-$launcher}
if [ -x "$launcher" ]; then exec "$launcher" "$compiler" "$@"; fi
exec "$compiler" "$@"
"#;
/// Build tools look for a toolkit's other files beside its nvcc.
const BESIDE_NVCC: [&str; 5] = ["include", "lib", "lib64", "nvvm", "targets"];

fn script(compiler: &Path, launcher: &Path) -> Result<String> {
    let [compiler, launcher] = [compiler, launcher].map(|path| path.to_string_lossy());
    Ok(format!("{HEAD}{}\nlauncher={}\n{BODY}", shlex::try_quote(&compiler)?, shlex::try_quote(&launcher)?))
}

/// The compiler behind one of these scripts, or behind one that only starts it, as Debian's nvcc does.
pub fn wrapped(script: &str) -> Option<String> {
    if let Some(ours) = script.strip_prefix(HEAD).and_then(|rest| rest.strip_suffix(BODY)) {
        let [compiler, _launcher] = <[String; 2]>::try_from(shlex::split(ours)?).ok()?;
        return Some(compiler);
    }
    let shell = script.lines().next()?.strip_prefix("#!")?.trim();
    let mut lines = script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let path = lines.next()?.strip_prefix("exec ")?.strip_suffix(" \"$@\"")?;
    let is_literal = path.starts_with('/') && path.chars().all(|c| c.is_ascii_alphanumeric() || "/._+-".contains(c));
    (["/bin/sh", "/bin/bash"].contains(&shell) && is_literal && lines.next().is_none()).then(|| path.to_owned())
}

/// Writes a script for each compiler, under its own name, and returns their directory. Build directories keep these
/// paths, so garbage collection leaves them. With an empty `launcher`, they use the one that `CUDABUILD` names.
pub fn write_wrappers(store: &Store, compilers: &[PathBuf], launcher: &Path) -> Result<PathBuf> {
    let scripts: Vec<String> = compilers.iter().map(|compiler| script(compiler, launcher)).collect::<Result<_>>()?;
    let top = store.root().join("wrappers").join(format!("{:.16}", Digest::of(scripts.concat())));
    access::create_directory(&top.join("bin"))?;
    for (compiler, text) in compilers.iter().zip(scripts) {
        let path = top.join("bin").join(compiler.file_name().unwrap_or_default());
        if std::fs::read_to_string(&path).is_ok_and(|old| old == text) {
            continue;
        }
        if let Some(toolkit) = compiler.ancestors().nth(2).filter(|_| compiler.ends_with("nvcc")) {
            for name in BESIDE_NVCC.into_iter().filter(|name| toolkit.join(name).exists()) {
                let link = store.temp();
                fs_err::os::unix::fs::symlink(toolkit.join(name), &*link)?;
                fs_err::rename(&*link, top.join(name))?;
            }
        }
        let temp = store.temp();
        fs_err::write(&*temp, text)?;
        files::set_executable(&temp, true)?;
        store.install(&temp, &path)?;
    }
    Ok(top.join("bin"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_that_adds_nothing_is_seen_through() {
        let ours = script("/it's $(a)/g++".as_ref(), "".as_ref()).unwrap();
        assert_eq!(wrapped(&ours).unwrap(), "/it's $(a)/g++");
        assert_eq!(wrapped("#!/bin/sh\n# Debian's\nexec /usr/lib/cuda/nvcc \"$@\"\n").unwrap(), "/usr/lib/cuda/nvcc");
        for other in [
            &ours.replace("\nlauncher=''", "\nexport CPATH=x\nlauncher=''"),
            "#!/bin/sh\nexec /bin/gcc -O2 \"$@\"",
            "#!/bin/sh\nexec /$V/gcc \"$@\"",
            "#!/bin/sh\nexport CPATH=x\nexec /bin/gcc \"$@\"",
        ] {
            assert_eq!(wrapped(other), None, "{other}");
        }
    }
}
