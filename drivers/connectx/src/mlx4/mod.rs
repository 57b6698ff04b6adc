//! The driver for ConnectX, ConnectX-2 and ConnectX-3.
//!
//! It was written from Linux 6.12 and iPXE, which each module cites. `mlx4/` there is
//! drivers/net/ethernet/mellanox/mlx4, and `hw/mlx4/` and `core/` are in drivers/infiniband.

mod agent;
mod boot;
mod ethernet;
mod firmware;
mod hca;
mod icm;
mod infiniband;
mod layouts;
mod opcodes;
mod qp_context;
mod queues;
mod reset;
mod send_queue;
mod special_qp;
mod verbs;

use hw::PciDevice;
use hw::config;
use mad::attr::{NodeDescription, NodeInfo};
use mad::{Address, Layout, Packet};
use sysfs::PortType;

use self::boot::{Booted, boot};
use self::firmware::{Command, Firmware};
use self::hca::Hca;
use self::layouts::Capabilities;
use self::opcodes::SET_NODE;
use self::queues::{CompletionQueue, EventQueue};
use self::special_qp::RawSends;
use crate::common::{Driver, EthernetLink, Identity, Loaded, News, Port};
use crate::error::optional;
use crate::function::Function;
use crate::headers::GlobalHeader;
use crate::port_tables::Agent;
use crate::{Card, Facts, Options, Result};

struct Mlx4 {
    hca: Hca,
    events: EventQueue,
    /// The raw Ethernet queue pairs, with their ports.
    receivers: Vec<(u8, u32)>,
}

/// A failure drops the firmware, which undoes the steps so far.
pub fn load(device: Box<dyn PciDevice>, options: &Options) -> Result<Box<dyn Card>> {
    let firmware = Firmware::take(device, options.take_over, options.trace.clone())?;
    let Booted { mut hca, firmware_version, board_id, ports: chosen } = boot(firmware, &options.port_types)?;
    let interrupt = hca.firmware.enable_interrupt();
    let events = EventQueue::create(&mut hca, interrupt.is_some())?;
    let first_special_qp = hca.reserve_special_qps()?;
    let key = hca.create_local_key()?;

    if let Some(description) = &options.description {
        // Firmware needs it only for its traps (Linux hw/mlx4/main.c `mlx4_ib_modify_device`).
        optional(hca.firmware.send(Command::new(SET_NODE).on(1u8), &NodeDescription::new(description)))?;
    }
    let node: NodeInfo = match chosen.iter().find(|(port, _)| port.mode.current == PortType::Ib) {
        Some((port, _)) => hca.firmware.get(port.number, 0)?,
        // The firmware of an Ethernet card may have no agent.
        None => optional(hca.firmware.get(1, 0))?.unwrap_or_default(),
    };
    let mut ports = Vec::new();
    for (port, limits) in &chosen {
        match port.mode.current {
            PortType::Ib => ports.push(infiniband::open(&mut hca, port.number, limits, first_special_qp, key)?),
            _ => ethernet::open(&mut hca.firmware, port.number)?,
        }
    }

    let facts = Facts {
        driver: "mlx4",
        address: hca.firmware.device.name().into(),
        device_id: hca.firmware.device.config16(config::DEVICE_ID)?,
        node_guid: node.node_guid(),
        firmware_version,
        board_id,
        mixed_types: hca.capabilities.mixed_port_types(),
        keeps_ports_up: false,
        ports: chosen.into_iter().map(|(port, _)| port).collect(),
        capabilities: Capabilities::FIELDS
            .iter()
            .map(|field| (field.name, field.number(&hca.capabilities.0)))
            .collect(),
    };
    let identity = Identity { facts, system_guid: node.system_guid(), hardware_revision: node.revision(), interrupt };
    Ok(Box::new(Loaded::new(Mlx4 { hca, events, receivers: Vec::new() }, ports, identity, options)))
}

pub fn recover(device: Box<dyn PciDevice>) -> Result<()> {
    Firmware::take(device, true, None)?.shut_down()
}

impl Driver for Mlx4 {
    type Completions = CompletionQueue;
    type Sends = RawSends;
    const INDEXES_PER_MAD: u16 = 1;

    fn function(&mut self) -> &mut Function {
        &mut self.hca.firmware
    }

    fn agent(&mut self) -> &mut impl Agent {
        &mut self.hca.firmware
    }

    fn check_health(&mut self) -> Result<()> {
        self.hca.firmware.check_health()
    }

    fn shut_down(&mut self) -> Result<()> {
        self.hca.firmware.shut_down()
    }

    fn next_news(&mut self) -> Result<Option<News>> {
        Ok(self.events.pop(self.hca.firmware.device.name()))
    }

    fn arm_events(&mut self) -> bool {
        self.events.arm()
    }

    fn reports_every_change(&self) -> bool {
        self.hca.capabilities.port_management_events()
    }

    fn ethernet_link(&mut self, port: u8) -> Result<EthernetLink> {
        ethernet::link(&mut self.hca.firmware, port)
    }

    fn set_is_sm(&mut self, port: u8, is_sm: bool) -> Result<()> {
        infiniband::set_is_sm(&mut self.hca.firmware, port, is_sm)
    }

    fn relay(&mut self, port: u8, from: &Address, global: Option<GlobalHeader>, request: &Packet) -> Result<Packet> {
        agent::relay(&mut self.hca.firmware, port, from, global, request)
    }

    fn post(&mut self, port: &mut Port<Self>, qp: usize, to: &Address, packet: &Packet) -> Result<bool> {
        let Some(headers) = infiniband::headers(port, &mut self.hca.firmware, qp, to)? else { return Ok(false) };
        let qp = &mut port.qps[qp];
        qp.sends.post(&headers, &qp.outgoing.stage(packet));
        Ok(true)
    }

    fn announce(sends: &mut RawSends) {
        sends.queue.announce();
    }

    fn resume(&mut self, sends: &RawSends) -> Result<()> {
        sends.resume(&mut self.hca.firmware)
    }
}
