//! The architectures that a call of nvcc names. Every kind of call is read, also those that the launcher cannot cache.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::flags::NVCC;
use crate::base::{Result, unique};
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

/// One image of a fatbin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Generated {
    /// The virtual architecture that it is compiled from.
    arch: Capability,
    pub form: Form,
    pub code: Capability,
}

impl Generated {
    /// The code inherits the suffix of its virtual architecture.
    pub fn capability(self) -> Capability {
        Capability { suffix: self.code.suffix.max(self.arch.suffix), ..self.code }
    }

    pub fn name(self) -> String {
        match self.form {
            Form::Ptx => self.code.virtual_(),
            Form::Lto => format!("lto_{}", self.code.compact()),
            _ => self.code.real(),
        }
    }

    pub fn flag(self) -> String {
        format!("-gencode=arch={},code={}", self.arch.virtual_(), self.name())
    }
}

fn named(word: &str) -> Option<(Form, Capability)> {
    let (kind, number) = word.split_once('_')?;
    let forms = [("sm", Form::Cubin), ("compute", Form::Ptx), ("lto", Form::Lto)];
    let capability = number.parse().ok().filter(|one: &Capability| one.compact() == number)?;
    Some((forms.into_iter().find(|(name, _)| *name == kind)?.1, capability))
}

/// The words of a list such as `[sm_80,compute_80]`.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '[', ']', '"']).filter(|word| !word.is_empty())
}

fn from_arch<'a>(arch: &str, codes: impl Iterator<Item = &'a str>) -> Option<Vec<Generated>> {
    let (_, arch) = named(arch).filter(|(form, _)| *form == Form::Ptx)?;
    let all: Option<Vec<Generated>> =
        codes.map(|word| named(word).map(|(form, code)| Generated { arch, form, code })).collect();
    all.filter(|all| !all.is_empty())
}

fn of_gencode(value: &str) -> Option<Vec<Generated>> {
    let (arches, codes): (Vec<&str>, Vec<&str>) = items(value).partition(|word| word.starts_with("arch="));
    let ([arch], true) = (&arches[..], codes.first()?.starts_with("code=")) else { return None };
    let codes = codes.iter().map(|word| word.trim_start_matches("code=")).filter(|word| !word.is_empty());
    from_arch(&arch["arch=".len()..], codes)
}

/// What `-arch` stands for without `-code`.
fn of_shorthand(arch: &str, supported: &dyn Fn() -> Result<Vec<Capability>>) -> Option<Vec<Generated>> {
    let own = |form: Form, code: Capability| Generated { arch: code, form, code };
    if arch != "all" && arch != "all-major" {
        let (form, code) = named(arch)?;
        let ptx = [code, code.plain()].map(|code| own(Form::Ptx, code));
        return Some([own(form, code)].into_iter().chain(ptx.into_iter().filter(|_| form != Form::Lto)).collect());
    }
    let mut all = supported().ok()?;
    all.sort();
    let mut majors = all.clone();
    majors.dedup_by_key(|one| one.major());
    let ptx = own(Form::Ptx, *majors.last()?);
    Some(if arch == "all" { all } else { majors }.into_iter().map(|code| own(Form::Cubin, code)).chain([ptx]).collect())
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

    pub fn stops_before_link(&self) -> bool {
        self.args.with(Effects::MODE).any(|mode| !mode.is(&["-dlink", "-link", "-run"]))
            && !self.args.has_any(&["-dlink"])
    }

    /// With these flags where its first architecture was, and none of its own.
    pub(super) fn with_architectures(&self, flags: &[String]) -> Self {
        let first = self.args.with(Effects::ARCHITECTURE).next();
        let is_first = |arg: &Arg| first.is_some_and(|first| std::ptr::eq(first, arg));
        self.replaced(|arg| {
            arg.has(Effects::ARCHITECTURE).then(|| if is_first(arg) { flags.to_vec() } else { Vec::new() })
        })
    }

    /// What each of its flags generates, or `None` for one that is not understood.
    fn by_flag(&self, supported: &dyn Fn() -> Result<Vec<Capability>>) -> Vec<Option<Vec<Generated>>> {
        let of_arch = match (self.args.last("-arch"), self.args.has_any(&["-code"])) {
            (arch, true) => Some(from_arch(arch.unwrap_or_default(), self.args.values("-code").flat_map(items))),
            (arch, false) => arch.map(|arch| of_shorthand(arch, supported)),
        };
        of_arch.into_iter().chain(self.args.values("-gencode").map(of_gencode)).collect()
    }

    /// `supported` gives the architectures of `-arch=all`.
    pub(super) fn generated(&self, supported: &dyn Fn() -> Result<Vec<Capability>>) -> Result<Vec<Generated>> {
        let all: Option<Vec<_>> = self.by_flag(supported).into_iter().collect();
        Ok(unique(all.ok_or_else(|| failed!("its architectures are not understood"))?.concat()))
    }

    /// The code that it generates for the architectures that it numbers. LTO IR becomes a cubin at the link.
    pub fn codes(&self) -> Codes {
        let all = self.by_flag(&|| Ok(Vec::new())).into_iter().flatten().flatten();
        let codes = all.map(|one| (if one.form == Form::Ptx { Form::Ptx } else { Form::Cubin }, one.code));
        codes.filter(|(form, _)| *form == Form::Cubin || !self.args.has_any(&["-cubin"])).collect()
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
            ("-arch=sm_75 --gpu-architecture=compute_90a", "compute_90 compute_90a"),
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
