//! A strict model of a ConnectX-3, cabled into the simulated fabric.
//!
//! It is written from Linux's mlx4 drivers and shares no layout with ours, so that the two cannot agree on a mistake.
//! It refuses what a card would refuse or choke on, and keeps a record of that. It carries MADs, unreliable
//! datagrams, reliable connections and Ethernet frames.

mod bus;
mod bytes;
mod commands;
mod completions;
mod config;
mod device;
mod ethernet;
mod events;
mod flash;
mod hcr;
mod headers;
mod icm;
mod local;
mod multicast;
mod ports;
mod profile;
mod queries;
mod queue_pairs;
mod receive;
mod record;
mod regions;
mod reliable;
mod segments;
mod send;
mod shared;

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use fabric::NodeId;
pub use flash::StoredType;
pub use hcr::Fault;
pub use ports::{Cable, PortType};
pub use profile::Profile;
pub use record::{Command, Counts, Refusal, Rule};

use self::profile::{PORT_TABLE_LEN, PORTS};
#[cfg(target_os = "linux")]
pub(crate) use self::{
    bus::{Memory, VECTORS, Window},
    config::{CONFIG_SIZE, DOORBELLS_SIZE, REGISTERS_SIZE},
};
pub(crate) use self::{device::Device, shared::Shared};
use crate::{CardIdentity, Error, Frame, Simulator};

/// Which card it is, and what to remember of its use.
#[derive(Debug)]
pub struct Setup {
    pub profile: &'static Profile,
    pub cables: [Cable; PORTS as usize],
    /// The port types in flash.
    pub stored_types: [StoredType; PORTS as usize],
    /// Whether to keep every command and every packet sent, without bound.
    pub record: bool,
    /// Where to write a line for each command, reset and refusal.
    pub trace: Option<File>,
}

impl Default for Setup {
    fn default() -> Self {
        let (cables, stored_types) = Default::default();
        Self { profile: Profile::ALL[0], cables, stored_types, record: false, trace: None }
    }
}

/// A card in the place of one host of a fabric. Clones are the same card.
#[derive(Clone)]
pub struct Model {
    pub(crate) card: Arc<Shared>,
    simulator: Simulator,
    next_address: Arc<AtomicU64>,
}

impl Model {
    pub fn new(simulator: &Simulator, node: NodeId, setup: Setup) -> Result<Self, Error> {
        let identity = CardIdentity {
            ports: PORTS,
            device_id: setup.profile.device_id,
            revision: setup.profile.hardware_id >> 16,
            capability_mask: setup.profile.capability_mask,
            vl_cap: ports::EIGHT_LANES,
            mtu_cap: ports::MTU_4096,
            pkeys: PORT_TABLE_LEN,
            guids: PORT_TABLE_LEN as u8,
        };
        let card = Shared::new(Device::new(simulator.attach_card(node, &identity)?, setup));
        Ok(Self { card, simulator: simulator.clone(), next_address: Arc::new(local::FIRST_ADDRESS.into()) })
    }

    /// Hands the card to a driver in this process, in whatever state the last one left it.
    pub fn open(&self) -> Box<dyn hw::PciDevice> {
        self.card.with(local::hand_over);
        let Self { card, simulator, next_address } = self.clone();
        Box::new(local::LocalDevice { card, simulator, next_address })
    }

    /// What drivers have done wrong so far.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.card.with(|device| device.record.refusals.clone())
    }

    /// The commands that have completed, if [`Setup::record`] was set.
    pub fn commands(&self) -> Vec<Command> {
        self.card.with(|device| device.record.commands.clone())
    }

    /// The packets sent since the last call, from LRH to payload, if [`Setup::record`] was set.
    pub fn take_packets(&self) -> Vec<Vec<u8>> {
        self.card.with(|device| std::mem::take(&mut device.record.packets))
    }

    pub fn counts(&self) -> Counts {
        self.card.with(|device| {
            let (dma_mappings, dma_bytes) = device.bus.mapped();
            let (firmware_bytes, flash_writes) = (device.firmware.memory.bytes_held(), device.flash.writes);
            Counts { dma_mappings, dma_bytes, firmware_bytes, flash_writes, ..device.record.counts }
        })
    }

    /// The type that a port, 1 or 2, came up as each time it was opened.
    pub fn port_history(&self, port: u8) -> Vec<PortType> {
        self.card.with(|device| device.ports[usize::from(port) - 1].history.clone())
    }

    /// The port types in flash, which the firmware reads at its next reset.
    pub fn stored_types(&self) -> [StoredType; PORTS as usize] {
        self.card.with(|device| device.flash.stored())
    }

    /// Whether a driver holds the ownership lock.
    pub fn is_owned(&self) -> bool {
        self.card.with(|device| device.owned)
    }

    /// Lets `skipped` commands run, and spoils the one after them.
    pub fn fault_command(&self, skipped: u64, fault: Fault) {
        self.card.with(|device| device.fault = Some((device.record.counts.commands + skipped, fault)));
    }

    /// Fills the error buffer and drops the links. No command completes until the card is reset.
    pub fn fail_catastrophically(&self) {
        self.card.with(Device::fail_catastrophically);
    }

    /// Changes what is plugged into a port, 1 or 2.
    pub fn set_cable(&self, port: u8, cable: Cable) {
        self.card.with(|device| {
            device.ports[usize::from(port) - 1].cable = cable;
            device.update_link(port);
        });
    }

    /// Has a packet arrive as if from the wire, whatever the state of the link.
    pub fn inject(&self, frame: &Frame) {
        self.card.with(|device| device.receive(frame));
    }
}
