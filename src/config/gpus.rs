//! Reads capability lists, and detects this machine's GPUs. A build queries them only for `native`.

use std::process::Command;

use crate::base::tree::Node;
use crate::base::{Result, unique};
use crate::cuda::{Capability, CapabilityList, Tables};

/// Jetsons before JetPack 6 have no `nvidia-smi`, so they are identified by their SoC.
const TEGRA_CHIPS: [(&str, &str); 5] =
    [("tegra210", "5.3"), ("tegra186", "6.2"), ("tegra194", "7.2"), ("tegra234", "8.7"), ("tegra264", "11.0")];

/// One line for each GPU, from `nvidia-smi --query-gpu`.
pub fn query_gpus(fields: &str) -> Vec<String> {
    let ask = |program: &str| {
        let output = Command::new(program).arg(format!("--query-gpu={fields}")).arg("--format=csv,noheader").output();
        output.ok().filter(|output| output.status.success())
    };
    let output = ask("nvidia-smi").or_else(|| ask("/usr/lib/wsl/lib/nvidia-smi"));
    output
        .map(|output| String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect())
        .unwrap_or_default()
}

pub fn detect_gpus() -> Result<Vec<Capability>> {
    let mut found: Vec<Capability> =
        query_gpus("compute_cap").iter().filter_map(|line| line.trim().parse().ok()).collect();
    if found.is_empty() {
        let chip = std::fs::read_to_string("/proc/device-tree/compatible").unwrap_or_default();
        found.extend(
            TEGRA_CHIPS
                .iter()
                .filter(|(name, _)| chip.contains(name))
                .filter_map(|(_, one)| one.parse::<Capability>().ok()),
        );
    }
    if found.is_empty() {
        return Err(invalid!("`native` needs a GPU, and this machine has none that the NVIDIA driver can see")
            .help("specify the compute capability to build for, as in --capabilities 8.6"));
    }
    found.sort();
    Ok(unique(found))
}

pub(super) fn read_capabilities(base: &CapabilityList, table: &Node, tables: &Tables) -> Result<CapabilityList> {
    let mut list = match table.get("capabilities") {
        Some(node) => base.edited(node, tables, &detect_gpus)?,
        None => base.clone(),
    };
    list.forward_compat = table.flag_at("forward-compat")?.or(list.forward_compat);
    if let Some(node) = table.get("only-capabilities") {
        list.only = Some(Box::new(list.edited(node, tables, &detect_gpus)?));
    }
    Ok(list)
}
