//! Follows the lines of an unchanged kernel from one text to the next, for `-lineinfo`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexSet;

use super::device::{Line, line};
use super::lines::{code_lines, file_name};

/// The lines of a text that hold code.
struct Layout<'a> {
    /// With their indentation. A header that is included twice has two texts for a line.
    hashes: BTreeMap<Line, DefaultHasher>,
    /// As line markers spell them.
    files: BTreeSet<&'a [u8]>,
}

impl<'a> Layout<'a> {
    fn of(text: &'a [u8]) -> Self {
        let (mut hashes, mut files) = (BTreeMap::<_, DefaultHasher>::new(), BTreeSet::new());
        for one in code_lines(text) {
            text[one.indented(text)].hash(hashes.entry(line(one.origin)).or_default());
            files.insert(one.origin.0);
        }
        Self { hashes, files }
    }

    /// The number and the hash of each line between two of one file.
    fn between(&self, [first, last]: [Line; 2]) -> Vec<(u32, u64)> {
        self.hashes.range(first..=last).map(|(line, hash)| (line.1, hash.finish())).collect()
    }
}

/// For each file, the first and the last of these lines.
fn spans(lines: &IndexSet<Line>) -> Vec<[Line; 2]> {
    let sorted = Vec::from_iter(BTreeSet::from_iter(lines.iter().copied()));
    sorted.chunk_by(|one, next| one.0 == next.0).map(|file| [file[0], file[file.len() - 1]]).collect()
}

pub struct LineMoves<'a> {
    old: Layout<'a>,
    new: Layout<'a>,
}

/// A file that PTX names.
pub struct File {
    /// For each name in the text that may mean it: its hash, and whether all its lines are as they were.
    spellings: Vec<(u64, bool)>,
}

impl<'a> LineMoves<'a> {
    pub fn new(old: &'a [u8], new: &'a [u8]) -> Self {
        Self { old: Layout::of(old), new: Layout::of(new) }
    }

    /// `path` is in quotes. `cicc` spells it its own way, so every file of that name counts.
    pub fn file(&self, path: &str) -> File {
        let may_mean_it = |name: &&&[u8]| file_name(name) == file_name(path.as_bytes());
        let spelling = |name: &&[u8]| {
            let all = [0, u32::MAX].map(|number| line((name, number)));
            (all[0].0, self.old.between(all) == self.new.between(all))
        };
        File { spellings: self.old.files.iter().filter(may_mean_it).map(spelling).collect() }
    }

    /// Where the lines of some functions are now, given the lines of each one's statements before and after. `None` unless
    /// they read the same from the first to the last, but for lines with no code.
    pub fn of_functions<'b>(
        &self,
        functions: impl Iterator<Item = [&'b IndexSet<Line>; 2]>,
    ) -> Option<HashMap<Line, u32>> {
        let mut moved = HashMap::new();
        for statements in functions {
            let [old, new] = statements.map(spans);
            if !old.iter().map(|span| span[0].0).eq(new.iter().map(|span| span[0].0)) {
                return None;
            }
            for (old, new) in old.into_iter().zip(new) {
                let (before, after) = (self.old.between(old), self.new.between(new));
                if !before.iter().map(|(_, hash)| hash).eq(after.iter().map(|(_, hash)| hash)) {
                    return None;
                }
                for ((from, _), (to, _)) in before.into_iter().zip(after) {
                    if *moved.entry((old[0].0, from)).or_insert(to) != to {
                        return None;
                    }
                }
            }
            // A constant elsewhere may choose another branch with the same code.
            let now = statements[0].iter().map(|old| (old.0, moved.get(old).copied().unwrap_or(old.1)));
            if !now.eq(statements[1].iter().copied()) {
                return None;
            }
        }
        Some(moved)
    }
}

impl File {
    /// Where one of its lines is now. One that lies in none of the functions is known only if the file is unchanged.
    pub fn line(&self, number: u32, moved: &HashMap<Line, u32>) -> Option<u32> {
        let now = |(file, is_unchanged): &(u64, bool)| {
            moved.get(&(*file, number)).copied().or((*is_unchanged || number == 0).then_some(number))
        };
        let first = now(self.spellings.first()?)?;
        self.spellings.iter().all(|other| now(other) == Some(first)).then_some(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "# 1 \"a.h\"\nint a;\n# 1 \"src/k.cu\"\nint b;\nvoid f() {\n  g(1,\n    2);\n}\n";

    /// Where lines 1 to 5 of the source and line 1 of the header are, if `f` now has these lines.
    fn after(old: &str, new: &str, lines: [u32; 2]) -> Option<Vec<Option<u32>>> {
        let [before, after] = [[2, 5], lines].map(|all| IndexSet::from(all.map(|at| line((b"\"src/k.cu\"", at)))));
        let text = TEXT.replace(old, new);
        let moves = LineMoves::new(TEXT.as_bytes(), text.as_bytes());
        let moved = moves.of_functions([[&before, &after]].into_iter())?;
        let places = (1..=5).map(|at| ("\"/p/src/k.cu\"", at)).chain([("\"/p/a.h\"", 1), ("\"/p/data.h\"", 1)]);
        Some(places.map(|(file, at)| moves.file(file).line(at, &moved)).collect())
    }

    #[test]
    fn a_function_moves_only_if_each_line_keeps_its_columns() {
        let lines = |all: [u32; 7]| Some(Vec::from_iter(all.map(|at| Some(at).filter(|at| *at > 0))));
        assert_eq!(after("b;", "b;", [2, 5]), lines([1, 2, 3, 4, 5, 1, 0]));
        assert_eq!(after("b;", "b;\nint c;", [3, 6]), lines([0, 3, 4, 5, 6, 1, 0]));
        assert_eq!(after("1,", "1,\n\n", [2, 7]), lines([0, 2, 3, 6, 7, 1, 0]));
        assert_eq!((after("    2", "  2", [2, 5]), after("1,\n", "1,", [2, 4])), (None, None));
    }
}
