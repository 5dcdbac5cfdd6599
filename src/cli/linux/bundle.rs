use std::path::PathBuf;

use clap::Args;

use super::Context;
use crate::base::{Result, list, ui};
use crate::bundle::{self, Contents};
use crate::config::Project;
use crate::develop::whole_prefix;
use crate::lock::{FILE, Lock};
use crate::project::Setup;
use crate::store::ResultFolder;
use crate::toolchain::for_develop::Host;

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild bundle build/server --out-dir bundle\n  \
    cudabuild bundle build/bin --out-dir bundle --capabilities 8.0,9.0")]
pub struct Bundle {
    /// Programs, libraries, the files that they read, or directories of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The directory to write
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
}

/// The name and the directory of each. One that the store has lost is fetched only if it may be the source of a file.
async fn locked_packages(
    context: &Context,
    (lock, setup): &(Lock, Setup),
    contents: &Contents,
) -> Result<Vec<(String, PathBuf)>> {
    let (fetcher, mut found) = (context.fetcher()?, Vec::new());
    let uses_store = contents.files().any(|(_, path)| path.iter().any(|part| part == "trees"));
    for package in whole_prefix(lock, &setup.resolution, Host::Locked)?.packages {
        let root = match fetcher.store.tree(package.tree_name())? {
            None if uses_store => Some(fetcher.unpacked(&package).await?),
            root => root,
        };
        found.extend(root.map(|root| (package.name, root)));
    }
    Ok(found)
}

impl Bundle {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (project, store) = (Project::find()?, &context.fetcher()?.store);
        let is_locked = project.as_ref().is_some_and(|project| project.root.join(FILE).exists());
        let has_manifest = project.is_some();
        let own = project.map_or_else(Project::empty, Ok)?.configure(&context.selection())?;
        ResultFolder::check_is_ours(&self.out_dir)?;
        let mut contents = Contents::of(&self.paths, &self.out_dir)?;
        bundle::add_libraries(&mut contents, &own.tables)?;
        let inspection = bundle::inspect(&contents)?;

        // What is promised of the bundle may be more than any toolchain can be locked for.
        let locked = if is_locked { Some(context.variants_setup().await?) } else { None };
        let has_gpus = has_manifest || own.tree.get("cuda").is_some_and(|cuda| cuda.get("capabilities").is_some());
        let arches =
            locked.as_ref().map_or_else(|| own.unlocked_arches(), |(_, setup)| own.arches(&setup.resolution.cuda));
        if has_gpus {
            bundle::check_gpus(&inspection, &own, &arches)?;
        }
        let has_glibc = has_manifest && !own.has_system_gcc || own.glibc.origin.place().is_some();
        let glibc = bundle::check_glibc(&inspection, has_glibc.then_some(&own.glibc))?;
        let packages = match &locked {
            Some(locked) => locked_packages(context, locked, &contents).await?,
            None => Vec::new(),
        };
        bundle::add_licences(&mut contents, store, packages)?;
        let size = bundle::write(&contents, store, &self.out_dir).await?;

        match has_gpus {
            true => ui::status("Checked", format!("for capability {}", list(arches.capabilities()))),
            false => ui::status("Note", "no GPU was checked; name them with --capabilities"),
        }
        let needs = glibc.as_ref().map(|glibc| format!(", for glibc {} or later", glibc.first(2))).unwrap_or_default();
        ui::status("Bundled", format!("{}{needs}", ui::size(size)));
        if context.global.json {
            let (path, files) = (std::path::absolute(&self.out_dir)?, Vec::from_iter(contents.entries.keys()));
            return ui::json(&serde_json::json!({ "path": path, "files": files, "size": size, "glibc": glibc }));
        }
        ui::out(self.out_dir.display());
        Ok(())
    }
}
