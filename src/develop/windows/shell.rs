//! Windows' two shells, and the scripts that set variables in each.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::base::Result;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Cmd,
    #[value(name = "powershell", alias = "pwsh")]
    PowerShell,
}

/// All ASCII, as PowerShell decodes a program's output in whichever code page the console has.
fn for_powershell(value: &str) -> String {
    let spell = |unit: u16| match char::from_u32(unit.into()) {
        Some(c @ ('`' | '$' | '"')) => format!("`{c}"),
        Some(c @ ' '..='~') => c.to_string(),
        _ => format!("$([char]0x{unit:04X})"),
    };
    value.encode_utf16().map(spell).collect()
}

/// For a batch file. There are no quotes around it, since `PATH` may hold some.
fn for_cmd(value: &str) -> String {
    let spell = |c: char| match c {
        '%' => "%%".to_owned(),
        '^' | '&' | '|' | '<' | '>' | '(' | ')' | '"' => format!("^{c}"),
        _ => c.to_string(),
    };
    value.chars().map(spell).collect()
}

impl Shell {
    /// cmd always sets `PROMPT`, and PowerShell never does.
    pub fn of_user() -> Self {
        if std::env::var_os("PROMPT").is_some() { Self::Cmd } else { Self::PowerShell }
    }

    pub fn program(self) -> OsString {
        match self {
            Self::Cmd => std::env::var_os("ComSpec").unwrap_or("cmd".into()),
            Self::PowerShell => which::which_global("pwsh").map_or("powershell".into(), OsString::from),
        }
    }

    pub fn script(self, variables: &BTreeMap<String, String>) -> Result<Vec<String>> {
        if let Self::PowerShell = self {
            let set = |(name, value): (&String, &String)| format!("$env:{name} = \"{}\"", for_powershell(value));
            return Ok(variables.iter().map(set).collect());
        }
        // A batch file is read in the console's code page, and has no way to write a line break.
        if let Some((name, _)) = variables.iter().find(|(_, value)| value.contains(|c| !(' '..='~').contains(&c))) {
            return Err(invalid!("{name} has a character that a batch file cannot hold")
                .help("start `cudabuild develop` without --print-env, or use --shell powershell"));
        }
        Ok(variables.iter().map(|(name, value)| format!("@set {name}={}", for_cmd(value))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_text() {
        let script = |shell: Shell, value: &str| shell.script(&[("A".to_owned(), value.to_owned())].into());
        assert_eq!(script(Shell::Cmd, r#"C:\R&D (x86);"%X%"^"#).unwrap(), [r#"@set A=C:\R^&D ^(x86^);^"%%X%%^"^^"#]);
        assert_eq!(
            script(Shell::PowerShell, "$(x)`\"”é").unwrap(),
            [r#"$env:A = "`$(x)```"$([char]0x201D)$([char]0x00E9)""#]
        );
        assert!(script(Shell::Cmd, "a\ndel b").is_err() && script(Shell::Cmd, "é").is_err());
    }
}
