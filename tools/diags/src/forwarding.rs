//! A switch's forwarding tables as `ibroute` and `dump_fts` print them (rdma-core infiniband-diags/ibroute.c).

use std::collections::HashMap;

use fabric::forwarding::{Holder, Table};
use fabric::query::{Answer, QueryError, Target};
use mad::Show;
use mad::attr::{NodeInfo, SwitchInfo};
use mad::number::stock;
use serde_json::{Value, json};

use super::names::NameMap;
use super::options::Common;
use super::output::Output;
use super::{dump, stock_errors};

#[derive(clap::Args)]
pub struct Options {
    /// The first LID to show
    #[arg(default_value = "0", hide_default_value = true)]
    first_lid: String,
    /// The last LID to show
    #[arg(default_value = "0", hide_default_value = true)]
    last_lid: String,
    /// Also show the LIDs without a route
    #[arg(short, long)]
    all: bool,
    /// Do not name the destinations
    #[arg(short = 'n', long = "no_dests")]
    pub brief: bool,
    /// Show the multicast table
    #[arg(short = 'M', long = "Multicast")]
    multicast: bool,
    #[command(flatten)]
    pub names: NameMap,
    #[command(flatten)]
    pub common: Common,
}

/// Who holds the LIDs, and what to print for one that nobody is known to hold.
pub struct Directory {
    pub holders: HashMap<u16, Holder>,
    pub unknown: &'static str,
}

/// The part of one switch's table that the flags ask for.
pub struct Printer<'a> {
    options: &'a Options,
    name: String,
    pub table: Table,
}

impl<'a> Printer<'a> {
    pub fn new(options: &'a Options, route: Target, name: String, node: NodeInfo, switch: SwitchInfo) -> Self {
        let [first, last] = [&options.first_lid, &options.last_lid].map(|text| stock::leading(text) as u32);
        let lids = first..=if last == 0 { u32::MAX } else { last };
        let table = match options.multicast {
            true => Table::multicast(route, node, switch, lids, options.all),
            false => Table::linear(route, node, switch, lids),
        };
        Self { options, name, table }
    }

    /// The LIDs whose holders [`print`](Self::print) would name.
    pub fn destinations(&self, answers: &[Answer]) -> Vec<u16> {
        if self.options.multicast || self.options.brief {
            return Vec::new();
        }
        self.table.exits(answers).filter(|(lid, _, valid)| *valid && *lid != 0).map(|(lid, ..)| lid).collect()
    }

    /// Gives stock's line for each block that failed. `line` makes its start from the table's abbreviation.
    pub fn report_failures(&self, answers: &[Answer], line: impl Fn(&str) -> String) {
        for ((_, request), cause) in
            self.table.requests().zip(answers).filter_map(|(request, answer)| Some((request, answer.as_ref().err()?)))
        {
            stock_errors::query_failed(&self.table.route, cause);
            let status = if let QueryError::Status(status) = cause { *status } else { 0 };
            let start = line(if self.options.multicast { "MFT" } else { "LFT" });
            stock_errors::line(format_args!("{start}; MAD status {status:#x} AM {:#x}", request.modifier()));
        }
    }

    pub fn print(&self, answers: &[Answer], directory: &Directory, out: &mut Output) {
        let (cast, lids) = if self.options.multicast { ("Multicast", "mlids") } else { ("Unicast", "lids") };
        let (first, last, guid) =
            (self.table.lids.start(), self.table.lids.end(), dump::guid(self.table.node.node_guid()));
        writeln!(
            out,
            "{cast} {lids} [{first:#x}-{last:#x}] of switch {} guid {guid} ({}):",
            self.table.route, self.name
        );
        let mut entries = Vec::new();
        let count = if self.options.multicast {
            self.print_multicast(answers, &mut entries, out)
        } else {
            self.print_unicast(answers, directory, &mut entries, out)
        };
        writeln!(out, "{count} {}{lids} dumped ", if self.options.all { "" } else { "valid " });
        out.push(
            "switches",
            || json!({"guid": guid, "name": self.name, "target": dump::target(&self.table.route), "entries": entries}),
        );
        let mut failures = answers.iter().filter_map(|answer| answer.as_ref().err());
        if let Some(cause) = failures.next() {
            let count = failures.count() + 1;
            out.incomplete(format_args!("{count} blocks of switch \"{}\" ({guid}) are left out: {cause}", self.name));
        }
    }

