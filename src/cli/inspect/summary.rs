//! What the files hold and need, and the GPUs that run them.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::page::{Cell, Page, counted};
use crate::base::{Version, list, ui, unique};
use crate::cuda::{Capability, GpuDrivers, Tables};
use crate::inspect::{self, Floors, GpuVerdicts, Inspection, Judgement, Scan};

/// How many of the files that share a table are named without `--verbose`.
const MOST_NAMES: usize = 8;

pub fn show(page: &mut Page, tables: &Tables, inspection: &Inspection, outcomes: &[GpuVerdicts]) {
    for given in &inspection.given {
        let files = &inspection.files[given.files.clone()];
        let mut about = vec![ui::size(given.survey.total_size)];
        if !matches!(files, [only] if only.name == given.path) {
            let with_code = files.iter().filter(|scan| !scan.modules.is_empty()).count();
            about.push(format!("{} with device code", counted(with_code, "file")));
            about.push(format!("{} without", files.len() - with_code));
            about.push(format!("{} not binary", given.survey.others));
        }
        page.heading(&[Cell::Name(given.path.display().to_string()), (&format!(": {}", list(about))).into()]);
        for archive in &given.survey.archives {
            page.line(format!("{} is an archive that may hold binaries, and was not inspected", archive.display()));
        }
    }
    show_code(page, inspection);
    show_needs(page, inspection);
    if inspection.files.iter().all(|scan| scan.modules.is_empty() && scan.unread().is_none() && scan.unseen.is_empty())
    {
        page.line("it contains no device code");
        if !inspection.files.iter().any(Scan::uses_cuda) {
            return;
        }
    }
    let mut groups: IndexMap<Vec<Row>, Vec<&Scan>> = IndexMap::new();
    for at in inspection.judged() {
        let verdicts = outcomes.iter().map(|outcome| (outcome.gpu, &outcome.files[at]));
        groups.entry(rows(tables, verdicts)).or_default().push(&inspection.files[at]);
    }
    for (rows, files) in groups {
        if inspection.files.len() > 1 {
            show_names(page, &files);
        }
        let cells = |row: &Row| row.iter().map(Cell::from).collect();
        page.table(&["GPU", "name", "needs", "verdict"], rows.iter().map(cells).collect());
    }
}

fn show_names(page: &mut Page, files: &[&Scan]) {
    let shown = if page.is_complete { files.len() } else { files.len().min(MOST_NAMES) };
    let mut names: Vec<String> = files[..shown].iter().map(|scan| scan.name.display().to_string()).collect();
    names.extend((shown < files.len()).then(|| format!("and {} more", files.len() - shown)));
    page.list(&names);
}

fn show_code(page: &mut Page, inspection: &Inspection) {
    let row = |total: &inspect::Total| {
        let packing = if total.compressions.is_empty() { "none".to_owned() } else { list(&total.compressions) };
        vec![(&total.name).into(), (&total.count).into(), (&ui::size(total.size)).into(), (&packing).into()]
    };
    page.table(
        &["code", "images", "size", "compression"],
        inspect::totals(inspection.units()).iter().map(row).collect(),
    );
}

fn show_needs(page: &mut Page, inspection: &Inspection) {
    let floors = Floors::of(inspection.units());
    let toolkits = || inspection.given_files().iter().filter_map(|scan| scan.cuda.as_ref());
    // A file that only loads the runtime shows just the major version.
    let is_vaguer =
        |one: &Version| toolkits().any(|other| other.precision() > one.precision() && other.starts_with(one));
    let toolkits: BTreeSet<&Version> = toolkits().filter(|one| one.precision() > 1 || !is_vaguer(one)).collect();
    let cxx = [("GLIBCXX", &floors.glibcxx), ("CXXABI", &floors.cxxabi)];
    let is_partial = inspection.files.iter().any(|scan| inspect::is_partial(&scan.units));
    let no_tag = floors.glibc.as_ref().and(floors.machine).map(|_| "none allows its symbol versions".to_owned());
    let facts = [
        ("CUDA", list(toolkits)),
        ("system", list(floors.windows.then_some("Windows"))),
        ("processor", list(&floors.machines)),
        ("libraries", list(&floors.libraries)),
        ("glibc", list(floors.glibc.iter().map(|glibc| format!("{glibc} or later")))),
        ("libstdc++", list(cxx.iter().filter_map(|(family, floor)| Some(format!("{family}_{}", floor.as_ref()?))))),
        ("manylinux", floors.manylinux.clone().or(no_tag).unwrap_or_default()),
        ("absolute RPATH", list(&floors.rpath)),
        ("partial", list(is_partial.then_some("built with --kernels, so its other kernels trap when launched"))),
    ];
    let known = facts.iter().filter(|(_, value)| !value.is_empty());
    page.table(&["property", "value"], known.map(|(name, value)| vec![name.into(), value.into()]).collect());
}

type Row = [String; 4];

fn needed_drivers(tables: &Tables, gpu: Capability, judged: &Judgement) -> String {
    let drivers = GpuDrivers::of(tables, gpu);
    match (&judged.driver, drivers.last()) {
        (Some(first), Some(last)) => format!("{} to {last}", drivers.describe(first)),
        (Some(first), None) => drivers.describe(first),
        (None, _) => String::new(),
    }
}

/// A row for each run of GPUs with one verdict. Jetsons come last, as they would break every run.
fn rows<'a>(tables: &Tables, verdicts: impl Iterator<Item = (Capability, &'a Judgement)>) -> Vec<Row> {
    let said = |(gpu, judged): (Capability, &Judgement)| {
        (gpu, (tables.is_jetson(gpu), needed_drivers(tables, gpu, judged), judged.to_string()))
    };
    let mut verdicts: Vec<_> = verdicts.map(said).collect();
    verdicts.sort_by_key(|(gpu, (is_jetson, ..))| (*is_jetson, *gpu));
    let row = |run: &[(Capability, (bool, String, String))]| {
        let gpus: Vec<Capability> = run.iter().map(|(gpu, _)| *gpu).collect();
        let (_, (_, needs, verdict)) = &run[0];
        let (numbers, names) = describe(tables, &gpus);
        [numbers, names, needs.clone(), verdict.clone()]
    };
    verdicts.chunk_by(|(_, a), (_, b)| a == b).map(row).collect()
}

/// The capabilities of a run, and their names.
fn describe(tables: &Tables, gpus: &[Capability]) -> (String, String) {
    let (first, last) = (gpus[0], gpus[gpus.len() - 1]);
    let is_jetson = tables.is_jetson(first);
    let is_between = |one: &&Capability| tables.is_jetson(**one) == is_jetson;
    let is_whole = tables
        .gpus
        .range(first..=last)
        .map(|(one, _)| one)
        .filter(is_between)
        .all(|one| gpus.contains(one) || tables.gpus[one].renamed.is_some());
    let numbers = if gpus.len() > 2 && is_whole { format!("{first} to {last}") } else { list(gpus) };
    let families = unique(gpus.iter().filter_map(|gpu| tables.gpu(*gpu)).map(|row| &row.name));
    let names = match (gpus, &families[..]) {
        ([gpu], _) => list(tables.gpu(*gpu).into_iter().flat_map(|row| [&row.name].into_iter().chain(&row.devices))),
        _ if is_jetson => "Jetsons".to_owned(),
        (_, [oldest, _, .., newest]) if is_whole => format!("{oldest} to {newest}"),
        _ => list(families),
    };
    (numbers, names)
}
