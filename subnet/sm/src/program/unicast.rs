//! Reading the switches' unicast tables, and changing them so that no packet circles between two writes.

use std::ops::ControlFlow;

use fabric::NodeId;
use mad::PortState;
use routing::{BLOCK_SIZE, BlockWrite, NO_ROUTE};
use rustc_hash::FxHashSet;

use super::task::Task;
use crate::job::Routed;
use crate::subnet::{Subnet, linear_fdb_top};

/// As a number of known blocks: the switch was found unused, so all of its table is taken to be blank without a read.
const ALL_BLOCKS: u16 = u16::MAX;

/// The writes that are still to come.
#[derive(Default)]
pub(super) struct Writes {
    /// Set once there are routes for this topology.
    pub top_lid: Option<u16>,
    /// What [`Task::Change`] sends.
    pub wave: Vec<BlockWrite>,
    /// Switches on which a read or a write has failed. They get no further write in this sweep.
    pub stuck: FxHashSet<NodeId>,
    /// Blocks that their switch will not show. They are blanked, so that their contents are known.
    unreadable: Vec<(NodeId, u16)>,
    /// The switches whose tables were to be adopted, and could not be read.
    unread: FxHashSet<NodeId>,
    /// The entries that were taken out of their writes, by switch and LID.
    held_back: FxHashSet<(NodeId, u16)>,
    pub moved: usize,
    blanking: Vec<BlockWrite>,
    blank_switches: Vec<NodeId>,
    later_waves: std::vec::IntoIter<Vec<BlockWrite>>,
}

/// Reads the blocks that may hold anything, up to the top LID of this sweep.
pub(super) fn read(subnet: &mut Subnet, tasks: &mut Vec<Task>) {
    let blocks = subnet.top_lid() / BLOCK_SIZE as u16 + 1;
    for (id, node) in subnet.fabric.topology.switches() {
        let known = subnet.nodes[id.index()].unicast_blocks;
        if known >= blocks {
            continue;
        }
        let top = linear_fdb_top(subnet.fabric.node(id));
        let is_unused = top == 0 && node.cables().all(|(number, _)| subnet.state(id.port(number)) != PortState::Active);
        if known == 0 {
            subnet
                .installed
                .set_table(id, if is_unused { Vec::new() } else { vec![NO_ROUTE; usize::from(blocks) * BLOCK_SIZE] });
        }
        if known == 0 && is_unused {
            subnet.nodes[id.index()].unicast_blocks = ALL_BLOCKS;
        } else {
            subnet.nodes[id.index()].unicast_blocks = blocks;
            tasks.extend((known..blocks).map(|block| Task::ReadUnicast(id, block)));
        }
    }
}

impl Writes {
    /// Takes a refused read, and tells whether the block is to be overwritten. One that is in effect is first asked for
    /// in another sweep, since its routes would be lost.
    pub fn gives_up_reading(&mut self, subnet: &mut Subnet, switch: NodeId, block: u16) -> bool {
        let top = linear_fdb_top(subnet.fabric.node(switch));
        let is_in_effect = top != 0 && block <= top / BLOCK_SIZE as u16;
        let has_refused = &mut subnet.nodes[switch.index()].has_refused_a_read;
        let gives_up = !is_in_effect || std::mem::replace(has_refused, true) && !self.stuck.contains(&switch);
        self.unreadable.extend(gives_up.then_some((switch, block)));
        gives_up
    }

    pub fn start(&mut self, subnet: &mut Subnet, routed: Routed) {
        for (id, _) in subnet.fabric.topology.switches().filter(|(id, _)| !self.stuck.contains(id)) {
            subnet.nodes[id.index()].has_refused_a_read = false;
        }
        subnet.must_adopt &= !self.stuck.is_empty();
        if subnet.must_adopt {
            self.unread.clone_from(&self.stuck);
        }
        self.top_lid = Some(routed.routes.tables.top_lid());
        (self.moved, self.blanking, self.blank_switches) = (routed.moved, routed.blanking, routed.blank_switches);
        self.later_waves = routed.waves.into_iter();
        subnet.set_routes(routed.routes);
    }

    /// Blanks the stale entries that would close a loop once links open and tops rise.
    pub fn blank_loops(&mut self, subnet: &mut Subnet, tasks: &mut Vec<Task>) {
        for (switch, block) in self.unreadable.drain(..) {
            if self.top_lid.is_some() && !self.stuck.contains(&switch) {
                tasks.push(Task::Unicast(switch, block));
            } else {
                subnet.nodes[switch.index()].unicast_blocks = 0;
            }
        }
        let blanking = std::mem::take(&mut self.blanking);
        self.send(blanking, tasks);
    }

    /// First the whole tables of blank switches that nothing is routed through, then one wave at a time.
    pub fn write(&mut self, subnet: &mut Subnet, tasks: &mut Vec<Task>) -> ControlFlow<()> {
        let Some((top, routes)) = self.top_lid.zip(subnet.routes.clone()) else { return ControlFlow::Break(()) };
        if !self.blank_switches.is_empty() {
            for id in self.blank_switches.drain(..).filter(|id| !self.stuck.contains(id)) {
                subnet.installed.share_table(id, &routes.tables, id);
                tasks.extend((0..=top / BLOCK_SIZE as u16).map(|block| Task::Unicast(id, block)));
            }
        } else if let Some(mut wave) = self.later_waves.next() {
            if !self.stuck.is_empty() {
                wave.retain_mut(|write| self.keep_what_is_safe(subnet, &routes.tables, write));
            }
            self.send(wave, tasks);
        } else {
            if self.stuck.is_empty() {
                subnet.installed.clone_from(&routes.tables);
            }
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    fn send(&mut self, mut wave: Vec<BlockWrite>, tasks: &mut Vec<Task>) {
        wave.retain(|write| !self.stuck.contains(&write.switch));
        tasks.extend((0..).zip(&wave).map(|(index, write)| Task::Change(write.switch, index)));
        self.wave = wave;
    }

    /// Takes out of a write each entry whose new route passes a switch that may still send its packets back. While tables
    /// are unread, also each whose present route may work. Tells whether any change is left.
    fn keep_what_is_safe(&mut self, subnet: &Subnet, wanted: &routing::Tables, write: &mut BlockWrite) -> bool {
        let held = subnet.installed.block(write.switch, write.block);
        for ((lid, port), old) in (write.block * BLOCK_SIZE as u16..).zip(&mut write.ports).zip(held) {
            let lags = |id: NodeId| {
                self.held_back.contains(&(id, lid))
                    || self.stuck.contains(&id)
                        && (subnet.nodes[id.index()].unicast_blocks == 0
                            || subnet.installed.port(id, lid) != wanted.port(id, lid))
            };
            if *port == old {
                continue;
            } else if wanted.route(subnet.topology(), write.switch, lid).any(lags) {
                *port = old;
            } else if !self.unread.is_empty() && self.may_work(subnet, write.switch, lid) {
                *port = old;
                self.held_back.insert((write.switch, lid));
            }
        }
        write.ports != held
    }

    /// Whether the installed route from `switch` delivers `lid`, or enters a switch whose table is unread.
    fn may_work(&self, subnet: &Subnet, switch: NodeId, lid: u16) -> bool {
        let (topology, tables) = (subnet.topology(), &subnet.installed);
        let exit = subnet.by_lid(lid).map(|port| topology.peer(port).unwrap_or(port));
        let mut route = tables.route(topology, switch, lid).take(mad::DirectedPath::MAX_HOPS);
        exit.is_some() && route.any(|at| self.unread.contains(&at) || exit == Some(at.port(tables.port(at, lid))))
    }
}
