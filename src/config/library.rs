//! One entry of `[libraries]`, and what the tables add to it.

use super::{Config, Library, Source, Subject, TORCH};
use crate::base::secrets::has_credential;
use crate::base::tree::Node;
use crate::base::{Result, Spanned};
use crate::cuda::{KnownLibrary, Tables};

/// Where one of NVIDIA's libraries comes from if its entry does not say: from the toolkit's source, if that can have it.
fn usual_source(known: &KnownLibrary, toolkit: &Spanned<Source>) -> Spanned<Source> {
    if known.conda.is_none() && known.product.is_none() {
        Spanned::by_default(Source::Pypi)
    } else if toolkit.value == Source::Pypi && known.pypi.is_none() {
        Spanned::default()
    } else {
        toolkit.clone()
    }
}

fn index_address(index: &Spanned<String>, source: &Source) -> Result<String> {
    if *source != Source::Pypi {
        return Err(invalid!("only a wheel has an `index`")
            .at(&index.origin, "")
            .help("remove `index`, or the other source"));
    }
    match url::Url::parse(index) {
        // The line is not quoted, as it holds the secret.
        Ok(url) if has_credential(&url) => {
            Err(invalid!("{}: the lock would record the password in this `index`", index.origin)
                .help("give it under [credentials] in your cudabuild configuration"))
        }
        Ok(url) if ["https", "http", "file"].contains(&url.scheme()) => {
            Ok(url.as_str().trim_end_matches('/').to_owned())
        }
        _ => Err(invalid!("this is not a URL")
            .at(&index.origin, "")
            .help("write what you would give to pip's --index-url")),
    }
}

impl Library {
    /// One that only another library needs.
    pub fn from_source(source: Spanned<Source>) -> Self {
        Self { source, ..Self::default() }
    }

    pub(super) fn read(node: &Node, toolkit: &Spanned<Source>, tables: &Tables) -> Result<Self> {
        node.keys(&["version", "source", "index", "path", "package", "static", "include", "link"])?;
        let package = node.string_at("package")?;
        let known = tables.libraries.get(&*node.key).filter(|known| !known.was_unknown || package.is_none());
        let is_static = node.flag_at("static")?.unwrap_or(false);
        let nvidias = known.filter(|known| known.is_nvidias() && package.is_none());
        let index = node.text_at("index")?;
        let source = match (node.text_at("path")?, node.get("source")) {
            (Some(path), None) => Spanned::new(Source::Path(path.value), &path.origin),
            (Some(path), Some(source)) => {
                let error = invalid!("`{}` has both a path and a source", *node.key);
                return Err(error.at(&path.origin, "").at(&source.origin, "").help("keep one of them"));
            }
            (None, Some(source)) => Source::read(source)?,
            (None, None) if package.is_none() && (index.is_some() || *node.key == "torch") => {
                Spanned::by_default(Source::Pypi)
            }
            (None, None) => nvidias.map(|known| usual_source(known, toolkit)).unwrap_or_default(),
        };
        let link = match (node.get("link"), known) {
            (Some(link), _) => link.texts()?.into_iter().map(|name| name.value).collect(),
            (None, Some(known)) if is_static && !known.link_static.is_empty() => known.link_static.clone(),
            (None, Some(known)) if is_static => known.link.iter().map(|name| format!("{name}_static")).collect(),
            (None, Some(known)) => known.link.clone(),
            (None, None) => Vec::new(),
        };
        let is_placed = ["path", "source", "package", "index"].iter().any(|key| node.get(key).is_some());
        let has_wheel = nvidias.is_some_and(|known| known.pypi.is_some());
        Ok(Self {
            source_without_torch: (has_wheel && !is_placed && !is_static).then(|| source.clone()),
            index: index.map(|index| index_address(&index, &source)).transpose()?,
            origin: node.key.origin.clone(),
            version: node.set_at("version")?.unwrap_or_default(),
            include: node.values_at::<crate::base::RelPath>("include")?.iter().map(ToString::to_string).collect(),
            source,
            package,
            is_static,
            link,
            states_link: node.get("link").is_some(),
        })
    }
}

impl Config {
    /// Gives each library that names no source the meaning that the lock has for it. A name that is locked from
    /// conda-forge stays so, though it has since gained another meaning. Otherwise what comes with nvcc needs no entry.
    pub fn settle_libraries(&mut self, is_locked_from_conda: impl Fn(&str) -> bool) {
        let mut in_toolkit = Vec::new();
        for (name, library) in &mut self.libraries {
            let known = self.tables.libraries.get(name).filter(|known| known.was_unknown && known.conda.is_none());
            let is_unstated =
                library.source.origin.place().is_none() && library.index.is_none() && library.package.is_none();
            if !is_unstated || known.is_none() && name != TORCH {
                continue;
            }
            if is_locked_from_conda(name) {
                (library.source, library.source_without_torch) = Default::default();
                if !library.states_link {
                    library.link.clear();
                }
            } else if known.is_some_and(|known| known.comes_with_nvcc) {
                in_toolkit.push(name.clone());
            }
        }
        for name in in_toolkit {
            let subject = Subject::Library(name.clone());
            if self.ranges(&subject).all(|range| range.is_any()) {
                self.libraries.remove(&name);
                self.input_ranges.retain(|one| one.subject != subject);
            }
        }
        self.follow_torch();
    }
}
