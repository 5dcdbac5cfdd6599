//! Merges a set of packages into one directory, like a conda prefix.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use futures::future::try_join_all;

use super::for_develop::{self, Host, Layout, User};
use super::{entry_points, for_sandbox, old_libstdcxx, site_packages, windows};
use crate::base::{Digest, Facts, Platform, RelPath, Result, Version, blocking, files, os};
use crate::fetch::{Fetcher, Package, Registry};
use crate::inspect::Manylinux;
use crate::store::{Entry, Shelf, Store, TreeWriter};

/// Raise this when the same packages would be laid out differently. A store that was collected holds prefixes but no
/// packages, so its owner then downloads them again.
const LAYOUT: &str = "1";
/// The same for the kinds that no compile reads, so that those keep their keys.
const OPEN_LAYOUT: &str = "4";
/// sh starts the Python beside the script, which reads these lines as a string.
const FIND_PYTHON: &str = "#!/bin/sh\n'''exec' \"${0%/*}/python\" \"$0\" \"$@\"\n' '''\n";

#[derive(Clone, Debug, PartialEq)]
pub enum PrefixKind {
    /// The packages' files as they are.
    Plain,
    /// A toolchain whose programs run on its own loader and libc, from a step's root.
    Sandboxed(Platform),
    /// A toolchain with its libraries and tools, for other build systems.
    Develop(Layout),
    /// Wheels, installed for Python to import.
    Site,
    /// What links a shared library for an older system. It is made from the toolchain for this platform.
    Floor(Platform, Manylinux),
    /// A toolkit for Windows, with its libraries and tools.
    Windows,
}

