//! What a finished build hands over: `result/`, any copy to ship, and an account of what went into them.

mod audit;
mod command_programs;
mod export;
pub mod libraries;
pub mod result;
mod ship;
mod unloaded;
mod verdicts;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use self::command_programs::CommandProgram;
use self::export::Export;
use self::libraries::is_shared;
use self::result::{Item, Items, RunFolder};
pub use self::ship::is_licence;
use self::ship::shippable;
pub use self::unloaded::reached_from;
use crate::base::{Facts, Result, guard, list, ui, unique};
use crate::config::{Location, MANIFEST, PYPROJECT, Target};
use crate::exec::Artifact;
use crate::plan::Link;
use crate::project::split_path;
use crate::realize::build::{Build, is_exported};
use crate::realize::outcomes::{TargetResult, result_folder};
use crate::realize::request::Output;
use crate::schedule::Task;
use crate::sources::{PROJECT, SourceFile};
use crate::store::{FileRef, Id, MARK, Root};

/// What went into a build.
#[derive(Default)]
pub struct Account {
    pub inputs: Vec<String>,
    pub records: Vec<Id>,
}

/// The targets that a result holds.
pub struct Contents<'a> {
    pub targets: Vec<(&'a Target, Arc<TargetResult>)>,
    links: Vec<Arc<Link>>,
    exports: BTreeMap<&'a str, Export>,
}

impl Build {
    /// Shows the messages of every target that took part, the cached dependencies too, and lists their records.
    fn files_read(&self, records: &mut Vec<Id>) -> Result<Vec<SourceFile>> {
        let mut read = match &self.native {
            Some(native) => native.files_read(records)?,
            None => Vec::new(),
        };
        for (name, target) in &self.setup.config.targets {
            let command = self.commands.value(name).or(self.command_lookups.value(name).flatten());
            let found = command.as_ref().map(|command| command.target.clone());
            let Some(found) = found.or(self.results.value(name)).or(self.lookups.value(name).flatten()) else {
                continue;
            };
            self.replay(target, &found.logs);
            records.extend(&found.trace.ids);
            if let Some(command) = command {
                read.extend_from_slice(&command.sources);
            }
            if let Some(compile) = self.compiles.value(name) {
                for path in &found.trace.reads.files {
                    read.extend(compile.view.file(path)?);
                }
            }
            if let Some(link) = self.links.value(name) {
                read.extend(link.inputs.iter().filter_map(|(_, artifact)| artifact.as_source()).cloned());
            }
        }
        Ok(read)
    }

    pub fn account(&self) -> Result<Account> {
        let (mut account, engine, config) = (Account::default(), &self.engine, &self.setup.config);
        let (mut read, own) = (self.files_read(&mut account.records)?, format!("{PROJECT}/"));
        read.retain(|file| file.path.starts_with(&own) || !file.on_disk.starts_with(engine.store.root()));
        read.sort_by(|a, b| a.path.cmp(&b.path));
        read.dedup_by(|a, b| a.path == b.path && a.identity() == b.identity());
        if !guard(&engine.history.runs).is_empty() {
            let here = &self.session.request.here;
            let edited = read.iter().filter(|file| file.is_edited());
            let names = list(edited.map(|file| file.on_disk.strip_prefix(here).unwrap_or(&file.on_disk).display()));
            if !names.is_empty() {
                let warning = failed!("{names} changed during the build, and the result holds the earlier text");
                ui::warn(warning.help("run `cudabuild realize` again"));
            }
        }
        for file in &read {
            account
                .inputs
                .push(file.path.strip_prefix(&own).map_or_else(|| file.on_disk.display().to_string(), str::to_owned));
        }
        for (name, input) in &config.inputs {
            if let Location::Path(path) = &input.location
                && config.targets.keys().any(|target| split_path(target).0 == name)
            {
                account.inputs.push(format!("{path}/{MANIFEST}"));
            }
        }
        Ok(account)
    }

    /// `wanted` has been built. A command that was not asked for joins it if it made a library that one of them needs.
    pub async fn contents<'a>(
        self: &'a Arc<Self>,
        task: &mut Task,
        selected: &[&'a Target],
        wanted: &[&'a Target],
    ) -> Result<Contents<'a>> {
        let (setup, mut exports) = (&self.setup, BTreeMap::new());
        for target in selected.iter().filter(|target| is_exported(target)) {
            let mut commands = setup.graph.commands_below(target);
            commands.retain(|command| setup.builds(command));
            let (roots, link) =
                (self.roots_with(task, target, &commands).await?, task.wait(&self.link_plan(target)).await?);
            exports.insert(target.name.as_str(), Export::new(&roots, target, &link, &setup.dependencies(target))?);
        }
        let mut targets = wanted.to_vec();
        for command in setup.graph.closure_less_tools(selected) {
            let Some(made) = self.commands.value(&command.name) else { continue };
            let folder = result_folder(&command.name) + "/";
            let is_linked =
                || exports.values().flat_map(|export| &export.libraries).any(|path| path.starts_with(&folder));
            if (made.linkable.iter().any(|one| one.is_shared) || is_linked())
                && !wanted.iter().any(|one| one.name == command.name)
            {
                targets.push(command);
            }
        }
        let results = task.wait_all(&Vec::from_iter(targets.iter().map(|target| self.result(target)))).await?;
        let links = targets.iter().filter_map(|target| self.links.value(&target.name)).collect();
        Ok(Contents { targets: targets.into_iter().zip(results).collect(), links, exports })
    }

