//! `ibroute`: one switch's forwarding table.

use std::process::ExitCode;

use fabric::forwarding::holders;
use mad::attr::NodeInfo;

use super::forwarding::{Directory, Options, Printer};
use super::options::{Addressing, Settings};
use super::output::{OrFail, Outcome, Output, ToolError};
use super::session::Timeouts;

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
    let mut session = settings.session(&mut *port)?;
    let target = form.resolve(&mut session, &args.address)?;

    let node: NodeInfo = session.get(&target, 0).or_fail("dump tables: node info failed: valid addr?")?;
    let description = session.get(&target, 0).or_fail("dump tables: node desc failed")?;
    if !node.is_switch() {
        return Err(ToolError::stock("dump tables: not a switch"));
    }
    let switch = session.get(&target, 0).or_fail("dump tables: switch info failed: is a switch node?")?;
    let printer = Printer::new(&args.options, target, names.of(node.node_guid(), &description), node, switch);
    session.observer = settings.observer(Timeouts::LeftToCaller);
    let blocks = session.ask_all(printer.table.requests());
    session.observer = settings.observer(Timeouts::Reported);
    printer.report_failures(&blocks, |_| "SubnGet() failed".into());
    let holders =
        holders(&mut session, &printer.destinations(&blocks), |guid, description| names.of(guid, description));
    printer.print(&blocks, &Directory { holders, unknown: "unknown node and type" }, out);
    Ok(())
}
