//! The stub of a run that left kernels out.

use std::collections::BTreeSet;

use super::bodies::{KernelDefinition, function_name, may_be_named};
use super::device::Survey;
use super::tokens::tokens;

/// The stub of the text without the tests, which make the string of `__PRETTY_FUNCTION__` for each instance that had none.
/// The numbers of the stub's made-up names count those too. `None` if it cannot be told which had none.
pub fn true_stub(stub: &[u8], definitions: &[KernelDefinition], survey: &Survey) -> Option<Vec<u8>> {
    let function = |text| function_name(&Vec::from_iter(tokens(text)));
    let functions = Vec::from_iter(survey.name_strings.iter().map(|(item, text)| (item, function(text))));
    let mut added = 0;
    let templates = BTreeSet::from_iter(definitions.iter().filter(|one| one.is_template).map(|one| &one.name));
    for name in templates {
        let strings = Vec::from_iter(functions.iter().filter(|(_, function)| function == name).map(|(item, _)| *item));
        let unused =
            strings.iter().filter(|item| !survey.kernels.iter().any(|kernel| kernel.items.contains(**item))).count();
        let instances = survey.kernels.iter().filter(|kernel| may_be_named(&kernel.name, name)).count();
        if strings.len() != instances
            || unused > 0 && definitions.iter().any(|one| one.name == *name && one.uses_pretty_name)
        {
            return None;
        }
        added += unused;
    }
    let (mut fixed, mut at) = (Vec::with_capacity(stub.len()), 0);
    for token in tokens(stub).filter(|token| added > 0 && token.text.starts_with(b"__T")) {
        let Some(number) = str::from_utf8(&token.text[3..]).ok().and_then(|digits| digits.parse::<usize>().ok()) else {
            continue;
        };
        if number < survey.name_strings.len() {
            return None;
        }
        fixed.extend(stub[at..token.start].iter().chain(format!("__T{}", number - added).as_bytes()));
        at = token.end();
    }
    Some([&fixed, &stub[at..]].concat())
}
