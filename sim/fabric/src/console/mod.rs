//! The console's commands that act on the fabric: ibsim's (ibsim/sim_cmd.c), and ours for faults.

mod dump;
mod edit;
mod faults;
mod hardware;
mod words;

use fabric::text;

use crate::Simulator;
use crate::network::Network;
use words::Words;

/// Why a command was not carried out. It has changed nothing.
#[derive(Debug, thiserror::Error)]
#[error("{}", text::printable(.0))]
pub struct CommandError(String);

/// What a command prints.
type Outcome = Result<String, CommandError>;

/// One console command.
pub struct Command {
    pub name: &'static str,
    pub arguments: &'static str,
    pub summary: &'static str,
    /// `None` for the commands that concern the console itself, and so belong to the program that has one.
    action: Option<fn(&mut Network, &mut Words) -> Outcome>,
}

macro_rules! commands {
    ($($name:literal $arguments:literal $summary:literal $action:expr;)*) => {
        &[$(Command { name: $name, arguments: $arguments, summary: $summary, action: $action }),*]
    };
}

impl Command {
    /// ibsim's come first and in its order, so that an abbreviation means what it does there.
    pub const ALL: &[Self] = commands! {
        "Dump" r#"["node"]"# "show nodes, ports and tables" Some(dump::dump);
        "Route" "FROM-LID TO-LID" "follow the forwarding tables" Some(dump::route);
        "Link" r#""node"[port] "node"[port]"# "plug a cable in" Some(edit::link);
        "Unlink" r#""node"[[port]]"# "pull one cable, or all of a node's" Some(edit::unlink);
        "Clear" r#""node"[[port]]"# "unlink, and reset the ports" Some(edit::clear);
        "Guid" r#""node"[[port]] GUID|"node""# "set a GUID, or copy another node's" Some(edit::guid);
        "Error" r#""node"[[port]] PERCENT [ATTRIBUTE]"# "lose arriving packets" Some(faults::error);
        "Baselid" r#""node"[port] LID [LMC]"# "change a port's LID" Some(edit::base_lid);
        "Start" "" "nothing: the fabric always runs" Some(|_, _| Ok(String::new()));
        "Verbose" "[LEVEL]" "show or set how much is logged" None;
        "Wait" "SECONDS" "pause the console" None;
        "Attached" "" "list the attached programs" None;
        "X" "CLIENT" "disconnect an ibsim client" None;
        "Help" "" "list the commands" None;
        "Quit" "" "stop the simulator" None;
        "ReLink" r#""node"[[port]]"# "plug pulled cables back in" Some(edit::relink);
        "PerformanceSet" r#""node"[port] ATTRIBUTE.FIELD=VALUE"# "set a counter" Some(edit::set_counter);
        "Loss" "PERCENT" "lose packets at every switch" Some(faults::loss);
        "Delay" r#"["node"[[port]]] MS [JITTER-MS]"# "delay arriving packets; by default at every switch" Some(faults::delay);
        "Silent" r#""node" [on|off]"# "make a node answer nothing" Some(faults::silent);
        "Degrade" r#""node"[port] RATE|off"# "limit a cable to a rate, such as 1xSDR" Some(faults::degrade);
        "Flap" r#""node"[port] PERIOD-MS [COUNT]|off"# "take a link down and up" Some(faults::flap);
        "Noise" r#""node"[port] PER-SECOND"# "count symbol errors" Some(faults::noise);
        "Trap" r#""node"[[port]] NUMBER"# "send a trap to the subnet manager" Some(faults::trap);
        "Reboot" r#""node""# "lose LIDs, tables and counters, and retrain" Some(faults::reboot);
        "Describe" r#""node" "text""# "change a node's description" Some(edit::describe);
        "Limit" r#""node"[[port]] vls COUNT|mtu BYTES"# "change what ports can do" Some(edit::limit);
        "Duplicate" "PERCENT" "deliver packets twice, drawn at every switch" Some(faults::duplicate);
        "Queue" r#"["node"] DEPTH SERVICE-MS [TRANSIT-MS]|off"# "make SMPs queue and overflow; by default at every switch" Some(faults::queue);
        "Traffic" r#""node"[port] GBIT-PER-SECOND [WAITS-PER-SECOND]"# "count data sent, and ticks spent waiting" Some(faults::traffic);
        "Cable" r#""node"[port] vendor|part|serial "text"|length METERS|temperature CELSIUS|rx DBM|tx DBM|copper|optical|none ..."# "set what a cable reports" Some(hardware::module);
        "Temperature" r#""node" CELSIUS"# "set a chip's temperature" Some(hardware::temperature);
        "Fan" r#""node" FAN RPM"# "set the speed of a switch's fan" Some(hardware::fan);
        "Firmware" r#""node" VERSION|none"# "set a firmware version, or take Mellanox's attributes away" Some(hardware::firmware);
    };

    /// The command that a line starts with, in any case and abbreviated or not, and the rest of the line.
    pub fn of_line(line: &str) -> Option<(&'static Self, &str)> {
        let line = line.trim();
        let (word, rest) = line.split_at(line.find(|c: char| c.is_whitespace() || c == '"').unwrap_or(line.len()));
        let word = if word == "?" { "Help" } else { word };
        let starts_so =
            |command: &&Self| command.name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        Some((Self::ALL.iter().find(starts_so).filter(|_| !word.is_empty())?, rest.trim()))
    }

    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().into()
    }
}

impl Simulator {
    /// Carries out a console command, such as `Unlink "leaf-1"[3]`, and returns what it prints.
    pub fn command(&self, line: &str) -> Result<String, CommandError> {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            return Ok(String::new());
        }
        let unknown = || CommandError(format!("command '{line}' unknown - skipped; Help lists the commands"));
        let (command, rest) = Command::of_line(line).ok_or_else(unknown)?;
        let action =
            command.action.ok_or_else(|| CommandError(format!("{} works only on the console", command.name)))?;
        action(&mut self.lock(), &mut Words::new(rest, command.usage()))
    }

    /// A line for each port that programs are attached to.
    pub fn attachments(&self) -> Vec<String> {
        let network = self.lock();
        let line = |(port, _, is_sm): (fabric::PortId, usize, bool)| {
            let (name, lid) = (network.topology.port_name(port), network[port].info.lid());
            format!("{name}, lid {lid}{}", if is_sm { " SM" } else { "" })
        };
        network.listeners.summary().into_iter().map(line).collect()
    }
}
