//! What each pragma applies to. A text with an unknown one stays whole.

use crate::compiler::text::tokens::tokens;
use crate::compiler::text::whole::InParts;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pragma {
    /// It stays, whatever goes around it.
    ForRegion,
    /// The same, and it changes the code. Within a declaration, it may take effect later, for a while or never.
    Setting,
    /// It goes with the statement or the declaration that follows it.
    ForNext,
    /// It says something of the declarations that it names, or of the next.
    Pinning,
}

/// The first row that starts a pragma counts.
const KINDS: [(Option<Pragma>, &[&str]); 6] = [
    (None, &["omp declare target", "omp begin", "omp end", "omp requires", "omp allocate", "omp assumes"]),
    (Some(Pragma::Pinning), &["omp declare", "omp threadprivate", "weak", "redefine_extname", "nv_abi"]),
    (
        Some(Pragma::ForNext),
        &[
            "unroll",
            "nounroll",
            "omp",
            "ivdep",
            "GCC unroll",
            "GCC ivdep",
            "GCC novector",
            "clang loop",
            "nv_exec_check_disable",
            "hd_warning_disable",
            "enable_smem_spilling",
        ],
    ),
    (Some(Pragma::Setting), &["GCC visibility", "GCC target", "GCC optimize", "pack", "STDC", "push", "pop"]),
    (Some(Pragma::Setting), &["GCC push_options", "GCC pop_options", "GCC reset_options"]),
    (
        Some(Pragma::ForRegion),
        &[
            "GCC diagnostic",
            "GCC system_header",
            "once",
            "message",
            "warning",
            "region",
            "endregion",
            "mark",
            "comment",
            "clang diagnostic",
            "nv_diagnostic",
            "nv_diag_suppress",
            "nv_diag_default",
            "nv_diag_warning",
            "nv_diag_error",
            "nv_diag_once",
            "diagnostic",
            "diag_suppress",
            "diag_default",
            "diag_warning",
            "diag_error",
            "diag_once",
        ],
    ),
];

impl Pragma {
    /// `directive` starts with its `#`.
    pub fn of(directive: &[u8]) -> InParts<Self> {
        let words = Vec::from_iter(tokens(&directive[1..]).take(4).map(|token| token.text));
        let starts = |row: &&str| {
            let wanted = || ["pragma"].into_iter().chain(row.split(' ')).map(str::as_bytes);
            wanted().eq(words.iter().copied().take(wanted().count()))
        };
        let kind = KINDS.iter().find(|(_, rows)| rows.iter().any(starts)).and_then(|(kind, _)| *kind);
        kind.ok_or_else(|| format!("`{}` is not understood", String::from_utf8_lossy(directive).trim()).into())
    }
}
