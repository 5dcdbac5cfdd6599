//! The host compiler under `develop`: the locked gcc, or with `gcc = "system"` the machine's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::machine::{Machine, variable};
use crate::base::{Platform, Result, Version, ui};
use crate::launcher::{Compiler, compilers_on_path, write_wrappers};
use crate::project::Setup;
use crate::store::Store;
use crate::toolchain::for_develop::HOME;

type Variables = BTreeMap<String, String>;

fn put_first(directories: &[String], name: &str, all: &mut Variables) {
    let list = directories.iter().cloned().chain(all.remove(name));
    all.insert(name.to_owned(), Vec::from_iter(list).join(":"));
}

/// Has the locked gcc go through the launcher, as the prefix's own nvcc does.
pub fn use_locked_gcc(store: &Store, top: &Path, all: &mut Variables) -> Result<()> {
    let compilers = ["cc", "c++", "gcc", "g++"].map(|name| top.join(HOME).join("bin").join(name));
    let (wrappers, triple) = (write_wrappers(store, &compilers, "".as_ref())?, Platform::here().triple());
    // gcov reads only the notes of its own gcc. Another `develop` may have linked it already.
    match fs_err::os::unix::fs::symlink(top.join(format!("bin/{triple}-gcov")), wrappers.join("gcov")) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    all.extend(
        [("CC", "gcc"), ("CXX", "g++")].map(|(name, gcc)| (name.to_owned(), wrappers.join(gcc).display().to_string())),
    );
    put_first(&[wrappers.display().to_string()], "PATH", all);
    // This gcc cannot use the machine's libraries, so pkg-config must not offer them.
    if users_own(store, "PKG_CONFIG_LIBDIR").is_none() {
        all.insert("PKG_CONFIG_LIBDIR".to_owned(), format!("{}/{triple}/sysroot/usr/lib64/pkgconfig", top.display()));
    }
    Ok(())
}

/// A variable that no enclosing `develop` has set.
pub fn users_own(store: &Store, name: &str) -> Option<String> {
    variable(name).filter(|value| !Path::new(value).starts_with(store.root()))
}

pub struct SystemGcc {
    c: PathBuf,
    pub cxx: PathBuf,
    version: Version,
}

impl SystemGcc {
    /// Those that `CC` and `CXX` name, as a site's modules set them, or else those on `PATH`.
    pub fn find(store: &Store) -> Result<Self> {
        let on_path = compilers_on_path(store);
        let find = |name: &str, usual: &str| {
            let named = users_own(store, name).and_then(|program| Compiler::find(program.as_ref(), &[]).ok());
            let named = named.filter(|one| one.is_cached() && one.prefix.is_none() && one.path.is_absolute());
            let missing = || {
                failed!("the manifest asks for this machine's gcc, and there is no `{usual}` on PATH")
                    .help("install it, or remove gcc = \"system\" under [host]")
            };
            named.map(|one| one.path).or(on_path.iter().find(|one| one.ends_with(usual)).cloned()).ok_or_else(missing)
        };
        let (c, cxx) = (find("CC", "gcc")?, find("CXX", "g++")?);
        let said = Command::new(&cxx).args(["-dumpfullversion", "-dumpversion"]).output()?.stdout;
        Ok(Self { c, cxx, version: Version::leading(&String::from_utf8_lossy(&said)) })
    }

    pub fn identity(&self) -> String {
        format!("{} {}", self.cxx.display(), self.version)
    }

    fn warn_if_refused(&self, setup: &Setup) {
        let cuda = &setup.resolution.cuda;
        if let Some(row) = setup.config.tables.toolkit(cuda).filter(|row| !row.gcc.allows(&self.version)) {
            let warning = failed!("CUDA {cuda} takes gcc {}, and {} is {}", row.gcc, self.cxx.display(), self.version);
            ui::warn(warning.help("name another in CC and CXX, or choose a `cuda.version` by `cudabuild versions`"));
        }
    }

    /// Puts it in the locked one's place. The locked gcc finds the locked libraries by its specs, and this one by variables.
    pub fn take_over(&self, store: &Store, setup: &Setup, top: &Path, all: &mut Variables) -> Result<()> {
        self.warn_if_refused(setup);
        let (machine, home, top) = (Machine::new(store)?, top.join(HOME).display().to_string(), top.display());
        all.remove("AR");
        all.extend([
            ("CC".to_owned(), machine.script_for(&self.c)?),
            ("CXX".to_owned(), machine.script_for(&self.cxx)?),
        ]);
        all.extend(["CUDAHOSTCXX", "NVCC_CCBIN"].map(|name| (name.to_owned(), self.cxx.display().to_string())));
        put_first(&machine.directories(false)?, "PATH", all);
        let (mut include, mut lib) = (strings![format!("{home}/include")], strings![format!("{home}/lib64")]);
        // The locked tools bring their own zlib and OpenSSL, which must not hide the machine's for nothing.
        let is_nvidias =
            |name: &String| setup.config.tables.libraries.get(name).is_some_and(|known| known.is_nvidias());
        if setup.config.libraries.keys().all(|name| is_nvidias(name) || name == crate::config::TORCH) {
            all.insert("CMAKE_PREFIX_PATH".to_owned(), home.clone());
            all.remove("PKG_CONFIG_PATH");
        } else {
            include.push(format!("{top}/include"));
            lib.push(format!("{top}/lib"));
        }
        let linked = [lib.clone(), strings![format!("{home}/lib64/stubs")]].concat();
        for (name, directories) in [
            ("C_INCLUDE_PATH", &include),
            ("CPLUS_INCLUDE_PATH", &include),
            ("LD_RUN_PATH", &lib),
            ("LIBRARY_PATH", &linked),
        ] {
            put_first(directories, name, all);
        }
        Ok(())
    }
}
