fn main() {
    let target = rust_kernels::ptx::SCALE.lines().find(|line| line.starts_with(".target"));
    println!("the PTX has {}", target.unwrap_or("no target"));
    let mut values = [1.0, 2.0, 3.0];
    match rust_kernels::scale(&mut values, 2.0) {
        Ok(()) => println!("the GPU gives {values:?}"),
        Err(35 | 100) => println!("there is no GPU, so the kernel did not run"),
        Err(status) => panic!("CUDA error {status}"),
    }
}
