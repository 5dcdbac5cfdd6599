//! What compilers print, one diagnostic at a time.

use std::collections::HashSet;

/// Splits a log where a new diagnostic starts. cicc and cudafe++ end each with an empty line.
pub fn diagnostics(log: &str) -> Vec<String> {
    let mut all: Vec<String> = Vec::new();
    let mut is_complete = true;
    for line in log.lines() {
        let continues = line.is_empty()
            || line.starts_with(char::is_whitespace)
            || line.contains(": note")
            || line.starts_with("ptxas info");
        match all.last_mut() {
            Some(last) if continues || !is_complete => last.extend(["\n", line]),
            _ => all.push(line.to_owned()),
        }
        // Lines such as "In function ...:" lead up to the diagnostic that follows them.
        is_complete = continues && is_complete || !line.ends_with([':', ',']);
    }
    all.iter().map(|text| text.trim_end().to_owned()).filter(|text| !text.is_empty()).collect()
}

/// Joins the logs of one source's phases, which repeat one another for each architecture.
pub fn merge_logs<'a>(logs: impl IntoIterator<Item = &'a str>) -> String {
    let mut seen = HashSet::new();
    logs.into_iter().flat_map(diagnostics).filter(|text| seen.insert(text.clone())).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_diagnostic_is_kept_once_with_its_context() {
        let gcc = "a.cu: In function 'f':\na.cu:1:2: warning: one\n    1 | x\n      | ^\n";
        let edg = "a.cu(3): warning #177-D: two\n    int y;\n        ^\n\n";
        assert_eq!(merge_logs([&*format!("{gcc}{edg}"), edg, gcc]), format!("{gcc}{}", edg.trim_end()));
    }
}
