//! Bringing a discovered subnet to the wanted state, in steps that each end before the next begins.
//!
//! A step compares what is wanted with what is known and sends only the difference.

mod answers;
mod check;
mod multicast;
mod p_keys;
mod rehearsal;
mod steps;
mod task;
mod unicast;

use std::collections::BTreeMap;

use fabric::PortId;
use mad::attr::{LinearForwardingTable, MulticastForwardingTable, PortInfo};
use mad::{Attribute, Pace, Packet, Patience, Queue, Time, method};
pub(crate) use p_keys::NewPorts;
pub(crate) use rehearsal::Rehearsal;
use rustc_hash::{FxHashMap, FxHashSet};
use task::Task;

use crate::job::Routed;
use crate::late_sets::LateSets;
use crate::order::Forecast;
use crate::policy::Policy;
use crate::port_settings::PortSettings;
use crate::sa::Sa;
use crate::subnet::Subnet;

/// One unanswered write may be loss. After this many sweeps with one, the node is taken to have no QoS tables.
const MOST_QOS_SILENCES: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    ReadUnicast,
    /// Takes links out of service whose lanes or MTU must change.
    RestartLinks,
    AwaitRestartedLinks,
    ReadPKeys,
    WritePKeys,
    /// Tables go first where lanes are removed, so that none points to a missing lane.
    QosWhereVlsAreLost,
    /// Port 0 goes before the other ports, because it changes the M_Key for all of them.
    ConfigureSwitches,
    ConfigurePorts,
    QosElsewhere,
    BlankLoops,
    Arm,
    /// Plans the multicast writes, and clears old branches now if a link or a table's top is about to give them effect.
    RemoveDormantBranches,
    /// Links between switches open before any route uses them.
    ActivateSwitchLinks,
    Switches,
    Unicast,
    RemoveBranches,
    AddBranches,
    /// Hosts come last: they start to send, and to ask the SA, at once.
    ActivateHostLinks,
    Reregister,
    /// Asks whether a link has changed meanwhile. A trap from a switch without routes has gone nowhere.
    AskForChanges,
    /// In a dry run, in place of all that writes.
    NoteChanges,
}

/// What a [`Program`] needs from its owner before it can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// The installed tables are known, so routing can start. Nothing has been written yet.
    Routing,
    /// Call [`Program::give_routes`].
    Routes,
    /// Let the SA see the subnet, so that it can make multicast tables and answer new hosts.
    Publication,
    /// The program has ended.
    Nothing,
}

#[derive(Clone, Copy)]
enum Stage {
    Do(Step),
    Ask(Need),
}

const WHOLE: &[Stage] = &[
    Stage::Do(Step::ReadUnicast),
    Stage::Ask(Need::Routing),
    Stage::Do(Step::RestartLinks),
    Stage::Do(Step::AwaitRestartedLinks),
    Stage::Do(Step::ReadPKeys),
    Stage::Do(Step::WritePKeys),
    Stage::Do(Step::QosWhereVlsAreLost),
    Stage::Do(Step::ConfigureSwitches),
    Stage::Do(Step::ConfigurePorts),
    Stage::Do(Step::QosElsewhere),
    Stage::Ask(Need::Routes),
    Stage::Do(Step::BlankLoops),
    Stage::Do(Step::Arm),
    Stage::Ask(Need::Publication),
    Stage::Do(Step::RemoveDormantBranches),
    Stage::Do(Step::ActivateSwitchLinks),
    Stage::Do(Step::Switches),
    Stage::Do(Step::Unicast),
    Stage::Do(Step::RemoveBranches),
    Stage::Do(Step::AddBranches),
    Stage::Do(Step::ActivateHostLinks),
    Stage::Do(Step::Reregister),
    Stage::Do(Step::AskForChanges),
];

const MULTICAST_ONLY: &[Stage] = &[
    Stage::Do(Step::RemoveDormantBranches),
    Stage::Do(Step::Switches),
    Stage::Do(Step::RemoveBranches),
    Stage::Do(Step::AddBranches),
];

