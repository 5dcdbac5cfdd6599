//! Drops the architectures of a call of nvcc that the chosen GPUs would never load.

use serde::{Deserialize, Serialize};

use super::architectures::{Generated, NvccArguments};
use crate::base::{Result, unique};
use crate::compiler::Effects;
use crate::cuda::{Arches, Capability, Suffix, Tables};
use crate::inspect::{Form, Verdict, fit};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Narrowing {
    gpus: Vec<Capability>,
    /// Those whose PTX is wanted for later GPUs.
    ptx: Vec<Capability>,
}

pub struct Narrowed {
    pub call: NvccArguments,
    /// As nvcc names them. If there is none, the call is as it was.
    pub dropped: Vec<String>,
}

/// What becomes of a call's device code.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Loaded,
    /// A later call links it, for an architecture that is not known yet.
    LinkedLater,
    /// It links code from other calls.
    Links,
}

impl Use {
    fn of(call: &NvccArguments, codes: &[Generated]) -> Self {
        let args = &call.args;
        let is_relocatable = args.has_any(&["-dc"])
            || args.values("-rdc").any(|value| value != "false")
            || codes.iter().any(|one| one.form == Form::Lto);
        let is_source = |input: &str| crate::compiler::Language::of(input).is_some();
        if call.stops_before_link() {
            if is_relocatable { Self::LinkedLater } else { Self::Loaded }
        } else if is_relocatable || args.has_any(&["-dlink"]) || !args.inputs().all(is_source) {
            Self::Links
        } else {
            Self::Loaded
        }
    }
}

struct Choice<'a> {
    tables: &'a Tables,
    codes: &'a [Generated],
}

impl Choice<'_> {
    fn fitting(&self, form: Form, gpu: Capability) -> impl Iterator<Item = Generated> + Clone {
        let fits = move |one: &Generated| fit(self.tables, form, one.capability(), None, gpu) != Verdict::No;
        self.codes.iter().copied().filter(move |one| one.form == form && fits(one))
    }

    /// What the driver would take of this form: the latest architecture, and of that the most specific.
    fn best(&self, form: Form, gpu: Capability) -> Vec<Generated> {
        let fitting = self.fitting(form, gpu);
        let best = fitting.clone().map(Generated::capability).max();
        // NVIDIA does not say whether a family's code or later plain code comes first.
        let of_family = fitting.clone().map(Generated::capability).filter(|one| one.suffix == Suffix::Family).max();
        let rival = of_family.filter(|_| best.is_some_and(|best| best.suffix == Suffix::None));
        fitting.filter(|one| [best, rival].contains(&Some(one.capability()))).collect()
    }

    fn loaded_by(&self, gpu: Capability) -> Vec<Generated> {
        Some(self.best(Form::Cubin, gpu)).filter(|all| !all.is_empty()).unwrap_or_else(|| self.best(Form::Ptx, gpu))
    }

    /// A link whose cubin this GPU loads may be for any earlier architecture of its generation, and with any suffix.
    fn linked_for(&self, gpu: Capability) -> Vec<Generated> {
        let mut kept = Vec::new();
        for number in gpu.major() * 10..=gpu.number {
            let link = Capability { number, suffix: Suffix::None };
            if number != gpu.number && fit(self.tables, Form::Cubin, link, None, gpu) == Verdict::No {
                continue;
            }
            let newest = |form: Form| {
                let plain = self.fitting(form, link).filter(|one| one.capability().suffix == Suffix::None);
                let floor = plain.map(|one| one.code.number).max().unwrap_or(0);
                Vec::from_iter(self.fitting(form, link).filter(|one| one.code.number >= floor))
            };
            let compiled = [newest(Form::Cubin), newest(Form::Lto)].concat();
            kept.extend(if compiled.is_empty() { newest(Form::Ptx) } else { compiled });
        }
        kept
    }

    fn ptx_for_later_gpus(&self, asked: Capability) -> Option<Generated> {
        let reaches_as_far = |one: &Generated| [Suffix::None, asked.suffix].contains(&one.capability().suffix);
        self.fitting(Form::Ptx, asked.plain()).filter(reaches_as_far).max_by_key(|one| one.capability())
    }
}

impl Narrowing {
    pub fn new(arches: &Arches) -> Self {
        Self { gpus: unique(arches.capabilities().into_iter().map(Capability::plain)), ptx: arches.ptx() }
    }

