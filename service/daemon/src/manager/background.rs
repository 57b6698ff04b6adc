//! Running in the background. The command starts itself again instead of forking, and returns once the new process
//! has its ports, so that a failure to start reaches the caller.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::Context;
use nix::unistd;

/// Set in the process that is to run in the background.
const MARK: &str = "QPZERO_SM_IN_BACKGROUND";
const READY: u8 = 0;

/// Whether this is the process that [`start_child`] started.
pub fn is_child() -> bool {
    std::env::var_os(MARK).is_some()
}

/// Returns `None` once the child runs, or its status if it ended first.
pub fn start_child() -> anyhow::Result<Option<ExitStatus>> {
    let mut arguments = std::env::args_os();
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(arguments.next().unwrap_or_default()).args(arguments).env(MARK, "1");
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut child = child.context("cannot start the background process")?;
    let mut said = Vec::new();
    child.stdout.take().context("the pipe is missing")?.read_to_end(&mut said)?;
    if said.contains(&READY) {
        return Ok(None);
    }
    Ok(Some(child.wait()?))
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
