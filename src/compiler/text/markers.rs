//! The lines by which a preprocessor says where its text comes from.

/// The flags of a line marker, as in `# 12 "vector" 1 3`.
pub(super) fn marker_flags(line: &[u8]) -> Option<&[u8]> {
    let [b'#', b' ', b'0'..=b'9', ..] = line else { return None };
    Some(line.iter().rposition(|byte| *byte == b'"').map_or(&[][..], |quote| &line[quote + 1..]))
}

/// The line and the file that a marker names.
pub(super) fn marker(line: &[u8]) -> Option<(u32, &[u8])> {
    let rest = &line[2.min(line.len())..line.len() - marker_flags(line)?.len()];
    let (number, file) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    Some((str::from_utf8(number).ok()?.parse().ok()?, file.trim_ascii()))
}
