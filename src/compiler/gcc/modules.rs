//! C++20 sources that CMake compiles with `-fmodules-ts` and a map of modules, though they have none.

/// The directory of compiled modules, if a map names nothing else. gcc then refuses every `import` and every module.
pub fn module_root(map: &str) -> Option<&str> {
    let root = map.trim_end().strip_prefix("$root ")?;
    root.chars().all(|c| c.is_alphanumeric() || "/._+-".contains(c)).then_some(root)
}

/// gcc turns an `#include` into an import if it finds the header compiled. For a header in or below `directory`, it
/// would find it below this path.
pub fn header_unit_directory(root: &str, directory: &str) -> String {
    match directory.starts_with('/') {
        true => format!("{root}{}", directory.split("/..").next().unwrap_or_default()),
        false => format!("{root}/,"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_map_with_no_module_has_a_root() {
        assert_eq!(module_root("$root .\n"), Some("."));
        assert_eq!(["", "$root .\nm CMakeFiles/m.gcm\n", "m m.gcm", "$root a b"].map(module_root), [None; 4]);
        let directories = ["/usr/include", "/usr/lib/../include", "../src", ""];
        assert_eq!(
            directories.map(|one| header_unit_directory(".", one)),
            ["./usr/include", "./usr/lib", "./,", "./,"]
        );
    }
}
