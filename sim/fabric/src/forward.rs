//! A packet's way through the fabric. It follows the tables and port states of the moment it is sent.

use std::time::Duration;

use fabric::PortId;
use mad::attr::{data_vls, mtu_bytes};
use mad::{Packet, PortState, lid};

use crate::agent::is_for_agent;
use crate::counters::{Counter, Direction};
use crate::frame::MANAGEMENT_VL;
use crate::network::Network;
use crate::queue::Event;
use crate::{Clock, Frame};

/// On the jumping clock, what a hop takes and what a node takes to notice a packet.
const HOP_TIME: Duration = Duration::from_nanos(200);
const RECEIVE_TIME: Duration = Duration::from_micros(5);

/// Tables can send packets round in circles; hardware ends that by a lifetime limit.
const MOST_HOPS: usize = 256;

/// What a switch does with a packet.
enum Step {
    Leave(u8),
    Arrive,
    Flood,
    Drop,
}

/// A packet on its way.
struct InFlight {
    frame: Box<Frame>,
    /// The port by which it entered the node that it is in, or the end port that sent it.
    at: PortId,
    delay: Duration,
    /// If the packet was duplicated, how much later the copy arrives.
    duplicate_lag: Option<Duration>,
}

impl Network {
    /// Sends a packet from an end port. The hop pointer of a directed SMP already selects the first exit.
    pub fn transmit(&mut self, from: PortId, frame: Box<Frame>) {
        let mut packet = InFlight { frame, at: from, delay: Duration::ZERO, duplicate_lag: None };
        let header = packet.frame.header;
        let step = if !header.is_management() && self[from].state() != PortState::Active {
            self.discard(from, Counter::INACTIVE);
            Step::Drop
        } else if !self.is_switch(from.node) {
            if self[from].owns(header.dlid) { Step::Arrive } else { Step::Leave(from.number) }
        } else if let Some(smp) = directed_smp(&packet.frame).filter(|_| header.dlid == lid::PERMISSIVE) {
            let path = if smp.returning() { smp.return_path() } else { smp.initial_path() };
            path.get(usize::from(smp.hop_pointer())).map_or(Step::Drop, |&exit| Step::Leave(exit))
        } else {
            self.relay(from, &mut packet.frame)
        };
        let mut hops_left = if header.is_multicast() { 4 * self.nodes.len() + MOST_HOPS } else { MOST_HOPS };
        let mut copies = Vec::new();
        self.travel(packet, step, &mut hops_left, &mut copies);
        while let Some((copy, step)) = copies.pop() {
            self.travel(copy, step, &mut hops_left, &mut copies);
        }
    }

    /// Queues an SMP that came in by `at`, and is for this node or leaves it by `exit`.
    pub fn enqueue(&mut self, at: PortId, exit: Option<u8>, frame: Box<Frame>) {
        let now = self.now;
        match self[at.node].vl15_queue.as_mut().map_or(Some(now), |vl15_queue| vl15_queue.admit(now, exit.is_some())) {
            Some(done) => self.queue.push(done, Event::Processed(at, exit, frame)),
            None => {
                self[at].counters.add(Counter::VL15_DROPPED, 1);
                self.statistics.overflowed += 1;
                self.recycle(frame);
            }
        }
    }

    /// Sends on a directed SMP that has waited in a switch's management queue.
    pub fn pass_on(&mut self, at: PortId, exit: u8, frame: Box<Frame>) {
        let packet = InFlight { frame, at, delay: Duration::ZERO, duplicate_lag: None };
        self.travel(packet, Step::Leave(exit), &mut { MOST_HOPS }, &mut Vec::new());
    }

