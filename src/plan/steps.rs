//! The planner: one nvcc call and its dry run go in, and a graph of steps comes out.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cicc::Cicc;
use super::host::HostParts;
use super::ptxas::Ptxas;
use super::tools::Tools;
use super::trim::Trim;
use crate::base::Result;
use crate::compiler::PhaseKind;
use crate::compiler::nvcc::{Arch, Names, Phase, Script, Wire};
use crate::config::Trimming;
use crate::cuda::{Suffix, Tested};
use crate::exec::{Artifact, Keep, Label, Step};
use crate::inspect::PARTIAL_MARK;
use crate::sources::FlagUse;
use crate::store::{Provenance, Reuse};

pub const MODULE_ID: &str = "tmp/module-id";

/// One call of nvcc, less the flags, which its dry run has already seen.
pub struct Planner<'a> {
    pub tools: Tools<'a>,
    pub label: Label,
    pub names: Names<'a>,
    /// `None` if the preprocessor's step writes it, as `MODULE_ID`.
    pub module_id: Option<&'a str>,
    /// What a device link takes.
    pub objects: &'a [(String, Artifact)],
    /// The file that the call is for.
    pub output: String,
    pub share_ptx: bool,
    pub trimming: Trimming,
    pub tested: &'a Tested,
    /// What `--kernels` asks for.
    pub kernels: &'a [String],
    pub flags: Arc<FlagUse>,
    /// That of the dry run.
    pub provenance: &'a Provenance,
}

/// What else can be done with a step than to run it as it is.
#[derive(Clone)]
pub enum Role {
    Plain,
    /// Its text may be trimmed.
    Preprocess(Trim),
    /// With the path of its text. It may be spared, as the host compile records none of its made-up names.
    Cudafe(String),
    Cicc(Arc<Cicc>),
    Ptxas(Arc<Ptxas>),
    Host(Arc<HostParts>),
}

#[derive(Clone)]
pub struct PlannedStep {
    pub role: Role,
    pub kind: PhaseKind,
    pub arch: Option<Arch>,
    /// It lacks the inputs that other steps make, and the user's files.
    pub step: Step,
    /// By their paths in this step's root.
    pub inputs: Vec<(String, Wire)>,
    /// With `share-ptx`, the runs of `cicc` that stand in for this one if their device code turns out equal. Lowest first.
    pub stand_ins: Vec<usize>,
}

pub struct StepGraph {
    /// Each comes after those that it needs.
    pub steps: Vec<PlannedStep>,
    pub output: Wire,
}

impl StepGraph {
    /// For a step that makes its first output from the source.
    pub fn of_one(step: Step) -> Self {
        let output = Wire { step: 0, output: step.outputs[0].0.clone() };
        let (role, kind) = (Role::Plain, PhaseKind::Compile);
        Self {
            steps: vec![PlannedStep { role, kind, arch: None, step, inputs: Vec::new(), stand_ins: Vec::new() }],
            output,
        }
    }
}

/// An `a` or `f` capability is its own language, and LTO code is not PTX.
fn makes_portable_ptx(phase: &Phase) -> bool {
    let is_plain = matches!(phase.arch, Some(Arch::Virtual(capability)) if capability.suffix == Suffix::None);
    phase.kind == PhaseKind::Cicc && is_plain && !phase.outputs.iter().any(|port| port.name.ends_with(".ltoir"))
}

fn may_stand_in(lower: &Phase, phase: &Phase) -> bool {
    let major = |phase: &Phase| phase.arch.map(|arch| arch.capability().major());
    makes_portable_ptx(lower) && makes_portable_ptx(phase) && major(lower) == major(phase) && lower.arch < phase.arch
}

