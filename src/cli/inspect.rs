use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::Context;
use crate::base::{Result, Version, list, ui, unique};
use crate::cuda::Capability;
use crate::inspect::{self, Form, Judge, Verdict};

const CUDA_LIBRARIES: [&str; 5] = ["libcu", "libnv", "libnccl", "libnpp", "libnvidia"];

#[derive(Args)]
#[command(
    after_help = "Examples:\n  cudabuild inspect result/bin/demo\n  cudabuild inspect extension.whl --gpu 8.7 --driver 550"
)]
pub struct Inspect {
    /// An executable, library, object, fatbin, cubin, PTX file or wheel
    file: PathBuf,
    /// Exit with 1 unless the file runs on a GPU of this compute capability
    #[arg(long, value_name = "CAPABILITY")]
    gpu: Option<String>,
    /// Check compatibility with this driver version
    #[arg(long, value_name = "VERSION")]
    driver: Option<String>,
}

impl Inspect {
    pub fn run(self, context: &Context) -> Result<()> {
        let tables = context.tables()?;
        let units = inspect::read(&self.file)?;
        let asked = self.gpu.map(|text| text.parse::<Capability>()).transpose()?;
        let driver = self.driver.map(|text| text.parse::<Version>()).transpose()?;
        let mut totals = BTreeMap::new();
        for image in inspect::images(&units) {
            let (count, size) = totals.entry((image.form, image.capability(), image.name())).or_insert((0, 0));
            *count += 1;
            *size += image.size;
        }
        let is_cuda = |name: &&String| {
            CUDA_LIBRARIES.iter().any(|start| name.starts_with(start))
                && !["libcurl", "libcups", "libcurses"].iter().any(|other| name.starts_with(other))
        };
        let needed = unique(units.iter().flat_map(|unit| &unit.needed).filter(is_cuda));
        let glibc = units
            .iter()
            .flat_map(|unit| &unit.versions)
            .filter_map(|name| name.strip_prefix("GLIBC_")?.parse::<Version>().ok())
            .max();
        let judge = Judge::new(&tables, &units);
        let is_partial = inspect::is_partial(&units);
        let current =
            || tables.gpus.iter().filter(|(_, gpu)| gpu.renamed.is_none()).map(|(capability, _)| *capability).collect();
        let gpus: Vec<Capability> = asked.map_or_else(current, |gpu| vec![gpu.plain()]);
        let verdicts: Vec<_> = gpus.into_iter().map(|gpu| (gpu, judge.judge(gpu, driver.as_ref()))).collect();

        if context.global.json {
            let names = |form| totals.keys().filter(|key| key.0 == form).map(|key| &key.2).collect::<Vec<_>>();
            let images: BTreeMap<_, _> =
                totals.iter().map(|(key, (count, size))| (&key.2, json!({ "count": count, "size": size }))).collect();
            let gpus = verdicts.iter().map(|(gpu, judged)| {
                let (runs, from) = match &judged.verdict {
                    Verdict::Native => ("native", judge.driver_floor()),
                    Verdict::Jit(driver) => ("jit", Some(driver)),
                    Verdict::NotGuaranteed => ("not-guaranteed", None),
                    Verdict::No => ("no", None),
                };
                (
                    gpu.to_string(),
                    json!({ "runs": runs, "driver": from, "fatbins": judged.fatbins, "lacking": judged.lacking.len() }),
                )
            });
            ui::json(&json!({
                "cubins": names(Form::Cubin), "ptx": names(Form::Ptx), "lto": names(Form::Lto), "images": images,
                "libraries": needed, "glibc": glibc, "partial": is_partial,
                "gpus": serde_json::Map::from_iter(gpus),
            }))?;
        } else {
            let mut facts: Vec<_> = totals
                .iter()
                .map(|(key, (count, size))| strings![key.2, format!("{count}, {}", ui::size(*size))])
                .collect();
            if !needed.is_empty() {
                facts.push(strings!["needs", list(&needed)]);
            }
            if let Some(glibc) = glibc {
                facts.push(strings!["glibc", format!("{glibc} or later")]);
            }
            if let Some(floor) = judge.driver_floor() {
                facts.push(strings!["driver", format!("{floor} or later")]);
            }
            if is_partial {
                facts.push(strings!["partial", "built with --kernels, so its other kernels trap when launched"]);
            }
            let name = |gpu: Capability| {
                tables.gpu(gpu).map(|row| list([&row.name].into_iter().chain(&row.devices))).unwrap_or_default()
            };
            let rows: Vec<_> = verdicts.iter().map(|(gpu, judged)| strings![gpu, name(*gpu), judged]).collect();
            let places = if totals.is_empty() { "it contains no device code".to_owned() } else { ui::table(&rows) };
            ui::out(format!("{}\n\n{places}", ui::table(&facts)).trim_start());
        }
        if is_partial && asked.is_some() {
            return Err(failed!("{} was built with --kernels, so not all of its kernels run", self.file.display())
                .help("build it without --kernels or -DCUDABUILD_KERNELS"));
        }
        match verdicts.first().filter(|(_, judged)| asked.is_some() && judged.verdict >= Verdict::NotGuaranteed) {
            Some((gpu, judged)) => {
                Err(failed!("{} on {gpu}: {judged}", self.file.display())
                    .help(format!("build it with capability {gpu}")))
            }
            None => Ok(()),
        }
    }
}
