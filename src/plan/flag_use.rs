//! What the user's flags make a tool consult that no depfile lists: response files, profiles, specs and the like.
//!
//! The flags go to the tool as they are. So where this errs it errs on the side of more, which costs only a rebuild.

use std::collections::BTreeSet;

use crate::base::{RelPath, Result};
use crate::compiler::nvcc::has_plain_quotes;
use crate::compiler::{Arg, Dialect, Effects};
use crate::includes::names_in_flag;
use crate::sources::{FlagUse, INPUTS, PROJECT};

/// The ways to write a step's root.
const ROOTS: [&str; 2] = ["/proc/self/cwd/", "/work/"];

/// Gives a declared file's bytes by its path in a step's root.
pub type Reader<'a> = &'a dyn Fn(&str) -> Result<Option<Vec<u8>>>;

fn from_root(path: &str) -> &str {
    ROOTS.iter().find_map(|root| path.strip_prefix(root)).unwrap_or(path)
}

fn goes_up(path: &str) -> bool {
    path.split('/').any(|part| part == "..")
}

/// A path under `project/` or `inputs/`, in its plain form.
pub fn declared(path: &str) -> Option<String> {
    let path: RelPath = from_root(path).parse().ok()?;
    [PROJECT, INPUTS].contains(&path.as_str().split('/').next()?).then(|| path.to_string())
}

/// The same, but a `..` stays: the step needs the directory before it, which may also be a link.
fn as_followed(path: &str) -> Option<String> {
    declared(path).map(|plain| if goes_up(path) { from_root(path).to_owned() } else { plain })
}

fn may_name_declared(word: &str) -> bool {
    [PROJECT, INPUTS].iter().any(|top| word.ends_with(top) || word.contains(&format!("{top}/")))
}

fn may_name_outside(word: &str) -> bool {
    // As in -B/opt/bin.
    let value = if word.starts_with('-') { word.get(2..).unwrap_or_default() } else { word };
    value
        .split(['=', ',', '@', ':'])
        .any(|path| path.starts_with('/') && !path.starts_with(ROOTS[0]) && path != "/dev/null" || goes_up(path))
}

/// For a flag whose meaning is not known.
fn note_word(word: &str, is_profile: bool, found: &mut FlagUse) -> Result<()> {
    found.is_native |= word.contains("=native");
    if may_name_outside(word) {
        found.outside.get_or_insert_with(|| word.to_owned());
    }
    if may_name_declared(word) {
        let starts = [PROJECT, INPUTS].into_iter().filter_map(|top| word.find(&format!("{top}/")));
        let path = starts.min().map(|at| &word[at..]);
        // A tool takes a directory or a profile that it cannot reach for an empty one.
        if path.is_some_and(goes_up) {
            return Err(invalid!("`{word}` cannot be followed through `..`").help("write the path without `..`"));
        }
        let named = path.and_then(declared);
        // Specs, plugins and `-B` directories can lead to any other file, and "" starts every path.
        if !is_profile || named.is_none() {
            found.reads.prefixes.insert(String::new());
        }
        found.reads.prefixes.extend(named.filter(|path| path.contains('/')));
    }
    Ok(())
}

fn note(arg: &Arg, found: &mut FlagUse) -> Result<()> {
    arg.words.iter().for_each(|word| names_in_flag(word, &mut found.reads));
    if arg.has(Effects::INCLUDES) {
        found.forced_includes.extend(arg.values().map(str::to_owned));
    } else if arg.has(Effects::SEARCHES) {
        // nvcc takes the quotes off what an options file leaves it.
        let paths = arg.values().flat_map(|path| [path.to_owned(), path.replace('"', "")]);
        found.reads.directories.extend(paths.filter_map(|path| as_followed(&path)));
    } else if !arg.has(Effects::TEXT) {
        arg.words.iter().try_for_each(|word| note_word(word, arg.has(Effects::READS_PROFILE), found))?;
    }
    Ok(())
}

