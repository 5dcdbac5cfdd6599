//! Lays locked packages out as toolchains: for the sandbox, for other build systems, and for Windows.

mod entry_points;
pub mod for_develop;
mod for_sandbox;
mod import_library;
mod old_libstdcxx;
mod prefix;
mod site_packages;
pub mod windows;

pub use for_sandbox::{LOADER, RELATIVE_GCC, on_locked_loader};
pub use prefix::{Prefix, PrefixKind};
