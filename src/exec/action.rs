//! A step as a remote action: the same command over the same root, which a worker lays out from digests.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::artifact::Location;
use super::executor::Attempt;
use super::installed::{Installed, libraries_of};
use super::request::{ClusterRequest, WRITTEN};
use super::step::Step;
use super::toolchain_files::{Contents, Kind, SHELL, Selection};
use crate::base::{Digest, Result, guard};
use crate::remote::{Action, Answer, Blob, Client, Command, Content, Folder, Function};
use crate::sources::{Snapshot, Staged};
use crate::store::{Shelf, Store};
use crate::toolchain::{LOADER, on_locked_loader};

/// Where a step's root lies in the input root. Some workers make the input root `/`, and mount over its `tmp`.
const DIRECTORY: &str = "work";
/// Where an installed program gets this machine's loader and libc, as a worker may have none.
const INSTALLED_LOADER: &str = "installed/loader";
/// Compilers record `PWD`, and bubblewrap replaces the one that an action sets.
const RUN: &str = r#"export PWD=/proc/self/cwd; exec "$@""#;
/// A worker returns only the files that are named beforehand, so this lists those that a flag may have added.
const RUN_AND_LIST: &str =
    r#"export PWD=/proc/self/cwd; "$@" && for f in * out/*; do [ ! -f "$f" ] || printf '%s\n' "$f"; done >tmp/written"#;
/// The digest of a file above this size is kept in the store.
const SLOW_TO_HASH: u64 = 1 << 20;

/// Values that are slow to work out. Of the threads that want one, the first does it and the others wait.
struct Memo<K, V>(Mutex<HashMap<K, Arc<OnceLock<Result<V>>>>>);

impl<K: std::hash::Hash + Eq, V: Clone> Memo<K, V> {
    fn get(&self, key: K, work: impl FnOnce() -> Result<V>) -> Result<V> {
        let cell = guard(&self.0).entry(key).or_default().clone();
        cell.get_or_init(work).clone()
    }
}

pub struct Actions {
    store: Arc<Store>,
    client: Arc<Client>,
    contents: Memo<PathBuf, Arc<Contents>>,
    /// What programs of this machine load, by their files. Finding that out starts `ldconfig`.
    libraries: Memo<Vec<PathBuf>, BTreeMap<String, PathBuf>>,
    /// The server's names for files of this machine.
    blobs: Memo<Digest, Blob>,
}

/// A step's root, as it is put together.
struct Root<'a> {
    actions: &'a Actions,
    function: Function,
    folder: Folder,
    tools: BTreeMap<Blob, Content>,
}

/// What `RUN_AND_LIST` gives for a step's own files.
fn expected_list(step: &Step) -> String {
    let paths =
        BTreeSet::from_iter(step.inputs.iter().map(|(path, _)| path).chain(step.outputs.iter().map(|(path, _)| path)));
    let within = |directory| paths.iter().filter(move |path| path.rsplit_once('/').unwrap_or_default().0 == directory);
    within("").chain(within("out")).map(|path| format!("{path}\n")).collect()
}

