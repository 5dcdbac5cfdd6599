//! What `ptxas` prints, kernel by kernel.

use std::collections::HashMap;

use super::super::whole::{InParts, RunsWhole};

/// `ptxas` goes through the kernels once for each of these, and prints its sum for the module before the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Pass {
    Limits,
    Memory,
    Figures,
}

/// The messages that start with a kernel's name, by what comes before it.
const STARTS: [(&str, Pass); 6] = [
    ("ptxas warning : Value of threads per SM for entry ", Pass::Limits),
    ("ptxas warning : Value of minnctapersm for entry ", Pass::Limits),
    ("ptxas warning : For entry ", Pass::Limits),
    ("ptxas warning : Local memory used for function '", Pass::Memory),
    ("ptxas warning : Registers are spilled to local memory in function '", Pass::Memory),
    ("ptxas info    : Compiling entry function '", Pass::Figures),
];
/// How the further lines of a kernel's figures start.
const FIGURES: [&str; 4] =
    ["ptxas info    : Function properties for ", "ptxas info    : Used ", "ptxas info    : Compile time = ", "    "];

#[derive(Default)]
pub struct Messages<'a> {
    text: &'a str,
    of_module: Vec<&'a str>,
    of_kernels: HashMap<(Pass, &'a str), Vec<&'a str>>,
}

impl<'a> Messages<'a> {
    pub fn parse(text: &'a str) -> InParts<Self> {
        let (mut messages, mut latest) = (Self { text, ..Self::default() }, None);
        for line in text.lines() {
            let named = STARTS.iter().find_map(|(start, pass)| Some((*pass, line.strip_prefix(start)?)));
            let goes_on = latest.filter(|_| FIGURES.iter().any(|start| line.starts_with(start)));
            latest = named.and_then(|(pass, rest)| Some((pass, rest.split([' ', '\'']).next()?))).or(goes_on);
            match latest {
                Some(place) => messages.of_kernels.entry(place).or_default().push(line),
                None if line.contains(" bytes gmem") => messages.of_module.push(line),
                None => return Err(RunsWhole("ptxas prints a message whose place is not known".to_owned())),
            }
        }
        Ok(messages)
    }

    /// What a whole run would print. These are the frame's messages.
    pub fn join(&self, kernels: &[(&str, &Messages)]) -> String {
        let of =
            |pass| kernels.iter().filter_map(move |(kernel, from)| from.of_kernels.get(&(pass, *kernel))).flatten();
        let lines = of(Pass::Limits).chain(of(Pass::Memory)).chain(&self.of_module).chain(of(Pass::Figures));
        lines.flat_map(|line| [*line, "\n"]).collect()
    }

    /// Like `check_joins`. These are the frame's messages.
    pub fn check_joins(&self, part: &Messages, kernels: &[&str]) -> InParts<()> {
        let joined = self.join(&Vec::from_iter(kernels.iter().map(|kernel| (*kernel, part))));
        if joined.trim_end() == part.text.trim_end() {
            return Ok(());
        }
        Err("ptxas prints its messages in an order that is not known".into())
    }
}
