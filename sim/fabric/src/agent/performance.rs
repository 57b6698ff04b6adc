//! The performance agent.

use std::time::Duration;

use fabric::PortId;
use mad::attr::{ClassPortInfo, capability2};
use mad::layout::write_bits;
use mad::perf::capability::{ALL_PORT_SELECT, EXTENDED_WIDTH, TRANSMIT_WAIT};
use mad::perf::capability2::EXTENDED_ERRORS;
use mad::perf::{ALL_PORTS, PortCounters, PortCountersExtended};
use mad::{Attribute, Packet, method, status};

use super::require;
use crate::counters::{COUNTER_SETS, Counter, Direction, EXTENDED_TRAFFIC, ceiling};
use crate::network::Network;

impl Network {
    /// Carries out a Get, or a Set, which clears the selected counters.
    pub(super) fn measure(&mut self, at: PortId, packet: &mut Packet) -> Result<(), u16> {
        let is_switch = self.is_switch(at.node);
        // Nodes that are capable of HDR or more stand for the devices that have 64-bit error counters.
        let has_long_errors =
            self[self.end_port(at)].info.capability_mask2() & (capability2::HDR | capability2::NDR) != 0;
        if packet.attribute() == ClassPortInfo::ID {
            let info = ClassPortInfo::default()
                .with_base_version(1)
                .with_class_version(1)
                .with_capability_mask(EXTENDED_WIDTH | TRANSMIT_WAIT | if is_switch { ALL_PORT_SELECT } else { 0 })
                .with_capability_mask2(if has_long_errors { EXTENDED_ERRORS } else { 0 })
                .with_response_time(18);
            *packet = packet.with_payload(&info);
            return Ok(());
        }
        let set = COUNTER_SETS.iter().find(|set| set.id == packet.attribute()).ok_or(status::UNSUPPORTED_ATTRIBUTE)?;
        let asked: PortCounters = packet.payload();
        let numbers = match asked.port_select() {
            ALL_PORTS if is_switch => 0..=self[at.node].port_count(),
            number => {
                let number = self.port_named(at, number.into())?.number;
                require(!self[at.node].is_base_port_0(number)).map(|()| number..=number)?
            }
        };
        let ports = numbers.map(|number| at.node.port(number));
        let mut cleared = u32::from(asked.counter_select());
        let mut counters = &set.counters[..];
        if set.id == PortCounters::ID {
            cleared |= u32::from(asked.counter_select2()) << 16;
        } else if set.id == PortCountersExtended::ID && has_long_errors {
            // CounterSelect2 selects the errors (rdma-core infiniband-diags/ibqueryerrors.c `clear_port`).
            cleared = cleared & 0xff | packet.payload::<PortCountersExtended>().counter_select2() << EXTENDED_TRAFFIC;
        } else if set.id == PortCountersExtended::ID {
            counters = &counters[..EXTENDED_TRAFFIC];
        }
        for port in ports.clone() {
            self.count_noise(port);
            [port].into_iter().chain(self.topology.peer(port)).for_each(|end| self.count_traffic(end));
            if packet.method() == method::SET {
                let selected = counters.iter().enumerate().filter(|(bit, _)| cleared >> bit & 1 != 0);
                selected.for_each(|(_, (counter, _))| self[port].counters.set(*counter, 0));
            }
        }
        let data = packet.data_mut();
        data[4..].fill(0);
        for &(counter, field) in counters {
            let sum = ports.clone().fold(0u64, |sum, port| sum.saturating_add(self[port].counters.get(counter)));
            write_bits(data, field.offset, field.width, sum.min(ceiling(field.width)));
        }
        Ok(())
    }

    /// Brings the counters up to date with the load that the console has given a port.
    pub fn count_traffic(&mut self, port: PortId) {
        let now = self.now;
        let Some(traffic) = self[port].faults.as_mut().and_then(|faults| faults.traffic.as_mut()) else { return };
        let due = traffic.per_second.map(|rate| (rate * (now - traffic.since).as_secs_f64()) as u64);
        let before = std::mem::replace(&mut traffic.counted, due);
        if let Some(peer) = self.topology.peer(port).filter(|_| self[port].has_link()) {
            let words = due[0].saturating_sub(before[0]);
            self[port].counters.count_stream(Direction::Transmit, words);
            self[peer].counters.count_stream(Direction::Receive, words);
            self[port].counters.add(Counter::TRANSMIT_WAIT, due[1].saturating_sub(before[1]));
        }
    }

    /// Brings the symbol errors of a noisy cable up to date.
    pub fn count_noise(&mut self, port: PortId) {
        let (now, port) = (self.now, &mut self[port]);
        if let Some((per_second, counted_to)) = port.faults.as_mut().and_then(|faults| faults.noise.as_mut()) {
            let errors = ((now - *counted_to).as_secs_f64() * *per_second as f64).floor();
            *counted_to = *counted_to + Duration::from_secs_f64(errors / *per_second as f64);
            port.counters.add(Counter::SYMBOL_ERRORS, errors as u64);
        }
    }
}