const READING_REHEARSAL: &[Stage] = &[
    Stage::Do(Step::ReadUnicast),
    Stage::Do(Step::ReadPKeys),
    Stage::Ask(Need::Routing),
    Stage::Do(Step::NoteChanges),
    Stage::Ask(Need::Routes),
];

/// What a program works on.
pub(crate) struct Context<'a> {
    pub subnet: &'a mut Subnet,
    pub policy: &'a Policy,
    pub sa: &'a mut Sa,
    pub late_sets: &'a mut LateSets,
}

impl Context<'_> {
    /// The ports that may need programming.
    fn ports(&self) -> impl Iterator<Item = (PortId, PortSettings<'_>)> {
        self.subnet
            .ports_to_check()
            .filter_map(|id| Some((id, PortSettings::new(self.subnet, &self.policy.config, id)?)))
    }
}

/// What one step leaves for a later one.
#[derive(Default)]
struct Plan {
    p_keys_read: FxHashMap<PortId, Vec<u16>>,
    /// Ports that must not carry traffic, because their address or partitions are not in place.
    unfit: FxHashSet<PortId>,
    /// Ports with a failed write. Our copy of their tables is dropped only when the step ends, since its other SMPs are
    /// built from that copy.
    doubtful_p_keys: Vec<PortId>,
    doubtful_qos: Vec<PortId>,
    restarted: Vec<PortId>,
    reregister: Vec<PortId>,
    new_ports: NewPorts,
    /// The switches that have got their first routes.
    new_switches: Vec<fabric::NodeId>,
    has_met_a_change: bool,
    forecast: Forecast,
    unicast: unicast::Writes,
    multicast: multicast::Writes,
}

pub(crate) struct Program {
    stages: &'static [Stage],
    queue: Queue<Task>,
    plan: Plan,
    /// The first failure on each port.
    failures: BTreeMap<PortId, String>,
    /// Nodes that have stopped answering. Each SMP to one would cost seconds.
    silent: FxHashSet<fabric::NodeId>,
    /// Nodes that have refused a default QoS table.
    without_qos: FxHashSet<fabric::NodeId>,
    /// Nodes that have taken a QoS table after a sweep in which they did not answer.
    with_qos_again: FxHashSet<fabric::NodeId>,
    /// The queue waits until then for late copies of earlier writes to forwarding tables.
    held_until: Option<Time>,
}

impl Program {
    /// Programs everything. The ports in `reregister` are told to register with the SA again.
    pub fn whole(subnet: &Subnet, reregister: Vec<PortId>, new_ports: NewPorts, pace: Pace, channel: u8) -> Self {
        let mut program = Self { stages: WHOLE, ..Self::multicast(pace, channel) };
        let topology = subnet.topology();
        program.plan.unfit.extend(topology.end_ports().filter(|&port| topology[port].lid == 0));
        (program.plan.reregister, program.plan.new_ports) = (reregister, new_ports);
        program
    }

    /// Turns a whole program into a dry run.
    pub fn rehearse(&mut self, rehearsal: Rehearsal) {
        self.stages = if rehearsal == Rehearsal::Reading { READING_REHEARSAL } else { &READING_REHEARSAL[2..] };
    }

    pub fn take_forecast(&mut self) -> Forecast {
        Forecast {
            moved: self.has_written_routes().then(|| self.moved_entries()),
            ..std::mem::take(&mut self.plan.forecast)
        }
    }

    /// Programs only the multicast tables.
    pub fn multicast(pace: Pace, channel: u8) -> Self {
        Self {
            stages: MULTICAST_ONLY,
            queue: Queue::new(pace, channel),
            plan: Plan::default(),
            failures: BTreeMap::new(),
            silent: FxHashSet::default(),
            without_qos: FxHashSet::default(),
            with_qos_again: FxHashSet::default(),
            held_until: None,
        }
    }

    /// Reads back one block of each switch's forwarding tables, a different one in each round. Sweeps do not read
    /// tables again, so only this finds a write by someone else, or a late Set from an earlier run.
    pub fn spot_check(subnet: &Subnet, round: u32, pace: Pace, channel: u8) -> Self {
        let mut program = Self { stages: &[], ..Self::multicast(pace, channel) };
        for (id, _) in subnet.topology().switches() {
            if let Some(block) = check::block_of_round(subnet, id, round) {
                program.queue.push(id.index(), Task::Check(id, block));
            }
        }
        program
    }

