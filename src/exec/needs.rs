//! What a planner says of a step, so that a cluster need not be sent whole toolchains.

/// What a step takes from its mounts, besides the files that its arguments name and the libraries of its `-l` flags.
#[derive(Clone, Debug, Default)]
pub enum Needs {
    #[default]
    Nothing,
    /// A directory stands for the files in it.
    Files(Vec<String>),
    /// It tests which directories exist, and has this gcc preprocess an empty file.
    Survey { gcc: String, files: Vec<String> },
    /// Its program is gcc, and its generated inputs include these headers.
    Compile(&'static [&'static str]),
    /// Its program is gcc, which adds these libraries by itself.
    Link(Vec<&'static str>),
}
