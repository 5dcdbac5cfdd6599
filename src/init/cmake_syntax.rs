//! The grammar of CMake's files, as cmake-language(7) gives it.

use std::sync::Arc;

use crate::base::{Result, Text};

#[derive(Debug, PartialEq)]
pub struct Command {
    /// In lower case.
    pub name: String,
    /// Without their quotes or brackets. Each parenthesis among them is one too.
    pub arguments: Vec<String>,
}

impl Command {
    pub fn words(&self) -> Vec<&str> {
        self.arguments.iter().map(String::as_str).collect()
    }
}

struct Parser<'a> {
    text: &'a Arc<Text>,
    at: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text.body[self.at..]
    }

    fn fault<T>(&self, at: usize, what: &str, help: &str) -> Result<T> {
        let origin = self.text.origin(at..self.text.body.ceil_char_boundary(at + 1));
        Err(invalid!("{} is not valid CMake", self.text.name).at(&origin, what).help(help))
    }

    /// What stands between `[==[` and `]==]`, with any number of `=`.
    fn bracket(&mut self) -> Result<Option<&'a str>> {
        let Some(after) = self.rest().strip_prefix('[') else { return Ok(None) };
        let signs = &after[..after.len() - after.trim_start_matches('=').len()];
        let Some(body) = after[signs.len()..].strip_prefix('[') else { return Ok(None) };
        let end = format!("]{signs}]");
        let Some(length) = body.find(&end) else {
            return self.fault(self.at, "this bracket is never closed", &format!("end it with {end}"));
        };
        self.at += length + 2 * end.len();
        Ok(Some(&body[..length]))
    }

    fn skip_spaces_and_comments(&mut self) -> Result<()> {
        loop {
            self.at = self.text.body.len() - self.rest().trim_start_matches([' ', '\t', '\r', '\n']).len();
            if !self.rest().starts_with('#') {
                return Ok(());
            }
            self.at += 1;
            if self.bracket()?.is_none() {
                self.at += self.rest().find('\n').unwrap_or(self.rest().len());
            }
        }
    }

    /// Up to the first character that ends it and has no backslash before it.
    fn take_until(&mut self, is_end: impl Fn(char) -> bool) -> &'a str {
        let (rest, mut is_escaped) = (self.rest(), false);
        let end = rest.find(|c: char| {
            let was_escaped = std::mem::replace(&mut is_escaped, false);
            is_escaped = c == '\\' && !was_escaped;
            !was_escaped && is_end(c)
        });
        self.at += end.unwrap_or(rest.len());
        &rest[..end.unwrap_or(rest.len())]
    }

    fn quoted(&mut self) -> Result<&'a str> {
        let start = self.at;
        self.at += 1;
        let inner = self.take_until(|c| c == '"');
        if self.rest().is_empty() {
            return self.fault(start, "this quote is never closed", "end it with \"");
        }
        self.at += 1;
        Ok(inner)
    }

    /// It may hold quotes, as in `-DNAME="a b"`.
    fn unquoted(&mut self) -> Result<&'a str> {
        let start = self.at;
        loop {
            self.take_until(|c| " \t\r\n()#\"".contains(c));
            if !self.rest().starts_with('"') {
                return Ok(&self.text.body[start..self.at]);
            }
            self.quoted()?;
        }
    }

    /// From the opening parenthesis on.
    fn arguments(&mut self) -> Result<Vec<String>> {
        let (start, mut arguments, mut depth) = (self.at, Vec::new(), 0usize);
        loop {
            self.skip_spaces_and_comments()?;
            let argument = match self.rest().chars().next() {
                None => return self.fault(start, "this parenthesis is never closed", "end the command with )"),
                Some(parenthesis @ ('(' | ')')) => {
                    depth = if parenthesis == '(' { depth + 1 } else { depth - 1 };
                    self.at += 1;
                    if parenthesis == '(' { "(" } else { ")" }
                }
                Some('"') => self.quoted()?,
                Some(_) => self.bracket()?.map_or_else(|| self.unquoted(), Ok)?,
            };
            if depth == 0 {
                return Ok(arguments.split_off(1));
            }
            arguments.push(argument.to_owned());
        }
    }
}

pub fn parse(text: &Arc<Text>) -> Result<Vec<Command>> {
    let (mut parser, mut commands) = (Parser { text, at: 0 }, Vec::new());
    loop {
        parser.skip_spaces_and_comments()?;
        let (start, rest) = (parser.at, parser.rest());
        if rest.is_empty() {
            return Ok(commands);
        }
        let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let (name, after) = (&rest[..rest.len() - after.len()], after.trim_start_matches([' ', '\t']));
        if name.is_empty() || !after.starts_with('(') {
            return parser.fault(
                start,
                "a command should start here",
                "write NAME(ARGUMENTS), or put # before a comment",
            );
        }
        parser.at = text.body.len() - after.len();
        commands.push(Command { name: name.to_lowercase(), arguments: parser.arguments()? });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>> {
        let commands = parse(&Text::new("CMakeLists.txt", text))?;
        Ok(commands.iter().map(|one| format!("{}:{}", one.name, one.arguments.join("|"))).collect())
    }

    #[test]
    fn comments_quotes_and_brackets_hide_what_they_hold() {
        let text = "#[==[.rst:\n]] a(CUDA::cufft)\n]==] SET (x \"a \\\" ) # b\" -DV=\"c )\" (d)#[[ ) ]]e [=[ ]] # ]=] f\\ g # )\n\
            [h]) # project(no) \\\r\nproject(p)#";
        assert_eq!(read(text).unwrap(), ["set:x|a \\\" ) # b|-DV=\"c )\"|(|d|)|e| ]] # |f\\ g|[h]", "project:p"]);
    }

    #[test]
    fn a_fault_names_its_line() {
        for text in ["a()\nb(", "a()\nb(\"c)", "a()\n#[=[ ]]", "a()\n<<<<<<< HEAD", "a()\nb\u{a0}()", "a()\n)"] {
            let error = read(text).unwrap_err().render(codespan_reporting::diagnostic::Severity::Error, false);
            assert!(error.contains("CMakeLists.txt:2:"), "{error}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_comment_hides_any_text(text in "(a|é|\\[=?\\[|]=?]|[ ()#\"\\\\\n]){0,16}") {
            let _ = read(&text);
            assert_eq!(read(&format!("a(b #[==[{text} ]==] c)")).unwrap(), ["a:b|c"]);
        }
    }
}
