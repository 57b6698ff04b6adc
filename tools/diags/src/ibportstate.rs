//! `ibportstate`: showing and changing one port's state, rate and addresses.

use std::process::ExitCode;

use fabric::discovery::FDR10;
use fabric::query::{Session, Target};
use mad::attr::{MellanoxPortInfo, NodeInfo, PortInfo, capability};
use mad::number::stock;
use mad::{Layout, PortState, Show, Width, lid, physical_state};
use serde_json::json;

use super::options::{Addressing, Common, Settings, key_or_prompt};
use super::output::{OrFail, Outcome, Output, ToolError};
use super::{dump, stock_errors};

/// Show or change one port's state, rate and addresses
#[derive(clap::Args)]
#[command(after_help = "\
Operations:
  query (the default)  enable  disable  on  off  reset  down  arm  active
and any of these, each with a number:
  speed  espeed  fdr10  width  vls  mtu  lid  smlid  lmc  mkey  mkeylease  mkeyprot

Examples:
  ibportstate 3 1 reset              retrain port 1 of the node at LID 3
  ibportstate -D 0 1 lid 0x1234 arm  give the local port a LID and arm it")]
pub struct Args {
    /// A LID, a route (-D) or a port GUID (-G)
    address: String,
    /// The port's number
    #[arg(value_parser = stock::whole::<u8>)]
    port: u8,
    /// What to do
    operations: Vec<String>,
    /// Print the M_Key
    #[arg(short = 'K', long = "show_keys")]
    show_keys: bool,
    #[command(flatten)]
    addressing: Addressing,
    #[command(flatten)]
    common: Common,
}

const ACTIONS: [&str; 9] = ["query", "enable", "reset", "disable", "down", "arm", "active", "on", "off"];

/// A word that takes a number: how stock words a refusal, the numbers allowed, and where the number goes.
struct Setting(&'static str, &'static str, fn(u64) -> bool, fn(&mut PortInfo, u64));

const SETTINGS: [Setting; 12] = [
    Setting("speed", "speed value", |n| n <= 15, |port, n| port.set_speed_enabled(n as u8)),
    Setting("espeed", "extended speed value", |n| n <= 31, |port, n| port.set_speed_ext_enabled(n as u8)),
    Setting("fdr10", "fdr10 speed value", |n| n <= 1, |_, _| {}),
    Setting("width", "width value", |n| n <= 31 || n == 255, |port, n| port.set_width_enabled(n as u8)),
    Setting("vls", "vls value", |n| matches!(n, 1..=5), |port, n| port.set_operational_vls(n as u8)),
    Setting("mtu", "mtu value", |n| matches!(n, 1..=5), |port, n| port.set_neighbor_mtu(n as u8)),
    Setting("lid", "lid value", |n| matches!(n, 1..0xc000), |port, n| port.set_lid(n as u16)),
    Setting("smlid", "smlid value", |n| matches!(n, 1..0xc000), |port, n| port.set_sm_lid(n as u16)),
    Setting("lmc", "lmc value", |n| n <= 7, |port, n| port.set_lmc(n as u8)),
    Setting("mkey", "", |_| true, PortInfo::set_m_key),
    Setting("mkeylease", "mkey lease time", |n| n <= 0xffff, |port, n| port.set_m_key_lease_period(n as u16)),
    Setting("mkeyprot", "mkey protection bit setting", |n| n <= 3, |port, n| port.set_m_key_protect_bits(n as u8)),
];

struct Change<'a> {
    action: &'a str,
    values: Vec<(&'static Setting, u64)>,
}

impl<'a> Change<'a> {
    fn parse(words: &'a [String]) -> Outcome<Self> {
        let (mut action, mut values) = (None, Vec::new());
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            if ACTIONS.contains(&word) {
                if action.replace(word).is_some() {
                    return Err(ToolError::stock(format_args!(
                        "{word} only one of: query, enable, disable, reset, down, arm, active, can be specified"
                    )));
                }
                continue;
            }
            let setting = SETTINGS.iter().find(|setting| setting.0 == word);
            let setting = setting.ok_or_else(|| ToolError::stock(format_args!("invalid operation: {word}")))?;
            let missing = || ToolError::stock(format_args!("{word} requires an additional parameter"));
            values.push((setting, setting.parse(words.next().ok_or_else(missing)?)?));
        }
        Ok(Self { action: action.unwrap_or("query"), values })
    }

    fn is_query(&self) -> bool {
        self.action == "query" && self.values.is_empty()
    }

    /// What to send so that only the named fields change.
    fn applied_to(&self, before: PortInfo) -> PortInfo {
        // An agent refuses a Set without valid LIDs, so stock makes one up for a port that has none.
        let valid = |lid| if matches!(lid, 0 | lid::PERMISSIVE) { 0x1234 } else { lid };
        let mut port = before.with_lid(valid(before.lid())).with_sm_lid(valid(before.sm_lid()));
        port = port.with_speed_enabled(0).with_speed_ext_enabled(0).with_width_enabled(0);
        port.set_physical_state(match self.action {
            "on" | "enable" | "reset" => physical_state::POLLING,
            "off" | "disable" => physical_state::DISABLED,
            _ => 0,
        });
        port.set_port_state(match self.action {
            "down" => PortState::Down as u8,
            "arm" => PortState::Armed as u8,
            "active" => PortState::Active as u8,
            _ => 0,
        });
        self.values.iter().for_each(|(Setting(.., store), value)| store(&mut port, *value));
        port
    }
}

