//! The MADs that wait for the programs on each port.

use std::collections::VecDeque;

use fabric::PortId;
use mad::Packet;
use rustc_hash::FxHashMap;

use crate::Frame;

/// A program that does not read loses the MADs beyond this number.
const MOST_FRAMES: usize = 65_536;
/// The wires on one port are told apart by the top bits of their transaction ids, as in ibsim.
pub(crate) const SLOT_SHIFT: u32 = 48;

/// A wire's port, and its place among the wires there.
pub(crate) type WireId = (PortId, u16);

#[derive(Default)]
pub(crate) struct Listener {
    pub frames: VecDeque<Box<Frame>>,
    pub is_sm: bool,
    /// It gets the port's requests while no wire there is a subnet manager's.
    pub serves: bool,
}

/// Every open wire.
#[derive(Default)]
pub(crate) struct Listeners {
    by_port: FxHashMap<PortId, Vec<Option<Listener>>>,
    /// A wire's queue has stopped being empty since this was last cleared.
    pub woken: bool,
}

impl Listeners {
    pub fn is_used(&self, port: PortId) -> bool {
        self.by_port.get(&port).is_some_and(|slots| slots.iter().any(Option::is_some))
    }

    pub fn has_input(&self, (port, slot): WireId) -> bool {
        let listener = self.by_port.get(&port).and_then(|slots| slots.get(usize::from(slot))?.as_ref());
        listener.is_some_and(|listener| !listener.frames.is_empty())
    }

    /// Each port that has wires, their number, and whether one is a subnet manager's.
    pub fn summary(&self) -> Vec<(PortId, usize, bool)> {
        let summary = |(port, slots): (&PortId, &Vec<Option<Listener>>)| {
            (*port, slots.iter().flatten().count(), slots.iter().flatten().any(|listener| listener.is_sm))
        };
        let mut ports: Vec<_> = self.by_port.iter().map(summary).filter(|(_, wires, _)| *wires != 0).collect();
        ports.sort();
        ports
    }

    pub fn slot(&mut self, (port, slot): WireId) -> &mut Option<Listener> {
        let slots = self.by_port.entry(port).or_default();
        if slots.len() <= slot.into() {
            slots.resize_with(usize::from(slot) + 1, || None);
        }
        &mut slots[usize::from(slot)]
    }

    /// Queues a MAD for the wire that should have it, or gives the frame back.
    pub fn deliver(&mut self, port: PortId, packet: &Packet, frame: Box<Frame>) -> Result<(), Box<Frame>> {
        let Some(slots) = self.by_port.get_mut(&port) else { return Err(frame) };
        let first = |test: fn(&Listener) -> bool| slots.iter().position(|slot| slot.as_ref().is_some_and(test));
        let slot = if packet.is_response() {
            Some((packet.tid() >> SLOT_SHIFT) as usize).filter(|slot| *slot < slots.len()).or(Some(0))
        } else {
            first(|listener| listener.is_sm).or_else(|| first(|listener| listener.serves))
        };
        let Some(listener) = slot.and_then(|slot| slots.get_mut(slot)?.as_mut()) else {
            return Err(frame);
        };
        if listener.frames.len() < MOST_FRAMES {
            self.woken |= listener.frames.is_empty();
            listener.frames.push_back(frame);
        }
        Ok(())
    }
}
