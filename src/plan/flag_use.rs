//! What the user's flags make a tool consult that no depfile lists: response files, profiles, specs and the like.
//!
//! The flags go to the tool as they are. So where this errs it errs on the side of more, which costs only a rebuild.

use std::collections::BTreeSet;

use crate::base::{RelPath, Result};
use crate::inputs::{FlagUse, INPUTS, PROJECT, names_in_flag};

/// The starts of flags that add a directory to the include path, and of those that include a header.
const SEARCHED: [&str; 5] = ["-I", "-isystem", "-iquote", "-idirafter", "--system-include"];
const FORCED: [&str; 3] = ["-include", "-imacros", "--pre-include"];
/// The starts of flags that read nothing. The value may be the next word.
const COVERED: [&str; 15] = [
    "-D",
    "-U",
    "--define-macro",
    "-MF",
    "-MT",
    "-MQ",
    "-frandom-seed=",
    "-ffile-prefix-map=",
    "-fdebug-prefix-map=",
    "-fmacro-prefix-map=",
    "-rpath",
    "--rpath",
    "-soname",
    "--dynamic-linker",
    "-dynamic-linker",
];
/// The starts of flags that read the file or the folder that they name, and nothing that it names in turn.
const PROFILES: [&str; 2] = ["-fprofile-", "-fauto-profile"];
/// The starts of the flags of gcc, the assembler and the linker that write another file. A file from a flag that is not
/// listed is kept too, but the step may go to a cluster in vain.
const WRITING: [&str; 18] = [
    "--coverage",
    "-coverage",
    "-ftest-coverage",
    "-gsplit-dwarf",
    "-fstack-usage",
    "-fcallgraph-info",
    "-fdump-",
    "-fopt-info",
    "-fsave-optimization-record",
    "-fdiagnostics-format",
    "-fdiagnostics-add-output",
    "-fdiagnostics-set-output",
    "-save-temps",
    "--save-temps",
    "-aux-info",
    "-time=",
    "-Map",
    "--Map",
];
const RECORDING_OUTPUT_PATH: [&str; 4] = ["--coverage", "-coverage", "-fprofile-arcs", "-gsplit-dwarf"];
/// A profile is found by the object's path, which must be the same in the build that writes it and the one that reads it.
const PROFILE_GUIDED: [&str; 3] = ["-fprofile-generate", "-fprofile-use", "-fbranch-probabilities"];
/// nvcc's flags that keep its intermediate files, and those that time its phases.
pub const KEEPING: [&str; 4] = ["--keep", "-keep", "--save-temps", "-save-temps"];
const TIMING: [&str; 4] = ["--fdevice-time-trace", "-fdevice-time-trace", "--time", "-time"];
/// These hand the next word to another program.
const HANDS_ON: [&str; 6] =
    ["-Xcompiler", "--compiler-options", "-Xpreprocessor", "-Xassembler", "-Xlinker", "--for-assembler"];
/// The ways to write a step's root.
const ROOTS: [&str; 2] = ["/proc/self/cwd/", "/work/"];

/// Gives a declared file's bytes by its path in a step's root.
pub type Reader<'a> = &'a dyn Fn(&str) -> Result<Option<Vec<u8>>>;

/// The words of a response file, as gcc and binutils split it.
pub fn response_words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', _) => word.get_or_insert_default().extend(characters.next()),
            ('"' | '\'', None) => (quote, word) = (Some(character), word.or(Some(String::new()))),
            (_, Some(open)) if character == open => quote = None,
            (_, None) if character.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.into_iter().chain(word).collect()
}

/// A path under `project/` or `inputs/`, in its plain form.
fn declared(path: &str) -> Option<String> {
    let path: RelPath = ROOTS.iter().find_map(|root| path.strip_prefix(root)).unwrap_or(path).parse().ok()?;
    [PROJECT, INPUTS].contains(&path.as_str().split('/').next()?).then(|| path.to_string())
}

fn may_name_declared(word: &str) -> bool {
    [PROJECT, INPUTS].iter().any(|top| word.ends_with(top) || word.contains(&format!("{top}/")))
}

fn may_name_outside(word: &str) -> bool {
    // As in -B/opt/bin.
    let value = if word.starts_with('-') { word.get(2..).unwrap_or_default() } else { word };
    value.split(['=', ',', '@', ':']).any(|path| {
        path.starts_with('/') && !path.starts_with(ROOTS[0]) && path != "/dev/null"
            || path.split('/').any(|part| part == "..")
    })
}

