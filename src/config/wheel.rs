//! The manifest's `[wheel]` table.

use crate::base::tree::Node;
use crate::base::{Result, glob};

#[derive(Default)]
pub struct WheelConfig {
    allow_missing: Vec<(String, globset::GlobSet)>,
}

impl WheelConfig {
    pub(super) fn read(tree: &Node) -> Result<Self> {
        let Some(table) = tree.get("wheel") else { return Ok(Self::default()) };
        let mut allow_missing = Vec::new();
        for text in table.keys(&["allow-missing"])?.texts_at("allow-missing")? {
            let matcher = glob(&format!("**/{}", *text), &text.origin)?;
            allow_missing.push((text.value, matcher));
        }
        Ok(Self { allow_missing })
    }

    /// Whether the file at this path in a wheel may lack code for some of the project's GPUs.
    pub fn allows_missing(&self, path: &str) -> bool {
        self.allow_missing.iter().any(|(text, matcher)| path.contains(text) || matcher.is_match(path))
    }
}
