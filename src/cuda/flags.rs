//! nixpkgs' `formatCapabilities` and its companions, under nixpkgs' names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Arches, Capability, Code, Tables};
use crate::base::{Platform, Result, Spanned, Version, list, unique};

/// NVIDIA's name for a platform in its redistributables, which distinguishes Jetson (Tegra) from server ARM (SBSA).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Redist {
    #[serde(rename = "linux-x86_64")]
    X86,
    #[serde(rename = "linux-sbsa")]
    Sbsa,
    #[serde(rename = "linux-aarch64")]
    Tegra,
    #[serde(rename = "linux-ppc64le")]
    Power,
    #[serde(rename = "windows-x86_64")]
    Windows,
}

impl Redist {
    pub fn name(self) -> &'static str {
        match self {
            Self::X86 => "linux-x86_64",
            Self::Sbsa => "linux-sbsa",
            Self::Tegra => "linux-aarch64",
            Self::Power => "linux-ppc64le",
            Self::Windows => "windows-x86_64",
        }
    }

    /// The toolkit's directory under `targets/`.
    pub fn folder(self) -> &'static str {
        match self {
            Self::X86 | Self::Windows => "x86_64-linux",
            Self::Sbsa => "sbsa-linux",
            Self::Tegra => "aarch64-linux",
            Self::Power => "ppc64le-linux",
        }
    }

    /// The platform's packages when no Jetson capability is selected.
    pub fn of(platform: Platform) -> Self {
        match platform {
            Platform::X86Linux => Self::X86,
            Platform::ArmLinux => Self::Sbsa,
            Platform::PowerLinux => Self::Power,
            Platform::Windows => Self::Windows,
        }
    }

    pub fn choose(codes: &[Spanned<Code>], platform: Platform, cuda: &Version, tables: &Tables) -> Result<Self> {
        let (jetsons, others): (Vec<_>, Vec<_>) = codes.iter().partition(|code| tables.is_jetson(code.capability));
        let Some(jetson) = jetsons.first() else { return Ok(Self::of(platform)) };
        let names = |codes: &[&Spanned<Code>]| list(unique(codes.iter().map(|code| code.capability)));
        let mixed = cuda.major() < 13 && !others.is_empty();
        if platform != Platform::ArmLinux {
            let beside = if others.is_empty() { String::new() } else { format!(" beside {}", names(&others)) };
            let mut error = invalid!("Jetson capability {} cannot be built for {platform}{beside}", names(&jetsons))
                .at(&jetson.origin, "needs aarch64-linux")
                .help("set project.platforms = [\"aarch64-linux\"], or give the Jetson a variant with that platform");
            let desktop = tables.gpus.iter().rfind(|(one, gpu)| !gpu.jetson && **one < jetson.capability);
            if let Some((nearest, _)) = desktop {
                error = error.help(format!("the nearest capability for {platform} is {nearest}"));
            }
            Err(error)
        } else if mixed {
            Err(invalid!(
                "CUDA {cuda} cannot mix Jetson capability {} with {} on {platform}",
                names(&jetsons),
                names(&others)
            )
            .at(&jetson.origin, "takes linux-aarch64 packages")
            .at(&others[0].origin, "takes linux-sbsa packages")
            .help("put each group in a variant of its own, or use CUDA 13, where both take linux-sbsa"))
        } else {
            Ok(if cuda.major() < 13 { Self::Tegra } else { Self::Sbsa })
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Flags {
    cuda_version: Version,
    cuda_capabilities: Vec<Capability>,
    enable_forward_compat: bool,
    arch_names: Vec<String>,
    real_arches: Vec<String>,
    virtual_arches: Vec<String>,
    arches: Vec<String>,
    gencode: Vec<String>,
    pub gencode_string: String,
    is_jetson_build: bool,
    jetson_targets: Vec<Capability>,
    redist_arch: Redist,
    supported_capabilities: Vec<Capability>,
    default_capabilities: Vec<Capability>,
    jetson_compute_capabilities: Vec<Capability>,
    cuda_arch_name_to_versions: BTreeMap<String, Vec<Capability>>,
    cuda_compute_capability_to_name: BTreeMap<Capability, String>,
}

impl Flags {
    pub fn new(arches: &Arches, platform: Platform, cuda: &Version, tables: &Tables) -> Result<Self> {
        arches.check()?;
        let capabilities = arches.capabilities();
        let supported = tables.supported_capabilities(cuda);
        let name = |one: &Capability| match tables.gpu(*one) {
            Some(gpu) if supported.contains(one) => gpu.name.clone(),
            _ => one.real(),
        };
        let jetsons = |all: &[Capability]| all.iter().copied().filter(|one| tables.is_jetson(*one)).collect::<Vec<_>>();
        let mut by_name = BTreeMap::<String, Vec<Capability>>::new();
        for one in &supported {
            by_name.entry(name(one)).or_default().push(*one);
        }
        let real_arches: Vec<String> = arches.cubins().into_iter().map(Capability::real).collect();
        Ok(Self {
            cuda_version: cuda.clone(),
            redist_arch: Redist::choose(&arches.codes, platform, cuda, tables)?,
            enable_forward_compat: arches.forward_compat,
            arch_names: unique(capabilities.iter().map(name)),
            virtual_arches: capabilities.iter().map(|one| one.virtual_()).collect(),
            arches: real_arches.iter().cloned().chain(arches.ptx().into_iter().map(Capability::virtual_)).collect(),
            real_arches,
            gencode: arches.gencode("sm"),
            gencode_string: arches.gencode("sm").join(" "),
            is_jetson_build: !jetsons(&capabilities).is_empty(),
            jetson_targets: jetsons(&capabilities),
            default_capabilities: tables.default_capabilities(cuda),
            jetson_compute_capabilities: jetsons(&supported),
            cuda_arch_name_to_versions: by_name,
            cuda_compute_capability_to_name: supported.iter().map(|one| (*one, name(one))).collect(),
            cuda_capabilities: capabilities,
            supported_capabilities: supported,
        })
    }
}
