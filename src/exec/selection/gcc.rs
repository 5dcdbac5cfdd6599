//! Where a locked gcc looks for its programs, its headers and its libraries. It is asked, as releases differ.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use super::mounted::{Mounted, Place};
use crate::base::{Result, files, guard};
use crate::fetch::RELATIVE_GCC;
use crate::store::Store;

/// gcc includes it by itself, and says nothing if it is missing.
pub(super) const PREDEFINED: &str = "stdc-predef.h";

/// As gcc spells them, with every `..` on the way.
#[derive(Debug, Default, PartialEq)]
pub(super) struct SearchPaths {
    programs: Vec<String>,
    include: Vec<String>,
    libraries: Vec<String>,
}

pub(super) struct Gcc {
    /// `cc1` or `cc1plus`.
    pub compiler: &'static str,
    programs: Vec<Place>,
    pub include: Vec<Place>,
    pub libraries: Vec<Place>,
}

impl SearchPaths {
    /// From the messages of `gcc -E -v`.
    fn parse(said: &str) -> Self {
        let list = |start: &str| {
            let line = said.lines().find_map(|line| line.strip_prefix(start));
            line.into_iter().flat_map(|line| line.split(':')).map(str::to_owned).collect()
        };
        let include = said.lines().skip_while(|line| !line.ends_with("search starts here:"));
        let include =
            include.take_while(|line| *line != "End of search list.").filter_map(|line| line.strip_prefix(' '));
        Self {
            programs: list("COMPILER_PATH="),
            include: include.map(str::to_owned).collect(),
            libraries: list("LIBRARY_PATH="),
        }
    }

    fn ask(store: &Store, mounted: &Mounted, driver: &str, language: &str) -> Result<Self> {
        let root = store.temp();
        for (path, contents) in &mounted.mounts {
            files::create_parent(&root.join(path))?;
            fs_err::os::unix::fs::symlink(&contents.root, root.join(path))?;
        }
        let mut command = Command::new(root.join(driver));
        command.arg0(driver).args(RELATIVE_GCC).args(["-E", "-v", "-x", language, "/dev/null"]);
        let said = command.current_dir(&*root).env_clear().stdin(Stdio::null()).output()?;
        let (text, is_success) = (String::from_utf8_lossy(&said.stderr), said.status.success());
        if is_success { Ok(Self::parse(&text)) } else { Err(failed!("{driver} does not start").with_output(text)) }
    }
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
            None => Arc::new(SearchPaths::ask(store, mounted, driver, language)?),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_directories_in_use_are_read() {
        let said = " t/cc1 -E\nignoring nonexistent directory \"t/no\"\n#include \"...\" search starts here:\n\
            #include <...> search starts here:\n t/bin/../include\n t/usr/include\nEnd of search list.\n t/as\n\
            COMPILER_PATH=t/libexec/:t/bin/\nLIBRARY_PATH=t/lib/\n";
        let (programs, include) = (strings!["t/libexec/", "t/bin/"], strings!["t/bin/../include", "t/usr/include"]);
        assert_eq!(SearchPaths::parse(said), SearchPaths { programs, include, libraries: strings!["t/lib/"] });
    }
}
