//! Whether device code runs on a GPU. Each fatbin is checked, since its kernels fail if it lacks the architecture.

use super::parse::Fatbin;
use super::{Form, Image, Unit, images};
use crate::base::Version;
use crate::cuda::{Capability, Suffix, Tables};

/// Best first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Native,
    /// The driver JIT-compiles its PTX, from this driver version on.
    Jit(Version),
    /// A desktop cubin from CUDA 13 on a Jetson, which is expected to run but not promised to.
    NotGuaranteed,
    No,
}

pub struct Judge<'a> {
    tables: &'a Tables,
    units: &'a [Unit],
    /// The CUDA major version that built it, if the file shows that.
    cuda: Option<u32>,
}

pub struct Judgement {
    pub verdict: Verdict,
    /// The members whose fatbins fail, one entry for each fatbin.
    pub lacking: Vec<String>,
    pub fatbins: usize,
}

impl<'a> Judge<'a> {
    pub fn new(tables: &'a Tables, units: &'a [Unit]) -> Self {
        let mut judge = Self { tables, units, cuda: None };
        let told = |image: &Image| match image.form {
            Form::Ptx => judge.toolkit_of(image).map(|(cuda, _)| cuda.major()),
            // CUDA 13 gave older GPUs the ELF layout that came with Blackwell.
            Form::Cubin if image.version >= (1, 8) && image.number < 100 => Some(13),
            _ => None,
        };
        let runtimes = units.iter().flat_map(|unit| &unit.needed).filter_map(|name| name.strip_prefix("libcudart.so."));
        judge.cuda =
            images(units).filter_map(told).chain(runtimes.map(|version| Version::leading(version).major())).max();
        judge
    }

    /// The first toolkit that writes this PTX's ISA.
    fn toolkit_of(&self, image: &Image) -> Option<(&Version, &Version)> {
        let isa = Version::leading(&format!("{}.{}", image.version.0, image.version.1));
        let found = self.tables.cuda.iter().find(|(_, row)| row.ptx >= isa).or(self.tables.cuda.last_key_value());
        found.map(|(cuda, row)| (cuda, &row.driver))
    }

    /// The oldest driver that runs its cubins.
    pub fn driver_floor(&self) -> Option<&Version> {
        self.tables.cuda.iter().find(|(cuda, _)| Some(cuda.major()) == self.cuda).map(|(_, row)| &row.floor)
    }

    pub fn image(&self, image: &Image, gpu: Capability, driver: Option<&Version>) -> Verdict {
        let renamed = |one: Capability| self.tables.gpu(one).and_then(|row| row.renamed).unwrap_or(one.plain());
        let built = renamed(image.capability());
        let on = renamed(gpu);
        let in_family = built.major() == on.major() && built <= on;
        let fits = match image.capability().suffix {
            Suffix::Arch => built == on,
            Suffix::None if image.form == Form::Ptx => image.number <= gpu.number || built == on,
            _ => in_family,
        };
        let has =
            |needed: Option<&Version>| needed.zip(driver).is_none_or(|(needed, driver)| needed.against(driver).is_le());
        let jit = self.toolkit_of(image).map(|(_, driver)| driver);
        match image.form {
            _ if !fits => Verdict::No,
            Form::Ptx if has(jit) => Verdict::Jit(jit.cloned().unwrap_or_default()),
            Form::Ptx => Verdict::No,
            _ if !has(self.driver_floor()) => Verdict::No,
            _ if built == on || !self.tables.is_jetson(built) && !self.tables.is_jetson(on) => Verdict::Native,
            _ if self.cuda >= Some(13) && !self.tables.is_jetson(built) => Verdict::NotGuaranteed,
            _ => Verdict::No,
        }
    }

