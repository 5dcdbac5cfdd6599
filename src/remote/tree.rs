//! Directories as the protocol's Merkle trees.

use std::collections::BTreeMap;

use prost::Message;

use super::{Blob, Content, Function, api};

/// A directory that is being put together.
#[derive(Default)]
pub struct Folder(BTreeMap<String, Node>);

enum Node {
    File(Blob, bool, Option<Content>),
    Link(String),
    Open(Folder),
}

pub(super) struct Tree {
    pub root: Blob,
    /// Its files and directories, except those that only the server has.
    pub blobs: BTreeMap<Blob, Content>,
}

impl Folder {
    fn open(&mut self, name: &str) -> Option<&mut Self> {
        match self.0.entry(name.to_owned()).or_insert_with(|| Node::Open(Self::default())) {
            Node::Open(inner) => Some(inner),
            _ => None,
        }
    }

    fn put(&mut self, path: &str, node: Node) {
        let Some((name, rest)) = path.split_once('/') else { return drop(self.0.insert(path.to_owned(), node)) };
        if let Some(inner) = self.open(name) {
            inner.put(rest, node);
        }
    }

    pub fn add_file(&mut self, path: &str, blob: Blob, executable: bool, content: Option<Content>) {
        self.put(path, Node::File(blob, executable, content));
    }

    pub fn add_link(&mut self, path: &str, target: &str) {
        self.put(path, Node::Link(target.to_owned()));
    }

    pub fn add_folder(&mut self, path: &str) {
        path.split('/').try_fold(self, Self::open);
    }

    /// This directory as the only entry of another.
    pub fn named(self, name: &str) -> Self {
        Self([(name.to_owned(), Node::Open(self))].into())
    }

    fn encode(self, function: Function, blobs: &mut BTreeMap<Blob, Content>) -> Blob {
        let mut folder = api::Directory::default();
        for (name, node) in self.0 {
            let inner = match node {
                Node::File(blob, is_executable, content) => {
                    if let Some(content) = content {
                        blobs.insert(blob, content);
                    }
                    folder.files.push(api::FileNode {
                        name,
                        digest: Some(blob.digest()),
                        is_executable,
                        ..Default::default()
                    });
                    continue;
                }
                Node::Link(target) => {
                    folder.symlinks.push(api::SymlinkNode { name, target, ..Default::default() });
                    continue;
                }
                Node::Open(inner) => inner.encode(function, blobs),
            };
            folder.directories.push(api::DirectoryNode { name, digest: Some(inner.digest()) });
        }
        add_message(function, &folder, blobs)
    }

    pub(super) fn finish(self, function: Function) -> Tree {
        let mut blobs = BTreeMap::new();
        Tree { root: self.encode(function, &mut blobs), blobs }
    }
}

pub(super) fn add_message(function: Function, message: &impl Message, blobs: &mut BTreeMap<Blob, Content>) -> Blob {
    let bytes = message.encode_to_vec();
    let blob = function.of(&bytes);
    blobs.insert(blob, Content::Bytes(bytes.into()));
    blob
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn root<'a>(files: impl Iterator<Item = (&'a String, &'a u8)>) -> Blob {
        let mut folder = Folder::default();
        for (path, byte) in files {
            folder.add_file(path, Function::Sha256.of(&[*byte]), false, None);
        }
        folder.finish(Function::Sha256).root
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(8), ..Default::default() })]
        #[test]
        fn a_root_follows_content_and_not_order(mut files in prop::collection::btree_map("([a-c]/){0,3}[x-z]", any::<u8>(), 1..9)) {
            let first = root(files.iter());
            prop_assert_eq!(first, root(files.iter().rev()));
            *files.values_mut().next().unwrap() ^= 1;
            prop_assert_ne!(first, root(files.iter()));
        }
    }
}
