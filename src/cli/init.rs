use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;

use super::Context;
use crate::base::{Result, files, ui, unique};
use crate::config::{MANIFEST, Project};
use crate::exec::Workspace;
use crate::store::Stamps;

const STARTER: &str = include_str!("../../examples/saxpy/main.cu");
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

#[derive(Args)]
#[command(after_help = "Example:\n  cudabuild init --capabilities 8.6")]
pub struct Init {}

fn quoted<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", crate::base::list(items.into_iter().map(|item| toml::Value::from(item.as_ref()))))
}

fn has_main(text: &str) -> bool {
    text.match_indices("int main").any(|(at, word)| text[at + word.len()..].trim_start().starts_with('('))
}

fn plain(name: &str) -> String {
    let name: String = name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).collect();
    Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("main").to_owned()
}

/// The working folder, unless it has a manifest.
pub fn new_project() -> Result<PathBuf> {
    let root = std::env::current_dir()?;
    if root.join(MANIFEST).exists() {
        return Err(invalid!("{MANIFEST} already exists").help("edit it, or remove it to start again"));
    }
    Ok(root)
}

impl Init {
    pub fn run(self, context: &Context) -> Result<()> {
        let root = new_project()?;
        Project::empty()?.configure(&context.selection())?;
        let mut found = Found::scan(context, &root)?;
        if found.texts.iter().all(|(path, _)| is_header(path)) {
            files::replace(&root.join("main.cu"), STARTER.as_bytes())?;
            ui::status("Wrote", "main.cu");
            found.texts.push(("main.cu".to_owned(), STARTER.to_owned()));
        }
        files::replace(&root.join(MANIFEST), (settings(context, &found) + &found.targets()).as_bytes())?;
        ui::status("Wrote", MANIFEST);
        if !root.join(".gitignore").exists() {
            files::replace(&root.join(".gitignore"), b"/result\n/result-*\n/compile_commands.json\n")?;
        }
        if context.global.json {
            ui::json(&serde_json::json!({ "manifest": root.join(MANIFEST) }))?;
        }
        Ok(())
    }
}

fn is_header(path: &str) -> bool {
    [".h", ".hpp", ".cuh"].iter().any(|end| path.ends_with(end))
}

fn settings(context: &Context, found: &Found) -> String {
    let mut text = format!("[project]\nname = \"{}\"\n\n[cuda]\n", found.name);
    if let Some(installed) = crate::inspect::Machine::toolkits().first() {
        // conda-forge, the default source, starts at CUDA 12.
        let off = if installed.version.major() < 12 { "# " } else { "" };
        text += &format!(
            "# The version that was installed here. Without this line, the newest that fits is locked.\n{off}version = \"{}\"\n",
            installed.version.first(2)
        );
    }
    text += &match &context.global.capabilities {
        Some(list) => {
            format!("capabilities = {}\n", quoted(list.split([',', ';', ' ']).filter(|word| !word.is_empty())))
        }
        None => {
            "# Name your GPUs to build much faster; the default is every current one.\n# capabilities = [\"8.6\"]\n"
                .to_owned()
        }
    };
    let libraries = found.libraries();
    if !libraries.is_empty() {
        text += &format!(
            "\n[libraries]\n{}",
            libraries.iter().map(|library| format!("{library} = \"*\"\n")).collect::<String>()
        );
    }
    text
}

/// The sources in a folder.
pub struct Found {
    pub name: String,
    texts: Vec<(String, String)>,
}

impl Found {
    pub fn scan(context: &Context, root: &Path) -> Result<Self> {
        let workspace = Workspace::new(Arc::new(Stamps::load(&context.fetcher()?.store, root)));
        let mut texts = Vec::new();
        for file in workspace.folder("", root)?.iter() {
            if [".cu", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cuh"].iter().any(|end| file.path.ends_with(end)) {
                let text = String::from_utf8_lossy(&fs_err::read(&file.on_disk)?).into_owned();
                texts.push((file.path[1..].to_owned(), text));
            }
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
