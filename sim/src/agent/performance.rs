//! The performance agent.

use std::time::Duration;

use fabric::PortId;
use mad::attr::ClassPortInfo;
use mad::layout::write_bits;
use mad::perf::capability::{ALL_PORT_SELECT, EXTENDED_WIDTH, TRANSMIT_WAIT};
use mad::perf::{ALL_PORTS, PortCounters};
use mad::{Attribute, Packet, method, status};

use super::require;
use crate::counters::{COUNTER_SETS, Counter, ceiling};
use crate::network::Network;

impl Network {
    /// Carries out a Get, or a Set, which clears the selected counters.
    pub(super) fn measure(&mut self, at: PortId, packet: &mut Packet) -> Result<(), u16> {
        let is_switch = self.is_switch(at.node);
        if packet.attribute() == ClassPortInfo::ID {
            let info = ClassPortInfo::default()
                .with_base_version(1)
                .with_class_version(1)
                .with_capability_mask(EXTENDED_WIDTH | TRANSMIT_WAIT | if is_switch { ALL_PORT_SELECT } else { 0 })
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
        if set.id == PortCounters::ID {
            cleared |= u32::from(asked.counter_select2()) << 16;
        }
        for port in ports.clone() {
            self.count_noise(port);
            if packet.method() == method::SET {
                let selected = set.counters.iter().filter(|(counter, ..)| cleared >> counter.1 & 1 != 0);
                selected.for_each(|(counter, ..)| self[port].counters.set(*counter, 0));
            }
        }
        let data = packet.data_mut();
        data[4..].fill(0);
        for &(counter, field) in &set.counters {
            let sum = ports.clone().fold(0u64, |sum, port| sum.saturating_add(self[port].counters.get(counter)));
            write_bits(data, field.offset, field.width, sum.min(ceiling(field.width)));
        }
        Ok(())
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
