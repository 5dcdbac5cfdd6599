//! The import rules of `src/`: directories form layers, and files form no cycle.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::Visit;

use crate::support::*;

/// Each directory of `src/` may import only from those before it.
const LAYERS: &[&str] = &[
    "base",
    "cuda",
    "config",
    "inspect",
    "compiler",
    "store",
    "remote",
    "cache",
    "fetch",
    "toolchain",
    "lock",
    "schedule",
    "includes",
    "sources",
    "exec",
    "project",
    "plan",
    "compile",
    "realize",
    "launcher",
    "develop",
    "wheel",
    "bundle",
    "init",
    "nix",
    "cli",
];

/// The segments of a Rust path. A module's path starts below `crate`.
type Segments = Vec<String>;

/// A path that a file mentions.
struct Mention {
    file: String,
    /// The module that it appears in, which may be an inline one.
    module: Segments,
    path: Segments,
    is_reexport: bool,
}

#[derive(Default)]
struct Sources {
    /// The file of each module.
    modules: BTreeMap<Segments, String>,
    /// For each module, the names that its `use` items bring in, and their paths.
    aliases: BTreeMap<Segments, BTreeMap<String, Segments>>,
    mentions: Vec<Mention>,
}

struct Reader<'a> {
    sources: &'a mut Sources,
    file: &'a str,
    module: Segments,
}

fn joined(path: &[String], name: impl ToString) -> Segments {
    [path, &[name.to_string()]].concat()
}

impl Reader<'_> {
    fn mention(&mut self, path: Segments, is_reexport: bool) {
        let mention = Mention { file: self.file.to_owned(), module: self.module.clone(), path, is_reexport };
        self.sources.mentions.push(mention);
    }

    fn read_use(&mut self, start: &[String], tree: &syn::UseTree, is_reexport: bool) {
        let (path, name) = match tree {
            syn::UseTree::Path(path) => return self.read_use(&joined(start, &path.ident), &path.tree, is_reexport),
            syn::UseTree::Glob(_) => return self.mention(start.to_vec(), is_reexport),
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.read_use(start, item, is_reexport);
                }
                return;
            }
            syn::UseTree::Name(name) if name.ident == "self" => (start.to_vec(), start.last().unwrap().clone()),
            syn::UseTree::Name(name) => (joined(start, &name.ident), name.ident.to_string()),
            syn::UseTree::Rename(name) => (joined(start, &name.ident), name.rename.to_string()),
        };
        self.sources.aliases.entry(self.module.clone()).or_default().insert(name, path.clone());
        self.mention(path, is_reexport);
    }

    /// syn does not parse the arguments of macros and attributes, so their paths are found as `a::b` in the tokens.
    fn read_tokens(&mut self, tokens: TokenStream) {
        let mut paths: Vec<Segments> = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match &token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) => match paths.last_mut() {
                    Some(path) if colons == 2 => path.push(name.to_string()),
                    _ => paths.push(vec![name.to_string()]),
                },
                TokenTree::Group(group) => self.read_tokens(group.stream()),
                _ => paths.push(Vec::new()),
            }
            colons = 0;
        }
        for path in paths.into_iter().filter(|path| path.len() > 1) {
            self.mention(path, false);
        }
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.content.is_some() {
            self.module.push(item.ident.to_string());
            self.sources.modules.insert(self.module.clone(), self.file.to_owned());
            syn::visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.read_use(&[], &item.tree, !matches!(item.vis, syn::Visibility::Inherited));
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.mention(path.segments.iter().map(|segment| segment.ident.to_string()).collect(), false);
        }
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.read_tokens(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.read_tokens(list.tokens.clone());
    }
}

impl Sources {
    fn of_repository() -> Self {
        let root = repository().join("src");
        let mut sources = Self::default();
        for entry in walkdir::WalkDir::new(&root) {
            let path = entry.unwrap().into_path();
            let file = path.strip_prefix(&root).unwrap().to_str().unwrap();
            if file.ends_with(".rs") && file != "main.rs" {
                sources.add(file, &std::fs::read_to_string(&path).unwrap());
            }
        }
        sources
    }

    /// `file` is relative to `src/`.
    fn add(&mut self, file: &str, text: &str) {
        let name = file.trim_end_matches(".rs").trim_end_matches("/mod");
        let module: Segments = if name == "lib" { Vec::new() } else { name.split('/').map(str::to_owned).collect() };
        self.modules.insert(module.clone(), file.to_owned());
        let syntax = syn::parse_file(text).unwrap_or_else(|error| panic!("{file}: {error}"));
        Reader { sources: self, file, module }.visit_file(&syntax);
    }

