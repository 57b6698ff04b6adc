//! `qpzero exec`: an unmodified libibumad program on the service or the simulator.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::OnceLock;

use anyhow::Context;

/// The preload library's file. The binary's package builds it, and hands it over at the start.
pub(crate) static PRELOAD: OnceLock<&[u8]> = OnceLock::new();

/// Run an unmodified libibumad program on the service or the simulator
#[derive(clap::Args)]
pub struct Args {
    /// The service's socket [default: $QPZERO_SOCKET, else the system's]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let environment = client::exec::environment(args.socket.as_deref(), PRELOAD.get().copied().unwrap_or_default())?;
    let error = Command::new(&args.program[0]).args(&args.program[1..]).envs(environment).exec();
    Err(error).with_context(|| format!("cannot run {}", args.program[0].display()))
}
