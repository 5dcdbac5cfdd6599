//! Capability lists as users write them, and their expansion for one CUDA release.

use std::sync::Arc;

use super::{Capability, Code, GpuSet, GpuSets, Suffix, Tables};
use crate::base::tree::{Change, Node};
use crate::base::{Origin, Result, Spanned, Version, nearest, unique};

#[derive(Clone, Debug)]
enum Word {
    Code(Code),
    /// An architecture's name. `+Tegra` picks its Jetson members instead of the others.
    Name {
        name: String,
        tegra: bool,
        ptx: bool,
    },
    All,
    AllMajor,
    Default,
}

#[derive(Clone, Debug)]
enum Edit {
    Add(Spanned<Word>),
    Remove(Spanned<Word>),
}

/// Names, `all` and the default set depend on the CUDA release, so edits are kept until that is known.
#[derive(Clone, Debug)]
pub struct CapabilityList {
    edits: Vec<Edit>,
    pub forward_compat: Option<bool>,
    pub only: Option<Box<CapabilityList>>,
    /// What the lock says that the words mean.
    pub held: Option<Arc<GpuSets>>,
}

/// Finds this machine's GPUs, for `native`.
pub type Detect<'a> = &'a dyn Fn() -> Result<Vec<Capability>>;

impl Default for CapabilityList {
    fn default() -> Self {
        Self {
            edits: vec![Edit::Add(Spanned::by_default(Word::Default))],
            forward_compat: None,
            only: None,
            held: None,
        }
    }
}

impl CapabilityList {
    pub fn of(capabilities: &[Capability], origin: &Origin) -> Self {
        let edits = capabilities.iter().map(|one| Edit::Add(Spanned::new(Word::Code(Code::cubin(*one)), origin)));
        Self { edits: edits.collect(), ..Self::default() }
    }

    /// Applies a manifest's value on top of this list. An empty list goes back to this one.
    pub fn edited(&self, node: &Node, tables: &Tables, detect: Detect) -> Result<Self> {
        let words = |items: Vec<&Node>| -> Result<Vec<Spanned<Word>>> {
            let mut words = Vec::new();
            for item in items {
                let text = item.text()?;
                let joined = text.replace(" +", "+").replace("+ ", "+");
                for word in joined.split(|c: char| c.is_whitespace() || ",;".contains(c)).filter(|w| !w.is_empty()) {
                    let origin = text.origin.narrow(word);
                    let parsed = parse_word(word, tables, detect).map_err(|error| error.at(&origin, ""))?;
                    words.extend(parsed.into_iter().map(|word| Spanned::new(word, &origin)));
                }
            }
            Ok(words)
        };
        let mut list = self.clone();
        for change in node.changes()? {
            match change {
                Change::Replace(items) => {
                    let edits: Vec<Edit> = words(items)?.into_iter().map(Edit::Add).collect();
                    list.edits = if edits.is_empty() { self.edits.clone() } else { edits };
                }
                Change::Add(items) => list.edits.extend(words(items.iter().collect())?.into_iter().map(Edit::Add)),
                Change::Remove(items) => {
                    list.edits.extend(words(items.iter().collect())?.into_iter().map(Edit::Remove))
                }
            }
        }
        Ok(list)
    }

    pub fn expand(&self, tables: &Tables, cuda: &Version) -> Arches {
        self.expand_with(tables, cuda, self.held.as_deref())
    }

    pub fn expand_with(&self, tables: &Tables, cuda: &Version, held: Option<&GpuSets>) -> Arches {
        let mut codes: Vec<Spanned<Code>> = Vec::new();
        let mut implied = Vec::new();
        for edit in &self.edits {
            let (Edit::Add(word) | Edit::Remove(word)) = edit;
            for code in word.codes(tables, cuda, held) {
                let known = codes.iter_mut().find(|known| known.capability == code.capability);
                match (edit, known) {
                    (Edit::Add(_), Some(known)) => {
                        known.value.cubin |= code.cubin;
                        known.value.ptx |= code.ptx;
                    }
                    (Edit::Add(_), None) => codes.push(Spanned::new(code, &word.origin)),
                    (Edit::Remove(_), Some(known)) => {
                        known.value.cubin &= !code.cubin;
                        known.value.ptx = false;
                    }
                    (Edit::Remove(_), None) => {}
                }
                implied.retain(|capability| *capability != code.capability);
                if matches!(word.value, Word::Default) {
                    implied.push(code.capability);
                }
            }
            codes.retain(|code| code.cubin || code.ptx);
        }
        let forward_compat = self.forward_compat.unwrap_or(!codes.iter().any(|code| code.ptx));
        if let Some(only) = &self.only {
            let only = only.expand_with(tables, cuda, held).capabilities();
            codes.retain(|code| only.contains(&code.capability));
        }
        Arches { codes, forward_compat, implied }
    }
}

