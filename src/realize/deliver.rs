//! What a finished build hands over: `result/`, any copy to ship, and an account of what went into them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Request;
use super::audit::audit_library;
use super::export::Export;
use super::prepare::Prepared;
use super::result::{self, Item, Items};
use super::session::Output;
use super::ship::shippable;
use crate::base::{Facts, Result, list, locked, ui, unique};
use crate::exec::{Artifact, Found, PROJECT};
use crate::lock::Lock;
use crate::plan::Link;
use crate::store::{Id, Root};

/// What is wanted of the runtime's packages. An installed toolkit is one package, and holds much more.
const RUNTIMES: [&str; 5] = ["libcudart.", "libstdc++.", "libgcc_s.", "libgomp.", "libatomic."];

fn is_shared(name: &str) -> bool {
    name.ends_with(".so") || name.contains(".so.")
}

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
        let (own, has_run) = (format!("{PROJECT}/"), !locked(&engine.history.runs).is_empty());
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
        Ok((inputs.collect(), records))
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        self.wanted.iter().filter_map(|name| self.build.nodes[name].link.as_ref())
    }

    /// Links to the libraries of a prefix.
    fn link_to(&self, root: &Path, is_wanted: impl Fn(&str) -> bool, items: &mut Items) {
        let folders =
            self.build.toolchain.lib_folders.iter().filter_map(|folder| std::fs::read_dir(root.join(folder)).ok());
        for entry in folders.flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_wanted(&name) && entry.path().is_file() {
                items.entry(format!("lib/{name}")).or_insert(Item::Link(entry.path()));
            }
        }
    }

    /// The locked libraries that the results load, and the trees that hold them.
    async fn loaded(&self) -> Result<(Items, Vec<String>)> {
        let (toolchain, fetcher) = (&self.build.toolchain, &self.build.engine.fetcher);
        let (config, locked) = (&self.setup.config, &self.setup.resolution);
        let (mut items, mut trees) = (Items::new(), Vec::new());
        let dynamic = || self.links().filter(|link| link.is_dynamic);
        for name in unique(dynamic().flat_map(|link| &link.libraries)) {
            let Some(library) = toolchain.libraries.get(name).filter(|library| !library.is_static) else { continue };
            let root = fetcher.prefix(&library.mount.prefix).await?;
            let request = crate::lock::Request { config, platform: locked.slot.platform, build: locked.slot.build };
            audit_library(&self.build, &config.tables, name, &root, &request.chosen(&locked.cuda))?;
            self.link_to(&root, is_shared, &mut items);
            trees.push(library.mount.id.to_string());
        }
        if dynamic().next().is_some() {
            let root = fetcher.prefix(&toolchain.runtime).await?;
            self.link_to(
                &root,
                |name| is_shared(name) && RUNTIMES.iter().any(|start| name.starts_with(start)),
                &mut items,
            );
            trees.push(toolchain.runtime.id().to_string());
        }
        Ok((items, trees))
    }

    /// What a linker outside cudabuild needs for the wanted libraries, and the trees that hold it.
    async fn linkable(&self, items: &mut Items) -> Result<Vec<String>> {
        let (toolchain, engine) = (&self.build.toolchain, &self.build.engine);
        let named = unique(self.links().flat_map(|link| &link.libraries));
        let libraries: Vec<_> = named.into_iter().filter_map(|name| toolchain.libraries.get(name)).collect();
        for library in &libraries {
            let root = engine.fetcher.prefix(&library.mount.prefix).await?;
            let ending = |name: &str| if library.is_static { name.ends_with(".a") } else { is_shared(name) };
            self.link_to(&root, ending, items);
        }
        let root = engine.fetcher.prefix(&toolchain.tools.prefix).await?;
        for path in engine.store.listing(&root)?.keys() {
            let is_in = |folder: &str| {
                toolchain.cuda_lib.iter().any(|lib| format!("{lib}{folder}") == format!("toolchain/{}", path.parent()))
            };
            let folder = match path.name() {
                "libstdc++.a" if path.as_str().contains(toolchain.platform.triple()) => "lib/cxx",
                "libcuda.so" if is_in("/stubs") => "lib/stubs",
                name if is_in("")
                    && ["libcudart", "libcudadevrt", "libculibos"].iter().any(|start| name.starts_with(start)) =>
                {
                    "lib"
                }
                _ => continue,
            };
            items.entry(format!("{folder}/{}", path.name())).or_insert(Item::Link(root.join(path)));
        }
        let mounts = libraries.iter().map(|library| &library.mount).chain([&toolchain.tools]);
        Ok(mounts.map(|mount| mount.id.to_string()).collect())
    }

    pub async fn deliver(&self, lock: &Lock, request: &Request, found: &[Arc<Found>], records: &[Id]) -> Result<()> {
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
        let mark = self.setup.out_dir.join(result::MARK);
        engine.store.put_root(&Root { mark, records: records.to_vec(), linked, toolchain: trees })?;

        let Some(folder) = &request.copy_to else { return Ok(()) };
        let libraries = unique(self.links().flat_map(|link| &link.libraries));
        let shipped = shippable(&engine.fetcher, lock, self.setup, toolchain, &libraries, &items).await?;
        result::write(engine, stamps, folder, &shipped).await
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