impl Root<'_> {
    fn add_tool(&mut self, path: &str, blob: Blob, executable: bool, on_disk: &Path) {
        self.folder.add_file(path, blob, executable, None);
        self.tools.insert(blob, Content::File(on_disk.to_owned()));
    }

    fn add_selection(&mut self, selection: &Selection) -> Result<()> {
        for (path, kind) in selection.entries() {
            match kind {
                Kind::Directory(_) => self.folder.add_folder(&path),
                Kind::Link(target) => self.folder.add_link(&path, target),
                Kind::File(locked) => {
                    let blob = self.actions.blob_of_tool(self.function, locked.file.digest, &locked.on_disk)?;
                    self.add_tool(&path, blob, locked.file.executable, &locked.on_disk);
                }
            }
        }
        Ok(())
    }

    fn add_snapshot(&mut self, snapshot: &Snapshot) -> Result<()> {
        for directory in snapshot.directories().collect::<BTreeSet<_>>() {
            self.folder.add_folder(directory);
        }
        for (path, staged) in snapshot.files() {
            let (blob, content) = match staged {
                Staged::Placeholder(text) => {
                    (self.function.of(text.as_bytes()), Content::Bytes(text.into_bytes().into()))
                }
                Staged::Copy(file) => {
                    let copy = file.private_copy()?;
                    let blob = self.actions.blobs.get(file.digest()?, || self.function.of_file(copy))?;
                    (blob, Content::File(copy.to_owned()))
                }
            };
            self.folder.add_file(path, blob, false, Some(content));
        }
        Ok(())
    }

    fn add_machines_file(&mut self, path: &str, on_disk: &Path) -> Result<()> {
        let blob = self.actions.blobs.get(Digest::of_name(on_disk), || self.function.of_file(on_disk))?;
        self.add_tool(path, blob, true, on_disk);
        Ok(())
    }

    /// Adds what these files of this machine load, and returns the words that start such a program there.
    fn add_loader(&mut self, files: &[&Path], env: &BTreeMap<String, String>) -> Result<Vec<String>> {
        let mut start = Vec::new();
        let key = files.iter().map(|file| file.to_path_buf()).collect();
        for (name, on_disk) in self.actions.libraries.get(key, || libraries_of(files, env))? {
            let path = format!("{INSTALLED_LOADER}/{name}");
            self.add_machines_file(&path, &on_disk)?;
            if name.starts_with("ld-linux") {
                start = strings![path, "--library-path", INSTALLED_LOADER];
            }
        }
        Ok(start)
    }

    fn add_installed(&mut self, installed: &Installed) -> Result<Vec<String>> {
        for file in &installed.files {
            let blob = self.actions.blob_of_tool(self.function, file.digest, &file.on_disk)?;
            self.add_tool(&file.path, blob, true, &file.on_disk);
        }
        self.add_loader(&Vec::from_iter(installed.files.iter().map(|file| file.on_disk.as_path())), &installed.env)
    }

    /// The words that start a shell: the locked one, or else this machine's.
    fn add_shell(&mut self, selection: &Selection) -> Result<Vec<String>> {
        if selection.has_shell {
            return Ok([on_locked_loader(SHELL), strings!["--norc"]].concat());
        }
        let (path, on_disk) = ("installed/sh", Path::new("/bin/sh"));
        self.add_machines_file(path, on_disk)?;
        Ok([self.add_loader(&[on_disk], &BTreeMap::new())?, strings![path]].concat())
    }
}

impl Actions {
    pub fn new(store: Arc<Store>, client: Arc<Client>) -> Self {
        Self {
            store,
            client,
            contents: Memo(Mutex::default()),
            libraries: Memo(Mutex::default()),
            blobs: Memo(Mutex::default()),
        }
    }

    /// For a file that was downloaded, and so need not be hashed again.
    pub fn remember(&self, digest: Digest, blob: Blob) {
        let _ = self.blobs.get(digest, || Ok(blob));
    }

    /// Each call of the launcher is a new process, and would hash a hundred megabytes of compilers.
    fn blob_of_tool(&self, function: Function, digest: Digest, on_disk: &Path) -> Result<Blob> {
        self.blobs.get(digest, || {
            if fs_err::metadata(on_disk)?.len() < SLOW_TO_HASH {
                return function.of_file(on_disk);
            }
            let note = self.store.path(Shelf::Index, format!("{digest}.{function:?}"));
            if let Some(blob) = self.store.load(&note)? {
                return Ok(blob);
            }
            // An installed program may have been replaced since its digest was taken.
            let blob = function.of_file(on_disk)?;
            if Digest::of_file(on_disk)? != digest {
                return Err(failed!("{} changed during the build", on_disk.display()));
            }
            self.store.save(&note, &blob).map(|()| blob)
        })
    }

