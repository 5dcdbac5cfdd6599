//! `--kernels`: checks that each text matched a kernel somewhere in the build.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::build::Build;
use crate::base::{Result, ui};
use crate::schedule::{Node, Task};

const NEAREST: usize = 5;

impl Build {
    /// The kernels of all the sources that took part. Each object's record names its own.
    pub async fn kernel_names(self: &Arc<Self>, task: &mut Task) -> Result<BTreeSet<String>> {
        let mut nodes = Vec::new();
        for compile in self.setup.config.targets.keys().filter_map(|name| self.compiles.value(name)) {
            for unit in compile.units.iter().filter(|unit| unit.request.device_code().is_some()) {
                let (session, request) = (self.session.clone(), unit.request.clone());
                nodes.push(Node::new(Default::default(), |mut task| async move {
                    session.service.kernel_names(&mut task, &request).await
                }));
            }
        }
        Ok(task.wait_all(&nodes).await?.into_iter().flatten().collect())
    }
}

/// The fewest edits that make `text` a part of `name`, whatever their case.
fn distance(text: &str, name: &str) -> usize {
    let (text, name) = (text.to_lowercase(), Vec::from_iter(name.to_lowercase().chars()));
    let parts = name.windows(text.chars().count().clamp(1, name.len().max(1)));
    parts.map(|part| strsim::levenshtein(&text, &String::from_iter(part))).min().unwrap_or(usize::MAX)
}

pub fn check_matches(wanted: &[String], names: &BTreeSet<String>) -> Result<()> {
    if let Some(text) = wanted.iter().find(|text| !names.iter().any(|name| name.contains(*text))) {
        let error = invalid!("no kernel's name contains `{text}`");
        let mut nearest = Vec::from_iter(names);
        nearest.sort_by_cached_key(|name| (distance(text, name), name.len()));
        if nearest.is_empty() {
            return Err(error.help("these targets have no kernels; leave out --kernels"));
        }
        let lines: String = nearest.iter().take(NEAREST).map(|name| format!("\n  {name}")).collect();
        return Err(error.help(format!("the nearest of the {} names are:{lines}", names.len())));
    }
    let chosen = names.iter().filter(|name| wanted.iter().any(|text| name.contains(text))).count();
    ui::status("Kept", format!("{chosen} of {} kernels; any other traps when it is launched", names.len()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_nearest_to_the_name_that_almost_holds_it() {
        assert_eq!(distance("Q4_O", "void mmvq_q4_0_f16(int)"), 1);
        assert_eq!((distance("q4_0", "void mmvq_q8_1(int)"), distance("longer than it", "k()")), (2, 14));
    }
}
