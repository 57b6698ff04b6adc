//! Builds the shim for `exec` to embed, since `cargo install` installs no shared library.

use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=service/protocol/src");
    println!("cargo::rerun-if-changed=service/preload/src");
    let out = PathBuf::from(variable("OUT_DIR"));
    let library = out.join("shim.so");
    // Clippy links nothing, and may check a target whose standard library is not installed.
    if std::env::var_os("CLIPPY_ARGS").is_some() {
        return std::fs::write(library, []).expect("OUT_DIR is writable");
    }
    let protocol = out.join("libprotocol.rlib");
    compile(rustc("protocol", "rlib", &protocol));
    let mut shim = rustc("preload", "cdylib", &library);
    shim.args(["-Cstrip=symbols", "--extern"]).arg(format!("protocol={}", protocol.display()));
    compile(shim);
}

fn rustc(name: &str, crate_type: &str, output: &Path) -> Command {
    let mut command = Command::new(variable("RUSTC"));
    command.arg(format!("service/{name}/src/lib.rs")).args(["--crate-name", name, "--crate-type", crate_type]);
    // Unwind tables let `pthread_cancel` pass through the shim's frames.
    command.args(["--edition=2024", "-Copt-level=1", "-Cpanic=abort", "-Cforce-unwind-tables=yes"]);
    command.args(["--target", &variable("TARGET"), "-o"]).arg(output);
    command.args(std::env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    command
}

fn compile(mut command: Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "failed: {command:?}");
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|error| panic!("cargo did not set {name}: {error}"))
}
