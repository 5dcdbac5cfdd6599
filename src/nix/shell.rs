//! What `nix develop` needs in a toolchain: a script that sets its variables, and a bash that runs in Nix's sandbox.

use std::collections::BTreeMap;
use std::path::Path;

use object::elf::{FileHeader64, PT_INTERP, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, pod};

use crate::base::{Result, files};
use crate::project::environment::SEARCH_PATHS;

/// The new path does not fit where the old one is, so it goes at the end of the file.
fn with_loader(mut program: Vec<u8>, loader: &Path) -> Option<Vec<u8>> {
    let header = FileHeader64::<Endianness>::parse(&*program).ok()?;
    let endian = header.endian().ok()?;
    let (start, count, end) = (header.e_phoff(endian) as usize, header.e_phnum(endian).into(), program.len() as u64);
    let path = [loader.as_os_str().as_encoded_bytes(), b"\0"].concat();
    let (segments, _) =
        pod::slice_from_bytes_mut::<ProgramHeader64<Endianness>>(program.get_mut(start..)?, count).ok()?;
    let interpreter = segments.iter_mut().find(|segment| segment.p_type(endian) == PT_INTERP)?;
    interpreter.p_offset.set(endian, end);
    interpreter.p_filesz.set(endian, path.len() as u64);
    program.extend(path);
    Some(program)
}

/// Nix puts `PATH` before the user's by itself, and would replace any other list.
fn setup_script(variables: &BTreeMap<String, String>) -> Result<String> {
    let (mut script, mut hook) = (String::new(), String::new());
    for (name, value) in variables {
        let value = shlex::try_quote(value)?;
        if name != "PATH" && SEARCH_PATHS.contains(&name.as_str()) {
            hook += &format!("export {name}={value}\"${{{name}:+:${name}}}\"\n");
        } else {
            script += &format!("export {name}={value}\n");
        }
    }
    Ok(format!("{script}shellHook={}\n", shlex::try_quote(&hook)?))
}

/// `top` is a prefix as `develop` lays it out.
pub fn write_shell(top: &Path, variables: &BTreeMap<String, String>) -> Result<()> {
    let support = top.join("nix-support");
    files::replace(&support.join("setup"), setup_script(variables)?.as_bytes())?;
    let bash = with_loader(fs_err::read(top.join("bin/bash"))?, &top.join("loader/ld.so"));
    files::replace(&support.join("bin/bash"), &bash.ok_or_else(|| failed!("the locked bash names no loader"))?)?;
    files::set_executable(&support.join("bin/bash"), true)?;
    // It looks for its libraries in `../lib`.
    Ok(fs_err::os::unix::fs::symlink("../loader", support.join("lib"))?)
}
