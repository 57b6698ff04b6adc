//! Reading and writing the attributes that are blocks of a table.

use fabric::PortId;
use mad::attr::{
    GuidInfo, LinearForwardingTable, MulticastForwardingTable, PKeyTable, SlToVlTable, VlArbitrationTable,
};
use mad::status;

use super::{Answer, Request, answer, require};
use crate::Change;
use crate::network::Network;
use crate::node::SlToVl;

/// A table with one block replaced, cut to its capacity and without its trailing zeros.
fn with_block<T: Copy + Default + PartialEq>(
    table: &[T],
    first: usize,
    block: impl Iterator<Item = T>,
    capacity: usize,
) -> Box<[T]> {
    let mut table = table.to_vec();
    table.resize(capacity, T::default());
    table.iter_mut().skip(first).zip(block).for_each(|(entry, new)| *entry = new);
    while table.pop_if(|last| *last == T::default()).is_some() {}
    table.into()
}

impl Network {
    pub(super) fn access_guids(&mut self, request: &Request) -> Answer {
        let end = self.end_port(request.at);
        let first = request.modifier as usize * GuidInfo::ENTRIES;
        let capacity = self[end].info.guid_cap().into();
        require(first < capacity)?;
        if let Some(new) = request.written::<GuidInfo>() {
            self[end].aliases = with_block(&self[end].aliases, first, new.iter(), capacity);
            self.tell_card(end, Change::Guids);
        }
        let mut block: GuidInfo = self[end].aliases.iter().skip(first).copied().collect();
        if first == 0 {
            block.set(0, self.topology[end].guid);
        }
        answer(&block)
    }

    pub(super) fn access_pkeys(&mut self, request: &Request) -> Answer {
        let port = self.switch_port_or_entry(request.at, request.modifier >> 16)?;
        let first = (request.modifier & 0xffff) as usize * PKeyTable::ENTRIES;
        let capacity = usize::from(match &self[port.node].switch {
            Some(switch) if port.number != 0 => switch.info.partition_enforcement_cap(),
            _ => self[port.node].pkey_capacity,
        });
        require(first < capacity)?;
        if let Some(new) = request.written::<PKeyTable>() {
            let table = with_block(self[port].pkeys(), first, new.iter(), capacity);
            if *table != *self[port].pkeys() {
                self[port].pkeys = Some(table);
                self.tell_card(port, Change::PKeys);
            }
        }
        answer(&self[port].pkeys().iter().skip(first).copied().collect::<PKeyTable>())
    }

    pub(super) fn access_sl_to_vl(&mut self, request: &Request) -> Answer {
        let (at, modifier) = (request.at, request.modifier);
        let is_switch = self.is_switch(at.node);
        let all_inputs = !is_switch || modifier & SlToVlTable::ALL_INPUT_PORTS != 0;
        let all_outputs = is_switch && modifier & SlToVlTable::ALL_OUTPUT_PORTS != 0;
        let input = self.switch_port_or_entry(at, if all_inputs { 0 } else { modifier >> 8 & 0xff })?.number;
        let output = self.switch_port_or_entry(at, if all_outputs { 1 } else { modifier & 0xff })?;
        if let Some(SlToVlTable(new)) = request.written() {
            let device = &mut self[at.node];
            let inputs = device.ports.len();
            let outputs = if all_outputs { 0..=device.port_count() } else { output.number..=output.number };
            for port in &mut device.ports[usize::from(*outputs.start())..=usize::from(*outputs.end())] {
                write_sl_to_vl(port, (!all_inputs).then_some(input), inputs, new);
            }
            self.tell_card(output, Change::SlToVl);
        }
        answer(&SlToVlTable(self[output].sl_to_vl_from(input)))
    }

