//! The variables by which a CMake project is told to use CUDA, and for which GPUs.

use super::cmake_syntax::Command;
use crate::base::unique;

/// A variable and its value, which may have placeholders.
pub type Definition = (String, String);

/// It goes into a command, so it must need no quotes.
fn is_plain(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// Whether an option of this name turns CUDA on.
pub fn turns_cuda_on(name: &str) -> bool {
    let upper = name.to_uppercase();
    let words: Vec<&str> = upper.split(['_', '-']).collect();
    let other_senses = "NO DISABLE WITHOUT SKIP CLANG STATIC DEBUG SYSTEM MOCK FAKE DUMMY STUB EMULATE";
    is_plain(name) && words.last() == Some(&"CUDA") && !other_senses.split(' ').any(|word| words.contains(&word))
}

/// The name of the switch that it declares, if that starts off. Many projects have a macro around `option`.
pub fn switch_that_is_off(command: &Command) -> Option<&str> {
    let is_off = |value: &str| ["OFF", "FALSE", "NO", "0"].contains(&value.to_uppercase().as_str());
    match (command.name.as_str(), &command.words()[..]) {
        ("option", &[name, _]) => Some(name),
        ("set", &[name, value, "CACHE", "BOOL", ..]) if is_off(value) => Some(name),
        (own, &[name, _, value, ..]) if own.ends_with("option") && is_off(value) => Some(name),
        _ => None,
    }
}

/// A variable that takes one of several words, and the word for CUDA.
fn choice_of_cuda(command: &Command) -> Option<Definition> {
    let ("set_property", ["CACHE", name, "PROPERTY", "STRINGS", choices @ ..]) = (&*command.name, &command.words()[..])
    else {
        return None;
    };
    let choice = choices.iter().flat_map(|list| list.split(';')).find(|choice| choice.eq_ignore_ascii_case("cuda"))?;
    is_plain(name).then(|| (name.to_string(), choice.to_owned()))
}

/// A function may build an option's name. The top file then still tests it, and the name starts with the project's.
fn tested_switches(top: &[Command]) -> Vec<String> {
    let project = top.iter().find(|one| one.name == "project").and_then(|one| one.arguments.first());
    let is_switch = |word: &&String| {
        let own = project.and_then(|project| word.strip_prefix(project)).unwrap_or_default();
        let is_set =
            top.iter().any(|one| ["set", "option"].contains(&&*one.name) && one.arguments.first() == Some(word));
        ["_ENABLE_CUDA", "_USE_CUDA", "_WITH_CUDA"].contains(&own) && is_plain(word) && !is_set
    };
    unique(top.iter().filter(|one| one.name == "if").flat_map(|one| &one.arguments).filter(is_switch).cloned())
}

/// `files` are those near the top, the nearest first. A deeper one is likely a vendored project's.
pub fn switches(files: &[&[Command]]) -> Vec<Definition> {
    let on = |name: &str| (name.to_owned(), "ON".to_owned());
    for file in files {
        let declared = file.iter().filter_map(switch_that_is_off).filter(|name| turns_cuda_on(name)).map(on);
        let found = unique(declared.chain(file.iter().filter_map(choice_of_cuda)));
        if !found.is_empty() {
            return found;
        }
    }
    files.first().map(|top| tested_switches(top)).unwrap_or_default().iter().map(|name| on(name)).collect()
}

/// The variables whose value goes where CMake takes architectures.
pub fn architecture_lists(files: &[&[Command]]) -> Vec<Definition> {
    let all = || files.iter().copied().flatten();
    let is_cached = |name: &str| {
        all().any(|one| one.name == "set" && one.words().first() == Some(&name) && one.words().contains(&"CACHE"))
    };
    let of_command = |command: &Command| {
        let words = command.words();
        let (value, form) = match (&*command.name, &words[..]) {
            ("cuda_select_nvcc_arch_flags", [_, value]) => (*value, "torch"),
            _ => (
                words.windows(2).find(|pair| pair[0].trim_start_matches("CMAKE_") == "CUDA_ARCHITECTURES")?[1],
                "cmake",
            ),
        };
        let name =
            value.strip_prefix("${")?.strip_suffix('}').filter(|name| is_plain(name) && !name.starts_with("CMAKE_"))?;
        (form == "torch" || is_cached(name)).then(|| (name.to_owned(), format!("{{capabilities:{form}}}")))
    };
    unique(all().filter_map(of_command))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Text;

    fn found(text: &str) -> String {
        let commands = super::super::cmake_syntax::parse(&Text::new("t", text)).unwrap();
        let all = [switches(&[&commands]), architecture_lists(&[&commands])].concat();
        Vec::from_iter(all.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
    }

    #[test]
    fn each_way_to_ask_for_cuda_is_found() {
        for (text, expected) in [
            (
                "option(P_CUDA \"\") option(NO_CUDA \"\") option(MOCK_CUDA \"\") option(P_CUDA_FA \"\") option(Q_CUDA \"\" ON)",
                "P_CUDA=ON",
            ),
            ("my_option(USE_CUDA \"\" OFF) option(\"$(a)_CUDA\" \"\")", "USE_CUDA=ON"),
            ("set_property(CACHE BACKEND PROPERTY STRINGS \"cpu;Cuda\" hip)", "BACKEND=Cuda"),
            ("project(Ab) if(Ab_ENABLE_CUDA AND AB_ENABLE_CUDA OR Ab_HAVE_CUDA)", "Ab_ENABLE_CUDA=ON"),
            ("cuda_select_nvcc_arch_flags(FLAGS ${GPUS})", "GPUS={capabilities:torch}"),
            ("set(A 70 CACHE STRING \"\") set(CMAKE_CUDA_ARCHITECTURES ${A})", "A={capabilities:cmake}"),
            ("set(A 70) set_target_properties(t PROPERTIES CUDA_ARCHITECTURES ${A})", ""),
        ] {
            assert_eq!(found(text), expected, "{text}");
        }
    }
}
