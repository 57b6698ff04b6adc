//! The driver for ConnectX, ConnectX-2 and ConnectX-3.
//!
//! It was written from Linux 6.12 and iPXE, which each module cites. `mlx4/` there is
//! drivers/net/ethernet/mellanox/mlx4, and `hw/mlx4/` and `core/` are in drivers/infiniband.

mod agent;
mod boot;
mod ethernet;
mod events;
mod firmware;
mod hca;
mod hcr;
mod icm;
mod infiniband;
mod layouts;
mod mads;
mod multicast;
mod opcodes;
mod qp;
mod reset;
mod special_qp;
mod verbs;

use control::DeviceIdentity;
use hw::{PciDevice, config};
use mad::Layout;
use mad::attr::{NodeDescription, NodeInfo};
use sysfs::PortType;

use self::boot::{Booted, boot};
use self::events::Events;
use self::firmware::{Command, Firmware};
use self::layouts::Capabilities;
use self::mads::Mads;
use self::opcodes::SET_NODE;
use crate::common::loaded::{CardInfo, Loaded, PortLimits};
use crate::common::port::Port;
use crate::common::port_tables::Agent;
use crate::error::unless_refused;
use crate::{Card, Facts, Options, Result};

/// A failure drops the firmware, which undoes the steps so far.
pub fn load(device: Box<dyn PciDevice>, options: &Options) -> Result<Box<dyn Card>> {
    let firmware = Firmware::take(device, options.take_over, options.trace.clone())?;
    let Booted { mut hca, firmware_version, board_id, max_commands, ports: chosen } =
        boot(firmware, &options.port_types)?;
    let interrupt = hca.firmware.enable_interrupt();
    let events = Events::create(&mut hca, interrupt.is_some())?;
    let first_special_qp = hca.reserve_special_qps()?;
    let management = hca.prepare_management()?;

    if let Some(description) = &options.description {
        // Firmware needs it only for its traps (Linux hw/mlx4/main.c `mlx4_ib_modify_device`).
        unless_refused(hca.firmware.send(Command::new(SET_NODE).on(1u8), &NodeDescription::new(description)))?;
    }
    let node: NodeInfo = match chosen.iter().find(|(port, _)| port.mode.current == PortType::Ib) {
        Some((port, _)) => hca.firmware.get(port.number, 0)?,
        // The firmware of an Ethernet card may have no agent.
        None => unless_refused(hca.firmware.get(1, 0))?.unwrap_or_default(),
    };
    let (mut ports, mut limits) = (Vec::new(), Vec::new());
    for (port, tables) in &chosen {
        if port.mode.current == PortType::Ib {
            let (guid, qps) = infiniband::open(&mut hca, port.number, first_special_qp, &management)?;
            let (pkeys, gids) = (1 << tables.log_pkeys(), 1 << tables.log_gids());
            ports.push(Port::new(guid, pkeys, qps));
            limits.push(PortLimits { is_ethernet: false, guid, pkeys, gids, is_grh_required: false });
        } else {
            ethernet::open(&mut hca.firmware, port.number)?;
            limits.push(PortLimits::ETHERNET);
        }
    }
    let has_port_management_events = hca.capabilities.port_management_events();
    let mads = Mads { firmware: hca.firmware.second_channel()?, events, has_port_management_events };
    events::use_for_commands(&mut hca, max_commands)?;

    let device_id = hca.firmware.device().config16(config::DEVICE_ID)?;
    let facts = Facts {
        driver: "mlx4",
        address: hca.firmware.name().into(),
        device_id,
        node_guid: node.node_guid(),
        firmware_version: firmware_version.map(|part| part.to_string()).join("."),
        board_id,
        mixed_types: hca.capabilities.mixed_port_types(),
        keeps_ports_up: false,
        ports: chosen.into_iter().map(|(port, _)| port).collect(),
        capabilities: Capabilities::FIELDS
            .iter()
            .map(|field| (field.name, field.number(&hca.capabilities.0)))
            .collect(),
    };
    let (node_guid, system_guid, hardware_revision) = (node.node_guid(), node.system_guid(), node.revision());
    let identity = DeviceIdentity { node_guid, system_guid, device_id, hardware_revision, firmware_version };
    let info = CardInfo { facts, interrupt, attr: hca.attributes(&options.name, identity), limits };
    Ok(Box::new(Loaded::new(mads, hca, ports, info, options)))
}

pub fn recover(device: Box<dyn PciDevice>) -> Result<()> {
    Firmware::take(device, true, None)?.shut_down()
}