    fn print_unicast(
        &self,
        answers: &[Answer],
        directory: &Directory,
        json: &mut Vec<Value>,
        out: &mut Output,
    ) -> usize {
        writeln!(out, "  Lid  Out   Destination\n       Port     Info ");
        // The last port seen with several LIDs: its first and last, and its GUID.
        let (mut base, mut last, mut guid) = (0, 0, 0);
        let mut count = 0;
        for (lid, exit, valid) in self.table.exits(answers).filter(|(.., valid)| *valid || self.options.all) {
            count += 1;
            let holder = directory.holders.get(&lid).filter(|_| valid && !self.options.brief);
            if out.is_json() {
                json.push(json!({
                    "lid": lid,
                    "port": valid.then_some(exit),
                    "port_guid": holder.map(|holder| dump::guid(holder.guid)),
                    "name": holder.map(|holder| &holder.name),
                }));
            }
            write!(out, "{lid:#06x} {exit:03} ");
            let (path, paths) = (i32::from(lid) - base + 1, last - base + 1);
            match (i32::from(lid) <= last, valid, holder) {
                _ if self.options.brief => writeln!(out),
                (true, false, _) => writeln!(out, ": (path #{} - illegal port)", path - 1),
                (true, true, _) if guid == 0 => writeln!(out, ": (path #{path} out of {paths})"),
                (true, true, _) => {
                    writeln!(out, ": (path #{path} out of {paths}: portguid {guid:#018x})")
                }
                (false, false, _) => writeln!(out, ": (illegal port)"),
                (false, true, None) => writeln!(out, ": ({})", directory.unknown),
                (false, true, Some(holder)) => {
                    guid = holder.guid;
                    if holder.lmc > 0 {
                        base = holder.lid.into();
                        last = base + (1 << holder.lmc) - 1;
                    }
                    let kind = dump::words(Show::NodeType, holder.node_type);
                    writeln!(out, ": ({kind} portguid {guid:#018x}: '{}')", holder.name);
                }
            }
        }
        count
    }

    fn print_multicast(&self, answers: &[Answer], json: &mut Vec<Value>, out: &mut Output) -> usize {
        let ports = || 0..=self.table.node.port_count();
        let row = |cell: &dyn Fn(u8) -> char| ports().flat_map(|port| [cell(port), ' ']).collect::<String>();
        if self.options.brief {
            writeln!(out, " MLid       Port Mask");
        } else {
            if self.table.node.port_count() > 9 {
                let tens = |port: u8| {
                    if port.is_multiple_of(10) { char::from(b'0' + port / 10) } else { ' ' }
                };
                writeln!(out, "            {}", row(&tens));
            }
            writeln!(out, "     Ports: {}\n MLid", row(&|port| char::from(b'0' + port % 10)));
        }
        if self.options.common.basic.verbose > 0 {
            let (cap, top) = (self.table.switch.multicast_fdb_cap(), self.table.switch.multicast_fdb_top());
            writeln!(out, "Switch multicast mlid capability is {cap} top is {top:#x}");
        }
        for (lid, masks) in self.table.port_masks(answers) {
            if !self.options.all && masks.iter().all(|mask| *mask == 0) {
                continue;
            }
            let has = |port: u8| masks[usize::from(port / 16)] >> (port % 16) & 1 != 0;
            let shown = match self.options.brief {
                true => masks.iter().map(|mask| format!("{mask:04x}")).collect(),
                false => row(&|port| if has(port) { 'x' } else { ' ' }),
            };
            writeln!(out, "{lid:#06x}      {shown}");
            json.push(json!({"lid": lid, "ports": ports().filter(|port| has(*port)).collect::<Vec<_>>()}));
        }
        json.len()
    }
}
