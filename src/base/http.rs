//! What every HTTP client of this program has in common.

pub const USER_AGENT: &str = concat!("cudabuild/", env!("CARGO_PKG_VERSION"));

/// Whether the same request may succeed if it is sent again.
pub fn is_transient(status: http::StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502..=504)
}
