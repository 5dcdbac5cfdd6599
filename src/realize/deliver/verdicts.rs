//! Refuses a result that is sure not to run on a target's own GPUs, or with the manifest's driver.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Error, Result, Spanned, list, unique};
use crate::config::{Target, TargetKind};
use crate::cuda::{Capability, Code, GpuDrivers};
use crate::inspect::{GpuVerdicts, Inspection, Judge, Module, Outline, Role, Scan, Verdict};
use crate::realize::build::Build;
use crate::realize::outcomes::TargetResult;
use crate::schedule::Task;

/// In the name of the stored notes.
const FORMAT: u32 = 1;
const MOST_CULPRITS: usize = 10;

/// The device code in a file. The verdicts are not stored, as they change with the tables.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Note {
    digest: Digest,
    outline: Option<Outline>,
}

/// A target's, by their paths under `result/`.
type Notes = BTreeMap<String, Note>;

fn culprits(inspection: &Inspection, outcome: &GpuVerdicts) -> String {
    let mut lines = Vec::new();
    for at in outcome.failing.iter().filter(|at| outcome.files[**at].verdict == Verdict::No) {
        let scan = &inspection.files[*at];
        for module in outcome.files[*at].lacking.iter().map(|at| &scan.modules[*at]) {
            let images = list(module.images.iter().map(|image| image.name()));
            let kernel = module.kernels.first().map(|name| format!(" for {name}")).unwrap_or_default();
            lines.push(format!("  {} has {images}{kernel}\n", module.in_file(&scan.name)));
        }
    }
    lines.into_iter().take(MOST_CULPRITS).collect()
}

impl Build {
    /// Reads only the files that have changed since `old`.
    fn notes(&self, result: &TargetResult, old: Option<&Notes>) -> Result<Notes> {
        let mut notes = Notes::new();
        for (path, artifact) in result.artifacts() {
            let digest = artifact.file.digest;
            let note = match old.and_then(|old| old.get(&path)).filter(|note| note.digest == digest) {
                Some(note) => note.clone(),
                None => Note { digest, outline: Outline::read(&artifact.to_temp(&self.engine.store)?) },
            };
            notes.insert(path, note);
        }
        Ok(notes)
    }

    /// Whether its `only-capabilities` say that the program does without it on this GPU.
    fn is_meant_for_others(&self, part: &Target, gpu: Capability) -> bool {
        part.capabilities.only.is_some()
            && self.setup.arches(part).codes.iter().all(|code| code.capability.plain() != gpu)
    }

    /// A target's file, less the fatbins of its parts that are meant for other GPUs.
    fn scan_for(
        &self,
        target: &Target,
        (path, outline): (&String, &Outline),
        gpu: Capability,
        notes: &BTreeMap<String, Notes>,
    ) -> Result<Scan> {
        let parts = Vec::from_iter(self.setup.dependencies(target).absorbed().chain([target]));
        let for_others = || parts.iter().filter(|part| self.is_meant_for_others(part, gpu));
        // Other code may be built for just the same GPUs. Its first kernel tells it apart.
        let holds = |part: &&Target, module: &Module| {
            let numbers = BTreeSet::from_iter(self.setup.arches(part).codes.iter().map(|code| code.capability.number));
            let has_kernel = |files: &Notes| {
                let mut outlines = files.values().filter_map(|note| note.outline.as_ref());
                outlines.any(|outline| outline.has_module_with(module.kernels.first()))
            };
            numbers == module.images.iter().map(|image| image.number).collect()
                && notes.get(&part.name).is_some_and(has_kernel)
        };
        let relocatable = parts.iter().filter(|part| part.rdc).count();
        let is_theirs = |module: &Module| match module.role {
            Role::Link if relocatable > 0 => for_others().filter(|part| part.rdc).count() == relocatable,
            _ => for_others().any(|part| holds(part, module)),
        };
        let mut scan = outline.scan(path);
        scan.modules.retain(|module| !is_theirs(module));
        // The fatbins of a static cuBLAS cannot be told from the target's own.
        let link = self.links.value(&target.name).filter(|_| target.kind != TargetKind::StaticLibrary);
        let archives = link.iter().flat_map(|link| &link.locked).filter(|library| library.is_static);
        for name in archives.flat_map(|library| &library.link).map(|name| format!("lib{name}.a")) {
            if self.setup.config.tables.picker_of_fatbins(&name)?.is_some() {
                scan.holds_library = Some(name);
            }
        }
        Ok(scan)
    }

