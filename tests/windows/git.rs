//! Stands in for Git for Windows. It sends its call to the test, which runs Linux's git.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::ExitCode;

fn main() -> io::Result<ExitCode> {
    let mut test = TcpStream::connect(std::env::var("GIT_RELAY").unwrap())?;
    let words = [std::env::current_dir()?.display().to_string()].into_iter().chain(std::env::args().skip(1));
    test.write_all(Vec::from_iter(words).join("\0").as_bytes())?;
    test.shutdown(Shutdown::Write)?;
    let mut status = [0];
    test.read_exact(&mut status)?;
    if status[0] == 0 { io::copy(&mut test, &mut io::stdout()) } else { io::copy(&mut test, &mut io::stderr()) }?;
    io::stdout().flush()?;
    Ok(status[0].into())
}
