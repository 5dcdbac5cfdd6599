//! What gcc's flags make it read and write. A flag that is not listed here is not understood.

use std::path::Path;

use crate::base::Result;

/// Their value may be the next argument.
const WITH_VALUE: [&str; 19] = [
    "-D",
    "-U",
    "-I",
    "-isystem",
    "-isysroot",
    "-iquote",
    "-idirafter",
    "-include",
    "-imacros",
    "--sysroot",
    "--param",
    "-B",
    "-x",
    "-L",
    "-l",
    "-T",
    "-u",
    "-z",
    "-Xlinker",
];
const HARMLESS: [&str; 20] = [
    "-w",
    "-ansi",
    "-pedantic",
    "-pedantic-errors",
    "-pipe",
    "-pthread",
    "-p",
    "-pg",
    "-nostdinc",
    "-nostdinc++",
    "-nostdlib",
    "-no-canonical-prefixes",
    "-shared",
    "-static",
    "-static-libgcc",
    "-static-libstdc++",
    "-rdynamic",
    "-pie",
    "-no-pie",
    "-s",
];
/// The starts of more, less those of `OTHER_FILES`.
const HARMLESS_STARTS: [&str; 7] = ["-O", "-std=", "--std=", "-W", "-m", "-f", "-g"];
/// The starts of flags that read or write other files, change how the source is read, or report on the run itself.
const OTHER_FILES: [&str; 35] = [
    "-fauto-profile",
    "-fbranch-probabilities",
    "-fcallgraph-info",
    "-fcompare-debug",
    "-fcondition-coverage",
    "-fdeps-",
    "-fdiagnostics-add-output",
    "-fdiagnostics-format",
    "-fdiagnostics-set-output",
    "-fdirectives-only",
    "-fdump-",
    "-flang-info",
    "-fmem-report",
    "-fmodule",
    "-fopt-info",
    "-fpath-coverage",
    "-fpch-",
    "-fplugin",
    "-fpost-ipa-mem-report",
    "-fpre-ipa-mem-report",
    "-fpreprocessed",
    "-fprofile",
    "-frecord-gcc-switches",
    "-frepo",
    "-fsave-optimization-record",
    "-fsearch-include-path",
    "-fstack-usage",
    "-fstats",
    "-fsyntax-only",
    "-ftest-coverage",
    "-ftime-report",
    "-gsplit-dwarf",
    "-gtoggle",
    "-Wa,",
    "-Wp,",
];
/// The starts of what `-Wp,` and `-Wa,` may hand on.
const FOR_PREPROCESSOR: [&str; 2] = ["-D", "-U"];
const FOR_ASSEMBLER: [&str; 6] =
    ["-m", "--no", "--compress-debug", "--gdwarf", "--fatal-warnings", "--generate-missing"];
/// The starts of flags whose value is only text, though it may look like a path.
const WITH_TEXT: [&str; 6] =
    ["-ffile-prefix-map=", "-fdebug-prefix-map=", "-fmacro-prefix-map=", "-frandom-seed=", "-Wl,", "-Wp,"];

#[derive(Debug, Default)]
pub struct GccFlags {
    /// Less those that include a header, for asking gcc about itself.
    pub for_questions: Vec<String>,
    /// The headers of `-include` and `-imacros`.
    pub forced: Vec<String>,
    /// The directories of `-B`, whose `include` is searched if it exists.
    pub program_directories: Vec<String>,
    /// From `-x`.
    pub language: Option<String>,
    /// The output may hold the working directory and the headers' paths in a form that no search finds.
    pub records_paths: bool,
    pub has_lto: bool,
    pub chooses_colours: bool,
}

pub fn takes_next(flag: &str) -> bool {
    WITH_VALUE.contains(&flag)
}

/// A flag's name alone, for statistics.
pub fn name_of(flag: &str) -> &str {
    flag.split(['=', ',', '/']).next().unwrap_or(flag)
}

