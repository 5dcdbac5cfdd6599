//! A toolkit or a library that is installed in a directory, pinned by its content.

use std::path::PathBuf;

use async_trait::async_trait;

use super::source::{ChosenToolkit, LibrarySource, PackageSource, Query, Release, Supply, Wanted};
use crate::base::{Published, Result, Spanned, Version};
use crate::config::Source;
use crate::cuda::headers;

pub struct Local<'a>(pub &'a str, pub &'a Spanned<Source>);

impl Local<'_> {
    fn folder(&self, query: Query<'_>) -> Result<PathBuf> {
        let folder = query.request.config.root.join(self.0);
        if folder.is_dir() {
            Ok(folder)
        } else {
            Err(invalid!("{} is not a directory", folder.display()).at(&self.1.origin, ""))
        }
    }

    fn version(&self, query: Query<'_>, toolkit: &ChosenToolkit, wanted: Wanted) -> Result<Version> {
        let folder = self.folder(query)?;
        if wanted.name == "cudnn" {
            let error = || invalid!("{} has no include/cudnn.h", folder.display()).at(&self.1.origin, "");
            return headers::cudnn_in(&folder)
                .ok_or_else(|| error().help("give cudnn a `path` or a `source` of its own"));
        }
        // Otherwise the version comes from the shared library's longest name, as in libcublas.so.12.9.1.4.
        let start = wanted.library.link.first().map(|link| format!("lib{link}.so."));
        let files =
            ["lib", "lib64"].iter().filter_map(|lib| std::fs::read_dir(folder.join(lib)).ok()).flatten().flatten();
        let versions =
            files.filter_map(|file| file.file_name().to_str()?.strip_prefix(start.as_ref()?)?.parse::<Version>().ok());
        Ok(versions.max_by_key(Version::precision).unwrap_or_else(|| toolkit.cuda.clone()))
    }
}

#[async_trait]
impl PackageSource for Local<'_> {
    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Release>> {
        let folder = self.folder(query)?;
        let error = || {
            invalid!("{} is not a CUDA toolkit", folder.display())
                .at(&self.1.origin, "")
                .help("specify the directory that contains bin/nvcc and include/")
        };
        Ok(vec![Release::of(headers::cuda_in(&folder).ok_or_else(error)?)])
    }

    async fn toolkit(&self, query: Query<'_>, toolkit: &ChosenToolkit) -> Result<Option<(Supply, Supply)>> {
        let folder = self.folder(query)?;
        let crosses = query.request.build != query.request.platform;
        if query.request.build != crate::base::Platform::here()
            || crosses && !folder.join("targets").join(toolkit.redist.folder()).is_dir()
        {
            return Ok(None);
        }
        let package = query.fetcher.pin_folder("cuda", &toolkit.cuda, self.0).await?;
        Ok(Some((Supply::of(vec![package.clone()]), Supply::of(vec![package]))))
    }
}

#[async_trait]
impl LibrarySource for Local<'_> {
    async fn versions(&self, query: Query<'_>, toolkit: &ChosenToolkit, wanted: Wanted<'_>) -> Result<Vec<Published>> {
        Ok(vec![Published::Numbers(self.version(query, toolkit, wanted)?)])
    }

    async fn library(
        &self,
        query: Query<'_>,
        _: &ChosenToolkit,
        wanted: Wanted<'_>,
        versions: &[Published],
    ) -> Result<Option<Supply>> {
        Ok(Some(Supply::of(vec![query.fetcher.pin_folder(wanted.name, &versions[0].numbers(), self.0).await?])))
    }
}