    pub(super) fn access_arbitration(&mut self, request: &Request) -> Answer {
        let port = self.switch_port_or_entry(request.at, request.modifier & 0xffff)?;
        // Blocks 2 and 4 hold the entries from 32 up, which these ports do not have.
        let block = request.modifier >> 16;
        require(matches!(block, 1 | 3) && !self[port.node].is_base_port_0(port.number))?;
        let table = &mut self[port].arbitration[block as usize / 2];
        if let Some(new) = request.written::<VlArbitrationTable>() {
            table.iter_mut().zip(new.iter()).for_each(|(entry, new)| *entry = new & 0x0fff);
        }
        answer(&table.iter().copied().collect::<VlArbitrationTable>())
    }

    pub(super) fn access_unicast_table(&mut self, request: &Request) -> Answer {
        const SIZE: usize = LinearForwardingTable::ENTRIES;
        let switch = self[request.at.node].switch.as_mut().ok_or(status::UNSUPPORTED_ATTRIBUTE)?;
        let first = request.modifier as usize * SIZE;
        require(first < switch.info.linear_fdb_cap().into())?;
        if let Some(new) = request.data {
            if switch.unicast.len() < first + SIZE {
                // The table is as large as the subnet, so growing it by doubling would waste much.
                let wanted = (first + SIZE).max(usize::from(switch.info.linear_fdb_top()) + 1).next_multiple_of(1024);
                switch.unicast.reserve_exact(wanted - switch.unicast.len());
                switch.unicast.resize(wanted, LinearForwardingTable::NO_PORT);
            }
            switch.unicast[first..first + SIZE].copy_from_slice(new);
        }
        let block = switch.unicast.get(first..).and_then(<[u8]>::first_chunk);
        Ok(block.copied().unwrap_or([LinearForwardingTable::NO_PORT; SIZE]))
    }

    pub(super) fn access_multicast_table(&mut self, request: &Request) -> Answer {
        const SIZE: usize = MulticastForwardingTable::ENTRIES;
        let device = &mut self[request.at.node];
        let switch = device.switch.as_mut().ok_or(status::UNSUPPORTED_ATTRIBUTE)?;
        let positions = device.ports.len().div_ceil(16);
        let (position, first) = (request.modifier as usize >> 28, (request.modifier as usize & 0x1ff) * SIZE);
        require(position < positions && first < switch.info.multicast_fdb_cap().into())?;
        let places = (first..first + SIZE).map(|group| group * positions + position);
        if let Some(new) = request.written::<MulticastForwardingTable>() {
            let existing_ports = u16::MAX >> (16 * (position + 1)).saturating_sub(device.ports.len());
            switch.multicast.resize(switch.multicast.len().max((first + SIZE) * positions), 0);
            places.clone().zip(new.iter()).for_each(|(place, mask)| switch.multicast[place] = mask & existing_ports);
        }
        let masks = places.map(|place| switch.multicast.get(place).copied().unwrap_or(0));
        answer(&masks.collect::<MulticastForwardingTable>())
    }

    /// The port that a table's modifier names on a switch. Other nodes ignore that part of the modifier.
    fn switch_port_or_entry(&self, at: PortId, number: u32) -> Result<PortId, u16> {
        if self.is_switch(at.node) { self.port_named(at, number) } else { Ok(at) }
    }
}

/// Writes the table for one input port, or for all of them. A port keeps one copy while they are all alike.
fn write_sl_to_vl(port: &mut crate::node::Port, input: Option<u8>, inputs: usize, new: SlToVl) {
    if let Some(input) = input {
        if port.sl_to_vl_from(input) == new {
            return;
        }
        if port.sl_to_vl_by_input.is_empty() {
            port.sl_to_vl_by_input = vec![port.sl_to_vl; inputs].into();
        }
        port.sl_to_vl_by_input[usize::from(input)] = new;
    }
    if input.is_none() || port.sl_to_vl_by_input.iter().all(|map| *map == new) {
        port.sl_to_vl = new;
        port.sl_to_vl_by_input = Box::default();
    }
}
