//! Keeps a file open, as an editor or a virus scanner does, until its input ends.

use std::os::windows::fs::OpenOptionsExt;

const FILE_SHARE_READ: u32 = 1;

fn main() {
    let path = std::env::args().nth(1).unwrap();
    let _file = std::fs::File::options().read(true).share_mode(FILE_SHARE_READ).open(path).unwrap();
    println!("open");
    let _ = std::io::read_to_string(std::io::stdin());
}
