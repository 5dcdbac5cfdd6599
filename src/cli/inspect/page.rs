//! A report that is written either for a terminal or as Markdown. Names from the files stay text in both.

use crate::base::ui;

/// How many rows of a long table are shown without `--verbose`.
const MOST_ROWS: usize = 30;
const LONGEST_NAME: usize = 100;

pub enum Cell {
    Text(String),
    /// A kernel's or a file's.
    Name(String),
}

impl<T: ToString> From<&T> for Cell {
    fn from(text: &T) -> Self {
        Self::Text(text.to_string())
    }
}

pub struct Page {
    is_markdown: bool,
    pub is_complete: bool,
    blocks: Vec<String>,
}

/// A name could otherwise move the cursor, or start a line of its own.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// For Markdown, in which the underscore of `sm_80` means nothing.
fn escaped(text: &str) -> String {
    let mut done = String::new();
    for letter in text.chars() {
        if "\\`*[]<>&~#@$!".contains(letter) || letter == '_' && !done.ends_with(char::is_alphanumeric) {
            done.push('\\');
        }
        done.push(letter);
    }
    done
}

/// A long name loses its parameters, then its namespaces, and then its middle.
pub fn shortened(name: &str) -> String {
    let mut name = name.strip_prefix("void ").unwrap_or(name).to_owned();
    if name.len() > LONGEST_NAME {
        name = without_parameters(&name).to_owned();
    }
    if name.len() > LONGEST_NAME {
        name = name.replace("(anonymous namespace)::", "").split_inclusive("::").map(without_namespace).collect();
    }
    if name.len() > LONGEST_NAME {
        let (head, tail) = (name.floor_char_boundary(LONGEST_NAME - 21), name.ceil_char_boundary(name.len() - 20));
        name.replace_range(head..tail, "…");
    }
    name
}

fn without_namespace(piece: &str) -> &str {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    piece.strip_suffix("::").filter(|text| text.ends_with(is_name)).map_or(piece, |text| text.trim_end_matches(is_name))
}

fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    for (at, letter) in name.char_indices().rev() {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        if depth == 0 {
            return if letter == '(' { &name[..at] } else { name };
        }
    }
    name
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Page {
    pub fn new(is_markdown: bool, is_complete: bool) -> Self {
        Self { is_markdown, is_complete, blocks: Vec::new() }
    }

    pub fn kernel(&self, name: &str) -> Cell {
        Cell::Name(if self.is_complete { name.to_owned() } else { shortened(name) })
    }

    fn spelt(&self, cell: &Cell) -> String {
        match cell {
            Cell::Text(text) | Cell::Name(text) if !self.is_markdown => printable(text),
            Cell::Name(name) => format!("`{}`", printable(name).replace('`', "'")),
            Cell::Text(text) => escaped(&printable(text)),
        }
    }

    fn joined(&self, cells: &[Cell]) -> String {
        cells.iter().map(|cell| self.spelt(cell)).collect()
    }

    pub fn heading(&mut self, cells: &[Cell]) {
        self.blocks.push(format!("{}{}", if self.is_markdown { "### " } else { "" }, self.joined(cells)));
    }

    pub fn line(&mut self, text: impl ToString) {
        self.blocks.push(self.spelt(&Cell::from(&text)));
    }

    pub fn list(&mut self, names: &[String]) {
        let item = |name: &String| format!("- {}", self.spelt(&Cell::Name(name.clone())));
        let items: Vec<String> = names.iter().map(item).collect();
        self.blocks.extend((!items.is_empty()).then(|| items.join("\n")));
    }

    pub fn table(&mut self, headings: &[&str], rows: Vec<Vec<Cell>>) {
        if rows.is_empty() {
            return;
        }
        let mut lines: Vec<Vec<String>> = vec![headings.iter().map(ToString::to_string).collect()];
        lines.extend(rows.iter().map(|row| row.iter().map(|cell| self.spelt(cell)).collect()));
        if !self.is_markdown {
            return self.blocks.push(ui::table(&lines));
        }
        lines.insert(1, vec!["---".to_owned(); headings.len()]);
        let line = |cells: &Vec<String>| {
            let cells: Vec<String> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
            format!("| {} |", cells.join(" | "))
        };
        self.blocks.push(lines.iter().map(line).collect::<Vec<_>>().join("\n"));
    }

    /// Shows the first rows, and counts the rest.
    pub fn long_table<T>(&mut self, headings: &[&str], items: &[T], row: impl Fn(&Self, &T) -> Vec<Cell>) {
        let shown = if self.is_complete { items.len() } else { items.len().min(MOST_ROWS) };
        self.table(headings, items[..shown].iter().map(|item| row(self, item)).collect());
        if shown < items.len() {
            self.line(format!("and {} more; --verbose shows all, and --kernels=TEXT some", items.len() - shown));
        }
    }

    pub fn finish(self) -> String {
        self.blocks.join("\n\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_cell() {
        let mut page = Page::new(true, false);
        page.table(&["a", "b"], vec![vec![Cell::Name("operator|`<b>\n# x".to_owned()), (&"[@me](x)| _sm_80_").into()]]);
        assert_eq!(
            page.finish(),
            "| a | b |\n| --- | --- |\n| `operator\\|'<b>\u{fffd}# x` | \\[\\@me\\](x)\\| \\_sm_80_ |"
        );
    }

    #[test]
    fn a_long_name_loses_its_parameters_first() {
        let long = "é".repeat(LONGEST_NAME);
        assert_eq!(shortened("void k<1>(int)"), "k<1>(int)");
        assert_eq!(shortened(&format!("void k<(char)1>(void (*)({long}))")), "k<(char)1>");
        assert_eq!(shortened(&format!("at::k<{long}::Add<int>::Op>(int)")), "k<Add<int>::Op>");
        let cut = shortened(&format!("k<{long}, 128>(int)"));
        assert!(cut.starts_with("k<é") && cut.ends_with("é, 128>") && cut.contains('…'), "{cut}");
    }
}