    fn contents(&self, root: &Path) -> Result<Arc<Contents>> {
        self.contents.get(root.to_owned(), || Ok(Arc::new(Contents::new(root, self.store.listing(root)?))))
    }

    /// Reads and hashes files, so it belongs on a thread that may block.
    pub fn request(&self, function: Function, job: &Attempt) -> Result<ClusterRequest> {
        let step = &job.step;
        let mount = |(path, root): &(String, PathBuf)| Ok((path.clone(), self.contents(root)?));
        let mounts = job.prefixes.iter().map(mount).collect::<Result<_>>()?;
        let selection = Selection::of(&self.store, step, mounts, job.snapshot.as_ref())?;
        let mut root = Root { actions: self, function, folder: Folder::default(), tools: BTreeMap::new() };
        root.folder.add_folder("tmp");
        root.folder.add_folder("out");
        root.add_selection(&selection)?;
        if let Some(snapshot) = &job.snapshot {
            root.add_snapshot(snapshot)?;
        }
        let script = if step.keeps_other_files { RUN_AND_LIST } else { RUN };
        let mut argv = [root.add_shell(&selection)?, strings!["-c", script, "sh"]].concat();
        if let Some(installed) = &step.installed {
            argv.extend(root.add_installed(installed)?);
        }
        argv.extend_from_slice(&step.argv);
        let (mut local_inputs, mut remote_inputs) = (BTreeMap::new(), Vec::new());
        for (path, artifact) in &step.inputs {
            let blob = if let Location::Remote(remote) = &artifact.location {
                remote_inputs.push(remote.blob);
                remote.blob
            } else {
                let blob =
                    self.blobs.get(artifact.file.digest, || function.of_file(&artifact.to_temp(&self.store)?))?;
                local_inputs.insert(blob, artifact.clone());
                blob
            };
            root.folder.add_file(path, blob, artifact.file.executable, None);
        }
        let mut top = root.folder.named(DIRECTORY);
        if step.shell && selection.has_shell {
            top.add_link("bin/sh", &format!("../{DIRECTORY}/{SHELL}"));
            for name in ["lib", "lib64"] {
                top.add_link(name, &format!("{DIRECTORY}/{LOADER}"));
            }
        }
        let mut outputs = Vec::from_iter(step.outputs.iter().map(|(path, _)| path).chain(&step.depfiles).cloned());
        let written = step.keeps_other_files.then(|| function.of(expected_list(step).as_bytes()));
        outputs.extend(written.map(|_| WRITTEN.to_owned()));
        let command = Command { argv, env: job.environment(), directory: DIRECTORY.to_owned(), outputs };
        let action = Action::new(function, command, top, &self.client.config.properties);
        Ok(ClusterRequest { action, local_inputs, remote_inputs, tools: root.tools, selection, written })
    }

    /// Sends what the server lacks. The outer error is this machine's, and the inner one the server's.
    pub async fn upload(&self, request: &ClusterRequest) -> Result<Answer<()>> {
        let missing = match self.client.missing(request.blobs().collect::<Vec<_>>()).await {
            Ok(missing) => missing,
            Err(status) => return Ok(Err(status)),
        };
        if request.tools.keys().any(|blob| missing.contains(blob)) {
            // Steps and processes take turns, so that a compiler goes up once and not sixty-four times.
            let _turn = self.store.lock(Digest::of(self.client.to_string()), "an upload of the compilers").await?;
            if let Err(status) = self.client.upload(&request.tools).await {
                return Ok(Err(status));
            }
        }
        let (mut blobs, mut copies) = (request.action.blobs.clone(), Vec::new());
        for (blob, artifact) in request.local_inputs.iter().filter(|(blob, _)| missing.contains(blob)) {
            let copy = artifact.to_temp(&self.store)?;
            blobs.insert(*blob, Content::File(copy.to_path_buf()));
            copies.push(copy);
        }
        blobs.retain(|blob, _| missing.contains(blob));
        Ok(self.client.send_all(blobs).await)
    }
}
