//! One row of a program's table of flags. A row says what a flag does; what to do about it is up to whoever asks.

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct Effects: u32 {
        /// It chooses the kind of output.
        const MODE = 1;
        /// It asks for a depfile, or shapes it.
        const DEPFILE = 1 << 1;
        /// Its value is a directory of the include path.
        const SEARCHES = 1 << 2;
        /// Its value is a header to include first.
        const INCLUDES = 1 << 3;
        const SYSROOT = 1 << 4;
        /// Its value names no file to read, whatever it looks like.
        const TEXT = 1 << 5;
        /// Only the preprocessor reads it.
        const PREPROCESSOR = 1 << 6;
        /// Its whole effect is in the object.
        const SELF_CONTAINED = 1 << 7;
        /// It reads the profile that it names, and nothing that this names in turn.
        const READS_PROFILE = 1 << 8;
        /// A profile is found by the object's path, which must be the same where it is written and where it is read.
        const PROFILE_GUIDED = 1 << 9;
        /// It writes a file besides the output.
        const WRITES = 1 << 10;
        /// The output holds its own path, by which a debugger or the program finds another file.
        const RECORDS_OUTPUT = 1 << 11;
        /// The output holds the paths of the sources, and for `DEBUG` their lines.
        const RECORDS_PATHS = 1 << 12;
        const DEBUG = 1 << 13;
        const LTO = 1 << 14;
        const COLOURS = 1 << 15;
        /// Its objects do not link without the same flag.
        const LINK_NEEDS = 1 << 16;
        /// No record can cover what it reads, writes or reports.
        const UNCACHED = 1 << 17;
        /// Commas separate its values, and each use adds more.
        const LIST = 1 << 18;
        /// Its values are files of more arguments.
        const OPTIONS_FILE = 1 << 19;
        /// Its values are the flags of another program.
        const TO_COMPILER = 1 << 20;
        const TO_ASSEMBLER = 1 << 21;
        const TO_LINKER = 1 << 22;
        const TO_OTHER = 1 << 23;
        const ARCHITECTURE = 1 << 24;
        /// Its output holds one architecture.
        const ONE_ARCH = 1 << 25;
        const DEVICE_LINK = 1 << 26;
        /// It writes files that only nvcc itself can, and none of its phases.
        const WHOLE_NVCC = 1 << 27;
        /// `ptxas` applies it to each kernel by itself.
        const BY_KERNEL = 1 << 28;
        /// `cicc`'s output then describes or quotes the source, or is compiled further with other files.
        const WHOLE_CICC = 1 << 29;
        /// It makes nvcc run `tileiras`.
        const TILES = 1 << 30;
        /// The output or the messages may depend on declarations that nothing uses, or on macros.
        const WHOLE_HEADERS = 1 << 31;
    }
}

/// How a flag gets its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Takes {
    Nothing,
    /// The next word, or what follows `=`.
    Value,
    /// The same, unless the next word is a flag or there is none.
    Optional,
    /// As `Value`, or what follows a name with one dash directly, as in `-Ipath`.
    Joined,
    /// The same, if that is a number, as in `-t2`.
    Number,
    /// The rest of its word, which may be empty. Such a row stands for all the flags that start so.
    Rest,
}

#[derive(Debug, PartialEq)]
pub struct Flag {
    /// The first is the one that code asks for.
    pub names: &'static [&'static str],
    pub takes: Takes,
    pub effects: Effects,
}

/// A word that is no flag.
pub(super) static INPUT: Flag = Flag { names: &["input"], takes: Takes::Nothing, effects: Effects::empty() };
pub(super) static UNKNOWN: Flag = Flag { names: &["unknown"], takes: Takes::Nothing, effects: Effects::empty() };

/// Rows of `NAMES: TAKES, EFFECTS;`.
macro_rules! flags {
    ($($($name:literal)+: $takes:ident $(, $($effect:ident)|+)?;)*) => {
        &[$($crate::compiler::flag::Flag {
            names: &[$($name),+],
            takes: $crate::compiler::flag::Takes::$takes,
            effects: $crate::compiler::flag::Effects::empty()$($(.union($crate::compiler::flag::Effects::$effect))+)?,
        }),*]
    };
}
pub(super) use flags;
