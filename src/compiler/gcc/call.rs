//! Finds the source, the output and the dependency flags in a call of gcc.

use std::path::Path;

use super::understood::GccFlags;
use crate::base::Result;
use crate::compiler::{Arg, Args, Effects, Language};

#[derive(Debug)]
pub struct GccCall {
    pub flags: GccFlags,
    pub source: String,
    pub output: String,
    pub language: Language,
    /// With `-S`.
    pub stops_at_assembly: bool,
    pub depfile: Option<GccDepfile>,
}

#[derive(Debug, PartialEq)]
pub struct GccDepfile {
    pub path: String,
    /// `-MD` or `-MMD`, and any `-MP`, `-MT` and `-MQ`.
    pub flags: Vec<String>,
    /// The file that gcc takes for the target, if no flag names one.
    pub usual_target: Option<String>,
    pub lists_system_headers: bool,
}

/// `g++` takes a `.c` file for C++.
fn language(is_cxx_driver: bool, source: &str, chosen: Option<&str>) -> Option<Language> {
    let language = match chosen {
        Some(name) => Language::named(name)?,
        None => {
            Language::of(source).map(|one| if one == Language::C && is_cxx_driver { Language::Cxx } else { one })?
        }
    };
    (language != Language::Cuda).then_some(language)
}

/// The file of the working directory that is named after a source.
fn named_after(source: &str, extension: &str) -> String {
    Path::new(Path::new(source).file_name().unwrap_or_default()).with_extension(extension).display().to_string()
}

/// The flag and the path in `-Wp,-MD,PATH`.
fn preprocessors_depfile(arg: &Arg) -> Option<(&str, &str)> {
    let (flag, path) = arg.value.split_once(',').filter(|_| arg.is(&["-Wp,"]))?;
    (["-MD", "-MMD"].contains(&flag) && !path.contains(',')).then_some((flag, path))
}

impl GccDepfile {
    fn new(args: &Args, source: &str, output: &str) -> Result<Option<Self>> {
        let (path, target, kind) = match (
            &Vec::from_iter(args.iter().filter_map(preprocessors_depfile))[..],
            &crate::base::unique(args.iter().map(Arg::name).filter(|name| ["-MD", "-MMD"].contains(name)))[..],
            args.last("-MF"),
        ) {
            ([], [], _) if args.0.is_empty() => return Ok(None),
            ([], [kind], path) => {
                let usual = || Path::new(output).with_extension("d").display().to_string();
                (path.map_or_else(usual, str::to_owned), output.to_owned(), *kind)
            }
            // The preprocessor is not told the output's name.
            ([(kind, path)], [], None) => (path.to_string(), named_after(source, "o"), *kind),
            _ => return Err(failed!("its dependency flags do not go together")),
        };
        Ok(Some(Self {
            path,
            flags: [strings![kind], args.words_without(|arg| !arg.is(&["-MP", "-MT", "-MQ"]))].concat(),
            usual_target: (!args.has_any(&["-MT", "-MQ"])).then_some(target),
            lists_system_headers: kind == "-MD",
        }))
    }
}

