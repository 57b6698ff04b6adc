//! Bringing a discovered subnet to the wanted state, in steps that each end before the next begins.
//!
//! A step compares what is wanted with what is known and sends only the difference.

mod check;
mod port;
mod steps;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use fabric::PortId;
use fabric::discovery::{Failure, Finished, Pace, Queue};
use mad::{Packet, Patience, PortState, Time, method, status};
pub(crate) use port::Port;
use routing::{BlockWrite, Routes};
use rustc_hash::{FxHashMap, FxHashSet};
use task::Task;

use crate::policy::Policy;
use crate::sa::Sa;
use crate::strays::Strays;
use crate::subnet::Subnet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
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
    Arm,
    /// Links between switches open before any route uses them.
    OpenTrunks,
    Switches,
    Unicast,
    Multicast,
    /// Hosts come last: they start to send, and to ask the SA, at once.
    OpenEnds,
    Reregister,
}

/// What a [`Program`] needs from its owner before it can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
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
    Stage::Do(Step::Withdraw),
    Stage::Do(Step::AwaitWithdrawal),
    Stage::Do(Step::ReadKeys),
    Stage::Do(Step::WriteKeys),
    Stage::Do(Step::TablesOfNarrowedPorts),
    Stage::Do(Step::ConfigureSwitches),
    Stage::Do(Step::ConfigurePorts),
    Stage::Do(Step::TablesOfOtherPorts),
    Stage::Ask(Need::Routes),
    Stage::Do(Step::Arm),
    Stage::Do(Step::OpenTrunks),
    Stage::Ask(Need::Publication),
    Stage::Do(Step::Switches),
    Stage::Do(Step::Unicast),
    Stage::Do(Step::Multicast),
    Stage::Do(Step::OpenEnds),
    Stage::Do(Step::Reregister),
];

const MULTICAST_ONLY: &[Stage] = &[Stage::Do(Step::Switches), Stage::Do(Step::Multicast)];

/// What a program works on.
pub(crate) struct Context<'a> {
    pub subnet: &'a mut Subnet,
    pub policy: &'a Policy,
    pub sa: &'a mut Sa,
    pub strays: &'a mut Strays,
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
    /// Set once there are routes for this topology.
    top_lid: Option<u16>,
    moved: Option<usize>,
    top_mlid: Option<u16>,
    multicast_writes: Vec<Task>,
    whole_tables_sent: bool,
    wave: Vec<BlockWrite>,
    later_waves: std::vec::IntoIter<Vec<BlockWrite>>,
}

/// New routes, and the order in which to write them to switches whose tables are known.
pub(crate) struct Routed {
    pub routes: Arc<Routes>,
    pub waves: Vec<Vec<BlockWrite>>,
    /// The entries that get another port.
    pub moved: usize,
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
}

impl Program {
    /// Programs everything. The ports in `reregister` are told to register with the SA again.
    pub fn whole(subnet: &Subnet, reregister: Vec<PortId>, pace: Pace, channel: u8) -> Self {
        let mut program = Self { stages: WHOLE, ..Self::multicast(pace, channel) };
        let topology = subnet.topology();
        program.plan.unfit.extend(topology.end_ports().filter(|&port| topology[port].lid == 0));
        program.plan.reregister = reregister;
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
                None => return Some(Need::Nothing),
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
                } else {
                    self.queue.push(task.port().node.index(), task);
                }
            }
        }
        None
    }

    /// Answers [`Need::Routes`]. Without routes the old tables stay, and no link enters service.
    pub fn give_routes(&mut self, subnet: &mut Subnet, routed: Option<Routed>) {
        self.stages = &self.stages[1..];
        if let Some(Routed { routes, waves, moved }) = routed {
            self.plan.moved = Some(moved);
            self.plan.top_lid = Some(routes.tables.top_lid());
            self.plan.later_waves = waves.into_iter();
            subnet.set_routes(routes);
        }
    }

    pub fn poll(&mut self, now: Time, context: &mut Context) -> Option<(Packet, Patience)> {
        self.queue.poll(now, |task| {
            let packet = task.packet(context, &self.plan);
            if !context.strays.is_empty() && packet.method() == method::SET {
                context.strays.overtake(task.target(context.subnet), &packet);
            }
            packet
        })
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
            // OpenSM would not have written these, so a device that has none is no fault.
            (Task::LaneMap(..) | Task::Arbitration(..), Err(failure @ Failure::Refused(_)))
                if !context.policy.config.qos =>
            {
                if self.without_qos.insert(port.node) {
                    let (name, purpose) = (context.subnet.topology().port_name(port), task.purpose());
                    tracing::warn!("{name} keeps its own QoS tables: cannot {purpose}: {failure}");
                }
                return task.forget(context.subnet, &mut self.plan);
            }
            // The next step checks on a link that was sent down.
            (Task::Enter(_, PortState::Down), Err(Failure::Silent)) => return,
            (_, Err(failure)) => failure,
        };
        task.forget(context.subnet, &mut self.plan);
        self.failures.entry(port).or_insert_with(|| format!("cannot {}: {failure}", task.purpose()));
        if failure == Failure::Silent {
            self.silent.insert(port.node);
            for task in self.queue.abandon(port.node.index()) {
                task.forget(context.subnet, &mut self.plan);
            }
        }
    }

    /// How many entries the routes moved, if every switch holds them now.
    pub fn moved_entries(&self, subnet: &Subnet) -> Option<usize> {
        self.plan.moved.filter(|_| subnet.topology().switches().all(|(id, _)| subnet.nodes[id.index()].unicast_known))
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
