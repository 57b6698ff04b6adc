//! `-B` and `-J`. The command starts itself again instead of forking, and returns once the new
//! process has its ports, so that a failure to start reaches the caller.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, bail};
use nix::unistd;

/// Set in the process that is to run in the background.
const MARK: &str = "QPZERO_SM_IN_BACKGROUND";
const READY: u8 = 0;

pub(super) fn is_child() -> bool {
    std::env::var_os(MARK).is_some()
}

pub(super) fn start_child() -> anyhow::Result<ExitCode> {
    let mut arguments = std::env::args_os();
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(arguments.next().unwrap_or_default()).args(arguments).env(MARK, "1");
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut child = child.context("cannot start the background process")?;
    let mut said = Vec::new();
    child.stdout.take().context("the pipe is missing")?.read_to_end(&mut said)?;
    if said.contains(&READY) {
        return Ok(ExitCode::SUCCESS);
    }
    Ok(ExitCode::from(child.wait()?.code().map_or(crate::cli::COULD_NOT_RUN, |code| code as u8)))
}

/// Leaves the terminal, which lets the parent return.
pub(super) fn detach() -> anyhow::Result<()> {
    unistd::setsid()?;
    let null = File::options().write(true).open("/dev/null")?;
    let mut out = std::io::stdout().lock();
    out.write_all(&[READY]).and_then(|()| out.flush())?;
    unistd::dup2_stderr(&null)?;
    Ok(unistd::dup2_stdout(&null)?)
}

/// Locked while this process lives, and removed when dropped.
pub(super) struct PidFile {
    path: PathBuf,
    file: File,
}

impl PidFile {
    /// Leaves the contents alone: they may be those of an OpenSM, which takes no lock, and whose port we will not get.
    pub fn reserve(path: &Path) -> anyhow::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        // Some file systems have no locks, which must not keep a subnet down.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("another subnet manager holds {}; stop it, or name another pid file", path.display());
        }
        Ok(Self { path: path.into(), file })
    }

    pub fn fill(&self) -> anyhow::Result<()> {
        std::fs::write(&self.path, our_pid()).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let mut text = String::new();
        if self.path.is_file()
            && (&self.file).take(32).read_to_string(&mut text).is_ok()
            && [String::new(), our_pid()].contains(&text)
        {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

fn our_pid() -> String {
    format!("{}\n", std::process::id())
}
