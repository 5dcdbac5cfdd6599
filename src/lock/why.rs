//! Explains why a version was locked.

use super::catalog::Offered;
use super::clash::Clash;
use super::pins::Pins;
use super::requirement::Requirement;
use super::search::search;
use super::solve::{Index, spec_name};
use super::sources::Query;
use super::{Lock, LockRequest, Resolution};
use crate::base::secrets::masked;
use crate::base::{Result, Spanned, Version, VersionReq, list};
use crate::config::{Subject, TORCH};
use crate::fetch::Fetcher;

/// Why the sources cannot give this version of a subject today, by a search that asks for it.
async fn why_not(query: Query<'_>, subject: &Subject, version: &Version) -> String {
    let mut wanted = Requirement::all(query.request.config);
    // A library's reason is for the CUDA that is locked.
    wanted.extend(query.pins.cuda.iter().map(|cuda| Requirement::exactly(Subject::Cuda, cuda)));
    let at = wanted.iter().position(|one| one.subject == *subject).unwrap_or(wanted.len());
    wanted.insert(at, Requirement::exactly(subject.clone(), version));
    match search(&Offered::new(query, None), &wanted).await {
        Ok(Ok(_)) => format!(
            "it can be locked now, and the pin is older; `cudabuild lock --update {}` moves it",
            subject.to_string().to_lowercase()
        ),
        // The solver's account ends with its cause.
        Ok(Err(Clash { error, .. })) => match error.output().lines().rfind(|line| line.contains("└─")) {
            Some(cause) => masked(&format!("{error}: {}", cause.trim_start_matches([' ', '│', '└', '─']))),
            None => error.to_string(),
        },
        Err(error) => format!("the tables allow it, and the source could not be asked: {error}"),
    }
}

/// For each range of newer releases, why it was not chosen. `clash` gives what the tables have against one.
async fn obstacles<'a>(
    query: Query<'_>,
    subject: &Subject,
    newer: impl Iterator<Item = &'a Version>,
    clash: impl Fn(&Version) -> Option<String>,
) -> Vec<String> {
    let mut runs: Vec<(&Version, &Version, String)> = Vec::new();
    for version in newer {
        let why = match (query.request.config.ranges(subject).find(|range| !range.allows(version)), clash(version)) {
            (Some(range), _) => format!("{} asks for \"{}\"", range.origin, range.value),
            (None, Some(why)) => why,
            (None, None) => why_not(query, subject, version).await,
        };
        let why = why
            .replace(&format!("no CUDA {version} "), "no such CUDA ")
            .replace(&format!("for CUDA {version} "), "for that CUDA ")
            .replace(&format!(" {version} "), " ");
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
pub async fn why(
    fetcher: &Fetcher,
    request: LockRequest<'_>,
    (lock, locked): (&Lock, &Resolution),
    name: &str,
) -> Result<Option<Vec<String>>> {
    let config = request.config;
    let tables = &request.config.tables;
    let (mut index, pins) = (Index::default(), Pins::of(lock, locked, false, &[name.to_owned()], tables));
    index.cutoff = config.exclude_newer.map(|date| date.as_millisecond());
    let query = Query { request, fetcher, index: &index, pins: &pins, held: None, solved_python: None };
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
        let patches = tables.toolkit(&locked.cuda).into_iter().flat_map(|row| row.releases.keys());
        let newer = patches.chain(tables.cuda.keys()).filter(|one| **one > locked.cuda);
        let clash = |cuda: &Version| {
            let bug = || tables.faults_of("cuda", cuda).next().map(|fault| format!("it {}", fault.effect));
            request.works(cuda, None).err().map(|(clash, _)| clash.error.to_string()).or_else(bug)
        };
        let others = obstacles(query, &Subject::Cuda, newer, clash).await;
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
        let newer = newer.into_iter().filter(|one| **one > found.version);
        let others = obstacles(query, &Subject::Library(name.to_owned()), newer, clash).await;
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
