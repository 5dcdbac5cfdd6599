fn main() -> Result<(), cudabuild_build::Error> {
    cudabuild_build::Build::new().run()
}
