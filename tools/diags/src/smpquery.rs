//! `smpquery`: one subnet-management attribute of one node.

use std::process::ExitCode;

use fabric::query::{Answer, Session, Target};
use mad::attr::{
    GuidInfo, MellanoxPortInfo, NodeDescription, NodeInfo, PKeyTable, PortInfo, PortInfoExtended, SlToVlTable,
    SwitchInfo, VlArbitrationTable, capability, capability2,
};
use mad::number::stock;
use mad::{Attribute, Layout};
use serde_json::json;

use super::address::unicast_lid;
use super::dump;
use super::names::{NameMap, Names};
use super::options::{Addressing, Common, Settings};
use super::output::{OrFail, Outcome, Output, ToolError};

/// Read a subnet-management attribute of one node
#[derive(clap::Args)]
#[command(after_help = "\
Operations, in any case:
  NodeInfo (NI)  NodeDesc (ND)  SwitchInfo (SI)  GUIDInfo (GI)
and, with a port number:
  PortInfo (PI)  PortInfoExtended (PIE)  MlnxExtPortInfo (MEPI)
  PKeyTable (PKeys)  SL2VLTable (SL2VL)  VLArbitration (VLArb)

Examples:
  smpquery portinfo 3 1        port 1 of the node at LID 3
  smpquery -D nodeinfo 0,1     the node beyond our port 1
  smpquery -c nodeinfo 6 0,12  the node beyond port 12 of the switch at LID 6")]
pub struct Args {
    /// The attribute to read
    operation: String,
    /// A LID, a route (-D) or a port GUID (-G)
    address: String,
    /// With -c the route, then the port's number
    parameters: Vec<String>,
    /// The address is a LID, followed by a directed route from there
    #[arg(short, long, overrides_with_all = ["by_lid", "by_guid", "by_path"])]
    combined: bool,
    /// Tell the port that we know extended speeds
    #[arg(short = 'x', long)]
    extended: bool,
    /// Print the M_Key
    #[arg(short = 'K', long = "show_keys")]
    show_keys: bool,
    #[command(flatten)]
    addressing: Addressing,
    #[command(flatten)]
    names: NameMap,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("smpquery", |settings, out| query(&args, settings, out))
}

fn query(args: &Args, settings: &Settings, out: &mut Output) -> Outcome {
    let form = args.addressing.form()?;
    let operation = match args.operation.to_ascii_lowercase().as_str() {
        "nodeinfo" | "ni" => Query::node_info,
        "nodedesc" | "nd" => Query::description,
        "portinfo" | "pi" => Query::port_info,
        "portinfoextended" | "pie" => Query::extended_port_info,
        "switchinfo" | "si" => Query::switch_info,
        "pkeytable" | "pkeys" => Query::partition_keys,
        "sl2vltable" | "sl2vl" => Query::sl_to_vl,
        "vlarbitration" | "vlarb" => Query::arbitration,
        "guidinfo" | "gi" => Query::guids,
        "mlnxextportinfo" | "mepi" => Query::mellanox_port_info,
        _ => {
            return Err(ToolError::stock(format_args!("operation '{}' not supported", args.operation)));
        }
    };
    let mut port = settings.open()?;
    let mut session = settings.session(&mut *port)?;
    let names = args.names.load(out);
    let mut parameters = args.parameters.iter().map(String::as_str);
    let target = if args.combined {
        let route = parameters.next().unwrap_or("0");
        combined(&args.address, route, session.local.lid)
            .or_fail(format_args!("can't resolve destination port {} {route}", args.address))?
    } else {
        form.resolve(&mut session, &args.address)?
    };
    out.set("target", dump::target(&target));
    let port = parameters.next().map_or(0, stock::leading) as u32;
    operation(&mut Query { args, session, names, target, port }, out)
}

fn combined(lid: &str, route: &str, own_lid: u16) -> Result<Target, String> {
    if own_lid == 0 {
        return Err("the local port has no LID for the answer to return to; use -D".into());
    }
    Ok(Target::directed(route)?.starting_at(unicast_lid(lid)?, own_lid))
}

/// Whether a port has PortInfoExtended (infiniband-diags/ibdiag_common.c `is_port_info_extended_supported`).
pub fn has_extended_port_info(session: &mut Session, target: &Target, port: u32) -> Outcome<bool> {
    let node: NodeInfo = session.get(target, 0).or_fail("node info query failed")?;
    let owner = if node.is_switch() { 0 } else { port };
    let info: PortInfo = session.get(target, owner).or_fail("port info query failed")?;
    Ok(info.capability_mask() & capability::CAPABILITY_MASK_2 != 0
        && info.capability_mask2() & capability2::PORT_INFO_EXTENDED != 0)
}

