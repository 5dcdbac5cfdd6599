//! The flags of gcc and of binutils. Of the rows that fit a word, the one with the longest name counts.

use crate::compiler::flag::flags;
use crate::compiler::{Dialect, Effects};

pub static GCC: Dialect = Dialect {
    is_nvidias: false,
    hands_on: &[(Effects::TO_COMPILER, &GCC), (Effects::TO_ASSEMBLER, &ASSEMBLER), (Effects::TO_LINKER, &LINKER)],
    flags: flags! {
        "-c" "--compile": Nothing, MODE;
        "-S" "--assemble": Nothing, MODE;
        "-E" "--preprocess": Nothing, MODE | UNCACHED;
        "-M" "-MM": Nothing, MODE | DEPFILE | UNCACHED;
        "-o" "--output": Joined;
        "-x" "--language": Joined, PREPROCESSOR;

        "-MD": Nothing, DEPFILE;
        "-MMD": Nothing, DEPFILE;
        "-MP": Nothing, DEPFILE;
        "-MF": Joined, DEPFILE | TEXT;
        "-MT": Joined, DEPFILE | TEXT;
        "-MQ": Joined, DEPFILE | TEXT;

        "-D" "--define-macro": Joined, PREPROCESSOR | TEXT;
        "-U" "--undefine-macro": Joined, PREPROCESSOR | TEXT;
        "-I" "--include-directory": Joined, PREPROCESSOR | SEARCHES;
        "-isystem": Joined, PREPROCESSOR | SEARCHES;
        "-iquote": Joined, PREPROCESSOR | SEARCHES;
        "-idirafter" "--include-directory-after": Joined, PREPROCESSOR | SEARCHES;
        "-iprefix" "--include-prefix": Joined, UNCACHED;
        "-iwithprefix" "-iwithprefixbefore" "--include-with-prefix" "--include-with-prefix-after"
            "--include-with-prefix-before": Joined, UNCACHED;
        "-include" "--include": Joined, PREPROCESSOR | INCLUDES;
        "-imacros" "--imacros": Joined, INCLUDES;
        "-isysroot": Joined, SYSROOT;
        "--sysroot": Value, SYSROOT;
        "-I-": Nothing, UNCACHED;
        "-nostdinc" "-nostdinc++": Nothing;
        "-B": Joined;

        "-Wp,": Rest, TO_COMPILER | LIST;
        "-Xpreprocessor": Value, TO_COMPILER;
        "-Wa,": Rest, TO_ASSEMBLER | LIST;
        "-Xassembler" "--for-assembler": Value, TO_ASSEMBLER;
        "-Wl,": Rest, TO_LINKER | LIST | SELF_CONTAINED;
        "-Xlinker" "--for-linker": Value, TO_LINKER;

        "-l": Joined;
        "-L": Joined;
        "-T" "-u" "-z": Value;
        "-shared": Nothing;
        "-static" "-static-libgcc" "-static-libstdc++" "-nostdlib" "-rdynamic" "-pie" "-no-pie" "-s": Nothing;

        "-O": Rest, SELF_CONTAINED;
        "-std" "--std": Value, SELF_CONTAINED;
        "-W": Rest, SELF_CONTAINED;
        "-m": Rest, SELF_CONTAINED;
        "-w" "-pedantic" "-pedantic-errors" "-pthread" "-no-canonical-prefixes": Nothing, SELF_CONTAINED;
        "-ansi" "-pipe" "-p" "-pg": Nothing;
        "--param": Value;

        "-g": Rest, DEBUG;
        "-g0": Nothing, SELF_CONTAINED;
        "-g3" "-ggdb3": Nothing, DEBUG | WHOLE_HEADERS;
        "-gno-": Rest;
        "-gtoggle": Nothing, UNCACHED;
        "-gsplit-dwarf": Nothing, DEBUG | WRITES | RECORDS_OUTPUT;

        "-f": Rest;
        "-fno-" "-fvisibility" "-fexceptions" "-frtti" "-ffast-math" "-ffp-contract" "-fwrapv": Rest, SELF_CONTAINED;
        "-fPI" "-fpi" "-ffunction-sections" "-fdata-sections" "-fstack-protector": Rest, SELF_CONTAINED;
        "-fomit-frame-pointer" "-funroll-loops" "-fopenmp-" "-ftree-vectorize" "-fstrict-": Rest, SELF_CONTAINED;
        "-fstack-clash-protection" "-fcf-protection" "-fmessage-length=": Rest, SELF_CONTAINED;
        "-fpermissive" "-fno-eliminate-unused-" "-fno-toplevel-reorder": Rest, SELF_CONTAINED | WHOLE_HEADERS;
        "-fno-working-directory": Nothing, SELF_CONTAINED | WHOLE_HEADERS;
        "-ffile-prefix-map=" "-fdebug-prefix-map=" "-fmacro-prefix-map=": Rest, SELF_CONTAINED | TEXT;
        "-frandom-seed=": Rest, TEXT;
        "-finput-charset=": Rest;
        "-fverbose-asm": Nothing;
        "-fdiagnostics-color": Rest, SELF_CONTAINED | COLOURS;
        "-fno-diagnostics-color": Nothing, SELF_CONTAINED | COLOURS;
        "-fdiagnostics-plain-output": Nothing, COLOURS;
        "-flto": Rest, LTO | RECORDS_PATHS;
        "-fsanitize=": Rest, LINK_NEEDS | RECORDS_PATHS;
        "-fopenmp": Nothing, LINK_NEEDS | SELF_CONTAINED;
        "-fopenacc" "-fgnu-tm": Nothing, LINK_NEEDS;
        "-ftree-parallelize-loops=": Rest, LINK_NEEDS;

        "--coverage" "-coverage": Nothing, WRITES | RECORDS_OUTPUT | LINK_NEEDS;
        "-fprofile-arcs": Nothing, RECORDS_OUTPUT | LINK_NEEDS;
        "-ftest-coverage": Nothing, WRITES;
        "-fprofile-abs-path": Nothing;
        "-fprofile-update=": Rest;
        "-fprofile-generate": Rest, READS_PROFILE | PROFILE_GUIDED | LINK_NEEDS | UNCACHED;
        "-fprofile-use" "-fbranch-probabilities": Rest, READS_PROFILE | PROFILE_GUIDED | UNCACHED;
        "-fprofile" "-fauto-profile": Rest, READS_PROFILE | UNCACHED;
        "-fcondition-coverage" "-fpath-coverage": Rest, UNCACHED;

        "-fstack-usage": Nothing, WRITES;
        "-fcallgraph-info" "-fdump-" "-fopt-info" "-fsave-optimization-record": Rest, WRITES | UNCACHED;
        "-fdiagnostics-format" "-fdiagnostics-add-output" "-fdiagnostics-set-output": Rest, WRITES | UNCACHED;
        "-save-temps" "--save-temps" "-aux-info" "-time=": Rest, WRITES | UNCACHED;

        "-fmodules-ts" "-fmodules": Nothing;
        "-fmodule-mapper=": Rest;
        "-fdeps-format=": Rest, WRITES;
        "-fmodule" "-fdeps-" "-flang-info" "-fpch-" "-fplugin" "-frepo" "-fsearch-include-path": Rest, UNCACHED;
        "-fdirectives-only" "-fpreprocessed" "-fsyntax-only" "-fcompare-debug": Rest, UNCACHED;
        "-frecord-gcc-switches" "-fstats" "-ftime-report": Rest, UNCACHED;
        "-fmem-report" "-fpre-ipa-mem-report" "-fpost-ipa-mem-report": Rest, UNCACHED;
    },
};

pub static ASSEMBLER: Dialect = Dialect {
    is_nvidias: false,
    hands_on: &[],
    flags: flags! {
        "-m" "--no" "--compress-debug" "--gdwarf" "--fatal-warnings" "--generate-missing": Rest, SELF_CONTAINED;
        "-I": Joined, SEARCHES;
        // A listing.
        "-a": Rest, WRITES;
    },
};

pub static LINKER: Dialect = Dialect {
    is_nvidias: false,
    hands_on: &[],
    flags: flags! {
        "-l" "--library": Joined;
        "-rpath" "--rpath": Value, TEXT;
        "-rpath-link" "--rpath-link": Value, TEXT;
        "-soname" "--soname": Value, TEXT;
        "-dynamic-linker" "--dynamic-linker": Value, TEXT;
        "-Map" "--Map": Value, WRITES;
    },
};

/// A program of which no flag is known.
pub static OTHER: Dialect = Dialect { is_nvidias: false, hands_on: &[], flags: &[] };
