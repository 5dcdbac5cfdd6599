//! What `doctor` learns of the way that this system compiles.

use crate::base::Error;

#[derive(Default)]
pub struct Host {
    /// The name of its mode, and why it has that one.
    pub sandbox: (&'static str, String),
    /// Only on Windows.
    pub msvc: Option<String>,
    pub problems: Vec<Error>,
    pub unchecked: Vec<String>,
}