impl Setting {
    fn parse(&self, text: &str) -> Outcome<u64> {
        let Self(word, what, allowed, _) = self;
        if *word == "mkey" {
            return key_or_prompt(text, "New M_Key: ").or_fail("Bad new M_Key\n");
        }
        match stock::whole(text).or_fail(format_args!("invalid {what} {text}"))? {
            value if allowed(value) => Ok(value),
            value if word.ends_with("lid") => Err(ToolError::stock(format_args!("invalid {what} {value:#x}"))),
            value => Err(ToolError::stock(format_args!("invalid {what} {value}"))),
        }
    }
}

/// One port, as read.
struct Port {
    target: Target,
    number: u8,
    /// Whether it is an external port of a switch, which has no key or LID of its own.
    on_switch: bool,
    has_extended_speeds: bool,
    info: PortInfo,
    mellanox: Option<MellanoxPortInfo>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("ibportstate", |settings, out| {
        let form = args.addressing.form()?;
        let mut port = settings.open()?;
        let mut session = settings.session(&mut *port)?;
        let target = form.resolve(&mut session, &args.address)?;
        let change = Change::parse(&args.operations)?;
        Operator { session, settings, show_keys: args.show_keys, out }.operate(target, args.port, &change)
    })
}

struct Operator<'a> {
    session: Session<'a>,
    settings: &'a Settings,
    show_keys: bool,
    out: &'a mut Output,
}

