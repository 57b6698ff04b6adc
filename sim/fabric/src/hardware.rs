//! What Mellanox's devices tell of themselves and their cables. The values are invented, and sound until the console
//! changes them.

use fabric::{NodeId, PortId};
use mad::attr::capability2;
use mad::mellanox::{VENDOR_ID, cable_error};

use crate::network::Network;

pub(crate) const FANS: usize = 4;
/// Below this speed a switch reports a fan.
pub(crate) const SLOWEST_FAN: u16 = 2000;
pub(crate) const HOTTEST_CHIP: f64 = 105.0;
const CONNECT_IB: u16 = 0x1011;

/// A node's firmware and sensors.
#[derive(Clone)]
pub(crate) struct Board {
    /// `None` if the node has none of Mellanox's attributes.
    pub firmware: Option<[u16; 3]>,
    pub has_registers: bool,
    pub celsius: f64,
    /// Revolutions per minute. Only a switch has fans.
    pub fans: [u16; FANS],
}

/// One end of a cable.
#[derive(Clone)]
pub(crate) struct Module {
    pub has_memory: bool,
    pub is_optical: bool,
    pub vendor: String,
    pub part: String,
    pub serial: String,
    pub meters: u8,
    pub celsius: f64,
    /// The power of the first lane. The others have [`LANE_DBM`].
    pub receive_dbm: f64,
    pub transmit_dbm: f64,
}

const LANE_DBM: f64 = -1.0;
/// High alarm, low alarm, high warning and low warning.
const CELSIUS_THRESHOLDS: [f64; 4] = [80.0, -10.0, 70.0, 0.0];
const RECEIVE_THRESHOLDS: [f64; 4] = [5.0, -13.0, 3.0, -10.0];
const TRANSMIT_THRESHOLDS: [f64; 4] = [5.0, -11.0, 3.0, -8.0];

fn temperatures(celsius: &[f64]) -> Vec<u8> {
    celsius.iter().flat_map(|celsius| ((celsius * 256.0).round() as i16).to_be_bytes()).collect()
}

fn powers(dbm: &[f64]) -> Vec<u8> {
    dbm.iter().flat_map(|dbm| ((10f64.powf(dbm / 10.0) * 1e4).round() as u16).to_be_bytes()).collect()
}

fn lanes(first_dbm: f64) -> Vec<u8> {
    powers(&[first_dbm, LANE_DBM, LANE_DBM, LANE_DBM])
}

fn padded(text: &str) -> Vec<u8> {
    text.bytes().chain(std::iter::repeat(b' ')).take(16).collect()
}

/// Runs of bytes, each with its page and its offset.
type Contents = Vec<(u8, usize, Vec<u8>)>;

impl Module {
    /// A QSFP28, with the offsets of ethtool's qsfp.h.
    fn sff_8636(&self) -> Contents {
        let (flat, technology) = if self.is_optical { (0, 0) } else { (4, 0xa0) };
        let mut contents = vec![
            (0, 0, vec![0x11, 7, flat]),
            (0, 128, vec![0x11]),
            (0, 146, vec![self.meters, technology]),
            (0, 148, padded(&self.vendor)),
            (0, 168, padded(&self.part)),
            (0, 196, padded(&self.serial)),
        ];
        if self.is_optical {
            contents.extend([
                (0, 22, temperatures(&[self.celsius])),
                (0, 34, lanes(self.receive_dbm)),
                (0, 50, lanes(self.transmit_dbm)),
                (3, 128, temperatures(&CELSIUS_THRESHOLDS)),
                (3, 176, powers(&RECEIVE_THRESHOLDS)),
                (3, 192, powers(&TRANSMIT_THRESHOLDS)),
            ]);
        }
        contents
    }

    /// An OSFP that uses four of its eight lanes, with the offsets of ethtool's cmis.h.
    fn cmis(&self) -> Contents {
        let (flat, technology) = if self.is_optical { (0, 0) } else { (0x80, 0x0a) };
        let length = if self.meters < 64 { 0x40 | self.meters } else { 0x80 | (self.meters / 10) };
        let mut contents = vec![
            (0, 0, vec![0x19, 0x50, flat]),
            (0, 128, vec![0x19]),
            (0, 129, padded(&self.vendor)),
            (0, 148, padded(&self.part)),
            (0, 166, padded(&self.serial)),
            (0, 202, vec![length]),
            (0, 212, vec![technology]),
        ];
        if self.is_optical {
            contents.extend([
                (0, 14, temperatures(&[self.celsius])),
                (2, 128, temperatures(&CELSIUS_THRESHOLDS)),
                (2, 176, powers(&TRANSMIT_THRESHOLDS)),
                (2, 192, powers(&RECEIVE_THRESHOLDS)),
                (0x11, 154, lanes(self.transmit_dbm)),
                (0x11, 186, lanes(self.receive_dbm)),
            ]);
        }
        contents
    }
}

impl Network {
    pub fn board(&self, id: NodeId) -> Board {
        let node = &self.topology[id];
        let firmware = if node.is_switch() { [9, 4, 5110] } else { [2, 42, 5000] };
        self.boards.get(&id).cloned().unwrap_or(Board {
            firmware: (node.vendor_id == VENDOR_ID).then_some(firmware),
            has_registers: node.is_switch() || node.device_id >= CONNECT_IB,
            celsius: 48.0,
            fans: [6200; FANS],
        })
    }

    /// `None` without a cable. Cables between switches are optical, and the others copper.
    pub fn module(&self, port: PortId) -> Option<Module> {
        let peer = self.topology.peer(port)?;
        let (first, is_optical) = (port.min(peer), self.is_switch(port.node) && self.is_switch(peer.node));
        Some(self.modules.get(&port).cloned().unwrap_or_else(|| Module {
            has_memory: true,
            is_optical,
            vendor: "Simulated".into(),
            part: if is_optical { "SIM-AOC" } else { "SIM-DAC" }.into(),
            serial: format!("SIM{:05}{:03}", first.node.0, first.number),
            meters: if is_optical { 10 } else { 2 },
            celsius: 41.0,
            receive_dbm: LANE_DBM,
            transmit_dbm: LANE_DBM,
        }))
    }

    /// Fills `bytes` from the memory of a port's module, or gives a [`cable_error`].
    pub fn read_module(&self, port: PortId, page: u8, offset: u16, bytes: &mut [u8]) -> Result<(), u8> {
        let module = self.module(port).ok_or(cable_error::NOT_CONNECTED)?;
        if !module.has_memory {
            return Err(cable_error::NO_EEPROM);
        }
        let contents =
            if self[port].link_capabilities().1 & capability2::NDR != 0 { module.cmis() } else { module.sff_8636() };
        if contents.iter().all(|(held, ..)| *held != page) {
            return Err(cable_error::INVALID_PAGE);
        }
        let mut memory = [0; 256];
        for (_, at, run) in contents.iter().filter(|(held, at, _)| *held == page || *at < 128) {
            memory[*at..][..run.len()].copy_from_slice(run);
        }
        let read = memory.get(offset.into()..usize::from(offset) + bytes.len()).filter(|read| !read.is_empty());
        read.map(|read| bytes.copy_from_slice(read)).ok_or(cable_error::INVALID_ADDRESS)
    }
}
