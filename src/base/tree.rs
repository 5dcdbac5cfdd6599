//! TOML as a tree in which every value knows where it was written.

use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use super::{Error, Origin, Result, Spanned, Text};

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub origin: Origin,
    pub key: Spanned<String>,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    /// As written, so that `12.10` is not 12.1.
    Number(String),
    Flag(bool),
    List(Vec<Node>),
    Table(BTreeMap<String, Node>),
    /// `{ add = [...], remove = [...] }`, on top of whatever it was merged over.
    Edit {
        base: Option<Box<Node>>,
        add: Vec<Node>,
        remove: Vec<Node>,
    },
}

/// One change that a layer makes to a list.
pub enum Change<'a> {
    Replace(Vec<&'a Node>),
    Add(&'a [Node]),
    Remove(&'a [Node]),
}

impl Default for Node {
    fn default() -> Self {
        Self { value: Value::Table(BTreeMap::new()), origin: Origin::default(), key: Spanned::default() }
    }
}

impl Node {
    pub fn parse(text: &Arc<Text>) -> Result<Self> {
        let table = DeTable::parse(&text.body).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            let line = text.body[..text.body.floor_char_boundary(span.start)].rsplit('\n').next().unwrap_or_default();
            let report = invalid!("{} is not valid TOML", text.name).at(&text.origin(span), error.message());
            if text.body.contains("\n=======") {
                report.help("resolve the merge conflict in this file")
            } else if text.body.contains(['“', '”', '‘', '’', '\u{a0}']) {
                report.help("replace curly quotes and non-breaking spaces with plain ones")
            } else if line.contains('\\') {
                report.help("write paths with `/`, or put a string that contains `\\` in 'single quotes'")
            } else {
                report.help("write `key = value`, each key once, with text in \"double quotes\"")
            }
        })?;
        Ok(Self::convert(text, &DeValue::Table(table.into_inner()), Origin::default(), Spanned::default()))
    }

    fn convert(text: &Arc<Text>, value: &DeValue, origin: Origin, key: Spanned<String>) -> Self {
        let items = |list: &DeValue| -> Vec<Node> {
            let items = list.as_array().into_iter().flat_map(|list| list.iter());
            items.map(|item| Self::convert(text, item.get_ref(), text.origin(item.span()), key.clone())).collect()
        };
        let is_edit = |table: &DeTable| {
            let edits = |(key, list): (&toml::Spanned<std::borrow::Cow<str>>, &toml::Spanned<DeValue>)| {
                matches!(&**key.get_ref(), "add" | "remove") && list.get_ref().is_array()
            };
            !key.is_empty() && !table.is_empty() && table.iter().all(edits)
        };
        let value = match value {
            DeValue::String(string) => Value::Text(string.to_string()),
            DeValue::Integer(number) => Value::Number(number.to_string()),
            DeValue::Float(number) => Value::Number(number.as_str().to_owned()),
            DeValue::Datetime(date) => Value::Text(date.to_string()),
            DeValue::Boolean(flag) => Value::Flag(*flag),
            DeValue::Array(_) => Value::List(items(value)),
            DeValue::Table(table) if is_edit(table) => {
                let side = |name| value.get(name).map(|list| items(list.get_ref())).unwrap_or_default();
                Value::Edit { base: None, add: side("add"), remove: side("remove") }
            }
            DeValue::Table(table) => {
                let entries = table.iter().map(|(name, value)| {
                    let key = Spanned::new(name.get_ref().to_string(), &text.origin(name.span()));
                    (key.value.clone(), Self::convert(text, value.get_ref(), text.origin(value.span()), key))
                });
                Value::Table(entries.collect())
            }
        };
        Self { value, origin, key }
    }

    /// A tree with one value, at `path`.
    pub fn at_path(path: &[&str], value: Value, origin: &Origin) -> Self {
        let mut node = Self { value, origin: origin.clone(), key: Spanned::default() };
        for name in path.iter().rev() {
            node.key = Spanned::new(name.to_string(), origin);
            node = Self {
                value: Value::Table([(name.to_string(), node)].into()),
                origin: origin.clone(),
                ..Self::default()
            };
        }
        node
    }

    /// Tables merge, edits stack, and anything else replaces.
    pub fn merge(&mut self, over: &Node) {
        match (&mut self.value, &over.value) {
            (Value::Table(mine), Value::Table(theirs)) => {
                for (name, node) in theirs {
                    mine.entry(name.clone()).and_modify(|old| old.merge(node)).or_insert_with(|| node.clone());
                }
            }
            (_, Value::Edit { base, add, remove }) => {
                if let Some(base) = base {
                    self.merge(base);
                }
                let base = Some(Box::new(std::mem::replace(self, over.clone())));
                self.value = Value::Edit { base, add: add.clone(), remove: remove.clone() };
            }
            _ => *self = over.clone(),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        match &self.value {
            Value::Table(table) => table.get(name),
            _ => None,
        }
    }

    pub fn table_mut(&mut self) -> Option<&mut BTreeMap<String, Node>> {
        match &mut self.value {
            Value::Table(table) => Some(table),
            _ => None,
        }
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value, Value::Table(_))
    }

    pub fn expected(&self, what: &str) -> Error {
        invalid!("`{}` must be {what}", *self.key).at(&self.origin, format!("expected {what}"))
    }

    pub fn entries(&self) -> Result<impl Iterator<Item = &Node>> {
        match &self.value {
            Value::Table(table) => Ok(table.values()),
            _ => Err(self.expected("a table")),
        }
    }

    /// The entries of the table under `name`, which may be absent.
    pub fn section(&self, name: &str) -> Result<Vec<&Node>> {
        self.get(name).map_or(Ok(Vec::new()), |table| Ok(table.entries()?.collect()))
    }

    /// Checks that this is a table with no key outside `known`.
    pub fn keys(&self, known: &[&str]) -> Result<&Self> {
        match self.entries()?.find(|entry| !known.contains(&entry.key.as_str())) {
            None => Ok(self),
            Some(entry) => {
                let within = if self.key.is_empty() { String::new() } else { format!(" in `{}`", *self.key) };
                let error = invalid!("unknown key `{}`{within}", *entry.key).at(&entry.key.origin, "");
                Err(error.suggest(&entry.key, known.iter().copied()))
            }
        }
    }

    pub fn require(&self, name: &str) -> Result<&Node> {
        let missing = || invalid!("`{}` has no `{name}`", *self.key).at(&self.key.origin, "");
        self.get(name).ok_or_else(|| missing().help(format!("add `{name} = ...`")))
    }

    pub fn text(&self) -> Result<Spanned<String>> {
        match &self.value {
            Value::Text(text) if text.contains('\0') => Err(self.expected("text without a NUL")),
            Value::Text(text) | Value::Number(text) => Ok(Spanned::new(text.clone(), &self.origin)),
            _ => Err(self.expected("text")),
        }
    }

    pub fn text_at(&self, name: &str) -> Result<Option<Spanned<String>>> {
        self.get(name).map(Node::text).transpose()
    }

    pub fn string_at(&self, name: &str) -> Result<Option<String>> {
        Ok(self.text_at(name)?.map(|text| text.value))
    }

    pub fn set_at<T: FromStr<Err = Error>>(&self, name: &str) -> Result<Option<Spanned<T>>> {
        self.text_at(name)?.map(|text| text.parse()).transpose()
    }

    pub fn value_at<T: FromStr<Err = Error>>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.set_at(name)?.map(|set| set.value))
    }

    pub fn needed<T: FromStr<Err = Error>>(&self, name: &str) -> Result<T> {
        Ok(self.require(name)?.text()?.parse()?.value)
    }

    pub fn flag_at(&self, name: &str) -> Result<Option<bool>> {
        let flag = |node: &Node| match node.value {
            Value::Flag(flag) => Ok(flag),
            _ => Err(node.expected("true or false, without quotes")),
        };
        self.get(name).map(flag).transpose()
    }

    /// The changes to a list, oldest first. A single value counts as a list of one.
    pub fn changes(&self) -> Result<Vec<Change<'_>>> {
        match &self.value {
            Value::List(items) => Ok(vec![Change::Replace(items.iter().collect())]),
            Value::Text(_) | Value::Number(_) => Ok(vec![Change::Replace(vec![self])]),
            Value::Edit { base, add, remove } => {
                let mut changes = base.as_ref().map_or(Ok(Vec::new()), |base| base.changes())?;
                changes.extend([Change::Remove(remove), Change::Add(add)]);
                Ok(changes)
            }
            Value::Table(_) => {
                self.keys(&["add", "remove"])?;
                Err(self.expected("a list, or { add = [...], remove = [...] }"))
            }
            Value::Flag(_) => Err(self.expected("a list")),
        }
    }

    pub fn texts(&self) -> Result<Vec<Spanned<String>>> {
        let mut list = Vec::new();
        for change in self.changes()? {
            match change {
                Change::Replace(items) => list = items.into_iter().map(Node::text).collect::<Result<_>>()?,
                Change::Add(items) => list.extend(items.iter().map(Node::text).collect::<Result<Vec<_>>>()?),
                Change::Remove(items) => {
                    let removed: HashSet<String> =
                        items.iter().map(|item| Ok(item.text()?.value)).collect::<Result<_>>()?;
                    list.retain(|kept: &Spanned<String>| !removed.contains(&kept.value));
                }
            }
        }
        Ok(list)
    }

    pub fn texts_at(&self, name: &str) -> Result<Vec<Spanned<String>>> {
        self.get(name).map_or(Ok(Vec::new()), Node::texts)
    }

    pub fn strings_at(&self, name: &str) -> Result<Vec<String>> {
        Ok(self.texts_at(name)?.into_iter().map(|text| text.value).collect())
    }

    pub fn values_at<T: FromStr<Err = Error>>(&self, name: &str) -> Result<Vec<T>> {
        self.texts_at(name)?.iter().map(|text| Ok(text.parse()?.value)).collect()
    }

    /// The items of the list of tables under `name`, which may be absent.
    pub fn items_at(&self, name: &str) -> Result<&[Node]> {
        match self.get(name) {
            None => Ok(&[]),
            Some(Node { value: Value::List(items), .. }) => Ok(items),
            Some(other) => Err(other.expected("a list")),
        }
    }
}

