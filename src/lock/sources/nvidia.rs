//! NVIDIA's own archives, by their `redistrib_*.json` manifests.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde_json::Value;

use super::source::{ChosenToolkit, LibrarySource, PackageSource, Query, Release, Supply, Wanted, newest_first};
use crate::base::{Published, Result, Sha256, Version};
use crate::config::Subject;
use crate::cuda::Redist;
use crate::fetch::{Package, Registry, html};

pub struct Nvidia;

/// Components that run on the build machine, and components for the target. Each release has only some; the first of
/// each list is required.
const PROGRAMS: [&str; 2] = ["cuda_nvcc", "libnvvm"];
pub const TILEIRAS: &str = "cuda_tileiras";
const HEADERS: [&str; 6] = ["cuda_cudart", "cuda_cccl", "cccl", "cuda_crt", "cuda_culibos", "cuda_profiler_api"];
/// No archive without a manifest is newer than this.
const ALL_HAVE_MANIFESTS: &str = "2022-12-31";

struct Manifest {
    product: String,
    json: Value,
}

impl Manifest {
    /// `None` if there is no such release, or it is newer than `exclude-newer`.
    async fn fetch(query: Query<'_>, product: &str, release: &Version) -> Result<Option<Self>> {
        let url = query.fetcher.base(Registry::Nvidia)?.join(&format!("{product}/redist/redistrib_{release}.json"))?;
        let Some(page) = query.fetcher.page(&url, "application/json").await? else { return Ok(None) };
        let json: Value =
            serde_json::from_str(&page.text).map_err(|error| failed!("{url} is not a manifest: {error}"))?;
        let row = query.request.config.tables.libraries.get(product).and_then(|known| known.row(release));
        let corrected = row.and_then(|row| row.dates.get(&release.first(3))).map(String::as_str);
        let date = corrected.or(json["release_date"].as_str());
        query.request.check_is_dated(&format!("{product} {release}"), date)?;
        Ok(query.request.in_time(date).then(|| Self { product: product.to_owned(), json }))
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
    let Ok(Some(page)) = query.fetcher.page(&url, "text/html").await else { return Ok(Vec::new()) };
    let release =
        |link: html::Tag| link.attribute("href")?.rsplit_once("redistrib_")?.1.strip_suffix(".json")?.parse().ok();
    Ok(html::tags(&page.text).filter(|tag| tag.is("a")).filter_map(release).collect())
}

async fn releases(query: Query<'_>) -> Result<Vec<Version>> {
    let known = query.request.config.tables.cuda.values().flat_map(|row| row.releases.keys().cloned());
    Ok(known.chain(listed(query, "cuda").await?).collect())
}

/// A component's pinned archives, while CUDA stays where it is. A release that is known only by its minor version
/// would otherwise follow each new manifest.
fn pinned<'a>(query: Query<'a>, toolkit: &'a ChosenToolkit, component: &'a str) -> impl Iterator<Item = &'a Package> {
    let fits = move |pin: &&Package| query.pins.has_cuda(&toolkit.cuda) && pin.path.contains(toolkit.redist.name());
    query.pins.named(Registry::Nvidia, component).filter(fits)
}

/// The toolkit's manifest. A toolkit from another source may be known only by its minor version, and a mirror may lack
/// that version's last release.
async fn toolkit_manifest(query: Query<'_>, cuda: &Version) -> Result<Option<Manifest>> {
    for release in BTreeSet::from_iter(releases(query).await?).iter().rev().filter(|one| one.starts_with(cuda)) {
        if let Some(manifest) = Manifest::fetch(query, "cuda", release).await? {
            return Ok(Some(manifest));
        }
    }
    Ok(None)
}

/// cuDNN before 8.5 has no manifest, so the tables name its files.
async fn old_archive(
    query: Query<'_>,
    toolkit: &ChosenToolkit,
    name: &str,
    version: &Version,
) -> Result<Option<Supply>> {
    if toolkit.redist != Redist::X86 {
        return Ok(None);
    }
    let row = query.request.config.tables.libraries[name].row(version);
    let mut files = row.into_iter().flat_map(|row| &row.files);
    let found = files.find(|file| file.version.starts_with(version) && file.cuda.allows(&toolkit.cuda));
    let Some(file) = found else { return Ok(None) };
    let path = format!("redist/{name}/{}", file.path);
    let mut pins = query.pins.named(Registry::Nvidia, name);
    if let Some(pin) = pins.find(|pin| pin.path == path && file.sha256.is_none_or(|known| known == pin.sha256)) {
        return Ok(Some(Supply::of(vec![pin.clone()])));
    }
    let date = row.and_then(|row| row.dates.get(&file.version.first(3))).map(String::as_str);
    if !query.request.in_time(date.or(Some(ALL_HAVE_MANIFESTS))) {
        return query.request.check_is_dated(&path, date).map(|()| None);
    }
    let size = query.fetcher.net.size(&query.fetcher.base(Registry::Nvidia)?.join(&path)?).await;
    let package =
        Package::new(Registry::Nvidia, name, &file.version, path, size, file.sha256.unwrap_or(Sha256([0; 32])));
    Ok(Some(Supply { is_unhashed: file.sha256.is_none(), ..Supply::of(vec![package]) }))
}

