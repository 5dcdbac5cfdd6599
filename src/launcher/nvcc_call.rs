//! Finds the sources, the outputs and the dependency flags in a call of nvcc. All other flags are left to nvcc's
//! own dry run, which also refuses a call that was misread here.

use std::path::Path;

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

const ARCHITECTURE: [&str; 6] = ["-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code"];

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

/// Whether the argument after this one is its value, as far as is known here.
pub fn takes_value(name: &str) -> bool {
    use Flag::*;
    matches!(
        classify(name),
        Output | Folder | Language | Threads | Options | DependencyFile | DependencyTarget | WithValue
    )
}

/// One source, and the file to make from it.
#[derive(Debug, PartialEq)]
pub struct Unit {
    pub source: String,
    pub output: String,
    /// The output as the caller knows it, which for a call that links is the program.
    pub named_output: String,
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
    /// The flags from the environment.
    unseen: Vec<String>,
    /// With the options files read.
    arguments: Vec<String>,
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

/// nvcc keeps some quotes that a shell would drop. Around a path with no comma, as CMake writes them, they agree.
fn has_plain_quotes(text: &str) -> bool {
    let parts: Vec<&str> = text.split('"').collect();
    let is_path = |pair: &[&str]| match pair {
        [before, quoted] => {
            let flag = before.split_whitespace().next_back().unwrap_or_default();
            ["-I", "-isystem", "-isystem=", "-include"].contains(&flag) && !quoted.contains(',')
        }
        _ => true,
    };
    !text.contains(['\\', '\'', '#']) && parts.chunks(2).all(is_path)
}

/// The arguments with each options file's words in its place.
fn expand_options(arguments: &[String]) -> Result<Vec<String>> {
    let (mut words, mut rest) = (Vec::new(), arguments.iter());
    while let Some(argument) = rest.next() {
        let (name, joined) = argument.split_once('=').map_or((argument.as_str(), None), |(a, b)| (a, Some(b)));
        match classify(name) {
            Flag::Options => {
                for path in joined.or_else(|| Some(rest.next()?)).unwrap_or_default().split(',').map(Path::new) {
                    let text = path.is_file().then(|| std::fs::read_to_string(path).ok()).flatten();
                    let read = text.filter(|text| has_plain_quotes(text)).and_then(|text| shlex::split(&text));
                    words.extend(read.ok_or_else(|| failed!("an options file is not understood"))?);
                }
            }
            Flag::WithValue if joined.is_none() => words.extend([argument].into_iter().chain(rest.next()).cloned()),
            _ => words.push(argument.clone()),
        }
    }
    Ok(words)
}

impl Invocation {
    /// `unseen` are the flags that nvcc takes from the environment. An error says why the call must pass through to
    /// nvcc.
    pub fn parse(arguments: &[String], unseen: &[String]) -> Result<Self> {
        let arguments = expand_options(arguments)?;
        let mut call = Self { arguments: arguments.clone(), unseen: unseen.to_vec(), ..Self::read(&arguments)? };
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

    /// For arguments that nvcc reads itself, from the environment, and that cannot be removed.
    fn expect_only_flags(words: &[String]) -> Result<()> {
        let found = Self::read(words)?;
        let only_flags = Self { flags: found.flags.clone(), threads: found.threads, ..Self::default() };
        if found == only_flags { Ok(()) } else { Err(failed!("a variable names its inputs or outputs")) }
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
                Flag::Options => return Err(failed!("an options file is named by a variable or by another")),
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

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().map(|(_, source)| source.as_str())
    }

    /// Each flag's name, with what may be its value.
    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        [&self.flags, &self.unseen].into_iter().flat_map(|flags| {
            let next = |at: usize| flags.get(at + 1).map_or("", String::as_str);
            flags.iter().enumerate().map(move |(at, flag)| flag.split_once('=').unwrap_or((flag, next(at))))
        })
    }

    /// Whether it builds for this machine's GPUs.
    pub fn is_native(&self) -> bool {
        self.settings().any(|(name, value)| ARCHITECTURE.contains(&name) && value.contains("native"))
    }

    /// A call that links has its objects made in `scratch`.
    pub fn units(&self, scratch: &Path) -> Vec<Unit> {
        let unit = |(at, source): &(usize, String)| {
            let stem = Path::new(source).file_stem().unwrap_or_default().to_string_lossy();
            let output = match (self.extension, &self.output) {
                (None, _) => scratch.join(format!("{at}.o")),
                (Some(_), Some(output)) => output.into(),
                (Some(end), None) => {
                    Path::new(self.folder.as_deref().unwrap_or_default()).join(format!("{stem}.{end}"))
                }
            };
            let output = output.to_string_lossy().into_owned();
            let program = || self.output.clone().unwrap_or("a.out".to_owned());
            Unit {
                source: source.clone(),
                named_output: self.extension.map_or_else(program, |_| output.clone()),
                output,
            }
        };
        self.inputs.iter().map(unit).collect()
    }

    /// The arguments of the link that remains, with objects in place of the sources.
    pub fn link(&self, units: &[Unit]) -> Option<Vec<String>> {
        if self.extension.is_some() {
            return None;
        }
        let mut arguments = self.arguments.clone();
        for ((at, _), unit) in self.inputs.iter().zip(units) {
            arguments[*at].clone_from(&unit.output);
        }
        Some(arguments)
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
        let unit = Unit { source: "examples/saxpy/main.cu".into(), output: "k.o".into(), named_output: "k.o".into() };
        assert_eq!(call.units(Path::new("")), [unit]);
        assert_eq!(parse("--ptx K --output-directory=d").unwrap().units(Path::new(""))[0].output, "d/main.ptx");
    }

    #[test]
    fn other_calls_are_left_to_nvcc() {
        for line in ["--version", "-E K", "-c K K -o k.o", "-c -ptx K", "-x c++ -c K", "-c K -MF d", "-c K -o", "a.o"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }

    #[test]
    fn an_options_file_may_quote_only_paths() {
        assert!(has_plain_quotes("-I\"a b\" -isystem \"/c d\" -DX=1\n"));
        assert!(!["-DX=\"a\"", "-I\"a,b\"", "-Ia\\ b", "'-O2'"].into_iter().any(has_plain_quotes));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..Default::default() })]
        #[test]
        fn no_call_panics(words in prop::collection::vec("K|-c|-o|-MD|-MF|-x|cu|-t|-optf|-odir|-Xa|=|-[a-z=]{0,3}", 0..8)) {
            if let Ok(call) = parse(&words.join(" ")) {
                prop_assert!(!call.units(Path::new("scratch")).is_empty());
            }
        }
    }
}
