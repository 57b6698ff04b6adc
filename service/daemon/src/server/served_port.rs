//! A port that clients share: who owns each agent, and handing its MADs to them.

use std::collections::{BTreeMap, HashMap};
use std::time::UNIX_EPOCH;

use mad::{AgentId, MadPort, Message, Mux, Time, Wire};
use protocol::Reply;

use super::connection::Connection;
use super::detachable::DetachableWire;

pub(super) struct ServedPort {
    pub mux: Mux<DetachableWire>,
    /// Each agent's connection, and its number there.
    pub owners: BTreeMap<AgentId, (usize, u8)>,
    /// The connection that holds IsSM.
    pub manager: Option<usize>,
    pub users: usize,
    /// A card's port must answer its subnet manager even with no client.
    pub is_permanent: bool,
}

impl ServedPort {
    pub fn new(wire: Box<dyn Wire>) -> Self {
        let mux = Mux::new(DetachableWire::new(wire));
        Self { mux, owners: BTreeMap::new(), manager: None, users: 0, is_permanent: false }
    }

    // A detachable wire keeps its errors to itself, so the mux's results below are always `Ok`.

    pub fn release(&mut self, agent: AgentId) {
        self.owners.remove(&agent);
        let _ = self.mux.flush().and_then(|()| self.mux.unregister(agent));
    }

    pub fn set_manager(&mut self, manager: Option<usize>) {
        self.manager = manager;
        let _ = self.mux.set_is_sm(manager.is_some());
    }

    pub fn is_needed(&self) -> bool {
        self.is_permanent || self.users > 0 || self.mux.deadline() != Time::NEVER
    }

    /// Returns whether any MAD moved.
    pub fn poll(&mut self, now: Time, message: &mut Message, connections: &mut HashMap<usize, Connection>) -> bool {
        let moved = self.mux.poll(now).unwrap_or(false);
        while self.mux.take(message) {
            let Some(&(owner, agent)) = self.owners.get(&message.agent) else { continue };
            let listener = connections.get(&owner).and_then(|owner| owner.partner).unwrap_or(owner);
            let Some(client) = connections.get_mut(&listener) else { continue };
            if message.timed_out || message.packet().is_response() || client.admits(message) {
                let (timed_out, peer) = (message.timed_out, message.peer);
                client.send(&Reply::Delivery { agent, timed_out, peer, mad: &message.bytes });
            }
        }
        moved
    }

    /// Sends the captured MADs to the clients that capture. The wire records them only while there are any.
    pub fn forward_captured(&mut self, anybody_captures: bool, connections: &mut HashMap<usize, Connection>) {
        let seen =
            std::mem::replace(&mut self.mux.wire().captured, anybody_captures.then(Vec::new)).unwrap_or_default();
        if seen.is_empty() {
            return;
        }
        let lid = self.mux.status().map_or(0, |status| status.lid);
        for client in connections.values_mut() {
            for captured in &seen {
                let Some(missed) = client.capture else { break };
                if client.is_slow() {
                    client.capture = Some(missed.saturating_add(1));
                    continue;
                }
                client.capture = Some(0);
                let unix_ns = captured.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
                let (outbound, peer) = (captured.outbound, captured.peer);
                client.send(&Reply::Captured { unix_ns, outbound, lid, peer, missed, mad: &captured.packet.0 });
            }
        }
    }
}
