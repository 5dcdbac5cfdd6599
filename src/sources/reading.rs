//! How a step comes to read the user's files.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::file::SourceFile;
use super::view::View;
use crate::compiler::gcc::{GCC, as_header};
use crate::includes::names_in_flag;
use crate::store::Reads;

/// What the user's flags make a tool consult beyond what its depfiles list, and write beyond its output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlagUse {
    /// The flags as the tools get them, with the response files read.
    pub words: Vec<String>,
    /// Every file under its `prefixes` counts as read.
    pub reads: Reads,
    /// The headers of `-include` and `-imacros`.
    pub forced_includes: BTreeSet<String>,
    /// A flag that names a path outside the step's root.
    pub outside: Option<String>,
    /// A flag asks about this machine's processor.
    pub is_native: bool,
    /// A flag is known to make a file beside the output.
    pub writes_files: bool,
    /// The output records its own path, by which a debugger or the program finds such a file.
    pub records_output_path: bool,
    /// A flag asks for a file that only nvcc itself writes, and none of its phases.
    pub needs_whole_nvcc: bool,
}

impl FlagUse {
    pub fn names_files(&self) -> bool {
        !self.reads.files.is_empty() || !self.reads.prefixes.is_empty() || !self.forced_includes.is_empty()
    }
}

#[derive(Clone)]
pub struct Reading {
    pub view: Arc<View>,
    /// The file that it starts from.
    pub source: Option<SourceFile>,
    /// What it asks for whatever that file holds.
    pub(super) asked: Reads,
    pub(super) forced_includes: Vec<String>,
    /// Its `-D` flags, as the lines of a header.
    pub(super) defines: String,
}

impl Reading {
    pub fn new(view: Arc<View>, source: Option<SourceFile>, flags: &FlagUse, argv: &[String]) -> Self {
        let mut asked = flags.reads.clone();
        asked.names.extend(flags.forced_includes.iter().cloned());
        for argument in argv {
            names_in_flag(argument, &mut asked);
        }
        let defines = as_header(GCC.parse(argv.iter().chain(&flags.words)).values("-D"));
        Self { view, source, asked, forced_includes: flags.forced_includes.iter().cloned().collect(), defines }
    }

    /// For a tool whose depfiles cannot be relied on.
    pub fn of_everything(mut self) -> Self {
        self.asked.prefixes.insert(String::new());
        self
    }

    pub fn is_of_everything(&self) -> bool {
        self.asked.prefixes.contains("")
    }
}