impl Operator<'_> {
    fn operate(&mut self, target: Target, number: u8, change: &Change) -> Outcome {
        let node = self.node(&target)?;
        let sets_key = change.values.iter().any(|(setting, _)| setting.0.starts_with("mkey"));
        if sets_key && node.is_switch() && number != 0 {
            return Err(ToolError::stock("Can't set M_Key fields on switch port != 0"));
        }
        let initial = if change.is_query() { "" } else { "Initial " };
        writeln!(self.out, "{initial}{} PortInfo:", if node.is_switch() { "Switch" } else { "CA/RT" });
        let port = self.read(target, &node, number, "port")?;
        if !change.is_query() {
            self.change(port, change)
        } else if port.on_switch && port.info.state() == PortState::Active {
            self.compare_with_peer(&port)
        } else {
            Ok(())
        }
    }

    fn node(&mut self, target: &Target) -> Outcome<NodeInfo> {
        self.session.get(target, 0).or_fail("smp query nodeinfo failed")
    }

    /// Reads a port and prints it, in JSON under `key`.
    fn read(&mut self, target: Target, node: &NodeInfo, number: u8, key: &str) -> Outcome<Port> {
        let owner = node.is_switch().then(|| self.session.get::<PortInfo>(&target, 0));
        let owner = owner.transpose().or_fail("smp query port 0 portinfo failed")?;
        let info: PortInfo = self.session.get(&target, number.into()).or_fail("smp query portinfo failed")?;
        let has_extended_speeds = owner.unwrap_or(info).capability_mask() & capability::EXTENDED_SPEEDS != 0;
        let on_switch = node.is_switch() && number != 0;
        let mut port = Port { target, number, on_switch, has_extended_speeds, info, mellanox: None };
        self.print(&port);
        if self.settings.mellanox_port_info && node.has_mellanox_port_info() {
            port.mellanox = Some(self.session.get(&target, number.into()).or_fail("smp query ext portinfo failed")?);
            self.print_mellanox(&port);
        }
        self.describe(key, &port);
        Ok(port)
    }

    fn print(&mut self, port: &Port) {
        let mut names = vec!["port_state", "physical_state", "lid", "sm_lid", "lmc"];
        names.extend(["width_supported", "width_enabled", "width_active"]);
        names.extend(["speed_supported", "speed_enabled", "speed_active"]);
        if port.has_extended_speeds {
            names.extend(["speed_ext_supported", "speed_ext_enabled", "speed_ext_active"]);
        }
        if !port.on_switch {
            names.extend(["m_key", "m_key_lease_period", "m_key_protect_bits"]);
        }
        writeln!(self.out, "# Port info: {} port {}", port.target, port.number);
        for field in names.iter().filter_map(|name| PortInfo::FIELDS.iter().find(|field| field.name == *name)) {
            write!(self.out, "{}", dump::port_info_line(field, &port.info, self.show_keys));
        }
    }

    fn print_mellanox(&mut self, port: &Port) {
        let fields = dump::text_of(&port.mellanox.unwrap_or_default());
        write!(self.out, "# MLNX ext Port info: {} port {}\n{fields}", port.target, port.number);
    }

    fn describe(&mut self, key: &str, port: &Port) {
        let json = json!({
            "target": dump::target(&port.target),
            "number": port.number,
            "port_info": dump::port_info_json(&port.info, self.show_keys),
            "mellanox_port_info": port.mellanox.as_ref().map(dump::json_of),
        });
        self.out.set(key, json);
    }

    fn change(&mut self, mut port: Port, change: &Change) -> Outcome {
        match change.action {
            "on" if port.info.physical_state() != physical_state::DISABLED => {
                writeln!(self.out, "Port is already in enable state");
                return Ok(());
            }
            "off" | "disable" => writeln!(self.out, "Disable may be irreversible"),
            _ => {}
        }
        if let Some((_, enabled)) = change.values.iter().rfind(|(setting, _)| setting.0 == "fdr10") {
            let wanted = port.mellanox.unwrap_or_default().with_state_change_enable(FDR10);
            let set = self.session.set(&port.target, port.number.into(), &wanted.with_speed_enabled(*enabled as u8));
            port.mellanox = Some(set.or_fail("smp set MLNX ext portinfo failed")?);
            writeln!(self.out, "\nAfter MLNXExtendedPortInfo set:");
            self.print_mellanox(&port);
        }
        let extended = if port.has_extended_speeds { PortInfo::SM_SUPPORTS_EXTENDED_SPEEDS } else { 0 };
        let set = self.session.set(&port.target, u32::from(port.number) | extended, &change.applied_to(port.info));
        port.info = set.or_fail("smp set portinfo failed")?;
        writeln!(self.out, "\nAfter PortInfo set:");
        self.print(&port);
        self.describe("after", &port);
        Ok(())
    }

    fn compare_with_peer(&mut self, port: &Port) -> Outcome {
        let beyond = port.target.then(port.number, self.session.local.lid);
        let beyond = beyond.ok_or_else(|| ToolError::stock("Too many hops"))?;
        let node = self.node(&beyond)?;
        writeln!(self.out, "Peer PortInfo:");
        let peer = self.read(beyond, &node, node.local_port(), "peer")?;

        let (ours, theirs) = (&port.info, &peer.info);
        let both = |field: fn(&PortInfo) -> u8| field(ours) & field(theirs);
        let highest = |mask: u8| mask.checked_ilog2().map(|bit| 1 << bit);
        let widths = both(PortInfo::width_enabled) & both(PortInfo::width_supported);
        let widest = Width::ALL.map(Width::code).into_iter().rfind(|width| widths & width != 0);
        let extended = port.has_extended_speeds && peer.has_extended_speeds;
        let extended_speeds = both(PortInfo::speed_ext_enabled) & both(PortInfo::speed_ext_supported);
        let speeds = both(PortInfo::speed_enabled) & both(PortInfo::speed_supported);
        let speed = match highest(extended_speeds).filter(|_| extended) {
            best @ Some(_) => (best, ours.speed_ext_active(), Show::ExtendedSpeed),
            None => (highest(speeds), ours.speed_active(), Show::Speed),
        };
        for (best, active, show) in [(widest, ours.width_active(), Show::Width), speed] {
            if let Some(best) = best.filter(|best| *best != active) {
                let (function, what) = match show {
                    Show::Width => ("validate_width", "width"),
                    Show::Speed => ("validate_speed", "speed"),
                    _ => ("validate_extended_speed", "extended speed"),
                };
                let words = dump::words(show, best);
                let stock = format!("Peer ports operating at active {what} {active} rather than {best} ({words})");
                self.out.flush();
                stock_errors::ibwarn(function, stock.replace('X', "x"));
                let active = dump::words(show, active);
                self.out.note(format_args!("the link runs at {active}, although both ends enable {words}"));
            }
        }
        if let Some((ours, theirs)) = port.mellanox.zip(peer.mellanox).filter(|_| !extended)
            && ours.speed_enabled() & theirs.speed_enabled() & !ours.speed_active() & FDR10 != 0
        {
            self.out.flush();
            let active = port.info.speed_active();
            stock_errors::ibwarn(
                "main",
                format_args!("Peer ports operating at active speed {active} rather than FDR10"),
            );
            self.out.note("the link does not run at FDR10, although both ends enable it");
        }
        Ok(())
    }
}
