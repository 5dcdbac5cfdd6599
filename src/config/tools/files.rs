//! Other tools' files of settings.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::{Result, Text, os};
use crate::config::paths::variable;

/// These files may hold passwords, so no message quotes them.
pub fn read(path: &Path) -> Result<Option<Arc<Text>>> {
    path.is_file().then(|| Ok(Text::read(path, &path.display().to_string())?.private())).transpose()
}

/// A file's places among the machine's settings.
pub fn of_machine(name: &str) -> Vec<PathBuf> {
    let folders = variable(os::MACHINE_SETTINGS.0).unwrap_or(os::MACHINE_SETTINGS.1.into());
    std::env::split_paths(&folders).map(|folder| folder.join(name)).collect()
}

pub fn text_variable(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().into_owned())
}

/// In the spellings that both pip and uv take.
pub fn is_true(setting: &str, value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "y" | "yes" | "t" | "true" | "on" | "1" => Ok(true),
        "n" | "no" | "f" | "false" | "off" | "0" => Ok(false),
        _ => Err(invalid!("{setting} is neither true nor false").help("write `true` or `false`")),
    }
}
