//! Builds targets from the top: a whole target's record first, then its objects', then their phases'.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{BoxFuture, join_all, try_join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use super::messages::{Logs, Messages, merge};
use super::nvcc::Planned;
use crate::base::{Digest, Error, Kind, Result, guard, ui};
use crate::exec::{Artifact, Budget, Engine, Found, Label, Question, Step};
use crate::plan::{Compile, Link, Toolchain, Unit};
use crate::store::Record;

/// One dry run, for all the units with its flags.
type Plan = OnceCell<Result<Arc<Planned>>>;

pub struct Node {
    pub compile: Compile,
    pub link: Option<Link>,
    pub is_command: bool,
    key: OnceCell<Digest>,
    peeked: OnceCell<Result<Option<Arc<Found>>>>,
    made: OnceCell<Result<Arc<Found>>>,
}

/// One configuration on one platform.
pub struct Build {
    pub engine: Arc<Engine>,
    pub toolchain: Toolchain,
    pub nodes: BTreeMap<String, Node>,
    pub messages: Messages,
    pub logs: Mutex<Logs>,
    pub keep_going: bool,
    /// Bounds the sources in flight, and so the preprocessed text on disk.
    pub window: Budget,
    pub progress: indicatif::ProgressBar,
    pub(super) plans: Mutex<HashMap<Vec<String>, Arc<Plan>>>,
}

impl Node {
    pub fn new(compile: Compile, link: Option<Link>) -> Self {
        Self { compile, link, is_command: false, key: OnceCell::new(), peeked: OnceCell::new(), made: OnceCell::new() }
    }

    /// A command, which has already run.
    pub fn generated(compile: Compile, found: Found) -> Self {
        let found = Arc::new(found);
        let (peeked, made) = (Ok(Some(found.clone())).into(), Ok(found).into());
        Self { is_command: true, peeked, made, ..Self::new(compile, None) }
    }

    /// Its record, if this build has made it.
    pub fn known(&self) -> Option<Arc<Found>> {
        self.made.get().cloned()?.ok()
    }

    /// Asks for all its objects at once.
    async fn question(&self, toolchain: &Toolchain) -> Result<Question<'_>> {
        let base = *self.key.get_or_try_init(|| async { self.compile.key(toolchain) }).await?;
        let label = Label { target: self.compile.target.clone(), kind: "objects".to_owned(), ..Label::default() };
        Ok(Question { label, base, view: Some(&self.compile.view) })
    }
}

/// The files of a link: a target's objects in the order of its sources, and then its dependencies' files.
fn link_files(node: &Node, objects: &Record, deps: &[Arc<Found>]) -> Vec<(String, Artifact)> {
    let signers =
        Arc::new(deps.iter().map(|dep| &dep.record).chain([objects]).flat_map(|one| one.signers.clone()).collect());
    let own = node.compile.units.iter().filter_map(|unit| objects.outputs.get_key_value(&unit.output));
    let mut files: Vec<_> = own.chain(deps.iter().flat_map(|dep| &dep.record.outputs)).collect();
    // An archive's member is taken only for a symbol that no object defines.
    files.sort_by_key(|(path, _)| !path.starts_with("obj/"));
    files.into_iter().map(|(path, file)| (path.clone(), Artifact::stored(*file, Arc::clone(&signers)))).collect()
}

/// What a linked target gives: the link's output, with the logs and the reads of its compiles.
fn linked(link: &Link, objects: &Found, deps: &[Arc<Found>], mut found: Found) -> Found {
    found.record.outputs = found.record.outputs.into_values().map(|file| (link.output.clone(), file)).collect();
    found.record.logs.extend(objects.record.logs.clone());
    found.rely_on(objects);
    found.record.signers.extend(deps.iter().flat_map(|dep| dep.record.signers.clone()));
    found
}

impl Build {
    /// A target's record, if it and all below it have one. No file's bytes are needed for this.
    pub fn peek<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<Arc<Found>>>> {
        let node = &self.nodes[name];
        let look = async move {
            let Some(objects) = self.engine.lookup(&node.question(&self.toolchain).await?).await? else {
                return Ok(None);
            };
            let Some(link) = &node.link else { return Ok(Some(Arc::new(objects))) };
            let deps = try_join_all(link.deps.iter().map(|(dep, _)| self.peek(dep))).await?;
            let Some(deps) = deps.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
            let question = self.link_question(link, &link_files(node, &objects.record, &deps))?;
            Ok(self.engine.lookup(&question).await?.map(|found| Arc::new(linked(link, &objects, &deps, found))))
        };
        async move { node.peeked.get_or_init(|| look).await.clone() }.boxed()
    }

