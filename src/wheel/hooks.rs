//! Runs a project's own build back end, in the project's directory as pip does.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::archive::Wheel;
use crate::base::os::keeper;
use crate::base::{Digest, Result, files, ui};
use crate::config::{Backend, PYPROJECT};
use crate::fetch::marker_environment;
use crate::lock::Lock;
use crate::project::Setup;
use crate::store::Store;

const SCRIPT: &str = include_str!("hooks.py");
/// Where setuptools builds. Its own `build/` would keep one torch's objects for the next, and the launcher knows a
/// compile by its paths within the project.
const BUILD_DIRECTORY: &str = ".cudabuild-wheel";
const FROM_THE_USERS_PYTHON: [&str; 4] = ["PYTHONHOME", "PYTHONSTARTUP", "VIRTUAL_ENV", "CONDA_PREFIX"];

struct Call<'a> {
    backend: &'a Backend,
    root: &'a Path,
    top: &'a Path,
    site: &'a Path,
    scratch: &'a Path,
    variables: BTreeMap<String, String>,
    settings: serde_json::Value,
}

struct BuildDirectory(std::path::PathBuf);

impl Drop for BuildDirectory {
    fn drop(&mut self) {
        let _ = files::remove(&self.0);
    }
}

/// A build may take an hour, and must not look like a hang.
async fn show_last_line(log: &Path) -> Infallible {
    let bar = ui::activity_bar("Building");
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if !bar.is_hidden() {
            let said = std::fs::read(log).unwrap_or_default();
            bar.set_message(
                String::from_utf8_lossy(said.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default())
                    .into_owned(),
            );
        }
    }
}

impl Call<'_> {
    async fn hook<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let Self { backend, root, site, scratch, .. } = self;
        let (answer, log) = (scratch.join("answer"), scratch.join("log"));
        let request = serde_json::json!({
            "backend": backend.name, "hook": name, "site": site, "directory": scratch, "answer": answer,
            "settings": self.settings,
            "path": Vec::from_iter(backend.path.iter().map(|path| root.join(path))),
        });
        let mut command = keeper::around(&std::process::Command::new(self.top.join("bin/python")));
        for variable in FROM_THE_USERS_PYTHON {
            command.env_remove(variable);
        }
        command.args(["-c", SCRIPT, &request.to_string()]).current_dir(root).envs(&self.variables).stdin(Stdio::null());
        if ui::verbose() {
            command.stdout(std::io::stderr());
        } else {
            let file = fs_err::File::create(&log)?.into_file();
            command.stdout(file.try_clone()?).stderr(file);
        }
        let status = tokio::select! {
            status = keeper::run(command, async |mut child| child.wait().await) => status?,
            never = show_last_line(&log) => match never {},
        };
        if !status.success() {
            let said = String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned();
            let error = failed!("the build back end {} failed", backend.name);
            let error = match said.contains("ModuleNotFoundError") {
                true => error.help(format!("it imports only what is locked: torch from [libraries], and `requires` under [build-system] in {PYPROJECT}")),
                false => error,
            };
            return Err(error.with_output(said));
        }
        Ok(serde_json::from_slice(&fs_err::read(answer)?)?)
    }

    fn add_variables(&mut self, build: &Path) -> Result<()> {
        let (settings, site) = (self.scratch.join("setuptools.cfg"), self.site.display());
        fs_err::write(
            &settings,
            format!("[build]\nbuild_base = {BUILD_DIRECTORY}\nbuild_temp = {BUILD_DIRECTORY}/temp\n"),
        )?;
        fs_err::create_dir(build)?;
        fs_err::write(build.join(".gitignore"), "*\n")?;
        self.variables.entry("PATH".to_owned()).or_default().insert_str(0, &format!("{site}/bin:"));
        let link =
            |compiler: &str| format!("{} -pthread -shared", self.variables.get(compiler).cloned().unwrap_or_default());
        let fixed = [
            ("PYTHONPATH", site.to_string()),
            ("PYTHONNOUSERSITE", "1".to_owned()),
            ("PYTHONHASHSEED", "0".to_owned()),
            ("PWD", self.root.display().to_string()),
            ("DIST_EXTRA_CONFIG", settings.display().to_string()),
            ("CUDABUILD_BASE_DIR", self.root.display().to_string()),
            // The locked Python's own commands would link with its path in the store.
            ("LDSHARED", link("CC")),
            ("LDCXXSHARED", link("CXX")),
        ];
        // Many setup.py files leave the kernels out on a machine with no GPU, unless FORCE_CUDA is set.
        let usual = [("FORCE_CUDA", "1".to_owned()), ("SOURCE_DATE_EPOCH", files::EPOCH.to_string())];
        for (name, value) in usual.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()) {
            self.variables.entry(name.to_owned()).or_insert(value);
        }
        self.variables.extend(fixed.map(|(name, value)| (name.to_owned(), value)));
        Ok(())
    }
}

/// `top` is the toolchain that `variables` name, and `site` has the locked wheels. The wheel's files lie in `scratch`.
pub async fn run_backend(
    store: &Store,
    (lock, setup): (&Lock, &Setup),
    [top, site, scratch]: [&Path; 3],
    variables: BTreeMap<String, String>,
    settings: serde_json::Value,
) -> Result<Wheel> {
    let (Some(backend), Some(locked), root) = (&setup.config.backend, &setup.resolution.backend, &setup.config.root)
    else {
        return Err(failed!("the lock has no build back end"));
    };
    let _held = store.lock(Digest::of_name(&root.join(BUILD_DIRECTORY)), "another wheel of this project").await?;
    let build = BuildDirectory(root.join(BUILD_DIRECTORY));
    files::remove(&build.0)?;
    fs_err::create_dir_all(scratch)?;
    let mut call = Call { backend, root, top, site, scratch, variables, settings };
    call.add_variables(&build.0)?;

    let (packages, python) =
        (lock.packages(&locked.packages), setup.resolution.python().map_or(0, |python| python.part(1)));
    let environment = marker_environment(setup.resolution.slot.build, python)?;
    for text in call.hook::<Vec<String>>("get_requires_for_build_wheel").await? {
        let wanted: pep508_rs::Requirement = text.parse()?;
        if wanted.evaluate_markers(&environment, &[])
            && !packages.iter().any(|package| package.name == wanted.name.as_ref())
        {
            let warning = invalid!("the build back end asks for {text}, which is not locked");
            ui::warn(
                warning
                    .help(format!("if the build needs it, add it to `requires` under [build-system] in {PYPROJECT}")),
            );
        }
    }
    let name: String = call.hook("build_wheel").await?;
    Wheel::read(&scratch.join(name), scratch)
}