#[async_trait]
impl PackageSource for Nvidia {
    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Release>> {
        Ok(releases(query).await?.into_iter().map(Release::of).collect())
    }

    async fn toolkit(&self, query: Query<'_>, toolkit: &ChosenToolkit) -> Result<Option<(Supply, Supply)>> {
        let Some(manifest) = Manifest::fetch(query, "cuda", &toolkit.cuda).await? else { return Ok(None) };
        let request = query.request;
        let runs_on = if request.build == request.platform { toolkit.redist } else { Redist::of(request.build) };
        let programs = manifest.packages(&query.programs(&PROGRAMS, TILEIRAS, toolkit), runs_on, &toolkit.cuda)?;
        // A lock that lacks it would be out of date for ever.
        let has_tileiras = |programs: &Vec<Package>| programs.iter().any(|one| one.name == TILEIRAS);
        let programs = programs.filter(|all| has_tileiras(all) == query.wants_tileiras(toolkit));
        let headers = manifest.packages(&HEADERS, toolkit.redist, &toolkit.cuda)?;
        Ok(programs.zip(headers).map(|(programs, headers)| {
            (Supply::of([programs, headers.clone()].concat()), Supply::of(headers[..1].to_vec()))
        }))
    }
}

#[async_trait]
impl LibrarySource for Nvidia {
    fn needs_the_tables(&self) -> bool {
        true
    }

    async fn versions(&self, query: Query<'_>, toolkit: &ChosenToolkit, wanted: Wanted<'_>) -> Result<Vec<Published>> {
        let config = query.request.config;
        let Some(known) = config.tables.libraries.get(wanted.name) else { return Ok(Vec::new()) };
        let (Some(product), Some(component)) = (&known.product, &known.component) else { return Ok(Vec::new()) };
        let mut versions: Vec<Version> = pinned(query, toolkit, component).map(Package::numbers).collect();
        if product != "cuda" {
            let releases: Vec<Version> =
                known.releases().into_iter().cloned().chain(listed(query, product).await?).collect();
            // A release's label is shorter than its full version, which the user may have written.
            let subject = Subject::Library(wanted.name.to_owned());
            let written = config.ranges(&subject).flat_map(|range| range.bounds());
            versions
                .extend(written.filter(|bound| bound.precision() > 3 && releases.contains(&bound.first(3))).cloned());
            versions.extend(releases);
        } else if let Some(manifest) = toolkit_manifest(query, &toolkit.cuda).await? {
            versions.extend(manifest.package(component, toolkit.redist, &toolkit.cuda)?.map(|one| one.numbers()));
        }
        Ok(newest_first(versions.into_iter().map(Published::Numbers)))
    }

    async fn library(
        &self,
        query: Query<'_>,
        toolkit: &ChosenToolkit,
        wanted: Wanted<'_>,
        versions: &[Published],
    ) -> Result<Option<Supply>> {
        let Some(known) = query.request.config.tables.libraries.get(wanted.name) else { return Ok(None) };
        let (Some(product), Some(component)) = (&known.product, &known.component) else { return Ok(None) };
        let version = versions[0].numbers();
        if let Some(pin) = pinned(query, toolkit, component).find(|pin| pin.numbers() == version) {
            return Ok(Some(Supply::of(vec![pin.clone()])));
        }
        if let Some(supply) = old_archive(query, toolkit, wanted.name, &version).await? {
            return Ok(Some(supply));
        }
        let mut labels = vec![version.clone(), version.first(3)];
        if version.precision() > 3 && product != "cuda" {
            labels
                .extend(listed(query, product).await?.into_iter().filter(|label| label.starts_with(&version.first(3))));
        }
        for label in crate::base::unique(labels) {
            let manifest = match product.as_str() {
                "cuda" => toolkit_manifest(query, &toolkit.cuda).await?,
                _ => Manifest::fetch(query, product, &label).await?,
            };
            let package = manifest.map_or(Ok(None), |one| one.package(component, toolkit.redist, &toolkit.cuda))?;
            if let Some(package) = package.filter(|one| label == version || one.numbers() == version) {
                return Ok(Some(Supply::of(vec![package])));
            }
        }
        Ok(None)
    }
}