    /// A target's record, with its files in the store.
    pub fn make<'a>(self: &'a Arc<Self>, name: &'a str) -> BoxFuture<'a, Result<Arc<Found>>> {
        let node = &self.nodes[name];
        let make = async move {
            if let Some(found) = self.peek(name).await?
                && self.engine.obtain(found.record.outputs.values()).await?
            {
                self.engine.cached.fetch_add(1, Relaxed);
                self.replay(name, &found.record);
                return Ok(found);
            }
            let deps = node.link.iter().flat_map(|link| &link.deps).map(|(dep, _)| self.make(dep));
            let objects = self.compile_all(name).map(|objects| objects.map(Arc::new)).boxed();
            let mut parts = self.all(deps.chain([objects])).await?;
            let objects = parts.pop().unwrap_or_default();
            let Some(link) = &node.link else { return Ok(objects) };
            let files = link_files(node, &objects.record, &parts);
            let question = self.link_question(link, &files)?;
            let found = self
                .engine
                .memo(&question, self.link(link, files))
                .await
                .map_err(|error| self.failure(name, "", error))?;
            self.replay(name, &found.record);
            Ok(Arc::new(linked(link, &objects, &parts, found)))
        };
        async move { node.made.get_or_init(|| make).await.clone() }.boxed()
    }

