//! `ibaddr`: a port's GID and LIDs.

use std::process::ExitCode;

use fabric::query::{Target, payload};
use mad::attr::{NodeInfo, PortInfo};
use mad::number::stock;

use super::dump;
use super::options::{Addressing, Common, Settings};
use super::output::{OrFail, Outcome, Output};

/// Show a port's GID and its range of LIDs
#[derive(clap::Args)]
#[command(mut_arg("by_lid", |flag| flag.short(None).long("by-lid").hide(true)))]
pub struct Args {
    /// A LID, a route (-D) or a port GUID (-G) [default: the local port]
    address: Option<String>,
    /// The number of the port on that node
    #[arg(default_value = "0")]
    port: String,
    /// Show the GID
    #[arg(short, long = "gid_show")]
    gid: bool,
    /// Show the LIDs
    #[arg(short, long = "lid_show")]
    lid: bool,
    /// Show the LIDs in decimal
    #[arg(short = 'L', long = "Lid_show")]
    decimal: bool,
    #[command(flatten)]
    addressing: Addressing,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("ibaddr", |settings, out| query(&args, settings, out))
}

fn query(args: &Args, settings: &Settings, out: &mut Output) -> Outcome {
    let form = args.addressing.form()?;
    let mut port = settings.open()?;
    let mut session = settings.session(&mut *port)?;
    let (target, number) = match &args.address {
        Some(address) => (form.resolve(&mut session, address)?, stock::leading(&args.port) as u32),
        None => (Target::at(session.local.lid), session.local.number.into()),
    };
    let [node, info] = session.ask_together([target.get::<NodeInfo>(0), target.get::<PortInfo>(number)]);
    let node: NodeInfo = payload(&node).or_fail("can't resolve requested address")?;
    let info: PortInfo = payload(&info).or_fail("can't resolve requested address")?;

    let gid = dump::gid(info.gid_prefix(), node.port_guid());
    let (first, last) = (info.lid(), u32::from(info.lid()) + (1 << info.lmc()) - 1);
    if args.gid || !(args.lid || args.decimal) {
        write!(out, "GID {gid} ");
    }
    if args.decimal {
        write!(out, "LID start {first} end {last}");
    } else if args.lid || !args.gid {
        write!(out, "LID start {first:#x} end {last:#x}");
    }
    writeln!(out);
    out.set("gid", gid);
    out.set("first_lid", first);
    out.set("last_lid", last);
    Ok(())
}
