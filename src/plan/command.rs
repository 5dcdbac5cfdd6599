//! A `command` target as a step.

use std::sync::Arc;

use super::{Roots, environment};
use crate::base::Result;
use crate::config::{Command, Target};
use crate::cuda::Arches;
use crate::exec::{Artifact, Freeform, INPUTS, Label, Mount, ROOT, SourceFile, Step};
use crate::lock::{Lock, Resolution};

pub fn command_step(
    lock: &Lock,
    resolution: &Resolution,
    (target, command): (&Target, &Command),
    arches: &Arches,
    sources: &[Arc<SourceFile>],
) -> Result<Step> {
    let names = |list: &[crate::base::Spanned<String>]| list.iter().map(|name| name.value.clone()).collect::<Vec<_>>();
    let prefix = environment::open_prefix(lock, resolution, &names(&target.deps), &names(&command.tools), None);
    let folder = Roots::top(Roots::split(&target.name).0);
    let mut env = environment::variables(resolution, arches, &format!("{ROOT}/tools"));
    let places = [("OUT", "out"), ("INPUTS", INPUTS), ("TMPDIR", "tmp"), ("HOME", "tmp"), ("PWD", &folder)];
    env.extend(places.map(|(name, place)| (name.to_owned(), format!("{ROOT}/{place}"))));
    // What the command builds and then runs needs the locked C++ runtime.
    env.entry("LD_LIBRARY_PATH".to_owned()).and_modify(|list| *list += &format!(":{ROOT}/tools/lib"));
    env.extend(
        [("PYTHONHASHSEED", "0"), ("PYTHONDONTWRITEBYTECODE", "1")].map(|(name, value)| (name.into(), value.into())),
    );
    env.extend(command.env.clone());
    let input = |file: &Arc<SourceFile>| Ok((file.path.clone(), Artifact::source_as_it_is(file)?));
    Ok(Step {
        label: Label { target: target.name.clone(), kind: "command".to_owned(), ..Label::default() },
        argv: command.argv.clone(),
        mounts: vec![Mount::new("tools", prefix)],
        inputs: sources.iter().map(input).collect::<Result<_>>()?,
        freeform: Some(Freeform { folder, outputs: command.outputs.clone(), sandbox: None }),
        shell: true,
        heavy: true,
        env,
        ..Step::default()
    })
}