    fn link_question(&self, link: &Link, files: &[(String, Artifact)]) -> Result<Question<'static>> {
        Ok(Question { label: link.label("output", ""), base: link.key(&self.toolchain, files)?, view: None })
    }

    /// Waits for all, or only for the first failure unless the user wants to keep going.
    pub async fn all<T>(&self, work: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
        if self.keep_going {
            return join_all(work).await.into_iter().collect();
        }
        let mut running: FuturesUnordered<_> =
            work.enumerate().map(|(at, one)| one.map(move |done| (at, done))).collect();
        let mut done = BTreeMap::new();
        while let Some((at, result)) = running.next().await {
            done.insert(at, result?);
        }
        Ok(done.into_values().collect())
    }

    /// Shows what the tools said, whether they ran now or earlier.
    pub fn replay(&self, target: &str, record: &Record) {
        // A command prints its progress too, which `log` keeps.
        let is_shown = !self.nodes[target].is_command || ui::verbose();
        record.logs.values().filter(|_| is_shown).for_each(|log| self.messages.show(log));
        let logs =
            record.logs.iter().map(|(source, log)| (self.messages.localize(source), self.messages.localize(log)));
        guard(&self.logs).entry(target.to_owned()).or_default().extend(logs);
    }

    fn failure(&self, target: &str, source: &str, error: Error) -> Error {
        let error = self.messages.explain(error, if source.is_empty() { target } else { source });
        guard(&self.logs)
            .entry(target.to_owned())
            .or_default()
            .insert(self.messages.localize(source), error.output().to_owned());
        if self.keep_going && error.kind() != Kind::Stale {
            ui::error(&error);
        }
        error
    }

    /// How long a unit's heaviest phase may take: as it did last time, or else by the size of its source.
    fn weight(&self, compile: &Compile, unit: &Unit) -> Duration {
        let label = compile.label(unit, "", "");
        let last = self.engine.history.of_source(&self.engine.store, &label).map(|run| run.duration).max();
        let guess = || {
            Duration::from_micros(unit.source.size() * 100)
                + Duration::from_millis(if unit.mode.is_some() { 1000 } else { 100 })
        };
        last.unwrap_or_else(guess)
    }

    async fn compile_all(self: &Arc<Self>, name: &str) -> Result<Found> {
        let node = &self.nodes[name];
        let compile = &node.compile;
        let mut queue: Vec<(Duration, usize)> =
            compile.units.iter().map(|unit| self.weight(compile, unit)).zip(0..).collect();
        queue.sort_by_key(|(weight, at)| (std::cmp::Reverse(*weight), *at));
        self.progress.inc_length(queue.len() as u64);
        let (mut queue, mut running) = (queue.into_iter().peekable(), JoinSet::new());
        let (mut all, mut failure) = (Found::default(), None);
        while queue.peek().is_some() || !running.is_empty() {
            let next = queue.peek().map_or(Duration::ZERO, |(weight, _)| *weight);
            tokio::select! {
                permit = self.window.acquire(next, 0), if queue.peek().is_some() => {
                    let (build, name, permit) = (self.clone(), name.to_owned(), permit?);
                    let Some((weight, at)) = queue.next() else { continue };
                    running.spawn(async move {
                        let _permit = permit;
                        (at, build.compile_one(&name, at, weight).await)
                    });
                }
                Some(joined) = running.join_next() => match joined? {
                    (at, Ok(found)) => {
                        let unit = &compile.units[at];
                        all.rely_on(&found);
                        all.record.outputs.extend(found.record.outputs.into_values().map(|file| (unit.output.clone(), file)));
                        for log in found.record.logs.into_values() {
                            let known = all.record.logs.entry(unit.source.path.clone()).or_default();
                            *known = merge([known.as_str(), &log]);
                        }
                    }
                    (_, Err(error)) if self.keep_going && error.kind() != Kind::Stale => failure = Some(error),
                    (_, Err(error)) => return Err(error),
                },
            }
        }
        failure.map_or(Ok(()), Err)?;
        let all = self.engine.remember(&node.question(&self.toolchain).await?, all).await?;
        self.replay(name, &all.record);
        Ok(all)
    }

    async fn compile_one(&self, name: &str, at: usize, weight: Duration) -> Result<Found> {
        let (compile, toolchain) = (&self.nodes[name].compile, &self.toolchain);
        let unit = &compile.units[at];
        let announce = || {
            let source = self.messages.localize(&unit.source.path);
            if ui::interactive() {
                self.progress.set_message(source)
            } else if ui::is_new(&format!("{name} {source}")) {
                ui::status("Compiling", source)
            }
        };
        let make = async {
            if unit.mode.is_some() {
                let make = async {
                    announce();
                    let found = self.compile_cuda(compile, unit, weight).await?;
                    for file in found.record.outputs.values() {
                        self.audit(unit, &Artifact::stored(*file, Arc::default())).await?;
                    }
                    Ok(found)
                };
                let (label, base) = (compile.label(unit, "object", ""), compile.unit_key(toolchain, unit)?);
                return self.engine.memo(&Question { label, base, view: Some(&compile.view) }, make).await;
            }
            let done = self.engine.run(Step { urgency: weight, ..compile.host_step(toolchain, unit) }).await?;
            if done.ran {
                announce();
            }
            self.found(&done.output(&unit.written(&unit.stem()))?, done.log().to_owned(), vec![&done.found]).await
        };
        let found = make.await.map_err(|error| self.failure(name, &unit.source.path, error))?;
        found.record.logs.values().for_each(|log| self.messages.show(log));
        self.progress.inc(1);
        Ok(found)
    }

    /// A record of one output, which goes by the name "".
    pub(super) async fn found(&self, output: &Artifact, log: String, parts: Vec<&Found>) -> Result<Found> {
        let mut found = Found::default();
        found.record.outputs.insert(String::new(), self.engine.keep(output).await?);
        found.record.logs.extend(Some((String::new(), log)).filter(|(_, log)| !log.is_empty()));
        parts.into_iter().for_each(|part| found.rely_on(part));
        Ok(found)
    }

    /// nvlink takes every member of an archive, so an object that an archive holds is not given twice.
    fn is_device_linked(&self, link: &Link, path: &str) -> bool {
        !link.deps.iter().any(|(dep, is_inside)| {
            let Some(dep) = &self.nodes[dep].link else { return false };
            let holds =
                |(object, _): &(String, bool)| self.nodes[object].compile.units.iter().any(|unit| unit.output == path);
            if *is_inside { dep.deps.iter().any(holds) } else { dep.output == path }
        })
    }

    async fn link(&self, link: &Link, mut files: Vec<(String, Artifact)>) -> Result<Found> {
        ui::status("Linking", &link.output);
        let mut device = Found::default();
        if let Some(arguments) = link.device_arguments() {
            let inside: Vec<_> = files.iter().filter(|(path, _)| self.is_device_linked(link, path)).cloned().collect();
            device = self.link_device(link, arguments, &inside).await?;
            let object =
                |file: &crate::store::FileRef| Artifact::stored(*file, Arc::new(device.record.signers.clone()));
            files
                .splice(..0, device.record.outputs.values().map(|file| ("obj/device_link.o".to_owned(), object(file))));
        }
        let done =
            self.engine.run(Step { urgency: Duration::from_secs(1), ..link.step(&self.toolchain, files)? }).await?;
        let log = merge(device.record.logs.values().map(String::as_str).chain([done.log()]));
        self.found(&done.output(&link.written())?, log, vec![&device, &done.found]).await
    }
}
