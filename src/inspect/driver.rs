//! Whether this machine's GPUs and driver can run what a project builds.

use super::fit::fit;
use super::machine::Machine;
use super::parse::Form;
use crate::base::Version;
use crate::cuda::{Arches, Capability, GpuDrivers, Tables};

/// The device code that a locked project will produce, and the oldest drivers that load it.
pub struct DeviceCode<'a> {
    pub tables: &'a Tables,
    pub cuda: &'a Version,
    pub arches: &'a Arches,
    pub cubin_driver: &'a Version,
    pub ptx_driver: &'a Version,
}

impl DeviceCode<'_> {
    /// The oldest driver that runs it on `gpu`. `None` if it has no code for that GPU.
    fn driver_for(&self, gpu: Capability) -> Option<&Version> {
        let runs = |form, codes: Vec<Capability>| {
            codes.into_iter().any(|code| fit(self.tables, form, code, Some(self.cuda), gpu).runs())
        };
        if runs(Form::Cubin, self.arches.cubins()) {
            return Some(self.cubin_driver);
        }
        runs(Form::Ptx, self.arches.ptx()).then_some(self.ptx_driver)
    }

    /// One line, with its fix, for each GPU that cannot run it.
    pub fn problems(&self, machine: &Machine) -> Vec<String> {
        let mut problems = Vec::new();
        for (name, gpu) in &machine.gpus {
            let Some(needed) = self.driver_for(*gpu) else {
                problems.push(format!("the project has no code for {name}: add capability {gpu}"));
                continue;
            };
            let Some(driver) = &machine.driver else { continue };
            let drivers = GpuDrivers::of(self.tables, *gpu);
            if let Some(why) = drivers.mismatch(driver) {
                problems.push(format!("{name} has driver {driver}, but {why}: install a driver that supports it"));
            } else if !drivers.is_at_least(driver, needed) {
                let compat = if name.contains("GeForce") {
                    "NVIDIA's cuda_compat package does not serve GeForce cards"
                } else {
                    "NVIDIA's cuda_compat package can bridge that on data-centre GPUs and Jetsons"
                };
                problems.push(format!(
                    "{name} needs {} for this lock, and has {driver}: \
                     set cuda.driver = \"{}\", or update it; {compat}",
                    drivers.describe(needed),
                    drivers.as_desktop(driver).major()
                ));
            }
        }
        problems
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Origin;
    use crate::cuda::CapabilityList;

    #[test]
    fn ptx_needs_a_newer_driver_than_a_cubin() {
        let tables = Tables::load(None).unwrap();
        let [cuda, cubin_driver, ptx_driver] = &["12.9", "525", "575"].map(Version::leading);
        let arches = CapabilityList::of(&["8.0".parse().unwrap()], &Origin::default()).expand(&tables, cuda);
        let code = DeviceCode { tables: &tables, cuda, arches: &arches, cubin_driver, ptx_driver };
        let problems = |gpu: &str, driver: &str| {
            let gpus = vec![("GPU".to_owned(), gpu.parse().unwrap())];
            code.problems(&Machine { gpus, driver: driver.parse().ok(), driver_library: None, toolkits: Vec::new() })
        };
        assert!(problems("8.6", "550").is_empty() && problems("9.0", "575").is_empty());
        assert!(problems("9.0", "550")[0].contains("needs driver 575"));
        assert!(problems("8.6", "470")[0].contains("needs driver 525"));
        assert!(problems("7.5", "575")[0].contains("add capability 7.5"));
        assert!(problems("12.0", "565")[0].contains("Blackwell needs driver 570"));
        assert!(problems("8.7", "540.4.0")[0].contains("needs JetPack 7.2") && problems("8.7", "595.78").is_empty());
    }
}
