//! Finds the sources, the outputs and the dependency flags in a call of nvcc. All other flags are left to nvcc's
//! own dry run, which also refuses a call that was misread here.

use std::path::Path;

use crate::base::{Result, unique};
use crate::compiler::{Arg, Args, Effects, Language};

/// One source, and the file to make from it.
#[derive(Debug, PartialEq)]
pub struct NvccUnit {
    pub source: String,
    pub output: String,
    /// The output as the caller knows it, which for a call that links is the program.
    pub named_output: String,
}

/// What `-MD`, `-MMD`, `-MF`, `-MT` and `-MP` ask for.
#[derive(Debug, PartialEq)]
pub struct NvccDepfile {
    pub path: Option<String>,
    pub target: Option<String>,
    /// Without `-o`, the usual target is an object whatever the output is.
    pub has_named_output: bool,
    /// Whether system headers are listed.
    pub system: bool,
    /// Whether each header gets an empty rule.
    pub phony: bool,
}

#[derive(Debug)]
pub struct NvccCall {
    /// What every compile gets.
    pub flags: Args,
    /// `None` for a call that also links.
    pub extension: Option<&'static str>,
    pub depfile: Option<NvccDepfile>,
    /// How many phases may run at once. 0 means as many as there are cores.
    pub threads: Option<usize>,
    /// Whether it builds for this machine's GPUs.
    pub is_native: bool,
    args: Args,
    /// The places of its CUDA sources among `args`.
    sources: Vec<usize>,
}

/// nvcc reads some quotes of an options file twice. Around a path with no comma, as CMake writes them, that does no harm.
pub fn has_plain_quotes(text: &str) -> bool {
    let parts: Vec<&str> = text.split('"').collect();
    let is_path = |pair: &[&str]| match pair {
        [before, quoted] => {
            let flag = before.split_whitespace().next_back().unwrap_or_default();
            ["-I", "-isystem", "-isystem=", "-include"].contains(&flag) && !quoted.contains(',')
        }
        _ => true,
    };
    parts.len() % 2 == 1 && !text.contains(['\\', '\'', '#']) && parts.chunks(2).all(is_path)
}

fn refuse_foreign(args: &Args) -> Result<()> {
    for arg in args.iter() {
        if arg.has(Effects::UNCACHED) || arg.words == ["-"] {
            return Err(failed!("it has {}", arg.spelt_name()));
        } else if arg.has(Effects::OPTIONS_FILE) {
            return Err(failed!("an options file is not understood"));
        }
    }
    args.require_values()
}

fn extension(args: &Args) -> Result<Option<&'static str>> {
    let of = |mode: &Arg| if mode.is(&["-c", "-dc", "-dw"]) { "o" } else { &mode.name()[1..] };
    match unique(args.with(Effects::MODE).map(of))[..] {
        [] => Ok(None),
        [one] => Ok(Some(one)),
        _ => Err(failed!("it asks for two kinds of output")),
    }
}

fn depfile(args: &Args) -> Result<Option<NvccDepfile>> {
    match args.has_any(&["-MD", "-MMD"]) {
        true => Ok(Some(NvccDepfile {
            path: only_value(args, "-MF")?.map(str::to_owned),
            target: only_value(args, "-MT")?.map(str::to_owned),
            has_named_output: args.has_any(&["-o"]),
            system: !args.has_any(&["-MMD"]),
            phony: args.has_any(&["-MP"]),
        })),
        false if args.has(Effects::DEPFILE) => Err(failed!("it has dependency flags, but not -MD")),
        false => Ok(None),
    }
}

/// For a flag that the dry run does not get, and so cannot warn of.
fn only_value<'a>(args: &'a Args, name: &str) -> Result<Option<&'a str>> {
    match unique(args.values(name))[..] {
        [_, _, ..] => Err(failed!("it has {name} twice")),
        _ => Ok(args.last(name)),
    }
}

impl NvccCall {
    /// The options files of `args` have been read, and `unseen` are the flags that nvcc takes from the environment. An
    /// error says why the call must pass through to nvcc.
    pub fn new(args: Args, unseen: &Args, is_file: &dyn Fn(&str) -> bool) -> Result<Self> {
        refuse_foreign(&args).and(refuse_foreign(unseen))?;
        // Any other word may be the value of a flag that a later nvcc adds.
        let is_input = |arg: &Arg| arg.is_input() && is_file(&arg.value);
        let names_files = |arg: &Arg| is_input(arg) || arg.has(Effects::DEPFILE) || arg.is(&["-o", "-odir", "-x"]);
        if unseen.iter().any(|arg| names_files(arg) || arg.has(Effects::MODE)) {
            return Err(failed!("a variable names its inputs or outputs"));
        }
        if args.values("-x").any(|name| Language::named(name) != Some(Language::Cuda)) {
            return Err(failed!("its sources are not CUDA"));
        }
        let (extension, depfile) = (extension(&args)?, depfile(&args)?);
        let (all_are_cuda, has_folder) = (args.has_any(&["-x"]), args.has_any(&["-odir"]));
        let inputs = Vec::from_iter((0..args.0.len()).filter(|at| is_input(&args.0[*at])));
        let is_cuda = |at: &usize| all_are_cuda || Language::of(&args.0[*at].value) == Some(Language::Cuda);
        let sources = Vec::from_iter(inputs.iter().copied().filter(is_cuda));
        let is_named = args.output()?.is_some() || depfile.is_some();
        let is_plain = match extension {
            Some(_) => sources == inputs && (!is_named || sources.len() == 1 && !has_folder),
            None => !all_are_cuda && depfile.is_none() && !has_folder,
        };
        if sources.is_empty() || !is_plain {
            return Err(failed!("it is not a plain compile of CUDA sources"));
        }
        let mut architectures = args.with(Effects::ARCHITECTURE).chain(unseen.with(Effects::ARCHITECTURE));
        let is_native = architectures.any(|arg| arg.value.contains("native"));
        drop(architectures);
        Ok(Self {
            flags: args.iter().filter(|arg| !names_files(arg) && !arg.is(&["-t"])).cloned().collect(),
            threads: only_value(&args, "-t")?.map(str::parse).transpose()?,
            is_native,
            extension,
            depfile,
            sources,
            args,
        })
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().map(|at| self.args.0[*at].value.as_str())
    }