impl Spanned<String> {
    pub fn parse<T: std::str::FromStr<Err = Error>>(&self) -> Result<Spanned<T>> {
        Ok(Spanned::new(self.value.parse().map_err(|error: Error| error.at(&self.origin, ""))?, &self.origin))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(layers: &[&str]) -> Node {
        let mut node = Node::default();
        for layer in layers {
            node.merge(&Node::parse(&Text::new("t", *layer)).unwrap());
        }
        node
    }

    #[test]
    fn edits_stack_and_lists_replace() {
        let edited = merged(&["x = ['a', 'b']", "x = { add = ['c'], remove = ['a'] }", "x.add = ['a']"]);
        assert_eq!(edited.strings_at("x").unwrap(), ["b", "c", "a"]);
        assert_eq!(merged(&["x = { add = ['c'] }", "x = ['z']"]).strings_at("x").unwrap(), ["z"]);
    }

    #[test]
    fn a_value_knows_its_line() {
        let node = merged(&["a = 1\n\nb = [\n2]\nc = 3"]);
        assert_eq!(["a", "b", "c"].map(|key| node.get(key).unwrap().key.origin.to_string()), ["t:1", "t:3", "t:5"]);
    }

    #[test]
    fn numbers_keep_their_spelling() {
        assert_eq!(merged(&["x = [12.10, 12.0, 86, 0x10]"]).strings_at("x").unwrap(), ["12.10", "12.0", "86", "0x10"]);
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn any_text_parses_or_gives_a_located_error(body in "([a-cé\\[\\]{}=\"'.,#\\\\ \n1]|add|remove){0,30}") {
            if let Err(error) = Node::parse(&Text::new("t", body)) {
                assert!(error.render(codespan_reporting::diagnostic::Severity::Error, false).contains("─ t:"));
            }
        }
    }
}