impl PrefixKind {
    /// Its part of a prefix's id. Stores hold prefixes under these spellings, so they change only with `LAYOUT`.
    fn key_text(&self) -> String {
        let platform = |platform: Platform| match platform {
            Platform::X86Linux => "X86Linux",
            Platform::ArmLinux => "ArmLinux",
            Platform::PowerLinux => "PowerLinux",
            Platform::Windows => "Windows",
        };
        match self {
            Self::Plain => "Plain".to_owned(),
            Self::Sandboxed(build) => format!("Sealed({})", platform(*build)),
            Self::Develop(Layout { platform: host, build, target, cuda, nvcc, glibc, user }) => {
                let user = match user {
                    User::Command { fixed_path } => format!("command {}", fixed_path.unwrap_or_default()),
                    User::Develop { note, host: Host::System } => format!("develop system {note}"),
                    User::Develop { note, host } => format!("develop {} {note}", *host == Host::ForWheels),
                };
                format!("Open {OPEN_LAYOUT} {host} {build} {target} {cuda} {nvcc} {glibc} {user}")
            }
            Self::Site => format!("Site {OPEN_LAYOUT}"),
            Self::Floor(_, policy) => format!("Floor {OPEN_LAYOUT} {}", policy.tag()),
            Self::Windows => format!("Windows {OPEN_LAYOUT}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Prefix {
    pub packages: Vec<Package>,
    pub kind: PrefixKind,
}

impl Prefix {
    /// Depends only on the lock, so computing a cache key needs no download.
    pub fn id(&self) -> Digest {
        let packages = self.packages.iter().map(|package| {
            let part = package.part.map(|(part, _)| format!(" {part}")).unwrap_or_default();
            format!("{} {} {}{part}", package.source.name(), package.name, package.sha256)
        });
        Facts::default().words("layout", [LAYOUT, &self.kind.key_text()]).words("packages", packages).key()
    }

    /// Where a package's file goes, if anywhere.
    fn place(&self, package: &Package, path: &RelPath) -> Option<RelPath> {
        let parts: Vec<&str> = path.as_str().split('/').collect();
        let within = |skipped: usize| {
            format!("{}{}", self.home(), parts.get(skipped..).filter(|rest| !rest.is_empty())?.join("/")).parse().ok()
        };
        match package.source {
            Registry::CondaForge if parts[0] == "info" => None,
            // A noarch package leaves the Python version in its path to the installer.
            Registry::CondaForge if parts[0] == "site-packages" => match self.python() {
                Some(python) => format!("lib/python{python}/{path}").parse().ok(),
                None => Some(path.clone()),
            },
            Registry::CondaForge if parts[0] == "python-scripts" && self.is_open() => {
                format!("bin/{}", parts[1..].join("/")).parse().ok()
            }
            Registry::CondaForge => Some(path.clone()),
            Registry::Nvidia => within(1),
            // `nvidia/cudnn/lib` and `cutensor/lib` both become `lib`.
            Registry::Pypi if parts[0].ends_with(".dist-info") => None,
            Registry::Pypi if parts[0] == "include" => within(0),
            Registry::Pypi => within(if parts[0] == "nvidia" { 2 } else { 1 }),
            _ => within(0),
        }
    }

    fn is_open(&self) -> bool {
        matches!(self.kind, PrefixKind::Develop(_))
    }

    /// The same, for a command that sees it at `path`.
    pub fn seen_at(&self, path: &'static str) -> Self {
        let mut prefix = self.clone();
        if let PrefixKind::Develop(Layout { user: User::Command { fixed_path }, .. }) = &mut prefix.kind {
            *fixed_path = Some(path);
        }
        prefix
    }

    fn python(&self) -> Option<Version> {
        let python = self.packages.iter().find(|package| package.name == "python")?;
        Some(Version::leading(&python.version).first(2))
    }

    /// Where packages from outside conda-forge go. A toolkit keeps apart from gcc, whose `lib` its nvcc would search.
    fn home(&self) -> &'static str {
        if self.kind == PrefixKind::Plain { "" } else { "cuda/" }
    }

    /// Adds the names that linkers and nvcc look for, and that wheels and NVIDIA's archives leave out.
    fn complete(&self, tree: &mut TreeWriter) -> Result<()> {
        if !self.packages.iter().any(|package| matches!(package.source, Registry::Nvidia | Registry::Pypi)) {
            return Ok(());
        }
        let home = self.home();
        let mut links = Vec::new();
        for path in tree.listing.keys().filter(|path| path.parent().as_str() == format!("{home}lib")) {
            if let Some((stem, _)) = path.name().split_once(".so.") {
                links.push((format!("{home}lib/{stem}.so"), path.name().to_owned()));
            }
            if path.name().starts_with("libnvvm.so.") {
                links.extend(
                    ["libnvvm.so", path.name()]
                        .map(|name| (format!("{home}nvvm/lib64/{name}"), format!("../../lib/{}", path.name()))),
                );
            }
        }
        if !tree.root().join(home).join("lib64").exists() {
            links.push((format!("{home}lib64"), "lib".to_owned()));
        }
        for (link, target) in links {
            let link = link.parse()?;
            if !tree.listing.contains_key(&link) {
                tree.add_link(&link, &target)?;
            }
        }
        Ok(())
    }

    /// `roots` are the unpacked packages, and `location` is the tree's final path.
    fn assemble<'a>(&self, store: &'a Store, roots: &[PathBuf], location: &Path) -> Result<TreeWriter<'a>> {
        if self.kind == PrefixKind::Windows {
            return windows::assemble(store, &self.packages, roots, location);
        }
        let mut tree = store.new_tree()?;
        if self.kind == PrefixKind::Site {
            return roots.iter().try_for_each(|root| site_packages::install(store, root, &mut tree)).map(|()| tree);
        }
        let (mut nvidias, mut programs) = (BTreeSet::new(), Vec::new());
        for (package, root) in self.packages.iter().zip(roots) {
            let is_open = self.is_open();
            let placeholders = if is_open { for_develop::placeholders(root) } else { Default::default() };
            for (path, entry) in store.listing(root)? {
                let Some(place) = self.place(package, &path) else { continue };
                let from = root.join(&path);
                if is_open && for_develop::is_nvidias(package) {
                    nvidias.insert(place.clone());
                }
                if is_open && entry_points::is_of_noarch_package(&path) {
                    programs.extend(entry_points::scripts(&from)?);
                }
                let file = match entry {
                    Entry::File(file) => file,
                    Entry::Link(target) => {
                        tree.add_link(&place, &target)?;
                        continue;
                    }
                };
                let rewritten = match &self.kind {
                    PrefixKind::Plain | PrefixKind::Site | PrefixKind::Floor(..) | PrefixKind::Windows => None,
                    PrefixKind::Sandboxed(_) => for_sandbox::rewrite(package, &from, file)?,
                    PrefixKind::Develop(layout) => layout.rewrite(&from, placeholders.get(path.as_str()), location)?,
                };
                match rewritten {
                    Some(bytes) => drop(tree.add_file(&place, bytes.as_slice(), file.executable)?),
                    None => tree.share_file(&place, &from, file)?,
                }
            }
        }
        for (name, text) in programs {
            let place = format!("bin/{name}").parse()?;
            if !tree.listing.contains_key(&place) {
                tree.add_file(&place, format!("{FIND_PYTHON}{text}").as_bytes(), true)?;
            }
        }
        self.complete(&mut tree)?;
        match &self.kind {
            PrefixKind::Plain | PrefixKind::Site | PrefixKind::Floor(..) | PrefixKind::Windows => {}
            PrefixKind::Sandboxed(platform) => for_sandbox::add_loader(&mut tree, *platform)?,
            PrefixKind::Develop(layout) => layout.populate(&mut tree, &nvidias, location)?,
        }
        Ok(tree)
    }
}

