//! Make-style lists of what a tool read.

/// The prerequisites in a depfile, as gcc, as and ld write it.
pub fn parse_depfile(text: &str) -> Vec<String> {
    let (mut words, mut word, mut past_target) = (Vec::new(), String::new(), false);
    let mut characters = text.chars().chain(['\n']).peekable();
    while let Some(character) = characters.next() {
        match (character, characters.peek()) {
            ('\\', Some(' ' | '#' | '\t')) | ('$', Some('$')) => word.extend(characters.next()),
            (':', Some(' ' | '\n')) if !past_target => (word, past_target) = (String::new(), true),
            ('\\', Some('\n')) | (' ' | '\t' | '\n', _) => {
                let finished = std::mem::take(&mut word);
                if past_target && !finished.is_empty() {
                    words.push(finished);
                }
                match character {
                    '\\' => drop(characters.next()),
                    '\n' => past_target = false,
                    _ => {}
                }
            }
            _ => word.push(character),
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn depfiles_give_back_their_paths(paths in proptest::collection::vec("[a-c $#:/.é]{0,8}h", 1..6)) {
            let escaped: Vec<String> = paths.iter().map(|path| path.replace('$', "$$").replace(' ', "\\ ").replace('#', "\\#")).collect();
            assert_eq!(parse_depfile(&format!("x.o: {}\n\nphony.h:\n", escaped.join(" \\\n "))), paths);
        }
    }
}
