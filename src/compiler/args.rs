//! The one parser of compilers' command lines.

use std::path::Path;

use super::flag::{Effects, Flag, INPUT, Takes, UNKNOWN};
use crate::base::Result;

/// A file may name itself.
const MOST_FILES: usize = 256;

/// How one program reads its arguments.
pub struct Dialect {
    pub(super) flags: &'static [Flag],
    /// NVIDIA's programs take `-I=path` for `-Ipath`, and know neither `@file` nor single quotes.
    pub(super) is_nvidias: bool,
    /// The programs that get the values of the flags with these effects. The first also gets its unknown flags, if it is
    /// NVIDIA's.
    pub(super) hands_on: &'static [(Effects, &'static Dialect)],
}

/// Gives the text of a file of arguments that a program would read. With `None`, the argument that names it stays.
pub type Reader<'a> = &'a mut dyn FnMut(&str, &Dialect) -> Result<Option<String>>;

/// A flag with its value, or an input.
#[derive(Clone, Debug, PartialEq)]
pub struct Arg {
    flag: &'static Flag,
    /// As they were spelt. The value ends the last.
    pub words: Vec<String>,
    /// The whole word, for an input or an unknown flag.
    pub value: String,
    /// The command line ends where its value should be.
    pub lacks_value: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Args(pub Vec<Arg>);

impl Arg {
    /// Its first name in the table, however it was spelt.
    pub fn name(&self) -> &'static str {
        self.flag.names[0]
    }

    pub fn is(&self, names: &[&str]) -> bool {
        names.contains(&self.name())
    }

    /// Whether it has any of them.
    pub fn has(&self, effects: Effects) -> bool {
        self.flag.effects.intersects(effects)
    }

    pub fn is_input(&self) -> bool {
        std::ptr::eq(self.flag, &INPUT)
    }

    pub fn is_unknown(&self) -> bool {
        std::ptr::eq(self.flag, &UNKNOWN)
    }

    /// Its name as it was spelt, for messages and statistics.
    pub fn spelt_name(&self) -> &str {
        self.words[0].split(['=', ',', '/']).next().unwrap_or_default()
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.value.split(|c| c == ',' && self.has(Effects::LIST))
    }

    /// The same spelling, with each of its values changed.
    pub fn with_values(&self, change: impl Fn(&str) -> String) -> Self {
        let (mut words, value) = (self.words.clone(), Vec::from_iter(self.values().map(change)).join(","));
        if let Some(last) = words.last_mut() {
            last.replace_range(last.len() - self.value.len().., &value);
        }
        Self { words, value, ..*self }
    }
}

impl FromIterator<Arg> for Args {
    fn from_iter<T: IntoIterator<Item = Arg>>(args: T) -> Self {
        Self(args.into_iter().collect())
    }
}

impl Args {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arg> {
        self.0.iter()
    }

    pub fn with(&self, effects: Effects) -> impl DoubleEndedIterator<Item = &Arg> {
        self.iter().filter(move |arg| arg.has(effects))
    }

    pub fn has(&self, effects: Effects) -> bool {
        self.with(effects).next().is_some()
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        self.iter().any(|arg| arg.is(names))
    }

    /// The value of each use of a flag.
    pub fn values(&self, name: &str) -> impl DoubleEndedIterator<Item = &str> {
        self.iter().filter(move |arg| arg.name() == name).map(|arg| arg.value.as_str())
    }

    pub fn last(&self, name: &str) -> Option<&str> {
        self.values(name).next_back()
    }

    /// Compilers complain of two outputs, and take all of a name such as `.obj` for its extension.
    pub fn output(&self) -> Result<Option<&str>> {
        let is_extension = |path: &Path| {
            path.extension().is_none() && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        match Vec::from_iter(self.values("-o"))[..] {
            [] => Ok(None),
            [output] if !is_extension(output.as_ref()) => Ok(Some(output)),
            _ => Err(failed!("its output's name is not understood")),
        }
    }

    pub fn require_values(&self) -> Result<()> {
        self.iter().find(|arg| arg.lacks_value).map_or(Ok(()), |arg| Err(failed!("{} has no value", arg.spelt_name())))
    }

    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.iter().filter(|arg| arg.is_input()).map(|arg| arg.value.as_str())
    }

    pub fn words(&self) -> Vec<String> {
        self.words_without(|_| false)
    }

    pub fn words_without(&self, is_dropped: impl Fn(&Arg) -> bool) -> Vec<String> {
        self.iter().filter(|arg| !is_dropped(arg)).flat_map(|arg| arg.words.iter().cloned()).collect()
    }
}

/// A backslash escapes any character.
fn split(text: &str, quotes: &[char], is_separator: fn(char) -> bool) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', _) => word.get_or_insert_default().extend(characters.next()),
            (_, None) if quotes.contains(&character) => (quote, word) = (Some(character), word.or(Some(String::new()))),
            (_, Some(open)) if character == open => quote = None,
            (_, None) if is_separator(character) => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.into_iter().chain(word).collect()
}

/// The arguments that are still to be read, last first.
struct Pending<'a, 'b> {
    dialect: &'a Dialect,
    words: Vec<String>,
    read: Reader<'b>,
    files: &'a mut usize,
}

