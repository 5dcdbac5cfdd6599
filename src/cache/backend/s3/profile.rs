//! The user's AWS profiles.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::variables::Variables;
use crate::base::{Result, Text, list};
use crate::config::ini;

#[derive(Default, PartialEq)]
pub(super) struct Section(BTreeMap<String, String>);

pub(super) struct Profile {
    pub name: String,
    /// Whether `AWS_PROFILE` names it.
    pub is_chosen: bool,
    paths: [PathBuf; 2],
    /// By kind and name. An error matters only if the profile is needed.
    all: Result<BTreeMap<(String, String), Section>>,
}

impl Section {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn needed(&self, key: &str) -> Result<&str> {
        self.get(key).ok_or_else(|| invalid!("`{key}` is missing"))
    }
}

impl std::fmt::Display for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the profile `{}` in {}", self.name, list(self.paths.iter().map(|path| path.display())))
    }
}

fn without_comment(line: &str) -> &str {
    let comment = line.match_indices(['#', ';']).find(|(at, _)| line[..*at].ends_with([' ', '\t']));
    comment.map_or(line, |(at, _)| line[..at].trim_end())
}

/// The file of credentials holds only profiles, and overrides the other.
fn sections([config, credentials]: &[PathBuf; 2]) -> Result<BTreeMap<(String, String), Section>> {
    let mut all = BTreeMap::<_, Section>::new();
    for (path, has_kinds) in [(config, true), (credentials, false)].into_iter().filter(|(path, _)| path.is_file()) {
        for entry in ini::parse(&*Text::read(path, &path.display().to_string())?, "AWS")? {
            let title = entry.section.trim();
            let (kind, name) = title.split_once(' ').filter(|_| has_kinds).unwrap_or(("profile", title));
            let value = Vec::from_iter(entry.value.lines().map(without_comment)).join("\n");
            let name = name.trim().trim_matches('"').to_owned();
            all.entry((kind.to_owned(), name)).or_default().0.insert(entry.key.to_lowercase(), value);
        }
    }
    Ok(all)
}

impl Profile {
    pub fn read(variables: &Variables) -> Self {
        let paths = [("AWS_CONFIG_FILE", "~/.aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")]
            .map(|(variable, usual)| variables.path(variables.get(variable).unwrap_or(usual)));
        let chosen = variables.get("AWS_PROFILE").or(variables.get("AWS_DEFAULT_PROFILE"));
        Self { name: chosen.unwrap_or("default").to_owned(), is_chosen: chosen.is_some(), all: sections(&paths), paths }
    }

    /// `kind` is `profile`, `sso-session` or `services`.
    pub fn section(&self, kind: &str, name: &str) -> Result<Option<&Section>> {
        Ok(self.all.as_ref().map_err(Clone::clone)?.get(&(kind.to_owned(), name.to_owned())))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.section("profile", &self.name).ok()??.get(key)
    }

    pub fn endpoint(&self, service: &str) -> Option<&str> {
        let its_own = || {
            let settings = self.section("services", self.get("services")?).ok()??.get(service)?;
            settings.lines().find_map(|line| Some(line.strip_prefix("endpoint_url")?.split_once('=')?.1.trim()))
        };
        its_own().or(self.get("endpoint_url"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_files_are_merged_and_damage_names_its_line() {
        let home = tempfile::tempdir().unwrap();
        let read = |config: &str, credentials: &str| {
            for (name, text) in [(".aws/config", config), (".aws/credentials", credentials)] {
                crate::base::files::replace(&home.path().join(name), text.as_bytes()).unwrap();
            }
            let variables = [("HOME", home.path().to_str().unwrap()), ("AWS_PROFILE", "a b")];
            Profile::read(&variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into_iter().collect())
        };
        let profile = read("[profile  a b] ; c\nRegion = r#1 # c\nx = 1\ny =\n[services a b]\ny = 1", "[a b]\nx=a=b");
        assert_eq!(["region", "x", "y"].map(|key| profile.get(key)), [Some("r#1"), Some("a=b"), None]);
        let error = read("", "[a b]\nhunter2").section("profile", "a b").err().unwrap().to_string();
        assert!(error.ends_with("credentials:2: AWS cannot read this line"), "{error}");
    }
}
