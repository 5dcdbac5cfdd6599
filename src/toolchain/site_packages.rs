//! Installs wheels into one directory that Python can import from, with their programs in its `bin`.

use std::path::Path;

use super::entry_points;
use crate::base::{RelPath, Result};
use crate::store::{Entry, Store, TreeWriter};

/// Where a file of a wheel goes. Its data and its headers lie beside the packages, as with `pip install --target`.
fn place(path: &RelPath) -> Result<RelPath> {
    match path.as_str().splitn(3, '/').collect::<Vec<_>>()[..] {
        [top, "scripts", rest] if top.ends_with(".data") => format!("bin/{rest}").parse(),
        [top, "headers", rest] if top.ends_with(".data") => format!("include/{rest}").parse(),
        [top, _, rest] if top.ends_with(".data") => rest.parse(),
        _ => Ok(path.clone()),
    }
}

/// `root` is an unpacked wheel.
pub fn install(store: &Store, root: &Path, tree: &mut TreeWriter) -> Result<()> {
    for (path, entry) in store.listing(root)? {
        let (from, to) = (root.join(&path), place(&path)?);
        match entry {
            Entry::Link(target) => tree.add_link(&to, &target)?,
            Entry::File(_) if to.parent().as_str() == "bin" => {
                let bytes = fs_err::read(&from)?;
                let rest =
                    bytes.strip_prefix(b"#!python").and_then(|rest| rest.splitn(2, |byte| *byte == b'\n').nth(1));
                let script = rest.map(|rest| [b"#!/usr/bin/env python\n", rest].concat());
                tree.add_file(&to, script.unwrap_or(bytes).as_slice(), true)?;
            }
            Entry::File(file) => tree.share_file(&to, &from, file)?,
        }
        if entry_points::is_list(&path) && path.parent().parent().is_empty() {
            for (name, text) in entry_points::scripts(&from)? {
                tree.add_file(
                    &format!("bin/{name}").parse()?,
                    format!("#!/usr/bin/env python\n{text}").as_bytes(),
                    true,
                )?;
            }
        }
    }
    Ok(())
}
