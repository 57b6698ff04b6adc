//! Link training and the ports' state machines.

use std::time::Duration;

use fabric::{ConnectError, NodeId, PortId};
use mad::attr::data_vls;
use mad::{PortState, Rate, Speed, Width, physical_state};

use crate::Change;
use crate::counters::Counter;
use crate::network::Network;
use crate::queue::Event;

/// How long a link stays down when it retrains. Hardware takes seconds; any gap shows a missing wait.
const TRAINING_TIME: Duration = Duration::from_millis(10);
/// How long the ends of a running link may disagree on their VLs before the first trap, and between later ones.
const WATCHDOG_TIME: Duration = Duration::from_millis(250);
const WATCHDOG_REPEAT: Duration = Duration::from_secs(5);

impl Network {
    /// Brings the link on a port to Init, if its ends can agree.
    pub fn train(&mut self, port: PortId) {
        let Some(peer) = self.topology.peer(port).filter(|_| !self[port].has_link()) else {
            return;
        };
        let Some(rate) = self.negotiate(port, peer) else { return };
        for end in [port, peer] {
            self[end].show_link(rate);
            self.topology[end].rate = rate;
        }
        for end in [port, peer] {
            self.announce(end, Change::Up);
        }
    }

    /// The best width and speed that both ends have enabled and the cable carries.
    fn negotiate(&self, port: PortId, peer: PortId) -> Option<Rate> {
        let ends = [&self[port], &self[peer]];
        let faults = || ends.iter().filter_map(|end| end.faults.as_deref());
        if ends.iter().any(|end| end.closed || end.info.physical_state() == physical_state::DISABLED)
            || ends.iter().all(|end| end.info.physical_state() == physical_state::SLEEP)
            || faults().any(|faults| faults.dark)
        {
            return None;
        }
        let limits = || faults().filter_map(|faults| faults.cable_limit);
        let width = Width::ALL.into_iter().rfind(|&width| {
            ends.iter().all(|end| end.info.width_enabled() & width.code() != 0)
                && limits().all(|limit| width <= limit.width)
        })?;
        let speed = Speed::ALL.into_iter().rfind(|&speed| {
            ends.iter().all(|end| end.speed_is_enabled(speed)) && limits().all(|limit| speed <= limit.speed)
        })?;
        Some(Rate::new(width, speed))
    }

    /// Takes the physical link on a port down, at both ends.
    pub fn drop_link(&mut self, port: PortId) {
        let Some(peer) = self.topology.peer(port).filter(|_| self[port].has_link()) else { return };
        self.count_interruption(port, peer);
        for end in [port, peer] {
            let end = &mut self[end];
            end.info.set_port_state(PortState::Down as u8);
            end.info.set_physical_state(end.info.link_down_default_state());
            end.counters.add(Counter::LINK_DOWNED, 1);
        }
        for end in [port, peer] {
            self.announce(end, Change::Down);
        }
    }

    /// Drops the link and leaves the port in a physical state, from which it trains again if it can.
    pub fn retrain(&mut self, port: PortId, physical_state: u8) {
        self.drop_link(port);
        self[port].info.set_physical_state(physical_state);
        self.schedule(TRAINING_TIME, Event::Trained(port));
    }

    /// Restarts the link layer. The physical link stays up, so both ends are in Init at once.
    pub fn reinitialize(&mut self, port: PortId) {
        if !self[port].has_link() {
            return;
        }
        let Some(peer) = self.topology.peer(port) else {
            return self[port].info.set_port_state(PortState::Init as u8);
        };
        self.count_interruption(port, peer);
        for end in [port, peer] {
            self[end].info.set_port_state(PortState::Init as u8);
            self.announce(end, Change::Down);
            self.announce(end, Change::Up);
        }
    }

    fn count_interruption(&mut self, port: PortId, peer: PortId) {
        let running = self[port].state().max(self[peer].state()) >= PortState::Armed;
        self.statistics.links_dropped += u64::from(running);
    }

    pub fn activate(&mut self, port: PortId) {
        self[port].info.set_port_state(PortState::Active as u8);
        self.tell_card(port, Change::Active);
    }

    /// Tells whoever watches a port that its link came or went.
    fn announce(&mut self, port: PortId, change: Change) {
        if self.verbose {
            tracing::info!("{}: link {change:?}", self.topology.port_name(port));
        }
        match &mut self[port.node].switch {
            Some(switch) => {
                switch.info.set_port_state_change(true);
                self.raise_trap(port, 128);
            }
            None => self.tell_card(port, change),
        }
    }

