//! Whether a build may compile kernels in part, on their fingerprints.

use crate::base::Result;
use crate::exec::Shortcuts;

const VARIABLE: &str = "CUDABUILD_REUSE_DEVICE_CODE";

/// The variable cannot switch on what the manifest or the command forbids.
pub fn shortcuts(is_allowed: bool) -> Result<Shortcuts> {
    let asked = match std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().as_ref() {
        "" | "1" => Shortcuts::WhereTheyPay,
        "0" => Shortcuts::Never,
        "always" => Shortcuts::Always,
        other => return Err(invalid!("{VARIABLE} cannot be `{other}`").help("set it to 0, 1 or always")),
    };
    Ok(if is_allowed { asked } else { Shortcuts::Never })
}
