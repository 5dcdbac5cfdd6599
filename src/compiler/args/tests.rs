use proptest::prelude::*;

use super::*;
use crate::compiler::gcc::{ASSEMBLER, GCC, LINKER};
use crate::compiler::nvcc::{CICC, NVCC, PTXAS};

static ALL: [&Dialect; 6] = [&GCC, &ASSEMBLER, &LINKER, &NVCC, &PTXAS, &CICC];

fn shown(args: &Args) -> String {
    Vec::from_iter(args.iter().map(|arg| format!("{}({})", arg.name(), arg.value))).join(" ")
}

fn read(path: &str, _: &Dialect) -> Result<Option<String>> {
    Ok(match path {
        "a" => Some("-DA='x y' @b -o".to_owned()),
        "b" => Some("\"-Ib c\"".to_owned()),
        "endless" => Some("-Wp,@endless @endless".to_owned()),
        _ => None,
    })
}

#[test]
fn every_spelling_of_every_flag_finds_its_row() {
    for dialect in ALL {
        for (flag, name) in dialect.flags.iter().flat_map(|flag| flag.names.iter().map(move |name| (flag, name))) {
            let mut spellings = match flag.takes {
                Takes::Nothing => vec![strings![name]],
                Takes::Rest => vec![strings![format!("{name}7")]],
                _ => vec![strings![name, "7"]],
            };
            let joins = matches!(flag.takes, Takes::Joined | Takes::Number) && !name.starts_with("--");
            spellings.extend(joins.then(|| strings![format!("{name}7")]));
            let has_equals = !matches!(flag.takes, Takes::Nothing | Takes::Rest) && (dialect.is_nvidias || !joins);
            spellings.extend(has_equals.then(|| strings![format!("{name}=7")]));
            for words in spellings {
                let value = if flag.takes == Takes::Nothing { "" } else { "7" };
                assert_eq!(shown(&dialect.parse(&words)), format!("{}({value})", flag.names[0]), "{words:?}");
                assert!(std::ptr::eq(dialect.parse(&words).0[0].flag, flag), "{name} has two rows");
            }
        }
    }
}

#[test]
fn a_value_is_never_taken_for_a_flag_or_an_input() {
    let parse = |dialect: &Dialect, line: &str| shown(&dialect.parse(line.split(' ')));
    assert_eq!(parse(&GCC, "-D -c -I=a -oo -undef - k.c"), "-D(-c) -I(=a) -o(o) unknown(-undef) input(-) input(k.c)");
    assert_eq!(
        parse(&NVCC, "-I=a -t2 -tx -oo -march=native -ldl -Xptxas -v"),
        "-I(a) -t(2) unknown(-tx) unknown(-oo) unknown(-march=native) -l(dl) -Xptxas(-v)"
    );
    assert_eq!(parse(&NVCC, "-Ofc -c -Ofc max -Ofc"), "-Ofc() -c() -Ofc(max) -Ofc()");
    assert!(GCC.parse(["-o"]).0[0].lacks_value && !GCC.parse(["-o", ""]).0[0].lacks_value);
}

#[test]
fn files_are_read_as_each_program_reads_them() {
    let expand = |dialect: &Dialect, line: &str| shown(&dialect.expand(line.split(' '), &mut read).unwrap());
    assert_eq!(expand(&GCC, "@a k.o @none"), "-D(A=x y) -I(b c) -o(k.o) input(@none)");
    assert_eq!(expand(&NVCC, "-optf b,b @b -optf=b,none"), "-I(b c) -I(b c) input(@b) -optf(b,none)");
    assert!(GCC.flatten(["@endless"], &mut read).unwrap().inputs().any(|input| input == "@endless"));
}

#[test]
fn flags_reach_the_program_that_they_are_for() {
    let line = r"-G -Xcompiler=-Wl\,-rpath,-Wa\,-Ia -fPIC -Xcompiler -Wl\,/p,@b -Xptxas -O1,-v -Xlinker -lm";
    assert_eq!(
        shown(&NVCC.flatten(line.split(' '), &mut read).unwrap()),
        "-G() -fPI(C) -I(b c) -I(a) -rpath(/p) -l(m) unknown(-O1) unknown(-v)"
    );
}

proptest! {
    #![proptest_config(crate::base::seeded())]

    #[test]
    fn no_word_is_lost_and_a_value_can_be_replaced(
        words in prop::collection::vec("(-|--|=|,|é|@|I|o|W[pl],|Xcompiler|optf|t|2|'|\"|\\\\){0,4}", 0..6),
    ) {
        for dialect in ALL {
            let args = dialect.parse(&words);
            prop_assert_eq!(&args.words(), &words);
            prop_assert!(args.iter().all(|arg| arg.with_values(str::to_owned) == *arg));
            let flat = dialect.flatten(&words, &mut |path, _| Ok(Some(format!("@{path} {path}"))));
            prop_assert!(flat.is_ok());
        }
    }

    #[test]
    fn response_files_give_back_their_words(words in prop::collection::vec("[a é'\"\\\\\n]{0,5}", 0..5)) {
        let text = crate::compiler::gcc::response_file(&words);
        prop_assert_eq!(GCC.expand(["@file"], &mut |_, _| Ok(Some(text.clone()))).unwrap().words(), words);
    }
}
