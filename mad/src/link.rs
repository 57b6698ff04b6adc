//! Node kinds, port states and link rates, with their wire codes.
//!
//! Codes: rdma-core libibmad/dump.c (`mad_dump_node_type`, `mad_dump_portstate`, `mad_dump_linkwidth`,
//! `mad_dump_linkspeed`, `mad_dump_linkspeedext`, `mad_dump_linkspeedext2`).

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NodeKind {
    Adapter = 1,
    Switch = 2,
    Router = 3,
}

impl NodeKind {
    pub fn from_code(code: u8) -> Option<Self> {
        [Self::Adapter, Self::Switch, Self::Router].into_iter().find(|kind| *kind as u8 == code)
    }
}

/// A port's logical state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PortState {
    #[default]
    Down = 1,
    Init = 2,
    Armed = 3,
    Active = 4,
}

impl PortState {
    /// Unknown codes count as Down. Code 5, ActiveDefer, is a passing state of an Active port.
    pub fn from_code(code: u8) -> Self {
        match code {
            2 => Self::Init,
            3 => Self::Armed,
            4 | 5 => Self::Active,
            _ => Self::Down,
        }
    }

    /// As `ibstat` prints it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Down => "Down",
            Self::Init => "Initializing",
            Self::Armed => "Armed",
            Self::Active => "Active",
        }
    }
}

/// Values of PortInfo's physical state.
pub mod physical_state {
    pub const SLEEP: u8 = 1;
    pub const POLLING: u8 = 2;
    pub const DISABLED: u8 = 3;
    pub const LINK_UP: u8 = 5;
}

/// A link's number of lanes, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Width {
    X1 = 1,
    X2 = 2,
    X4 = 4,
    X8 = 8,
    X12 = 12,
}

impl Width {
    pub const ALL: [Self; 5] = [Self::X1, Self::X2, Self::X4, Self::X8, Self::X12];

    pub fn lanes(self) -> u8 {
        self as u8
    }

    /// Its bit in PortInfo's width fields.
    pub fn code(self) -> u8 {
        match self {
            Self::X1 => 1,
            Self::X4 => 2,
            Self::X8 => 4,
            Self::X12 => 8,
            Self::X2 => 16,
        }
    }

    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|width| width.code() == code)
    }

    /// Reads a number of lanes.
    pub fn parse(lanes: &str) -> Option<Self> {
        let lanes: u8 = lanes.parse().ok()?;
        Self::ALL.into_iter().find(|width| width.lanes() == lanes)
    }
}

/// A lane's speed, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Speed {
    Sdr,
    Ddr,
    Qdr,
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    Xdr,
}

/// A speed's bit, by the field that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpeedCode {
    /// PortInfo's LinkSpeed fields.
    Basic(u8),
    /// Mellanox's extended port info. PortInfo says QDR meanwhile.
    Mellanox(u8),
    /// PortInfo's LinkSpeedExt fields.
    Extended(u8),
    /// PortInfo's LinkSpeedExt2 fields.
    Extended2(u8),
}

impl Speed {
    pub const ALL: [Self; 9] =
        [Self::Sdr, Self::Ddr, Self::Qdr, Self::Fdr10, Self::Fdr, Self::Edr, Self::Hdr, Self::Ndr, Self::Xdr];

    pub fn name(self) -> &'static str {
        ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR", "XDR"][self as usize]
    }

    /// The nominal rate of one lane in Mb/s (Linux core/sysfs.c `rate_show`).
    pub fn lane_mbps(self) -> u32 {
        [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000, 200_000][self as usize]
    }

    pub fn code(self) -> SpeedCode {
        use SpeedCode::{Basic, Extended, Extended2, Mellanox};
        [Basic(1), Basic(2), Basic(4), Mellanox(1), Extended(1), Extended(2), Extended(4), Extended(8), Extended2(1)]
            [self as usize]
    }

    pub fn from_code(code: SpeedCode) -> Option<Self> {
        Self::ALL.into_iter().find(|speed| speed.code() == code)
    }

    /// Reads a name, in any case.
    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|speed| speed.name().eq_ignore_ascii_case(name))
    }
}

/// A link's width and speed. It prints as `4xQDR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rate {
    pub width: Width,
    pub speed: Speed,
}

impl Rate {
    pub const fn new(width: Width, speed: Speed) -> Self {
        Self { width, speed }
    }

    /// Reads a rate such as `4xQDR`, in any case.
    pub fn parse(word: &str) -> Option<Self> {
        let (lanes, name) = word.split_once(['x', 'X'])?;
        Some(Self::new(Width::parse(lanes)?, Speed::parse(name)?))
    }

    /// The nominal rate in Mb/s.
    pub fn mbps(self) -> u32 {
        u32::from(self.width.lanes()) * self.speed.lane_mbps()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width.lanes(), self.speed.name())
    }
}
