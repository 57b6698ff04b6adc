//! Mellanox's own attributes: firmware versions, cables, and the registers of sensors and fans.

use crate::{Attribute, Packet, class, method};

pub const VENDOR_ID: u32 = 0x2c9;
/// The I2C address of a module's memory (Linux mlx4/port.c `I2C_ADDR_LOW`).
pub const MODULE_ADDRESS: u8 = 0x50;
/// The most bytes of it that [`CableInfo`] carries.
pub const MOST_MODULE_BYTES: usize = 48;

/// Why a module was not read: the high byte of [`CableInfo`]'s status (Linux mlx4/port.c `cable_info_err`).
pub mod cable_error {
    pub const INVALID_PORT: u8 = 1;
    /// This is also [`Mcia`](super::Mcia)'s status for an empty cage (Linux mlxsw/reg.h).
    pub const NOT_CONNECTED: u8 = 3;
    pub const NO_EEPROM: u8 = 4;
    pub const INVALID_PAGE: u8 = 5;
    pub const INVALID_ADDRESS: u8 = 6;
    pub const INVALID_I2C_ADDRESS: u8 = 7;
}

crate::layout! {
    /// Of class [`MELLANOX_2`](class::MELLANOX_2), whose attributes begin with a key of eight bytes (rdma-core
    /// infiniband-diags/vendstat.c `is4_general_info_t`).
    pub struct GeneralInfo[140] = 0x17 {
        hardware_revision: u16 = 64, 16;
        device_id: u16 = 80, 16;
        major: u8 = 328, 8;
        minor: u8 = 336, 8;
        sub_minor: u8 = 344, 8;
        /// Names the board, and so the firmware image that fits it.
        psid: [u8; 16] = 448, 128;
        extended_major: u32 = 608, 32;
        extended_minor: u32 = 640, 32;
        extended_sub_minor: u32 = 672, 32;
        /// Whether the device has [`AccessRegister`] (mstflint mtcr_ib_ofed.c `mib_supports_reg_access_gmp`).
        has_register_access: bool = 1099, 1;
    }

    /// Of the same class. The modifier is the register's id, and a Get only reads (mstflint mtcr_ib_ofed.c
    /// `mib_send_gmp_access_reg_mad`).
    pub struct AccessRegister[232] = 0x51 {
        register: [u8; 220] = 96, 1760;
    }

    /// An SMP that reads a module's memory (Linux mlx4/port.c `mlx4_cable_info`). Linux asks only its own adapter; we
    /// name a switch's port in the modifier, as for PortInfo.
    pub struct CableInfo[64] = 0xff60 {
        i2c_address: u8 = 0, 8;
        page: u8 = 8, 8;
        offset: u16 = 16, 16;
        size: u16 = 48, 16;
        data: [u8; MOST_MODULE_BYTES] = 128, 384;
    }
}

// Registers, each with its id. All but PLIB are from Linux mlxsw/reg.h.
crate::layout! {
    /// The module that a local port's first lane leads to.
    pub struct Pmlp[64] = 0x5002 {
        local_port: u8 = 8, 8;
        /// The number of lanes, or 0 if the port is not in use.
        width: u8 = 24, 8;
        slot: u8 = 52, 4;
        module: u8 = 56, 8;
    }

    /// The InfiniBand number of a switch's local port (mstflint reg_access_switch_layouts.c `plib_reg_ext`).
    pub struct Plib[16] = 0x500a {
        local_port: u8 = 8, 8;
        ib_port: u16 = 22, 10;
    }

    /// Which fans there are.
    pub struct Mfcr[8] = 0x9001 {
        /// A bit for each tachometer.
        tacho_active: u16 = 38, 10;
    }

    /// A fan's speed.
    pub struct Mfsm[8] = 0x9003 {
        tacho: u8 = 4, 4;
        rpm: u16 = 48, 16;
    }

    /// The fans that are too slow.
    pub struct Fore[12] = 0x9007 {
        /// A bit for each tachometer.
        fan_under_limit: u16 = 6, 10;
    }

    pub struct Mtcap[8] = 0x9009 {
        sensor_count: u8 = 25, 7;
    }

    /// A sensor. Temperatures are signed, in eighths of a degree Celsius.
    pub struct Mtmp[32] = 0x900a {
        sensor_index: u16 = 20, 12;
        temperature: u16 = 48, 16;
        threshold_high: u16 = 112, 16;
    }

    /// Reads a module's memory. The register has room for 128 bytes.
    pub struct Mcia[148] = 0x9014 {
        module: u8 = 8, 8;
        slot: u8 = 16, 4;
        status: u8 = 24, 8;
        i2c_address: u8 = 32, 8;
        page: u8 = 40, 8;
        offset: u16 = 48, 16;
        size: u16 = 80, 16;
        data: [u8; MOST_MODULE_BYTES] = 128, 384;
    }
}

