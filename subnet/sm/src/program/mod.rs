//! Bringing a discovered subnet to the wanted state, in steps that each end before the next begins.
//!
//! A step compares what is wanted with what is known and sends only the difference.

mod check;
mod multicast;
mod p_keys;
mod port;
mod steps;
mod task;
mod unicast;

use std::collections::BTreeMap;

use fabric::PortId;
use fabric::discovery::{Failure, Finished, Pace, Queue};
use mad::attr::{LinearForwardingTable, MulticastForwardingTable, PortInfo};
use mad::{Attribute, Packet, Patience, PortState, Time, method, status};
pub(crate) use p_keys::Members;
pub(crate) use port::Port;
use rustc_hash::{FxHashMap, FxHashSet};
use task::Task;

use crate::job::Routed;
use crate::policy::Policy;
use crate::sa::Sa;
use crate::strays::Strays;
use crate::subnet::Subnet;

/// One unanswered write may be loss. After this many sweeps with one, the node is taken to have no QoS tables.
const MOST_QOS_SILENCES: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    ReadUnicast,
    /// Takes links out of service whose lanes or MTU must change.
    Withdraw,
    AwaitWithdrawal,
    ReadKeys,
    WriteKeys,
    /// Tables go first where lanes are removed, so that none points to a missing lane.
    TablesOfNarrowedPorts,
    /// Port 0 goes before the other ports, because it changes the M_Key for all of them.
    ConfigureSwitches,
    ConfigurePorts,
    TablesOfOtherPorts,
    BlankLoops,
    Arm,
    /// Plans the multicast writes, and clears old branches now if a link or a table's top is about to give them effect.
    RemoveDormantBranches,
    /// Links between switches open before any route uses them.
    OpenTrunks,
    Switches,
    Unicast,
    RemoveBranches,
    AddBranches,
    /// Hosts come last: they start to send, and to ask the SA, at once.
    OpenEnds,
    Reregister,
    /// Asks whether a link has changed meanwhile. A trap from a switch without routes has gone nowhere.
    AskForChanges,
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
    Stage::Do(Step::Withdraw),
    Stage::Do(Step::AwaitWithdrawal),
    Stage::Do(Step::ReadKeys),
    Stage::Do(Step::WriteKeys),
    Stage::Do(Step::TablesOfNarrowedPorts),
    Stage::Do(Step::ConfigureSwitches),
    Stage::Do(Step::ConfigurePorts),
    Stage::Do(Step::TablesOfOtherPorts),
    Stage::Ask(Need::Routes),
    Stage::Do(Step::BlankLoops),
    Stage::Do(Step::Arm),
    Stage::Ask(Need::Publication),
    Stage::Do(Step::RemoveDormantBranches),
    Stage::Do(Step::OpenTrunks),
    Stage::Do(Step::Switches),
    Stage::Do(Step::Unicast),
    Stage::Do(Step::RemoveBranches),
    Stage::Do(Step::AddBranches),
    Stage::Do(Step::OpenEnds),
    Stage::Do(Step::Reregister),
    Stage::Do(Step::AskForChanges),
];

const MULTICAST_ONLY: &[Stage] = &[
    Stage::Do(Step::RemoveDormantBranches),
    Stage::Do(Step::Switches),
    Stage::Do(Step::RemoveBranches),
    Stage::Do(Step::AddBranches),
];

/// What a program works on.
pub(crate) struct Context<'a> {
    pub subnet: &'a mut Subnet,
    pub policy: &'a Policy,
    pub sa: &'a mut Sa,
    pub strays: &'a mut Strays,
}

impl Context<'_> {
    /// The ports that may need programming.
    fn ports(&self) -> impl Iterator<Item = (PortId, Port<'_>)> {
        self.subnet.ports_to_check().filter_map(|id| Some((id, Port::new(self.subnet, &self.policy.config, id)?)))
    }
}

