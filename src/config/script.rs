//! A task's shell script. Its placeholders become variables of the shell, so that each value stays one word of text.

use super::template::{Piece, Placeholder, Template, Values};
use crate::base::{Result, Spanned};

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Parentheses,
    /// The inner parentheses of `$((...))`.
    Arithmetic,
    Backquotes,
    SingleQuotes,
    DoubleQuotes,
    Comment,
}

#[derive(Clone, Debug)]
pub struct Script {
    text: String,
    arguments: Arguments,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Arguments {
    /// They go here, where its last command ends.
    At(usize),
    /// It has `$@` or the like.
    Named,
    NoPlace,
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
    /// The braces that are open in a function, which has arguments of its own.
    function_depth: usize,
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
            (_, '@' | '*' | '1'..='9') if follows_dollar || before.ends_with("${") => {
                self.names_arguments |= self.function_depth == 0;
            }
            (Some(DoubleQuotes), '"') | (Some(Backquotes), '`') | (Some(Parentheses | Arithmetic), ')') => {
                self.open.pop();
            }
            (_, '`') => self.open.push(Backquotes),
            (Some(Parentheses), '(') if before.ends_with("$(") => self.open.push(Arithmetic),
            (_, '(') if follows_dollar || within != Some(DoubleQuotes) => self.open.push(Parentheses),
            (Some(DoubleQuotes), _) => {}
            (_, '"') => self.open.push(DoubleQuotes),
            (_, '\'') => self.open.push(SingleQuotes),
            (_, '#') if starts_word => self.open.push(Comment),
            (_, '<') if before.ends_with('<') && !self.open.contains(&Arithmetic) => self.has_here_document = true,
            (_, '{') if self.function_depth > 0 || before.trim_end().ends_with("()") => self.function_depth += 1,
            (_, '}') => self.function_depth = self.function_depth.saturating_sub(1),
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
            _ if placeholder.is_flags() => format!("${{{name}}}"),
            _ => format!("\"${name}\""),
        };
        self.code_end = self.text.len();
    }

    fn arguments(&self) -> Arguments {
        let code = &self.text[..self.code_end];
        let last_command = code.rsplit([';', '\n']).next().unwrap_or_default().trim();
        if self.names_arguments {
            Arguments::Named
        } else if self.has_here_document || code.ends_with('&') || ["done", "fi", "esac", "}"].contains(&last_command) {
            Arguments::NoPlace
        } else {
            Arguments::At(self.code_end)
        }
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
        Ok(Self { arguments: reader.arguments(), text: reader.text })
    }

    pub(super) fn takes_arguments(&self) -> bool {
        self.arguments != Arguments::NoPlace
    }

    /// For `sh -c`. With `has_arguments`, its last command gets them.
    pub fn text(&self, values: &Values, has_arguments: bool) -> Result<String> {
        let (mut text, mut start) = (self.text.clone(), String::new());
        if let (Arguments::At(at), true) = (self.arguments, has_arguments) {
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
        let script = format!("p() {{ printf '%s|' \"$@\"; }}\n{script}");
        let script = Script::parse(&Spanned::by_default(script)).unwrap();
        let values = [Placeholder::Cuda, Placeholder::Gencode].map(|one| (one, value.to_owned()));
        let text = script.text(&values.into(), !arguments.is_empty()).unwrap();
        let output = std::process::Command::new("sh").args(["-ec", &text, "task"]).args(arguments).output().unwrap();
        assert!(output.status.success(), "{text}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn arguments_join_the_last_command_unless_the_script_names_them() {
        assert_eq!(run("p a; p b; # it's {cuda}\r\n\n", "", &["c d", "$e"]), "a|b|c d|$e|");
        assert_eq!(run("p \"$2\" last", "", &["a", "b"]), "b|last|");
        assert_eq!(run("p '$1' \\$2 a#b", "", &["c"]), "$1|$2|a#b|c|");
        assert_eq!(run("f() { { p ${1}; }; p $2; }; f x y; p $((1<<3)) {cuda}", "v", &["c"]), "x|y|8|v|c|");
        assert!(Script::parse(&Spanned::by_default("cat <<E\n{cuda}\nE".to_owned())).is_err());
        let takes = |text: &str| Script::parse(&Spanned::by_default(text.to_owned())).unwrap().takes_arguments();
        assert_eq!(
            ["cat <<E\nE", "a &", "if a; then b; fi\n", "for a in $@; do b; done", "echo done"].map(takes),
            [false, false, false, true, true]
        );
    }

    #[test]
    fn bare_flags_are_words() {
        assert_eq!(run("p {capabilities:gencode} \"{capabilities:gencode}\"", "-a -b", &[]), "-a|-b|-a -b|");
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