impl GeneralInfo {
    /// Major, minor and sub-minor. Devices before InfiniScale IV have their software's version where the extended
    /// fields are, which reads as a major version of 0 or above 65,535.
    pub fn firmware(&self) -> [u32; 3] {
        match self.extended_major() {
            major @ 1..=0xffff => [major, self.extended_minor(), self.extended_sub_minor()],
            _ => [self.major(), self.minor(), self.sub_minor()].map(u32::from),
        }
    }
}

impl AccessRegister {
    pub fn holding<R: Attribute>(register: &R) -> Self {
        let mut bytes = [0; 220];
        crate::layout::copy_prefix(&mut bytes, register.as_bytes());
        Self::default().with_register(bytes)
    }

    pub fn held<R: Attribute>(&self) -> R {
        R::from_bytes(&self.register())
    }

    /// The request that reads a register, whose index fields say which one.
    pub fn get<R: Attribute>(register: &R) -> Packet {
        Packet::request(class::MELLANOX_2, method::GET, Self::ID, R::ID.into()).with_payload(&Self::holding(register))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Layout;

    /// Linux gives a field as its dword's byte offset, its shift and its width.
    #[test]
    fn registers_have_their_fields_where_linux_puts_them() {
        fn words(layout: &impl Layout) -> Vec<u32> {
            layout.as_bytes().as_chunks().0.iter().map(|word| u32::from_be_bytes(*word)).collect()
        }
        assert_eq!(words(&Mfcr::default().with_tacho_active(0x3ff)), [0, 0x3ff << 16]);
        assert_eq!(words(&Mfsm::default().with_tacho(15).with_rpm(0xffff)), [15 << 24, 0xffff]);
        assert_eq!(words(&Fore::default().with_fan_under_limit(0x3ff))[0], 0x3ff << 16);
        assert_eq!(words(&Mtcap::default().with_sensor_count(0x7f))[0], 0x7f);
        let mtmp = Mtmp::default().with_sensor_index(0xfff).with_temperature(1).with_threshold_high(2);
        assert_eq!(words(&mtmp)[..4], [0xfff, 1, 0, 2]);
        let pmlp = Pmlp::default().with_local_port(1).with_width(2).with_slot(3).with_module(4);
        assert_eq!(words(&pmlp)[..2], [1 << 16 | 2, 3 << 8 | 4]);
        let mcia = Mcia::default().with_module(1).with_slot(2).with_status(3).with_i2c_address(4).with_page(5);
        let mcia = mcia.with_offset(6).with_size(7).with_data([8; 48]);
        assert_eq!(words(&mcia)[..5], [1 << 16 | 2 << 12 | 3, 4 << 24 | 5 << 16 | 6, 7, 0, 0x0808_0808]);
        assert_eq!(words(&GeneralInfo::default().with_has_register_access(true))[0x88 / 4], 1 << 20);
    }
}
