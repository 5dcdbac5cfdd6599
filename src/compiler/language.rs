//! What a file is, by the ending of its name.

const HEADERS: [&str; 11] = ["h", "hh", "hpp", "hxx", "h++", "cuh", "inl", "inc", "ipp", "tcc", "tpp"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    C,
    Cxx,
    Cuda,
}

fn ending(path: &str) -> Option<&str> {
    std::path::Path::new(path).extension()?.to_str()
}

pub fn is_header(path: &str) -> bool {
    ending(path).is_some_and(|ending| HEADERS.contains(&ending))
}

impl Language {
    pub fn of(source: &str) -> Option<Self> {
        match ending(source)? {
            "c" => Some(Self::C),
            "cc" | "cpp" | "cxx" | "c++" | "cp" | "C" | "CPP" => Some(Self::Cxx),
            "cu" => Some(Self::Cuda),
            _ => None,
        }
    }

    /// As `-x` names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Cxx => "c++",
            Self::Cuda => "cu",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::C, Self::Cxx, Self::Cuda].into_iter().find(|language| language.name() == name)
    }
}