fn parse_word(word: &str, tables: &Tables, detect: Detect) -> Result<Vec<Word>> {
    let lower = word.to_lowercase();
    let (body, ptx) = lower.strip_suffix("+ptx").map_or((&*lower, false), |body| (body, true));
    let (family, tegra) = body.strip_suffix("+tegra").map_or((body, false), |family| (family, true));
    let names = || tables.gpus.values().map(|gpu| gpu.name.as_str());
    if let Some(name) = names().find(|name| name.eq_ignore_ascii_case(family)) {
        if !tables.gpus.values().any(|gpu| gpu.name == name && gpu.jetson == tegra) {
            return Err(invalid!("{name} has no {} GPU", if tegra { "Jetson" } else { "desktop or server" })
                .help("`cudabuild versions` lists the GPUs"));
        }
        return Ok(vec![Word::Name { name: name.to_owned(), tegra, ptx }]);
    }
    let code = |capability| Word::Code(Code { capability, cubin: true, ptx });
    Ok(match body {
        "all" if !ptx => vec![Word::All],
        "all-major" if !ptx => vec![Word::AllMajor],
        "kepler+tesla" => vec![code("3.7".parse()?)],
        "native" => detect()?.into_iter().map(code).collect(),
        _ => vec![Word::Code(word.parse().map_err(|error| {
            match nearest(word, names().chain(["all", "all-major", "native"])) {
                Some(name) => invalid!("`{word}` is not a compute capability").help(format!("did you mean `{name}`?")),
                None => error,
            }
        })?)],
    })
}

impl Word {
    fn codes(&self, tables: &Tables, cuda: &Version, held: Option<&GpuSets>) -> Vec<Code> {
        let members = |set: GpuSet| {
            let recorded = held.and_then(|sets| sets.get(set)).map(<[_]>::to_vec);
            Vec::from_iter(recorded.unwrap_or_else(|| set.members(&tables.gpus, cuda)).into_iter().map(Code::cubin))
        };
        match self {
            Self::Code(code) => vec![*code],
            Self::Default => members(GpuSet::Default),
            Self::All => members(GpuSet::All),
            Self::AllMajor => {
                let mut all = members(GpuSet::All);
                all.dedup_by_key(|code| code.capability.major());
                all
            }
            Self::Name { name, tegra, ptx } => {
                let mut codes = members(GpuSet::Named { name, tegra: *tegra });
                if codes.is_empty() {
                    // Keeping one member lets the compatibility check report which CUDA release it needs.
                    let mut gpus = tables.gpus.iter();
                    let first = gpus.find(|(_, gpu)| gpu.default && gpu.name == *name && gpu.jetson == *tegra);
                    codes.extend(first.map(|(one, _)| Code::cubin(*one)));
                }
                if let Some(last) = codes.last_mut() {
                    last.ptx = *ptx;
                }
                codes
            }
        }
    }
}

/// The code to generate, in the user's order.
#[derive(Clone, Debug)]
pub struct Arches {
    pub codes: Vec<Spanned<Code>>,
    pub forward_compat: bool,
    implied: Vec<Capability>,
}

impl Arches {
    pub fn capabilities(&self) -> Vec<Capability> {
        self.codes.iter().map(|code| code.capability).collect()
    }

    /// The capabilities that the user specified. Only these constrain library versions; the defaults do not.
    pub fn chosen(&self) -> impl Iterator<Item = &Spanned<Code>> {
        self.codes.iter().filter(|code| !self.implied.contains(&code.capability))
    }

