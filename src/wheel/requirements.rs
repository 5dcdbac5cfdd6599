//! What a wheel's binaries require, beside what the project has written down.

use pep440_rs::release_specifiers_to_ranges;
use pep508_rs::{Requirement, VersionOrUrl};

use super::archive::Wheel;
use super::metadata::PyProject;
use crate::base::{Error, Published, Result, list};
use crate::config::{PYPROJECT, TORCH};
use crate::project::Setup;

fn range(requirement: &Requirement) -> Option<&pep440_rs::VersionSpecifiers> {
    if let Some(VersionOrUrl::VersionSpecifier(range)) = &requirement.version_or_url { Some(range) } else { None }
}

/// Whether whatever meets `stated` meets `needed` too.
fn implies(stated: &Requirement, needed: &Requirement) -> bool {
    let [own, other] =
        [stated, needed].map(|one| release_specifiers_to_ranges(range(one).cloned().unwrap_or_default()));
    stated.name == needed.name && stated.marker.is_true() && own.subset_of(&other)
}

impl Wheel {
    /// Those of `needed` that its metadata does not ensure yet.
    pub(super) fn unstated(&self, needed: Vec<String>) -> Result<Vec<String>> {
        let stated = self.requirements()?;
        let is_stated = |text: &String| text.parse().is_ok_and(|needed| stated.iter().any(|one| implies(one, &needed)));
        Ok(needed.into_iter().filter(|text| !is_stated(text)).collect())
    }

    /// Fails if it could never be installed beside the torch that it is built for.
    pub fn check_torch_range(&self, setup: &Setup) -> Result<()> {
        let Some(torch) = setup.resolution.torch_version() else { return Ok(()) };
        let version = Published::Numbers(torch.clone()).as_python();
        for one in self.requirements()?.iter().filter(|one| one.name.as_ref() == TORCH && one.marker.is_true()) {
            if let Some(range) = range(one)
                && !range.iter().all(|bound| bound.contains(&version) || bound.version().is_local())
            {
                let error = invalid!("the package depends on {one}, and is built for torch {torch}");
                return Err(error.at(&setup.config.libraries[TORCH].version.origin, "").help("change one of the two"));
            }
        }
        Ok(())
    }
}

impl PyProject {
    /// What is wrong with a wheel that has `added` requirements, for an installer that reads only `pyproject.toml`.
    pub fn objection_to(&self, added: &[String]) -> Option<Error> {
        let is_static = self.project.dynamic.iter().flatten().all(|field| field != "dependencies");
        (is_static && !added.is_empty()).then(|| {
            invalid!("the wheel requires {}, which uv would not install, as {PYPROJECT} does not say so", list(added))
                .at(&self.origin("dependencies"), "")
                .help("add dynamic = [\"dependencies\"] under [project], and keep any `dependencies` that it has")
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_narrower_requirement_for_every_machine_will_do() {
        let implies = |stated: &str| super::implies(&stated.parse().unwrap(), &"torch==2.12.*".parse().unwrap());
        assert!(["Torch==2.12.1", "torch>=2.12,<2.13", "torch~=2.12.0"].into_iter().all(implies));
        assert!(!["torch", "torch>=2.12", "numpy==2.12.1", "torch==2.12.1; extra == 'a'"].into_iter().any(implies));
    }
}
