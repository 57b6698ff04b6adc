//! Has cargo build the preload library for the binary to embed, since `cargo install` installs no shared library.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Every build gets the same profile, so that the tests run the library that is shipped.
///
/// A panic must not unwind into C, but `pthread_cancel` must unwind through our frames, as it does while they have no
/// cleanup code. Link-time optimisation could inline the standard library's cleanup code into them, so it is off.
const PROFILE: [&str; 6] =
    ["inherits='release'", "opt-level=3", "panic='abort'", "lto=false", "debug=false", "strip='symbols'"];

fn main() {
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let (source, out) = (PathBuf::from(variable("CARGO_MANIFEST_DIR")), PathBuf::from(variable("OUT_DIR")));
    let embedded = out.join("preload.so");
    // Clippy links nothing. Nor is the binary built for a crate that depends on ours, whose cargo has downloaded the
    // versions of another lock file.
    let is_dependency = option_env!("CARGO_PRIMARY_PACKAGE").is_none() && !out.starts_with(&source);
    if is_dependency || std::env::var_os("CLIPPY_ARGS").is_some() {
        return std::fs::write(embedded, []).expect("OUT_DIR is writable");
    }
    let library = build(&source, &out.join("target"));
    std::fs::copy(&library, embedded).expect("cargo has built the library");
    for input in inputs(&library.with_extension("d")) {
        println!("cargo::rerun-if-changed={}", input.display());
    }
}

/// Returns the library's path. All that it needs is among our own dependencies, so with our lock file cargo has
/// nothing to download.
fn build(source: &Path, folder: &Path) -> PathBuf {
    let target = variable("TARGET");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--locked", "--package=qpzero-preload", "--lib", "--crate-type=cdylib", "--profile=preload"]);
    cargo.args(PROFILE.map(|setting| format!("--config=profile.preload.{setting}")));
    cargo.arg(format!("--config=profile.preload.incremental={}", variable("PROFILE") == "debug"));
    // The outer cargo has locked its own folders.
    cargo.args(["--target", &target, "--target-dir"]).arg(folder).env("CARGO_BUILD_BUILD_DIR", folder);
    cargo.env("CARGO_BUILD_DEP_INFO_BASEDIR", source).env("CARGO_ENCODED_RUSTFLAGS", flags().join("\x1f"));
    // An empty value also overrules cargo's config files.
    cargo.env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "");
    assert!(cargo.current_dir(source).status().is_ok_and(|status| status.success()), "failed: {cargo:?}");
    folder.join(target).join("preload/libqpzero_preload.so")
}

/// Of the outer build's flags, only those that name tools and paths are kept. Sanitizers and coverage need a runtime
/// that a stock program does not have.
fn flags() -> Vec<String> {
    let outer = ["-C", "--sysroot", "--remap-path-prefix"]
        .into_iter()
        .fold(variable("CARGO_ENCODED_RUSTFLAGS"), |all, flag| {
            all.replace(&format!("{flag}\x1f"), &format!("{flag}{}", if flag == "-C" { "" } else { "=" }))
        });
    let is_kept =
        |flag: &&str| ["-Clinker", "--sysroot", "--remap-path-prefix"].iter().any(|kept| flag.starts_with(kept));
    let mut flags = vec!["-Cforce-unwind-tables=yes".to_owned()];
    flags.extend(std::env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    flags.extend(outer.split('\x1f').filter(is_kept).map(String::from));
    flags
}

/// The sources that cargo lists for the library, the manifests above them, and the lock file.
fn inputs(dep_info: &Path) -> BTreeSet<PathBuf> {
    let rule = std::fs::read_to_string(dep_info).expect("cargo has listed the library's sources");
    let (_, listed) = rule.split_once(": ").expect("the list is a rule for make");
    let listed = listed.replace("\\ ", "\0");
    let sources: Vec<PathBuf> = listed.split_whitespace().map(|path| path.replace('\0', " ").into()).collect();
    let manifests = sources.iter().flat_map(|file| file.ancestors()).map(|folder| folder.join("Cargo.toml"));
    manifests.filter(|file| file.is_file()).chain(sources.clone()).chain(["Cargo.lock".into()]).collect()
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|error| panic!("cargo did not set {name}: {error}"))
}
