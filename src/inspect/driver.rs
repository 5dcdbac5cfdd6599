//! Whether this machine's GPUs and driver can run what a project builds.

use super::{Form, Image, Judge, Machine, Verdict};
use crate::base::Version;
use crate::cuda::{Arches, Capability, Tables};

/// The device code that a locked project will produce, and the oldest drivers that load it.
pub struct DeviceCode<'a> {
    pub tables: &'a Tables,
    pub cuda: &'a Version,
    pub arches: &'a Arches,
    pub cubin_driver: &'a Version,
    pub ptx_driver: &'a Version,
}

impl DeviceCode<'_> {
    fn images(&self) -> Vec<Image> {
        let isa = self.tables.nearest_toolkit(self.cuda).map_or((0, 0), |row| (row.ptx.major(), row.ptx.part(1)));
        let image = |form, capability: Capability| Image {
            form,
            number: capability.number,
            suffix: capability.compact().chars().last().filter(char::is_ascii_alphabetic),
            size: 0,
            version: isa,
        };
        let cubins = self.arches.cubins().into_iter().map(|capability| image(Form::Cubin, capability));
        cubins.chain(self.arches.ptx().into_iter().map(|capability| image(Form::Ptx, capability))).collect()
    }

    /// The oldest driver that runs it on `gpu`. `None` if it has no code for that GPU.
    fn driver_for(&self, gpu: Capability) -> Option<&Version> {
        let judge = Judge::new(self.tables, &[]);
        match self.images().iter().map(|image| judge.image(image, gpu, None)).min()? {
            Verdict::Native => Some(self.cubin_driver),
            Verdict::Jit(_) => Some(self.ptx_driver),
            Verdict::NotGuaranteed | Verdict::No => None,
        }
    }

    /// One line, with its fix, for each GPU that cannot run it.
    pub fn problems(&self, machine: &Machine) -> Vec<String> {
        let mut problems = Vec::new();
        for (name, gpu) in &machine.gpus {
            let Some(needed) = self.driver_for(*gpu) else {
                problems.push(format!("the project has no code for {name}: add capability {gpu}"));
                continue;
            };
            if let Some(driver) = &machine.driver
                && driver < needed
            {
                let compat = if name.contains("GeForce") {
                    "NVIDIA's cuda_compat package does not serve GeForce cards"
                } else {
                    "NVIDIA's cuda_compat package can bridge that on data-centre GPUs and Jetsons"
                };
                problems.push(format!(
                    "{name} needs driver {needed} for this lock, and has {driver}: \
                     set cuda.driver = \"{}\", or update it; {compat}",
                    driver.major()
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
    }
}
