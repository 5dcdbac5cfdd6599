//! What the compile service must know of a `cicc` step to run it for only some kernels.

use crate::base::Version;
use crate::compiler::Effects;
use crate::compiler::nvcc::{CICC, Phase, Script, value_after};
use crate::exec::{Artifact, Keep, Step};

const DEVICE_FILE: &str = "--gen_device_file_name";

/// Its paths are those in the step's root.
#[derive(Clone, Debug)]
pub struct Cicc {
    /// The preprocessed source.
    pub text: String,
    /// The device code as C, which the front end writes.
    pub device_file: String,
    /// Only an object has one.
    pub stub: Option<String>,
    pub ptx: Option<String>,
    /// The value of `__CUDA_ARCH_LIST__`.
    pub arch_list: String,
    /// nvcc's release, if that and the flags allow a fingerprint to stand for this step.
    pub fingerprinted: Option<Version>,
    pub records_lines: bool,
    /// What `--kernels` asks for.
    pub kernels: Vec<String>,
}

impl Cicc {
    /// `fill` gives a path of the dry run its real name. `None` if the command has an unknown form.
    pub(super) fn new(
        script: &Script,
        phase: &Phase,
        fill: impl Fn(&str) -> String,
        releases: &[Version],
        kernels: &[String],
    ) -> Option<Self> {
        let [text] = phase.inputs.as_slice() else { return None };
        let ptx = phase.outputs.iter().find(|port| port.local.ends_with(".ptx")).map(|port| fill(&port.local));
        let stub = value_after(&phase.argv, "--stub_file_name").map(&fill);
        let is_plain = ptx.is_some()
            && phase.outputs.len() == 1 + usize::from(stub.is_some())
            && !CICC.parse(&phase.argv).has(Effects::WHOLE_CICC);
        Some(Self {
            text: fill(&text.local),
            device_file: fill(value_after(&phase.argv, DEVICE_FILE).unwrap_or("out/device.gpu")),
            stub,
            ptx,
            arch_list: script.defined("__CUDA_ARCH_LIST__").unwrap_or_default().to_owned(),
            fingerprinted: script.release().filter(|release| is_plain && releases.contains(release)),
            records_lines: phase.kind.records_lines(&phase.argv),
            kernels: kernels.to_vec(),
        })
    }

    /// The step with the device file among its outputs. nvcc asks for that file only when it makes an object.
    pub fn with_device_file(&self, mut step: Step, keep: Keep) -> Step {
        if value_after(&step.argv, DEVICE_FILE).is_none() {
            step.argv.extend(strings![DEVICE_FILE, self.device_file]);
            step.argv.extend(strings!["--gen_c_file_name", "tmp/unused.c", "--stub_file_name", "tmp/unused.stub.c"]);
        }
        step.outputs.retain(|(path, _)| *path != self.device_file);
        step.outputs.push((self.device_file.clone(), keep));
        step
    }

    /// The same command, stopped before the optimiser. It gives the messages, the stub and the device file.
    pub fn front_end(&self, step: &Step) -> Step {
        let (mut argv, mut rest) = (Vec::new(), step.argv.iter());
        while let Some(argument) = rest.next() {
            match argument.as_str() {
                "-o" | "-olto" => _ = rest.next(),
                "-lto" => {}
                _ => argv.push(argument.clone()),
            }
        }
        argv.extend(strings!["-lto", "-o", "tmp/unused.ltoir"]);
        let outputs = Vec::from_iter(self.stub.clone().map(|stub| (stub, Keep::Stored)));
        let label = step.label.with("front-end", &step.label.arch);
        self.with_device_file(Step { label, argv, outputs, heavy: false, ..step.clone() }, Keep::Private)
    }

    /// The same command on a text that leaves kernels out. If it has none, it is hardly more than a front end.
    pub fn partial(&self, whole: &Step, text: Artifact, has_kernels: bool) -> Step {
        let mut step = whole.with_input(&self.text, text);
        for (_, keep) in step.outputs.iter_mut().filter(|(path, _)| Some(path) != self.stub.as_ref()) {
            *keep = Keep::Private;
        }
        let label = whole.label.with(if has_kernels { "cicc-part" } else { "front-end" }, &whole.label.arch);
        Step { label, heavy: has_kernels, ..step }
    }
}
