//! Guesses a directory's libraries and targets, for `init` and `flake import`.

use std::path::Path;
use std::sync::Arc;

use crate::base::{Result, ui, unique};
use crate::inputs::{Walker, Workspace};
use crate::store::{Stamps, Store};

const CODE: [&str; 8] = [".cu", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cuh"];

/// The header that shows that a source uses a library.
const LIBRARIES: [(&str, &str); 8] = [
    ("cudnn.h", "cudnn"),
    ("cublas", "cublas"),
    ("cufft.h", "cufft"),
    ("curand", "curand"),
    ("cusparse.h", "cusparse"),
    ("cusolver", "cusolver"),
    ("nvrtc.h", "nvrtc"),
    ("nccl.h", "nccl"),
];

pub fn quoted<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", crate::base::list(items.into_iter().map(|item| toml::Value::from(item.as_ref()))))
}

fn has_main(text: &str) -> bool {
    text.match_indices("int main").any(|(at, word)| text[at + word.len()..].trim_start().starts_with('('))
}

fn plain(name: &str) -> String {
    let name: String = name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).collect();
    match name.trim_matches('-') {
        "" => "main".to_owned(),
        name => name.to_owned(),
    }
}

pub fn is_header(path: &str) -> bool {
    [".h", ".hpp", ".cuh"].iter().any(|end| path.ends_with(end))
}

/// The sources in a directory.
pub struct Survey {
    pub name: String,
    pub texts: Vec<(String, String)>,
}

impl Survey {
    pub fn new(store: &Arc<Store>, root: &Path) -> Result<Self> {
        let walker = Walker::new(Workspace::new(store.clone(), Arc::new(Stamps::load(store, root))));
        let is_code = |path: &str| path.ends_with('/') || CODE.iter().any(|end| path.ends_with(end));
        let found = walker.all(&walker.workspace.root(String::new(), root.to_owned(), Arc::default())?, &is_code)?;
        let odd_names = found.not_utf8.iter().map(|path| format!("{path:?} is not UTF-8"));
        for why in found.unreadable.into_iter().map(|(_, why)| why).chain(odd_names) {
            ui::warn(failed!("the manifest may lack some sources: {why}"));
        }
        let mut texts = Vec::new();
        for file in found.files {
            texts
                .push((file.path[1..].to_owned(), String::from_utf8_lossy(&fs_err::read(&file.on_disk)?).into_owned()));
        }
        Ok(Self { name: plain(&root.file_name().unwrap_or_default().to_string_lossy()), texts })
    }

    pub fn libraries(&self) -> Vec<&'static str> {
        let includes = |header: &str| {
            self.texts
                .iter()
                .flat_map(|(_, text)| text.lines())
                .any(|line| line.trim_start().starts_with("#include") && line.contains(header))
        };

        LIBRARIES.into_iter().filter(|(header, _)| includes(header)).map(|(_, library)| library).collect()
    }

    /// A program for each `main`, and a library of the rest.
    pub fn targets(&self) -> String {
        let (mut text, name, texts, libraries) = (String::new(), self.name.clone(), &self.texts, self.libraries());
        let folders =
            unique(texts.iter().filter_map(|(path, _)| path.find("include/").map(|at| &path[..at + "include".len()])));
        let (programs, shared): (Vec<_>, Vec<_>) =
            texts.iter().filter(|(path, _)| !is_header(path)).partition(|(_, text)| has_main(text));
        let mut target = |name: &str, kind: &str, sources: Vec<&String>, deps: &[&str]| {
            text += &format!("\n[targets.{name}]\nkind = \"{kind}\"\nsources = {}\n", quoted(sources));
            for (key, list) in
                [("include", folders.as_slice()), ("deps", deps)].into_iter().filter(|(_, list)| !list.is_empty())
            {
                text += &format!("{key} = {}\n", quoted(list));
            }
        };
        let shared: Vec<&String> = shared.into_iter().map(|(path, _)| path).collect();
        if let [(program, _)] = programs.as_slice() {
            target(&name, "executable", [vec![program], shared].concat(), &libraries);
            return text;
        }
        let library = if programs.is_empty() { name } else { format!("{name}-common") };
        let deps = if shared.is_empty() { libraries.clone() } else { vec![library.as_str()] };
        if !shared.is_empty() {
            target(&library, "static-library", shared, &libraries);
        }
        let paths: Vec<&str> = programs.iter().map(|(path, _)| path.as_str()).collect();
        for ((path, _), short) in programs.iter().zip(crate::plan::short_names(&paths)) {
            target(&plain(&short), "executable", vec![path], &deps);
        }
        text
    }
}
