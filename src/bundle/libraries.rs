//! Finds the libraries that a bundle's binaries load on this machine.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::contents::{Contents, Entry, LIB, are_equal, file_name};
use crate::base::Result;
use crate::cuda::Tables;
use crate::inspect::{self, Caller, Loader, Unit, comes_with_driver, is_system_folder};
use crate::realize::{is_shared, reached_from, stem};
use crate::toolchain::for_develop::HOME;

/// glibc's, which belong with the machine's loader, and those that lead to its graphics driver.
const OF_THE_MACHINE: &str = "libBrokenLocale libanl libc libdl libm libmvec libpthread libresolv librt libutil \
    libEGL libGL libGLX libGLdispatch libOpenGL libnvcuvid libnvoptix";

fn is_the_machines(name: &str) -> bool {
    let is_glibcs = name.starts_with("ld-linux") || name.starts_with("libnss_") || name == "libnsl.so.1";
    is_glibcs || comes_with_driver(name) || OF_THE_MACHINE.split(' ').any(|known| known == stem(name))
}

struct Binary {
    /// `$ORIGIN` is its directory.
    path: PathBuf,
    unit: Unit,
    /// The one that asked for it.
    by: Option<usize>,
}

impl Binary {
    fn read(path: &Path, by: Option<usize>) -> Option<Self> {
        let unit = inspect::read(path).ok()?.into_iter().next()?;
        (unit.is_linked && !unit.is_for_windows).then(|| Self { path: path.to_owned(), unit, by })
    }
}

/// One program, and what it has loaded so far.
struct Process<'a> {
    binaries: Vec<Binary>,
    tables: &'a Tables,
}

impl Process<'_> {
    /// `develop` gives its toolkit's libraries by `LD_LIBRARY_PATH`, so what it linked gets them here too.
    fn folders(&self, asker: usize) -> Vec<PathBuf> {
        let chain = std::iter::successors(Some(&self.binaries[asker]), |one| Some(&self.binaries[one.by?]));
        let callers = Vec::from_iter(chain.map(|one| Caller { path: &one.path, unit: &one.unit }));
        let own = |caller: &Caller| Loader::without_environment().named_folders(&[caller]);
        let named = callers.iter().flat_map(own).filter_map(|folder| folder.canonicalize().ok());
        let toolkit =
            |folder: PathBuf| folder.ancestors().map(|top| top.join(HOME).join("lib64")).find(|one| one.is_dir());
        let mut folders =
            Loader::new(&Vec::from_iter(named.filter_map(toolkit))).named_folders(&Vec::from_iter(&callers));
        folders.retain(|folder| !folder.as_os_str().is_empty());
        folders
    }

    fn find(&self, name: &str, asker: usize, system: &Loader) -> Option<Binary> {
        let Binary { path, unit, .. } = &self.binaries[asker];
        let paths = match name.contains('/') {
            true => vec![name.replace("$ORIGIN", &path.parent()?.to_string_lossy()).into()],
            false => Vec::from_iter(self.folders(asker).into_iter().map(|folder| folder.join(name))),
        };
        let all = paths.into_iter().chain(std::iter::once_with(|| system.find_in_system(name)).flatten());
        all.filter_map(|path| Binary::read(&path, Some(asker))).find(|found| found.unit.machine == unit.machine)
    }

    /// The libraries that it may open as it runs: it holds their names, or the tables say so. The system's are left out,
    /// as a program has the names of many that it does without.
    fn opened_by(&self, asker: usize) -> Result<Vec<String>> {
        let (path, mut names) = (&self.binaries[asker].path, BTreeSet::new());
        for folder in self.folders(asker).iter().filter(|folder| !is_system_folder(folder)) {
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            names.extend(
                entries.map(|entry| file_name(&entry.path())).filter(|name| is_shared(name) && name.starts_with("lib")),
            );
        }
        let (own, needed) = (file_name(path), &self.binaries[asker].unit.needed);
        names.retain(|name| {
            stem(name) != stem(&own) && !needed.iter().any(|one| stem(&file_name(one.as_ref())) == stem(name))
        });
        let held = reached_from(path, &names.iter().map(|name| stem(name)).collect())?;
        let is_opened = |name: &&String| held.contains(&stem(name)) || self.tables.opens(stem(&own), stem(name));
        Ok(names.iter().filter(is_opened).cloned().collect())
    }
}

