//! Asks an installed nvcc for its plan, and finds the programs that the plan runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use futures::future::try_join_all;

use super::answers::Disk;
use super::compiler::Compiler;
use super::job::Job;
use super::libraries::Libraries;
use crate::base::{Digest, Facts, Result};
use crate::compiler::gcc::GCC;
use crate::compiler::nvcc::{SOURCE, STEM, Script};
use crate::compiler::{Effects, PhaseKind};
use crate::exec::{Installed, InstalledFile};
use crate::plan::InstalledTools;
use crate::store::Question;

/// The variables that nvcc reads, besides `PATH` and `LD_LIBRARY_PATH`.
pub const VARIABLES: [&str; 19] = [
    "CICC_PATH",
    "CUDAFE_FLAGS",
    "INCLUDES",
    "LLVMC_FLAGS",
    "LLVMDIS_FLAGS",
    "NVASM_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "NVCC_PREPEND_FLAGS",
    "NVDISASM_FLAGS",
    "NVVMIR_LIBRARY_DIR",
    "NVVM_FLAGS",
    "NV_NVVM_VERSION",
    "OCG_FLAGS",
    "OPENCC_FLAGS",
    "OPT_FLAGS",
    "PTXAS_FLAGS",
    "SYSTEM_INCLUDES",
    "TOP",
];
/// They lead a program to its other files.
pub const PLACES: [&str; 6] =
    ["PATH", "LD_LIBRARY_PATH", "NVVMIR_LIBRARY_DIR", "GCC_EXEC_PREFIX", "COMPILER_PATH", "LIBRARY_PATH"];
const LIBDEVICE: &str = "libdevice.10.bc";

pub struct Toolkit {
    pub script: Script,
    /// nvcc's own, about the flags.
    pub warnings: String,
    /// What `-DCUDABUILD_KERNELS` asks for.
    pub kernels: Vec<String>,
    /// The directories that nvcc puts before the caller's `PATH`.
    pub first: Vec<String>,
    pub programs: BTreeMap<PhaseKind, Installed>,
    pub questions: BTreeSet<Question>,
}

/// The plan, and nvcc's warnings.
fn read_plan(said: &str) -> Result<(Script, String)> {
    let mut warnings = String::new();
    for line in said.lines() {
        let body = line.strip_prefix("#$ ");
        let is_variable = |body: &str| body.split_once('=').is_some_and(|(name, _)| !name.contains([' ', '"', '/']));
        if line.starts_with("nvcc warning") {
            warnings += &format!("{line}\n");
        } else if body.is_none_or(|body| !is_variable(body) && body.replace("$CICC_PATH", "").contains(['$', '`'])) {
            // nvcc hands each line to a shell, which would do more with these than split them.
            return Err(failed!("its plan needs a shell"));
        }
    }
    let script = Script::parse(said).map_err(|line| failed!("its plan has an unknown line").with_output(line))?;
    let own = script.phases.iter().filter(|phase| !phase.kind.runs_host_compiler());
    let mut parts = own.flat_map(|phase| &phase.argv[1..]).flat_map(|argument| argument.split([',', '=', '@']));
    match parts.find(|part| !part.contains(STEM) && (part.contains('/') || Path::new(part).is_file())) {
        Some(file) => Err(failed!("a flag names a file for one of NVIDIA's programs").with_output(file)),
        None => Ok((script, warnings)),
    }
}

/// Whether nvcc.profile takes anything from the environment that no key covers.
fn has_other_variables(profile: &str) -> bool {
    let mut used = profile.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    used.any(|name| !name.starts_with('_') && !VARIABLES.contains(&name))
}