impl GccCall {
    /// The response files of `args` have been read. An error says why the call must pass through to gcc.
    pub fn new(args: Args, is_cxx_driver: bool, is_file: &dyn Fn(&str) -> bool) -> Result<Self> {
        let sources = Vec::from_iter(args.inputs());
        if sources.iter().any(|source| source.starts_with('@')) {
            return Err(failed!("a response file cannot be read"));
        }
        if args.with(Effects::MODE).any(|arg| arg.has(Effects::UNCACHED)) {
            return Err(failed!("it only preprocesses"));
        }
        args.require_values()?;
        if !args.has(Effects::MODE) {
            let why = if sources.is_empty() { "it names no source" } else { "it does not stop at an object" };
            return Err(failed!("{why}"));
        }
        let is_for_depfile = |arg: &Arg| arg.has(Effects::DEPFILE) || preprocessors_depfile(arg).is_some();
        let is_flag =
            |arg: &&Arg| !(arg.is_input() || arg.has(Effects::MODE) || arg.is(&["-o"]) || is_for_depfile(arg));
        let flags = GccFlags::new(args.iter().filter(is_flag).cloned().collect(), is_file)?;
        let [source] = sources[..] else { return Err(failed!("it does not name one source")) };
        let is_language_late = args.iter().skip_while(|arg| !arg.is_input()).any(|arg| arg.is(&["-x"]));
        let language = language(is_cxx_driver, source, args.last("-x")).filter(|_| !is_language_late && source != "-");
        let stops_at_assembly = args.has_any(&["-S"]);
        // Older releases then list all their arguments in the assembly.
        if stops_at_assembly && args.has_any(&["-fverbose-asm"]) {
            return Err(failed!("it has -fverbose-asm"));
        }
        let usual = || named_after(source, if stops_at_assembly { "s" } else { "o" });
        let output = args.output()?.map_or_else(usual, str::to_owned);
        // With no `-o`, gcc's target is an object even for `-S`.
        let target = args.last("-o").map_or_else(|| named_after(source, "o"), str::to_owned);
        Ok(Self {
            language: language.ok_or_else(|| failed!("its source is not C or C++"))?,
            depfile: GccDepfile::new(
                &args.iter().filter(|arg| is_for_depfile(arg)).cloned().collect(),
                source,
                &target,
            )?,
            source: source.to_owned(),
            flags,
            output,
            stops_at_assembly,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::compiler::gcc::GCC;

    fn parse(line: &str) -> Result<GccCall> {
        GccCall::new(GCC.parse(line.split(' ').skip(1)), line.starts_with("g++"), &|_| false)
    }

    #[test]
    fn the_files_are_found_in_any_spelling() {
        let call = parse("g++ -D -c -MD -MTt -MFd/k.d -isystem i --output=o/k.o -c k.c").unwrap();
        let depfile = call.depfile.unwrap();
        assert_eq!(call.flags.args.words(), ["-D", "-c", "-isystem", "i"]);
        assert_eq!((&*call.output, call.language), ("o/k.o", Language::Cxx));
        assert_eq!((&*depfile.path, depfile.flags, depfile.usual_target), ("d/k.d", strings!["-MD", "-MTt"], None));
    }

    #[test]
    fn files_that_no_flag_names_are_named_after_the_source_or_the_output() {
        let names = |line: &str| {
            let call = parse(line).unwrap();
            let depfile = call.depfile.unwrap();
            format!("{} {} {}", call.output, depfile.path, depfile.usual_target.unwrap())
        };
        assert_eq!(names("cc -MMD -c src/a.b.c"), "a.b.o a.b.d a.b.o");
        assert_eq!(names("cc -MD -c -S src/a.c"), "a.s a.d a.o");
        assert_eq!(names("cc -MD -S src/a.c -o o/b.s"), "o/b.s o/b.d o/b.s");
        assert_eq!(names("cc -Wp,-MMD,o/.b.d -c src/a.c -o o/b.o"), "o/b.o o/.b.d a.o");
    }

    #[test]
    fn other_calls_are_left_to_gcc() {
        for line in [
            "--version",
            "a.c",
            "-c a.c b.c",
            "-E -c a.c",
            "-S -fverbose-asm a.c",
            "-c a.S",
            "-c a.h",
            "-c a.cu",
            "-c a.c -x c++",
            "-x c -c -",
            "-c a.c -MF d",
            "-c a.c -MD -MMD",
            "-c a.c -MD -Wp,-MD,d",
            "-c a.c -Wp,-MD,d,-MT,t",
            "-x c -c @none",
            "-c a.c -o",
            "-c a.c -o a.o -o b.o",
            "-c a.c -o o/.obj",
        ] {
            assert!(parse(&format!("gcc {line}")).is_err(), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn no_call_panics(words in prop::collection::vec("a\\.c|-c|-o|-MD|-MF|-MT|-x|c|-I|-[a-zé=]{0,3}|-M.", 0..8)) {
            if let Ok(call) = GccCall::new(GCC.parse(&words), false, &|_| false) {
                prop_assert!(words.contains(&call.source) && !call.source.starts_with('-'));
            }
        }
    }
}