impl Planner<'_> {
    pub fn plan(&self, script: &Script) -> Result<StepGraph> {
        // Some plans list the highest architecture first, but it may want to share a lower one's PTX.
        let mut phases: Vec<&Phase> = script.phases.iter().collect();
        phases.sort_by_key(|phase| match phase.kind {
            PhaseKind::Preprocess => (0, None),
            PhaseKind::Cudafe => (1, None),
            PhaseKind::Cicc => (2, phase.arch),
            _ => (3, None),
        });
        let (mut steps, mut made, mut output) = (Vec::new(), BTreeMap::<&str, Wire>::new(), None);
        // The host's text is the same for all architectures.
        let with_id = phases.iter().position(|phase| phase.kind == PhaseKind::Preprocess && phase.arch.is_none());
        let with_id = self.module_id.is_none().then_some(with_id.unwrap_or(0));
        let trim = Trim::for_cuda(self.trimming, script, self.tested, self.tools.libraries());
        for (at, phase) in phases.iter().enumerate() {
            let mut inputs = Vec::new();
            for port in &phase.inputs {
                let wire = made.get(&*port.name).ok_or_else(|| failed!("nvcc's plan reads {} too early", port.name))?;
                inputs.push((self.names.fill(&port.local), wire.clone()));
            }
            for port in &phase.outputs {
                let wire = Wire { step: at, output: self.names.fill(&port.local) };
                if wire.output == self.output {
                    output = Some(wire.clone());
                }
                made.insert(&port.name, wire);
            }
            let stand_ins = (0..at).filter(|lower| self.share_ptx && may_stand_in(phases[*lower], phase)).collect();
            let mut step = self.step(script, phase);
            if let Some((maker, path)) = with_id.zip(phase.module_id.as_ref()) {
                inputs.push((self.names.fill(path), Wire { step: maker, output: MODULE_ID.to_owned() }));
            }
            step.outputs.extend((with_id == Some(at)).then(|| (MODULE_ID.to_owned(), Keep::Transient)));
            let role = match phase.kind {
                PhaseKind::Preprocess => match trim.clone() {
                    Some(trim) => Role::Preprocess(if phase.arch.is_some() { trim.for_device() } else { trim }),
                    None => Role::Plain,
                },
                PhaseKind::Cicc => self.cicc_role(script, phase, &mut step)?,
                PhaseKind::Ptxas => Ptxas::new(phase, |path| self.names.fill(path), &self.tested.ptxas)
                    .map_or(Role::Plain, |ptxas| Role::Ptxas(Arc::new(ptxas))),
                PhaseKind::Host => self.host_role(&step, &inputs, &steps),
                _ => Role::Plain,
            };
            steps.push(PlannedStep { role, kind: phase.kind, arch: phase.arch, step, inputs, stand_ins });
        }
        mark_cudafe(&mut steps);
        Ok(StepGraph { steps, output: output.ok_or_else(|| failed!("nvcc's plan makes no {}", self.output))? })
    }

    fn cicc_role(&self, script: &Script, phase: &Phase, step: &mut Step) -> Result<Role> {
        let fill = |path: &str| self.names.fill(path);
        let Some(cicc) = Cicc::new(script, phase, fill, &self.tested.cicc, self.kernels) else {
            if self.kernels.is_empty() {
                return Ok(Role::Plain);
            }
            return Err(failed!("kernels cannot be chosen, as nvcc's call of cicc is not understood"));
        };
        if cicc.fingerprinted.is_some() {
            *step = cicc.with_device_file(std::mem::take(step), Keep::Transient);
        }
        Ok(Role::Cicc(Arc::new(cicc)))
    }

    fn host_role(&self, host: &Step, inputs: &[(String, Wire)], earlier: &[PlannedStep]) -> Role {
        let earlier: Vec<&Step> = earlier.iter().map(|planned| &planned.step).collect();
        let gcc = self.tools.gcc_for_text(host);
        gcc.and_then(|gcc| HostParts::new(gcc, host, inputs, &earlier))
            .map_or(Role::Plain, |parts| Role::Host(Arc::new(parts)))
    }

    /// Preprocessed text is large, and a fatbin only repeats its cubins. cudafe++'s output is kept, as any change of
    /// architectures needs it for the host compile, but it holds NVIDIA's headers.
    fn keep(&self, kind: PhaseKind, path: &str) -> Keep {
        match kind {
            PhaseKind::Preprocess | PhaseKind::Fatbinary if path != self.output => Keep::Transient,
            PhaseKind::Cudafe => Keep::Private,
            _ => Keep::Stored,
        }
    }

    fn step(&self, script: &Script, phase: &Phase) -> Step {
        let arch = phase.arch.map(|arch| arch.to_string()).unwrap_or_default();
        let label = self.label.with(phase.kind.name(), &arch);
        let mut step = self.tools.step(script, phase.kind, label, self.names.command(phase));
        for port in &phase.outputs {
            let path = self.names.fill(&port.local);
            step.outputs.push((path.clone(), self.keep(phase.kind, &path)));
        }
        if let Some((path, id)) = phase.module_id.as_ref().zip(self.module_id) {
            step.inputs.push((self.names.fill(path), Artifact::inline(id)));
        }
        if phase.kind == PhaseKind::Nvlink {
            step.inputs.extend_from_slice(self.objects);
            step.shell = true;
        }
        step.provenance = self.provenance.clone();
        if phase.kind == PhaseKind::Fatbinary && !self.kernels.is_empty() {
            mark_as_partial(&mut step);
        }
        Step { heavy: phase.kind.is_heavy(), flags: self.flags.clone(), ..step }
    }
}

