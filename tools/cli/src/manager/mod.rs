//! `qpzero sm`, which a link named `opensm` also runs.

mod flags;
mod log;
mod long_only;

use std::io::Write;
use std::process::ExitCode;

use anyhow::bail;
use daemon::manager::{self, ConfigSource, LoadedConfig, Options, background};
use diags::progress::Progress;
use protocol::control::Results;
use sm::Outcome;

pub use self::flags::Args;
use self::log::Log;
pub use self::long_only::respell;
use crate::exit::{COULD_NOT_RUN, FOUND_A_PROBLEM};

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = ConfigSource { file: args.config, overrides: args.overrides.0, keep_qos: args.keep_qos };
    let (config, ignored) = source.read()?;
    if let Some(file) = &args.create_config {
        manager::create_config(file, args.pidfile.as_deref(), config, &ignored)?;
        return Ok(ExitCode::SUCCESS);
    }
    let options = Options { once: args.once, pid_file: args.pidfile, socket: args.socket, metrics: args.metrics };
    if args.dry_run {
        let (config, progress) = (LoadedConfig::load(source, config, ignored)?, Progress::timing("reading the subnet"));
        let subnets = manager::dry_run(&options, &config)?;
        drop(progress);
        return Ok(crate::ctl::results::print(&Results { subnets, ..Results::default() }, false, args.json)?);
    }
    if config.daemon && !background::is_child() {
        let ended = background::start_child()?;
        return Ok(ended.map_or(0, |status| status.code().map_or(COULD_NOT_RUN, |code| code as u8)).into());
    }
    let log = Log::open(&config)?;
    let _log = tracing::dispatcher::set_default(&log.dispatch());
    let config = LoadedConfig::load(source, config, ignored)?;
    let progress = args.once.then(|| Progress::timing("sweeping"));
    let (outcomes, problems) = manager::run(&options, config, &*log)?;
    drop(progress);
    if !args.once {
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(failure) = problems.first().filter(|_| outcomes.is_empty()) {
        bail!("{failure}");
    }
    let mut out = std::io::stdout().lock();
    for outcome in &outcomes {
        writeln!(out, "{outcome}")?;
        outcome.problems.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        outcome.inactive.iter().try_for_each(|line| writeln!(out, "  not Active: {line}"))?;
    }
    problems.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    let up = problems.is_empty() && outcomes.iter().all(Outcome::is_up);
    Ok(if up { ExitCode::SUCCESS } else { ExitCode::from(FOUND_A_PROBLEM) })
}
