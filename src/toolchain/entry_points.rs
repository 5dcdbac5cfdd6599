//! The programs that an installer makes for a Python package.

use std::path::Path;

use crate::base::{RelPath, Result, Text};
use crate::config::ini;

pub fn is_list(path: &RelPath) -> bool {
    path.name() == "entry_points.txt"
        && [".dist-info", ".egg-info"].iter().any(|end| path.parent().as_str().ends_with(end))
}

/// Whether it is the list of a conda package for any Python, whose programs the installer makes.
pub fn is_of_noarch_package(path: &RelPath) -> bool {
    path.as_str().starts_with("site-packages/") && path.as_str().matches('/').count() == 2 && is_list(path)
}

/// `target` is written `module:object.attribute [extra]`.
fn script(target: &str) -> Option<String> {
    let (module, function) = target.split('[').next()?.split_once(':')?;
    let (module, function) = (module.trim(), function.trim());
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
    let object = function.split('.').next().filter(|_| is_name(module) && is_name(function))?;
    Some(format!("import sys\nfrom {module} import {object}\nif __name__ == '__main__':\n    sys.exit({function}())\n"))
}

/// The name and the Python code of each program in an `entry_points.txt`.
pub fn scripts(list: &Path) -> Result<Vec<(String, String)>> {
    let entries = ini::parse(&*Text::read(list, &list.display().to_string())?, "Python")?;
    let program = |ini::Entry { key: name, value: target, .. }| {
        let bad = || failed!("{} is damaged: `{name} = {target}` names no function", list.display());
        let text = script(&target).filter(|_| !name.contains('/')).ok_or_else(bad)?;
        Ok((name, text))
    };
    entries
        .into_iter()
        .filter(|entry| ["console_scripts", "gui_scripts"].contains(&&*entry.section))
        .map(program)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_scripts_become_programs() {
        let list = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&list, "[plugins]\na = b:c\n\n[console_scripts]\nMy_tool = b:c [x]\n[gui_scripts]\nd=e:f")
            .unwrap();
        let names = Vec::from_iter(super::scripts(list.path()).unwrap().into_iter().map(|(name, _)| name));
        assert_eq!(names, ["My_tool", "d"]);
    }

    #[test]
    fn only_names_reach_a_script() {
        assert!(
            super::script("a.b : C.main [x]")
                .unwrap()
                .ends_with("import C\nif __name__ == '__main__':\n    sys.exit(C.main())\n")
        );
        for bad in ["a", "a:", "a:b();import os", "a\nb:c"] {
            assert_eq!(super::script(bad), None);
        }
    }
}
