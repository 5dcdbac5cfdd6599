//! The numbers in a function's PTX that follow from its place in the file.

use memchr::memmem;

/// These are followed by the function's place.
const PLACES: [&str; 2] = ["$L__BB", "__local_depot"];
/// This is followed by a count of all the calls before, though not in the order of a function's text.
const CALL: &str = "// callseq ";

/// With `-lineinfo`, this ends each function that has no lines. It is followed by a count of those before.
const END: &str = "$L__func_end";

/// Where each number that follows `start` lies, and its value.
fn numbers_after<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = (usize, usize, usize)> {
    memmem::find_iter(text.as_bytes(), start).filter_map(move |at| {
        let at = at + start.len();
        let end = at + text[at..].bytes().take_while(u8::is_ascii_digit).count();
        Some((at, end, text[at..end].parse().ok()?))
    })
}

pub fn count_calls(function: &str) -> usize {
    memmem::find_iter(function.as_bytes(), "{ // callseq ").count()
}

/// Whether all such numbers are those of this place. Inline assembly may hold text that only looks like them.
pub fn is_at(function: &str, place: usize, calls_before: usize) -> bool {
    let calls = calls_before..calls_before + count_calls(function);
    PLACES.iter().flat_map(|start| numbers_after(function, start)).all(|(.., number)| number == place)
        && numbers_after(function, CALL).all(|(.., number)| calls.contains(&number))
}

/// The same function at another `place`, with `calls_before` it.
pub fn renumbered(function: &str, place: usize, calls_before: usize) -> String {
    let lowest = numbers_after(function, CALL).map(|(_, _, number)| number).min().unwrap_or(0);
    let calls =
        numbers_after(function, CALL).map(|(at, end, old)| (at, end, calls_before.saturating_add(old - lowest)));
    let places = PLACES.iter().flat_map(|start| numbers_after(function, start)).map(|(at, end, _)| (at, end, place));
    with_numbers(function, Vec::from_iter(calls.chain(places)))
}

/// With the ends of functions counted from the start of this text.
pub fn with_ends_counted(text: &str) -> String {
    with_numbers(text, numbers_after(text, END).zip(0..).map(|((at, end, _), count)| (at, end, count)).collect())
}

/// The same for every place in a file.
pub fn placeless(function: &str) -> String {
    with_ends_counted(&renumbered(function, 0, 0))
}

fn with_numbers(old: &str, mut changes: Vec<(usize, usize, usize)>) -> String {
    changes.sort_unstable();
    let (mut text, mut copied) = (String::with_capacity(old.len() + old.len() / 32), 0);
    for (at, end, number) in changes {
        text.extend([&old[copied..at], &number.to_string()]);
        copied = end;
    }
    text + &old[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_move_as_a_block_and_labels_keep_their_second_number() {
        let text = "__local_depot7[8]; bra $L__BB7_12; { // callseq 31, 0\n} // callseq 31\n{ // callseq 30, 0\n$L__BB";
        let moved = "__local_depot10[8]; bra $L__BB10_12; { // callseq 5, 0\n} // callseq 5\n{ // callseq 4, 0\n$L__BB";
        assert_eq!((renumbered(text, 10, 4).as_str(), count_calls(text)), (moved, 2));
        assert_eq!(renumbered(moved, 7, 30), text);
        assert!(is_at(text, 7, 30) && !is_at(text, 8, 30) && !is_at(text, 7, 29));
    }
}
