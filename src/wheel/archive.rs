//! A wheel as a set of files, and as a zip archive whose bytes depend on nothing else.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use mailparse::MailHeaderMap;
use zip::write::SimpleFileOptions;

use crate::base::{RelPath, Result, Sha256, files};

#[derive(Clone)]
pub enum Content {
    File(PathBuf),
    Bytes(Vec<u8>),
}

#[derive(Clone)]
pub struct Member {
    pub content: Content,
    pub is_executable: bool,
}

pub struct Wheel {
    /// As in a wheel's file name.
    pub name: String,
    pub version: pep440_rs::Version,
    /// For Python, its ABI and the platform.
    pub tags: [String; 3],
    /// The text of `METADATA`.
    pub metadata: String,
    /// By their paths. `DIST_INFO` and `DATA` stand for the two directories whose names hold the version.
    pub members: BTreeMap<String, Member>,
}

pub const DIST_INFO: &str = ".dist-info/";
pub const DATA: &str = ".data/";

impl Member {
    pub fn of_file(path: &Path) -> Result<Self> {
        Ok(Self {
            is_executable: files::is_executable(&fs_err::metadata(path)?),
            content: Content::File(path.to_owned()),
        })
    }

    pub fn of_text(text: String) -> Self {
        Self { content: Content::Bytes(text.into_bytes()), is_executable: false }
    }

    pub fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        Ok(match &self.content {
            Content::File(path) => fs_err::read(path)?.into(),
            Content::Bytes(bytes) => bytes.into(),
        })
    }
}

/// A project's name as the files of its distributions spell it.
pub fn file_name_of(project: &pep508_rs::PackageName) -> String {
    project.as_ref().replace('-', "_")
}

impl Wheel {
    /// Unpacks what a back end wrote into `directory`.
    pub fn read(path: &Path, directory: &Path) -> Result<Self> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let [.., python, abi, platform] = stem.split('-').collect::<Vec<_>>()[..] else {
            return Err(failed!("{stem}.whl is not the name of a wheel"));
        };
        let (mut archive, mut members) = (zip::ZipArchive::new(fs_err::File::open(path)?)?, BTreeMap::new());
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            if entry.is_dir() {
                continue;
            }
            let (name, copy) = (entry.name()?.parse::<RelPath>()?.to_string(), directory.join(index.to_string()));
            std::io::copy(&mut entry, &mut fs_err::File::create(&copy)?)?;
            let (top, rest) = name.split_at(name.find('/').map_or(0, |at| at + 1));
            let key = [DIST_INFO, DATA].into_iter().find(|end| top.ends_with(end) && top.contains('-')).unwrap_or(top);
            let is_executable = entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
            members.insert(format!("{key}{rest}"), Member { content: Content::File(copy), is_executable });
        }
        let metadata =
            members.remove(&format!("{DIST_INFO}METADATA")).ok_or_else(|| failed!("{stem}.whl has no METADATA"))?;
        let metadata = String::from_utf8_lossy(&metadata.bytes()?).into_owned();
        let (headers, _) = mailparse::parse_headers(metadata.as_bytes())?;
        let field = |name: &str| headers.get_first_value(name).ok_or_else(|| failed!("{stem}.whl has no {name}"));
        let (name, version) = (file_name_of(&field("Name")?.parse()?), field("Version")?.parse()?);
        Ok(Self { name, version, tags: [python, abi, platform].map(str::to_owned), metadata, members })
    }

    pub fn file_name(&self) -> String {
        format!("{}-{}-{}.whl", self.name, self.version, self.tags.join("-"))
    }

    /// Those of its `Requires-Dist` lines that can be read.
    pub fn requirements(&self) -> Result<Vec<pep508_rs::Requirement>> {
        let lines = mailparse::parse_headers(self.metadata.as_bytes())?.0.get_all_values("Requires-Dist");
        Ok(lines.iter().filter_map(|line| line.parse().ok()).collect())
    }

    /// `METADATA`, with today's version and these further requirements.
    fn metadata_text(&self, requires: &[String]) -> String {
        let old = self.metadata.split_inclusive('\n').find(|line| line.starts_with("Version:")).unwrap_or_default();
        let added: String = requires.iter().map(|one| format!("Requires-Dist: {one}\n")).collect();
        self.metadata.replacen(&format!("\n{old}"), &format!("\nVersion: {}\n{added}", self.version), 1)
    }

    fn wheel_text(&self) -> String {
        let [pythons, abis, platforms] = self.tags.each_ref().map(|set| set.split('.'));
        let mut text =
            format!("Wheel-Version: 1.0\nGenerator: cudabuild\nRoot-Is-Purelib: {}\n", self.tags[2] == "any");
        for python in pythons {
            for abi in abis.clone() {
                text.extend(platforms.clone().map(|platform| format!("Tag: {python}-{abi}-{platform}\n")));
            }
        }
        text
    }

    /// `check` sees each file. If it fails, nothing is written.
    pub fn write(mut self, path: &Path, requires: &[String], check: impl Fn(&str, &[u8]) -> Result<()>) -> Result<()> {
        let stem = format!("{}-{}", self.name, self.version);
        for (name, text) in [("METADATA", self.metadata_text(requires)), ("WHEEL", self.wheel_text())] {
            self.members.insert(format!("{DIST_INFO}{name}"), Member::of_text(text));
        }
        self.members.remove(&format!("{DIST_INFO}RECORD"));
        let mut members = Vec::from_iter(self.members);
        members.sort_by_key(|(name, _)| name.starts_with(DIST_INFO));

        let cannot_write = |error| failed!("cannot write {}: {error}", path.display());
        let mut draft = files::Draft::at_known_name(path).map_err(cannot_write)?;
        let (mut archive, mut record) = (zip::ZipWriter::new(&mut draft.file), csv::Writer::from_writer(Vec::new()));
        let mut add = |name: &str, bytes: &[u8], is_executable: bool| -> Result<()> {
            let options = SimpleFileOptions::DEFAULT.unix_permissions(if is_executable { 0o755 } else { 0o644 });
            archive.start_file(name, options.large_file(bytes.len() >= 1 << 31))?;
            archive.write_all(bytes).map_err(cannot_write)
        };
        for (name, member) in members {
            let name =
                if name.starts_with(DIST_INFO) || name.starts_with(DATA) { format!("{stem}{name}") } else { name };
            let bytes = member.bytes()?;
            check(&name, &bytes)?;
            add(&name, &bytes, member.is_executable)?;
            let hash = format!("sha256={}", URL_SAFE_NO_PAD.encode(Sha256::of(&bytes).0));
            record.write_record([name, hash, bytes.len().to_string()])?;
        }
        let own = format!("{stem}{DIST_INFO}RECORD");
        record.write_record([&own, "", ""])?;
        add(&own, &record.into_inner()?, false)?;
        archive.finish()?;
        draft.commit().map_err(cannot_write)
    }
}