    fn travel(
        &mut self,
        mut packet: InFlight,
        mut step: Step,
        hops_left: &mut usize,
        copies: &mut Vec<(InFlight, Step)>,
    ) {
        while let Step::Leave(exit) = step {
            step = if *hops_left == 0 || !self.cross(&mut packet, exit) {
                Step::Drop
            } else if self.is_switch(packet.at.node) {
                self.relay(packet.at, &mut packet.frame)
            } else {
                Step::Arrive
            };
            *hops_left = hops_left.saturating_sub(1);
            if let Step::Leave(exit) = step
                && self[packet.at.node].vl15_queue.as_ref().is_some_and(|vl15_queue| vl15_queue.relays())
                && packet.frame.header.dlid == lid::PERMISSIVE
            {
                return self.land(packet, |at, frame| Event::Queued(at, Some(exit), frame));
            }
        }
        let InFlight { ref frame, at, delay, duplicate_lag } = packet;
        match step {
            Step::Arrive => {
                let is_request = || frame.mad().is_some_and(|packet| is_for_agent(&packet));
                let waits = self[at.node].vl15_queue.is_some() && frame.header.is_management() && is_request();
                packet.delay += self.latency(RECEIVE_TIME);
                let event = |at, frame| if waits { Event::Queued(at, None, frame) } else { Event::Arrival(at, frame) };
                return self.land(packet, event);
            }
            Step::Flood => {
                for exit in self.multicast_exits(at, frame.header.dlid) {
                    let copy = InFlight { frame: self.frame(frame.header, &frame.payload), at, delay, duplicate_lag };
                    copies.push((copy, if exit == 0 { Step::Arrive } else { Step::Leave(exit) }));
                }
            }
            Step::Leave(_) | Step::Drop => {}
        }
        self.recycle(packet.frame);
    }

    /// Schedules the end of a packet's journey, and of its duplicate's.
    fn land(
        &mut self,
        InFlight { frame, at, delay, duplicate_lag }: InFlight,
        event: impl Fn(PortId, Box<Frame>) -> Event,
    ) {
        let duplicate = duplicate_lag.map(|duplicate_lag| (delay + duplicate_lag, frame.clone()));
        self.schedule(delay, event(at, frame));
        if let Some((delay, frame)) = duplicate {
            self.statistics.duplicated += 1;
            self.schedule(delay, event(at, frame));
        }
    }

    /// On the real clock the simulator's own work is delay enough.
    fn latency(&self, simulated: Duration) -> Duration {
        if self.options.clock == Clock::Jumping { simulated } else { Duration::ZERO }
    }

    /// Takes a packet out of a port and into its peer. Returns `false` if either drops it.
    fn cross(&mut self, packet: &mut InFlight, exit: u8) -> bool {
        let InFlight { frame, at, delay, duplicate_lag } = packet;
        let out = at.node.port(exit);
        if exit == 0 || exit > self[at.node].port_count() {
            return false;
        }
        let Some(peer) = self.topology.peer(out).filter(|_| self[out].has_link()) else {
            self.discard(out, Counter::INACTIVE);
            return false;
        };
        let is_data = !frame.header.is_management();
        if is_data && !self.admit_outbound(*at, out, frame) {
            return false;
        }
        let (words, multicast) = (frame.words(), frame.header.is_multicast());
        self[out].counters.count_packets(Direction::Transmit, 1, words, multicast);
        *delay += self.latency(HOP_TIME);
        if let Some(faults) = &self.nodes[peer.node.index()].ports[usize::from(peer.number)].faults {
            *delay += faults.delay + faults.jitter.mul_f64(self.random.f64());
            self.statistics.delayed += u64::from(!(faults.delay + faults.jitter).is_zero());
            if faults.duplication > 0.0 && self.random.f64() * 100.0 < faults.duplication {
                *duplicate_lag = Some(faults.jitter.mul_f64(self.random.f64()));
            }
            if faults.lost_attribute == 0 && self.random.f64() * 100.0 < faults.loss {
                self[peer].counters.add(Counter::RECEIVE_ERRORS, 1);
                self.statistics.lost += 1;
                return false;
            }
        }
        self[peer].counters.count_packets(Direction::Receive, 1, words, multicast);
        *at = peer;
        self.trail.iter_mut().for_each(|trail| trail.push([out, peer]));
        !is_data || self.admit_inbound(peer, frame)
    }

