//! Where gcc says that it looks for headers, programs and libraries.

/// As gcc spells them, with every `..` on the way.
#[derive(Debug, Default, PartialEq)]
pub struct SearchPaths {
    pub include: Vec<String>,
    /// The include directories that it left out, as they do not exist or repeat another.
    pub ignored: Vec<String>,
    pub programs: Vec<String>,
    pub libraries: Vec<String>,
}

impl SearchPaths {
    /// The arguments that make gcc say it. It must run with `LC_ALL=C`.
    pub fn question(language: &str) -> [&str; 5] {
        ["-E", "-v", "-x", language, "/dev/null"]
    }

    /// `None` if these are not gcc's messages.
    pub fn parse(said: &str) -> Option<Self> {
        let (before, rest) = said.split_once("#include \"...\" search starts here:\n")?;
        let searched = rest.split_once("End of search list.")?.0.lines().filter_map(|line| line.strip_prefix(' '));
        let ignored =
            before.lines().filter_map(|line| line.strip_prefix("ignoring ")?.split_once('"')?.1.strip_suffix('"'));
        let not_directories =
            before.lines().filter_map(|line| line.split_once("warning: ")?.1.strip_suffix(": not a directory"));
        let list = |start: &str| {
            let line = said.lines().find_map(|line| line.strip_prefix(start));
            line.into_iter().flat_map(|line| line.split(':')).map(str::to_owned).collect()
        };
        Some(Self {
            include: searched.map(str::to_owned).collect(),
            ignored: ignored.chain(not_directories).map(str::to_owned).collect(),
            programs: list("COMPILER_PATH="),
            libraries: list("LIBRARY_PATH="),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_directories_in_use_are_told_from_those_that_gcc_ignores() {
        let said = " t/cc1 -E\nignoring nonexistent directory \"a b\"\ncc1: warning: f: not a directory\n\
            ignoring duplicate directory \"d\"\n  as it is a non-system directory that duplicates a system directory\n\
            #include \"...\" search starts here:\n q\n#include <...> search starts here:\n t/bin/../include\n\
            End of search list.\n t/as\nCOMPILER_PATH=t/libexec/:t/bin/\nLIBRARY_PATH=t/lib/\n";
        let expected = SearchPaths {
            include: strings!["q", "t/bin/../include"],
            ignored: strings!["a b", "d", "f"],
            programs: strings!["t/libexec/", "t/bin/"],
            libraries: strings!["t/lib/"],
        };
        assert_eq!(SearchPaths::parse(said), Some(expected));
        assert_eq!(SearchPaths::parse("clang version 19"), None);
    }
}
