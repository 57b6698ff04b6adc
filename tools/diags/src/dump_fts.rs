//! `dump_fts`: every switch's forwarding table.

use std::collections::HashMap;
use std::process::ExitCode;

use fabric::forwarding::Holder;
use mad::NodeKind;

use super::forwarding::{Directory, Options, Printer};
use super::names::Names;
use super::options::Settings;
use super::output::{FAILED, Outcome, Output, ToolError};
use super::scan::{Scan, Scanner};
use super::session::Timeouts;

/// How many switches are read at once.
const SWITCHES_AT_ONCE: usize = 64;

/// Show every switch's forwarding table
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

pub fn run(Args { options }: Args) -> anyhow::Result<ExitCode> {
    options.common.run("dump_fts", |settings, out| report(&options, settings, out))
}

fn report(options: &Options, settings: &Settings, out: &mut Output) -> Outcome {
    let names = options.names.load(out);
    let mut port = client::open(&settings.selector).map_err(|error| ToolError::exit(FAILED, error))?;
    let mut session = settings.session(&mut *port)?;
    let scan = Scanner::default().whole(&mut session, settings, out).map_err(|cause| ToolError::exit(FAILED, cause))?;
    let directory = Directory { holders: holders(&scan, &names), unknown: "node info not available fabric scan" };

    out.list("switches");
    session.observer = settings.observer(Timeouts::LeftToCaller);
    let printers: Vec<_> = (scan.nodes_of(NodeKind::Switch))
        .map(|node| (node, Printer::new(options, node.route, node.name(&names), node.info, node.switch)))
        .collect();
    for printers in printers.chunks(SWITCHES_AT_ONCE) {
        let blocks =
            session.ask_lists(printers.iter().map(|(_, printer)| printer.table.requests().collect()).collect());
        for ((node, printer), blocks) in printers.iter().zip(blocks) {
            printer.report_failures(&blocks, |kind| {
                let (name, route, guid, lid) = (node.name(&names), node.route, node.guid(), node.switch_lid().0);
                format!("SubnGet({kind}) failed on switch '{name}' {route} Node GUID {guid:#x} SMA LID {lid}")
            });
            printer.print(&blocks, &directory, out);
        }
        if !out.flush() {
            break;
        }
    }
    Ok(())
}

/// Where two ports claim a LID, the one found first is named.
fn holders(scan: &Scan, names: &Names) -> HashMap<u16, Holder> {
    let ports = scan.nodes().flat_map(|node| node.all_ports());
    let mut holders = HashMap::new();
    for port in ports.filter(|port| port.lid != 0 && (port.number == 0 || !port.node.is_switch())) {
        for lid in port.lid..port.lid.saturating_add(1 << port.lmc) {
            let (node_type, name) = (port.node.info.node_type(), port.node.name(names));
            holders.insert(lid, Holder { node_type, guid: port.guid, name, lid: port.lid, lmc: port.lmc });
        }
    }
    holders
}
