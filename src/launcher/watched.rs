//! Runs the real compiler, and keeps a copy of its messages.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use tokio::io::AsyncReadExt;

use super::run::Ended;
use crate::base::Result;
use crate::base::os::keeper;

/// Of its messages, as a linker can print gigabytes.
const MOST_KEPT: usize = 1 << 20;

pub async fn run_watched(compiler: Command) -> Result<Ended> {
    let mut command = keeper::around(&compiler);
    command.stderr(Stdio::piped());
    let (mut kept, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    let watch = async |mut child: tokio::process::Child| {
        while let Some(pipe) = &mut child.stderr
            && let count @ 1.. = pipe.read(&mut buffer).await?
        {
            let _ = std::io::stderr().write_all(&buffer[..count]);
            if kept.len() < MOST_KEPT {
                kept.extend_from_slice(&buffer[..count]);
            }
        }
        child.wait().await
    };
    let ended = keeper::run(command, watch).await?;
    let status = ended.code().or(ended.signal().map(|signal| 128 + signal)).unwrap_or(1);
    Ok(Ended { status: status as u8, stderr: kept, runs: Vec::new() })
}
