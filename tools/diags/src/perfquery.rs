//! `perfquery`: the counters of one node's ports.

use std::process::ExitCode;

use fabric::counters::{self, Capabilities};
use fabric::query::{Session, Target, payload};
use mad::attr::{ClassPortInfo, NodeInfo, PortInfoExtended, SwitchInfo};
use mad::number::stock;
use mad::perf::groups::{self, CounterGroup};
use mad::perf::{ALL_PORTS, PortCounters, PortCountersExtended, capability};
use mad::{Attribute, Field, Layout, Packet};

use super::dump;
use super::options::{Common, Routed, Settings};
use super::output::{OrFail, Outcome, Output, ToolError};
use super::smpquery::has_extended_port_info;

macro_rules! group_flags {
    ($($(#[$meta:meta])* $flag:ident => $group:ident,)*) => {
        #[derive(clap::Args)]
        #[command(next_help_heading = "Other counters")]
        struct GroupFlags {
            $($(#[$meta])* #[arg(long = stringify!($flag))] $flag: bool,)*
        }

        impl GroupFlags {
            /// Of several, stock takes the first in this order.
            fn chosen(&self) -> Option<CounterGroup> {
                [$((self.$flag, groups::$group)),*].into_iter().find_map(|(set, group)| set.then_some(group))
            }
        }
    };
}

group_flags! {
    /// Data sent on each SL
    #[arg(short = 'X')]
    xmtsl => SL_TRANSMIT_DATA,
    /// Data received on each SL
    #[arg(short = 'S')]
    rcvsl => SL_RECEIVE_DATA,
    /// Discards by cause
    #[arg(short = 'D')]
    xmtdisc => TRANSMIT_DISCARD_DETAILS,
    /// Receive errors by cause
    #[arg(short = 'E')]
    rcverr => RECEIVE_ERROR_DETAILS,
    /// Block errors and corrections at FDR and above
    #[arg(short = 'T')]
    extended_speeds => EXTENDED_SPEEDS,
    /// Packets and data received with the sampled opcode
    oprcvcounters => OPCODE_RECEIVE,
    /// Flow-control packets
    flowctlcounters => FLOW_CONTROL,
    /// Packets with the sampled opcode on each VL
    vloppackets => VL_OPCODE_PACKETS,
    /// Data with the sampled opcode on each VL
    vlopdata => VL_OPCODE_DATA,
    /// Flow-control update errors on each VL
    vlxmitflowctlerrors => VL_FLOW_CONTROL_ERRORS,
    /// Ticks spent waiting to send on each VL
    vlxmitcounters => VL_TRANSMIT_WAIT,
    /// Discards for congestion on each VL
    swportvlcong => VL_CONGESTION,
    /// Congestion notices received
    rcvcc => RECEIVE_CONGESTION,
    /// Forward congestion notices on each SL
    slrcvfecn => SL_RECEIVE_FECN,
    /// Backward congestion notices on each SL
    slrcvbecn => SL_RECEIVE_BECN,
    /// Time spent congested
    xmitcc => TRANSMIT_CONGESTION,
    /// Time spent congested on each VL
    vlxmittimecc => VL_TRANSMIT_CONGESTION,
    /// The settings of sampling
    #[arg(short = 'c')]
    smplctl => SAMPLES_CONTROL,
}

/// Read or clear the counters of one node's ports
#[derive(clap::Args)]
pub struct Args {
    /// A LID or a port GUID (-G) [default: the local port]
    address: Option<String>,
    /// One port, a list such as 1,4,8 or a range such as 1-10
    ports: Option<String>,
    /// The counters to clear, as CounterSelect has them
    #[arg(value_parser = stock::whole::<u64>)]
    reset_mask: Option<u64>,
    /// Read the 64-bit counters
    #[arg(short = 'x', long)]
    extended: bool,
    /// Show the sum over the ports
    #[arg(short, long = "all_ports")]
    all: bool,
    /// Show each of the ports
    #[arg(short, long = "loop_ports")]
    loop_ports: bool,
    /// Clear the counters after reading them
    #[arg(short, long = "reset_after_read")]
    reset: bool,
    /// Clear the counters without reading them
    #[arg(short = 'R', long = "Reset_only")]
    reset_only: bool,
    #[command(flatten)]
    routed: Routed,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    groups: GroupFlags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("perfquery", |settings, out| report(&args, settings, out))
}

fn port_list(text: &str) -> Outcome<Vec<u8>> {
    let port = |text| stock::whole::<u8>(text).map_err(|cause| ToolError::usage(format_args!("port {cause}")));
    match text.split_once('-').filter(|_| !text.contains(',')) {
        None => text.trim_end_matches(',').split(',').map(port).collect(),
        Some((first, last)) if port(first)? < port(last)? => Ok((port(first)?..=port(last)?).collect()),
        Some(_) => Err(ToolError::stock("max port must be greater than min port in range")),
    }
}

fn report(args: &Args, settings: &Settings, out: &mut Output) -> Outcome {
    let form = args.routed.form()?;
    let unnamed = vec![if args.all { ALL_PORTS } else { 0 }];
    let mut ports = args.ports.as_deref().map_or(Ok(unnamed), port_list)?;
    let mut port = settings.open()?;
    let mut session = settings.session(&mut *port)?;
    let target = match &args.address {
        Some(address) => form.resolve(&mut session, address)?,
        None => {
            ports = vec![session.local.number];
            let mut local = Target::at(session.local.lid);
            local.sl = session.local.sm_sl;
            local
        }
    };
    let class = session.ask(counters::read(&target, ClassPortInfo::ID, ports[0]));
    let capabilities = Capabilities(payload(&class).or_fail("classportinfo query")?);
    let every_port = ports[0] == ALL_PORTS;
    let cannot_sum = every_port && !capabilities.has(capability::ALL_PORT_SELECT);
    if cannot_sum && !args.all {
        return Err(ToolError::stock("AllPortSelect not supported"));
    }

    out.set("target", dump::target(&target));
    out.list("ports");
    let mut query = Query { args, session, target, capabilities };
    if let Some(group) = args.groups.chosen() {
        return query.group(group, ports[0], out);
    }
    let summed = args.all && !args.loop_ports && (cannot_sum || ports.len() > 1);
    if cannot_sum || args.loop_ports && (args.all || every_port) {
        ports = query.ports_of_node()?;
    }
    if !args.reset_only {
        query.show(&ports, summed, out)?;
    }
    if args.reset || args.reset_only {
        query.clear(&ports)?;
    }
    Ok(())
}

struct Query<'a> {
    args: &'a Args,
    session: Session<'a>,
    target: Target,
    capabilities: Capabilities,
}

impl Query<'_> {
    fn ports_of_node(&mut self) -> Outcome<Vec<u8>> {
        let node: NodeInfo = self.session.get(&self.target, 0).or_fail("smp query nodeinfo failed")?;
        if node.port_count() == 0 {
            return Err(ToolError::stock("smp query nodeinfo: num ports invalid"));
        }
        let switch = node.is_switch().then(|| self.session.get::<SwitchInfo>(&self.target, 0));
        let switch = switch.transpose().or_fail("smp query nodeinfo failed")?;
        let first = if switch.is_some_and(|switch| switch.enhanced_port_0()) { 0 } else { 1 };
        Ok((first..=node.port_count()).collect())
    }

    fn show(&mut self, ports: &[u8], summed: bool, out: &mut Output) -> Outcome {
        let (mask, mask2) = (self.capabilities.0.capability_mask(), self.capabilities.0.capability_mask2());
        let (attribute, fields, failure, title, masks): (_, Vec<_>, _, _, _) = if self.args.extended {
            if !self.capabilities.has_extended() {
                out.warn("the node does not claim to have extended counters");
            }
            let masks = format!(" (CapMask: 0x{mask:02X} CapMask2: 0x{mask2:07X})");
            let fields = self.capabilities.extended_fields().collect();
            (PortCountersExtended::ID, fields, "perfextquery", "Port extended counters", masks)
        } else {
            let masks = format!(" (CapMask: 0x{mask:02X})");
            (PortCounters::ID, PortCounters::FIELDS.iter().collect(), "perfquery", "Port counters", masks)
        };

        let answers = self.session.ask_all(ports.iter().map(|port| counters::read(&self.target, attribute, *port)));
        let mut sum = None;
        for (port, answer) in ports.iter().zip(answers) {
            let mut answer = answer.or_fail(failure)?;
            if !self.args.extended {
                answer = answer.with_payload(&self.capabilities.trusted(answer.payload()));
            }
            if summed {
                sum = Some(sum.map_or(answer, |sum| counters::add(answer, &sum, &fields)));
            } else {
                self.print(title, *port, &masks, &fields, &answer, out);
            }
        }
        if let Some(sum) = sum {
            let sum = sum.with_payload(&sum.payload::<PortCounters>().with_port_select(ALL_PORTS));
            self.print(title, ALL_PORTS, &masks, &fields, &sum, out);
        }
        Ok(())
    }

    fn print(&self, title: &str, port: u8, masks: &str, fields: &[&Field], answer: &Packet, out: &mut Output) {
        let fields = || fields.iter().copied();
        write!(out, "# {title}: {} port {port}{masks}\n{}", self.target, dump::text(fields(), answer.data()));
        out.push("ports", || serde_json::json!({"number": port, "counters": dump::json(fields(), answer.data())}));
    }

    /// Stock takes a mask of zero to mean every counter.
    fn given_mask(&self) -> Option<u64> {
        self.args.reset_mask.map(|mask| if mask == 0 { u64::MAX } else { mask })
    }

    fn clear(&mut self, ports: &[u8]) -> Outcome {
        let if_kept = |capability, bit: u32| u32::from(self.capabilities.has(capability)) << bit;
        let optional = |first| if_kept(capability::TRANSMIT_WAIT, first) | if_kept(capability::QP1_DROPPED, first + 1);
        let requests = ports.iter().map(|port| {
            if self.args.extended {
                const ERROR_COUNTERS: u32 = 0xfff << 16;
                let mask = self.args.reset_mask.unwrap_or(0xffff) as u32 | ERROR_COUNTERS | optional(28);
                counters::clear_extended(&self.target, *port, mask)
            } else {
                let mask = self.given_mask().map_or(0xffff | optional(16), |mask| mask as u32);
                counters::clear_basic(&self.target, *port, mask)
            }
        });
        let requests: Vec<_> = requests.collect();
        let failure = if self.args.extended { "perf ext reset" } else { "perf reset" };
        self.session.ask_all(requests).into_iter().try_for_each(|answer| answer.or_fail(failure).map(drop))
    }

    fn group(&mut self, group: CounterGroup, port: u8, out: &mut Output) -> Outcome {
        let has_counters = group.counter_select().is_some();
        if !(self.args.reset_only && has_counters) {
            let rs_fec = group.id == groups::EXTENDED_SPEEDS.id && self.uses_rs_fec(port)?;
            let group = if rs_fec { groups::EXTENDED_SPEEDS_RS_FEC } else { group };
            let (title, failure) = match has_counters {
                true => (format!("{} counters", group.name), format!("cannot query {}", group.name)),
                false => (group.name.into(), "sampctlquery".into()),
            };
            let answer = self.session.ask(counters::read(&self.target, group.id, port)).or_fail(failure)?;
            self.print(&title, port, "", &group.fields().collect::<Vec<_>>(), &answer, out);
        }
        if (self.args.reset || self.args.reset_only) && has_counters {
            let request = counters::clear_group(&self.target, &group, port, self.given_mask().unwrap_or(u64::MAX));
            self.session.ask(request).or_fail(format_args!("cannot reset {}", group.name))?;
        }
        Ok(())
    }

    /// Codes: rdma-core libibmad/iba_types.h `IB_PORT_EXT_*`.
    fn uses_rs_fec(&mut self, port: u8) -> Outcome<bool> {
        const REPORTS_FEC_MODE: u32 = 1;
        const RS_FEC_MODES: [u16; 2] = [2, 4];
        if !self.capabilities.has(capability::RS_FEC_COUNTERS)
            || !has_extended_port_info(&mut self.session, &self.target, port.into())?
        {
            return Ok(false);
        }
        let info: PortInfoExtended =
            self.session.get(&self.target, port.into()).or_fail("smp query portinfo extended failed")?;
        Ok(info.capability_mask() & REPORTS_FEC_MODE != 0 && RS_FEC_MODES.contains(&info.fec_mode_active()))
    }
}