    fn check_files(&self, target: &Target, files: Vec<Scan>, code: &Spanned<Code>) -> Result<()> {
        let (config, gpu) = (&self.setup.config, code.capability.plain());
        // A GPU that cannot have this driver has one that suits it.
        let drivers = GpuDrivers::of(&config.tables, gpu);
        let driver = config.driver.as_ref().filter(|driver| drivers.mismatch(driver).is_none());
        let inspection = Inspection { files, ..Inspection::default() };
        for driver in [None].into_iter().chain(driver.map(Some)) {
            let judge =
                Judge { tables: &config.tables, driver: driver.map(|one| &one.value), platform: None, may_lack: &[] };
            let outcome = inspection.judge(&judge, gpu)?;
            if outcome.whole.verdict != Verdict::No {
                continue;
            }
            let failing = outcome.failing.iter().map(|at| (&inspection.files[*at], &outcome.files[*at]));
            let failing = failing.filter(|(_, judged)| judged.verdict == Verdict::No);
            let reasons = unique(failing.filter_map(|(_, judged)| judged.reason.as_ref()));
            let error = |on: String| -> Error {
                failed!("`{}` does not run on {on}: {}", target.name, list(&reasons))
                    .at(&target.origin, "")
                    .with_output(culprits(&inspection, &outcome))
            };
            return Err(match driver {
                Some(driver) => error(format!("{gpu} with driver {}", driver.value))
                    .at(&driver.origin, "promised here")
                    .help(format!(
                        "give that code a cubin for {gpu} and no `--compress-mode` but speed or none, or raise `driver`"
                    )),
                None => error(gpu.to_string())
                    .at(&code.origin, "promised here")
                    .help(format!("build that code for {gpu} too, or take {gpu} out of this target's `capabilities`"))
                    .help(
                        "if the program uses one of its targets only on some GPUs, give that one `only-capabilities`",
                    ),
            });
        }
        Ok(())
    }

    /// `targets` are those of the result. Each is judged with the project's libraries that it loads.
    pub async fn check_verdicts(
        self: &Arc<Self>,
        task: &mut Task,
        targets: &[(&Target, Arc<TargetResult>)],
    ) -> Result<()> {
        let (store, setup) = (&self.engine.store, &self.setup);
        let path = store.project_file(&setup.config.root, &format!("{}.code-{FORMAT}", setup.result_name));
        let old: BTreeMap<String, Notes> = store.load(&path)?.unwrap_or_default();
        let mut notes = old.clone();
        notes.retain(|name, _| setup.config.targets.contains_key(name));
        for (target, result) in targets {
            notes.insert(target.name.clone(), self.notes(result, old.get(&target.name))?);
        }
        let parts = targets.iter().flat_map(|(target, _)| Vec::from_iter(setup.dependencies(target).absorbed()));
        for part in Vec::from_iter(parts.filter(|part| part.capabilities.only.is_some() && setup.builds(part))) {
            let result = task.wait(&self.result(part)).await?;
            notes.insert(part.name.clone(), self.notes(&result, notes.get(&part.name))?);
        }
        if notes != old {
            store.save(&path, &notes)?;
        }
        let in_result: HashSet<&str> = targets.iter().map(|(target, _)| target.name.as_str()).collect();
        let outlines = |target: &Target| {
            notes[&target.name].iter().filter_map(|(path, note)| Some((path, note.outline.as_ref()?)))
        };
        for (target, _) in targets {
            let mut files = vec![(*target, Vec::from_iter(outlines(target)))];
            for dep in setup.dependencies(target).below.into_iter().filter(|dep| in_result.contains(&*dep.name)) {
                let is_loaded = |path: &str| {
                    dep.kind == TargetKind::SharedLibrary || dep.command.is_some() && path.ends_with(".so")
                };
                files.push((dep, outlines(dep).filter(|(path, _)| is_loaded(path)).collect()));
            }
            for (owner, files) in files.iter().filter(|(_, files)| !files.is_empty()) {
                for code in &setup.arches(target).codes {
                    let gpu = code.capability.plain();
                    if !self.is_meant_for_others(owner, gpu) {
                        let scans =
                            files.iter().map(|file| self.scan_for(owner, *file, gpu, &notes)).collect::<Result<_>>()?;
                        self.check_files(target, scans, code)?;
                    }
                }
            }
        }
        Ok(())
    }
}
