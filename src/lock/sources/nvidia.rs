//! NVIDIA's own archives, by their `redistrib_*.json` manifests.

use async_trait::async_trait;
use serde_json::Value;

use super::{Catalog, Query, Supply, Toolkit};
use crate::base::{Result, Version};
use crate::cuda::Redist;
use crate::fetch::{Package, Registry};

pub struct Nvidia;

/// Components that run on the build machine, and components for the target. Each release has only some; the first of
/// each list is required.
const PROGRAMS: [&str; 2] = ["cuda_nvcc", "libnvvm"];
const HEADERS: [&str; 6] = ["cuda_cudart", "cuda_cccl", "cccl", "cuda_crt", "cuda_culibos", "cuda_profiler_api"];

struct Manifest {
    product: String,
    json: Value,
}

impl Manifest {
    /// `None` if there is no such release, or it is newer than `exclude-newer`.
    async fn fetch(query: Query<'_>, product: &str, release: &Version) -> Result<Option<Self>> {
        let url = query.fetcher.base(Registry::Nvidia)?.join(&format!("{product}/redist/redistrib_{release}.json"))?;
        let Some(bytes) = query.fetcher.page(&url, "application/json").await? else { return Ok(None) };
        let json: Value =
            serde_json::from_slice(&bytes).map_err(|error| failed!("{url} is not a manifest: {error}"))?;
        Ok(query.request.in_time(json["release_date"].as_str()).then(|| Self { product: product.to_owned(), json }))
    }

    fn package(&self, component: &str, redist: Redist, cuda: &Version) -> Result<Option<Package>> {
        let entry = &self.json[component];
        let for_any_linux = if redist == Redist::Windows { None } else { entry.get("linux-all") };
        let Some(file) = entry.get(redist.name()).or(for_any_linux) else {
            return Ok(None);
        };
        // A component has either one archive, or one for each CUDA major version.
        let file =
            if file.get("relative_path").is_some() { Some(file) } else { file.get(format!("cuda{}", cuda.major())) };
        let Some(file) = file else {
            return Ok(None);
        };
        let lacks = |name: &str| failed!("NVIDIA's {} manifest gives no {name} for {component}", self.product);
        let text = |from: &Value, name: &str| from[name].as_str().map(str::to_owned).ok_or_else(|| lacks(name));
        let size =
            file["size"].as_u64().or_else(|| file["size"].as_str()?.parse().ok()).ok_or_else(|| lacks("size"))?;
        let path = format!("{}/redist/{}", self.product, text(file, "relative_path")?);
        let package = Package::new(
            Registry::Nvidia,
            component,
            text(entry, "version")?,
            path,
            size,
            text(file, "sha256")?.parse()?,
        );
        Ok(Some(Package { license: text(entry, "license").ok(), ..package }))
    }

    fn packages(&self, components: &[&str], redist: Redist, cuda: &Version) -> Result<Option<Vec<Package>>> {
        let found: Vec<Option<Package>> =
            components.iter().map(|one| self.package(one, redist, cuda)).collect::<Result<_>>()?;
        Ok(found[0].is_some().then(|| found.into_iter().flatten().collect()))
    }
}

/// The releases in the server's listing, where it gives one.
async fn listed(query: Query<'_>, product: &str) -> Result<Vec<Version>> {
    let url = query.fetcher.base(Registry::Nvidia)?.join(&format!("{product}/redist/"))?;
    let page = query.fetcher.page(&url, "text/html").await.ok().flatten().unwrap_or_default();
    Ok(String::from_utf8_lossy(&page)
        .split("redistrib_")
        .skip(1)
        .filter_map(|rest| rest.split_once(".json")?.0.parse().ok())
        .collect())
}

/// The toolkit's manifest. A toolkit from another source may be known only by its minor version.
async fn toolkit_manifest(query: Query<'_>, cuda: &Version) -> Result<Option<Manifest>> {
    let releases = Nvidia.toolkits(query).await?;
    match releases.iter().filter(|release| release.starts_with(cuda)).max() {
        Some(release) => Manifest::fetch(query, "cuda", release).await,
        None => Ok(None),
    }
}