/// The words that each tool ends up with, in order, with the response files read. Notes those files in `found`.
fn flatten(flags: &[String], read: Reader, found: &mut FlagUse) -> Result<Vec<String>> {
    let (mut words, mut seen) = (Vec::new(), BTreeSet::new());
    let mut pending: Vec<String> = flags.iter().rev().cloned().collect();
    while let Some(word) = pending.pop() {
        if let Some(list) = ["-Wp,", "-Wa,", "-Wl,"].iter().find_map(|start| word.strip_prefix(start)) {
            pending.extend(list.rsplit(',').map(str::to_owned));
        } else if let Some(rest) = HANDS_ON.iter().find_map(|start| word.strip_prefix(start)) {
            pending.extend(rest.strip_prefix('=').map(str::to_owned));
        } else if let Some(path) = word.strip_prefix('@').and_then(declared)
            && let Some(bytes) = read(&path)?
        {
            if word.starts_with(&format!("@{}", ROOTS[1])) {
                found.outside.get_or_insert(word);
            }
            if seen.insert(path.clone()) {
                pending.extend(response_words(&String::from_utf8_lossy(&bytes)).into_iter().rev());
            }
            found.reads.files.insert(path);
        } else {
            words.push(word);
        }
    }
    Ok(words)
}

/// The words that gcc and the programs that it starts end up with.
pub fn words_of_gcc(flags: &[String], read: Reader) -> Result<Vec<String>> {
    flatten(flags, read, &mut FlagUse::default())
}

fn note_written_files(words: &[String], found: &mut FlagUse) {
    let has = |starts: &[&str]| words.iter().any(|word| starts.iter().any(|start| word.starts_with(start)));
    let has_listing = words.iter().any(|word| word.starts_with("-a") && word.contains('='));
    found.writes_files = has(&WRITING) || has_listing;
    found.records_output_path = has(&RECORDING_OUTPUT_PATH) && !has(&PROFILE_GUIDED);
}

/// For flags of gcc, in a compile or a link.
pub fn of_gcc(flags: &[String], read: Reader) -> Result<FlagUse> {
    let mut found = FlagUse::default();
    let words = flatten(flags, read, &mut found)?;
    note_written_files(&words, &mut found);
    for word in &words {
        names_in_flag(word, &mut found.reads);
    }
    found.words.clone_from(&words);
    let mut words = words.iter().peekable();
    while let Some(word) = words.next() {
        if let Some(start) = SEARCHED.iter().chain(&FORCED).chain(&COVERED).find(|start| word.starts_with(**start)) {
            let value = match &word[start.len()..] {
                "" => words.next_if(|value| !value.starts_with(['-', '@'])).map_or("", String::as_str),
                joined => joined.trim_start_matches('='),
            };
            if FORCED.contains(start) {
                found.forced_includes.insert(value.to_owned());
            } else if SEARCHED.contains(start) {
                found.reads.directories.extend(declared(value));
            }
            continue;
        }
        found.is_native |= word.contains("=native");
        if may_name_outside(word) {
            found.outside.get_or_insert_with(|| word.clone());
        }
        if may_name_declared(word) {
            let is_profile = PROFILES.iter().any(|start| word.starts_with(start));
            let starts = [PROJECT, INPUTS].into_iter().filter_map(|top| word.find(&format!("{top}/")));
            let named = starts.min().and_then(|at| declared(&word[at..]));
            // Specs, plugins and `-B` directories can lead to any other file, and "" starts every path.
            if !is_profile || named.is_none() {
                found.reads.prefixes.insert(String::new());
            }
            found.reads.prefixes.extend(named.filter(|path| path.contains('/')));
        }
    }
    Ok(found)
}

/// nvcc splits the values of its flags at commas, and a shell then splits them at spaces.
pub fn words_of_nvcc(flags: &[String]) -> Vec<String> {
    let mut words = Vec::new();
    for flag in flags {
        if flag.starts_with("-D") {
            words.push(flag.clone());
        } else {
            words.extend(response_words(&flag.replace("\\,", ",").replace(',', " ")));
        }
    }
    words
}

/// Whether nvcc itself gets a flag with one of these names, and does not just hand it on.
pub fn nvcc_has(flags: &[String], names: &[&str]) -> bool {
    let is_handed_on = |at: usize| at > 0 && HANDS_ON.contains(&flags[at - 1].as_str());
    let is_named = |flag: &str| names.contains(&flag.split('=').next().unwrap_or_default());
    flags.iter().enumerate().any(|(at, flag)| is_named(flag) && !is_handed_on(at))
}

