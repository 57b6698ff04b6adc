//! `qpzero port`: port types, under the kernel's driver or ours.

mod outcomes;
mod set;
mod show;

use std::path::PathBuf;
use std::process::ExitCode;

use daemon::config::CardMatch;
use daemon::port_types::{self, Inventory, Options};

/// Show and set whether ports are InfiniBand or Ethernet
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// The configuration, or rdma-core's mlx4.conf [default: /etc/qpzero.toml; in /usr/local/etc on FreeBSD]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print what would be done, and change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    /// The socket of a running `qpzero up` [default: $QPZERO_SOCKET, else the system's]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// For tests: a folder that stands for the root of a Linux system
    #[arg(long, global = true, hide = true)]
    root: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the current, configured, supported and next-boot types, and any setting that competes with ours
    Show {
        /// PCI address, node GUID or name [default: every card]
        card: Option<CardMatch>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Set a card's types now
    Set(set::Args),
    /// Give every card its configured types, or say how to where they are in flash; silent if they have them
    Apply,
    /// Give a card that a killed `qpzero up` left behind back to the kernel's driver
    Release {
        /// PCI address, node GUID or name [default: every card that `qpzero up` took]
        card: Option<CardMatch>,
    },
}

pub fn run(Args { action, common: Common { config, dry_run, socket, root } }: Args) -> anyhow::Result<ExitCode> {
    let inventory = &mut Inventory::take(&Options { config, dry_run, socket, root })?;
    match action {
        Action::Show { card, json } => show::run(inventory, &card.unwrap_or_default(), json),
        Action::Set(args) => set::run(inventory, &args, dry_run),
        Action::Apply => outcomes::print(port_types::apply(inventory)?, dry_run),
        Action::Release { card } => outcomes::print(port_types::release(inventory, card.as_ref())?, dry_run),
    }
}
