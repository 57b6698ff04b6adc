//! `qpzero generate`: the files that packages derive from the command line.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap_complete::Shell;

/// Write man pages and shell completions, for packagers
#[derive(clap::Args)]
pub struct Args {
    /// Where to write them
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> anyhow::Result<ExitCode> {
    write_all(&folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn write_all(folder: &Path) -> std::io::Result<()> {
    let pages = folder.join("man8");
    fs::create_dir_all(&pages)?;
    let mut command = super::command().disable_help_subcommand(true);
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, "qpzero", folder)?;
    }
    write_pages(&command, &pages)
}

/// A page for the command, such as qpzero-port-set.8, and for each below it.
fn write_pages(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let source = concat!("qpzero ", env!("CARGO_PKG_VERSION"));
    clap_mangen::Man::new(command.clone()).section("8").source(source).generate_to(folder)?;
    command.get_subcommands().filter(|below| !below.is_hide_set()).try_for_each(|below| write_pages(below, folder))
}
