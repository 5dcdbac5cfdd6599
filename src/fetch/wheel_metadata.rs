//! What a wheel requires, read without downloading the wheel.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom};

use mailparse::MailHeaderMap;
use pep508_rs::{ExtraName, MarkerEnvironment, MarkerEnvironmentBuilder, Requirement};
use url::Url;

use super::Fetcher;
use super::wheels::Wheel;
use crate::base::{Digest, Platform, Result};
use crate::store::Shelf;

const BLOCK: u64 = 64 << 10;
/// The most that is downloaded, or unpacked, to learn what one wheel requires.
const MOST: u64 = 8 << 20;

pub struct Metadata {
    requires: Vec<Requirement>,
    extras: Vec<ExtraName>,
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
    pub fn requires(&self, platform: Platform, minor: u32, with_extras: bool) -> Result<Vec<&Requirement>> {
        let (version, is_windows) = (format!("3.{minor}"), platform == Platform::Windows);
        let environment = MarkerEnvironment::try_from(MarkerEnvironmentBuilder {
            implementation_name: "cpython",
            implementation_version: &version,
            os_name: if is_windows { "nt" } else { "posix" },
            platform_machine: if is_windows { "AMD64" } else { platform.machine() },
            platform_python_implementation: "CPython",
            platform_release: "",
            platform_system: if is_windows { "Windows" } else { "Linux" },
            platform_version: "",
            python_full_version: &version,
            python_version: &version,
            sys_platform: if is_windows { "win32" } else { "linux" },
        })?;
        let extras = if with_extras { &self.extras[..] } else { &[] };
        Ok(self.requires.iter().filter(|one| one.evaluate_markers(&environment, extras)).collect())
    }
}

/// A remote file, of which some blocks are here. Reading any other fails, and says which is wanted.
#[derive(Default)]
struct Blocks {
    size: u64,
    position: u64,
    known: HashMap<u64, Vec<u8>>,
    wanted: Option<u64>,
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.size {
            return Ok(0);
        }
        let start = self.position / BLOCK * BLOCK;
        let Some(block) = self.known.get(&start) else {
            self.wanted.get_or_insert(start);
            return Err(io::Error::other("this block is not here yet"));
        };
        let count = block.get((self.position - start) as usize..).unwrap_or_default().read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Blocks {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

fn is_metadata(path: &str) -> bool {
    path.strip_suffix(".dist-info/METADATA").is_some_and(|directory| !directory.contains('/'))
}

fn from_zip(wheel: impl Read + Seek) -> Result<String> {
    let mut archive = zip::ZipArchive::new(wheel)?;
    let is_it =
        |index: &usize| archive.name_for_index(*index).is_some_and(|name| name.is_ok_and(|one| is_metadata(&one)));
    let index = (0..archive.len()).find(is_it).ok_or_else(|| failed!("it has no METADATA"))?;
    Ok(io::read_to_string(archive.by_index(index)?.take(MOST))?)
}

impl Fetcher {
    /// `None` for a large wheel whose index gives neither its metadata nor parts of it.
    pub async fn wheel_metadata(&self, wheel: &Wheel) -> Result<Option<Metadata>> {
        let read = async {
            let copy = self.store.path(Shelf::Index, Digest::of(format!("METADATA {}", wheel.package.sha256)));
            if let Some(text) = self.store.load::<String>(&copy)? {
                return Metadata::parse(&text).map(Some);
            }
            let Some(text) = self.metadata_text(wheel).await? else { return Ok(None) };
            let metadata = Metadata::parse(&text)?;
            self.store.save(&copy, &text).map(|()| Some(metadata))
        };
        read.await.map_err(|error| error.context(format!("cannot read what {} requires", wheel.package.path)))
    }

    async fn metadata_text(&self, wheel: &Wheel) -> Result<Option<String>> {
        if self.store.tree(wheel.package.sha256)?.is_none() {
            let mut beside = wheel.url.clone();
            beside.set_path(&format!("{}.metadata", wheel.url.path()));
            // Indexes answer in many ways for a file that they lack, and some with a page of their own.
            if let Ok(Some(bytes)) = self.net.document(&beside, "*/*").await
                && bytes.starts_with(b"Metadata-Version:")
            {
                return Ok(Some(String::from_utf8_lossy(&bytes).into_owned()));
            }
            let size = if wheel.package.size > 0 { wheel.package.size } else { self.net.size(&wheel.url).await };
            if size > MOST {
                return self.by_ranges(&wheel.url, size).await;
            }
        }
        let root = self.unpacked(&wheel.package).await?;
        let path = self.store.listing(&root)?.into_keys().find(|path| is_metadata(path.as_str()));
        Ok(Some(fs_err::read_to_string(root.join(path.ok_or_else(|| failed!("it has no METADATA"))?))?))
    }

    async fn by_ranges(&self, url: &Url, size: u64) -> Result<Option<String>> {
        let mut blocks = Blocks { size, ..Blocks::default() };
        for _ in 0..MOST / BLOCK {
            let text = from_zip(&mut blocks);
            let Some(start) = blocks.wanted.take() else { return text.map(Some) };
            let Some(block) = self.net.part(url, start..size.min(start + BLOCK)).await? else { break };
            blocks.known.insert(start, block);
        }
        Ok(None)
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
        let names = |platform, minor, extras| {
            crate::base::list(metadata.requires(platform, minor, extras).unwrap().iter().map(|one| &one.name))
        };
        assert_eq!(names(Platform::X86Linux, 12, false), "any-one");
        assert_eq!(names(Platform::ArmLinux, 9, false), "any-one, arm, old");
        assert_eq!(names(Platform::Windows, 12, true), "any-one, win, more");
    }
}
