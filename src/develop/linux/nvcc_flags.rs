//! The architectures that a call of nvcc names. Every kind of call is read, also those that the launcher cannot cache.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

use crate::cuda::Capability;
use crate::inspect::Form;
use crate::launcher::{read_options, takes_value};

const ARCH: [&str; 2] = ["-arch", "--gpu-architecture"];
const CODE: [&str; 2] = ["-code", "--gpu-code"];
const GENCODE: [&str; 2] = ["-gencode", "--generate-code"];
const OPTIONS: [&str; 2] = ["-optf", "--options-file"];
pub const CUBIN: [&str; 2] = ["-cubin", "--cubin"];
/// An options file may name another, and so itself.
const DEEPEST_OPTIONS: usize = 4;

pub type Codes = BTreeSet<(Form, Capability)>;

/// A flag with its value, or else an input.
struct Word {
    name: String,
    value: String,
    places: Range<usize>,
}

impl Word {
    fn is(&self, names: &[&str]) -> bool {
        names.contains(&self.name.as_str())
    }

    fn is_native(&self) -> bool {
        self.is(&ARCH) && self.value == "native"
    }
}

pub struct NvccFlags {
    arguments: Vec<OsString>,
    words: Vec<Word>,
}

/// Those in a list such as `[sm_80,compute_80]`. LTO IR becomes a cubin at the link.
fn codes_in(list: &str) -> impl Iterator<Item = (Form, Capability)> {
    list.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter_map(|word| {
        let (kind, number) = word.split_once('_')?;
        Some((if kind == "compute" { Form::Ptx } else { Form::Cubin }, number.parse().ok()?))
    })
}

/// nvcc takes a lone quote, which a shell would not.
fn options_in(path: &Path) -> Vec<String> {
    let plain = |_| std::fs::read_to_string(path).unwrap_or_default().split_whitespace().map(str::to_owned).collect();
    if path.is_file() { read_options(path).unwrap_or_else(plain) } else { Vec::new() }
}

impl NvccFlags {
    pub fn read(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
        let (mut words, mut rest) = (Vec::new(), arguments.iter().map(|one| one.to_string_lossy()).enumerate());
        while let Some((at, text)) = rest.next() {
            let has_value = takes_value(&text) || [ARCH, CODE, GENCODE].as_flattened().contains(&&*text);
            let (name, value, last) = match text.split_once('=').filter(|_| text.starts_with('-')) {
                Some((name, value)) => (name, value.to_owned(), at),
                None => match has_value.then(|| rest.next()).flatten() {
                    Some((next, value)) => (&*text, value.into_owned(), next),
                    None => (&*text, String::new(), at),
                },
            };
            words.push(Word { name: name.to_owned(), value, places: at..last + 1 });
        }
        Self { arguments, words }
    }

    fn replaced(&self, new: impl Fn(&Word) -> Option<Vec<String>>) -> Self {
        Self::read(self.words.iter().flat_map(|word| match new(word) {
            Some(texts) => texts.into_iter().map(OsString::from).collect(),
            None => self.arguments[word.places.clone()].to_vec(),
        }))
    }

    /// With each options file's words in its place.
    pub fn expanded(&self) -> Self {
        let read = |word: &Word| {
            word.is(&OPTIONS).then(|| word.value.split(',').flat_map(|path| options_in(path.as_ref())).collect())
        };
        let mut flags = self.replaced(read);
        for _ in 1..DEEPEST_OPTIONS {
            if flags.has(&OPTIONS) {
                flags = flags.replaced(read);
            }
        }
        flags
    }

    pub fn without(&self, names: &[&str]) -> Self {
        self.replaced(|word| word.is(names).then(Vec::new))
    }

    pub fn without_native(&self) -> Self {
        self.replaced(|word| word.is_native().then(Vec::new))
    }

    pub fn into_arguments(self) -> Vec<OsString> {
        self.arguments
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.words.iter().any(|word| word.is(names))
    }

    pub fn is_native(&self) -> bool {
        self.words.iter().any(Word::is_native)
    }

    pub fn names_architecture(&self) -> bool {
        self.has([ARCH, CODE, GENCODE].as_flattened())
    }

    /// As `all` and `all-major` do.
    pub fn names_every_gpu(&self) -> bool {
        self.words.iter().any(|word| word.is(&ARCH) && word.value.starts_with("all"))
    }

    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|word| word.name.as_str()).filter(|name| *name == "-" || !name.starts_with('-'))
    }

    pub fn output(&self) -> Option<&str> {
        self.words.iter().rfind(|word| word.is(&["-o", "--output-file"])).map(|word| word.value.as_str())
    }

    pub fn cuda_source(&self) -> Option<&str> {
        let all_are_cuda = self.words.iter().any(|word| word.is(&["-x", "--x"]) && word.value == "cu");
        self.inputs().find(|input| input.ends_with(".cu")).or(self.inputs().last().filter(|_| all_are_cuda))
    }

    /// The code that it generates for the architectures that it numbers.
    pub fn codes(&self) -> Codes {
        let mut codes = Codes::new();
        for word in &self.words {
            if word.is(&GENCODE) {
                codes.extend(word.value.split_once("code=").into_iter().flat_map(|(_, list)| codes_in(list)));
            } else if word.is(&CODE) {
                codes.extend(codes_in(&word.value));
            }
        }
        let arch = self.words.iter().rfind(|word| word.is(&ARCH)).filter(|_| !self.has(&CODE));
        for (form, capability) in arch.into_iter().flat_map(|word| codes_in(&word.value)) {
            codes.extend([(form, capability), (Form::Ptx, capability)]);
        }
        codes.retain(|(form, _)| *form == Form::Cubin || !self.has(&CUBIN));
        codes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn codes(line: &str) -> String {
        let name = |(form, one): (Form, Capability)| if form == Form::Ptx { one.virtual_() } else { one.real() };
        Vec::from_iter(NvccFlags::read(line.split(' ')).codes().into_iter().map(name)).join(" ")
    }

    #[test]
    fn every_spelling_gives_its_code() {
        for (line, expected) in [
            ("-arch sm_80", "sm_80 compute_80"),
            ("-arch=sm_75 --gpu-architecture=compute_90a", "compute_90a"),
            ("-arch=compute_80 -code sm_80,sm_86", "sm_80 sm_86"),
            ("-gencode arch=compute_80,code=lto_80", "sm_80"),
            ("--generate-code=arch=compute_80,code=[compute_80,sm_86]", "sm_86 compute_80"),
            ("-gencode=arch=compute_80,code=\"sm_80,compute_80\"", "sm_80 compute_80"),
            ("-cubin -arch=sm_80", "sm_80"),
            ("-Xptxas -arch=sm_80 -D -arch -o -code", ""),
        ] {
            assert_eq!(codes(line), expected, "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]
        #[test]
        fn only_native_is_ever_removed(words in prop::collection::vec("-arch|native|-arch=native|-Xa|-o|k.cu|[-=a]{0,3}", 0..8)) {
            let flags = NvccFlags::read(&words);
            let removed: usize = flags.words.iter().filter(|word| word.is_native()).map(|word| word.places.len()).sum();
            let rest = flags.without_native();
            prop_assert!(!rest.is_native() && rest.inputs().eq(flags.inputs()));
            prop_assert_eq!(rest.into_arguments().len() + removed, words.len());
        }
    }
}
