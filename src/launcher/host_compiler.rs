//! Asks gcc where it looks for headers, and which programs and specs stand behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use futures::future::try_join_all;

use super::answers::Disk;
use super::call::Call;
use super::compiler::{Compiler, Family};
use super::libraries::Libraries;
use crate::base::{Digest, Facts, Result, Version, unique};
use crate::compiler::Language;
use crate::compiler::gcc::{GccFlags, SearchPaths};
use crate::exec::Installed;
use crate::includes::join;
use crate::store::Question;

pub struct HostCompiler {
    /// Its include path, with the directories that do not exist and those that repeat another.
    pub directories: Vec<String>,
    /// They cover each program and specs file, and each place where a new one would take over.
    pub questions: BTreeSet<Question>,
    /// Of those files' content.
    pub identity: Digest,
    pub release: Version,
}

fn not_understood() -> crate::base::Error {
    failed!("the host compiler is not gcc, or refuses the flags")
}

/// One list of `-print-search-dirs`.
fn searched<'a>(said: &'a str, name: &str) -> Vec<&'a str> {
    let list = said.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ="));
    list.unwrap_or_default().split(':').filter(|directory| !directory.is_empty()).collect()
}

impl HostCompiler {
    /// For a step. It starts in the caller's directory, where it can quote the source in its warnings.
    pub fn installed(&self, call: &Call, program: &Path, env: BTreeMap<String, String>) -> Installed {
        let (program, directory) = (call.real_directory.join(program), Some(call.real_directory.clone()));
        Installed { program, identity: self.identity, env, directory, callers_file: None, files: Vec::new() }
    }

    /// `start` gives a program's command with the right environment, whose `PATH` has `first` before the caller's.
    pub async fn ask(
        disk: &Disk,
        compiler: &Compiler,
        start: impl Fn(&Path) -> Command,
        first: &[String],
        flags: &GccFlags,
        language: Language,
    ) -> Result<Self> {
        if compiler.family()? != Family::Gcc {
            return Err(not_understood());
        }
        let (for_questions, language) = (flags.for_questions(), language.name());
        let ask = async |arguments: &[&str]| {
            let mut command = tokio::process::Command::from(start(&compiler.path));
            command.args(&for_questions).args(arguments).env("LC_ALL", "C").stdin(Stdio::null());
            let said = command.kill_on_drop(true).output().await?;
            let text = String::from_utf8([said.stdout, said.stderr].concat()).ok();
            text.filter(|_| said.status.success()).ok_or_else(not_understood)
        };
        let (preprocess, compile) = (SearchPaths::question(language), ["-###", "-c", "-x", language, "/dev/null"]);
        let (path, plan, places) = tokio::try_join!(ask(&preprocess), ask(&compile), ask(&["-print-search-dirs"]))?;
        let release = plan.lines().find_map(|line| line.strip_prefix("gcc version ")).ok_or_else(not_understood)?;
        let SearchPaths { include, ignored, .. } = SearchPaths::parse(&path).ok_or_else(not_understood)?;
        let mut directories = unique(include.into_iter().chain(ignored));
        // gcc searches these only if they exist.
        directories.extend(flags.args.values("-B").map(|directory| join(directory, "include")));
        let mut found = Self {
            directories,
            questions: BTreeSet::new(),
            identity: Digest([0; 32]),
            release: Version::leading(release),
        };
        let programs = found.identify(disk, &compiler.path, &plan, &places, first)?;
        let mut libraries = Libraries::default();
        for one in try_join_all(programs.iter().map(|program| Libraries::ask(start(program)))).await? {
            libraries.absorb(one);
        }
        found.identity = Facts::default().add("", found.identity).add("", libraries.digest(disk)?).key();
        found.questions.extend(libraries.questions(disk));
        Ok(found)
    }

    /// Gives the programs that a compile runs.
    fn identify(
        &mut self,
        disk: &Disk,
        driver: &Path,
        plan: &str,
        places: &str,
        first: &[String],
    ) -> Result<Vec<PathBuf>> {
        let (mut used, mut programs) = (strings![driver.display()], vec![driver.to_owned()]);
        let mut candidates: Vec<String> = searched(places, "libraries").iter().map(|one| join(one, "specs")).collect();
        used.extend(plan.lines().filter_map(|line| line.strip_prefix("Reading specs from ")).map(str::to_owned));
        for line in plan.lines().filter(|line| line.starts_with(' ')) {
            let words = shlex::split(line).ok_or_else(not_understood)?;
            let name = words.first().ok_or_else(not_understood)?;
            let program = Compiler::find(name.as_ref(), first)?;
            if program.is_script() || words.iter().any(|word| word.starts_with("-fplugin")) {
                return Err(failed!("gcc runs an unknown script or a plugin"));
            }
            self.questions.insert(disk.question_of_program(name, first));
            let file_name = name.rsplit('/').next().unwrap_or(name);
            candidates.extend(searched(places, "programs").iter().map(|directory| join(directory, file_name)));
            used.push(program.path.display().to_string());
            programs.push(program.path);
        }
        if plan.contains("=native") {
            self.questions.insert(Question::Processor);
        }
        let mut facts = Facts::default();
        for path in &used {
            facts.add("", disk.compiler_file(path)?.ok_or_else(not_understood)?);
        }
        self.identity = facts.key();
        self.questions.extend(used.iter().chain(&candidates).map(|path| Question::CompilerFile(disk.roots.hide(path))));
        Ok(programs)
    }
}
