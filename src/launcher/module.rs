//! The module id, which tells one object's device code from the others of a program.

use std::path::Path;

use super::call::Call;
use crate::plan::{module_id, stem_of};

/// They lie at the top of a build directory, or of an unpacked source distribution.
const BUILD_FILES: [&str; 3] = ["CMakeCache.txt", "build.ninja", "PKG-INFO"];

/// The working directory, from the top of its build or its checkout.
fn place<'a>(directory: &'a Path, base: Option<&'a Path>) -> &'a Path {
    let build = directory.ancestors().find(|top| BUILD_FILES.iter().any(|name| top.join(name).exists()));
    let checkout = || directory.ancestors().filter(|top| top.join(".git").exists()).last();
    build.or_else(checkout).or(base).and_then(|top| directory.strip_prefix(top).ok()).unwrap_or(directory)
}

/// It is the same in every checkout. Relocatable objects cannot be linked if theirs are equal, and a recursive make
/// compiles `util.cu` to `util.o` in several directories, so there the directory counts too.
pub fn identify(call: &Call, source: &str, output: &str, is_relocatable: bool) -> String {
    let mut identity = [source, output].map(|path| call.relative.of(path).trim_start_matches("./").to_owned()).to_vec();
    if is_relocatable {
        let base = call.surroundings.fetcher.settings.base_dir.as_deref();
        identity.push(place(&call.real_directory, base).display().to_string());
    }
    module_id(&stem_of(source), &identity.iter().map(String::as_str).collect::<Vec<_>>())
}