    /// Starts steps until one has SMPs to send, which gives `None`, or something else is needed.
    pub fn advance(&mut self, context: &mut Context) -> Option<Need> {
        while self.queue.is_empty() {
            for port in self.plan.doubtful_p_keys.drain(..) {
                context.subnet.tables_mut(port).p_keys = None;
            }
            for port in self.plan.doubtful_qos.drain(..) {
                context.subnet.tables_mut(port).qos = None;
            }
            let mut tasks = Vec::new();
            match self.stages.first() {
                None => {
                    for node in self.with_qos_again.difference(&self.without_qos) {
                        context.subnet.nodes[node.index()].qos_silences = 0;
                    }
                    return Some(Need::Nothing);
                }
                Some(Stage::Ask(Need::Routes)) => return Some(Need::Routes),
                Some(&Stage::Ask(need)) => {
                    self.stages = &self.stages[1..];
                    return Some(need);
                }
                Some(&Stage::Do(step)) => {
                    if steps::plan(step, context, &mut self.plan, &mut tasks).is_break() {
                        self.stages = &self.stages[1..];
                    }
                }
            }
            for task in tasks {
                if self.silent.contains(&task.port().node) {
                    task.forget(context.subnet, &mut self.plan);
                    continue;
                }
                if !context.late_sets.is_empty()
                    && let smp = task.packet(context, &self.plan)
                    && [LinearForwardingTable::ID, MulticastForwardingTable::ID].contains(&smp.attribute())
                {
                    self.held_until =
                        self.held_until.max(context.late_sets.clear_at(task.target(context.subnet), &smp));
                }
                self.queue.push(task.port().node.index(), task);
            }
        }
        None
    }

    /// Answers [`Need::Routes`]. Without routes the old tables stay, and no link enters service.
    pub fn give_routes(&mut self, subnet: &mut Subnet, routed: Option<Routed>) {
        self.stages = &self.stages[1..];
        if let Some(routed) = routed {
            let switches = subnet.topology().switches().map(|(id, _)| id);
            self.plan.new_switches = switches.filter(|id| subnet.nodes[id.index()].routed_as.is_none()).collect();
            self.plan.unicast.start(subnet, routed);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// When to [`poll`](Self::poll) if nothing arrives.
    pub fn deadline(&self) -> Time {
        self.held_until.unwrap_or(Time::NEVER)
    }

    pub fn poll(&mut self, now: Time, context: &mut Context) -> Option<(Packet, Patience)> {
        self.held_until.take_if(|until| *until <= now);
        if self.held_until.is_some() {
            return None;
        }
        let (mut packet, patience) = self.queue.poll(now, |task| {
            let packet = task.packet(context, &self.plan);
            if !context.late_sets.is_empty() && packet.method() == method::SET {
                context.late_sets.supersede(task.target(context.subnet), &packet);
            }
            packet
        })?;
        // To keep a hidden M_Key, the Set must write back the key that it is sent with, and retries vary that key.
        if packet.attribute() == PortInfo::ID
            && context.policy.config.keeps_m_keys()
            && let info = packet.payload::<PortInfo>()
            && info.m_key_protect_bits() == 1
        {
            packet = packet.with_payload(&info.with_m_key(packet.m_key()));
        }
        Some((packet, patience))
    }

    /// Whether a switch's answer has shown that a link changed state after the switch was read.
    pub fn has_met_a_change(&self) -> bool {
        self.plan.has_met_a_change
    }

    /// How many entries the routes move.
    pub fn moved_entries(&self) -> usize {
        self.plan.unicast.moved
    }

    /// Whether every switch holds the routes now.
    pub fn has_written_routes(&self) -> bool {
        self.plan.unicast.top_lid.is_some() && self.plan.unicast.stuck.is_empty()
    }

    /// The first failure on each port.
    pub fn into_failures(self) -> BTreeMap<PortId, String> {
        self.failures
    }
}
