//! Paths from the environment and the user's configuration.

use std::path::PathBuf;

pub(super) fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Takes one of the pairs in `os`.
pub(super) fn user_folder((name, fallback): (&str, &str)) -> Option<PathBuf> {
    variable(name).or_else(|| Some(std::env::home_dir()?.join(fallback)))
}

pub(super) fn user_path(base: &std::path::Path, text: &str) -> PathBuf {
    let at_home = text.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    at_home.unwrap_or_else(|| base.join(text))
}
