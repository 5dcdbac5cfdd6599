//! What a finished build hands over: `result/`, any copy to ship, and an account of what went into them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Request;
use super::export::Export;
use super::libraries::is_shared;
use super::prepare::Prepared;
use super::result::{self, Item, RunFolder};
use super::session::Output;
use super::ship::shippable;
use crate::base::{Facts, Result, guard, list, ui, unique};
use crate::config::{Input, MANIFEST};
use crate::exec::{Artifact, Found, PROJECT};
use crate::lock::Lock;
use crate::plan::{Link, Roots};
use crate::store::{Id, MARK, Root};

impl Prepared<'_> {
    /// Shows the messages of every target, the cached dependencies too, and lists their inputs and records.
    pub async fn account(&self, here: &Path) -> Result<(Vec<String>, Vec<Id>)> {
        let (mut read, mut records, engine) = (Vec::new(), Vec::new(), &self.build.engine);
        for (name, node) in &self.build.nodes {
            let Some(found) = node.known().or(self.build.peek(name).await?) else { continue };
            self.build.replay(name, &found.record);
            records.extend(&found.ids);
            let files = found.reads.files.iter().filter_map(|path| node.compile.view.file(path));
            read.extend(files.chain(node.link.iter().flat_map(|link| &link.inputs)));
        }
        let (own, has_run) = (format!("{PROJECT}/"), !guard(&engine.history.runs).is_empty());
        read.retain(|file| file.path.starts_with(&own) || !file.on_disk.starts_with(engine.store.root()));
        let edited = unique(read.iter().filter(|file| has_run && file.is_edited()).map(|file| &file.on_disk));
        if !edited.is_empty() {
            let names = list(edited.iter().map(|path| path.strip_prefix(here).unwrap_or(path).display()));
            let warning = failed!("{names} changed during the build, and the result holds the earlier text");
            ui::warn(warning.help("run `cudabuild realize` again"));
        }
        let inputs = read
            .iter()
            .map(|file| file.path.strip_prefix(&own).map_or_else(|| file.on_disk.display().to_string(), str::to_owned));
        let is_imported = |name: &String| self.setup.config.targets.keys().any(|target| Roots::split(target).0 == name);
        let imported = self.setup.config.inputs.iter().filter(|(name, _)| is_imported(name));
        let manifests = imported.filter_map(|(_, input)| match &input.value {
            Input::Path(path) => Some(format!("{path}/{MANIFEST}")),
            _ => None,
        });
        Ok((inputs.chain(manifests).collect(), records))
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.wanted.iter().filter_map(|name| self.build.nodes[name].link.as_ref())
    }

    /// Returns the folder to start programs from, if the request is for one.
    pub async fn deliver(
        &self,
        lock: &Lock,
        request: &Request,
        found: &[Arc<Found>],
        records: &[Id],
    ) -> Result<Option<RunFolder>> {
        let (engine, toolchain, stamps) = (&self.build.engine, &self.build.toolchain, &self.roots.workspace.stamps);
        let (mut items, mut linked) = self.loaded().await?;
        for link in self.links() {
            let file = link.output.rsplit('/').next().unwrap_or_default();
            let alias = link.soname.iter().filter(|soname| *soname != file);
            items.extend(alias.map(|soname| (format!("lib/{soname}"), Item::Link(file.into()))));
        }
        let built = found.iter().flat_map(|found| &found.record.outputs);
        items.extend(built.map(|(path, file)| (path.clone(), Item::File(Artifact::stored(*file, Arc::default())))));
        let generated =
            found.iter().flat_map(|found| found.record.outputs.keys()).filter(|path| path.starts_with("gen/"));
        for (path, name) in
            generated.filter_map(|path| Some((path, path.rsplit('/').next().filter(|name| is_shared(name))?)))
        {
            items.entry(format!("lib/{name}")).or_insert(Item::Link(format!("../{path}").into()));
        }
        let mut whole = items.clone();
        whole.extend(self.exports.values().flat_map(Export::items));
        if request.with_libraries {
            linked.extend(self.linkable(&mut whole).await?);
        }
        result::write(engine, stamps, &self.setup.out_dir, &whole).await?;

        let mounts = toolchain.libraries.values().map(|library| &library.mount).chain([&toolchain.tools]);
        let inputs = lock.inputs.values().map(|input| lock.packages[&input.package].sha256.to_string());
        let trees = mounts.map(|mount| mount.id.to_string()).chain(inputs).collect();
        let mark = self.setup.out_dir.join(MARK);
        engine.store.put_root(&Root {
            mark,
            records: records.to_vec(),
            linked,
            toolchain: trees,
            is_self_contained: true,
        })?;

        if let Some(folder) = &request.copy_to {
            let libraries = unique(self.links().flat_map(|link| &link.libraries));
            let shipped = shippable(&engine.fetcher, lock, self.setup, toolchain, &libraries, &items).await?;
            result::write(engine, stamps, folder, &shipped).await?;
        }
        if !request.for_run {
            return Ok(None);
        }
        result::write_for_run(engine, stamps, &self.setup.config.root, &whole).await.map(Some)
    }

    pub fn output(&self, target: &str, found: &Found) -> Output {
        let (out_dir, outputs, link) = (&self.setup.out_dir, &found.record.outputs, &self.build.nodes[target].link);
        let facts = Facts(outputs.iter().map(|(path, file)| (path.clone(), file.digest)).collect());
        let folder =
            || outputs.keys().next().map(|path| path.split('/').take(2).collect::<PathBuf>()).unwrap_or_default();
        Output {
            path: out_dir.join(link.as_ref().map_or_else(folder, |link| link.output.as_str().into())),
            digest: outputs.values().next().filter(|_| link.is_some()).map_or(facts.key(), |file| file.digest),
            files: outputs.keys().map(|path| out_dir.join(path)).collect(),
            libraries: self
                .exports
                .get(target)
                .into_iter()
                .flat_map(|one| &one.libraries)
                .map(|path| out_dir.join(path))
                .collect(),
            link: link.iter().flat_map(|link| link.library_flags(&self.build.toolchain)).collect(),
        }
    }
}
