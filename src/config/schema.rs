//! The manifest's shape, for editors. Nothing is read into these types, as the reader keeps each value's line.
#![allow(dead_code)]

use std::collections::BTreeMap;

use schemars::JsonSchema;

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, title = "cudabuild.toml, or an overlay")]
pub struct Manifest {
    project: Option<Project>,
    cuda: Option<Cuda>,
    host: Option<Host>,
    libraries: Option<BTreeMap<String, Either<Text, LibraryTable>>>,
    /// Versions of conda-forge programs.
    tools: Option<BTreeMap<String, Text>>,
    inputs: Option<BTreeMap<String, Input>>,
    targets: Option<BTreeMap<String, Target>>,
    /// Named stacks of overlays.
    variants: Option<BTreeMap<String, Either<List, Variant>>>,
    /// Rows that add to or correct the built-in compatibility tables.
    tables: Option<BTreeMap<String, serde_json::Value>>,
    caches: Option<Vec<Cache>>,
    wheel: Option<Wheel>,
    /// Variables for `develop`, tasks and a wheel's back end. false takes one out.
    env: Option<BTreeMap<String, Either<Text, bool>>>,
    /// Commands for `cudabuild task`.
    tasks: Option<BTreeMap<String, Either<List, Task>>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Task {
    /// A shell script, or a program and its arguments.
    run: Option<List>,
    /// The tasks that run first.
    after: Option<List>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct Wheel {
    /// Files of the wheel that may lack code for some of the capabilities: parts of their paths, or globs.
    allow_missing: Option<List>,
    /// What the build back end gets, as from pip's --config-settings.
    config_settings: Option<BTreeMap<String, Either<List, bool>>>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum Either<A, B> {
    First(A),
    Second(B),
}

type Text = Either<String, f64>;
type Items = Either<Text, Vec<Text>>;
type List = Either<Items, Edit>;
type Defines = BTreeMap<String, Either<Text, bool>>;
type SourceValue = Either<Registry, Directory>;

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Edit {
    add: Option<Items>,
    remove: Option<Items>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "kebab-case")]
enum Registry {
    CondaForge,
    Nvidia,
    Pypi,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Directory {
    path: String,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "kebab-case")]
enum Compress {
    Size,
    Speed,
    Balance,
    None,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "kebab-case")]
enum Runtime {
    Static,
    Shared,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct Project {
    /// Keeps CUDA symbol names unique across projects.
    name: Option<String>,
    /// x86_64-linux, aarch64-linux, ppc64le-linux, x86_64-windows
    platforms: Option<List>,
    /// Overlays that are always applied, in order.
    overlays: Option<List>,
    /// Ignore packages published after this date.
    exclude_newer: Option<serde_json::Value>,
    /// The versions of cudabuild that may read this project, as in ">=0.1".
    requires_cudabuild: Option<Text>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct Cuda {
    /// The CUDA version, as in "12.9" or ">=12.4,<13".
    version: Option<Text>,
    /// Compute capabilities, as in "8.6", "9.0a", "8.6+PTX" or "Ampere".
    capabilities: Option<List>,
    /// Embed PTX for the last capability, so that newer GPUs can JIT-compile it.
    forward_compat: Option<bool>,
    /// The oldest driver that results must run on.
    driver: Option<Text>,
    /// How nvcc compresses device code.
    compress: Option<Compress>,
    runtime: Option<Runtime>,
    source: Option<SourceValue>,
    /// Pins the CUDA, cuDNN and glibc versions of this JetPack release.
    jetpack: Option<Text>,
    /// Run cicc once for architectures whose device code is the same.
    share_ptx: Option<bool>,
    /// Run cicc's optimiser only for the kernels that an edit reached, and in shards on idle cores.
    reuse_device_code: Option<bool>,
    /// Give the compilers only those declarations of library headers that the code can find.
    trim_headers: Option<bool>,
    /// Lock tileiras with the toolkit, for nvcc's --enable-tile.
    tile: Option<bool>,
    /// Drop the architectures that another build system asks for and these GPUs would not load.
    narrow: Option<bool>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct Host {
    /// The host compiler's version, or "system" for this machine's under `develop`.
    gcc: Option<Text>,
    /// The oldest glibc that results run on.
    glibc: Option<Text>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct LibraryTable {
    version: Option<Text>,
    source: Option<SourceValue>,
    /// The Python package index that has its wheel, if not your usual one.
    index: Option<String>,
    /// A local copy, pinned by content.
    path: Option<String>,
    /// A conda-forge package.
    package: Option<String>,
    #[schemars(rename = "static")]
    is_static: Option<bool>,
    include: Option<List>,
    link: Option<List>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct Input {
    path: Option<String>,
    #[schemars(rename = "crate")]
    crate_name: Option<String>,
    git: Option<String>,
    url: Option<String>,
    sha256: Option<String>,
    version: Option<Text>,
    tag: Option<Text>,
    branch: Option<Text>,
    rev: Option<Text>,
    /// Its own inputs, each with the one of this project that takes its place.
    follows: Option<BTreeMap<String, String>>,
    /// Leave its ranges for CUDA, libraries and tools out of the lock.
    ignore_requirements: Option<bool>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct Target {
    kind: Option<super::TargetKind>,
    /// Source files, as globs. NAME:PATH reads from an input or a command.
    sources: Option<List>,
    /// More source files, which are compiled as CUDA whatever their extension.
    cuda_sources: Option<List>,
    /// Globs of files to exclude.
    exclude: Option<List>,
    /// Include paths.
    include: Option<List>,
    /// Include paths that also apply to dependent targets.
    public_include: Option<List>,
    /// Macros: true is 1, false is undefined, and text is verbatim.
    defines: Option<Defines>,
    /// Macros that also apply to dependent targets.
    public_defines: Option<Defines>,
    /// The C++ standard, as in c++17.
    std: Option<Text>,
    /// The C standard, as in c11.
    c_std: Option<Text>,
    /// nvcc flags for .cu files.
    nvcc_flags: Option<List>,
    /// Compiler flags for C++ files.
    cxx_flags: Option<List>,
    /// Compiler flags for C files.
    c_flags: Option<List>,
    /// Flags for the final link.
    link_flags: Option<List>,
    /// Files that link-flags refer to.
    link_inputs: Option<List>,
    /// The output's name.
    file_name: Option<String>,
    /// The SONAME. Defaults to the file name.
    soname: Option<String>,
    /// Relocatable device code.
    rdc: Option<bool>,
    /// Device link-time optimisation.
    lto: Option<bool>,
    /// Do the device link inside a static library, so that any linker can use it.
    device_link: Option<bool>,
    /// The libraries and targets that it depends on.
    deps: Option<List>,
    /// Overrides the value in [cuda].
    capabilities: Option<List>,
    /// Build only for those of the project's capabilities that are listed here.
    only_capabilities: Option<List>,
    /// Overrides the value in [cuda].
    forward_compat: Option<bool>,
    /// Overrides the value in [cuda].
    share_ptx: Option<bool>,
    /// Overrides the value in [cuda].
    trim_headers: Option<bool>,
    /// A command's program and arguments, or a shell script.
    run: Option<List>,
    /// The [tools] and the executable targets that a command runs.
    tools: Option<List>,
    /// A command's environment variables.
    env: Option<BTreeMap<String, Text>>,
    /// A command's outputs, as globs under $OUT.
    outputs: Option<List>,
    /// An extension's dotted name, as in mypackage._C. Defaults to the target's name.
    module: Option<String>,
    /// Keep an extension to Python's limited API, so that it loads in every later Python.
    abi3: Option<bool>,
    /// Keep an extension to torch's stable ABI, so that it loads in every later torch.
    torch_stable_abi: Option<bool>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct Variant {
    overlays: Option<List>,
    platforms: Option<List>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct Cache {
    url: String,
    /// Public keys whose signatures are trusted.
    trust: Option<List>,
}