    /// Chooses the VL of a data packet, and checks that the port may send it.
    fn admit_outbound(&mut self, entry: PortId, out: PortId, frame: &mut Frame) -> bool {
        let port = &self[out];
        let sl = frame.header.sl & 15;
        let vl = (port.sl_to_vl_from(entry.number)[usize::from(sl / 2)] >> (4 - sl % 2 * 4)) & 15;
        let vls = data_vls(port.info.operational_vls());
        let has_weight = |entry: &u16| entry >> 8 == u16::from(vl) && entry & 0xff != 0;
        if port.state() != PortState::Active {
            self.discard(out, Counter::INACTIVE);
        } else if frame.payload.len() > mtu_bytes(port.info.neighbor_mtu()).into() {
            self.discard(out, Counter::NEIGHBOR_MTU);
        } else if vl == MANAGEMENT_VL || vl >= vls {
            self.relay_error(entry, Counter::VL_MAPPING);
        } else if vls > 1 && !port.arbitration.as_flattened().iter().any(has_weight) {
            self.discard(out, Counter::HEAD_OF_QUEUE);
        } else if port.info.partition_enforcement_outbound() && !self.enforces(out, frame.header.pkey, false) {
            self[out].counters.add(Counter::TRANSMIT_CONSTRAINT, 1);
        } else {
            frame.header.vl = vl;
            return true;
        }
        false
    }

    fn admit_inbound(&mut self, at: PortId, frame: &Frame) -> bool {
        let port = &self[at];
        if port.state() < PortState::Armed {
            return false;
        }
        if frame.header.vl >= data_vls(port.info.operational_vls()) {
            self[at].counters.add(Counter::RECEIVE_ERRORS, 1);
            return false;
        }
        if port.info.partition_enforcement_inbound() && !self.enforces(at, frame.header.pkey, true) {
            self[at].counters.add(Counter::RECEIVE_CONSTRAINT, 1);
            return false;
        }
        // Data shows that the other end is Active, and an Armed port follows it.
        if port.state() == PortState::Armed {
            self.activate(at);
        }
        true
    }

    /// Whether partition enforcement on a switch port lets a P_Key pass. The port's table mirrors that of the node
    /// behind it. That node may not claim a fuller membership than it has, and as a limited member it hears only from
    /// full ones.
    fn enforces(&self, port: PortId, pkey: u16, inbound: bool) -> bool {
        self[port].pkeys().iter().any(|&held| {
            let membership = if inbound { held >= pkey } else { (held | pkey) & 0x8000 != 0 };
            held & 0x7fff != 0 && (held ^ pkey) & 0x7fff == 0 && membership
        })
    }

    fn discard(&mut self, port: PortId, reason: Counter) {
        self[port].counters.add(Counter::DISCARDS, 1);
        self[port].counters.add(reason, 1);
    }

    fn relay_error(&mut self, port: PortId, reason: Counter) {
        if self.is_switch(port.node) {
            self[port].counters.add(Counter::RELAY_ERRORS, 1);
            self[port].counters.add(reason, 1);
        } else {
            self[port].counters.add(Counter::DISCARDS, 1);
        }
    }

    /// Decides where a packet goes from the switch that it entered by `at`.
    fn relay(&mut self, at: PortId, frame: &mut Frame) -> Step {
        if frame.header.is_multicast() {
            return if frame.header.is_management() { Step::Drop } else { Step::Flood };
        }
        if frame.header.dlid != lid::PERMISSIVE {
            match self.look_up(at, frame.header.dlid) {
                Step::Arrive => {}
                step => return step,
            }
        }
        let Some(mut smp) = directed_smp(frame) else { return Step::Arrive };
        let hop = advance(&mut smp, at.number, frame.header.dlid != lid::PERMISSIVE);
        frame.payload.copy_from_slice(&smp.0);
        match hop {
            Hop::Port(exit) => {
                (frame.header.slid, frame.header.dlid) = (lid::PERMISSIVE, lid::PERMISSIVE);
                Step::Leave(exit)
            }
            Hop::Lid(dlid) => {
                let management_port = at.node.port(0);
                (frame.header.slid, frame.header.dlid) = (self[management_port].info.lid(), dlid);
                self.look_up(management_port, dlid)
            }
            Hop::Here => Step::Arrive,
            Hop::Invalid => Step::Drop,
        }
    }