impl Toolkit {
    pub async fn ask(job: &Job, flags: &[String], extension: &str) -> Result<Self> {
        let mut command = tokio::process::Command::from(job.call.command(&job.call.compiler.path));
        command.args(flags).args([
            "--dryrun",
            "--keep",
            "--keep-dir",
            "out",
            SOURCE,
            "-o",
            &format!("out/{STEM}.{extension}"),
        ]);
        let said = command.stdin(Stdio::null()).kill_on_drop(true).output().await?;
        if !said.status.success() {
            return Err(failed!("its dry run fails").with_output(String::from_utf8_lossy(&said.stderr)));
        }
        let (mut script, warnings) = read_plan(&String::from_utf8([said.stdout, said.stderr].concat())?)?;
        let own_path = std::env::var("PATH").unwrap_or_default();
        let path = script.variables.get("PATH").unwrap_or(&own_path);
        let first = path.strip_suffix(own_path.trim()).ok_or_else(|| failed!("nvcc.profile replaces PATH"))?;
        let first = first.split(':').filter(|directory| !directory.is_empty()).map(str::to_owned).collect();
        let kernels = script.take_define("CUDABUILD_KERNELS");
        let mut toolkit =
            Self { script, warnings, kernels, first, programs: BTreeMap::new(), questions: BTreeSet::new() };
        toolkit.find_programs(&job.disk)?;
        toolkit.add_libraries(job).await?;
        Ok(toolkit)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.script.variables.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    /// Tells whether a path lies in the include directories that nvcc adds.
    pub fn holder(&self) -> impl Fn(&str) -> bool + use<> {
        let added = ["INCLUDES", "SYSTEM_INCLUDES"].map(|name| self.variable(name).unwrap_or_default()).join(" ");
        let added = GCC.parse(shlex::split(&added).unwrap_or_default());
        let real = |path: &str| std::fs::canonicalize(path).ok();
        let directories = Vec::from_iter(added.with(Effects::SEARCHES).filter_map(|arg| real(&arg.value)));
        move |path| real(path).is_some_and(|path| directories.iter().any(|one| path.starts_with(one)))
    }

    /// What a program needs of the environment that nvcc would give it.
    pub fn places(&self) -> BTreeMap<String, String> {
        PLACES.iter().filter_map(|name| Some((name.to_string(), self.variable(name)?))).collect()
    }

    fn note_file(&mut self, disk: &Disk, path: &Path) -> Result<Option<Digest>> {
        let path = path.to_string_lossy();
        self.questions.insert(Question::CompilerFile(disk.roots.hide(&path)));
        disk.compiler_file(&path)
    }

    fn find_programs(&mut self, disk: &Disk) -> Result<()> {
        let profile = Path::new(&self.variable("_HERE_").unwrap_or_default()).join("nvcc.profile");
        self.note_file(disk, &profile)?;
        if has_other_variables(&std::fs::read_to_string(profile).unwrap_or_default()) {
            return Err(failed!("nvcc.profile reads an unknown variable"));
        }
        let own = self.script.phases.iter().filter(|phase| !phase.kind.runs_host_compiler());
        for (kind, name) in own.map(|phase| (phase.kind, phase.argv[0].clone())).collect::<BTreeMap<_, _>>() {
            let name = name.replace("$CICC_PATH", &self.variable("CICC_PATH").unwrap_or_default());
            let found = Compiler::find(name.as_ref(), &self.first)?;
            if found.is_script() || kind == PhaseKind::Nvlink {
                return Err(failed!("nvcc runs an unknown script, or links"));
            }
            self.questions.insert(disk.question_of_program(&name, &self.first));
            let installed = self.identify(disk, kind, std::path::absolute(found.path)?)?;
            self.programs.insert(kind, installed);
        }
        Ok(())
    }

    async fn add_libraries(&mut self, job: &Job) -> Result<()> {
        let of_phases = self.programs.values().map(|installed| {
            let mut command = Command::new(&installed.program);
            command.env_clear().envs(&installed.env);
            command
        });
        let commands = of_phases.chain([job.call.command(&job.call.compiler.path)]);
        let (found, mut all) = (try_join_all(commands.map(Libraries::ask)).await?, Libraries::default());
        for (installed, libraries) in self.programs.values_mut().zip(&found) {
            installed.identity =
                Facts::default().add("", installed.identity).add("", libraries.digest(&job.disk)?).key();
        }
        found.into_iter().for_each(|libraries| all.absorb(libraries));
        self.questions.extend(all.questions(&job.disk));
        Ok(())
    }

    fn identify(&mut self, disk: &Disk, kind: PhaseKind, program: PathBuf) -> Result<Installed> {
        let (mut env, mut facts) = (self.places(), Facts::default());
        let mut files = vec![(InstalledTools::path(kind), program.clone())];
        if kind == PhaseKind::Cicc {
            let bin = fs_err::canonicalize(&program)?.with_file_name("");
            let libdevice = self.variable("NVVMIR_LIBRARY_DIR").map_or(bin.join("../libdevice"), PathBuf::from);
            env.insert("NVVMIR_LIBRARY_DIR".to_owned(), std::path::absolute(&libdevice)?.display().to_string());
            files.push((format!("{}/{LIBDEVICE}", InstalledTools::LIBDEVICE), libdevice.join(LIBDEVICE)));
            files.push(("installed/nvvm/lib64/libnvvm.so".to_owned(), bin.join("../lib64/libnvvm.so")));
            if let Some(version) = self.variable("NV_NVVM_VERSION") {
                facts.words("NV_NVVM_VERSION", [&version]);
                env.insert("NV_NVVM_VERSION".to_owned(), version);
            }
        }
        let mut shipped = Vec::new();
        for (name, path) in files {
            if let Some(digest) = self.note_file(disk, &path)? {
                facts.add(&name, digest);
                shipped.push(InstalledFile { path: name, on_disk: path, digest });
            }
        }
        // A cluster would not get the variable.
        if env.contains_key("NV_NVVM_VERSION") {
            shipped.clear();
        }
        Ok(Installed { program, identity: facts.key(), env, directory: None, callers_file: None, files: shipped })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_that_reaches_other_files_is_left_to_nvcc() {
        let plan = |line: &str| read_plan(&format!("#$ _HERE_=/$odd/bin\nnvcc warning : old\n#$ {line}\n"));
        assert_eq!(plan("\"$CICC_PATH/cicc\" -o out/CUDABUILD_FILE.ptx").unwrap().1, "nvcc warning : old\n");
        for line in ["ptxas --options-file=Cargo.toml", "ptxas /a/b", "gcc -E -DA=$B", "gcc -E `a`", "newtool"] {
            assert!(plan(line).is_err(), "{line}");
        }
        assert!(has_other_variables("INCLUDES += -I$(MINE)") && !has_other_variables("TOP = $(_HERE_)\nA = $(TOP)"));
    }
}
