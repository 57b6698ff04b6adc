//! `ibroute`: one switch's forwarding table.

use std::collections::HashMap;
use std::process::ExitCode;

use mad::attr::{NodeDescription, NodeInfo, PortInfo};

use super::forwarding::{Directory, Holder, Options, Table};
use super::names::Names;
use super::options::{Addressing, Settings};
use super::output::{Failure, OrFail, Outcome, Output};
use super::session::{Session, payload};
use super::target::Target;

/// Show one switch's forwarding table
#[derive(clap::Args)]
pub struct Args {
    /// The switch's LID, route (-D) or port GUID (-G)
    address: String,
    #[command(flatten)]
    addressing: Addressing,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.options.common.run("ibroute", |settings, out| report(&args, settings, out))
}

fn report(args: &Args, settings: &Settings, out: &mut Output) -> Outcome {
    let form = args.addressing.form()?;
    let names = args.options.names.load(out);
    let mut port = settings.open()?;
    let mut session = Session::new(&mut *port, settings)?;
    let target = session.resolve(form, &args.address)?;

    let node: NodeInfo = session.get(&target, 0).or_fail("dump tables: node info failed: valid addr?")?;
    let description = session.get(&target, 0).or_fail("dump tables: node desc failed")?;
    if !node.is_switch() {
        return Err(Failure::stock("dump tables: not a switch"));
    }
    let switch = session.get(&target, 0).or_fail("dump tables: switch info failed: is a switch node?")?;
    let table = Table::new(&args.options, target, names.of(node.node_guid(), &description), node, switch);
    session.is_quiet = true;
    let blocks = session.ask_all(table.requests());
    session.is_quiet = false;
    table.report_failures(&blocks, |_| "SubnGet() failed".into());
    let holders = holders(&mut session, &table.destinations(&blocks), &names);
    table.print(&blocks, &Directory { holders, unknown: "unknown node and type" }, out);
    Ok(())
}

/// Asks each LID who it is. One that is silent is asked nothing more.
fn holders(session: &mut Session, lids: &[u16], names: &Names) -> HashMap<u16, Holder> {
    let answers = session.ask_all(lids.iter().map(|lid| Target::at(*lid).get::<NodeInfo>(0)));
    let nodes: Vec<(_, NodeInfo)> =
        lids.iter().zip(&answers).filter_map(|(lid, answer)| Some((*lid, payload(answer).ok()?))).collect();
    let targets = nodes.iter().map(|(lid, _)| Target::at(*lid));
    let answers = session.ask_all(targets.flat_map(|to| [to.get::<NodeDescription>(0), to.get::<PortInfo>(0)]));
    let holder = |((lid, node), answers): (&(u16, NodeInfo), &[_])| {
        let name = names.of(node.node_guid(), &payload(&answers[0]).ok()?);
        let port: PortInfo = payload(&answers[1]).ok()?;
        let (node_type, guid) = (node.node_type(), node.port_guid());
        Some((*lid, Holder { node_type, guid, name, lid: port.lid(), lmc: port.lmc() }))
    };
    nodes.iter().zip(answers.chunks(2)).filter_map(holder).collect()
}
