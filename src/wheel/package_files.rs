//! The wheel of a project with `python-extension` targets, before those are built: its metadata and its Python files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::archive::{Member, Wheel};
use super::metadata::PyProject;
use crate::base::{Result, Spanned, glob, list, ui, unique};
use crate::config::{Config, PYPROJECT, PYTHON};
use crate::project::Setup;
use crate::store::secret_key;

/// Where a package is looked for.
const PARENTS: [&str; 3] = ["src", "python", ""];

impl PyProject {
    fn settings(&self, key: &str) -> Result<Option<Vec<Spanned<String>>>> {
        let Some(own) = self.tree.get("tool").and_then(|tool| tool.get("cudabuild")) else { return Ok(None) };
        own.keys(&["packages", "exclude"])?.get(key).map(|list| list.texts()).transpose()
    }

    /// The directories and the single modules that go at the top of the wheel.
    fn packages(&self, config: &Config) -> Result<Vec<PathBuf>> {
        if let Some(named) = self.settings("packages")? {
            let existing = |path: Spanned<String>| match fs_err::canonicalize(self.root.join(&*path)) {
                Ok(_) if Path::new(&*path).file_name().is_some() => Ok(self.root.join(&*path)),
                _ => Err(invalid!("`{}` is no package or module", *path)
                    .at(&path.origin, "")
                    .help("name its directory or its file, as in \"src/mypackage\"")),
            };
            return named.into_iter().map(existing).collect();
        }
        let modules =
            config.extensions().filter_map(|target| Some(target.extension.as_ref()?.module.split_once('.')?.0));
        let (mut found, names) = (Vec::new(), unique(modules.chain([self.name.as_str()])));
        for name in &names {
            let places = PARENTS.iter().flat_map(|parent| {
                [name.to_string(), format!("{name}.py")].map(|end| self.root.join(parent).join(end))
            });
            found.extend(places.filter(|place| place.exists()).min_by_key(|place| !place.join("__init__.py").exists()));
        }
        let beside =
            PARENTS.iter().filter_map(|parent| std::fs::read_dir(self.root.join(parent)).ok()).flatten().flatten();
        let is_left_out = |path: &PathBuf| {
            path.join("__init__.py").exists()
                && !found.contains(path)
                && !path.ends_with("tests")
                && !path.ends_with("test")
        };
        let mut others: Vec<PathBuf> = beside.map(|entry| entry.path()).filter(is_left_out).collect();
        others.sort();
        if !others.is_empty() {
            let others = list(others.iter().map(|path| path.strip_prefix(&self.root).unwrap_or(path).display()));
            let warning = invalid!("the wheel leaves out {others}, as only {} is looked for", list(names));
            ui::warn(warning.help(format!(
                "list the wheel's packages in {PYPROJECT}: [tool.cudabuild] packages = [\"DIRECTORY\"]"
            )));
        }
        Ok(found)
    }

    fn package_files(&self, config: &Config) -> Result<BTreeMap<String, Member>> {
        let patterns = self.settings("exclude")?.unwrap_or_default();
        let excluded = patterns.iter().map(|pattern| glob(pattern, &pattern.origin)).collect::<Result<Vec<_>>>()?;
        let stems: Vec<String> = config
            .extensions()
            .filter_map(|one| Some(format!("{}.", one.extension.as_ref()?.module.replace('.', "/"))))
            .collect();
        let (mut members, mut left_out) = (BTreeMap::new(), Vec::new());
        for package in self.packages(config)? {
            let mut walk = walkdir::WalkDir::new(&package).follow_links(true).sort_by_file_name().into_iter();
            while let Some(entry) = walk.next() {
                let entry = entry.map_err(|error| {
                    invalid!("cannot read all of the package: {error}").help("mend that path, or remove it")
                })?;
                let shown = entry.path().strip_prefix(&self.root).unwrap_or(entry.path());
                crate::base::files::expect_utf8(shown)?;
                let path = entry.path().strip_prefix(package.parent().unwrap_or(&package))?.to_string_lossy();
                let name = entry.file_name().to_string_lossy();
                let is_unwanted =
                    name == "__pycache__" || name.ends_with(".pyc") || excluded.iter().any(|glob| glob.is_match(shown));
                // Python would prefer an extension that was once built in place to the new one.
                let is_stale = name.ends_with(".so") && stems.iter().any(|stem| path.starts_with(stem));
                let is_odd = !entry.file_type().is_dir() && !entry.file_type().is_file();
                let is_key = entry.file_type().is_file() && secret_key::is_in(entry.path(), entry.metadata()?.len());
                if !is_unwanted && (name.starts_with('.') || is_stale || is_odd || is_key) {
                    left_out.push(shown.display().to_string());
                } else if !is_unwanted {
                    members.extend(
                        entry
                            .file_type()
                            .is_file()
                            .then(|| Member::of_file(entry.path()))
                            .transpose()?
                            .map(|member| (path.into_owned(), member)),
                    );
                    continue;
                }
                if entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
            }
        }
        if !left_out.is_empty() {
            let warning = invalid!(
                "the wheel leaves out hidden files, keys and extensions that were built in place: {}",
                list(left_out)
            );
            ui::warn(warning.help("to leave them out with no warning, list them in `exclude` under [tool.cudabuild]"));
        }
        Ok(members)
    }
}

pub fn of_extensions(project: &PyProject, setup: &Setup) -> Result<Wheel> {
    let (config, python) = (&setup.config, setup.resolution.python().cloned().unwrap_or_default());
    let exact = crate::base::Published::Numbers(python.clone()).as_python();
    if let Some(range) = project.project.requires_python.as_ref().filter(|range| !range.contains(&exact)) {
        let error = invalid!("the package requires Python {range}, and the lock has {python}")
            .at(&project.origin("requires-python"), "");
        return Err(error.at(&config.tools[PYTHON].origin, "").help("change one of the two"));
    }
    let own = format!("cp{}{}", python.major(), python.part(1));
    let is_abi3 = config.extensions().all(|target| target.extension.as_ref().is_some_and(|one| one.abi3));
    let mut members = project.package_files(config)?;
    members.extend(project.dist_info()?);
    Ok(Wheel {
        name: project.name.clone(),
        version: project.version.clone(),
        tags: [own.clone(), if is_abi3 { "abi3".to_owned() } else { own }, "linux".to_owned()],
        metadata: project.metadata()?,
        members,
    })
}