struct Query<'a> {
    args: &'a Args,
    session: Session<'a>,
    names: Names,
    target: Target,
    port: u32,
}

impl Query<'_> {
    fn check<T>(&self, answer: Answer<T>, failure: &str) -> Outcome<T> {
        answer.or_fail(format_args!("operation {}: {failure}", self.args.operation))
    }

    fn refuse(&self, failure: &str) -> Outcome {
        Err(ToolError::stock(format_args!("operation {}: {failure}", self.args.operation)))
    }

    fn get<A: Attribute>(&mut self, modifier: u32, failure: &str) -> Outcome<A> {
        let answer = self.session.get(&self.target, modifier);
        self.check(answer, failure)
    }

    fn node(&mut self) -> Outcome<NodeInfo> {
        self.get(0, "node info query failed")
    }

    /// The node, which must have the port that was asked for.
    fn node_with_port(&mut self, out: &mut Output) -> Outcome<NodeInfo> {
        let node = self.node()?;
        if self.port > node.port_count().into() {
            self.refuse("invalid port number")?;
        }
        out.set("port", self.port);
        Ok(node)
    }

    fn print(&self, title: &str, key: &str, attribute: &impl Layout, out: &mut Output) -> Outcome {
        write!(out, "# {title}: {}\n{}", self.target, dump::text_of(attribute));
        out.set(key, dump::json_of(attribute));
        Ok(())
    }

    fn port_heading(&self, title: &str, out: &mut Output) {
        writeln!(out, "# {title}: {} port {}", self.target, self.port);
        out.set("port", self.port);
    }

    fn node_info(&mut self, out: &mut Output) -> Outcome {
        let info = self.node()?;
        self.print("Node info", "node_info", &info, out)
    }

    fn switch_info(&mut self, out: &mut Output) -> Outcome {
        let info: SwitchInfo = self.get(0, "switch info query failed")?;
        self.print("Switch info", "switch_info", &info, out)
    }

    fn description(&mut self, out: &mut Output) -> Outcome {
        let guid = self.node()?.node_guid();
        let description: NodeDescription = self.get(0, "node desc query failed")?;
        let name = self.names.of(guid, &description);
        writeln!(out, "Node Description:{}{name}", ".".repeat(32usize.saturating_sub(name.len()).max(1)));
        out.set("name", name);
        out.set("description", fabric::text::from_field(&description.0));
        Ok(())
    }

    fn port_info(&mut self, out: &mut Output) -> Outcome {
        let extended = if self.args.extended { PortInfo::SM_SUPPORTS_EXTENDED_SPEEDS } else { 0 };
        let info = self.get(self.port | extended, "port info query failed")?;
        self.port_heading("Port info", out);
        write!(out, "{}", dump::port_info_text(&info, self.args.show_keys, ""));
        out.set("port_info", dump::port_info_json(&info, self.args.show_keys));
        Ok(())
    }

    fn extended_port_info(&mut self, out: &mut Output) -> Outcome {
        if !has_extended_port_info(&mut self.session, &self.target, self.port)? {
            return self.refuse("port info extended not supported");
        }
        let info: PortInfoExtended = self.get(self.port, "port info extended query failed")?;
        self.port_heading("Port info Extended", out);
        write!(out, "{}", dump::text_of(&info));
        out.set("port_info_extended", dump::json_of(&info));
        Ok(())
    }

    fn mellanox_port_info(&mut self, out: &mut Output) -> Outcome {
        let info: MellanoxPortInfo = self.get(self.port, "Mellanox ext port info query failed")?;
        self.port_heading("MLNX ext Port info", out);
        write!(out, "{}", dump::text_of(&info));
        out.set("mellanox_port_info", dump::json_of(&info));
        Ok(())
    }

    fn partition_keys(&mut self, out: &mut Output) -> Outcome {
        let capacity = match self.node_with_port(out)? {
            node if node.is_switch() && self.port != 0 => {
                self.get::<SwitchInfo>(0, "switch info failed")?.partition_enforcement_cap()
            }
            node => node.partition_cap(),
        };
        let blocks = (0..u32::from(capacity).div_ceil(32)).map(|block| self.port << 16 | block);
        let mut table = Table::new("p_keys", capacity.into(), 8, out);
        for block in self.session.get_each::<PKeyTable>(&self.target, blocks) {
            let block = self.check(block, "pkey table query failed")?;
            table.extend(block.iter().map(|key| (format!("{key:#06x}"), key.into())), out);
        }
        writeln!(out, "{capacity} pkeys capacity for this port");
        Ok(())
    }

    fn guids(&mut self, out: &mut Output) -> Outcome {
        let capacity = self.get::<PortInfo>(0, "port info failed")?.guid_cap();
        let mut table = Table::new("guids", capacity.into(), 2, out);
        for block in self.session.get_each::<GuidInfo>(&self.target, 0..u32::from(capacity).div_ceil(8)) {
            let block = self.check(block, "guid info query failed")?;
            table.extend(block.iter().map(|guid| (dump::guid(guid), dump::guid(guid).into())), out);
        }
        writeln!(out, "{capacity} guids capacity for this port");
        Ok(())
    }

    fn sl_to_vl(&mut self, out: &mut Output) -> Outcome {
        let node = self.node_with_port(out)?;
        let row = |cells: &mut dyn Iterator<Item = u8>| cells.map(|cell| format!("{cell:2}|")).collect::<String>();
        writeln!(out, "# SL2VL table: {}\n#                 SL: |{}", self.target, row(&mut (0..16)));
        let (last, exit) = if node.is_switch() { (u32::from(node.port_count()), self.port) } else { (0, 0) };
        let maps = self.session.get_each::<SlToVlTable>(&self.target, (0..=last).map(|entry| entry << 8 | exit));
        for (entry, map) in maps.into_iter().enumerate() {
            let map = self.check(map, "slvl query failed")?;
            writeln!(out, "ports: in {entry:2}, out {exit:2}: |{}", row(&mut map.iter()));
            out.push("sl_to_vl", || json!({"in": entry, "out": exit, "vls": map.iter().collect::<Vec<_>>()}));
        }
        Ok(())
    }

    fn arbitration(&mut self, out: &mut Output) -> Outcome {
        out.set("port", self.port);
        ["low", "high"].iter().for_each(|key| out.list(key));
        if self.port == 0
            && self.node()?.is_switch()
            && !self.get::<SwitchInfo>(0, "switch info query failed")?.enhanced_port_0()
        {
            self.port_heading("No VLArbitration tables (BSP0)", out);
            return Ok(());
        }
        let info: PortInfo = self.get(self.port, "port info query failed")?;
        let (low, high) = (info.vl_arbitration_low_cap(), info.vl_arbitration_high_cap());
        writeln!(out, "# VLArbitration tables: {} port {} LowCap {low} HighCap {high}", self.target, self.port);
        for (title, key, first_block, capacity) in [("Low", "low", 1, low), ("High", "high", 3, high)] {
            if capacity > 0 {
                write!(out, "# {title} priority VL Arbitration Table:");
            }
            for (block, done) in (first_block..).zip((0..capacity.min(64)).step_by(32)) {
                let table: VlArbitrationTable = self.get(block << 16 | self.port, "vl arb query failed")?;
                let entries = || table.iter().take((capacity - done).into()).map(u16::to_be_bytes);
                let vls: String = entries().map(|[vl, _]| format!("0x{:<2X}|", vl & 0xf)).collect();
                let weights: String = entries().map(|[_, weight]| format!("0x{weight:<2X}|")).collect();
                writeln!(out, "\nVL    : |{vls}\nWEIGHT: |{weights}");
                entries().for_each(|[vl, weight]| out.push(key, || json!({"vl": vl & 0xf, "weight": weight})));
            }
        }
        Ok(())
    }
}

/// Numbered rows of entries. The last row is printed whole, even past the table's capacity.
struct Table {
    key: &'static str,
    capacity: usize,
    row: usize,
    next: usize,
}

impl Table {
    fn new(key: &'static str, capacity: usize, row: usize, out: &mut Output) -> Self {
        out.list(key);
        Self { key, capacity, row, next: 0 }
    }

    fn extend(&mut self, entries: impl Iterator<Item = (String, serde_json::Value)>, out: &mut Output) {
        for (text, json) in entries.take(self.capacity.next_multiple_of(self.row) - self.next) {
            if self.next.is_multiple_of(self.row) {
                write!(out, "{:4}:", self.next);
            }
            self.next += 1;
            write!(out, " {text}{}", if self.next.is_multiple_of(self.row) { "\n" } else { "" });
            if self.next <= self.capacity {
                out.push(self.key, || json);
            }
        }
    }
}
