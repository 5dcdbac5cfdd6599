//! The locked toolchain under another build system.

mod architectures;
#[cfg(unix)]
mod linux;
mod prefix;
// Its pure parts are tested on Linux.
#[cfg(any(windows, test))]
#[cfg_attr(test, allow(dead_code, unused_imports))]
pub mod windows;

pub use architectures::architectures;
#[cfg(unix)]
pub use linux::{
    CAPABILITIES, Guard, Machine, SystemGcc, advice, asked_for, editor, enter_launch, is_probe, keep_other_caches_out,
    launch_stamp, mesons_depfile, narrow, set_caches_apart, stamp_flags, use_locked_gcc, users_own,
    variable_without_native, whole_prefix, write_toolchain_file,
};
pub use prefix::held_prefix;
