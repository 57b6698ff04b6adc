//! The memory of a cable's module, in sections that one MAD can carry. None holds a latched flag, since reading
//! those clears them.
//!
//! Offsets: ethtool's qsfp.h for SFF-8636 and its cmis.h for CMIS. Temperatures are signed, in 256ths of a degree
//! Celsius, and power is in tenths of a microwatt.

use crate::Layout;

/// A run of a module's bytes. Offsets below 128 are the same on every page.
pub trait Section: Layout {
    const PAGE: u8;
    const OFFSET: u8;
}

macro_rules! sections {
    ($($name:ident = $page:literal, $offset:literal;)*) => {$(
        impl Section for $name {
            const PAGE: u8 = $page;
            const OFFSET: u8 = $offset;
        }
        const _: () = assert!($name::SIZE <= crate::mellanox::MOST_MODULE_BYTES);
    )*};
}

/// The standard that a module's memory follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standard {
    /// QSFP, QSFP+, QSFP28 and most QSFP56.
    Sff8636,
    /// QSFP-DD, OSFP and QSFP112.
    Cmis,
}

/// Values of the technology field. Those below the first are lasers.
pub mod technology {
    pub const PASSIVE_COPPER: std::ops::RangeInclusive<u8> = 0xa..=0xb;
    pub const ACTIVE_COPPER: std::ops::RangeInclusive<u8> = 0xc..=0xf;
}

crate::layout! {
    pub struct Header[3] {
        identifier: u8 = 0, 8;
        /// The module has only page 0.
        cmis_flat: bool = 16, 1;
        sff_flat: bool = 21, 1;
    }

    pub struct Thresholds[8] {
        high_alarm: u16 = 0, 16;
        low_alarm: u16 = 16, 16;
        high_warning: u16 = 32, 16;
        low_warning: u16 = 48, 16;
    }

    pub struct SffMonitors[36] {
        temperature: u16 = 0, 16;
        /// Two bytes for each lane.
        receive_power: [u8; 8] = 96, 64;
        transmit_power: [u8; 8] = 224, 64;
    }

    pub struct SffIdentity[38] {
        /// In metres, for a cable whose modules cannot be taken off.
        length: u8 = 0, 8;
        technology: u8 = 8, 4;
        vendor: [u8; 16] = 16, 128;
        part: [u8; 16] = 176, 128;
    }

    pub struct SffSerial[16] {
        serial: [u8; 16] = 0, 128;
    }

    pub struct SffTemperatureThresholds[8] {
        temperature: Thresholds = 0, 64;
    }

    pub struct SffPowerThresholds[24] {
        receive: Thresholds = 0, 64;
        transmit: Thresholds = 128, 64;
    }

    pub struct CmisTemperature[2] {
        temperature: u16 = 0, 16;
    }

    pub struct CmisIdentity[35] {
        vendor: [u8; 16] = 0, 128;
        part: [u8; 16] = 152, 128;
    }

    pub struct CmisSerial[47] {
        serial: [u8; 16] = 0, 128;
        /// The length's unit is a decimetre times ten to this power.
        length_exponent: u8 = 288, 2;
        length: u8 = 290, 6;
        technology: u8 = 368, 8;
    }

    pub struct CmisTemperatureThresholds[8] {
        temperature: Thresholds = 0, 64;
    }

    pub struct CmisPowerThresholds[24] {
        transmit: Thresholds = 0, 64;
        receive: Thresholds = 128, 64;
    }

    pub struct CmisPower[48] {
        /// Two bytes for each lane.
        transmit_power: [u8; 16] = 0, 128;
        receive_power: [u8; 16] = 256, 128;
    }
}

sections! {
    Header = 0, 0;
    SffMonitors = 0, 0x16;
    SffIdentity = 0, 0x92;
    SffSerial = 0, 0xc4;
    SffTemperatureThresholds = 3, 0x80;
    SffPowerThresholds = 3, 0xb0;
    CmisTemperature = 0, 0x0e;
    CmisIdentity = 0, 0x81;
    CmisSerial = 0, 0xa6;
    CmisTemperatureThresholds = 2, 0x80;
    CmisPowerThresholds = 2, 0xb0;
    CmisPower = 0x11, 0x9a;
}

impl Header {
    /// By the identifiers of SFF-8024 (Linux include/linux/sfp.h).
    pub fn standard(&self) -> Option<Standard> {
        match self.identifier() {
            0x0c | 0x0d | 0x11 => Some(Standard::Sff8636),
            0x18 | 0x19 | 0x1e => Some(Standard::Cmis),
            _ => None,
        }
    }
}
