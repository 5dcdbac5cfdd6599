//! Starts this program again, as a helper.

use std::process::Command;
use std::sync::OnceLock;

/// Set where it was started through a loader, which `/proc/self/exe` then names.
pub static OWN_COMMAND: OnceLock<Vec<String>> = OnceLock::new();

pub fn own_command(first_argument: &str) -> Command {
    let own = OWN_COMMAND.get().and_then(|words| words.split_first());
    let mut command = Command::new(own.map_or("/proc/self/exe", |(program, _)| program));
    command.args(own.map_or(&[][..], |(_, arguments)| arguments)).arg(first_argument);
    command
}