    pub fn cubins(&self) -> Vec<Capability> {
        self.codes.iter().filter(|code| code.cubin).map(|code| code.capability).collect()
    }

    pub fn ptx(&self) -> Vec<Capability> {
        let forward = if self.forward_compat { self.codes.last() } else { None };
        unique(self.codes.iter().filter(|code| code.ptx).chain(forward).map(|code| code.capability))
    }

    /// nvcc's flags, with `cubin` as `sm`, or as `lto` for link-time optimisation.
    pub fn gencode(&self, cubin: &str) -> Vec<String> {
        let flag =
            |one: Capability, kind: &str| format!("-gencode=arch={},code={kind}_{}", one.virtual_(), one.compact());
        let cubins = self.cubins().into_iter().map(|one| flag(one, cubin));
        cubins.chain(self.ptx().into_iter().map(|one| flag(one, "compute"))).collect()
    }

    /// Rejects combinations that no nvcc version accepts.
    pub fn check(&self) -> Result<()> {
        let cubins = || self.codes.iter().filter(|code| code.cubin);
        for family in cubins().filter(|code| code.capability.suffix == Suffix::Family) {
            if let Some(plain) = cubins().find(|code| code.capability == family.capability.plain()) {
                return Err(invalid!("nvcc cannot compile {} beside {}", plain.capability, family.capability)
                    .at(&plain.origin, "")
                    .at(&family.origin, "gives a cubin for the same GPU")
                    .help(format!("keep {}, which runs on the same GPUs", family.capability)));
            }
        }
        Ok(())
    }

    /// A warning if the forward-compatibility PTX covers fewer GPUs than the user would expect.
    pub fn surprise(&self) -> Option<crate::base::Error> {
        if !self.forward_compat {
            return None;
        }
        let last = self.codes.last()?;
        let capability = last.capability;
        let highest = self.capabilities().into_iter().max()?.plain();
        if capability.suffix != Suffix::None {
            let warning =
                invalid!("forward-compat PTX for {capability} reaches no other GPU family").at(&last.origin, "");
            let plain = capability.plain().virtual_();
            Some(warning.help(format!("add \"{plain}\" for newer GPUs, or set forward-compat = false")))
        } else if capability < highest {
            let warning = invalid!("forward-compat PTX is for {capability}, the last capability, not the highest");
            Some(warning.at(&last.origin, "").help(format!("put {highest} last")))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Text;

    fn arches(toml: &str, cuda: &str) -> String {
        let tables = Tables::load(None).unwrap();
        let node = Node::parse(&Text::new("t", format!("x = {toml}"))).unwrap();
        let detect = || Ok(vec!["8.9".parse()?]);
        let list = CapabilityList::default().edited(node.get("x").unwrap(), &tables, &detect).unwrap();
        let arches = list.expand(&tables, &cuda.parse().unwrap());
        let real = arches.cubins().into_iter().map(Capability::compact);
        real.chain(arches.ptx().into_iter().map(Capability::virtual_)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn expands_every_spelling() {
        for (toml, cuda, expected) in [
            ("[8.6, 12.0]", "12.9", "86 120 compute_120"),
            ("'7.5;8.0 sm_86,89-real'", "12.9", "75 80 86 89 compute_89"),
            ("'8.0 + PTX;8.6'", "12.9", "80 86 compute_80"),
            ("'75-virtual;86-real;90-virtual'", "12.9", "86 compute_75 compute_90"),
            ("'ampere'", "12.9", "80 86 compute_86"),
            ("'Ampere+Tegra'", "12.6", "87 compute_87"),
            ("'Blackwell'", "12.8", "100 120 compute_120"),
            ("'all-major'", "13.0", "75 80 90 100 120 compute_120"),
            ("'native'", "12.9", "89 compute_89"),
            ("{ add = ['9.0a'], remove = ['sm_75', 70, 'Ampere'] }", "12.4", "89 90 90a compute_90a"),
        ] {
            assert_eq!(arches(toml, cuda), expected, "{toml}");
        }
    }
}
