//! Verbs programs: our own cases in C, and a current rdma-core.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::needs::{announce, have, skip};
use crate::process::Run;

/// The program in `tests/verbs_cases`.
pub struct VerbsCases(TempDir);

impl VerbsCases {
    /// Those that it runs when none is named.
    pub const COUNT: usize = 19;

    /// `None` if the test was [`skip`]ped.
    pub fn build() -> Option<Self> {
        if !Path::new("/usr/include/infiniband/verbs.h").exists() {
            skip("libibverbs-dev is not installed");
            return None;
        }
        static COMPILED: LazyLock<PathBuf> = LazyLock::new(compile);
        let built = have(&["gcc"]).then(|| Self(tempfile::tempdir().unwrap()))?;
        // A guest's other users may not reach the build folder. A copy that we wrote ourselves could still be open in
        // another test's fork, and then would not run.
        Command::new("cp").arg(&*COMPILED).arg(built.path()).run().exits(0);
        Some(built)
    }

    pub fn path(&self) -> String {
        self.0.path().join("verbs").display().to_string()
    }
}

/// Puts the program beside the running test.
fn compile() -> PathBuf {
    let program = std::env::current_exe().unwrap().with_extension("verbs");
    let files = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../verbs_cases")).unwrap();
    let sources = files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("c".as_ref()));
    let flags = ["-Wall", "-Werror", "-O1", "-libverbs", "-lpthread", "-o"];
    Command::new("gcc").args(sources).args(flags).arg(&program).run().exits(0);
    program
}

/// Where `.ci/run` puts conda-forge's rdma-core. Without it the test says so, and should return.
pub fn current_rdma_core() -> Option<PathBuf> {
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let folder =
        cache.map(|cache| cache.join("qpzero/rdma-core")).filter(|folder| folder.join("bin/ibv_devinfo").exists());
    if folder.is_none() {
        announce("conda-forge's rdma-core is not installed; .ci/run does that with micromamba");
    }
    folder
}
