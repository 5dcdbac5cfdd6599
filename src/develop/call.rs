//! Finds the sources, the outputs and the dependency flags in a call of nvcc. All other flags are left to nvcc's
//! own dry run, which also refuses a call that was misread here.

use std::path::{Path, PathBuf};

use crate::base::Result;

/// Flags that make the call pass through to nvcc: they produce another kind of output, write more files, or make a
/// later phase read the source.
const FOREIGN: &[&str] = &[
    "-",
    "-E",
    "--preprocess",
    "-M",
    "--generate-dependencies",
    "-MM",
    "--generate-nonsystem-dependencies",
    "-cuda",
    "--cuda",
    "-dlink",
    "--device-link",
    "-lib",
    "--lib",
    "-link",
    "--link",
    "-run",
    "--run",
    "-optix-ir",
    "--optix-ir",
    "-ltoir",
    "--ltoir",
    "-keep",
    "--keep",
    "-keep-dir",
    "--keep-dir",
    "-save-temps",
    "--save-temps",
    "-clean",
    "--clean-targets",
    "-dryrun",
    "--dryrun",
    "-v",
    "--verbose",
    "-V",
    "--version",
    "-h",
    "--help",
    "-time",
    "--time",
    "-fdevice-time-trace",
    "--fdevice-time-trace",
    "-src-in-ptx",
    "--source-in-ptx",
    "-frandom-seed",
    "--frandom-seed",
];
/// Flags whose value may look like a file or like another flag. So may that of `-X...` and `--...-options`.
const WITH_VALUE: &[&str] = &[
    "-D",
    "--define-macro",
    "-U",
    "--undefine-macro",
    "-I",
    "--include-path",
    "-isystem",
    "--system-include",
    "-include",
    "--pre-include",
    "-L",
    "--library-path",
    "-l",
    "--library",
    "-ccbin",
    "--compiler-bindir",
];

#[derive(Clone, Copy, PartialEq)]
enum Flag {
    /// With the extension of its output.
    Mode(&'static str),
    Output,
    Folder,
    Language,
    Threads,
    Options,
    Dependencies {
        system: bool,
    },
    DependencyFile,
    DependencyTarget,
    Phony,
    Foreign,
    WithValue,
    Other,
}

fn classify(name: &str) -> Flag {
    match name {
        "-c" | "--compile" | "-dc" | "--device-c" | "-dw" | "--device-w" => Flag::Mode("o"),
        "-ptx" | "--ptx" => Flag::Mode("ptx"),
        "-cubin" | "--cubin" => Flag::Mode("cubin"),
        "-fatbin" | "--fatbin" => Flag::Mode("fatbin"),
        "-o" | "--output-file" => Flag::Output,
        "-odir" | "--output-directory" => Flag::Folder,
        "-x" | "--x" => Flag::Language,
        "-t" | "--threads" => Flag::Threads,
        "-optf" | "--options-file" => Flag::Options,
        "-MD" | "--generate-dependencies-with-compile" => Flag::Dependencies { system: true },
        "-MMD" | "--generate-nonsystem-dependencies-with-compile" => Flag::Dependencies { system: false },
        "-MF" | "--dependency-output" => Flag::DependencyFile,
        "-MT" | "--dependency-target-name" => Flag::DependencyTarget,
        "-MP" | "--generate-dependency-targets" => Flag::Phony,
        _ if FOREIGN.contains(&name) => Flag::Foreign,
        _ if WITH_VALUE.contains(&name) || name.starts_with("-X") || name.ends_with("-options") => Flag::WithValue,
        _ => Flag::Other,
    }
}

/// One source, and the file to make from it.
#[derive(Debug, PartialEq)]
pub struct Job {
    pub source: String,
    pub output: String,
}

/// What `-MD`, `-MMD`, `-MF`, `-MT` and `-MP` ask for.
#[derive(Debug, Default, PartialEq)]
pub struct Depfile {
    pub path: Option<String>,
    pub target: Option<String>,
    /// Whether system headers are listed.
    pub system: bool,
    /// Whether each header gets an empty rule.
    pub phony: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Invocation {
    /// What every compile gets.
    pub flags: Vec<String>,
    /// `None` for a call that also links.
    pub extension: Option<&'static str>,
    pub depfile: Option<Depfile>,
    /// How many phases may run at once. 0 means as many as there are cores.
    pub threads: Option<usize>,
    /// Each input, with its place among the arguments.
    inputs: Vec<(usize, String)>,
    output: Option<String>,
    folder: Option<String>,
    all_are_cuda: bool,
}

/// The words of an `--options-file`.
pub fn read_options(path: &Path) -> Result<Vec<String>> {
    shlex::split(&fs_err::read_to_string(path)?).ok_or_else(|| invalid!("{} has an open quote", path.display()))
}

impl Invocation {
    /// `unseen` are the flags that nvcc takes from the environment. An error says why the call must pass through to
    /// nvcc.
    pub fn parse(arguments: &[String], unseen: &[String]) -> Result<Self> {
        let mut call = Self::read(arguments)?;
        Self::expect_only_flags(unseen)?;
        let is_cuda = |input: &String| call.all_are_cuda || input.ends_with(".cu");
        let sources = call.inputs.iter().filter(|(_, input)| is_cuda(input)).count();
        let is_named = call.output.is_some() || call.depfile.is_some();
        let is_plain = match call.extension {
            Some(_) => sources == call.inputs.len() && (!is_named || sources == 1 && call.folder.is_none()),
            None => !call.all_are_cuda && call.depfile.is_none() && call.folder.is_none(),
        };
        if sources == 0 || !is_plain {
            return Err(failed!("it is not a plain compile of CUDA sources"));
        }
        call.inputs.retain(|(_, input)| call.all_are_cuda || input.ends_with(".cu"));
        Ok(call)
    }

