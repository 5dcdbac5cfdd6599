//! A toolkit or a library that is installed in a folder, pinned by its content.

use std::path::PathBuf;

use async_trait::async_trait;

use super::{Catalog, Query, Supply, Toolkit};
use crate::base::{Result, Set, Version};
use crate::config::Source;

pub struct Local<'a>(pub &'a str, pub &'a Set<Source>);

/// The number that a header gives a macro.
fn defined(header: &str, name: &str) -> Option<u32> {
    header.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["#define", macro_name, value, ..] if macro_name == name => value.parse().ok(),
        _ => None,
    })
}

fn header(folder: &std::path::Path, name: &str) -> Option<String> {
    let targets = std::fs::read_dir(folder.join("targets")).into_iter().flatten().flatten().map(|entry| entry.path());
    [folder.to_owned()].into_iter().chain(targets).find_map(|home| {
        Some(String::from_utf8_lossy(&std::fs::read(home.join("include").join(name)).ok()?).into_owned())
    })
}

/// The release of the toolkit in `folder`, read without running any of it.
pub fn installed_cuda(folder: &std::path::Path) -> Option<Version> {
    let stated = || {
        let json: serde_json::Value = serde_json::from_slice(&std::fs::read(folder.join("version.json")).ok()?).ok()?;
        Some(Version::leading(json["cuda"]["version"].as_str()?).first(3)).filter(|version| version.part(2) < 10)
    };
    let number = || defined(&header(folder, "cuda_runtime_api.h")?, "CUDART_VERSION");
    folder
        .join("bin/nvcc")
        .is_file()
        .then(|| stated().or_else(|| number().map(|n| Version::leading(&format!("{}.{}", n / 1000, n % 1000 / 10)))))?
}

impl Local<'_> {
    fn folder(&self, query: Query<'_>) -> Result<PathBuf> {
        let folder = query.request.config.root.join(self.0);
        if folder.is_dir() {
            Ok(folder)
        } else {
            Err(invalid!("{} is not a folder", folder.display()).at(&self.1.origin, ""))
        }
    }

    fn version(&self, query: Query<'_>, toolkit: Toolkit<'_>, name: &str) -> Result<Version> {
        let folder = self.folder(query)?;
        if name == "cudnn" {
            let text = header(&folder, "cudnn_version.h").or_else(|| header(&folder, "cudnn.h")).unwrap_or_default();
            let parts: Option<Vec<String>> = ["CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"]
                .iter()
                .map(|part| Some(defined(&text, part)?.to_string()))
                .collect();
            let error = || invalid!("{} has no include/cudnn.h", folder.display()).at(&self.1.origin, "");
            return parts
                .ok_or_else(|| error().help("give cudnn a `path` or a `source` of its own"))?
                .join(".")
                .parse();
        }
        // Otherwise the longest name of its shared library tells, as in libcublas.so.12.9.1.4.
        let start = query
            .request
            .config
            .libraries
            .get(name)
            .and_then(|library| library.link.first())
            .map(|link| format!("lib{link}.so."));
        let files =
            ["lib", "lib64"].iter().filter_map(|lib| std::fs::read_dir(folder.join(lib)).ok()).flatten().flatten();
        let versions =
            files.filter_map(|file| file.file_name().to_str()?.strip_prefix(start.as_ref()?)?.parse::<Version>().ok());
        Ok(versions.max_by_key(Version::precision).unwrap_or_else(|| toolkit.cuda.clone()))
    }
}

#[async_trait]
impl Catalog for Local<'_> {
    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Version>> {
        let folder = self.folder(query)?;
        let error = || {
            invalid!("{} is not a CUDA toolkit", folder.display())
                .at(&self.1.origin, "")
                .help("name the folder that holds bin/nvcc and include/")
        };
        Ok(vec![installed_cuda(&folder).ok_or_else(error)?])
    }

    async fn toolkit(&self, query: Query<'_>, toolkit: Toolkit<'_>) -> Result<Option<(Supply, Supply)>> {
        let folder = self.folder(query)?;
        let crosses = query.request.build != query.request.platform;
        if query.request.build != crate::base::Platform::here()
            || crosses && !folder.join("targets").join(toolkit.redist.folder()).is_dir()
        {
            return Ok(None);
        }
        let package = query.fetcher.pin_folder("cuda", toolkit.cuda, self.0).await?;
        Ok(Some((Supply::of(vec![package.clone()]), Supply::of(vec![package]))))
    }

    async fn versions(&self, query: Query<'_>, toolkit: Toolkit<'_>, name: &str) -> Result<Vec<Version>> {
        Ok(vec![self.version(query, toolkit, name)?])
    }

    async fn library(
        &self,
        query: Query<'_>,
        _: Toolkit<'_>,
        name: &str,
        versions: &[Version],
    ) -> Result<Option<Supply>> {
        let Some(version) = versions.first() else { return Ok(None) };
        Ok(Some(Supply::of(vec![query.fetcher.pin_folder(name, version, self.0).await?])))
    }
}