/// For the flags of a compile or a link.
pub fn of(dialect: &Dialect, flags: &[String], read: Reader) -> Result<FlagUse> {
    let (mut found, mut seen) = (FlagUse::default(), BTreeSet::new());
    let args = dialect.flatten(flags, &mut |spelt, reader| {
        let Some(path) = as_followed(spelt) else { return Ok(None) };
        let Some(bytes) = read(&path)? else { return Ok(None) };
        let text = String::from_utf8_lossy(&bytes).into_owned();
        // nvcc's own way with quotes is not known in full, so such a file may lead to any other.
        if reader.is_nvidias() && !has_plain_quotes(&text) {
            found.reads.prefixes.insert(String::new());
        }
        if spelt.starts_with(ROOTS[1]) {
            found.outside.get_or_insert(format!("@{spelt}"));
        }
        found.reads.files.insert(path.clone());
        Ok(Some(if seen.insert(path) { text } else { String::new() }))
    })?;
    let mut prefix = "";
    for arg in args.iter() {
        match arg.name() {
            "-iprefix" => {
                prefix = &arg.value;
                // gcc looks for its own directories there too, as `include-fixed` and `include/c++`.
                found.reads.prefixes.extend(declared(&format!("{prefix}include")));
                note(arg, &mut found)?;
            }
            "-iwithprefix" => found.reads.directories.extend(as_followed(&format!("{prefix}{}", arg.value))),
            _ => note(arg, &mut found)?,
        }
    }
    Ok(FlagUse {
        words: args.words(),
        writes_files: args.has(Effects::WRITES),
        records_output_path: args.has(Effects::RECORDS_OUTPUT) && !args.has(Effects::PROFILE_GUIDED),
        needs_whole_nvcc: args.has(Effects::WHOLE_NVCC),
        ..found
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::gcc::GCC;
    use crate::compiler::nvcc::NVCC;

    fn used(line: &str) -> FlagUse {
        let read = |path: &str| {
            Ok(match path {
                "project/a.rsp" => Some("-O1 '@project/b, =c.rsp' @project/a.rsp".into()),
                "project/b, =c.rsp" => Some("-march=native -fprofile-use=inputs/x/prof -DH=<t.tbl>".into()),
                _ => None,
            })
        };
        of(&GCC, &shlex::split(line).unwrap(), &read).unwrap()
    }

    fn prefixes(line: &str) -> Vec<String> {
        used(line).reads.prefixes.into_iter().collect()
    }

    #[test]
    fn response_files_are_followed_at_any_depth_and_path() {
        for flag in [
            "@project/a.rsp",
            "@./project//a.rsp",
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
        let found = used("-iquote project/q -Wp,-Iinputs/x/inc -isystem /opt -include a.h --imacros=project/b.h");
        assert_eq!(Vec::from_iter(found.reads.directories), ["inputs/x/inc", "project/q"]);
        assert_eq!(Vec::from_iter(found.forced_includes), ["a.h", "project/b.h"]);
        let found = used("-iwithprefix x -iprefix project/ -iwithprefixbefore a --include-with-prefix=b");
        assert_eq!(Vec::from_iter(found.reads.directories), ["project/a", "project/b"]);
        let flags = strings!["--pre-include=a.h,b.h", "-Xcompiler", "-iquote,project/q"];
        let found = of(&NVCC, &flags, &|_| Ok(None)).unwrap();
        assert_eq!(Vec::from_iter(found.forced_includes), ["a.h", "b.h"]);
        assert_eq!(Vec::from_iter(found.reads.directories), ["project/q"]);
    }

    #[test]
    fn nvccs_options_files_are_read() {
        for (text, is_plain) in [
            ("-I\"project/a,project/b\"", false),
            ("-I\\\"project/a\\\" -Iproject/b", false),
            ("-isystem project/a,project/b", true),
        ] {
            let read = |path: &str| Ok(Some(if path == "project/outer" { "-optf project/inner" } else { text }.into()));
            let found = of(&NVCC, &["--options-file=project/outer".into()], &read).unwrap().reads;
            assert_eq!(Vec::from_iter(found.files), ["project/inner", "project/outer"]);
            assert_eq!(Vec::from_iter(found.directories), ["project/a", "project/b"], "{text}");
            assert_eq!(found.prefixes.is_empty(), is_plain, "{text}");
        }
    }

    #[test]
    fn a_path_that_goes_up_is_followed_or_refused() {
        assert_eq!(Vec::from_iter(used("-iquote /work/project/a/../b").reads.directories), ["project/a/../b"]);
        for flag in ["-fprofile-use=project/a/../p", "-Bproject/a/..", "-iprefix project/a/../"] {
            assert!(of(&GCC, &shlex::split(flag).unwrap(), &|_| Ok(None)).is_err(), "{flag}");
        }
    }

    #[test]
    fn paths_outside_the_root_are_noticed() {
        for flag in ["@/etc/flags", "-fprofile-use=/data", "-B/opt/bin", "-specs=../s", "-Wl,--version-script=/v"] {
            assert!(used(flag).outside.is_some(), "{flag}");
        }
        let flags = strings!["-Xcompiler=-Wall,-fprofile-use=/data"];
        assert_eq!(of(&NVCC, &flags, &|_| Ok(None)).unwrap().outside.unwrap(), "-fprofile-use=/data");
    }

    #[test]
    fn flags_that_write_other_files_are_noticed() {
        let effects = |line| (used(line).writes_files, used(line).records_output_path);
        assert_eq!(["-O2 -ansi -g", "-fprofile-generate"].map(effects), [(false, false); 2]);
        assert_eq!(["--coverage", "-gsplit-dwarf"].map(effects), [(true, true); 2]);
        assert_eq!(["-Wl,-Map,m", "-Wa,-adhln=l", "-gsplit-dwarf -fprofile-use"].map(effects), [(true, false); 3]);
        assert!(of(&NVCC, &["-Xcompiler=-gsplit-dwarf".into()], &|_| Ok(None)).unwrap().records_output_path);
        let is_whole = |line| of(&NVCC, &shlex::split(line).unwrap(), &|_| Ok(None)).unwrap().needs_whole_nvcc;
        let lines = ["--keep", "-fdevice-time-trace=-", "-Xcompiler -save-temps", "--keep-device-functions"];
        assert_eq!(lines.map(is_whole), [true, true, false, false]);
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn no_flag_panics(flags in proptest::collection::vec("(-|é|@|project|/|\\.\\.|=|,|-Wp,|-Xcompiler|'){0,6}", 0..4)) {
            let read = |path: &str| Ok(Some(format!("@{path} {path}").into_bytes()));
            for error in [&GCC, &NVCC].into_iter().filter_map(|dialect| of(dialect, &flags, &read).err()) {
                assert!(error.to_string().contains("through `..`"), "{error}");
            }
        }
    }
}
