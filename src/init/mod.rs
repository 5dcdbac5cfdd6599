//! Guesses a directory's libraries, tools and targets, for `init` and `flake import`.

mod cmake;
mod cmake_options;
mod cmake_syntax;
mod conditions;
mod definitions;
mod guess;
mod ignore;
mod includes;
mod make;
mod programs;
mod systems;
mod targets;
mod tree;

use std::path::Path;
use std::sync::Arc;

pub use guess::{Guess, quoted};
pub use ignore::ignore_results;
use systems::System;
use targets::Writer;
use tree::Tree;

use crate::base::{Result, Text, decode};
use crate::cuda::Tables;
use crate::store::Store;

/// The repository or the CMake project that a directory is a part of, and the way down from there.
fn enclosing(root: &Path) -> Option<(&Path, String)> {
    let is_top = |directory: &&Path| {
        let lists = std::fs::read(directory.join(cmake::LISTS)).unwrap_or_default();
        directory.join(".git").exists()
            || cmake::is_project(&Text::new(cmake::LISTS, decode(&lists).0)).unwrap_or(false)
    };
    // A home directory may be a repository of settings.
    let top =
        root.ancestors().find(is_top).filter(|top| *top != root && Some(*top) != std::env::home_dir().as_deref())?;
    Some((top, format!("{}/", root.strip_prefix(top).ok()?.to_str()?)))
}

fn add_targets(store: &Arc<Store>, tables: &Tables, tree: &Tree, guess: &mut Guess) -> Result<()> {
    let units = programs::units(tree, "");
    if let Some((top, own)) = enclosing(&tree.root).filter(|_| units.iter().any(|unit| unit.reached.lacks_header)) {
        let whole = Tree::read(store, top)?;
        let all = programs::units(&whole, &own);
        // The walk from above passes over a hidden directory.
        if all.len() == units.len() {
            Writer::new(&whole, tables, &own, &all).write(guess);
            return Ok(());
        }
    }
    if !units.is_empty() {
        Writer::new(tree, tables, "", &units).write(guess);
    }
    Ok(())
}

/// With `wants_targets`, a build system is passed over. A directory with nothing to build gets no `next`.
pub fn guess(
    store: &Arc<Store>,
    tables: &Tables,
    root: &Path,
    wants_targets: bool,
    is_for_one_gpu: bool,
) -> Result<Guess> {
    let tree = Tree::read(store, root)?;
    let name = guess::plain(&root.file_name().unwrap_or_default().to_string_lossy());
    let mut guess = Guess { name, is_for_one_gpu, ..Guess::default() };
    match if wants_targets { None } else { System::of(&tree)? } {
        Some(system) => system.read(&tree, tables, &mut guess)?,
        None => add_targets(store, tables, &tree, &mut guess)?,
    }
    if systems::is_built_by_our_crate(&tree).unwrap_or(false) && !guess.next.is_empty() {
        guess.next = strings!["cargo build"];
    }
    let submodules = tree.empty_submodules();
    if !submodules.is_empty() && !guess.next.is_empty() {
        guess.libraries.retain(|name| !guess.targets.is_empty() || !submodules.iter().any(|one| one == name));
        guess.next.insert(0, "git submodule update --init --recursive".to_owned());
    }
    Ok(guess)
}
