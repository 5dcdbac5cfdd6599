//! The flags of a compile by gcc, when all that they make it read and write is known.

use super::flags::{ASSEMBLER, GCC};
use crate::base::{Result, unique};
use crate::compiler::{Arg, Args, Dialect, Effects};

/// All of a compile's arguments but the mode, the files and the dependency flags.
#[derive(Debug, Default)]
pub struct GccFlags {
    pub args: Args,
}

fn is_understood(arg: &Arg, is_file: &dyn Fn(&str) -> bool) -> bool {
    let handed_on = |dialect: &Dialect| dialect.parse(GCC.handed_on(arg)).0.into_iter();
    match arg.name() {
        _ if arg.has(Effects::TO_COMPILER) => handed_on(&GCC).all(|one| one.is(&["-D", "-U"]) && !one.lacks_value),
        _ if arg.has(Effects::TO_ASSEMBLER) => handed_on(&ASSEMBLER).all(|one| one.has(Effects::SELF_CONTAINED)),
        // The scan of include lines reads no other.
        "-finput-charset=" => arg.value.eq_ignore_ascii_case("utf-8"),
        // Other forms name a socket or a program.
        "-fmodule-mapper=" => is_file(&arg.value) && !arg.value.contains(['<', '=', '|', ':', '?']),
        _ if arg.is_unknown() || arg.is_input() || arg.has(Effects::UNCACHED | Effects::MODE | Effects::DEPFILE) => {
            false
        }
        // A flag that a later gcc adds may read the file that it names.
        name if name.starts_with("-f") && !arg.has(Effects::TEXT) => {
            arg.words[0].split_once('=').is_none_or(|(_, value)| !value.contains('/') && !is_file(value))
        }
        _ => true,
    }
}

impl GccFlags {
    pub fn new(args: Args, is_file: &dyn Fn(&str) -> bool) -> Result<Self> {
        args.require_values()?;
        // With no map, gcc finds modules by their names.
        let is_half = args.has_any(&["-fmodules-ts"]) != args.has_any(&["-fmodule-mapper="]);
        let is_bad = |arg: &&Arg| !is_understood(arg, is_file) || is_half && arg.name().starts_with("-fmodule");
        if let Some(arg) = args.iter().find(is_bad) {
            return Err(failed!("it has {}", arg.spelt_name()));
        }
        Ok(Self { args })
    }

    /// For a run that makes no object: it includes no header for them, and writes no file.
    pub fn for_questions(&self) -> Vec<String> {
        self.args.words_without(|arg| arg.has(Effects::INCLUDES) || arg.is(&["-x", "-fdeps-format="]))
    }

    pub fn for_preprocessing(&self) -> Vec<String> {
        self.args.words_without(|arg| arg.is(&["-fdeps-format="]))
    }

    /// The headers of `-include` and `-imacros`.
    pub fn forced(&self) -> Vec<String> {
        self.args.with(Effects::INCLUDES).map(|arg| arg.value.clone()).collect()
    }

    /// As the lines of a header.
    pub fn defines(&self) -> String {
        let handed_on = GCC.parse(self.args.with(Effects::TO_COMPILER).flat_map(|arg| GCC.handed_on(arg)));
        super::as_header(self.args.values("-D").chain(handed_on.values("-D")))
    }

    /// gcc then reports an include directory that does not exist.
    pub fn needs_directories(&self) -> bool {
        self.args.values("-W").any(|warning| warning.ends_with("missing-include-dirs"))
    }

    /// The output may hold the working directory and the headers' paths in a form that no search finds.
    pub fn records_paths(&self) -> bool {
        let last = self.args.iter().rfind(|arg| arg.has(Effects::DEBUG) || arg.is(&["-g0"]));
        last.is_some_and(|arg| arg.has(Effects::DEBUG)) || self.args.has(Effects::RECORDS_PATHS)
    }

    /// Whether the colours of messages depend on where they go.
    pub fn has_automatic_colours(&self) -> bool {
        self.args.with(Effects::COLOURS).next_back().is_none_or(|arg| arg.value == "=auto")
    }

    /// The object or its notes hold the absolute path of the working directory.
    pub fn has_coverage(&self) -> bool {
        self.args.has_any(&["--coverage", "-fprofile-arcs", "-ftest-coverage"])
    }

    /// The endings of the files that it writes beside the output.
    pub fn side_files(&self) -> Vec<&'static str> {
        unique(self.args.with(Effects::WRITES).map(|arg| match arg.name() {
            "-gsplit-dwarf" => "dwo",
            "-fstack-usage" => "su",
            "-fdeps-format=" => "ddi",
            _ => "gcno",
        }))
    }

    /// Whether the output's path changes what is written, or where.
    pub fn depends_on_output(&self) -> bool {
        self.args.has(Effects::WRITES | Effects::RECORDS_OUTPUT)
    }

    pub fn module_map(&self) -> Option<&str> {
        self.args.last("-fmodule-mapper=")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<GccFlags> {
        GccFlags::new(GCC.parse(line.split(' ')), &|path| path == "file")
    }

    #[test]
    fn a_flag_that_reads_or_writes_an_unknown_file_is_not_understood() {
        for flag in [
            "-fprofile-use",
            "-fprofile-note=n",
            "-specs=s",
            "-fplugin=p",
            "-Wp,-DX,-MD,d",
            "-Xpreprocessor -D",
            "-Wa,-adhln=list",
            "-Wa,-Iasm",
            "-fsanitize-ignorelist=file",
            "-fnew-flag=/a/b",
            "-finput-charset=UTF-16",
            "-fmodules-ts",
            "-fmodules-ts -fmodule-mapper=none",
            "-fmodules-ts -fmodule-mapper=file -fmodule-header",
            "-fdeps-format=p1689r5 -fdeps-file=d",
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
        let found = parse("-D -g -include a.h -imacrosb.h -x c -B tools -Wp,-DA=b").unwrap();
        assert_eq!((found.forced(), found.defines()), (strings!["a.h", "b.h"], "#define -g 1\n#define A b\n".into()));
        assert_eq!(found.for_questions(), ["-D", "-g", "-B", "tools", "-Wp,-DA=b"]);
        let records = |line| parse(line).unwrap().records_paths();
        assert_eq!(["-D -g", "-ggdb -O2", "-g -g0", "-flto=auto -g0"].map(records), [false, true, false, true]);
    }

    #[test]
    fn each_file_that_a_known_flag_writes_has_its_ending() {
        let writes = |effects: Effects| effects.contains(Effects::WRITES) && !effects.contains(Effects::UNCACHED);
        let writing = GCC.flags.iter().filter(|flag| writes(flag.effects)).map(|flag| flag.names[0]);
        let endings = writing.map(|name| format!("{name} {}", parse(name).unwrap().side_files()[0]));
        assert_eq!(
            Vec::from_iter(endings),
            ["-gsplit-dwarf dwo", "--coverage gcno", "-ftest-coverage gcno", "-fstack-usage su", "-fdeps-format= ddi"]
        );
    }

    #[test]
    fn the_last_flag_chooses_the_colours() {
        let is_automatic = |line| parse(line).unwrap().has_automatic_colours();
        let lines = ["-O2", "-fno-diagnostics-color -fdiagnostics-color=auto", "-fdiagnostics-color=never"];
        assert_eq!(lines.map(is_automatic), [true, true, false]);
    }
}
