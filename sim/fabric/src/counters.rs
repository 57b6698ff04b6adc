//! A port's counters.

use std::sync::LazyLock;

use mad::perf::groups::{self, CounterGroup};
use mad::perf::{PortCounters, PortCountersExtended};
use mad::{Attribute, Field, Layout};

/// A counter that seldom moves: its attribute, and its bit in that attribute's CounterSelect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Counter(pub u16, pub u8);

impl Counter {
    pub const SYMBOL_ERRORS: Self = Self(PortCounters::ID, 0);
    pub const LINK_DOWNED: Self = Self(PortCounters::ID, 2);
    pub const RECEIVE_ERRORS: Self = Self(PortCounters::ID, 3);
    pub const RELAY_ERRORS: Self = Self(PortCounters::ID, 5);
    pub const DISCARDS: Self = Self(PortCounters::ID, 6);
    pub const TRANSMIT_CONSTRAINT: Self = Self(PortCounters::ID, 7);
    pub const RECEIVE_CONSTRAINT: Self = Self(PortCounters::ID, 8);
    pub const VL15_DROPPED: Self = Self(PortCounters::ID, 11);
    pub const TRANSMIT_WAIT: Self = Self(PortCounters::ID, 16);

    pub const DLID_MAPPING: Self = Self(groups::RECEIVE_ERROR_DETAILS.id, 3);
    pub const VL_MAPPING: Self = Self(groups::RECEIVE_ERROR_DETAILS.id, 4);
    pub const LOOPING: Self = Self(groups::RECEIVE_ERROR_DETAILS.id, 5);

    pub const INACTIVE: Self = Self(groups::TRANSMIT_DISCARD_DETAILS.id, 0);
    pub const NEIGHBOR_MTU: Self = Self(groups::TRANSMIT_DISCARD_DETAILS.id, 1);
    pub const HEAD_OF_QUEUE: Self = Self(groups::TRANSMIT_DISCARD_DETAILS.id, 3);

    pub const fn flow_control_updates(vl: u8) -> Self {
        Self(groups::VL_FLOW_CONTROL_ERRORS.id, vl)
    }
}

/// Which way a packet crosses a port. The value is its offset in each pair of traffic counters.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Transmit = 0,
    Receive = 1,
}

const EXTENDED: u16 = PortCountersExtended::ID;
/// How many counters PortCountersExtended has before its errors, which only some ports show.
pub(crate) const EXTENDED_TRAFFIC: usize = 8;
/// The first of the four traffic counters in PortCounters' CounterSelect.
const FIRST_TRAFFIC: u8 = 12;

#[derive(Clone, Default)]
pub(crate) struct Counters {
    /// Data and packets, as PortCounters has them. They are reset apart from the extended ones.
    traffic: [u32; 4],
    /// Data, packets, unicast packets and multicast packets.
    extended: [u64; EXTENDED_TRAFFIC],
    rare: Vec<(Counter, u64)>,
}

impl Counters {
    /// Each of the packets has so many words.
    pub fn count_packets(&mut self, direction: Direction, packets: u64, words: u64, multicast: bool) {
        let (side, words) = (direction as usize, packets * words);
        self.traffic[side] = self.traffic[side].saturating_add(words as u32);
        self.traffic[2 + side] = self.traffic[2 + side].saturating_add(packets as u32);
        for (index, amount) in [(0, words), (2, packets), (if multicast { 6 } else { 4 }, packets)] {
            self.extended[index + side] = self.extended[index + side].saturating_add(amount);
        }
    }

    /// Counts this much data, as unicast packets of 4 KiB.
    pub fn count_stream(&mut self, direction: Direction, words: u64) {
        let (side, packets) = (direction as u8, words / 1024);
        self.add(Counter(PortCounters::ID, FIRST_TRAFFIC + side), words);
        self.add(Counter(PortCounters::ID, FIRST_TRAFFIC + 2 + side), packets);
        for (index, amount) in [(0, words), (2, packets), (4, packets)] {
            self.add(Counter(EXTENDED, index + side), amount);
        }
    }

    pub fn get(&self, counter: Counter) -> u64 {
        match counter {
            Counter(EXTENDED, index @ ..8) => self.extended[usize::from(index)],
            Counter(PortCounters::ID, index @ FIRST_TRAFFIC..16) => {
                self.traffic[usize::from(index - FIRST_TRAFFIC)].into()
            }
            _ => self.rare.iter().find(|(held, _)| *held == counter).map_or(0, |(_, value)| *value),
        }
    }

    pub fn set(&mut self, counter: Counter, value: u64) {
        match counter {
            Counter(EXTENDED, index @ ..8) => self.extended[usize::from(index)] = value,
            Counter(PortCounters::ID, index @ FIRST_TRAFFIC..16) => {
                self.traffic[usize::from(index - FIRST_TRAFFIC)] = value.try_into().unwrap_or(u32::MAX);
            }
            _ => {
                self.rare.retain(|(held, _)| *held != counter);
                if value != 0 {
                    self.rare.push((counter, value));
                }
            }
        }
    }

    pub fn add(&mut self, counter: Counter, amount: u64) {
        self.set(counter, self.get(counter).saturating_add(amount));
    }
}

/// The optional attributes that ports have. Only the details of errors, and flow-control updates, count by themselves.
const OPTIONAL: [CounterGroup; 8] = [
    groups::RECEIVE_ERROR_DETAILS,
    groups::TRANSMIT_DISCARD_DETAILS,
    groups::OPCODE_RECEIVE,
    groups::FLOW_CONTROL,
    groups::VL_OPCODE_PACKETS,
    groups::VL_OPCODE_DATA,
    groups::VL_FLOW_CONTROL_ERRORS,
    groups::VL_TRANSMIT_WAIT,
];

/// An attribute that holds counters.
pub(crate) struct CounterSet {
    pub id: u16,
    pub name: &'static str,
    /// In the order of their bits in CounterSelect.
    pub counters: Vec<(Counter, &'static Field)>,
}

impl CounterSet {
    fn new(id: u16, name: &'static str, fields: impl Iterator<Item = &'static Field>) -> Self {
        let counters = fields.filter(|field| !field.name.contains("_select") && field.name != "qp1_dropped");
        Self { id, name, counters: (0..).map(|bit| Counter(id, bit)).zip(counters).collect() }
    }
}

pub(crate) static COUNTER_SETS: LazyLock<Vec<CounterSet>> = LazyLock::new(|| {
    let short = CounterSet::new(PortCounters::ID, "PortCounters", PortCounters::FIELDS.iter());
    let mut long = CounterSet::new(EXTENDED, "PortCountersExtended", PortCountersExtended::FIELDS.iter());
    // An error or a wait is counted once, and shown at both widths.
    for (counter, field) in &mut long.counters[EXTENDED_TRAFFIC..] {
        *counter = short.counters.iter().find(|(_, twin)| twin.name == field.name).map_or(*counter, |twin| twin.0);
    }
    [short, long]
        .into_iter()
        .chain(OPTIONAL.map(|group| CounterSet::new(group.id, group.name, group.counters())))
        .collect()
});

/// The value at which a counter of this many bits stops.
pub(crate) fn ceiling(width: usize) -> u64 {
    u64::MAX >> (64 - width)
}
