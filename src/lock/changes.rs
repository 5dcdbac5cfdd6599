//! The difference between two locks, for a person to read.

use std::collections::{BTreeMap, BTreeSet};

use super::format::{Lock, Resolution};
use crate::base::list;
use crate::cuda::GpuSet;

fn title(resolution: &Resolution) -> String {
    let slot = &resolution.slot;
    let cross = if slot.build == slot.platform { String::new() } else { format!(" from {}", slot.build) };
    format!("{} ({}{cross})", slot.name, slot.platform)
}

/// Name to version and hash.
type Versions = BTreeMap<String, (String, String)>;

fn versions<'a>(lock: &Lock, ids: impl Iterator<Item = &'a String>) -> Versions {
    lock.packages(ids).into_iter().map(|one| (one.name, (one.version, one.sha256.to_string()))).collect()
}

fn moves(old: &Versions, new: &Versions) -> Vec<String> {
    let line = |name: &String| match (old.get(name), new.get(name)) {
        (Some(old), Some(new)) if old == new => None,
        (Some(old), Some(new)) if old.0 == new.0 => Some(format!("{name} {} (other content)", new.0)),
        (Some(old), Some(new)) => Some(format!("{name} {} -> {}", old.0, new.0)),
        (None, new) => new.map(|new| format!("{name} {} (new)", new.0)),
        (Some(old), None) => Some(format!("{name} {} (dropped)", old.0)),
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(line).collect()
}

fn gpu_moves(old: &Resolution, new: &Resolution) -> Option<String> {
    let default = |one: &Resolution| Some(list(one.gpus.as_ref()?.get(GpuSet::Default)?));
    match (default(old), default(new)?) {
        (Some(old), new) => (old != new).then(|| format!("default GPUs {old} -> {new}")),
        (None, new) => Some(format!("default GPUs {new} (now recorded)")),
    }
}

pub fn between(old: &Lock, new: &Lock) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    for now in &new.resolutions {
        match old.resolutions.iter().find(|was| was.slot == now.slot) {
            None => lines.push(("Locked", format!("{}: {}", title(now), now.summary()))),
            Some(was) if was == now => {}
            Some(was) => {
                let before =
                    if was.summary() == now.summary() { String::new() } else { format!("{} -> ", was.summary()) };
                lines.push(("Updated", format!("{}: {before}{}", title(now), now.summary())));
                let packages = moves(&versions(old, was.package_ids()), &versions(new, now.package_ids()));
                lines.extend(gpu_moves(was, now).map(|line| ("", format!("  {line}"))));
                lines.extend(packages.into_iter().map(|line| ("", format!("  {line}"))));
            }
        }
    }
    let dropped = old.resolutions.iter().filter(|was| !new.resolutions.iter().any(|now| now.slot == was.slot));
    lines.extend(dropped.map(|was| ("Dropped", title(was))));
    let inputs = |lock: &Lock| versions(lock, lock.inputs.values().map(|input| &input.package));
    lines.extend(moves(&inputs(old), &inputs(new)).into_iter().map(|line| ("Input", line)));
    lines
}