    /// For arguments that nvcc reads itself, from the environment or an options file, and that cannot be removed.
    fn expect_only_flags(words: &[String]) -> Result<()> {
        let found = Self::read(words)?;
        let only_flags = Self { flags: found.flags.clone(), threads: found.threads, ..Self::default() };
        if found == only_flags { Ok(()) } else { Err(failed!("a file or a variable names its inputs or outputs")) }
    }

    fn read(arguments: &[String]) -> Result<Self> {
        let mut call = Self::default();
        let mut depfile = Depfile::default();
        let mut wants_depfile = false;
        let mut rest = arguments.iter().enumerate();
        while let Some((at, argument)) = rest.next() {
            let (name, joined) = argument.split_once('=').map_or((argument.as_str(), None), |(a, b)| (a, Some(b)));
            let mut value = || {
                let next = joined.or_else(|| Some(rest.next()?.1));
                next.map(str::to_owned).ok_or_else(|| failed!("{name} has no value"))
            };
            match classify(name) {
                Flag::Foreign => return Err(failed!("it has {name}")),
                _ if !argument.starts_with('-') && Path::new(argument).is_file() => {
                    call.inputs.push((at, argument.clone()))
                }
                Flag::Mode(extension) => {
                    if call.extension.replace(extension).is_some_and(|other| other != extension) {
                        return Err(failed!("it asks for two kinds of output"));
                    }
                    call.flags.push(argument.clone());
                }
                Flag::Output => call.output = Some(value()?),
                Flag::Folder => call.folder = Some(value()?),
                Flag::Language if value()? == "cu" => call.all_are_cuda = true,
                Flag::Language => return Err(failed!("its sources are not CUDA")),
                Flag::Threads => call.threads = Some(value()?.parse()?),
                Flag::Options => {
                    for path in value()?.split(',').map(std::path::absolute).collect::<Result<Vec<PathBuf>, _>>()? {
                        let words = read_options(&path)?;
                        if words.iter().any(|word| classify(word.split('=').next().unwrap_or(word)) == Flag::Options) {
                            return Err(failed!("one options file names another"));
                        }
                        Self::expect_only_flags(&words)?;
                        call.flags.extend(strings![name, path.display()]);
                    }
                }
                Flag::Dependencies { system } => (wants_depfile, depfile.system) = (true, system),
                Flag::DependencyFile => depfile.path = Some(value()?),
                Flag::DependencyTarget => depfile.target = Some(value()?),
                Flag::Phony => depfile.phony = true,
                Flag::WithValue if joined.is_none() => call.flags.extend([argument.clone(), value()?]),
                Flag::WithValue | Flag::Other => call.flags.push(argument.clone()),
            }
        }
        if !wants_depfile && depfile != Depfile::default() {
            return Err(failed!("it has dependency flags, but not -MD"));
        }
        Ok(Self { depfile: wants_depfile.then_some(depfile), ..call })
    }

