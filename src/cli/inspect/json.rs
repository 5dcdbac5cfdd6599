//! `inspect --json`.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::gates::Failure;
use crate::base::{Result, ui, unique};
use crate::inspect::{
    self, Change, Comparison, Floors, Form, GpuVerdicts, Inspection, Judgement, Kernel, Scan, Unit, source_name,
};

/// The kernels are not copied into a `Value`, as PyTorch has a hundred thousand.
#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    whole: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernels: Option<Vec<&'a Kernel>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    against: Option<Against<'a>>,
}

#[derive(Serialize)]
struct Against<'a> {
    size: u64,
    unchanged: usize,
    changes: Vec<Changed<'a>>,
}

#[derive(Serialize)]
struct Changed<'a> {
    change: &'static str,
    name: &'a str,
    arch: &'a str,
    is_kernel: bool,
    old: Option<&'a Kernel>,
    new: Option<&'a Kernel>,
}

impl<'a> Changed<'a> {
    fn of(change: &Change<'a>) -> Self {
        let Change { old, new, kernel } = *change;
        Self { change: change.kind(), name: &kernel.name, arch: &kernel.arch, is_kernel: kernel.is_kernel, old, new }
    }
}

/// The fields that the whole and each file both have.
fn describe<'a>(units: impl Iterator<Item = &'a Unit> + Clone, more: Value) -> Map<String, Value> {
    let totals = inspect::totals(units.clone());
    let names = |form| Vec::from_iter(totals.iter().filter(|total| total.form == form).map(|total| &total.name));
    let image = |total: &inspect::Total| {
        (total.name.clone(), json!({ "count": total.count, "size": total.size, "compression": total.compressions }))
    };
    let code = json!({
        "cubins": names(Form::Cubin), "ptx": names(Form::Ptx), "lto": names(Form::Lto),
        "images": Map::from_iter(totals.iter().map(image)),
        "partial": units.clone().flat_map(|unit| &unit.fatbins).any(|fatbin| fatbin.is_partial),
    });
    let mut fields = Map::new();
    for mut part in [code, json!(Floors::of(units)), more] {
        fields.extend(part.as_object_mut().map(std::mem::take).unwrap_or_default());
    }
    fields
}

fn verdict(judged: &Judgement, lacking: usize) -> Value {
    json!({
        "runs": judged.verdict.word(), "driver": judged.driver, "fatbins": judged.fatbins, "lacking": lacking,
        "reason": judged.reason,
    })
}

/// Only the GPUs that were asked for name the kernels, or a library's would be repeated for each.
fn file(at: usize, scan: &Scan, outcomes: &[GpuVerdicts], are_asked: bool) -> Map<String, Value> {
    let on_gpu = |outcome: &GpuVerdicts| {
        let judged = &outcome.files[at];
        let mut said = verdict(judged, judged.lacking.len());
        if are_asked {
            let kernels = judged.lacking.iter().flat_map(|at| &scan.modules[*at].kernels);
            said["lacking_kernels"] = json!(unique(kernels.map(|name| source_name(name))));
        }
        (outcome.gpu.to_string(), said)
    };
    let (path, gpus) = (scan.name.to_string_lossy(), Map::from_iter(outcomes.iter().map(on_gpu)));
    let loaded_by = scan.loaded_by.as_ref().map(|path| path.to_string_lossy());
    describe(
        scan.units.iter(),
        json!({ "path": path, "loaded_by": loaded_by, "size": scan.size, "cuda": scan.cuda, "gpus": gpus }),
    )
}

pub fn print(
    inspection: &Inspection,
    outcomes: &[GpuVerdicts],
    are_asked: bool,
    kernels: Option<Vec<&Kernel>>,
    comparison: Option<&(&Inspection, Comparison)>,
    failures: &[Failure],
) -> Result<()> {
    let lacking = |outcome: &GpuVerdicts| outcome.files.iter().map(|judged| judged.lacking.len()).sum();
    let gpus = outcomes.iter().map(|one| (one.gpu.to_string(), verdict(&one.whole, lacking(one))));
    let files: Vec<_> =
        inspection.files.iter().enumerate().map(|(at, scan)| file(at, scan, outcomes, are_asked)).collect();
    let failures = failures.iter().map(|one| json!({ "message": one.message, "culprits": one.culprits }));
    let unreadable = inspection.given.iter().flat_map(|given| &given.survey.unreadable).map(ToString::to_string);
    let more = json!({
        "size": inspection.size(), "gpus": Map::from_iter(gpus), "files": files,
        "failures": Vec::from_iter(failures), "unreadable": Vec::from_iter(unreadable),
    });
    let against = comparison.map(|(old, comparison)| Against {
        size: old.size(),
        unchanged: comparison.unchanged,
        changes: comparison.changes.iter().map(Changed::of).collect(),
    });
    ui::json(&Report { whole: describe(inspection.units(), more), kernels, against })
}