/// What one step leaves for a later one.
#[derive(Default)]
struct Plan {
    keys_read: FxHashMap<PortId, Vec<u16>>,
    /// Ports that must not carry traffic, because their address or partitions are not in place.
    unfit: FxHashSet<PortId>,
    /// Ports whose tables are forgotten when the step ends; other writes still read them.
    doubtful_keys: Vec<PortId>,
    doubtful_lanes: Vec<PortId>,
    withdrawn: Vec<PortId>,
    reregister: Vec<PortId>,
    members: Members,
    /// The switches that have got their first routes.
    new_switches: Vec<fabric::NodeId>,
    has_met_a_change: bool,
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
    pub fn whole(subnet: &Subnet, reregister: Vec<PortId>, members: Members, pace: Pace, channel: u8) -> Self {
        let mut program = Self { stages: WHOLE, ..Self::multicast(pace, channel) };
        let topology = subnet.topology();
        program.plan.unfit.extend(topology.end_ports().filter(|&port| topology[port].lid == 0));
        (program.plan.reregister, program.plan.members) = (reregister, members);
        program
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

    /// Reads back one block of each switch's forwarding tables, another in each round. That finds, in time, what no
    /// sweep sees: a write by someone else, or a late copy of one of an earlier run's.
    pub fn spot_check(subnet: &Subnet, round: u32, pace: Pace, channel: u8) -> Self {
        let mut program = Self { stages: &[], ..Self::multicast(pace, channel) };
        for (id, _) in subnet.topology().switches() {
            check::block_of_round(subnet, id, round).into_iter().for_each(|task| program.queue.push(id.index(), task));
        }
        program
    }

    /// Starts steps until one has SMPs to send, which gives `None`, or something else is needed.
    pub fn advance(&mut self, context: &mut Context) -> Option<Need> {
        while self.queue.is_empty() {
            for port in self.plan.doubtful_keys.drain(..) {
                context.subnet.tables_mut(port).p_keys = None;
            }
            for port in self.plan.doubtful_lanes.drain(..) {
                context.subnet.tables_mut(port).lanes = None;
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
                if !context.strays.is_empty()
                    && let smp = task.packet(context, &self.plan)
                    && [LinearForwardingTable::ID, MulticastForwardingTable::ID].contains(&smp.attribute())
                {
                    self.held_until = self.held_until.max(context.strays.clear_at(task.target(context.subnet), &smp));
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
            if !context.strays.is_empty() && packet.method() == method::SET {
                context.strays.overtake(task.target(context.subnet), &packet);
            }
            packet
        })?;
        // A port that hides its key takes a Set only with that key, which may not be the one that was tried first.
        if packet.attribute() == PortInfo::ID
            && context.policy.config.keeps_m_keys()
            && let info = packet.payload::<PortInfo>()
            && info.m_key_protect_bits() == 1
        {
            packet = packet.with_payload(&info.with_m_key(packet.m_key()));
        }
        Some((packet, patience))
    }

    pub fn receive(&mut self, now: Time, packet: &Packet, timed_out: bool, context: &mut Context) {
        let Some(Finished { task, answer, m_key, left_a_stray }) = self.queue.receive(now, packet, timed_out) else {
            return;
        };
        let port = task.port();
        if left_a_stray
            && let sent = task.packet(context, &self.plan)
            && sent.method() == method::SET
        {
            context.strays.add(now, task.target(context.subnet), &sent, false);
        }
        let failure = match (task, answer) {
            (_, Ok(answer)) => {
                task.absorb(answer, m_key, context, &mut self.plan);
                match task {
                    Task::Confirm(_, wanted) if !has_reached(context.subnet.state(port), wanted) => {
                        Failure::Refused(status::INVALID_VALUE)
                    }
                    Task::Configure(_) if !steps::holds_its_lid(context.subnet, port) => {
                        context.subnet.tables_mut(port).configured = false;
                        Failure::Malformed
                    }
                    Task::Check(switch, block) if !check::agrees(context.subnet, switch, block, answer) => {
                        let name = context.subnet.topology().node_name(switch);
                        tracing::warn!("{name} does not hold the routes that it was given, so it gets them again");
                        context.subnet.doubt(switch, answer.attribute());
                        Failure::Malformed
                    }
                    Task::LaneMap(..) | Task::Arbitration(..) => {
                        let was_silent = context.subnet.nodes[port.node.index()].qos_silences != 0;
                        return self.with_qos_again.extend(was_silent.then_some(port.node));
                    }
                    _ => return,
                }
            }
            // Sweeps find the switches that have gone.
            (Task::Check(..), Err(_)) => return,
            (Task::Enter(_, state), Err(Failure::Refused(_))) if state != PortState::Down => {
                return self.queue.push(port.node.index(), Task::Confirm(port, state));
            }
            // That tells nothing of what the node can do.
            (_, Err(failure @ Failure::Refused(status::BUSY))) => failure,
            (_, Err(Failure::Refused(_))) if let others @ [_, ..] = &task.fallbacks(context, &self.plan)[..] => {
                return others.iter().for_each(|&other| self.queue.push(port.node.index(), other));
            }
            (Task::LaneMap(..) | Task::Arbitration(..), Err(failure)) => {
                return self.qos_failed(task, failure, context);
            }
            (Task::ReadUnicast(switch, block), Err(Failure::Refused(_)))
                if self.plan.unicast.gives_up_reading(context.subnet, switch, block) =>
            {
                return;
            }
            // The block is as it was, so the switch's other routes can still be relied on.
            (Task::Change(switch, _), Err(failure @ Failure::Refused(_))) if !left_a_stray => {
                self.plan.unicast.stuck.insert(switch);
                return self.note_failure(task, failure);
            }
            // The next step checks on a link that was sent down.
            (Task::Enter(_, PortState::Down), Err(Failure::Silent)) => return,
            (_, Err(failure)) => failure,
        };
        task.forget(context.subnet, &mut self.plan);
        self.note_failure(task, failure);
        if failure == Failure::Silent {
            self.silent.insert(port.node);
            self.abandon(port.node, context.subnet);
        }
    }

    fn note_failure(&mut self, task: Task, failure: Failure) {
        self.failures.entry(task.port()).or_insert_with(|| format!("cannot {}: {failure}", task.purpose()));
    }

    fn abandon(&mut self, node: fabric::NodeId, subnet: &mut Subnet) {
        for task in self.queue.abandon(node.index()) {
            task.forget(subnet, &mut self.plan);
        }
    }

    /// The node's links come up all the same. With `qos` off OpenSM would not have written these tables, so a device
    /// that has none is no fault.
    fn qos_failed(&mut self, task: Task, failure: Failure, context: &mut Context) {
        let (port, is_silent) = (task.port(), failure == Failure::Silent);
        task.forget(context.subnet, &mut self.plan);
        if is_silent {
            self.abandon(port.node, context.subnet);
        }
        if context.policy.config.qos {
            return self.note_failure(task, failure);
        }
        if self.without_qos.insert(port.node) {
            let silences = &mut context.subnet.nodes[port.node.index()].qos_silences;
            *silences += u8::from(is_silent);
            if is_silent && *silences < MOST_QOS_SILENCES {
                return self.note_failure(task, failure);
            }
            let (name, purpose) = (context.subnet.topology().port_name(port), task.purpose());
            tracing::warn!("{name} keeps its own QoS tables: cannot {purpose}: {failure}");
        }
    }

    /// Whether a switch's answer has shown that a link changed state after the switch was read.
    pub fn has_met_a_change(&self) -> bool {
        self.plan.has_met_a_change
    }

    /// How many entries the routes moved, if every switch holds them now.
    pub fn moved_entries(&self) -> Option<usize> {
        self.plan.unicast.moved_entries()
    }

    /// The first failure on each port.
    pub fn into_failures(self) -> BTreeMap<PortId, String> {
        self.failures
    }
}

/// A data packet takes an Armed port on to Active.
fn has_reached(state: PortState, wanted: PortState) -> bool {
    state == wanted || (state, wanted) == (PortState::Active, PortState::Armed)
}
