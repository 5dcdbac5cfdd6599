//! Scripts that run one compiler through the launcher, for tools that take a single path as their compiler.

use std::path::{Path, PathBuf};

use crate::base::{Digest, Result, files};
use crate::store::{Store, access};

const HEAD: &str = "#!/bin/sh\ncompiler=";
const BODY: &str = r#"launcher=${CUDABUILD-$launcher}
if [ -x "$launcher" ]; then exec "$launcher" "$compiler" "$@"; fi
exec "$compiler" "$@"
"#;
/// Builds look for these beside nvcc.
const NVIDIAS_PROGRAMS: &str = "bin2c compute-sanitizer crt cu++filt cuda-gdb cudafe++ cuobjdump fatbinary ncu nsys \
    nvdisasm nvlink nvprune ptxas";
const SHELF: &str = "wrappers";
const STAND_IN: &str = r#"case $1 in
  '' | -*) exec "$ccache" "$@" ;;
esac
while case $1 in */*=* | -*) false ;; *=*) ;; *) false ;; esac; do shift; done
case ${1##*/} in ccache | cudabuild | cudabuild-launcher) exec "$@" ;; esac
program=$(command -v "$1") || exec "$@"
shift
launcher=${CUDABUILD-$launcher}
if [ -x "$launcher" ] && [ -x "$program" ]; then exec "$launcher" "$program" "$@"; fi
exec "$program" "$@"
"#;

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

fn write_script(store: &Store, path: &Path, text: &str) -> Result<()> {
    let temp = store.temp();
    fs_err::write(&*temp, text)?;
    files::set_executable(&temp, true)?;
    store.install(&temp, path)
}

fn directory_for(store: &Store, text: &str) -> Result<PathBuf> {
    let bin = store.root().join(SHELF).join(format!("{:.16}/bin", Digest::of(text)));
    access::create_directory(&bin).map(|()| bin)
}

/// Builds take the directory above nvcc's or an MPI compiler's for its installation, so `top` gets links to all that it has.
fn link_installation(compiler: &Path, top: &Path) -> Result<()> {
    let name = compiler.file_name().unwrap_or_default().to_string_lossy();
    let Some(real) = compiler.ancestors().nth(2).filter(|_| name == "nvcc" || name.starts_with("mpi")) else {
        return Ok(());
    };
    let entries = std::fs::read_dir(real).into_iter().flatten().flatten().map(|entry| PathBuf::from(entry.file_name()));
    let programs = NVIDIAS_PROGRAMS.split(' ').filter(|_| name == "nvcc").map(|name| Path::new("bin").join(name));
    for within in entries.chain(programs).filter(|within| real.join(within).exists()) {
        match fs_err::os::unix::fs::symlink(real.join(&within), top.join(&within)) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

/// Writes a script for each compiler, under its own name, and returns their directory. Build directories keep these
/// paths, so garbage collection leaves them. With an empty `launcher`, they use the one that `CUDABUILD` names.
pub fn write_wrappers(store: &Store, compilers: &[PathBuf], launcher: &Path) -> Result<PathBuf> {
    let scripts: Vec<String> = compilers.iter().map(|compiler| script(compiler, launcher)).collect::<Result<_>>()?;
    let bin = directory_for(store, &scripts.concat())?;
    for (compiler, text) in compilers.iter().zip(scripts) {
        link_installation(compiler, &bin.with_file_name(""))?;
        let path = bin.join(compiler.file_name().unwrap_or_default());
        if !std::fs::read_to_string(&path).is_ok_and(|old| old == text) {
            write_script(store, &path, &text)?;
        }
    }
    Ok(bin)
}

/// Writes a script that goes before any compiler, and returns its path. Beside it is the same as `ccache`, but only if
/// the machine has one: Meson records that by its bare name.
pub fn write_stand_ins(store: &Store, launcher: &Path) -> Result<PathBuf> {
    let real = program_outside(store, "ccache").unwrap_or_default();
    let [real, launcher] = [&real, launcher].map(|path| path.to_string_lossy());
    let text = format!(
        "#!/bin/sh\nccache={}\nlauncher={}\n{STAND_IN}",
        shlex::try_quote(&real)?,
        shlex::try_quote(&launcher)?
    );
    let bin = directory_for(store, &text)?;
    let (own, ccache) = (bin.join("cudabuild-launcher"), (!real.is_empty()).then(|| bin.join("ccache")));
    for path in ccache.iter().chain([&own]).filter(|path| !path.exists()) {
        write_script(store, path, &text)?;
    }
    Ok(own)
}

/// The first program of this name on `PATH` that is none of our scripts.
pub fn program_outside(store: &Store, name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).filter(|one| one.is_absolute() && !one.starts_with(store.root()));
    directories.map(|directory| directory.join(name)).find(|program| program.is_file())
}

/// Spells a path through the links of `link_installation` as the real one, so that no output and no key names the store.
pub fn with_real_paths(store: &Store, argument: &str) -> String {
    let shelf = format!("{}/{SHELF}/", store.root().display());
    let mut parts = argument.split(&shelf);
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let name_at = part.find('/').map_or(part.len(), |at| at + 1);
        let (link, rest) =
            part.split_at(part[name_at..].find(['/', ',', ':', '"', ' ']).map_or(part.len(), |at| name_at + at));
        let link = format!("{shelf}{link}");
        text += &std::fs::read_link(&link).map_or(link, |real| real.display().to_string());
        text += rest;
    }
    text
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
