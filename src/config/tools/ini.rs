//! INI files, as Python's `configparser` reads them. The INI crates differ from it on indented lines.

use crate::base::{Result, Text};

#[derive(Clone, Debug)]
pub struct Entry {
    pub section: String,
    pub key: String,
    pub value: String,
    pub line: usize,
}

/// One spelling for each of pip's keys.
pub fn normalized(key: &str) -> String {
    let key = key.to_lowercase().replace('_', "-");
    key.strip_prefix("--").unwrap_or(&key).to_owned()
}

/// Those of `[DEFAULT]` come first, once for each other section. Of two with one key, the later counts.
pub fn parse(text: &Text, tool: &str) -> Result<Vec<Entry>> {
    let (mut entries, mut sections) = (Vec::<Entry>::new(), Vec::<&str>::new());
    // The indentation of the entry that a deeper line continues.
    let mut open = None;
    for (number, whole) in (1..).zip(text.body.lines()) {
        let (line, indent) = (whole.trim(), whole.chars().take_while(|c| c.is_whitespace()).count());
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some(last) = entries.last_mut().filter(|_| open.is_some_and(|open| indent > open)) {
            last.value = format!("{}\n{line}", last.value).trim_start().to_owned();
        } else if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            sections.push(name);
            open = None;
        } else if let Some((section, (key, value))) = sections.last().zip(line.split_once(['=', ':'])) {
            let (section, key, value) = (section.to_string(), key.trim().to_owned(), value.trim().to_owned());
            entries.push(Entry { section, key, value, line: number });
            open = Some(indent);
        } else {
            let error = invalid!("{}:{number}: {tool} cannot read this line", text.name);
            return Err(error.help("write `key = value`, under a [section]"));
        }
    }
    let (defaults, own): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.section == "DEFAULT");
    let inherited = sections
        .iter()
        .flat_map(|section| defaults.iter().map(|one| Entry { section: section.to_string(), ..one.clone() }));
    Ok(inherited.chain(own).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn layout_and_spelling_change_no_value(
            indent in "[ \t]{0,3}",
            key in "(--)?[iI]ndex[-_](url|URL)",
            sign in " ?[=:] ?",
            gap in "(\n|\r\n|\n *\n|\n *[#;] a = b\n)",
            value in "https://[a-z=:#;%]{1,9}",
        ) {
            let body = format!("[global]{gap}{indent}links{sign}{gap}{indent} a{gap}{indent}  [b]{gap}{indent}{key}{sign}{value}{gap}");
            let found = parse(&Text::new("t", body), "pip").unwrap();
            let found = Vec::from_iter(found.iter().map(|one| [one.section.clone(), normalized(&one.key), one.value.clone()]));
            assert_eq!(found, [["global", "links", "a\n[b]"], ["global", "index-url", &value]]);
        }

        #[test]
        fn any_text_parses_or_names_its_line(body in "([a\\[\\]=:#é \n]|DEFAULT){0,30}") {
            assert!(parse(&Text::new("t", body), "pip").err().is_none_or(|error| error.to_string().starts_with("t:")));
        }
    }
}