    /// The module that defines what `path` means in `from`, following `use` items. `None` for another crate's
    /// names, and for `from`'s own.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let mut module = from.to_vec();
        for (at, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => module.clear(),
                "self" => {}
                "super" => drop(module.pop()),
                _ if self.modules.contains_key(&joined(&module, name)) => module.push(name.clone()),
                _ => {
                    return match self.aliases.get(&module).and_then(|aliases| aliases.get(name)) {
                        // `use a::a;` must not be followed for ever.
                        Some(alias) if alias[0] == *name => None,
                        Some(alias) => self.resolve(&module, &[alias, &path[at + 1..]].concat()),
                        None if at == 0 => None,
                        None => Some(module),
                    };
                }
            }
        }
        Some(module)
    }

    /// Each mention of something in another file, with that file.
    fn references(&self) -> impl Iterator<Item = (&Mention, &str)> {
        self.mentions.iter().filter_map(|mention| {
            let file = &self.modules[&self.resolve(&mention.module, &mention.path)?];
            (*file != mention.file).then_some((mention, file.as_str()))
        })
    }

    fn upward_imports(&self) -> Vec<String> {
        // The files directly in `src/` are above every layer.
        let layer = |file: &str| match file.split_once('/') {
            Some((directory, _)) => LAYERS.iter().position(|layer| *layer == directory),
            None => Some(LAYERS.len()),
        };
        let mut found = BTreeSet::new();
        for file in self.modules.values().filter(|file| layer(file).is_none()) {
            found.insert(format!("{file} is in no layer"));
        }
        for (mention, file) in self.references() {
            if layer(file) > layer(&mention.file) {
                found.insert(format!("{} imports {file}", mention.file));
            }
        }
        found.into_iter().collect()
    }

    /// For each group of files that reach each other, the imports within it.
    fn cycles(&self) -> Vec<String> {
        let imports = self.references().filter(|(mention, _)| !mention.is_reexport);
        let imports: BTreeSet<(&str, &str)> = imports.map(|(mention, file)| (mention.file.as_str(), file)).collect();
        let within = |group: &Vec<&str>| {
            let inner = imports.iter().filter(|(from, to)| group.contains(from) && group.contains(to));
            Vec::from_iter(inner.map(|(from, to)| format!("{from} -> {to}"))).join(", ")
        };
        let groups = tarjan_scc(&DiGraphMap::<_, ()>::from_edges(imports.iter().copied()));
        groups.iter().filter(|group| group.len() > 1).map(within).collect()
    }
}

#[test]
fn imports_point_one_way() {
    let found = Sources::of_repository().upward_imports();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn files_form_no_cycle() {
    let found = Sources::of_repository().cycles();
    assert!(found.is_empty(), "{found:#?}");
}

/// Two layers, in which `base/a.rs` has the given text and `base/b.rs` imports it.
fn sample(text: &str) -> Sources {
    let mut sources = Sources::default();
    sources.add("lib.rs", "mod base; mod cli;");
    sources.add("base/mod.rs", "mod a; mod b; pub use a::A; pub use b::B as Renamed; pub fn helper() {}");
    sources.add("base/a.rs", text);
    sources.add("base/b.rs", "use super::{A, helper}; pub struct B;");
    sources.add("cli/mod.rs", "use crate::base::A; pub struct C;");
    sources
}

#[test]
fn every_form_of_import_is_seen() {
    for text in [
        "use crate::{base::helper, cli::C};",
        "use super::super::cli::*;",
        "pub use crate::cli::C;",
        "fn f(_: Vec<crate::cli::C>) {}",
        "fn f() { println!(\"{}\", (crate::cli::C)); }",
        "mod tests { use super::super::super::cli; }",
    ] {
        assert_eq!(sample(text).upward_imports(), ["base/a.rs imports cli/mod.rs"], "{text}");
    }
    for text in ["use super::Renamed;", "use crate::base::{self}; type T = base::Renamed;", "use super::b;"] {
        assert_eq!(sample(text).cycles(), ["base/a.rs -> base/b.rs, base/b.rs -> base/a.rs"], "{text}");
    }
    let clean = sample("use super::helper; use std::cli; pub use super::b::B; // crate::cli::C");
    assert!(clean.upward_imports().is_empty() && clean.cycles().is_empty());
}

#[test]
fn a_cycle_of_any_length_is_found_and_a_diamond_is_none() {
    let cycles = |imports: &[(&str, &str)]| {
        let mut sources = Sources::default();
        sources.add("lib.rs", "");
        for (name, others) in imports {
            sources.add(&format!("{name}.rs"), &format!("use crate::{{{others}}};"));
        }
        sources.cycles()
    };
    assert_eq!(
        cycles(&[("above", "a"), ("a", "b"), ("b", "c"), ("c", "d, below"), ("d", "a"), ("below", "")]),
        ["a.rs -> b.rs, b.rs -> c.rs, c.rs -> d.rs, d.rs -> a.rs"]
    );
    assert_eq!(cycles(&[("a", "b"), ("b", "c"), ("c", "a, x"), ("x", "y"), ("y", "x")]).len(), 2);
    assert_eq!(cycles(&[("a", "b, c"), ("b", "d"), ("c", "d"), ("d", "")]), [""; 0]);
}
