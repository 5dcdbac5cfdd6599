//! Takes the caller's directories out of the line markers of preprocessed text, so that two checkouts give the same
//! text, and puts them back into what the tools make of it.

use std::collections::BTreeMap;

use memchr::memmem;

use super::lines::code_lines;

const START: &str = "CUDABUILD_DIRECTORY_";
/// With these, the front end turns a marker's path into a string.
const ASKING_FOR_PATH: [&str; 2] = ["__builtin_FILE", "__builtin_source_location"];

pub fn asks_for_path(text: &[u8]) -> bool {
    ASKING_FOR_PATH.iter().any(|word| memmem::find(text, word.as_bytes()).is_some())
}

/// Each directory, by the name that stands in for it.
#[derive(Default)]
pub struct HiddenDirectories(BTreeMap<String, String>);

/// Markers, messages and generated code each escape other characters in their own way.
fn is_plain(directory: &str) -> bool {
    !directory.is_empty() && !directory.contains(|c: char| c.is_control() || "\"\\".contains(c))
}

impl HiddenDirectories {
    /// Whether the user's own text has a name that `restore` would take for a stand-in.
    pub fn would_change(text: &[u8]) -> bool {
        memmem::find(text, START.as_bytes()).is_some()
    }

    /// The path with a stand-in for its directory. Each use needs its own `tag`, of letters and digits.
    pub fn hide_in_path(&mut self, path: &str, tag: &str) -> String {
        match path.rsplit_once('/').filter(|(directory, _)| is_plain(directory)) {
            Some((directory, name)) => {
                self.0.insert(format!("{START}{tag}"), directory.to_owned());
                format!("{START}{tag}/{name}")
            }
            None => path.to_owned(),
        }
    }

    /// Stand-ins are numbered by first use, so a directory that supplies no header changes nothing.
    pub fn hide_in_text(&mut self, text: Vec<u8>, directories: &[String], tag: &str) -> Vec<u8> {
        if asks_for_path(&text) {
            return text;
        }
        let mut starts: Vec<String> = directories.iter().map(|one| one.trim_end_matches('/').to_owned()).collect();
        starts.retain(|directory| is_plain(directory));
        starts.sort_by_key(|directory| std::cmp::Reverse(directory.len()));
        let (mut hidden, mut used, mut at) = (Vec::with_capacity(text.len() * 5 / 4), Vec::new(), 0);
        let code = code_lines(&text).into_iter().map(|line| line.range).chain(Some(text.len()..text.len()));
        let mut last = (&b""[..], None);
        for range in code {
            // Only markers and white space lie between the lines of code.
            for line in text[at..range.start].split_inclusive(|byte| *byte == b'\n') {
                let (head, path) = line.split_at(memchr::memchr(b'"', line).map_or(line.len(), |quote| quote + 1));
                let name = &path[..memchr::memrchr(b'"', path).unwrap_or(0)];
                let holds =
                    |one: &&String| name.strip_prefix(one.as_bytes()).is_some_and(|rest| rest.starts_with(b"/"));
                // Most lines are blank, or name the file of the marker before.
                if !name.is_empty() && name != last.0 {
                    last = (name, starts.iter().find(holds));
                }
                let Some(directory) = last.1.filter(|_| !name.is_empty()) else {
                    hidden.extend_from_slice(line);
                    continue;
                };
                if !used.contains(&directory) {
                    self.0.insert(format!("{START}{tag}_{}", used.len()), directory.clone());
                    used.push(directory);
                }
                let number = used.iter().position(|one| *one == directory).unwrap_or_default();
                hidden.extend_from_slice(head);
                hidden.extend_from_slice(format!("{START}{tag}_{number}").as_bytes());
                hidden.extend_from_slice(&path[directory.len()..]);
            }
            hidden.extend_from_slice(&text[range.clone()]);
            at = range.end;
        }
        hidden
    }

    /// How one text, of which this has hidden all the directories or none, spells these.
    pub fn as_spelt(&self, directories: Vec<String>) -> Vec<String> {
        let named = self.0.iter().filter(|(_, directory)| directories.contains(directory));
        if self.0.is_empty() { directories } else { named.map(|(name, _)| name.clone()).collect() }
    }

    pub fn absorb(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn restore(&self, text: &[u8]) -> Vec<u8> {
        let (mut restored, mut at) = (Vec::with_capacity(text.len()), 0);
        for start in memmem::find_iter(text, START) {
            let length = text[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
            let name = String::from_utf8_lossy(&text[start..start + length]);
            if let Some(directory) = self.0.get(&*name).filter(|_| start >= at) {
                restored.extend_from_slice(&text[at..start]);
                restored.extend_from_slice(directory.as_bytes());
                at = start + length;
            }
        }
        restored.extend_from_slice(&text[at..]);
        restored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hide(text: &str, directories: &[&str]) -> (String, HiddenDirectories) {
        let (mut hidden, directories) = (HiddenDirectories::default(), directories.iter().map(|one| one.to_string()));
        let text = hidden.hide_in_text(text.into(), &directories.collect::<Vec<_>>(), "t");
        (String::from_utf8(text).unwrap(), hidden)
    }

    #[test]
    fn two_checkouts_give_one_text() {
        let text = |top: &str| format!("# 1 \"{top}/k.cu\"\n# 1 \"{top}/inc/a/b.h\" 1\nint a;\n# 2 \"/other/c.h\" 2\n");
        let (first, hidden) = hide(&text("/home/é x"), &["/home/é x/inc/", "/home/é x"]);
        assert_eq!(first, hide(&text("/b"), &["/unused", "/b", "/b/inc"]).0);
        assert!(first.contains("_1/a/b.h") && first.contains("/other/c.h"));
        assert_eq!(
            hidden.restore(format!("{START}t_1/a/b.h(3): warning").as_bytes()),
            "/home/é x/inc/a/b.h(3): warning".as_bytes()
        );
    }

    #[test]
    fn a_path_that_code_can_see_stays() {
        for text in
            ["f(\"/a/k.cu\");", "R\"(\n# 1 \"/a/k.cu\"\n)\"", "# 1 \"/a/k.cu\"\n__builtin_FILE();", "# 1 \"/ab/k.cu\""]
        {
            assert_eq!(hide(text, &["/a"]).0, text);
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn restoring_undoes_hiding(text in "(\n# 1 \"|/a|/b|/|\"|\n|x| |R\"\\(|\\)\"){0,24}") {
            let (changed, hidden) = hide(&text, &["/a", "/a/b", "/b/", ""]);
            assert_eq!(hidden.restore(changed.as_bytes()), text.as_bytes());
        }
    }
}
