//! The command line: which command runs, and how its failure is reported.

mod generate;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::exit::{COULD_NOT_RUN, complain};

macro_rules! commands {
    ($($(#[$meta:meta])* $variant:ident => $($module:ident)::+,)*) => {
        /// InfiniBand from userspace: a ConnectX driver, a subnet manager, diagnostics and a simulator
        #[derive(Parser)]
        #[command(name = "qpzero", version)]
        enum Command {
            $($(#[$meta])* $variant(Box<$($module)::+::Args>),)*
        }

        impl Command {
            fn run(self) -> anyhow::Result<ExitCode> {
                match self {
                    $(Self::$variant(args) => $($module)::+::run(*args),)*
                }
            }
        }
    };
}

commands! {
    // The service.
    Up => crate::up,
    Exec => crate::exec,
    Capture => crate::capture,

    // Cards.
    Perf => crate::perf,
    Port => crate::port,
    Selftest => crate::selftest,
    #[command(hide = true)]
    Generate => generate,

    // The subnet manager.
    Sm => crate::manager,
    Ctl => crate::ctl,

    // Routing.
    Route => crate::route,

    // The simulator.
    Sim => crate::sim,

    // Looking at a fabric.
    Doctor => crate::doctor,
    Map => crate::map,
    Monitor => crate::monitor,
    Top => crate::top,
    Diff => crate::diff,

    // The stock diagnostics.
    Ibstat => diags::ibstat,
    Ibstatus => diags::ibstatus,
    Ibnetdiscover => diags::ibnetdiscover,
    Ibhosts => diags::ibnodes::ibhosts,
    Ibswitches => diags::ibnodes::ibswitches,
    Ibnodes => diags::ibnodes::ibnodes,
    Iblinkinfo => diags::iblinkinfo,
    Smpquery => diags::smpquery,
    Smpdump => diags::smpdump,
    Sminfo => diags::sminfo,
    Ibaddr => diags::ibaddr,
    Ibroute => diags::ibroute,
    #[command(name = "dump_fts")]
    DumpFts => diags::dump_fts,
    Ibtracert => diags::ibtracert,
    Perfquery => diags::perfquery,
    Ibqueryerrors => diags::ibqueryerrors,
    Ibportstate => diags::ibportstate,
    Ibping => diags::ibping,

    // The stock client of subnet administration.
    Saquery => diags::saquery,
}

/// The whole command tree, for man pages and completions.
pub fn command() -> clap::Command {
    Command::command()
}

/// Runs the command that the process's arguments name. `preload` is the library that `exec` gives its programs.
pub fn main(preload: &'static [u8]) -> ExitCode {
    crate::exec::PRELOAD.get_or_init(|| preload);
    crate::logging::start();
    run(with_implied_command(std::env::args_os().collect()))
}

/// Runs a command line, which starts with the program's name.
pub fn run(arguments: Vec<OsString>) -> ExitCode {
    match in_claps_spelling(arguments).and_then(|arguments| Command::parse_from(arguments).run()) {
        Ok(status) => status,
        // As in `qpzero ibnetdiscover | head`, which deserves no message.
        Err(error) if kind_of(&error) == Some(ErrorKind::BrokenPipe) => ExitCode::from(128 + nix::libc::SIGPIPE as u8),
        Err(error) => {
            // A file's error comes with its name.
            let is_bare = error.chain().count() == 1 && kind_of(&error) == Some(ErrorKind::StorageFull);
            complain(if is_bare { error.context("cannot write the output") } else { error });
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

/// OpenSM's flags follow other rules than clap's.
fn in_claps_spelling(mut arguments: Vec<OsString>) -> anyhow::Result<Vec<OsString>> {
    if arguments.get(1).is_some_and(|name| name == "sm") {
        let manager = <crate::manager::Args as clap::Args>::augment_args(clap::Command::new("sm"));
        let flags = crate::manager::respell(manager, arguments.split_off(2))?;
        arguments.extend(flags);
    }
    Ok(arguments)
}

/// Called through a link with a stock tool's name, we are that tool.
fn with_implied_command(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let called_as = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let implied = match called_as {
        None | Some("qpzero") => None,
        Some("opensm") => Some("sm"),
        Some("ibsim") => Some("sim"),
        Some(name) => command().find_subcommand(name).is_some().then_some(name),
    };
    if let Some(name) = implied.map(OsString::from) {
        arguments.splice(..1, ["qpzero".into(), name]);
    }
    arguments
}

fn kind_of(error: &anyhow::Error) -> Option<ErrorKind> {
    error.downcast_ref::<std::io::Error>().map(std::io::Error::kind)
}
