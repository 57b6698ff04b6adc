fn main() -> std::process::ExitCode {
    cli::main(include_bytes!(concat!(env!("OUT_DIR"), "/preload.so")))
}
