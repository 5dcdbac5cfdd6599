fn main() -> std::process::ExitCode {
    cudabuild::main()
}
