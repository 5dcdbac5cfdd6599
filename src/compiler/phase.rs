//! The kinds of step that a compile is made of.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PhaseKind {
    Preprocess,
    Cudafe,
    Cicc,
    Ptxas,
    Fatbinary,
    Nvlink,
    /// The host compiler makes the object.
    Host,
    /// A compiler's driver takes the source all the way.
    Compile,
}

impl PhaseKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Preprocess => "preprocess",
            Self::Cudafe => "cudafe++",
            Self::Cicc => "cicc",
            Self::Ptxas => "ptxas",
            Self::Fatbinary => "fatbinary",
            Self::Nvlink => "nvlink",
            Self::Host => "host",
            Self::Compile => "compile",
        }
    }

    pub fn runs_host_compiler(self) -> bool {
        matches!(self, Self::Preprocess | Self::Host | Self::Compile)
    }

    pub fn is_heavy(self) -> bool {
        matches!(self, Self::Cicc | Self::Ptxas | Self::Nvlink)
    }

    /// A compile that reuses one of these is a partial hit.
    pub fn is_costly(self) -> bool {
        matches!(self, Self::Cudafe | Self::Cicc | Self::Ptxas | Self::Host)
    }
}