    /// A call that links has its objects made in `scratch`.
    pub fn jobs(&self, scratch: &Path) -> Vec<Job> {
        let job = |(at, source): &(usize, String)| {
            let stem = Path::new(source).file_stem().unwrap_or_default().to_string_lossy();
            let output = match (self.extension, &self.output) {
                (None, _) => scratch.join(format!("{at}.o")),
                (Some(_), Some(output)) => output.into(),
                (Some(end), None) => {
                    Path::new(self.folder.as_deref().unwrap_or_default()).join(format!("{stem}.{end}"))
                }
            };
            Job { source: source.clone(), output: output.to_string_lossy().into_owned() }
        };
        self.inputs.iter().map(job).collect()
    }

    /// The arguments of the link that remains, with objects in place of the sources.
    pub fn link(&self, arguments: &[String], jobs: &[Job]) -> Option<Vec<String>> {
        if self.extension.is_some() {
            return None;
        }
        let mut arguments = arguments.to_vec();
        for ((at, _), job) in self.inputs.iter().zip(jobs) {
            arguments[*at].clone_from(&job.output);
        }
        Some(arguments)
    }

    /// Distinguishes this compile from the others of one program. Only relocatable code needs the output's absolute
    /// path.
    pub fn identity(&self, job: &Job, is_relocatable: bool) -> Result<[String; 2]> {
        let output = if self.extension.is_some() { &job.output } else { self.output.as_deref().unwrap_or("a.out") };
        let whole = |path: &str| std::path::absolute(path).map(|path| path.to_string_lossy().into_owned());
        Ok([whole(&job.source)?, if is_relocatable { whole(output)? } else { output.to_owned() }])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> Result<Invocation> {
        Invocation::parse(&shlex::split(&line.replace("K", "examples/saxpy/main.cu")).unwrap(), &[])
    }

    #[test]
    fn a_value_is_never_taken_for_a_flag_or_a_source() {
        let call = parse("-Xcompiler -MD -Xptxas -v -include K -diag-suppress 1407 -c K -o k.o").unwrap();
        assert_eq!((call.flags.len(), &call.depfile), (9, &None));
        let job = Job { source: "examples/saxpy/main.cu".into(), output: "k.o".into() };
        assert_eq!(call.jobs(Path::new("")), [job]);
        assert_eq!(parse("--ptx K --output-directory=d").unwrap().jobs(Path::new(""))[0].output, "d/main.ptx");
    }

    #[test]
    fn other_calls_are_left_to_nvcc() {
        for line in ["--version", "-E K", "-c K K -o k.o", "-c -ptx K", "-x c++ -c K", "-c K -MF d", "-c K -o", "a.o"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..Default::default() })]
        #[test]
        fn no_call_panics(words in prop::collection::vec("K|-c|-o|-MD|-MF|-x|cu|-t|-optf|-odir|-Xa|=|-[a-z=]{0,3}", 0..8)) {
            if let Ok(call) = parse(&words.join(" ")) {
                prop_assert!(!call.jobs(Path::new("scratch")).is_empty());
            }
        }
    }
}
