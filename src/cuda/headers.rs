//! Reads the versions of installed toolkits and libraries from their files, without running anything.

use std::path::Path;

use crate::base::Version;

/// The value of a numeric `#define`.
fn defined(header: &str, name: &str) -> Option<u32> {
    header.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["#define", macro_name, value, ..] if macro_name == name => value.parse().ok(),
        _ => None,
    })
}

fn dotted(header: &str, names: [&str; 3]) -> Option<Version> {
    names
        .iter()
        .map(|name| Some(defined(header, name)?.to_string()))
        .collect::<Option<Vec<_>>>()?
        .join(".")
        .parse()
        .ok()
}

fn header(folder: &Path, name: &str) -> Option<String> {
    let targets = std::fs::read_dir(folder.join("targets")).into_iter().flatten().flatten().map(|entry| entry.path());
    let read = |home: std::path::PathBuf| {
        Some(String::from_utf8_lossy(&std::fs::read(home.join("include").join(name)).ok()?).into_owned())
    };
    [folder.to_owned()].into_iter().chain(targets).find_map(read)
}

/// The release of the toolkit in `folder`.
pub fn cuda_in(folder: &Path) -> Option<Version> {
    let stated = || {
        let json: serde_json::Value = serde_json::from_slice(&std::fs::read(folder.join("version.json")).ok()?).ok()?;
        Some(Version::leading(json["cuda"]["version"].as_str()?).first(3)).filter(|version| version.part(2) < 10)
    };
    let number = || defined(&header(folder, "cuda_runtime_api.h")?, "CUDART_VERSION");
    let compiled = || number().map(|number| Version::leading(&format!("{}.{}", number / 1000, number % 1000 / 10)));
    if folder.join("bin/nvcc").with_extension(std::env::consts::EXE_EXTENSION).is_file() {
        stated().or_else(compiled)
    } else {
        None
    }
}

pub fn cudnn_in(folder: &Path) -> Option<Version> {
    let text = header(folder, "cudnn_version.h").or_else(|| header(folder, "cudnn.h"))?;
    dotted(&text, ["CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"])
}

/// From the text of `cudnn_frontend_version.h`.
pub fn cudnn_frontend(text: &str) -> Option<Version> {
    dotted(text, ["CUDNN_FRONTEND_MAJOR_VERSION", "CUDNN_FRONTEND_MINOR_VERSION", "CUDNN_FRONTEND_PATCH_VERSION"])
}