    /// Returns the directory to start programs from, if the request is for one.
    pub async fn deliver(&self, contents: &Contents<'_>, records: &[Id]) -> Result<Option<RunFolder>> {
        let (engine, toolchain, session) = (&self.engine, &self.toolchain, &self.session);
        let (lock, request, stamps) = (&session.lock, &session.request, &session.walker.workspace.stamps);
        let (mut items, mut linked) = self.loaded(&contents.links, &[]).await?;
        contents.add_files(&mut items);
        let mut whole = items;
        whole.extend(contents.exports.values().flat_map(Export::items));
        if request.with_libraries {
            linked.extend(self.linkable(&contents.links, &mut whole).await?);
        }
        result::write(engine, stamps, &self.setup.out_dir, &whole).await?;

        let mounts = toolchain.libraries.values().map(|library| &library.mount).chain([&toolchain.compiler.tools]);
        let for_python = toolchain
            .torch
            .iter()
            .map(|torch| &torch.libraries)
            .chain(toolchain.python.iter().map(|(_, headers)| headers));
        let mounts = mounts.chain(for_python.map(|library| &library.mount));
        let inputs = lock.inputs.values().map(|input| &lock.packages[&input.package]);
        let inputs = inputs.flat_map(|package| unique([package.sha256.to_string(), package.tree_name()]));
        engine.store.put_root(&Root {
            mark: if request.for_wheels {
                self.setup.config.root.join(PYPROJECT)
            } else {
                self.setup.out_dir.join(MARK)
            },
            records: records.to_vec(),
            linked,
            toolchain: mounts.map(|mount| mount.id.to_string()).chain(inputs).collect(),
            is_self_contained: true,
        })?;

        if let Some(folder) = &request.copy_to {
            result::write(engine, stamps, folder, &self.to_ship(contents).await?).await?;
        }
        if !request.for_run {
            return Ok(None);
        }
        result::write_for_run(engine, stamps, &self.setup.config.root, &whole).await.map(Some)
    }

    async fn to_ship(&self, contents: &Contents<'_>) -> Result<Items> {
        let (engine, setup) = (&self.engine, &self.setup);
        let programs = CommandProgram::all(&engine.store, &contents.targets)?;
        let (mut items, _) = self.loaded(&contents.links, &programs).await?;
        contents.add_files(&mut items);
        for program in &programs {
            program.ship(&engine.store, &mut items)?;
        }
        let of_commands = Vec::from_iter(programs.iter().flat_map(|one| setup.dependencies(one.target).libraries));
        let libraries = unique(contents.links.iter().flat_map(|link| &link.libraries).chain(&of_commands));
        shippable(&engine.fetcher, &self.session.lock, setup, &self.toolchain, &libraries, &items).await
    }

    pub fn output(&self, contents: &Contents, target: &Target, found: &TargetResult) -> Output {
        let (out_dir, files, link) = (&self.setup.out_dir, &found.files, self.links.value(&target.name));
        let (path, digest) = match (&link, files.first_key_value()) {
            (Some(_), Some((path, file))) => (PathBuf::from(path), file.digest),
            (_, first) => {
                let directory = first.map(|(path, _)| path.split('/').take(2).collect()).unwrap_or_default();
                (directory, Facts(files.iter().map(|(path, file)| (path.clone(), file.digest)).collect()).key())
            }
        };
        let libraries = contents.exports.get(target.name.as_str()).map_or(&[][..], |export| &export.libraries);
        Output {
            path: out_dir.join(path),
            digest,
            files: files.keys().map(|path| out_dir.join(path)).collect(),
            libraries: libraries.iter().map(|path| out_dir.join(path)).collect(),
            link: link.map(|link| link.library_flags.clone()).unwrap_or_default(),
        }
    }
}

impl Contents<'_> {
    fn add_files(&self, items: &mut Items) {
        for link in &self.links {
            let file = link.output.rsplit('/').next().unwrap_or_default();
            if let Some(soname) = link.soname.as_ref().filter(|soname| *soname != file) {
                items.insert(format!("lib/{soname}"), Item::Link(file.into()));
            }
        }
        for (_, found) in &self.targets {
            let other = |file: &FileRef| Item::File(Artifact::stored(*file, Arc::default()));
            items.extend(found.other_files.iter().map(|(path, file)| (path.clone(), other(file))));
        }
        for (_, found) in &self.targets {
            items.extend(found.artifacts().map(|(path, artifact)| (path, Item::File(artifact))));
        }
        for (_, found) in self.targets.iter().filter(|(target, _)| target.command.is_some()) {
            for path in found.files.keys() {
                let name = path.rsplit('/').next().unwrap_or_default();
                if is_shared(name) {
                    items.entry(format!("lib/{name}")).or_insert(Item::Link(format!("../{path}").into()));
                }
            }
        }
    }
}