/// cuDNN before 8.5 has no manifest, so the tables name its files.
async fn old_archive(query: Query<'_>, toolkit: Toolkit<'_>, name: &str, version: &Version) -> Result<Option<Package>> {
    if toolkit.redist != Redist::X86 {
        return Ok(None);
    }
    let mut files = query.request.config.tables.libraries[name].row(version).into_iter().flat_map(|row| &row.files);
    let found = files.find(|file| file.version.starts_with(version) && file.cuda.allows(toolkit.cuda));
    let Some(file) = found else { return Ok(None) };
    let path = format!("redist/{name}/{}", file.path);
    let package = |sha256, size| Package::new(Registry::Nvidia, name, &file.version, path.clone(), size, sha256);
    let url = query.fetcher.base(Registry::Nvidia)?.join(&path)?;
    if let Some(sha256) = file.sha256 {
        return Ok(Some(package(sha256, query.fetcher.net.size(&url).await)));
    }
    let package = query.fetcher.pin_download(&url, package).await?;
    crate::base::ui::warn(invalid!(
        "no hash is known for {}, so the lock pins what was downloaded: {}",
        file.path,
        package.sha256
    ));
    Ok(Some(package))
}

#[async_trait]
impl Catalog for Nvidia {
    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Version>> {
        let known = query.request.config.tables.cuda.values().flat_map(|row| row.releases.keys().cloned());
        Ok(known.chain(listed(query, "cuda").await?).collect())
    }

    async fn toolkit(&self, query: Query<'_>, toolkit: Toolkit<'_>) -> Result<Option<(Supply, Supply)>> {
        let Some(manifest) = Manifest::fetch(query, "cuda", toolkit.cuda).await? else { return Ok(None) };
        let request = query.request;
        let runs_on = if request.build == request.platform { toolkit.redist } else { Redist::of(request.build) };
        let programs = manifest.packages(&PROGRAMS, runs_on, toolkit.cuda)?;
        let headers = manifest.packages(&HEADERS, toolkit.redist, toolkit.cuda)?;
        Ok(programs.zip(headers).map(|(programs, headers)| {
            (Supply::of([programs, headers.clone()].concat()), Supply::of(headers[..1].to_vec()))
        }))
    }

    async fn versions(&self, query: Query<'_>, toolkit: Toolkit<'_>, name: &str) -> Result<Vec<Version>> {
        let Some(known) = query.request.config.tables.libraries.get(name) else { return Ok(Vec::new()) };
        let (Some(product), Some(component)) = (&known.product, &known.component) else { return Ok(Vec::new()) };
        if product == "cuda" {
            let manifest = toolkit_manifest(query, toolkit.cuda).await?;
            return Ok(manifest
                .iter()
                .filter_map(|one| one.json[component]["version"].as_str())
                .map(Version::leading)
                .collect());
        }
        let releases: Vec<Version> =
            known.releases().into_iter().cloned().chain(listed(query, product).await?).collect();
        // A release's label is shorter than its full version, which the user may have written.
        let written = query.request.config.libraries.get(name).into_iter().flat_map(|library| library.version.bounds());
        let full: Vec<Version> =
            written.filter(|bound| bound.precision() > 3 && releases.contains(&bound.first(3))).cloned().collect();
        Ok([releases, full].concat())
    }

    async fn library(
        &self,
        query: Query<'_>,
        toolkit: Toolkit<'_>,
        name: &str,
        versions: &[Version],
    ) -> Result<Option<Supply>> {
        let Some(known) = query.request.config.tables.libraries.get(name) else { return Ok(None) };
        let (Some(product), Some(component)) = (&known.product, &known.component) else { return Ok(None) };
        for version in versions {
            let mut package = old_archive(query, toolkit, name, version).await?;
            let mut labels = vec![version.clone(), version.first(3)];
            if version.precision() > 3 && product != "cuda" {
                labels.extend(
                    listed(query, product).await?.into_iter().filter(|label| label.starts_with(&version.first(3))),
                );
            }
            for label in crate::base::unique(labels) {
                let manifest = match product.as_str() {
                    _ if package.is_some() => break,
                    "cuda" => toolkit_manifest(query, toolkit.cuda).await?,
                    _ => Manifest::fetch(query, product, &label).await?,
                };
                package = manifest.map_or(Ok(None), |one| one.package(component, toolkit.redist, toolkit.cuda))?;
                package = package.filter(|one| label == *version || Version::leading(&one.version) == *version);
            }
            if let Some(package) = package {
                return Ok(Some(Supply::of(vec![package])));
            }
        }
        Ok(None)
    }
}