impl Pending<'_, '_> {
    /// False if any of the files cannot be read.
    fn insert_files<'a>(&mut self, paths: impl Iterator<Item = &'a str>) -> Result<bool> {
        let (mut words, quotes) = (Vec::new(), if self.dialect.is_nvidias { &['"'][..] } else { &['"', '\''] });
        for path in paths {
            *self.files += 1;
            let text = if *self.files > MOST_FILES { None } else { (self.read)(path, self.dialect)? };
            let Some(text) = text else { return Ok(false) };
            words.extend(split(&text, quotes, |c| c.is_ascii_whitespace()));
        }
        self.words.extend(words.into_iter().rev());
        Ok(true)
    }

    /// gcc and binutils read `@file` before they look at any flag.
    fn word(&mut self) -> Result<Option<String>> {
        while let Some(word) = self.words.pop() {
            let path = word.strip_prefix('@').filter(|_| !self.dialect.is_nvidias);
            if path.is_none() || !self.insert_files(path.into_iter())? {
                return Ok(Some(word));
            }
        }
        Ok(None)
    }

    fn args(mut self) -> Result<Args> {
        let mut args = Vec::new();
        while let Some(word) = self.word()? {
            let (flag, joined) = self.dialect.find(&word);
            let goes_without =
                flag.takes == Takes::Optional && self.words.last().is_none_or(|next| next.starts_with('-'));
            let joined = joined.or(goes_without.then_some("")).map(str::to_owned);
            let apart = if joined.is_none() { self.word()? } else { None };
            let value = joined.or(apart.clone());
            let words = [word].into_iter().chain(apart).collect();
            let arg = Arg { flag, words, lacks_value: value.is_none(), value: value.unwrap_or_default() };
            if !arg.has(Effects::OPTIONS_FILE) || !self.insert_files(arg.values())? {
                args.push(arg);
            }
        }
        Ok(Args(args))
    }
}

impl Dialect {
    pub fn is_nvidias(&self) -> bool {
        self.is_nvidias
    }

    /// The row with the longest name that fits a word, and the value in the word. `None` if the next word is the value.
    fn find<'a>(&self, word: &'a str) -> (&'static Flag, Option<&'a str>) {
        let Some(second) = word.strip_prefix('-').and_then(|rest| rest.bytes().next()) else {
            return (&INPUT, Some(word));
        };
        let fit = |flag: &'static Flag, name: &str| {
            let rest = word.strip_prefix(name)?;
            let joins = !name.starts_with("--")
                && (flag.takes == Takes::Joined || flag.takes == Takes::Number && rest.parse::<u32>().is_ok());
            let value = match (flag.takes, rest.strip_prefix('=')) {
                (Takes::Rest, _) => Some(rest),
                (Takes::Nothing, _) => Some(rest.is_empty().then_some(rest)?),
                _ if rest.is_empty() => None,
                (_, Some(value)) if self.is_nvidias || !joins => Some(value),
                _ => Some(joins.then_some(rest)?),
            };
            Some((name.len(), flag, value))
        };
        let names = self.flags.iter().flat_map(|flag| flag.names.iter().map(move |name| (flag, *name)));
        let fits = names.filter(|(_, name)| name.as_bytes()[1] == second).filter_map(|(flag, name)| fit(flag, name));
        fits.max_by_key(|(length, ..)| *length).map_or((&UNKNOWN, Some(word)), |(_, flag, value)| (flag, value))
    }

    /// Reads no file.
    pub fn parse(&self, words: impl IntoIterator<Item = impl Into<String>>) -> Args {
        self.expand(words, &mut |_, _| Ok(None)).unwrap_or_default()
    }

    /// With the words of each response file or options file in its place.
    pub fn expand(&self, words: impl IntoIterator<Item = impl Into<String>>, read: Reader) -> Result<Args> {
        self.read(words.into_iter().map(Into::into).collect(), read, &mut 0)
    }

    fn read(&self, mut words: Vec<String>, read: Reader, files: &mut usize) -> Result<Args> {
        words.reverse();
        Pending { dialect: self, words, read, files }.args()
    }

    /// The words that a flag hands on. nvcc splits its value at commas, and a shell then splits that at spaces.
    pub fn handed_on(&self, arg: &Arg) -> Vec<String> {
        match self.is_nvidias {
            true => split(&arg.value, &['"', '\''], |c| c == ',' || c.is_ascii_whitespace()),
            false => arg.values().map(str::to_owned).collect(),
        }
    }

    /// What the program and those that it starts end up with: its own arguments first, and then each other's.
    pub fn flatten(&self, words: impl IntoIterator<Item = impl Into<String>>, read: Reader) -> Result<Args> {
        self.flatten_counting(words.into_iter().map(Into::into).collect(), read, &mut 0)
    }

    /// The same, and reads no file.
    pub fn parse_all(&self, words: impl IntoIterator<Item = impl Into<String>>) -> Args {
        self.flatten(words, &mut |_, _| Ok(None)).unwrap_or_default()
    }

    fn flatten_counting(&self, words: Vec<String>, read: Reader, files: &mut usize) -> Result<Args> {
        let (mut all, mut others) = (Vec::new(), vec![Vec::new(); self.hands_on.len()]);
        for arg in self.read(words, read, files)?.0 {
            let is_forwarded = self.is_nvidias && arg.is_unknown();
            match self.hands_on.iter().position(|(effect, _)| is_forwarded || arg.has(*effect)) {
                Some(at) if is_forwarded => others[at].extend(arg.words),
                Some(at) => others[at].extend(self.handed_on(&arg)),
                None => all.push(arg),
            }
        }
        for ((_, dialect), words) in self.hands_on.iter().zip(others).filter(|(_, words)| !words.is_empty()) {
            all.extend(dialect.flatten_counting(words, read, files)?.0);
        }
        Ok(Args(all))
    }
}

#[cfg(test)]
mod tests;