impl Fetcher {
    /// The name of a prefix's tree, and the path that its files hold, if they hold any.
    fn locate(&self, prefix: &Prefix) -> Result<(String, PathBuf)> {
        let length = match &prefix.kind {
            PrefixKind::Develop(Layout { user: User::Command { fixed_path: Some(path) }, .. }) => {
                return Ok((prefix.id().to_string(), path.into()));
            }
            PrefixKind::Develop(_) => 64,
            // MSVC opens no header whose path is long.
            PrefixKind::Windows => 16,
            _ => return Ok((prefix.id().to_string(), PathBuf::new())),
        };
        let shelf = files::real_path(&self.store.shelf(Shelf::Trees))?;
        let id =
            Facts::default().add("prefix", prefix.id()).words("shelf", [shelf.as_os_str().as_encoded_bytes()]).key();
        let name = format!("{id:.length$}");
        Ok((name.clone(), shelf.join(name).join("root")))
    }

    /// `None` unless the store has it.
    #[cfg(windows)]
    pub fn stored_prefix(&self, prefix: &Prefix) -> Result<Option<PathBuf>> {
        self.store.tree(self.locate(prefix)?.0)
    }

    pub async fn prefix(&self, prefix: &Prefix) -> Result<PathBuf> {
        let (name, location) = self.locate(prefix)?;
        let is_for_develop = matches!(
            &prefix.kind,
            PrefixKind::Windows | PrefixKind::Develop(Layout { user: User::Develop { .. }, .. })
        );
        let is_ready = |tree: &Path| !is_for_develop || self.store.is_copied(tree);
        if let Some(tree) = self.store.tree(&name)?.filter(|tree| is_ready(tree)) {
            return Ok(tree);
        }
        let _held = self.store.lock(&name, "the locked packages").await?;
        let tree = match self.store.tree(&name)? {
            Some(tree) => tree,
            None => self.assemble(prefix, name, location).await?,
        };
        // Programs under `develop` may write there, and that must not reach the files that steps read.
        if !is_ready(&tree) {
            let store = self.store.clone();
            let tree = tree.clone();
            blocking(move || store.copy_tree(&tree)).await?;
        }
        Ok(tree)
    }

    /// Writes a prefix to a new directory outside the store.
    pub async fn lay_out(&self, prefix: &Prefix, location: &Path) -> Result<()> {
        let id = Facts::default().add("prefix", prefix.id()).add("at", Digest::of_name(location)).key();
        let root = self.assemble(prefix, id.to_string(), location.to_owned()).await?;
        for (path, entry) in self.store.listing(&root)? {
            let place = location.join(&path);
            files::create_parent(&place)?;
            match entry {
                Entry::File(_) => files::link_or_copy(&root.join(&path), &place)?,
                Entry::Link(target) => os::symlink(target, place)?,
            }
        }
        Ok(())
    }

    async fn assemble(&self, prefix: &Prefix, name: String, location: PathBuf) -> Result<PathBuf> {
        if let PrefixKind::Floor(build, policy) = prefix.kind.clone() {
            let toolchain = Prefix { packages: prefix.packages.clone(), kind: PrefixKind::Sandboxed(build) };
            let (root, store) = (Box::pin(self.prefix(&toolchain)).await?, self.store.clone());
            let write = move || {
                let mut tree = store.new_tree()?;
                for (name, bytes) in old_libstdcxx::files(&root, &store.listing(&root)?, &policy)? {
                    tree.add_file(&name.parse()?, bytes.as_slice(), false)?;
                }
                tree.finish(name)
            };
            return blocking(write).await;
        }
        let mut largest_first: Vec<&Package> = prefix.packages.iter().collect();
        largest_first.sort_by_key(|package| std::cmp::Reverse(package.size));
        try_join_all(largest_first.into_iter().map(|package| self.unpacked(package))).await?;
        let roots = try_join_all(prefix.packages.iter().map(|package| self.unpacked(package))).await?;
        let store = self.store.clone();
        let prefix = prefix.clone();
        blocking(move || prefix.assemble(&store, &roots, &location)?.finish(name)).await
    }
}