fn is_understood(flag: &str) -> bool {
    let starts = |flag: &str, starts: &[&str]| starts.iter().any(|start| flag.starts_with(start));
    let hands_on =
        |start, known| flag.strip_prefix(start).is_some_and(|list| list.split(',').all(|one| starts(one, known)));
    let may_name_file =
        || flag.split_once('=').is_some_and(|(_, value)| value.contains('/') || Path::new(value).is_file());
    let is_utf8 = || flag.strip_prefix("-finput-charset=").is_none_or(|name| name.eq_ignore_ascii_case("utf-8"));
    let is_listed = HARMLESS.contains(&flag)
        || hands_on("-Wp,", &FOR_PREPROCESSOR[..])
        || hands_on("-Wa,", &FOR_ASSEMBLER[..])
        || starts(flag, &HARMLESS_STARTS) && !starts(flag, &OTHER_FILES) && is_utf8();
    is_listed && (starts(flag, &WITH_TEXT) || !flag.starts_with("-f") || !may_name_file())
}

impl GccFlags {
    /// For all of a compile's arguments but the mode, the files and the dependency flags.
    pub fn parse(flags: &[String]) -> Result<Self> {
        let (mut found, mut rest, mut has_debug) = (Self::default(), flags.iter(), false);
        while let Some(flag) = rest.next() {
            let is_joined =
                |name: &&&str| flag.starts_with(**name) && !["-u", "-z", "-T"].contains(name) || flag == **name;
            let Some(name) = WITH_VALUE.iter().find(is_joined).filter(|_| flag != "-I-") else {
                if !is_understood(flag) {
                    return Err(failed!("it has {}", name_of(flag)));
                }
                has_debug = flag != "-g0" && (has_debug || flag.starts_with("-g") && !flag.starts_with("-gno-"));
                found.has_lto |= flag.starts_with("-flto");
                found.chooses_colours |= flag.contains("diagnostics-color") || flag == "-fdiagnostics-plain-output";
                found.for_questions.push(flag.clone());
                continue;
            };
            let apart =
                if flag == name { Some(rest.next().ok_or_else(|| failed!("{name} has no value"))?) } else { None };
            let value = apart.map_or(&flag[name.len()..], String::as_str).to_owned();
            match *name {
                "-include" | "-imacros" => found.forced.push(value),
                "-x" => found.language = Some(value),
                _ => {
                    found.program_directories.extend(Some(value).filter(|_| *name == "-B"));
                    found.for_questions.extend([flag].into_iter().chain(apart).cloned());
                }
            }
        }
        found.records_paths = has_debug || found.has_lto || flags.iter().any(|flag| flag.starts_with("-fsanitize="));
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<GccFlags> {
        GccFlags::parse(&shlex::split(line).unwrap())
    }

    #[test]
    fn a_flag_that_reads_or_writes_another_file_is_not_understood() {
        for flag in [
            "--coverage",
            "-fprofile-use",
            "-gsplit-dwarf",
            "-specs=s",
            "-fplugin=p",
            "-Wp,-DX,-MD,d",
            "-Wa,-adhln=list",
            "-fsanitize-ignorelist=Cargo.toml",
            "-fnew-flag=/a/b",
            "-finput-charset=UTF-16",
            "-save-temps",
            "-trigraphs",
            "-I-",
            "-I",
        ] {
            assert!(parse(flag).is_err(), "{flag}");
        }
        parse("-O2 -Wall -Wp,-D_FORTIFY_SOURCE=2 -Wa,--noexecstack -Wl,-rpath=/a -ffile-prefix-map=/a=. --param a=1")
            .unwrap();
    }

    #[test]
    fn values_are_told_from_flags() {
        let found = parse("-D -g -include a.h -imacrosb.h -x c -B tools").unwrap();
        assert_eq!((found.forced, found.language.unwrap()), (strings!["a.h", "b.h"], "c".to_owned()));
        assert_eq!((found.for_questions, found.records_paths), (strings!["-D", "-g", "-B", "tools"], false));
        let records = |line| parse(line).unwrap().records_paths;
        assert_eq!(["-ggdb -O2", "-g -g0", "-flto=auto -g0"].map(records), [true, false, true]);
    }
}
