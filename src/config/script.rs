//! A task's shell script. Its placeholders become variables of the shell, so that each value stays one word of text.

use super::template::{Piece, Placeholder, Template, Values};
use crate::base::{Result, Spanned};

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Parentheses,
    Backquotes,
    SingleQuotes,
    DoubleQuotes,
    Comment,
}

#[derive(Clone, Debug)]
pub struct Script {
    text: String,
    /// Where its last command ends, unless it takes its arguments itself.
    arguments_at: Option<usize>,
}

fn variable(placeholder: Placeholder) -> String {
    format!("cudabuild_{placeholder:?}")
}

#[derive(Default)]
struct Reader {
    text: String,
    open: Vec<Within>,
    is_escaped: bool,
    code_end: usize,
    has_here_document: bool,
    names_arguments: bool,
}

impl Reader {
    fn read(&mut self, character: char) {
        use Within::*;
        let (within, before) = (self.open.last().copied(), self.text.as_str());
        let starts_word = before.is_empty() || before.ends_with([' ', '\t', '\n', ';', '&', '|', '(']);
        let follows_dollar = before.ends_with('$') && !before.ends_with("\\$");
        match (within, character) {
            _ if std::mem::take(&mut self.is_escaped) => {}
            (Some(Comment), '\n') | (Some(SingleQuotes), '\'') => drop(self.open.pop()),
            (Some(Comment | SingleQuotes), _) => {}
            (_, '\\') => self.is_escaped = true,
            (_, '@' | '*' | '1'..='9') if follows_dollar || before.ends_with("${") => self.names_arguments = true,
            (Some(DoubleQuotes), '"') | (Some(Backquotes), '`') | (Some(Parentheses), ')') => drop(self.open.pop()),
            (_, '`') => self.open.push(Backquotes),
            (_, '(') if follows_dollar || within != Some(DoubleQuotes) => self.open.push(Parentheses),
            (Some(DoubleQuotes), _) => {}
            (_, '"') => self.open.push(DoubleQuotes),
            (_, '\'') => self.open.push(SingleQuotes),
            (_, '#') if starts_word => self.open.push(Comment),
            (_, '<') if before.ends_with('<') => self.has_here_document = true,
            _ => {}
        }
        self.text.push(character);
        if self.open.last() != Some(&Comment) && !character.is_whitespace() && character != ';' {
            self.code_end = self.text.len();
        }
    }

    fn insert(&mut self, placeholder: Placeholder) {
        // A backslash before a placeholder would undo its quotes.
        if std::mem::take(&mut self.is_escaped) {
            self.text.push('\\');
        }
        let name = variable(placeholder);
        self.text += &match self.open.last() {
            Some(Within::Comment) => return,
            Some(Within::DoubleQuotes) => format!("${{{name}}}"),
            Some(Within::SingleQuotes) => format!("'\"${name}\"'"),
            _ => format!("\"${name}\""),
        };
        self.code_end = self.text.len();
    }
}

impl Script {
    pub(super) fn parse(text: &Spanned<String>) -> Result<Self> {
        let mut reader = Reader::default();
        for piece in Template::parse(&Spanned::new(text.replace("\r\n", "\n"), &text.origin))?.pieces {
            match piece {
                Piece::Character(character) => reader.read(character),
                Piece::Value(_) if reader.has_here_document => {
                    let error = invalid!("a placeholder cannot come after a here-document starts").at(&text.origin, "");
                    return Err(error.help("give its value to a variable under [env], and use that"));
                }
                Piece::Value(placeholder) => reader.insert(placeholder),
            }
        }
        let takes_more = !reader.names_arguments && !reader.has_here_document;
        Ok(Self { arguments_at: takes_more.then_some(reader.code_end), text: reader.text })
    }

    /// For `sh -c`. With `has_arguments`, its last command gets them.
    pub fn text(&self, values: &Values, has_arguments: bool) -> Result<String> {
        let (mut text, mut start) = (self.text.clone(), String::new());
        if let Some(at) = self.arguments_at.filter(|_| has_arguments) {
            text.insert_str(at, " \"$@\"");
        }
        for (placeholder, value) in values.iter().filter(|(one, _)| text.contains(&variable(**one))) {
            start += &format!("{}={}; ", variable(*placeholder), shlex::try_quote(value)?);
        }
        Ok(start + &text)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// Its output, with `|` after each word that `p` gets.
    fn run(script: &str, value: &str, arguments: &[&str]) -> String {
        let script = format!("p() {{ eval 'printf \"%s|\" \"$@\"'; }}\n{script}");
        let script = Script::parse(&Spanned::by_default(script)).unwrap();
        let text = script.text(&[(Placeholder::Cuda, value.to_owned())].into(), !arguments.is_empty()).unwrap();
        let output = std::process::Command::new("sh").args(["-ec", &text, "task"]).args(arguments).output().unwrap();
        assert!(output.status.success(), "{text}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn arguments_join_the_last_command_unless_the_script_names_them() {
        assert_eq!(run("p a; p b; # it's {cuda}\r\n\n", "", &["c d", "$e"]), "a|b|c d|$e|");
        assert_eq!(run("p \"$2\" last", "", &["a", "b"]), "b|last|");
        assert_eq!(run("p '$1' \\$2 a#b", "", &["c"]), "$1|$2|a#b|c|");
        assert!(Script::parse(&Spanned::by_default("cat <<E\n{cuda}\nE".to_owned())).is_err());
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 32, ..crate::base::seeded() })]

        #[test]
        fn a_value_stays_one_word_within_any_quotes(value in "[ ;'\"$`\\\\*#()aé]{1,8}") {
            let script = "# don't\np -D{cuda} \"'{cuda}\" '\"{cuda}' \\\"{cuda} \"$( (p {cuda}) ){cuda}\" \"`p {cuda}`\"";
            let expected = "-DV|'V|\"V|\"V|V|V|V||".replace('V', &value);
            assert_eq!(run(script, &value, &[]), expected);
        }
    }
}
