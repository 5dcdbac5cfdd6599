//! Checks `cuda.driver` against what the GPUs, the toolkit and the compression need.

use super::clash::{Fit, Stage, clash};
use crate::base::{Error, Origin, Spanned, Version};
use crate::config::Config;
use crate::cuda::{Code, Compress, GpuDrivers, Tables};

/// `cuda.driver`, on the GPUs that the user chose.
pub struct OldestDriver<'a> {
    config: &'a Config,
    tables: &'a Tables,
    driver: &'a Spanned<Version>,
    chosen: Vec<Spanned<Code>>,
}

impl<'a> OldestDriver<'a> {
    pub fn of(config: &'a Config, tables: &'a Tables, chosen: Vec<Spanned<Code>>) -> Option<Self> {
        config.driver.as_ref().map(|driver| Self { config, tables, driver, chosen })
    }

    fn of_gpu(&self, code: &Code) -> GpuDrivers<'a> {
        GpuDrivers::of(self.tables, code.capability)
    }

    /// A number counts as a Jetson's only if every GPU is one.
    pub fn is_at_least(&self, needed: &Version) -> bool {
        let numbers = self.chosen.iter().map(|code| self.of_gpu(code).as_desktop(self.driver));
        needed.against(&numbers.min().unwrap_or_else(|| self.driver.value.clone())).is_le()
    }

    fn too_old(&self, needed: &Version, what: &str, purpose: &str, origin: &Origin) -> Error {
        invalid!("{what} does not run on driver {}", self.driver.value)
            .at(&self.driver.origin, format!("it needs {needed} or later{purpose}"))
            .at(origin, "set here")
            .help(format!("set driver = \"{}\"", needed.major()))
    }

    pub fn check(&self, needed: &Version, what: &str, purpose: &str, origin: &Origin) -> Fit {
        if self.is_at_least(needed) {
            Ok(())
        } else {
            clash(Stage::Driver, self.too_old(needed, what, purpose, origin))
        }
    }

    /// One GPU that can have the driver is enough: a Blackwell beside it will have a newer one.
    pub fn check_gpus(&self) -> Fit {
        let mismatch = |code: &'_ Spanned<Code>| Some((code.origin.clone(), self.of_gpu(code).mismatch(self.driver)?));
        let all: Vec<_> = self.chosen.iter().map(mismatch).collect::<Option<_>>().unwrap_or_default();
        if all.is_empty() {
            return Ok(());
        }
        let reasons = crate::base::list(crate::base::unique(all.iter().map(|(_, why)| why)));
        let error = invalid!("none of these GPUs works with driver {}: {reasons}", self.driver.value);
        let error = all.iter().fold(error.at(&self.driver.origin, ""), |error, (origin, why)| error.at(origin, why));
        clash(
            Stage::Driver,
            error.help("set `driver` to one that they can have, or add a capability that has this one"),
        )
    }

    fn too_old_for(&self, mode: Compress, origin: &Origin, cuda: &Version) -> Option<Error> {
        let needed = mode.driver(cuda).filter(|needed| !self.is_at_least(needed))?;
        let error = self.too_old(&needed, &format!("code that is compressed for {mode}"), " to unpack zstd", origin);
        Some(error.help("or compress for \"speed\""))
    }

    pub fn check_compression(&self, cuda: &Version) -> Fit {
        let error = self.config.compress.as_ref().and_then(|mode| self.too_old_for(mode.value, &mode.origin, cuda));
        error.map_or(Ok(()), |error| clash(Stage::Driver, error))
    }
}
