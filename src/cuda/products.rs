//! GPUs by the names that they are sold under.

use super::{Capability, Tables};
use crate::base::{Result, nearest};

/// Words that `nvidia-smi` and shops put before a product's name.
const BRANDS: [&str; 9] = ["nvidia", "geforce", "tesla", "quadro", "jetson", "agx", "dgx", "rtx", "gtx"];

/// `NVIDIA GeForce RTX4090` gives `4090`, and `A100-SXM4-80GB` gives `a100`, `sxm4` and `80gb`.
fn words(name: &str) -> Vec<String> {
    let name = name.to_lowercase().replace("rtx", "rtx ").replace("gtx", "gtx ");
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty() && !BRANDS.contains(word));
    words.map(str::to_owned).collect()
}

/// The GPUs that a capability, a product or an architecture's name stands for.
pub fn gpus_named(name: &str, tables: &Tables) -> Result<Vec<Capability>> {
    let given = words(name);
    let products = || tables.gpus.iter().flat_map(|(one, gpu)| gpu.products.iter().map(move |product| (*one, product)));
    if let Some((capability, _)) = products().find(|(_, product)| given.starts_with(&words(product))) {
        return Ok(vec![capability]);
    }
    let family = tables.gpus.iter().filter(|(_, gpu)| gpu.name.eq_ignore_ascii_case(name) && !gpu.arm_only);
    let family: Vec<Capability> = family.map(|(capability, _)| *capability).collect();
    if !family.is_empty() {
        return Ok(family);
    }
    let lower = name.to_lowercase();
    if lower.starts_with(|c: char| c.is_ascii_digit()) || lower.starts_with("sm") {
        let capability = lower.parse::<Capability>().map_err(|_| unknown(name, None))?;
        return Ok(vec![capability.plain()]);
    }
    Err(unknown(name, nearest(&name.to_uppercase(), products().map(|(_, product)| product.as_str()))))
}

fn unknown(name: &str, similar: Option<&str>) -> crate::base::Error {
    let mut error = invalid!("`{name}` is not a compute capability or a GPU that cudabuild knows");
    if let Some(similar) = similar {
        error = error.help(format!("did you mean `{similar}`?"));
    }
    error.help("write it as 8.6, sm_86, H100, \"RTX 4090\", Orin, Ampere or native")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::list;

    #[test]
    fn names_are_taken_as_people_write_them() {
        let tables = Tables::load(None).unwrap();
        for (name, expected) in [
            ("h100", "9.0"),
            ("NVIDIA H100 80GB HBM3", "9.0"),
            ("A100-SXM4-80GB", "8.0"),
            ("A10", "8.6"),
            ("rtx4090", "8.9"),
            ("NVIDIA RTX A6000", "8.6"),
            ("Jetson Orin Nano", "8.7"),
            ("Jetson Nano", "5.3"),
            ("Ampere", "8.0, 8.6"),
            ("sm_90a", "9.0"),
            ("120", "12.0"),
        ] {
            assert_eq!(list(gpus_named(name, &tables).unwrap()), expected, "{name}");
        }
        for name in ["", "RTX", "RTX 4000", "A1000", "8"] {
            assert!(gpus_named(name, &tables).is_err(), "{name}");
        }
        for (capability, gpu) in &tables.gpus {
            assert!(gpu.products.iter().all(|name| gpus_named(name, &tables).unwrap() == [*capability]));
        }
    }
}
