//! The keys of a `python-extension` target.

use crate::base::tree::Node;
use crate::base::{Platform, Result, Spanned, Version};

pub(super) const KEYS: [&str; 3] = ["module", "abi3", "torch-stable-abi"];

#[derive(Clone, Debug)]
pub struct Extension {
    /// Its dotted name, as it is imported.
    pub module: String,
    pub abi3: bool,
    pub torch_stable_abi: Spanned<bool>,
    /// What follows its name in its file's. It is known once Python is locked.
    suffix: String,
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Extension {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let own = Spanned::new(node.key.rsplit(':').next().unwrap_or_default().to_owned(), &node.key.origin);
        let module = node.text_at("module")?.unwrap_or(own);
        if !module.split('.').all(is_identifier) {
            let error = invalid!("Python cannot import a module named `{}`", *module).at(&module.origin, "");
            return Err(error
                .help("set `module` to letters, digits and `_`, with dots between packages, as in \"mypackage._C\""));
        }
        if let Some(key) = node.get("file-name").or(node.get("soname")) {
            return Err(invalid!("an extension has no `{}`", *key.key)
                .at(&key.key.origin, "")
                .help("name it with `module`"));
        }
        let origin = node.get("torch-stable-abi").map(|key| key.origin.clone()).unwrap_or_default();
        Ok(Self {
            module: module.value,
            abi3: node.flag_at("abi3")?.unwrap_or(false),
            torch_stable_abi: Spanned::new(node.flag_at("torch-stable-abi")?.unwrap_or(false), &origin),
            suffix: String::new(),
        })
    }

    /// The last part of its name.
    pub fn name(&self) -> &str {
        self.module.rsplit('.').next().unwrap_or_default()
    }

    /// Its file's path from `site-packages`.
    pub fn path(&self) -> String {
        format!("{}{}.so", self.module.replace('.', "/"), self.suffix)
    }

    pub fn build_for(&mut self, python: &Version, platform: Platform) {
        let own = format!(".cpython-{}{}-{}-linux-gnu", python.major(), python.part(1), platform.machine());
        self.suffix = if self.abi3 { ".abi3".to_owned() } else { own };
    }
}
