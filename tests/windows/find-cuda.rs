//! Looks for CUDA where the build script of candle's kernels does, and reads the capability as strictly.

use std::path::PathBuf;

fn main() {
    let named = ["CUDA_PATH", "CUDA_ROOT", "CUDA_TOOLKIT_ROOT_DIR", "CUDNN_LIB"].into_iter().flat_map(std::env::var);
    let fixed = ["C:/Program Files/NVIDIA GPU Computing Toolkit", "C:/CUDA"].map(String::from);
    let mut headers = named.chain(fixed).map(|root| PathBuf::from(root).join("include").join("cuda.h"));
    let header = headers.find(|header| header.is_file()).expect("no CUDA in the standard locations");
    let capability: usize = std::env::var("CUDA_COMPUTE_CAP").unwrap().parse().unwrap();
    let codes = std::process::Command::new("nvcc").arg("--list-gpu-code").output().unwrap().stdout;
    assert!(String::from_utf8(codes).unwrap().lines().any(|code| code == format!("sm_{capability}")));
    print!("{capability} {}", header.display());
}