fn mark_cudafe(steps: &mut [PlannedStep]) {
    let is_tested = steps.iter().any(|one| matches!(&one.role, Role::Cicc(cicc) if cicc.fingerprinted.is_some()));
    if !is_tested || !steps.iter().any(|one| matches!(one.role, Role::Host(_))) {
        return;
    }
    for cudafe in steps.iter_mut().filter(|one| one.kind == PhaseKind::Cudafe) {
        if let Some((text, _)) = cudafe.inputs.iter().find(|(path, _)| path.ends_with(".ii")) {
            cudafe.role = Role::Cudafe(text.clone());
        }
    }
}

/// A fatbin's identifier is in its headers, which are never compressed, and which no linker or `strip` touches.
fn mark_as_partial(fatbinary: &mut Step) {
    match fatbinary.argv.iter_mut().find(|flag| flag.starts_with("--ident=")) {
        Some(ident) => ident.extend([" ", PARTIAL_MARK]),
        None => fatbinary.argv.push(format!("--ident={PARTIAL_MARK}")),
    }
    fatbinary.provenance.reuse = fatbinary.provenance.reuse.max(Reuse::ThisMachine);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::toolchain::Compiler;

    /// The shape of nvcc's dry run for `-c`. It names an architecture in its files only when there are several.
    fn dry_run(arches: &[&str]) -> Script {
        let source = "-DCUDABUILD_DEFINES CUDABUILD_FOLDER/CUDABUILD_FILE.cu";
        let file = |arch: &str| if arches.len() > 1 { format!("F.compute_{arch}") } else { "F".to_owned() };
        let stub = file(arches[0]);
        let mut lines = vec![
            "_HERE_=toolchain/bin".to_owned(),
            format!("g++ -E {source} -o out/F.cpp4.ii"),
            format!(
                "cudafe++ --gen_c_file_name out/{stub}.cudafe1.cpp --stub_file_name CUDABUILD_{stub}.stub.c --module_id_file_name out/F.module_id out/F.cpp4.ii"
            ),
        ];
        let mut images = String::new();
        for arch in arches {
            let (file, number) = (file(arch), arch.trim_end_matches('a'));
            lines.push(format!("g++ -E -D__CUDA_ARCH__={number}0 {source} -o out/{file}.cpp1.ii"));
            lines.push(format!("cicc -arch compute_{arch} --module_id_file_name out/F.module_id --stub_file_name out/{file}.stub.c out/{file}.cpp1.ii -o out/{file}.ptx"));
            lines.push(format!("ptxas -arch=sm_{arch} out/{file}.ptx -o out/{file}.cubin"));
            images += &format!(" --image3=kind=elf,file=out/{file}.cubin");
        }
        lines.push(format!("fatbinary{images} --embedded-fatbin=out/F.fatbin.c"));
        lines.push(format!("g++ -c out/{stub}.cudafe1.cpp -o out/F.o"));
        let text: String = lines.iter().map(|line| format!("#$ {line}\n")).collect();
        Script::parse(&text.replace("out/F", "out/CUDABUILD_FILE").replace("CUDABUILD_F.", "CUDABUILD_FILE.")).unwrap()
    }

    fn plan(arches: &[&str], share_ptx: bool) -> StepGraph {
        let call = Planner {
            tools: Tools::Locked(&Compiler::for_tests()),
            label: Label { source: "project/k.cu".to_owned(), ..Label::default() },
            names: Names { source: "project/k.cu", stem: "k", defines: &["-DN=1".to_owned()], ..Names::default() },
            module_id: Some("id"),
            objects: &[],
            output: "out/k.o".to_owned(),
            share_ptx,
            trimming: Trimming::Never,
            tested: &Tested::default(),
            kernels: &[],
            flags: Arc::default(),
            provenance: &Provenance::signed_by("a cache"),
        };
        call.plan(&dry_run(arches)).unwrap()
    }

    fn name(planned: &PlannedStep) -> String {
        format!("{} {}", planned.step.label.kind, planned.step.label.arch).trim_end().to_owned()
    }

    fn find<'a>(graph: &'a StepGraph, wanted: &str) -> &'a PlannedStep {
        graph.steps.iter().find(|planned| name(planned) == wanted).unwrap()
    }

    #[test]
    fn each_step_needs_only_the_steps_that_make_its_files() {
        let graph = plan(&["86", "80"], false);
        let needs =
            |wanted| Vec::from_iter(find(&graph, wanted).inputs.iter().map(|(_, wire)| name(&graph.steps[wire.step])));
        assert_eq!(needs("cicc compute_80"), ["preprocess compute_80"]);
        assert_eq!(needs("fatbinary"), ["ptxas sm_86", "ptxas sm_80"]);
        assert_eq!(needs("host"), ["cicc compute_86", "fatbinary", "cudafe++"]);
        assert_eq!(name(&graph.steps[graph.output.step]), "host");
        for (at, planned) in graph.steps.iter().enumerate() {
            assert!(planned.inputs.iter().all(|(_, wire)| wire.step < at));
            assert_eq!(planned.step.argv.contains(&"-DN=1".to_owned()), planned.kind == PhaseKind::Preprocess);
            assert_eq!(planned.step.provenance, Provenance::signed_by("a cache"));
        }
    }

    #[test]
    fn another_architecture_leaves_the_first_ones_keys_alone() {
        let (one, two) = (plan(&["80"], false), plan(&["80", "90"], false));
        let key = |graph, wanted| find(graph, wanted).step.facts().unwrap().key();
        for wanted in ["preprocess compute_80", "cicc compute_80", "ptxas sm_80", "cudafe++"] {
            assert_eq!(key(&one, wanted), key(&two, wanted), "{wanted}");
        }
        assert_ne!(key(&one, "fatbinary"), key(&two, "fatbinary"));
    }

    #[test]
    fn ptx_is_shared_upwards_within_one_major_version() {
        let arches = ["89", "86", "80", "90", "90a", "100", "103"];
        let (graph, unshared) = (plan(&arches, true), plan(&arches, false));
        let stand_ins =
            |wanted| Vec::from_iter(find(&graph, wanted).stand_ins.iter().map(|at| name(&graph.steps[*at])));
        assert_eq!(stand_ins("cicc compute_89"), ["cicc compute_80", "cicc compute_86"]);
        assert_eq!(stand_ins("cicc compute_103"), ["cicc compute_100"]);
        assert!(["cicc compute_80", "cicc compute_90", "cicc compute_90a"].map(stand_ins).iter().all(Vec::is_empty));
        assert!(unshared.steps.iter().all(|planned| planned.stand_ins.is_empty()));
    }

    #[test]
    fn nothing_that_holds_nvidias_headers_may_leave_the_machine() {
        let graph = plan(&["80"], false);
        let kept =
            ["preprocess", "cudafe++", "ptxas sm_80", "host"].map(|wanted| find(&graph, wanted).step.outputs[0].1);
        assert_eq!(kept, [Keep::Transient, Keep::Private, Keep::Stored, Keep::Stored]);
    }
}
