//! Who gets a MAD that is for our port: firmware, an agent, an RMPP transfer, or nobody.

use super::agent::Agent;
use super::inbox::Delivery;
use super::{Mux, next_hop};
use crate::attr::SmInfo;
use crate::rmpp::{self, Progress};
use crate::{Address, AgentId, Attribute, Packet, PortError, Time, Wire, class, lid, method, status};

impl<W: Wire> Mux<W> {
    pub(super) fn dispatch(&mut self, now: Time, from: &Address, packet: &Packet) -> Result<(), PortError> {
        // Linux core/mad.c `validate_mad`.
        if packet.base_version() != 1 || class::is_subnet_management(packet.class()) != (from.qp == 0) {
            return Ok(());
        }
        if packet.method() == method::TRAP && from.lid == 0 {
            return self.forward_trap(*packet);
        }
        if is_for_firmware(packet) && self.relay(from, packet)? {
            return Ok(());
        }
        if packet.is_rmpp_control() && self.sender.handle(from, packet, &mut self.outbox) {
            if let Some(agent) = self.agents.get_mut(&requester(packet)).filter(|_| packet.is_response()) {
                agent.extend(packet, now, rmpp::PATIENCE_WITH_PEER);
            }
        } else if packet.is_response() {
            self.take_response(now, from, packet);
        } else {
            self.take_request(now, from, packet);
        }
        Ok(())
    }

    /// Gives a request to firmware. Returns whether that was the end of it.
    fn relay(&mut self, from: &Address, request: &Packet) -> Result<bool, PortError> {
        let mut response = *request;
        let is_answered = self.wire.ask_firmware(from, &mut response)?;
        if is_answered && request.method() != method::TRAP_REPRESS {
            self.reply(*from, with_route_of(request, response));
        }
        // Silence is firmware's answer to a wrong M_Key. Other classes may have an agent above us.
        Ok(is_answered || class::is_subnet_management(request.class()))
    }

    fn take_response(&mut self, now: Time, from: &Address, packet: &Packet) {
        let id = requester(packet);
        let agent = self.agents.get_mut(&id);
        let asked = agent.as_ref().filter(|_| packet.is_rmpp()).and_then(|agent| agent.awaited_method(packet));
        // Any host can subscribe to Reports. Its answer to one must not be reassembled, which could take 64 MiB.
        let may_be_long = asked != Some(method::REPORT);
        let mut whole = None;
        if packet.is_rmpp() && may_be_long && agent.as_ref().is_none_or(|agent| agent.registration.rmpp) {
            let Some(agent) = agent.filter(|_| asked.is_some()) else {
                return self.receiver.dismiss(from, packet, &mut self.outbox);
            };
            match self.receiver.handle(now, from, packet, &mut self.outbox) {
                Progress::None => return,
                Progress::Some => return agent.extend(packet, now, rmpp::PATIENCE_WITH_PEER),
                Progress::Complete(message) => whole = Some(message),
            }
            agent.complete(packet);
        } else {
            // An agent that joins segments itself gets them all (Linux core/mad.c `ib_mad_complete_recv`).
            let is_segment = packet.is_rmpp() && !self.inbox.is_full();
            let wanted = |agent: &mut Agent| {
                agent.complete(packet) || (is_segment && agent.registration.class == packet.class())
            };
            if !agent.is_some_and(wanted) {
                return;
            }
        }
        self.inbox.push(Delivery { agent: id, peer: from, timed_out: false, packet, whole });
    }

    fn take_request(&mut self, now: Time, from: &Address, packet: &Packet) {
        let Some((&id, agent)) = self.agents.iter().find(|(_, agent)| agent.serves(packet)) else {
            // Linux core/mad.c `generate_unmatched_resp`.
            if matches!(packet.method(), method::GET | method::SET) && !packet.is_rmpp() {
                self.reply(*from, packet.into_response(status::UNSUPPORTED_ATTRIBUTE));
            }
            return;
        };
        if self.inbox.is_full() {
            return;
        }
        let mut whole = None;
        if agent.registration.rmpp && packet.is_rmpp() {
            let Progress::Complete(message) = self.receiver.handle(now, from, packet, &mut self.outbox) else {
                return;
            };
            whole = Some(message);
        }
        self.inbox.push(Delivery { agent: id, peer: from, timed_out: false, packet, whole });
    }

    fn reply(&mut self, to: Address, mut response: Packet) {
        let next = next_hop(&self.wire, &mut response);
        self.post(to, response, next);
    }

    /// Firmware cannot send; it hands us its traps (Linux mlx4/mad.c `forward_trap`). Its id stays, because
    /// firmware matches the TrapRepress by it.
    fn forward_trap(&mut self, trap: Packet) -> Result<(), PortError> {
        let port = self.wire.status()?;
        if lid::is_unicast(port.sm_lid) && !trap.is_directed() {
            let queue_pair = if trap.class() == class::SUBNET_LID { Address::qp0 } else { Address::qp1 };
            self.outbox.push(Address { sl: port.sm_sl, ..queue_pair(port.sm_lid) }, trap);
        }
        Ok(())
    }
}

fn requester(response: &Packet) -> AgentId {
    AgentId((response.tid() >> 32) as u32)
}

/// Linux mlx4/mad.c `ib_process_mad`.
fn is_for_firmware(packet: &Packet) -> bool {
    let reads_or_writes = matches!(packet.method(), method::GET | method::SET);
    match packet.class() {
        class::SUBNET_LID | class::SUBNET_DIRECTED => {
            (reads_or_writes || packet.method() == method::TRAP_REPRESS) && packet.attribute() != SmInfo::ID
        }
        class::PERFORMANCE | class::MELLANOX_1 | class::MELLANOX_2 | class::CONGESTION => reads_or_writes,
        _ => false,
    }
}

/// Copies the request's directed route into firmware's response, since firmware need not keep those fields.
fn with_route_of(request: &Packet, mut response: Packet) -> Packet {
    if request.is_directed() {
        response.set_returning(true);
        response.set_hop_pointer(request.hop_pointer());
        response.set_hop_count(request.hop_count());
        response.set_dr_slid(request.dr_slid());
        response.set_dr_dlid(request.dr_dlid());
        response.set_initial_path(request.initial_path());
        response.set_return_path(request.return_path());
    }
    response
}
