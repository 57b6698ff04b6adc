//! The settings in flash, of which the model has one: each port's link type.
//!
//! The registers are laid out as in mstflint 4.21's register_access_table.adb (`config_item_ext`, `mfrl_reg_ext`) and
//! tools_open_layouts.c, and the item as in its mlxconfig_host.db (`nv_vpi_link_type`). The modelled function drives the
//! card's first port.

const MGIR: u16 = 0x9020;
const MNVDA: u16 = 0x9024;
const MFRL: u16 = 0x9028;
const MNVQC: u16 = 0x9030;
const MNVGC: u16 = 0x9034;

// mtcr_ul_com.c `return_by_reg_status`.
const DONE: u8 = 0;
const UNKNOWN_REGISTER: u8 = 4;
const UNKNOWN_METHOD: u8 = 6;
const BAD_PARAMETER: u8 = 7;

const PORTS: usize = 2;
/// The one modelled chip whose card has a second port, though not the function for it.
const DUAL_PORT_DEVICE: u16 = 0x101b;
/// The class of a physical port's items and the link type's index. The port goes in bits 16 to 23.
const LINK_TYPE: u32 = 1 << 24 | 0x12;
const INFINIBAND: u32 = 1 << 2;
const ETHERNET: u32 = 2 << 2;
const ITEM_HEADER: usize = 12;

/// The reset triggers: the PCIe link going down, and PERST.
const TRIGGERS: [u32; 2] = [1 << 3, 1 << 6];

/// A register's status, or what was wrong with a request that no tool should make.
type Answer = Result<u8, String>;

pub(crate) struct Flash {
    /// A card that is sold for one protocol has no such item.
    has_choice: bool,
    ports: usize,
    factory: u32,
    stored: [u32; PORTS],
    /// What firmware read when it last started.
    running: [u32; PORTS],
    pub writes: u64,
}

impl Flash {
    pub fn new(pci_device_id: u16, has_choice: bool, ethernet: bool) -> Self {
        let factory = if ethernet { ETHERNET } else { INFINIBAND };
        let ports = if pci_device_id == DUAL_PORT_DEVICE { PORTS } else { 1 };
        Self { has_choice, ports, factory, stored: [factory; _], running: [factory; _], writes: 0 }
    }

    /// Firmware starts afresh. A function-level reset does not do that.
    pub fn boot(&mut self) {
        self.running = self.stored;
    }

    pub fn is_ethernet(&self) -> bool {
        self.running[0] == ETHERNET
    }

    /// Reads or writes a register, in place.
    pub fn access(&mut self, register: u16, is_write: bool, data: &mut [u8]) -> Answer {
        let shortest = match register {
            MNVDA => ITEM_HEADER + 4,
            MGIR | MFRL | MNVQC | MNVGC => 8,
            _ => return Ok(UNKNOWN_REGISTER),
        };
        if data.len() < shortest {
            return Err(format!("register {register:#x} is longer than {} bytes", data.len()));
        }
        match (register, is_write) {
            (MNVDA, false) => return Ok(self.read_item(data)),
            (MNVDA, true) => return self.write_item(data),
            (MFRL, true) if TRIGGERS.contains(&word(data, 4)) => {}
            (MFRL, true) => return Err(format!("MFRL {:#x} does not name one reset trigger", word(data, 4))),
            (_, true) => return Ok(UNKNOWN_METHOD),
            (MFRL, _) => put(data, 4, 1 << 8 | TRIGGERS[0] | TRIGGERS[1]),
            // Readable and writable, or neither.
            (MNVQC, _) => put(data, 4, if self.port_of(word(data, 0)).is_some() { 3 } else { 0 }),
            // Both the factory's values and the running ones can be read.
            (MNVGC, _) => put(data, 0, 3),
            _ => {
                data.fill(0);
                put(data, 4, (self.ports as u32) << 16);
            }
        }
        Ok(DONE)
    }

    /// The index of the port whose link type this item is.
    fn port_of(&self, item: u32) -> Option<usize> {
        (0..self.ports).find(|index| self.has_choice && item == LINK_TYPE | (*index as u32 + 1) << 16)
    }

    fn read_item(&self, data: &mut [u8]) -> u8 {
        let header = word(data, 0);
        let value = match (self.port_of(word(data, 4)), header >> 22 & 3) {
            (Some(port), 0) => self.stored[port],
            (Some(port), 1) => self.running[port],
            (Some(_), 2) => self.factory,
            _ => return BAD_PARAMETER,
        };
        data[ITEM_HEADER..].fill(0);
        put(data, 0, header & !0x1ff | 4);
        put(data, ITEM_HEADER, value);
        DONE
    }

    fn write_item(&mut self, data: &[u8]) -> Answer {
        const OVERWRITE: u32 = 1 << 25;
        const WRITER: u32 = 0x1f << 16;
        let (header, item, value) = (word(data, 0), word(data, 4), word(data, ITEM_HEADER));
        let port = self.port_of(item).ok_or_else(|| format!("item {item:#010x} was written, which MNVQC forbids"))?;
        if header & !WRITER != OVERWRITE | 4 {
            return Err(format!("header {header:#010x} is not that of a next-boot value of one word"));
        }
        if ![INFINIBAND, ETHERNET].contains(&value) {
            return Err(format!("link type {value:#x} is neither InfiniBand nor Ethernet"));
        }
        self.stored[port] = value;
        self.writes += 1;
        Ok(DONE)
    }
}

pub(super) fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes([bytes[offset], bytes[offset + 1], bytes[offset + 2], bytes[offset + 3]])
}

pub(super) fn put(bytes: &mut [u8], offset: usize, value: u32) {
    bytes[offset..offset + 4].copy_from_slice(&value.to_be_bytes());
}
