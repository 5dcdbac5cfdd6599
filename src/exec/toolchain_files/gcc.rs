//! Where a locked gcc looks for its programs, its headers and its libraries. It is asked, as releases differ.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use super::mounted::{Mounted, Place};
use crate::base::{Result, files, guard};
use crate::compiler::gcc::SearchPaths;
use crate::store::Store;
use crate::toolchain::RELATIVE_GCC;

pub(super) struct Gcc {
    /// `cc1` or `cc1plus`.
    pub compiler: &'static str,
    programs: Vec<Place>,
    pub include: Vec<Place>,
    pub libraries: Vec<Place>,
}

fn ask(store: &Store, mounted: &Mounted, driver: &str, language: &str) -> Result<SearchPaths> {
    let root = store.temp();
    for (path, contents) in &mounted.mounts {
        files::create_parent(&root.join(path))?;
        fs_err::os::unix::fs::symlink(&contents.root, root.join(path))?;
    }
    let mut command = Command::new(root.join(driver));
    command.arg0(driver).args(RELATIVE_GCC).args(SearchPaths::question(language));
    let said = command.current_dir(&*root).env_clear().stdin(Stdio::null()).output()?;
    let text = String::from_utf8_lossy(&said.stderr);
    let paths = SearchPaths::parse(&text).filter(|_| said.status.success());
    paths.ok_or_else(|| failed!("{driver} does not start").with_output(text))
}

impl Gcc {
    /// Selects the driver, the directories that it searches and the specs that it reads there.
    pub fn select(store: &Store, mounted: &mut Mounted, driver: &str) -> Result<Self> {
        let (language, compiler) = if driver.ends_with("++") { ("c++", "cc1plus") } else { ("c", "cc1") };
        let program = mounted.select_path(driver).ok_or_else(|| failed!("the toolchain has no {driver}"))?;
        let contents = mounted.contents(program).clone();
        let mut known = guard(&contents.compilers);
        let paths = match known.get(driver) {
            Some(paths) => paths.clone(),
            None => Arc::new(ask(store, mounted, driver, language)?),
        };
        known.insert(driver.to_owned(), paths.clone());
        drop(known);
        let [programs, include, libraries] = [&paths.programs, &paths.include, &paths.libraries]
            .map(|list| list.iter().filter_map(|path| mounted.select_path(path)).collect::<Vec<_>>());
        for directory in &libraries {
            mounted.select_matching(*directory, |name| name.ends_with("specs") || name.ends_with(".spec"));
        }
        Ok(Self { compiler, programs, include, libraries })
    }

    pub fn select_programs(&self, mounted: &mut Mounted, names: &[&str]) {
        for directory in &self.programs {
            mounted.select_matching(*directory, |name| names.contains(&name));
        }
    }
}
