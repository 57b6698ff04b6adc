//! Child processes that cannot outlive or hang a test.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Long enough for a loaded machine; only a fault reaches it.
const DEADLINE: Duration = Duration::from_secs(240);

/// The binary that cargo built beside the running test or benchmark.
pub fn qpzero_path() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    test.parent().and_then(Path::parent).unwrap().join("qpzero")
}

/// `qpzero` with these arguments, and none of the caller's settings for it.
pub fn qpzero(arguments: &[&str]) -> Command {
    let mut command = isolated(qpzero_path());
    command.args(arguments);
    command
}

pub(crate) fn isolated(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for name in ["QPZERO_SOCKET", "QPZERO_CONTROL", "SIM_HOST", "IBSIM_SOCKNAME", "IBSIM_SERVER_NAME", "OSM_CACHE_DIR"]
    {
        command.env_remove(name);
    }
    command.env("PATH", crate::needs::search_path());
    command
}

/// Polls until the condition holds, and panics if it never does.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "gave up waiting until {what}");
}

fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > DEADLINE {
            return false;
        }
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(200)));
    }
    true
}

/// A process that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ran {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Checks the exit status, showing the output if it is another.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    /// The standard output of a process that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }
}

/// Ways to run a [`Command`] with its output captured.
pub trait Run {
    /// To its end, with empty input.
    fn run(&mut self) -> Ran;
    /// In the background, with its input open.
    fn start(&mut self) -> Daemon;
}

impl Run for Command {
    fn run(&mut self) -> Ran {
        let mut daemon = self.start();
        daemon.input = None;
        daemon.finish()
    }

    fn start(&mut self) -> Daemon {
        let spawned = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {self:?}: {error}"));
        let (stdout, stderr) = (Capture::of(child.stdout.take().unwrap()), Capture::of(child.stderr.take().unwrap()));
        Daemon { name: format!("{self:?}"), input: child.stdin.take(), child, stdout, stderr }
    }
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&bytes);
        let reader = std::thread::spawn(move || {
            let mut chunk = [0; 16384];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                shared.lock().unwrap().extend_from_slice(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

/// A running process, killed when dropped.
pub struct Daemon {
    name: String,
    child: Child,
    input: Option<ChildStdin>,
    stdout: Capture,
    stderr: Capture,
}

impl Daemon {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output so far, then standard error.
    pub fn output(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.input.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for a condition that needs this process, and shows its output if that fails.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        comes_true(|| condition(self) || (self.has_ended() && self.output_is_complete()));
        assert!(condition(self), "gave up waiting until {what}\n{}\n{}", self.name, self.output());
    }

    /// Waits until the process has printed `text`.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(&format!("it prints {text:?}"), |daemon| daemon.output().contains(text));
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn finish(&mut self) -> Ran {
        let ended = comes_true(|| self.has_ended() && self.output_is_complete());
        assert!(ended, "{} did not end\n{}", self.name, self.output());
        Ran { status: self.child.wait().unwrap().code(), stdout: self.stdout.text(), stderr: self.stderr.text() }
    }

    /// Sends SIGTERM, and waits.
    #[track_caller]
    pub fn stop(&mut self) -> Ran {
        self.signal(Signal::SIGTERM);
        self.finish()
    }

    fn output_is_complete(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
