//! Explains why a version was locked.

use super::solve::spec_name;
use super::{Lock, Request, Resolution};
use crate::base::{Result, Spanned, Version, VersionReq, list};
use crate::config::{Subject, TORCH};

/// For each range of newer releases, why it was not chosen.
fn obstacles<'a>(
    newer: impl Iterator<Item = &'a Version>,
    ranges: &[&Spanned<VersionReq>],
    clash: impl Fn(&Version) -> Option<String>,
) -> Vec<String> {
    let mut runs: Vec<(&Version, &Version, String)> = Vec::new();
    for version in newer {
        let why = match (ranges.iter().find(|range| !range.allows(version)), clash(version)) {
            (Some(range), _) => format!("{} asks for \"{}\"", range.origin, range.value),
            (None, Some(why)) => why.replace(&format!(" {version} "), " "),
            (None, None) => {
                "the tables allow it; the source lacked it, or the pin is older (try `cudabuild lock --update`)"
                    .to_owned()
            }
        };
        match runs.last_mut() {
            Some((_, last, known)) if *known == why => *last = version,
            _ => runs.push((version, version, why)),
        }
    }
    let line = |(first, last, why)| {
        if first == last { format!("not {first}: {why}") } else { format!("not {first} to {last}: {why}") }
    };
    runs.into_iter().map(line).collect()
}

/// `None` if the lock has nothing of that name.
pub fn why(request: Request, lock: &Lock, locked: &Resolution, name: &str) -> Result<Option<Vec<String>>> {
    let config = request.config;
    let tables = &request.config.tables;
    let ranges = |subject: Subject| Vec::from_iter(config.ranges(&subject));
    let asked = |what: &str, version: &Version, wanted: &Spanned<VersionReq>| {
        format!("{what} {version} is locked, for \"{}\" ({})", **wanted, wanted.origin)
    };
    let torch = locked.torch.as_ref().zip(locked.torch_version());
    let lines = if let Some((_, version)) = torch.filter(|_| name == "cuda") {
        strings![
            asked("CUDA", &locked.cuda, &config.cuda),
            format!("torch {version} is built for CUDA {}", locked.cuda.first(2))
        ]
    } else if let Some((torch, version)) = torch.filter(|_| name == TORCH) {
        let brought = torch.requires.iter().map(|(project, range)| format!("it requires {project}{range}"));
        let head = strings![
            asked(TORCH, version, &config.libraries[TORCH].version),
            format!("it is built for CUDA {}, and its headers for C++{}", locked.cuda.first(2), torch.std)
        ];
        head.into_iter().chain(brought).collect()
    } else if let Some((torch, version)) = torch
        && let Some((project, range)) =
            torch.requires.iter().find(|(project, _)| *project == name || tables.library_in(project) == Some(name))
    {
        let head = match (
            locked.libraries.get(name).zip(config.libraries.get(name)),
            lock.packages(locked.package_ids()).iter().find(|one| one.name == *project),
        ) {
            (Some((found, wanted)), _) => asked(tables.title(name), &found.version, &wanted.version),
            (None, Some(package)) => format!("{} {} is locked", tables.title(name), package.version),
            (None, None) => format!("{} comes with torch", tables.title(name)),
        };
        strings![head, format!("torch {version} requires {project}{range}")]
    } else if name == "cuda" {
        let newer = tables.cuda.keys().filter(|one| **one > locked.cuda);
        let others = obstacles(newer, &ranges(Subject::Cuda), |cuda| {
            request.works(cuda, None).err().map(|(clash, _)| clash.error.to_string())
        });
        [vec![asked("CUDA", &locked.cuda, &config.cuda)], others].concat()
    } else if let Some(gcc) = &locked.gcc
        && name == "gcc"
    {
        strings![
            asked("gcc", gcc, &config.gcc),
            format!(
                "CUDA {} accepts gcc {}, and its packages may narrow that",
                locked.cuda,
                request.gcc_range(&locked.cuda)
            )
        ]
    } else if let Some((found, wanted)) = locked.libraries.get(name).zip(config.libraries.get(name)) {
        let newer = tables.libraries.get(name).map(|known| known.releases()).unwrap_or_default();
        let clash = |version: &Version| {
            request
                .library(name, wanted, version, &locked.cuda, locked.redist)
                .err()
                .map(|clash| clash.error.to_string())
        };
        let row = found.row.iter().map(|row| format!("it works with CUDA {} by the row {row}", locked.cuda)).collect();
        let others = obstacles(
            newer.into_iter().filter(|one| **one > found.version),
            &ranges(Subject::Library(name.to_owned())),
            clash,
        );
        [vec![asked(tables.title(name), &found.version, &wanted.version)], row, others].concat()
    } else {
        let packages = lock.packages(locked.package_ids());
        let Some(package) = packages.iter().find(|package| package.name == name) else { return Ok(None) };
        let users = packages.iter().filter(|one| one.depends.iter().any(|spec| spec_name(spec) == name));
        let users = crate::base::unique(users.map(|one| &one.name));
        let reason = if users.is_empty() {
            "the toolchain, a library or a tool starts from it".to_owned()
        } else {
            format!("it is needed by {}", list(users))
        };
        strings![format!("{name} {} is locked, from {}", package.version, package.source.name()), reason]
    };
    Ok(Some(lines))
}
