//! The MTUs and rates of paths and groups, and the selectors that ask for them.

use std::fmt;

/// An MTU. It prints in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mtu(u8);

impl Mtu {
    pub const SMALLEST: Self = Self(1);
    pub const LARGEST: Self = Self(5);
    /// 2048 bytes (OpenSM osm_base.h `OSM_DEFAULT_MGRP_MTU`).
    pub const IPOIB_DEFAULT: Self = Self(4);

    pub fn from_code(code: u8) -> Option<Self> {
        (1..=5).contains(&code).then_some(Self(code))
    }

    pub fn code(self) -> u8 {
        self.0
    }

    /// The next smaller one.
    pub fn below(self) -> Option<Self> {
        Self::from_code(self.0 - 1)
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", crate::attr::mtu_bytes(self.0))
    }
}

/// Each rate in Mb/s with its code, in rising order. The codes themselves are in order of invention.
#[rustfmt::skip]
const RATES: [(u32, u8); 23] = [
    (2_500, 2), (5_000, 5), (10_000, 3), (14_000, 11), (20_000, 6), (25_000, 15), (28_000, 19), (30_000, 4),
    (40_000, 7), (50_000, 20), (56_000, 12), (60_000, 8), (80_000, 9), (100_000, 16), (112_000, 13), (120_000, 10),
    (168_000, 14), (200_000, 17), (300_000, 18), (400_000, 21), (600_000, 22), (800_000, 23), (1_200_000, 24),
];

/// The rate of a path or group. It prints in Gb/s, and compares by speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathRate(u8);

impl PathRate {
    pub const SLOWEST: Self = Self(0);
    pub const FASTEST: Self = Self(RATES.len() as u8 - 1);
    /// 10 Gb/s (OpenSM osm_base.h `OSM_DEFAULT_MGRP_RATE`).
    pub const IPOIB_DEFAULT: Self = Self(2);

    pub fn from_code(code: u8) -> Option<Self> {
        RATES.iter().position(|rate| rate.1 == code).map(|rank| Self(rank as u8))
    }

    /// The fastest that does not exceed `mbps`, or else the slowest.
    pub fn at_most(mbps: u32) -> Self {
        Self(RATES.partition_point(|rate| rate.0 <= mbps).saturating_sub(1) as u8)
    }

    pub fn code(self) -> u8 {
        RATES[usize::from(self.0)].1
    }

    pub fn mbps(self) -> u32 {
        RATES[usize::from(self.0)].0
    }

    /// The next slower one.
    pub fn below(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }
}

impl fmt::Display for PathRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Gb/s", f64::from(self.mbps()) / 1000.0)
    }
}

/// How a query's MTU, rate or packet lifetime bounds the answer's. Answers say `Exactly`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    MoreThan = 0,
    LessThan = 1,
    Exactly = 2,
    Best = 3,
}

impl Selector {
    pub fn from_code(code: u8) -> Self {
        [Self::MoreThan, Self::LessThan, Self::Exactly, Self::Best][usize::from(code & 3)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Rate, Speed, Width};

    #[test]
    fn links_get_the_codes_that_linux_gives_them() {
        // include/rdma/ib_verbs.h `enum ib_rate`.
        let code = |speed| PathRate::at_most(Rate::new(Width::X4, speed).mbps()).code();
        assert_eq!(Speed::ALL.map(code), [3, 6, 7, 7, 12, 16, 17, 21, 23]);
        assert!(RATES.is_sorted() && (2..=24).all(|code| PathRate::from_code(code).is_some()));
        assert_eq!(format!("{} {}", PathRate::SLOWEST, PathRate::IPOIB_DEFAULT), "2.5 Gb/s 10 Gb/s");
    }
}
