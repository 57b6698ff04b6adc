//! Shell scripts in a stock Linux guest that has a modelled card, through `tests/vm/guest`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::needs::{announce, have, skip};
use crate::process::{Ran, isolated, qpzero_path};

/// Defined ahead of every script, which also runs under `set -eu`.
const PRELUDE: &str = include_str!("../../vm/prelude.sh");

/// A guest that is ready to boot.
pub struct Guest {
    command: Command,
    folder: TempDir,
}

/// What came of a script.
pub struct GuestRun {
    pub ran: Ran,
    /// The firmware commands, for `cards::Command::parse_trace`.
    pub trace: String,
}

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../vm").join(name)
}

impl Guest {
    /// `None` if the test was [`skip`]ped. Only `tests/run` downloads the guest unasked.
    pub fn new() -> Option<Self> {
        if std::env::var_os("QPZERO_SKIP_GUEST").is_some() {
            announce("tests/run --quick boots no guest");
            return None;
        }
        if !have(&["bash", "opensm", "ibstat", "ibv_devices", "ib_write_bw", "rdma", "xz"]) {
            return None;
        }
        let may_fetch = std::env::var_os("QPZERO_REQUIRE_PEERS").is_some();
        if !may_fetch && !Command::new(script("fetch")).arg("--check").status().is_ok_and(|status| status.success()) {
            skip("the guest has not been downloaded; tests/vm/fetch does that");
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        let mut command = isolated(script("guest"));
        command.env("QPZERO_BIN", qpzero_path()).arg("--trace").arg(folder.path().join("trace"));
        Some(Self { command, folder })
    }

    /// Adds an option of `tests/vm/guest`, such as `("--cable", "2=ethernet")`.
    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.arg(name).arg(value);
        self
    }

    pub fn profile(self, name: &str) -> Self {
        self.option("--profile", name)
    }

    /// Cables the card into a fabric given as the text of a topology file.
    pub fn fabric_text(self, topology: &str) -> Self {
        let file = self.write("fabric", topology);
        self.option("--fabric", file)
    }

    /// Meanwhile runs a script on the host, on the same fabric, in the folder that the guest has as `/shared`.
    pub fn host(self, script: &str) -> Self {
        let file = self.write("host", &format!("{PRELUDE}\n{script}"));
        self.option("--host", file)
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let file = self.folder.path().join(name);
        fs::write(&file, text).unwrap();
        file
    }

    /// Boots, and runs the script with the helpers of `tests/vm/prelude.sh`.
    pub fn run(mut self, script: &str) -> GuestRun {
        let file = self.write("script", &format!("{PRELUDE}\n{script}"));
        let output = self.command.arg(file).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let ran = Ran { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) };
        GuestRun { ran, trace: fs::read_to_string(self.folder.path().join("trace")).unwrap_or_default() }
    }
}

impl GuestRun {
    /// What the modelled cards refused.
    pub fn refusals(&self) -> Vec<&str> {
        self.ran.stderr.lines().filter_map(|line| Some(line.split_once("card refused: ")?.1)).collect()
    }

    /// Checks that the script succeeded and that the model refused nothing.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.ran.clone().exits(0);
        assert_eq!(self.refusals(), [""; 0], "the model refused something");
        self
    }

    /// The output between the script's `section NAME` and its next one.
    #[track_caller]
    pub fn section(&self, name: &str) -> &str {
        let stdout = &self.ran.stdout;
        let Some((_, rest)) = stdout.split_once(&format!("=== {name}\n")) else {
            panic!("no section {name} in:\n{stdout}")
        };
        let end = rest.match_indices("=== ").map(|(at, _)| at).find(|at| *at == 0 || rest[..*at].ends_with('\n'));
        &rest[..end.unwrap_or(rest.len())]
    }
}