impl Contents {
    /// The file behind a place.
    fn real_path(&self, place: &crate::base::RelPath) -> Option<&Path> {
        match self.entries.get(place)? {
            Entry::File(path) => Some(path),
            Entry::Link(target) => self.real_path(&place.parent().join(target.to_str()?).ok()?),
        }
    }

    /// A file that is there already gets a link by this name.
    fn add_library(&mut self, name: &str, real: &Path) -> Result<()> {
        if let Some(old) = self.libraries.get(name).and_then(|place| self.real_path(place)) {
            return if are_equal(old, real)? {
                Ok(())
            } else {
                self.add(self.libraries[name].clone().as_str(), Entry::File(real.into()))
            };
        }
        let known = self.files().find(|(_, path)| *path == real).map(|(place, _)| place.clone());
        let place = known.as_ref().map_or(LIB.parse()?, |known| known.parent()).join(name)?;
        if self.real_path(&place) != Some(real) {
            self.add(
                place.as_str(),
                known.map_or(Entry::File(real.to_owned()), |known| Entry::Link(known.name().into())),
            )?;
        }
        self.libraries.insert(name.to_owned(), place);
        Ok(())
    }
}

/// Breadth first, and each name once, as the loader goes. `by_name` are the libraries that the user gave.
fn load(root: Binary, by_name: &BTreeMap<String, PathBuf>, tables: &Tables, contents: &mut Contents) -> Result<()> {
    // A plugin gets what its program has loaded.
    let is_plugin = is_shared(&file_name(&root.path));
    let mut asked: HashSet<String> = contents.libraries.keys().filter(|_| is_plugin).cloned().collect();
    let (mut process, system, mut next) = (Process { binaries: vec![root], tables }, Loader::without_environment(), 0);
    while let Some(asker) = process.binaries.get(next) {
        let needed = asker.unit.needed.iter().map(|name| (name.clone(), true));
        for (name, is_needed) in
            Vec::from_iter(needed.chain(process.opened_by(next)?.into_iter().map(|name| (name, false))))
        {
            let bare = file_name(name.as_ref());
            if is_the_machines(&bare) || !asked.insert(bare.clone()) {
                continue;
            }
            let given = || Binary::read(by_name.get(&bare)?, Some(next));
            let Some(library) = given().or_else(|| process.find(&name, next, &system)) else {
                let error =
                    failed!("{} needs {name}, which is nowhere to be found", process.binaries[next].path.display());
                if is_needed {
                    return Err(error.help("name that file too, or add its directory to LD_LIBRARY_PATH"));
                }
                continue;
            };
            let real = fs_err::canonicalize(&library.path)?;
            contents.add_library(&bare, &real)?;
            if !process.binaries.iter().any(|other| other.path.canonicalize().is_ok_and(|other| other == real)) {
                process.binaries.push(library);
            }
        }
        next += 1;
    }
    Ok(())
}

pub fn add_libraries(contents: &mut Contents, tables: &Tables) -> Result<()> {
    let mut roots = Vec::from_iter(contents.files().filter_map(|(_, path)| Binary::read(path, None)));
    roots.sort_by_key(|root| is_shared(&file_name(&root.path)));
    let mut by_name = BTreeMap::<String, BTreeSet<PathBuf>>::new();
    for (place, path) in contents.entries.keys().filter_map(|place| Some((place, contents.real_path(place)?))) {
        let soname = roots.iter().find(|root| root.path == path).and_then(|root| root.unit.soname.clone());
        for name in soname.into_iter().chain([place.name().to_owned()]) {
            by_name.entry(name).or_default().insert(path.to_owned());
        }
    }
    // Of two with one name, each program gets the one that the loader finds.
    let by_name = by_name
        .into_iter()
        .filter(|(_, paths)| paths.len() == 1)
        .filter_map(|(name, mut paths)| Some((name, paths.pop_first()?)));
    let by_name = by_name.collect();
    roots.into_iter().try_for_each(|root| load(root, &by_name, tables, contents))
}
