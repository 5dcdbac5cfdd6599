//! Holds files that are to be shipped to the project's GPUs and its driver.

use super::fit::Verdict;
use super::inspection::Inspection;
use super::verdict::Judge;
use crate::base::{Error, Result, list_some};
use crate::config::Config;
use crate::cuda::{Arches, GpuDrivers};

const SHOWN: usize = 5;

impl Inspection {
    /// The error for the first GPU that `what` is sure not to run on.
    pub fn refusal(&self, what: &str, config: &Config, arches: &Arches) -> Result<Option<Error>> {
        for code in &arches.codes {
            let gpu = code.capability.plain();
            // A GPU that is newer than the driver comes with a newer one.
            let driver =
                config.driver.as_ref().filter(|one| GpuDrivers::of(&config.tables, gpu).mismatch(one).is_none());
            let judge =
                Judge { tables: &config.tables, driver: driver.map(|one| &one.value), platform: None, may_lack: &[] };
            let outcome = self.judge(&judge, gpu)?;
            if outcome.whole.verdict != Verdict::No {
                continue;
            }
            let failing = outcome.failing.iter().filter(|at| outcome.files[**at].verdict == Verdict::No);
            let reasons = failing.map(|at| {
                format!(
                    "{} ({})",
                    self.files[*at].name.display(),
                    outcome.files[*at].reason.as_deref().unwrap_or_default()
                )
            });
            let with = driver.map(|driver| format!(" with driver {}", driver.value)).unwrap_or_default();
            let error = failed!("{what} does not run on capability {gpu}{with}: {}", list_some(reasons, SHOWN));
            return Ok(Some(error.at(&code.origin, "")));
        }
        Ok(None)
    }
}
