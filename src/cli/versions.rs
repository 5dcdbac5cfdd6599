use clap::Args;
use serde_json::json;

use super::Context;
use crate::base::{Result, Version, list, ui};
use crate::cuda::{GpuDrivers, Suffix, Tables};

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild versions\n  cudabuild versions --cuda 12.6 --json")]
pub struct Versions {
    /// Show the details of one CUDA release
    #[arg(long, value_name = "VERSION")]
    cuda: Option<String>,
}

/// The cuDNN releases for a CUDA, and what `"*"` means when no GPU or driver narrows it.
fn cudnn<'a>(tables: &'a Tables, cuda: &Version) -> (Vec<&'a Version>, Option<&'a Version>) {
    let Some(known) = tables.libraries.get("cudnn") else { return Default::default() };
    let mut releases = known.releases();
    releases.retain(|release| known.row(release).is_some_and(|row| row.cuda.allows(cuda)));
    let default = releases.iter().find(|release| known.is_default(release, cuda)).or(releases.last()).copied();
    (releases, default)
}

fn span<T: ToString>(items: &[T]) -> String {
    crate::base::unique(items.first().into_iter().chain(items.last()).map(ToString::to_string)).join(" to ")
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Versions {
    pub fn run(self, context: &Context) -> Result<()> {
        let tables = &context.tables()?;
        let describe = |cuda: &Version| {
            let (row, (cudnn, default)) = (tables.nearest_toolkit(cuda), cudnn(tables, cuda));
            json!({
                "cuda": cuda, "cudnn": cudnn, "default": default, "gcc": row.map(|row| &row.gcc), "glibc": row.map(|row| &row.glibc),
                "ptx": row.map(|row| &row.ptx), "drivers": row.map(|row| json!({ "cubin": row.floor, "ptx": row.driver })),
                "capabilities": tables.supported_capabilities(cuda),
            })
        };
        let chosen = self.cuda.map(|text| text.parse().map(|cuda| tables.newest_within(cuda))).transpose()?;
        if let Some(cuda) = chosen.as_ref().filter(|cuda| tables.toolkit(cuda).is_none()) {
            let error = invalid!("CUDA {cuda} is not in the compatibility tables")
                .help(format!("the known releases are {}", list(tables.cuda.keys())));
            if tables.cuda.keys().any(|known| known > cuda) { return Err(error) } else { ui::warn(error) }
        }
        match (&chosen, context.global.json) {
            (Some(cuda), true) => ui::json(&describe(cuda))?,
            (None, true) => ui::json(
                &json!({ "cuda": tables.cuda.keys().map(describe).collect::<Vec<_>>(), "gpus": tables.gpus, "jetpack": tables.jetpacks }),
            )?,
            (Some(cuda), false) => {
                let details = [
                    strings!["GPUs", list(tables.supported_capabilities(cuda))],
                    strings!["cuDNN", list(cudnn(tables, cuda).0)],
                ];
                ui::out(format!("{}\n\n{}", toolkits(tables, [cuda]), ui::table(&details)));
            }
            (None, false) => {
                ui::out([toolkits(tables, tables.cuda.keys()), gpus(tables), jetpacks(tables)].join("\n\n"))
            }
        }
        Ok(())
    }
}

fn toolkits<'a>(tables: &Tables, versions: impl IntoIterator<Item = &'a Version>) -> String {
    let mut rows = vec![strings!["CUDA", "GPUs", "gcc", "cubin driver", "PTX driver", "cuDNN", "default cuDNN"]];
    for (cuda, row) in versions.into_iter().filter_map(|cuda| Some((cuda, tables.nearest_toolkit(cuda)?))) {
        let gpus: Vec<_> =
            tables.supported_capabilities(cuda).into_iter().filter(|one| one.suffix == Suffix::None).collect();
        let (releases, default) = cudnn(tables, cuda);
        rows.push(strings![cuda, span(&gpus), row.gcc, row.floor, row.driver, span(&releases), text(default)]);
    }
    ui::table(&rows)
}

fn gpus(tables: &Tables) -> String {
    let mut rows = vec![strings!["GPU", "name", "devices", "first CUDA", "last CUDA", "needs", "last driver"]];
    for (one, gpu) in &tables.gpus {
        let drivers = GpuDrivers::of(tables, *one);
        let (devices, last) = (text(gpu.devices.as_ref()), text(gpu.last.as_ref()));
        let needs = text(drivers.first().map(|first| drivers.describe(&first)));
        rows.push(strings![one, gpu.name, devices, gpu.first, last, needs, text(drivers.last())]);
    }
    ui::table(&rows)
}

fn jetpacks(tables: &Tables) -> String {
    let rows = tables.jetpacks.iter().map(|(one, pack)| {
        strings![one, text(pack.l4t.as_ref()), pack.cuda, text(pack.cudnn.as_ref()), list(&pack.devices)]
    });
    ui::table(&[strings!["JetPack", "L4T", "CUDA", "cuDNN", "GPUs"]].into_iter().chain(rows).collect::<Vec<_>>())
}
