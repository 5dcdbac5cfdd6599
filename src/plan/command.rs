//! A `command` target as a step.

use super::sources::Roots;
use crate::base::{Result, Spanned};
use crate::config::{Command, Target};
use crate::cuda::Arches;
use crate::exec::{Artifact, Label, Mount, ROOT, Step, UserCommand};
use crate::lock::{Lock, Resolution};
use crate::project::environment;
use crate::project::split_path;
use crate::sources::{INPUTS, SourceFile};
use crate::toolchain::for_develop::User;

/// Where the executable targets among a command's tools lie in its root.
const PROGRAMS: &str = "programs";

/// An executable target, with all that it loads.
#[derive(Default)]
pub struct Program {
    /// By their paths under `result/`.
    pub files: Vec<(String, Artifact)>,
    pub libraries: Vec<Mount>,
    /// The directories of those, in a step's root.
    pub library_path: Vec<String>,
}

pub struct CommandRequest<'a> {
    pub lock: &'a Lock,
    pub resolution: &'a Resolution,
    pub target: &'a Target,
    pub command: &'a Command,
    pub arches: &'a Arches,
    pub compress: Option<&'a str>,
    pub sources: &'a [SourceFile],
    pub programs: &'a [Program],
}

impl CommandRequest<'_> {
    pub fn step(&self) -> Result<Step> {
        let Self { lock, resolution, target, command, .. } = self;
        let names = |list: &[Spanned<String>]| list.iter().map(|name| name.value.clone()).collect::<Vec<_>>();
        let user = User::Command { fixed_path: None };
        let prefix = environment::open_prefix(lock, resolution, &names(&target.deps), &names(&command.tools), user);
        let folder = Roots::top(split_path(&target.name).0);
        let readers = environment::readers(resolution);
        let mut env =
            environment::variables(resolution, (self.arches, &readers), self.compress, &format!("{ROOT}/tools"));
        let places = [("OUT", "out"), ("INPUTS", INPUTS), ("TMPDIR", "tmp"), ("HOME", "tmp"), ("PWD", &folder)];
        env.extend(places.map(|(name, place)| (name.to_owned(), format!("{ROOT}/{place}"))));
        // What the command builds and then runs needs the locked C++ runtime.
        *env.entry("LD_LIBRARY_PATH".to_owned()).or_default() += &format!(":{ROOT}/tools/lib");
        for (name, value) in [("PYTHONHASHSEED", "0"), ("PYTHONDONTWRITEBYTECODE", "1")] {
            env.insert(name.to_owned(), value.to_owned());
        }
        let mut step = Step {
            label: Label::of_target(&target.name, "command"),
            argv: command.argv.clone(),
            mounts: vec![Mount::new("tools", prefix)],
            user_command: Some(UserCommand { folder, outputs: command.outputs.clone(), sandbox: None }),
            shell: true,
            heavy: true,
            env,
            ..Step::default()
        };
        for file in self.sources {
            step.inputs.push((file.path.clone(), Artifact::source_with_mode(file)?));
        }
        self.add_programs(&mut step);
        step.env.extend(command.env.clone());
        Ok(step)
    }

    fn add_programs(&self, step: &mut Step) {
        if !self.programs.is_empty() {
            step.env.entry("PATH".to_owned()).or_default().insert_str(0, &format!("{ROOT}/{PROGRAMS}/bin:"));
        }
        for program in self.programs {
            for (path, file) in &program.files {
                let path = format!("{PROGRAMS}/{path}");
                if !step.inputs.iter().any(|(known, _)| *known == path) {
                    step.inputs.push((path, file.clone()));
                }
            }
            for mount in &program.libraries {
                if !step.mounts.iter().any(|known| known.path == mount.path) {
                    step.mounts.push(mount.clone());
                }
            }
            for directory in &program.library_path {
                *step.env.entry("LD_LIBRARY_PATH".to_owned()).or_default() += &format!(":{ROOT}/{directory}");
            }
        }
    }
}
