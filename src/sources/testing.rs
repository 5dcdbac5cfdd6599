//! A project and a store in a temporary directory.

use std::path::PathBuf;
use std::sync::Arc;

use super::{PROJECT, Place, View, Walker, Workspace};
use crate::store::{Stamps, Store};

pub struct Folder {
    pub store: Arc<Store>,
    home: tempfile::TempDir,
}

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let folder = Self { store: Arc::new(Store::open(&home.path().join("store")).unwrap()), home };
        std::fs::create_dir(folder.project()).unwrap();
        files.iter().for_each(|(path, text)| folder.write(path, text));
        folder
    }

    pub fn project(&self) -> PathBuf {
        self.home.path().join("p")
    }

    pub fn write(&self, path: &str, text: &str) {
        crate::base::files::create_parent(&self.project().join(path)).unwrap();
        std::fs::write(self.project().join(path), text).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        crate::base::files::create_parent(&self.project().join(path)).unwrap();
        std::os::unix::fs::symlink(target, self.project().join(path)).unwrap();
    }

    /// As a new build would.
    pub fn open(&self) -> (Arc<Walker>, Place) {
        let workspace = Workspace::new(self.store.clone(), Arc::new(Stamps::load(&self.store, &self.project())));
        let project = workspace.root(PROJECT.to_owned(), self.project(), Arc::default()).unwrap();
        (Arc::new(Walker::new(workspace)), project)
    }

    pub fn view(&self, include: &[&str]) -> Arc<View> {
        let (walker, project) = self.open();
        let include = include.iter().map(|path| Arc::new(walker.workspace.place(&project, path).unwrap().unwrap()));
        let (include, project) = (include.collect(), Arc::new(project));
        Arc::new(View::new(walker, vec![project.clone()], include, vec![project]))
    }
}
