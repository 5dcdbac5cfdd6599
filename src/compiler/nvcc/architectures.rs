//! The architectures that a call of nvcc names. Every kind of call is read, also those that the launcher cannot cache.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::flags::NVCC;
use crate::compiler::{Arg, Args, Effects, Language};
use crate::cuda::Capability;
use crate::inspect::Form;

pub type Codes = BTreeSet<(Form, Capability)>;

/// Its words need not be UTF-8.
pub struct NvccArguments {
    words: Vec<OsString>,
    pub args: Args,
}

fn is_native(arg: &Arg) -> bool {
    arg.is(&["-arch"]) && arg.value == "native"
}

/// Those in a list such as `[sm_80,compute_80]`. LTO IR becomes a cubin at the link.
fn codes_in(list: &str) -> impl Iterator<Item = (Form, Capability)> {
    list.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter_map(|word| {
        let (kind, number) = word.split_once('_')?;
        Some((if kind == "compute" { Form::Ptx } else { Form::Cubin }, number.parse().ok()?))
    })
}

impl NvccArguments {
    pub fn read(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let words: Vec<OsString> = words.into_iter().map(Into::into).collect();
        Self { args: NVCC.parse(words.iter().map(|word| word.to_string_lossy())), words }
    }

    fn replaced(&self, new: impl Fn(&Arg) -> Option<Vec<String>>) -> Self {
        let mut rest = self.words.iter().cloned();
        Self::read(self.args.iter().flat_map(|arg| {
            let old = Vec::from_iter(rest.by_ref().take(arg.words.len()));
            new(arg).map_or(old, |words| words.into_iter().map(OsString::from).collect())
        }))
    }

    /// With the words of each options file that `read` gives in its place.
    pub fn expanded(&self, read: impl Fn(&str) -> Option<String>) -> Self {
        self.replaced(|arg| {
            let expand = || NVCC.expand(&arg.words, &mut |path, _| Ok(read(path))).ok();
            Some(arg.has(Effects::OPTIONS_FILE).then(expand)??.words())
        })
    }

    pub fn without(&self, effects: Effects) -> Self {
        self.replaced(|arg| arg.has(effects).then(Vec::new))
    }

    pub fn without_native(&self) -> Self {
        self.replaced(|arg| is_native(arg).then(Vec::new))
    }

    pub fn into_words(self) -> Vec<OsString> {
        self.words
    }

    pub fn is_native(&self) -> bool {
        self.args.iter().any(is_native)
    }

    /// As `all` and `all-major` do.
    pub fn names_every_gpu(&self) -> bool {
        self.args.values("-arch").any(|arch| arch.starts_with("all"))
    }

    pub fn cuda_source(&self) -> Option<&str> {
        let all_are_cuda = self.args.values("-x").any(|name| Language::named(name) == Some(Language::Cuda));
        let named = self.args.inputs().find(|input| Language::of(input) == Some(Language::Cuda));
        named.or(self.args.inputs().last().filter(|_| all_are_cuda))
    }

    /// The code that it generates for the architectures that it numbers.
    pub fn codes(&self) -> Codes {
        let generated = self.args.values("-gencode").filter_map(|one| Some(one.split_once("code=")?.1));
        let mut codes: Codes = generated.chain(self.args.values("-code")).flat_map(codes_in).collect();
        let arch = self.args.last("-arch").filter(|_| !self.args.has_any(&["-code"]));
        for (form, capability) in arch.into_iter().flat_map(codes_in) {
            codes.extend([(form, capability), (Form::Ptx, capability)]);
        }
        codes.retain(|(form, _)| *form == Form::Cubin || !self.args.has_any(&["-cubin"]));
        codes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn codes(line: &str) -> String {
        let name = |(form, one): (Form, Capability)| if form == Form::Ptx { one.virtual_() } else { one.real() };
        Vec::from_iter(NvccArguments::read(line.split(' ')).codes().into_iter().map(name)).join(" ")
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
        fn only_native_is_ever_removed(words in prop::collection::vec("-arch|native|-arch=native|-Xptxas|-o|k.cu|[-=a]{0,3}", 0..8)) {
            let flags = NvccArguments::read(&words);
            let removed: usize = flags.args.iter().filter(|arg| is_native(arg)).map(|arg| arg.words.len()).sum();
            let rest = flags.without_native();
            prop_assert!(!rest.is_native() && rest.args.inputs().eq(flags.args.inputs()));
            prop_assert_eq!(rest.into_words().len() + removed, words.len());
        }
    }
}