    pub fn judge(&self, gpu: Capability, driver: Option<&Version>) -> Judgement {
        let best = |fatbin: &Fatbin| {
            fatbin.images.iter().map(|image| self.image(image, gpu, driver)).min().unwrap_or(Verdict::No)
        };
        let mut verdicts = Vec::new();
        for unit in self.units {
            let (parts, linked): (Vec<&Fatbin>, Vec<&Fatbin>) =
                unit.fatbins.iter().filter(|one| !one.is_empty).partition(|one| one.relocatable);
            // A device link gives cubins alone. For any other GPU the driver links the parts' PTX instead.
            let ptx = |part: &&Fatbin| {
                part.images
                    .iter()
                    .filter(|image| image.form == Form::Ptx)
                    .map(|image| self.image(image, gpu, driver))
                    .min()
                    .unwrap_or(Verdict::No)
            };
            let relinked = parts.iter().map(ptx).max().unwrap_or(Verdict::No);
            let is_device_link = |fatbin: &Fatbin| fatbin.images.iter().all(|image| image.form == Form::Cubin);
            for fatbin in &linked {
                let verdict = if is_device_link(fatbin) { best(fatbin).min(relinked.clone()) } else { best(fatbin) };
                verdicts.push((verdict, &unit.name));
            }
            if linked.is_empty() {
                verdicts.extend(parts.iter().map(|part| (best(part), &unit.name)));
            }
        }
        Judgement {
            verdict: verdicts.iter().map(|(verdict, _)| verdict.clone()).max().unwrap_or(Verdict::Native),
            lacking: verdicts
                .iter()
                .filter(|(verdict, _)| *verdict == Verdict::No)
                .map(|(_, name)| name.to_string())
                .collect(),
            fatbins: verdicts.len(),
        }
    }
}

impl std::fmt::Display for Judgement {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let lacking = self.lacking.len();
        match &self.verdict {
            _ if self.fatbins == 0 => f.write_str("needs no device code"),
            Verdict::Native => f.write_str("runs natively"),
            Verdict::Jit(driver) => write!(f, "runs after a JIT compile, from driver {driver}"),
            Verdict::NotGuaranteed => f.write_str("not guaranteed: a desktop cubin on a Jetson"),
            Verdict::No if lacking == self.fatbins => f.write_str("does not run"),
            Verdict::No => {
                let names = crate::base::unique(self.lacking.iter().filter(|name| !name.is_empty()).take(3));
                let place =
                    if names.is_empty() { String::new() } else { format!(", as in {}", crate::base::list(names)) };
                write!(f, "does not run in full: {lacking} of {} fatbins lack it{place}", self.fatbins)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_nvidias_rules() {
        let tables = Tables::load(None).unwrap();
        for (code, version, gpu, driver, expected) in [
            ("sm_80", (1, 7), "8.9", "", "runs natively"),
            ("sm_86", (1, 7), "8.0", "", "does not run"),
            ("sm_80", (1, 7), "9.0", "", "does not run"),
            ("sm_80", (1, 7), "8.7", "", "does not run"),
            ("sm_80", (1, 8), "8.7", "", "not guaranteed"),
            ("sm_87", (1, 8), "8.9", "", "does not run"),
            ("sm_80", (1, 8), "8.0", "550", "does not run"),
            ("compute_80", (8, 8), "8.7", "", "runs after a JIT compile, from driver 575.51.03"),
            ("compute_80", (9, 2), "9.0", "580", "does not run"),
            ("compute_90a", (8, 8), "10.0", "", "does not run"),
            ("sm_100f", (1, 8), "10.7", "", "runs natively"),
            ("sm_100a", (1, 8), "10.7", "", "does not run"),
            ("sm_100f", (1, 8), "10.1", "", "does not run"),
            ("sm_101f", (1, 8), "11.0", "", "runs natively"),
            ("compute_120f", (8, 8), "12.1", "", "runs after"),
            ("sm_121f", (1, 8), "12.0", "", "does not run"),
        ] {
            let (kind, name) = code.split_once('_').unwrap();
            let form = if kind == "sm" { Form::Cubin } else { Form::Ptx };
            let number = name.parse::<Capability>().unwrap().number;
            let image =
                Image { form, number, suffix: name.chars().last().filter(char::is_ascii_alphabetic), size: 0, version };
            let units =
                [Unit { fatbins: vec![Fatbin { images: vec![image], ..Fatbin::default() }], ..Unit::default() }];
            let said =
                Judge::new(&tables, &units).judge(gpu.parse().unwrap(), driver.parse().ok().as_ref()).to_string();
            assert!(said.starts_with(expected), "{code} on {gpu}: {said}");
        }
    }
}
