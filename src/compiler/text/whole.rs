//! Why a file cannot be compiled in parts.

/// Its text follows "as", in what `why` prints.
#[derive(Clone, Debug, PartialEq)]
pub struct RunsWhole(pub String);

pub type InParts<T> = Result<T, RunsWhole>;

impl From<&str> for RunsWhole {
    fn from(why: &str) -> Self {
        Self(why.to_owned())
    }
}

impl From<String> for RunsWhole {
    fn from(why: String) -> Self {
        Self(why)
    }
}

pub fn require(is_met: bool, why: &str) -> InParts<()> {
    if is_met { Ok(()) } else { Err(why.into()) }
}