pub fn of_nvcc(flags: &[String], read: Reader) -> Result<FlagUse> {
    let needs_whole_nvcc = nvcc_has(flags, &KEEPING) || nvcc_has(flags, &TIMING);
    Ok(FlagUse { needs_whole_nvcc, ..of_gcc(&words_of_nvcc(flags), read)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn used(line: &str) -> FlagUse {
        let read = |path: &str| {
            Ok(match path {
                "project/a.rsp" => Some("-O1 '@project/b, =c.rsp' @project/a.rsp".into()),
                "project/b, =c.rsp" => Some("-march=native -fprofile-use=inputs/x/prof -DH=<t.tbl>".into()),
                _ => None,
            })
        };
        of_gcc(&shlex::split(line).unwrap(), &read).unwrap()
    }

    fn prefixes(line: &str) -> Vec<String> {
        used(line).reads.prefixes.into_iter().collect()
    }

    #[test]
    fn response_files_are_followed_at_any_depth_and_path() {
        for flag in [
            "@project/a.rsp",
            "@./project/x/../a.rsp",
            "-Wp,-DX,@/proc/self/cwd/project/a.rsp",
            "-Xassembler @project/a.rsp",
        ] {
            assert_eq!(prefixes(flag), ["inputs/x/prof"], "{flag}");
            assert_eq!(Vec::from_iter(used(flag).reads.files), ["project/a.rsp", "project/b, =c.rsp"], "{flag}");
            assert!(used(flag).is_native && used(flag).reads.names.contains("t.tbl") && used(flag).outside.is_none());
        }
    }

    #[test]
    fn a_flag_that_may_lead_further_reads_everything() {
        for line in
            ["-Bproject/tools", "-B project", "-specs=inputs/x/s", "@project/missing.rsp", "--sysroot project/root"]
        {
            assert_eq!(prefixes(line)[0], "", "{line}");
        }
        for line in [
            "-DDIR=project/x -D MODE=native",
            "-include project/a.h",
            "-ffile-prefix-map=project/=/src",
            "-Wl,-rpath,/opt",
        ] {
            assert!(prefixes(line).is_empty() && used(line).outside.is_none() && !used(line).is_native, "{line}");
        }
    }

    #[test]
    fn flags_add_to_the_include_path_and_force_headers() {
        let found = used("-iquote project/q -Wp,-Iinputs/x/inc -isystem /opt -include a.h --pre-include=project/b.h");
        assert_eq!(Vec::from_iter(found.reads.directories), ["inputs/x/inc", "project/q"]);
        assert_eq!(Vec::from_iter(found.forced_includes), ["a.h", "project/b.h"]);
    }

    #[test]
    fn paths_outside_the_root_are_noticed() {
        for flag in ["@/etc/flags", "-fprofile-use=/data", "-B/opt/bin", "-specs=../s", "-Wl,--version-script=/v"] {
            assert!(used(flag).outside.is_some(), "{flag}");
        }
        let flags = strings!["-Xcompiler=-Wall,-fprofile-use=/data"];
        assert_eq!(of_nvcc(&flags, &|_| Ok(None)).unwrap().outside.unwrap(), "-fprofile-use=/data");
    }

    #[test]
    fn flags_that_write_other_files_are_noticed() {
        let effects = |line| (used(line).writes_files, used(line).records_output_path);
        assert_eq!(["-O2 -ansi -g", "-fprofile-generate"].map(effects), [(false, false); 2]);
        assert_eq!(["--coverage", "-Xcompiler=-gsplit-dwarf"].map(effects), [(true, true); 2]);
        assert_eq!(["-Wl,-Map,m", "-Wa,-adhln=l", "-gsplit-dwarf -fprofile-use"].map(effects), [(true, false); 3]);
        let is_whole = |line| of_nvcc(&shlex::split(line).unwrap(), &|_| Ok(None)).unwrap().needs_whole_nvcc;
        let lines = ["--keep", "-fdevice-time-trace=-", "-Xcompiler -save-temps", "--keep-device-functions"];
        assert_eq!(lines.map(is_whole), [true, true, false, false]);
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn response_files_give_back_their_words(words in proptest::collection::vec("[a é'\"\\\\\n]{0,5}", 0..5)) {
            let quoted = |word: &String| format!("\"{}\"\n", word.replace('\\', "\\\\").replace('"', "\\\""));
            assert_eq!(response_words(&words.iter().map(quoted).collect::<String>()), words);
        }

        #[test]
        fn no_flag_panics(flags in proptest::collection::vec("(-|é|@|project|/|\\.\\.|=|,|-Wp,|-Xcompiler|'){0,6}", 0..4)) {
            let read = |path: &str| Ok(Some(format!("@{path} {path}").into_bytes()));
            assert_eq!(of_gcc(&flags, &read).is_ok(), of_nvcc(&flags, &read).is_ok());
        }
    }
}