    pub fn plug(&mut self, port: PortId, peer: PortId) -> Result<(), ConnectError> {
        self.topology.connect(port, peer, Rate::new(Width::X1, Speed::Sdr))?;
        self.former_peers.remove(&port);
        self.former_peers.remove(&peer);
        self.train(port);
        Ok(())
    }

    /// Pulls the cable. Returns whether there was one.
    pub fn unplug(&mut self, port: PortId) -> bool {
        self.drop_link(port);
        let Some(peer) = self.topology.disconnect(port) else { return false };
        self.former_peers.extend([(port, peer), (peer, port)]);
        true
    }

    /// Cuts a node's power for a moment: its links drop, and it loses its LIDs, keys, tables and counters.
    pub fn reboot(&mut self, node: NodeId) {
        for port in self.ports_of(node) {
            self.drop_link(port);
        }
        for port in self.ports_of(node) {
            self.forget_port(port);
            self.schedule(TRAINING_TIME, Event::Trained(port));
        }
        if let Some(switch) = &mut self[node].switch {
            switch.forget_settings();
            if switch.info.enhanced_port_0() {
                self.reinitialize(node.port(0));
            }
        }
    }

    pub fn forget_port(&mut self, port: PortId) {
        self[port].forget_settings();
        self.traps.remove(&port);
        self.leases.remove(&port);
    }

    /// Changes what a port can do, and cuts its settings to fit.
    pub fn limit_port(&mut self, port: PortId, vl_cap: Option<u8>, mtu_cap: Option<u8>) {
        let end = &mut self[port];
        if let Some(code) = vl_cap.filter(|&code| code != end.info.vl_cap()) {
            let at_cap = end.info.operational_vls() == end.info.vl_cap() && end.state() < PortState::Armed;
            end.info.set_operational_vls(if at_cap { code } else { code.min(end.info.operational_vls()) });
            end.info.set_vl_cap(code);
            end.spread_over_vls();
        }
        if let Some(code) = mtu_cap {
            end.info.set_mtu_cap(code);
            end.info.set_neighbor_mtu(code.min(end.info.neighbor_mtu()));
        }
        self.watch_vls(port);
    }

    /// The end with more VLs and the other end, if a link that carries data disagrees on them.
    fn vl_mismatch(&self, port: PortId) -> Option<(PortId, PortId)> {
        let peer = self.topology.peer(port)?;
        let (here, there) = (self[port].info.operational_vls(), self[peer].info.operational_vls());
        let running = self[port].state().min(self[peer].state()) >= PortState::Armed;
        (running && here != there).then_some(if here > there { (port, peer) } else { (peer, port) })
    }

    /// Starts the watchdog of an end that gets no flow-control updates for some of its VLs.
    pub fn watch_vls(&mut self, port: PortId) {
        if let Some((wider, _)) = self.vl_mismatch(port)
            && !std::mem::replace(&mut self[wider].watchdog_running, true)
        {
            self.schedule(WATCHDOG_TIME, Event::Watchdog(wider));
        }
    }

    pub fn watchdog_expired(&mut self, port: PortId) {
        let Some((_, peer)) = self.vl_mismatch(port).filter(|(wider, _)| *wider == port) else {
            self[port].watchdog_running = false;
            return;
        };
        for vl in data_vls(self[peer].info.operational_vls())..data_vls(self[port].info.operational_vls()) {
            self[port].counters.add(Counter::flow_control_updates(vl), 1);
        }
        // Only switches have this trap.
        if let Some(reporter) = [port, peer].into_iter().find(|end| self.is_switch(end.node)) {
            self.raise_trap(reporter, 131);
        }
        self.schedule(WATCHDOG_REPEAT, Event::Watchdog(port));
    }

    /// Takes a flapping link down, or lets it come back.
    pub fn flap(&mut self, port: PortId, series: u64) {
        let faults = self[port].faults_mut();
        let Some(flapping) = faults.flapping.as_mut().filter(|flapping| flapping.series == series) else {
            return;
        };
        let half_period = flapping.period / 2;
        faults.dark = !faults.dark;
        if faults.dark {
            flapping.flaps_left -= 1;
            self.drop_link(port);
        } else {
            faults.flapping.take_if(|flapping| flapping.flaps_left == 0);
            self.train(port);
        }
        self.schedule(half_period, Event::Flap(port, series));
    }
}
