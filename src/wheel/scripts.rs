//! The programs that a wheel puts on `PATH`. From there no relative path leads to the wheel's libraries.

use super::archive::{Content, DATA, Member, Wheel};
use crate::base::Result;
use crate::inspect::{Linkage, Manylinux, comes_with_driver};

/// An installer gives a script that starts so the path of its own Python.
const STARTER: &str = "#!python
import os
import sys
from importlib import metadata

os.execv(metadata.distribution({name}).locate_file({path}), sys.argv)
";

fn needs_more_than_the_system(member: &Member) -> Result<bool> {
    let Content::File(file) = &member.content else { return Ok(false) };
    let needed = Linkage::read(file)?.unwrap_or_default().needed;
    Ok(needed.iter().any(|one| !Manylinux::has_library(one) && !comes_with_driver(one)))
}

/// Leaves a script in the place of each.
pub fn move_programs_into_site_packages(wheel: &mut Wheel) -> Result<()> {
    let scripts = format!("{DATA}scripts/");
    for name in Vec::from_iter(wheel.members.keys().filter(|name| name.starts_with(&scripts)).cloned()) {
        let member = wheel.members[&name].clone();
        if needs_more_than_the_system(&member)? {
            let path = format!("{}.scripts/{}", wheel.name, &name[scripts.len()..]);
            let text = STARTER
                .replace("{name}", &serde_json::to_string(&wheel.name)?)
                .replace("{path}", &serde_json::to_string(&path)?);
            wheel.members.insert(name, Member { is_executable: true, ..Member::of_text(text) });
            wheel.members.insert(path, Member { is_executable: true, ..member });
        }
    }
    Ok(())
}
