//! A port's counters.

use mad::Attribute;
use mad::perf::PortCounters;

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

    pub const DLID_MAPPING: Self = Self(0x15, 3);
    pub const VL_MAPPING: Self = Self(0x15, 4);
    pub const LOOPING: Self = Self(0x15, 5);

    pub const INACTIVE: Self = Self(0x16, 0);
    pub const NEIGHBOR_MTU: Self = Self(0x16, 1);
    pub const HEAD_OF_QUEUE: Self = Self(0x16, 3);

    pub const fn flow_control_updates(vl: u8) -> Self {
        Self(0x1b, vl)
    }
}

/// Which way a packet crosses a port. The value is its offset in each pair of traffic counters.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Transmit = 0,
    Receive = 1,
}

const EXTENDED: u16 = mad::perf::PortCountersExtended::ID;
/// The first of the four traffic counters in PortCounters' CounterSelect.
const FIRST_TRAFFIC: u8 = 12;

#[derive(Clone, Default)]
pub(crate) struct Counters {
    /// Data and packets, as PortCounters has them. They are reset apart from the extended ones.
    traffic: [u32; 4],
    /// Data, packets, unicast packets and multicast packets.
    extended: [u64; 8],
    rare: Vec<(Counter, u64)>,
}

impl Counters {
    pub fn count_packet(&mut self, direction: Direction, words: u64, multicast: bool) {
        let side = direction as usize;
        self.traffic[side] = self.traffic[side].saturating_add(words as u32);
        self.traffic[2 + side] = self.traffic[2 + side].saturating_add(1);
        for (index, amount) in [(0, words), (2, 1), (if multicast { 6 } else { 4 }, 1)] {
            self.extended[index + side] = self.extended[index + side].saturating_add(amount);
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
                self.traffic[usize::from(index - FIRST_TRAFFIC)] =
                    value.try_into().unwrap_or(u32::MAX);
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

/// An attribute that holds counters.
pub(crate) struct CounterSet {
    pub id: u16,
    pub name: &'static str,
    shape: Shape,
}

enum Shape {
    /// Names, bit offsets and widths, in the order of CounterSelect.
    Listed(&'static [(&'static str, usize, usize)]),
    /// Counters of one width that follow the first word, under these names.
    Row(usize, &'static [&'static str]),
    /// Sixteen counters of one width, for the lanes or service levels, named by this prefix and their number.
    Sixteen(usize, &'static str),
}

/// Ids, names and offsets: rdma-core libibmad/mad.h `GSI_ATTR_ID` and libibmad/fields.c.
pub(crate) const COUNTER_SETS: &[CounterSet] = &[
    CounterSet {
        id: PortCounters::ID,
        name: "PortCounters",
        shape: Shape::Listed(&[
            ("SymbolErrorCounter", 32, 16),
            ("LinkErrorRecoveryCounter", 48, 8),
            ("LinkDownedCounter", 56, 8),
            ("PortRcvErrors", 64, 16),
            ("PortRcvRemotePhysicalErrors", 80, 16),
            ("PortRcvSwitchRelayErrors", 96, 16),
            ("PortXmitDiscards", 112, 16),
            ("PortXmitConstraintErrors", 128, 8),
            ("PortRcvConstraintErrors", 136, 8),
            ("LocalLinkIntegrityErrors", 152, 4),
            ("ExcessiveBufferOverrunErrors", 156, 4),
            ("VL15Dropped", 176, 16),
            ("PortXmitData", 192, 32),
            ("PortRcvData", 224, 32),
            ("PortXmitPkts", 256, 32),
            ("PortRcvPkts", 288, 32),
            ("PortXmitWait", 320, 32),
        ]),
    },
    CounterSet {
        id: EXTENDED,
        name: "PortCountersExtended",
        shape: Shape::Listed(&[
            ("PortXmitData", 64, 64),
            ("PortRcvData", 128, 64),
            ("PortXmitPkts", 192, 64),
            ("PortRcvPkts", 256, 64),
            ("PortUnicastXmitPkts", 320, 64),
            ("PortUnicastRcvPkts", 384, 64),
            ("PortMulticastXmitPkts", 448, 64),
            ("PortMulticastRcvPkts", 512, 64),
        ]),
    },
    CounterSet {
        id: 0x15,
        name: "PortRcvErrorDetails",
        shape: Shape::Row(
            16,
            &[
                "PortLocalPhysicalErrors",
                "PortMalformedPacketErrors",
                "PortBufferOverrunErrors",
                "PortDLIDMappingErrors",
                "PortVLMappingErrors",
                "PortLoopingErrors",
            ],
        ),
    },
    CounterSet {
        id: 0x16,
        name: "PortXmitDiscardDetails",
        shape: Shape::Row(
            16,
            &[
                "PortInactiveDiscards",
                "PortNeighborMTUDiscards",
                "PortSwLifetimeLimitDiscards",
                "PortSwHOQLifetimeLimitDiscards",
            ],
        ),
    },
    CounterSet {
        id: 0x17,
        name: "PortOpRcvCounters",
        shape: Shape::Row(32, &["PortOpRcvPkts", "PortOpRcvData"]),
    },
    CounterSet {
        id: 0x18,
        name: "PortFlowCtlCounters",
        shape: Shape::Row(32, &["PortXmitFlowPkts", "PortRcvFlowPkts"]),
    },
    CounterSet { id: 0x19, name: "PortVLOpPackets", shape: Shape::Sixteen(16, "PortVLOpPackets") },
    CounterSet { id: 0x1a, name: "PortVLOpData", shape: Shape::Sixteen(32, "PortVLOpData") },
    CounterSet {
        id: 0x1b,
        name: "PortVLXmitFlowCtlUpdateErrors",
        shape: Shape::Sixteen(2, "PortVLXmitFlowCtlUpdateErrors"),
    },
    CounterSet {
        id: 0x1c,
        name: "PortVLXmitWaitCounters",
        shape: Shape::Sixteen(16, "PortVLXmitWaitCounters"),
    },
];

impl CounterSet {
    /// Each counter with its bit offset and width.
    pub fn fields(&self) -> impl Iterator<Item = (Counter, usize, usize)> + '_ {
        (0..=16u8).map_while(|index| {
            let at = usize::from(index);
            let (offset, width) = match self.shape {
                Shape::Listed(fields) => fields.get(at).map(|field| (field.1, field.2))?,
                Shape::Row(width, names) => names.get(at).map(|_| (32 + at * width, width))?,
                Shape::Sixteen(width, _) => (at < 16).then_some((32 + at * width, width))?,
            };
            Some((Counter(self.id, index), offset, width))
        })
    }

    /// The name of one of its [`fields`](Self::fields).
    pub fn name_of(&self, Counter(_, index): Counter) -> String {
        match self.shape {
            Shape::Listed(fields) => fields[usize::from(index)].0.into(),
            Shape::Row(_, names) => names[usize::from(index)].into(),
            Shape::Sixteen(_, prefix) => format!("{prefix}{index}"),
        }
    }
}

/// The value at which a counter of this many bits stops.
pub(crate) fn ceiling(width: usize) -> u64 {
    u64::MAX >> (64 - width)
}
