//! The module id, which tells one object's device code and anonymous namespaces from the others of a program.

use std::path::Path;

use serde::Serialize;

use super::call::Call;
use crate::compiler::text::Distinction;
use crate::plan::{module_id, stem_of};

/// They lie at the top of a build directory, of an unpacked source distribution, or of a checkout.
const TOPS: [&str; 4] = ["CMakeCache.txt", "build.ninja", "PKG-INFO", ".git"];

/// What is known of it before the source is read. It is the same in every checkout.
#[derive(Clone, Serialize)]
pub struct Module {
    source: String,
    output: String,
    /// The working directory, from the top of its build. A recursive make compiles `util.cu` to `util.o` in several.
    place: Option<String>,
}

impl Module {
    pub fn new(call: &Call, source: &str, output: &str) -> Self {
        let [source, output] = [source, output].map(|path| call.relative.of(path).trim_start_matches("./").to_owned());
        let directory = &call.real_directory;
        let is_top = |top: &&Path| {
            call.builders_folder.as_deref() == Some(top) || TOPS.iter().any(|name| top.join(name).exists())
        };
        let top = directory.ancestors().find(is_top);
        let base = || call.surroundings.fetcher.settings.base_dir.as_deref()?.canonicalize().ok();
        let top = top.map(Path::to_owned).or_else(base);
        let place = top.and_then(|top| Some(directory.strip_prefix(top).ok()?.display().to_string()));
        Self { source, output, place }
    }

    /// The id, and whether it holds the whole of `directory`, as nothing else tells two copies of the source apart.
    pub fn id(&self, preprocessed: &[u8], directory: &str) -> (String, bool) {
        let distinction = Distinction::of(preprocessed);
        let is_tied = self.place.is_none() && matches!(distinction, Distinction::Content(_));
        let place = self.place.as_deref().unwrap_or(if is_tied { directory } else { "" });
        (module_id(&stem_of(&self.source), &[&self.source, &self.output, place], &distinction), is_tied)
    }
}