    /// A call that links has its objects made in `scratch`.
    pub fn units(&self, scratch: &Path) -> Vec<NvccUnit> {
        let unit = |(at, source): (&usize, &str)| {
            let stem = Path::new(source).file_stem().unwrap_or_default().to_string_lossy();
            let output = match (self.extension, self.args.last("-o")) {
                (None, _) => scratch.join(format!("{at}.o")),
                (Some(_), Some(output)) => output.into(),
                (Some(end), None) => {
                    Path::new(self.args.last("-odir").unwrap_or_default()).join(format!("{stem}.{end}"))
                }
            };
            let output = output.to_string_lossy().into_owned();
            let program = self.args.last("-o").unwrap_or("a.out");
            let named_output = if self.extension.is_some() { &output } else { program }.to_owned();
            NvccUnit { source: source.to_owned(), named_output, output }
        };
        self.sources.iter().zip(self.sources()).map(unit).collect()
    }

    /// The arguments of the link that remains, with objects in place of the sources.
    pub fn link(&self, units: &[NvccUnit]) -> Option<Vec<String>> {
        let mut args = self.extension.is_none().then(|| self.args.clone())?;
        for (at, unit) in self.sources.iter().zip(units) {
            args.0[*at].words = strings![unit.output];
        }
        Some(args.words())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::compiler::nvcc::NVCC;

    fn parse_with(line: &str, unseen: &str) -> Result<NvccCall> {
        let [args, unseen] = [line, unseen].map(|line| NVCC.parse(line.split_whitespace()));
        NvccCall::new(args, &unseen, &|path| ["s/k.cu", "a.o"].contains(&path))
    }

    fn parse(line: &str) -> Result<NvccCall> {
        parse_with(line, "")
    }

    #[test]
    fn a_value_is_never_taken_for_a_flag_or_a_source() {
        let call = parse("-Xcompiler -MD -Xptxas -v -include s/k.cu -new-flag 1407 -t2 -c s/k.cu -o k.o").unwrap();
        assert_eq!((call.flags.words().len(), &call.depfile, call.threads), (9, &None, Some(2)));
        let unit = NvccUnit { source: "s/k.cu".into(), output: "k.o".into(), named_output: "k.o".into() };
        assert_eq!(call.units(Path::new("")), [unit]);
        assert_eq!(parse("--ptx s/k.cu --output-directory=d").unwrap().units(Path::new(""))[0].output, "d/k.ptx");
    }

    #[test]
    fn a_call_that_links_gets_objects_for_its_sources() {
        let call = parse_with("-l m s/k.cu a.o -o app", "-arch native").unwrap();
        assert_eq!(call.link(&call.units(Path::new("t"))).unwrap(), ["-l", "m", "t/1.o", "a.o", "-o", "app"]);
        assert!(call.is_native);
    }

    #[test]
    fn other_calls_are_left_to_nvcc() {
        for line in [
            "--version",
            "-E K",
            "-c K K -o k.o",
            "-c -ptx K",
            "-x c++ -c K",
            "-c K -MF d",
            "-c K -MD -MT a -MT b",
            "-c K -t2 --threads 3",
            "-c K -o",
            "-c K -o a -o b",
            "a.o",
        ] {
            assert!(parse(&line.replace('K', "s/k.cu")).is_err(), "{line}");
        }
        for unseen in ["-o x", "-ptx", "--keep", "-optf f", "a.o", "-MD"] {
            assert!(parse_with("-c s/k.cu", unseen).is_err(), "{unseen}");
        }
    }

    #[test]
    fn an_options_file_may_quote_only_paths() {
        assert!(has_plain_quotes("-I\"a b\" -isystem \"/c d\" -DX=1\n"));
        assert!(!["-DX=\"a\"", "-I\"a,b\"", "-I\"a", "-Ia\\ b", "'-O2'"].into_iter().any(has_plain_quotes));
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]
        #[test]
        fn no_call_panics(words in prop::collection::vec("s/k.cu|-c|-o|-MD|-MF|-x|cu|-t|-optf|-odir|=|-[a-z=]{0,3}", 0..8)) {
            if let Ok(call) = parse(&words.join(" ")) {
                prop_assert!(!call.units(Path::new("scratch")).is_empty());
            }
        }
    }
}
