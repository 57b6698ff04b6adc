fn main() -> std::process::ExitCode {
    tools::cli::main()
}
