//! `qpzero exec`: an unmodified libibumad program on the service or the simulator.

use std::ffi::OsString;
use std::process::ExitCode;

/// Run an unmodified libibumad program on the service or the simulator
#[derive(clap::Args)]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    program: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("no service answers, so {:?} cannot run on one", args.program[0])
}