    fn kept(&self, codes: &[Generated], usage: Use, tables: &Tables) -> Result<Vec<Generated>> {
        let (choice, mut kept) = (Choice { tables, codes }, Vec::new());
        for gpu in &self.gpus {
            let own = if usage == Use::LinkedLater { choice.linked_for(*gpu) } else { choice.loaded_by(*gpu) };
            if usage != Use::Loaded && !own.is_empty() && own.iter().all(|one| one.form == Form::Ptx) {
                return Err(failed!("the driver would link its PTX"));
            }
            kept.extend(own);
        }
        if kept.is_empty() {
            return Err(failed!("it has no code for those GPUs"));
        }
        kept.extend(self.ptx.iter().filter_map(|asked| choice.ptx_for_later_gpus(*asked)));
        Ok(codes.iter().copied().filter(|one| kept.contains(one)).collect())
    }

    /// `whole` is the call with all that files and variables add, and `supported` gives the architectures of `-arch=all`.
    /// An error says why the call must keep all of its own.
    pub fn apply(
        &self,
        call: NvccArguments,
        whole: &NvccArguments,
        supported: &dyn Fn() -> Result<Vec<Capability>>,
    ) -> Result<Narrowed> {
        if !call.args.has(Effects::ARCHITECTURE) || whole.args.has(Effects::ONE_ARCH) || call.is_native() {
            return Ok(Narrowed { call, dropped: Vec::new() });
        }
        let mut codes = call.generated(supported)?;
        // A compile with `-dlto` takes one `-arch`, whose cubins it leaves to the link.
        let compiles_lto = whole.args.has(Effects::LTO) && whole.cuda_source().is_some();
        if compiles_lto && (!call.names_every_gpu() || !call.args.has(Effects::LTO) || call.args.has_any(&["-gencode"]))
        {
            return Ok(Narrowed { call, dropped: Vec::new() });
        }
        for one in codes.iter_mut().filter(|one| compiles_lto && whole.stops_before_link() && one.form == Form::Cubin) {
            one.form = Form::Lto;
        }
        let kept = self.kept(&codes, Use::of(whole, &codes), &*Tables::load(None)?)?;
        let dropped = unique(codes.iter().filter(|one| !kept.contains(one)).map(|one| one.name()));
        let flags = Vec::from_iter(kept.iter().map(|one| one.flag()));
        let cubins = Vec::from_iter(kept.iter().filter(|one| one.form == Form::Cubin));
        let call = match (compiles_lto, &cubins[..]) {
            _ if dropped.is_empty() => call,
            (false, _) => call.with_architectures(&flags),
            (true, _) if whole.stops_before_link() => call.with_architectures(&flags).without(Effects::LTO),
            (true, [only]) => call.with_architectures(&[format!("-arch={}", only.name())]),
            (true, _) => return Err(failed!("it compiles and links with -dlto, which takes one -arch")),
        };
        Ok(Narrowed { call, dropped })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn capabilities(list: &str) -> Vec<Capability> {
        list.split_whitespace().map(|one| one.parse().unwrap()).collect()
    }

    /// Each word such as `sm_80` stands for its `-gencode`, both in the call and in the answer.
    fn narrow(gpus: &str, ptx: &str, line: &str) -> String {
        let flag = |word: &str| match word.split_once('_').filter(|_| !word.contains('=')) {
            Some((_, number)) => format!("-gencode=arch=compute_{number},code={word}"),
            None => word.to_owned(),
        };
        let word = |text: String| {
            let code = text.rsplit('=').next().unwrap_or_default();
            if flag(code) == text { code.to_owned() } else { text }
        };
        let narrowing = Narrowing { gpus: capabilities(gpus), ptx: capabilities(ptx) };
        let supported = || Ok(capabilities("75 80 86 87 89 90 100 110 103 120 121"));
        let read = || NvccArguments::read(line.split(' ').map(flag));
        match narrowing.apply(read(), &read(), &supported) {
            Ok(done) => Vec::from_iter(done.call.args.words().into_iter().map(word)).join(" "),
            Err(why) => why.to_string(),
        }
    }

    #[test]
    fn a_gpu_keeps_what_it_would_load() {
        for (gpus, ptx, line, expected) in [
            ("80", "80", "-c sm_75 sm_80 sm_90 compute_90", "-c sm_80"),
            ("89", "", "-c sm_80 sm_86 sm_87 sm_90 compute_89", "-c sm_86"),
            ("89", "89", "-c sm_80 compute_70 compute_80 compute_90", "-c sm_80 compute_80"),
            ("80 90", "", "sm_70 compute_70 sm_75 compute_75 sm_90 k.cu", "compute_75 sm_90 k.cu"),
            ("90", "90", "-c sm_90 sm_90a compute_90a compute_90", "-c sm_90a compute_90"),
            ("90", "", "-c -arch=sm_90a", "-c sm_90a"),
            ("103", "", "-c sm_100a sm_100f sm_120f", "-c sm_100f"),
            ("103", "", "-c sm_90 sm_100f sm_103", "-c sm_100f sm_103"),
            ("120", "", "-c compute_90a compute_100f compute_80", "-c compute_80"),
            ("86", "86", "-c -arch=all", "-c sm_86"),
            ("86 121", "121", "-c -arch all-major", "-c sm_80 sm_120 compute_120"),
            ("90", "", "-c -arch=compute_80 -code=sm_80,sm_90", "-c -gencode=arch=compute_80,code=sm_90"),
            ("80", "", "-c -gencode code=[sm_80,compute_80],arch=compute_80", "-c sm_80"),
            ("80", "80", "-c -arch=sm_80", "-c -arch=sm_80"),
            ("80", "", "-ptx -arch=sm_80", "-ptx -arch=sm_80"),
            ("80", "", "-c sm_90a compute_90", "it has no code for those GPUs"),
            ("80", "", "-c sm_75 sm_80 sm_90x", "its architectures are not understood"),
        ] {
            assert_eq!(narrow(gpus, ptx, line), expected, "{gpus}: {line}");
        }
    }

    #[test]
    fn relocatable_code_keeps_what_any_link_for_that_gpu_takes() {
        for (gpus, line, expected) in [
            ("86", "-dc sm_75 sm_80 sm_86 sm_89", "-dc sm_80 sm_86"),
            ("86", "-c -rdc=true compute_70 sm_70 sm_86", "-c -rdc=true compute_70 sm_86"),
            ("90", "-dc sm_80 sm_90 sm_90a", "-dc sm_90 sm_90a"),
            ("86", "-dc lto_70 lto_75 lto_86 lto_90", "-dc lto_75 lto_86"),
            ("86", "-dlink -dlto sm_80 sm_86 sm_90 k.o", "-dlink -dlto sm_86 k.o"),
            ("80", "-dc -dlto -arch=all k.cu", "-dc lto_80 k.cu"),
            ("80", "-dlto -arch=all k.cu", "-dlto -arch=sm_80 k.cu"),
            ("80", "-dc -dlto -arch=sm_80 k.cu", "-dc -dlto -arch=sm_80 k.cu"),
            ("80", "-dc sm_75 compute_75", "the driver would link its PTX"),
            ("80", "sm_75 compute_75 k.o", "the driver would link its PTX"),
        ] {
            assert_eq!(narrow(gpus, "", line), expected, "{gpus}: {line}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn nothing_is_added_and_each_gpu_loads_the_same(
            codes in prop::collection::btree_set("(sm|compute)_(75|80|86|87|90|90a|100|100f|103|120|121a)", 1..7),
            gpus in prop::collection::vec("75|80|87|89|90|100|103|121", 1..3),
        ) {
            let (line, tables) = (Vec::from_iter(codes.iter().cloned()).join(" "), Tables::load(None).unwrap());
            let narrowed = narrow(&gpus.join(" "), &gpus[0], &format!("-c {line}"));
            let Some(kept) = narrowed.strip_prefix("-c ") else { return Ok(()) };
            prop_assert!(kept.split(' ').all(|one| codes.contains(one)));
            prop_assert_eq!(&narrow(&gpus.join(" "), &gpus[0], &narrowed), &narrowed);
            for gpu in capabilities(&gpus.join(" ")) {
                let loaded = |line: &str| {
                    let ranks = line.split(' ').map(|word| {
                        let (kind, code) = word.split_once('_').unwrap();
                        let (form, code) = (if kind == "sm" { Form::Cubin } else { Form::Ptx }, code.parse().unwrap());
                        (fit(&tables, form, code, None, gpu), std::cmp::Reverse(code))
                    });
                    ranks.min().filter(|(verdict, _)| verdict.runs())
                };
                prop_assert_eq!(loaded(kept), loaded(&line));
            }
        }
    }
}
