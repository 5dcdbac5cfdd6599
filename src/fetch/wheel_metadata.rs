//! A wheel's metadata and other single files, read without downloading the wheel.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use mailparse::MailHeaderMap;
use pep508_rs::{ExtraName, Requirement};
use zip::ZipArchive;

use super::{Fetcher, Wheel, marker_environment};
use crate::base::{Digest, Platform, Result, Sha256};
use crate::store::{FileRef, Shelf};

/// A wheel up to this size is simply downloaded.
const SMALL: u64 = 8 << 20;
/// The most that one file may unpack to.
const LARGEST_FILE: u64 = 128 << 20;

pub struct Metadata {
    requires: Vec<Requirement>,
    pub extras: Vec<ExtraName>,
}

impl Metadata {
    fn parse(text: &str) -> Result<Self> {
        let (headers, _) = mailparse::parse_headers(text.as_bytes())?;
        let requires = headers.get_all_values("Requires-Dist");
        Ok(Self {
            requires: requires.iter().map(|line| line.parse()).collect::<Result<_, _>>()?,
            extras: headers.get_all_values("Provides-Extra").iter().filter_map(|name| name.parse().ok()).collect(),
        })
    }

    /// The requirements whose markers hold for CPython 3.`minor` on `platform`.
    pub fn requires(&self, platform: Platform, minor: u32, extras: &[ExtraName]) -> Result<Vec<&Requirement>> {
        let environment = marker_environment(platform, minor)?;
        Ok(self.requires.iter().filter(|one| one.evaluate_markers(&environment, extras)).collect())
    }
}

/// A file's name, if it lies in the wheel's own `.dist-info`.
pub(super) fn in_dist_info(path: &str) -> Option<&str> {
    path.split_once('/').filter(|(directory, _)| directory.ends_with(".dist-info")).map(|(_, name)| name)
}

pub(super) fn read_members(
    wheel: &mut ZipArchive<impl Read + Seek>,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<BTreeMap<String, Vec<u8>>> {
    let names: Vec<String> = wheel.file_names().flatten().filter(|name| is_wanted(name)).map(String::from).collect();
    let mut files = BTreeMap::new();
    for name in names {
        let mut bytes = Vec::new();
        wheel.by_name(&name)?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
        files.insert(name, bytes);
    }
    Ok(files)
}

impl Fetcher {
    /// An HTML page does not say.
    pub async fn wheel_size(&self, wheel: &Wheel) -> Result<u64> {
        let size = if wheel.package.size > 0 { wheel.package.size } else { self.net.size(&wheel.url).await };
        if size > 0 { Ok(size) } else { self.measure(&wheel.package).await }
    }

    /// `name` is a path, or the name of a file in `.dist-info`. The wheel is downloaded if its index gives no parts.
    async fn read_file(&self, wheel: &Wheel, name: &'static str) -> Result<Option<Vec<u8>>> {
        let is_it = move |path: &str| path == name || in_dist_info(path) == Some(name);
        if self.stored(&wheel.package)?.is_none() {
            let size = self.wheel_size(wheel).await?;
            if size > SMALL {
                let read = move |mut archive| Ok(read_members(&mut archive, is_it)?.into_values().next());
                if let Some(found) = self.net.with_zip(&wheel.url, size, read).await? {
                    return Ok(found);
                }
            }
        }
        let root = self.unpacked(&wheel.package).await?;
        let path = self.store.listing(&root)?.into_keys().find(|path| is_it(path.as_str()));
        Ok(path.map(|path| fs_err::read(root.join(path))).transpose()?)
    }

    /// `None` if the wheel has no such file. The store keeps the answer.
    pub async fn wheel_file(&self, wheel: &Wheel, name: &'static str) -> Result<Option<Vec<u8>>> {
        let note = self.store.path(Shelf::Index, Digest::of(format!("file {name} {}", wheel.package.sha256)));
        let mut bytes = Vec::new();
        match self.store.load::<Option<FileRef>>(&note)? {
            Some(None) => return Ok(None),
            Some(Some(file)) if self.store.read_blob(&file, &mut bytes)? => return Ok(Some(bytes)),
            _ => {}
        }
        let found = self.read_file(wheel, name).await;
        let found = found.map_err(|error| error.context(format!("cannot read {name} in {}", wheel.package.path)))?;
        let keep = |bytes: &Vec<u8>| {
            let temp = self.store.temp();
            fs_err::write(&*temp, bytes)?;
            self.store.put_file(&temp)
        };
        self.store.save(&note, &found.as_ref().map(keep).transpose()?).map(|()| found)
    }

    /// It vouches for each of the wheel's files.
    pub async fn record_hash(&self, wheel: &Wheel) -> Result<Option<Sha256>> {
        Ok(self.wheel_file(wheel, "RECORD").await?.map(Sha256::of))
    }

    pub async fn wheel_metadata(&self, wheel: &Wheel) -> Result<Metadata> {
        let read = async {
            let copy = self.store.path(Shelf::Index, Digest::of(format!("METADATA {}", wheel.package.sha256)));
            if let Some(text) = self.store.load::<String>(&copy)? {
                return Metadata::parse(&text);
            }
            let bytes = self.metadata_bytes(wheel).await?;
            let text = String::from_utf8_lossy(&bytes);
            let metadata = Metadata::parse(&text)?;
            self.store.save(&copy, &text).map(|()| metadata)
        };
        read.await.map_err(|error| error.context(format!("cannot read what {} requires", wheel.package.path)))
    }

    async fn metadata_bytes(&self, wheel: &Wheel) -> Result<Vec<u8>> {
        if self.stored(&wheel.package)?.is_none() {
            let mut beside = wheel.url.clone();
            beside.set_path(&format!("{}.metadata", wheel.url.path()));
            // Indexes answer in many ways for a file that they lack, and some with a page of their own.
            if let Ok(Some(bytes)) = self.net.document(&beside, "*/*").await
                && bytes.starts_with(b"Metadata-Version:")
            {
                return Ok(bytes);
            }
        }
        self.read_file(wheel, "METADATA").await?.ok_or_else(|| failed!("it has no METADATA"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_and_extras_decide_what_is_required() {
        let text = "Metadata-Version: 2.1\nProvides-Extra: all\nRequires-Dist: Any_One (>=1,\n <2)\n\
                    Requires-Dist: arm; platform_machine == 'aarch64'\nRequires-Dist: win; sys_platform == 'win32'\n\
                    Requires-Dist: old; python_version < '3.10'\nRequires-Dist: more; extra == 'all'\n\nRequires-Dist: prose";
        let metadata = Metadata::parse(text).unwrap();
        let names = |platform, minor, has_extras| {
            let extras = if has_extras { &metadata.extras[..] } else { &[] };
            crate::base::list(metadata.requires(platform, minor, extras).unwrap().iter().map(|one| &one.name))
        };
        assert_eq!(names(Platform::X86Linux, 12, false), "any-one");
        assert_eq!(names(Platform::ArmLinux, 9, false), "any-one, arm, old");
        assert_eq!(names(Platform::Windows, 12, true), "any-one, win, more");
    }
}
