//! Finds the source, the output and the dependency flags in a call of gcc.

use std::path::Path;

use super::gcc_flags::{GccFlags, takes_next};
use crate::base::Result;
use crate::plan::response_words;

const CXX: [&str; 7] = ["cc", "cpp", "cxx", "c++", "cp", "C", "CPP"];
const MOST_RESPONSE_FILES: usize = 64;

#[derive(Debug, Default, PartialEq)]
pub struct GccCall {
    pub flags: Vec<String>,
    pub source: String,
    pub output: String,
    /// `c` or `c++`.
    pub language: &'static str,
    /// `-MD`, `-MMD`, `-MP`, `-MT` and `-MQ`.
    pub dependency_flags: Vec<String>,
    pub depfile: Option<String>,
}

fn expand_response_files(arguments: &[String]) -> Result<Vec<String>> {
    let (mut words, mut count) = (Vec::new(), 0);
    let mut pending: Vec<String> = arguments.iter().rev().cloned().collect();
    while let Some(word) = pending.pop() {
        let Some(path) = word.strip_prefix('@') else {
            words.push(word);
            continue;
        };
        count += 1;
        // A pipe can be read only once, and that is for the compiler to do.
        let is_readable = count <= MOST_RESPONSE_FILES && Path::new(path).is_file();
        let text = is_readable.then(|| std::fs::read_to_string(path).ok()).flatten();
        pending
            .extend(response_words(&text.ok_or_else(|| failed!("a response file cannot be read"))?).into_iter().rev());
    }
    Ok(words)
}

/// `g++` takes a `.c` file for C++.
fn language(program: &Path, source: &str, chosen: Option<&str>) -> Option<&'static str> {
    let is_cxx_driver = program.file_name()?.to_str()?.contains("++");
    match (chosen, Path::new(source).extension().and_then(|end| end.to_str())) {
        (Some("c"), _) => Some("c"),
        (Some("c++"), _) => Some("c++"),
        (None, Some("c")) => Some(if is_cxx_driver { "c++" } else { "c" }),
        (None, Some(end)) if CXX.contains(&end) => Some("c++"),
        _ => None,
    }
}

impl GccCall {
    pub fn parse(program: &Path, arguments: &[String]) -> Result<Self> {
        let (mut call, mut sources, mut output) = (Self::default(), Vec::new(), None);
        let (mut compiles, mut is_language_late) = (false, false);
        let mut rest = expand_response_files(arguments)?.into_iter();
        while let Some(argument) = rest.next() {
            let mut value = |name: &str| match &argument[name.len()..] {
                "" => rest.next().ok_or_else(|| failed!("{name} has no value")),
                joined => Ok(joined.to_owned()),
            };
            is_language_late |= argument.starts_with("-x") && !sources.is_empty();
            match argument.as_str() {
                "-c" => compiles = true,
                "-E" | "-M" | "-MM" => return Err(failed!("it only preprocesses")),
                "-MD" | "-MMD" | "-MP" => call.dependency_flags.push(argument),
                flag if flag.starts_with("-MF") => call.depfile = Some(value("-MF")?),
                flag if flag.starts_with("-MT") || flag.starts_with("-MQ") => {
                    call.dependency_flags.extend([flag[..3].to_owned(), value(&flag[..3])?]);
                }
                flag if flag.starts_with("-o") => output = Some(value("-o")?),
                flag if takes_next(flag) => call.flags.extend([flag.to_owned(), value(flag)?]),
                flag if flag.starts_with('-') => call.flags.push(argument),
                _ => sources.push(argument),
            }
        }
        if !compiles {
            return Err(failed!(
                "{}",
                if sources.is_empty() { "it names no source" } else { "it does not stop at an object" }
            ));
        }
        let chosen = GccFlags::parse(&call.flags)?.language;
        [call.source] = <[String; 1]>::try_from(sources).map_err(|_| failed!("it does not name one source"))?;
        let language = language(program, &call.source, chosen.as_deref()).filter(|_| !is_language_late);
        call.language = language.ok_or_else(|| failed!("its source is not C or C++"))?;
        let beside = || Path::new(Path::new(&call.source).file_name().unwrap_or_default()).with_extension("o");
        call.output = output.unwrap_or_else(|| beside().display().to_string());
        call.complete_depfile()?;
        Ok(call)
    }

    fn has(&self, flag: &str) -> bool {
        self.dependency_flags.iter().any(|one| one == flag)
    }

    fn complete_depfile(&mut self) -> Result<()> {
        match (self.has("-MD"), self.has("-MMD")) {
            (false, false) if self.depfile.is_none() && self.dependency_flags.is_empty() => Ok(()),
            (true, false) | (false, true) => {
                let usual = || Path::new(&self.output).with_extension("d").display().to_string();
                self.depfile = Some(self.depfile.take().unwrap_or_else(usual));
                Ok(())
            }
            _ => Err(failed!("its dependency flags do not go together")),
        }
    }

    pub fn lists_system_headers(&self) -> bool {
        self.has("-MD")
    }

    pub fn names_its_target(&self) -> bool {
        self.has("-MT") || self.has("-MQ")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> Result<GccCall> {
        let words = shlex::split(line).unwrap();
        GccCall::parse(words[0].as_ref(), &words[1..])
    }

    #[test]
    fn the_files_are_found_in_any_spelling() {
        let call = parse("g++ -D -c -MD -MTt -MFd/k.d -isystem i -oo/k.o -c k.c").unwrap();
        assert_eq!(
            (call.flags, call.dependency_flags),
            (strings!["-D", "-c", "-isystem", "i"], strings!["-MD", "-MT", "t"])
        );
        assert_eq!((&*call.output, call.language, call.depfile.as_deref()), ("o/k.o", "c++", Some("d/k.d")));
        let call = parse("cc -MMD -c src/a.b.c").unwrap();
        assert_eq!((&*call.output, call.language, call.depfile.as_deref()), ("a.b.o", "c", Some("a.b.d")));
    }

    #[test]
    fn other_calls_are_left_to_gcc() {
        for line in [
            "--version",
            "a.c",
            "-c a.c b.c",
            "-E -c a.c",
            "-S -c a.c",
            "-c a.S",
            "-c a.h",
            "-c a.c -x c++",
            "-c -",
            "-c a.c -MF d",
            "-c @none",
            "-c a.c -o",
        ] {
            assert!(parse(&format!("gcc {line}")).is_err(), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn no_call_panics(words in prop::collection::vec("a\\.c|-c|-o|-MD|-MF|-MT|-x|c|-I|-[a-zé=]{0,3}|-M.", 0..8)) {
            if let Ok(call) = GccCall::parse("gcc".as_ref(), &words) {
                prop_assert!(words.contains(&call.source) && !call.source.starts_with('-'));
            }
        }
    }
}
