//! A `ptx` target as Rust source: a module for each architecture, and the lowest one's constants at the top.

use std::collections::BTreeMap;

fn constant(path: &str) -> String {
    let letter = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
    let name: String = path.trim_end_matches(".ptx").chars().map(letter).collect();
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name
    } else {
        format!("PTX_{name}")
    }
}

/// `files` are in `folder`, each under its architecture.
pub fn source(folder: &str, files: &[&str]) -> String {
    let mut modules = BTreeMap::<(u32, &str), String>::new();
    for file in files {
        let within = file.strip_prefix(folder).unwrap_or(file).trim_start_matches('/');
        let Some((arch, path)) = within.split_once('/') else { continue };
        let number = arch.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
        let line = format!("    pub const {}: &str = include_str!({file:?});\n", constant(path));
        modules.entry((number, arch)).or_default().push_str(&line);
    }
    let lowest = modules.keys().next().map(|(_, arch)| format!("#[allow(unused_imports)]\npub use {arch}::*;\n"));
    let all = modules.iter().map(|((_, arch), lines)| format!("#[allow(dead_code)]\npub mod {arch} {{\n{lines}}}\n"));
    all.chain(lowest).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_lowest_architecture_is_the_default_and_names_stay_text() {
        let source = super::source("/o", &["/o/compute_100/k.ptx", "/o/compute_80/a/2 \"d\".ptx"]);
        assert!(source.ends_with("pub use compute_80::*;\n"), "{source}");
        assert!(
            source.contains(r#"pub const A_2__D_: &str = include_str!("/o/compute_80/a/2 \"d\".ptx");"#),
            "{source}"
        );
    }
}
