//! What a test needs beyond a Rust toolchain, and skipping aloud without it.

use std::io::Write;
use std::path::{Path, PathBuf};

/// Says that the running test was skipped. Under `tests/run`, which installs every peer, it fails instead.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("QPZERO_REQUIRE_PEERS").is_none(), "cannot run: {reason}");
    announce(reason);
}

/// Writes past the harness's capture, which would hide the notice of a test that passes.
pub(crate) fn announce(reason: &str) {
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("a test"));
}

/// Whether all these programs are installed. If not, the test is [`skip`]ped and should return.
pub fn have(programs: &[&str]) -> bool {
    let path = search_path();
    let installed = |program: &str| std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
    let missing = programs.iter().find(|program| !installed(program));
    missing.inspect(|program| skip(&format!("{program} is not installed"))).is_none()
}

/// The stock tools live in `sbin`, which users often do not search.
pub(crate) fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default())
}

/// A real site's file, such as `fabrics/ufm-lab.topo`, from the folder that `QPZERO_FIELD` names or else from
/// `../shared/field`. These are not part of the project: without them the test says so, and should return.
pub fn field(name: &str) -> Option<PathBuf> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/field");
    let folder = std::env::var_os("QPZERO_FIELD").map_or_else(beside, PathBuf::from);
    if !folder.is_dir() {
        announce("no folder of field files");
        return None;
    }
    Some(folder.join(name).canonicalize().unwrap_or_else(|error| panic!("field file {name}: {error}")))
}
