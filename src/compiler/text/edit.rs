//! Guesses which kernels an edit reached, before the front end has run. A wrong guess costs only time.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};
use indexmap::IndexSet;
use memchr::memmem;

use super::device::{Line, Survey, line};
use super::lines::{CodeLine, code_lines};

/// A statement that goes on for more lines than this is not traced back.
const LONGEST_STATEMENT: usize = 8;

/// The stretches of the old lines that are gone, but for those of constants. One that is empty tells where lines were added.
fn changes(old: &[&[u8]], new: &[&[u8]]) -> Vec<Range<usize>> {
    // A constant may have a new value, or a branch be taken, in only some instances.
    let is_constant = |line: &&[u8]| memmem::find(line, b"constexpr").is_some();
    let start = old.iter().zip(new).take_while(|(one, other)| one == other).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(one, other)| one == other).count();
    let mut input = InternedInput::<&[u8]>::default();
    input.update_before(old[start..old.len() - end].iter().copied());
    input.update_after(new[start..new.len() - end].iter().copied());
    let diff = Diff::compute(Algorithm::Myers, &input);
    let shifted = |lines: Range<u32>| start + lines.start as usize..start + lines.end as usize;
    let hunks = diff.hunks().map(|hunk| (shifted(hunk.before), shifted(hunk.after)));
    hunks.filter(|(_, after)| !new[after.clone()].iter().any(is_constant)).map(|(before, _)| before).collect()
}

/// The places in `survey`, which is that of the `old` text, of the kernels that have code from an edited line.
pub fn edited_kernels(old: &[u8], new: &[u8], survey: &Survey) -> BTreeSet<usize> {
    fn texts<'a>(text: &'a [u8], lines: &[CodeLine]) -> Vec<&'a [u8]> {
        lines.iter().map(|line| &text[line.range.clone()]).collect()
    }
    let lines = code_lines(old);
    let before = texts(old, &lines);
    let ends_statement = |at: &usize| before[*at].trim_ascii_end().last().is_some_and(|last| b";{}".contains(last));
    let (mut edited, mut gaps) = (HashSet::<Line>::new(), Vec::new());
    for change in changes(&before, &texts(new, &code_lines(new))) {
        let earlier = (0..change.start).rev().take(LONGEST_STATEMENT).take_while(|at| !ends_statement(at));
        let statement = earlier.last().unwrap_or(change.start)..change.end;
        edited.extend(statement.map(|at| line(lines[at].origin)));
        if change.is_empty() && (1..lines.len()).contains(&change.start) {
            gaps.push([change.start - 1, change.start].map(|at| line(lines[at].origin)));
        }
    }
    let is_inside = |lines: &IndexSet<Line>, [above, below]: &[Line; 2]| {
        let goes_on = lines.iter().any(|one| one.0 == below.0 && one.1 >= below.1);
        goes_on
            && lines.iter().any(|one| one.0 == above.0 && one.1 <= above.1)
            && (lines.contains(above) || lines.contains(below))
    };
    let is_edited = |lines: &IndexSet<Line>| {
        lines.iter().any(|line| edited.contains(line)) || gaps.iter().any(|gap| is_inside(lines, gap))
    };
    let functions = Vec::from_iter(survey.lines.iter().filter(|(_, lines)| is_edited(lines)).map(|(item, _)| item));
    let is_reached = |place: &usize| functions.iter().any(|item| survey.kernels[*place].items.contains(*item));
    (0..survey.kernels.len()).filter(is_reached).collect()
}

#[cfg(test)]
mod tests {
    use super::super::unshown::Unshown;
    use super::*;

    const TEXT: &str = "# 1 \"k.cu\"\ntemplate <int N> int helper() {\nif constexpr (N == 1) {\nf(1,\n2);\n}\nreturn 3;\n}\n\
        void a() {\nconstexpr int n = 4;\nhelper<1>(); }\nvoid b() { helper<2>(); }\nint host() {\nreturn 5;\n}";
    const DEVICE_FILE: &str = "# 1 \"k.cu\"\n___device__(static) int one(){\n# 3\nf(1, 2);\n# 6\nreturn 3;\n# 7\n}\n\
        # 1\n___device__(static) int two(){\n# 6\nreturn 3;\n# 7\n}\n\
        # 8\n__global__ void a(){\n# 9\nint n;\n# 10\none(); }\n# 11\n__global__ void b(){ two(); }";

    #[test]
    fn an_edit_reaches_the_instances_that_have_its_statement() {
        let survey = Survey::new(DEVICE_FILE.as_bytes(), &Unshown::nothing());
        for (old, new, expected) in [
            ("2);", "7);", &[0][..]),
            ("2);", "2);\ng();", &[]),
            ("return 3", "return 7", &[0, 1]),
            ("return 3", "g();\nreturn 3", &[0, 1]),
            ("helper<2>", "helper<3>", &[1]),
            ("void a()", "void new_kernel() {}\nvoid a()", &[]),
            ("n = 4", "n = 7", &[]),
            ("return 5", "return 7", &[]),
            ("void a", "\n\n  void a", &[]),
        ] {
            let found = edited_kernels(TEXT.as_bytes(), TEXT.replace(old, new).as_bytes(), &survey);
            assert_eq!(Vec::from_iter(found), expected, "{new}");
        }
    }
}
