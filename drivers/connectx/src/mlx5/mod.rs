//! The driver for ConnectX-4 to ConnectX-7 and their virtual functions.
//!
//! It was written from Linux 6.12, rdma-core, iPXE and Snabb, which each module cites. `core/` is Linux's
//! drivers/net/ethernet/mellanox/mlx5/core, `hw/mlx5/` is in drivers/infiniband, and headers are in include/linux/mlx5.

mod agent;
mod boot;
mod command;
mod ethernet;
mod events;
mod firmware;
mod hca;
mod health;
mod layouts;
mod mads;
mod opcodes;
mod pages;
mod qp;
mod raw_qp;
mod slot;
mod srq;
mod verbs;

use std::ops::RangeInclusive;

use control::{Access, DeviceIdentity, QpType};
use hw::{PciDevice, config};
use mad::Layout;
use mad::attr::NodeDescription;
use sysfs::{PortMode, PortType};

use self::ethernet::Ethernet;
use self::events::Events;
use self::firmware::{Firmware, write_register};
use self::hca::Hca;
pub use self::health::START_TIMEOUT;
use self::layouts::{Capabilities, MkeyContext};
use self::mads::Mads;
use self::opcodes::register;
use self::verbs::Verbs;
use crate::common::loaded::{CardInfo, Loaded, PortLimits};
use crate::common::port::Port;
use crate::common::special_qp::{Management, SpecialQps};
use crate::error::unless_refused;
use crate::{Card, Facts, Options, PortFacts, Result};

/// core/main.c `mlx5_core_pci_table`.
pub const DEVICE_IDS: RangeInclusive<u16> = 0x1013..=0x1021;

/// A failure drops the firmware, which undoes the steps so far.
pub fn load(mut device: Box<dyn PciDevice>, options: &Options) -> Result<Box<dyn Card>> {
    let (device_id, revision) = (device.config16(config::DEVICE_ID)?, device.config16(config::REVISION)? as u8);
    let is_virtual = sysfs::is_virtual(device_id);
    let (mut hca, board_id) = boot::boot(Firmware::take(device, options.trace.clone())?, is_virtual)?;
    let uar = hca.firmware.alloc_uar()?;
    let interrupt = hca.firmware.enable_interrupt();
    let events = Events::create(&mut hca.firmware, &hca.capabilities, uar)?;
    hca.eq = events.number;
    let ethernet = hca.is_ethernet().then(|| Ethernet::open(&mut hca.firmware, &hca.capabilities)).transpose()?;

    let port_facts = |number, current, without_qp0| PortFacts {
        number,
        supported: vec![current],
        mode: PortMode::fixed(current),
        without_qp0,
    };
    let (mut ports, mut limits, mut facts, mut guids) = (Vec::new(), Vec::new(), Vec::new(), (0, 0));
    if let Some(Ethernet { vport, .. }) = &ethernet {
        hca.mac = vport.mac();
        limits.push(PortLimits::ETHERNET);
        guids = (vport.node_guid(), vport.system_guid());
        facts.push(port_facts(1, PortType::Eth, None));
    } else {
        if let Some(description) = &options.description {
            // Firmware answers some requests by itself (hw/mlx5/main.c `mlx5_ib_modify_device`).
            unless_refused(
                hca.firmware.run(&write_register(register::NODE_DESCRIPTION, &NodeDescription::new(description))),
            )?;
        }
        let management = prepare_management(&mut hca, uar)?;
        for number in 1..=hca.capabilities.num_ports() {
            let identity = hca.identify(number, is_virtual)?;
            guids = (identity.node_guid, identity.system_guid);
            let qps = open_infiniband(&mut hca, number, &management, identity.without_qp0.is_none())?;
            let (guid, pkeys, gids) = (identity.guid, hca.pkey_count(), hca.gid_count());
            ports.push(Port::new(guid, pkeys, qps));
            limits.push(PortLimits {
                is_ethernet: false,
                guid,
                pkeys,
                gids,
                is_grh_required: identity.is_grh_required,
            });
            facts.push(port_facts(number, PortType::Ib, identity.without_qp0));
        }
    }

    let firmware_version @ [major, minor, subminor] = health::firmware_version(&**hca.firmware.registers());
    let facts = Facts {
        driver: "mlx5",
        address: hca.firmware.name().into(),
        device_id,
        node_guid: guids.0,
        firmware_version: format!("{major}.{minor}.{subminor:04}"),
        board_id,
        mixed_types: false,
        keeps_ports_up: true,
        ports: facts,
        capabilities: Capabilities::FIELDS
            .iter()
            .map(|field| (field.name, field.number(&hca.capabilities.0)))
            .collect(),
    };
    let is_grh_required = limits.iter().any(|port| port.is_grh_required);
    let mads =
        Mads { hca: hca.second_channel()?, events, is_grh_required, can_add_senders: hca.capabilities.set_deth_sqpn() };
    let ((node_guid, system_guid), hardware_revision) = (guids, revision.into());
    let identity = DeviceIdentity { node_guid, system_guid, device_id, hardware_revision, firmware_version };
    let info = CardInfo { facts, interrupt, attr: hca.attributes(&options.name, identity), limits };
    Ok(Box::new(Loaded::new(mads, Verbs { hca, ethernet }, ports, info, options)))
}

/// The card has no lock to free: a reset of the function is all that it needs.
pub fn recover(mut device: Box<dyn PciDevice>) -> Result<()> {
    firmware::reset(&mut *device)?;
    let registers = device.map_bar(0)?;
    health::await_firmware(&*device, &*registers)
}

/// The key is as hw/mlx5/mr.c `mlx5_ib_get_dma_mr` makes it.
fn prepare_management(hca: &mut Hca, uar: u32) -> Result<Management> {
    let pd = hca.alloc_pd()?;
    let key =
        hca.create_mkey(MkeyContext::default().with_covers_everything(true).with_domain(pd), Access::LOCAL_WRITE, &[])?;
    Ok(Management { pd, key, uar, doorbells: hca.firmware.map_uar(uar)? })
}

/// No command opens the port: firmware trains its link by itself, once INIT_HCA has run.
fn open_infiniband(
    hca: &mut Hca,
    port: u8,
    management: &Management,
    has_qp0: bool,
) -> Result<SpecialQps<mads::MadSends>> {
    let function = hca.firmware.shared_function();
    let mut qps = SpecialQps::new(&function, (port, management), hca.cqe_format(), |init| hca.create_cq(init))?;
    if has_qp0 {
        mads::add_qp(hca, &mut qps, QpType::Smi, 0)?;
    }
    mads::add_qp(hca, &mut qps, QpType::Gsi, 0).map(|()| qps)
}