    fn look_up(&mut self, at: PortId, dlid: u16) -> Step {
        let device = &self[at.node];
        let is_ours = device.ports[0].owns(dlid);
        let reason = match device.switch.as_ref().and_then(|switch| switch.route(dlid)) {
            _ if is_ours && at.number == 0 => return Step::Arrive,
            Some(0) if is_ours => return Step::Arrive,
            Some(exit) if exit == at.number => Counter::LOOPING,
            Some(exit) if exit != 0 && device.has_port(exit) => return Step::Leave(exit),
            _ => Counter::DLID_MAPPING,
        };
        self.relay_error(at, reason);
        Step::Drop
    }

    fn multicast_exits(&self, at: PortId, dlid: u16) -> Vec<u8> {
        let device = &self[at.node];
        let Some(switch) = &device.switch else { return Vec::new() };
        let top = switch.info.multicast_fdb_top();
        let first = usize::from(dlid - lid::FIRST_MULTICAST) * device.ports.len().div_ceil(16);
        let is_member = |port: u8| {
            switch.multicast.get(first + usize::from(port / 16)).is_some_and(|mask| mask >> (port % 16) & 1 != 0)
        };
        let in_table = top == 0 || dlid <= top;
        (0..=device.port_count()).filter(|&port| in_table && port != at.number && is_member(port)).collect()
    }
}

fn directed_smp(frame: &Frame) -> Option<Packet> {
    frame.header.is_management().then(|| frame.mad())?.filter(Packet::is_directed)
}

enum Hop {
    Port(u8),
    /// The directed part ends here, and a part routed by LID follows.
    Lid(u16),
    Here,
    Invalid,
}

/// A switch's part in a directed route: rules C14-9 and C14-13, as Linux core/smi.c quotes them. An SMP that has
/// reached its end keeps the hop pointer that it came with.
fn advance(smp: &mut Packet, entry: u8, came_by_lid: bool) -> Hop {
    let (pointer, count) = (smp.hop_pointer(), smp.hop_count());
    if count > 63 || pointer > count + 1 {
        return Hop::Invalid;
    }
    if smp.returning() {
        return match pointer {
            0 => Hop::Here,
            1 if smp.dr_slid() == lid::PERMISSIVE => Hop::Here,
            1 => {
                smp.set_hop_pointer(0);
                Hop::Lid(smp.dr_slid())
            }
            _ if pointer > count && !came_by_lid => Hop::Invalid,
            _ => {
                smp.set_hop_pointer(pointer - 1);
                Hop::Port(smp.return_path()[usize::from(pointer - 1)])
            }
        };
    }
    if pointer == 0 && count != 0 && !came_by_lid {
        return Hop::Invalid;
    }
    record_entry(smp, entry);
    if pointer > count || (pointer == count && smp.dr_dlid() == lid::PERMISSIVE) {
        return Hop::Here;
    }
    smp.set_hop_pointer(pointer + 1);
    if pointer == count { Hop::Lid(smp.dr_dlid()) } else { Hop::Port(smp.initial_path()[usize::from(pointer + 1)]) }
}

/// Notes in an outbound SMP's return path the port by which it has just come in.
pub(crate) fn record_entry(smp: &mut Packet, entry: u8) {
    if (1..=smp.hop_count().min(63)).contains(&smp.hop_pointer()) {
        let mut path = smp.return_path();
        path[usize::from(smp.hop_pointer())] = entry;
        smp.set_return_path(path);
    }
}
