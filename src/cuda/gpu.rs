//! A row of the table of GPUs.

use serde::Serialize;

use super::{Capability, Suffix};
use crate::base::tree::Node;
use crate::base::{Result, Version};

#[derive(Debug, Serialize)]
pub struct Gpu {
    pub name: String,
    pub devices: Option<String>,
    pub first: Version,
    pub last: Option<Version>,
    pub jetson: bool,
    pub default: bool,
    pub renamed: Option<Capability>,
    pub arch: Option<Version>,
    pub family: Option<Version>,
    pub default_until: Option<Version>,
    pub last_driver: Option<Version>,
    pub arm_only: bool,
    pub products: Vec<String>,
}

impl Gpu {
    pub(super) fn read(node: &Node) -> Result<Self> {
        node.keys(&[
            "name",
            "devices",
            "first",
            "last",
            "arch",
            "family",
            "default",
            "default-until",
            "jetson",
            "renamed",
            "last-driver",
            "arm-only",
            "products",
            "source",
        ])?;
        let jetson = node.flag_at("jetson")?.unwrap_or(false);
        Ok(Self {
            name: node.require("name")?.text()?.value,
            devices: node.string_at("devices")?,
            first: node.needed("first")?,
            last: node.value_at("last")?,
            arch: node.value_at("arch")?,
            family: node.value_at("family")?,
            default: node.flag_at("default")?.unwrap_or(true),
            default_until: node.value_at("default-until")?,
            jetson,
            last_driver: node.value_at("last-driver")?,
            arm_only: node.flag_at("arm-only")?.unwrap_or(jetson),
            products: node.strings_at("products")?,
            renamed: node.value_at("renamed")?,
        })
    }

    pub fn compiles_with(&self, cuda: &Version) -> bool {
        *cuda >= self.first && self.last.as_ref().is_none_or(|last| cuda.against(last).is_le())
    }

    pub fn first_with(&self, suffix: Suffix) -> Option<&Version> {
        match suffix {
            Suffix::None => Some(&self.first),
            Suffix::Arch => self.arch.as_ref(),
            Suffix::Family => self.family.as_ref(),
        }
    }
}
