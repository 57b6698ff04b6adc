//! The driver for ConnectX-4 to ConnectX-7 and their virtual functions.
//!
//! It was written from Linux 6.12, rdma-core, iPXE and Snabb, which each module cites. `core/` is Linux's
//! drivers/net/ethernet/mellanox/mlx5/core, `hw/mlx5/` is in drivers/infiniband, and headers are in include/linux/mlx5.

mod agent;
mod boot;
mod command;
mod ethernet;
mod firmware;
mod health;
mod infiniband;
mod layouts;
mod opcodes;
mod pages;
mod queue_pair;
mod queues;
mod send_queue;
mod verbs;

use std::ops::RangeInclusive;

use hw::PciDevice;
use hw::config;
use mad::attr::NodeDescription;
use mad::{Address, Layout, Packet, method};
use sysfs::{PortMode, PortType};

use self::boot::Setup;
use self::ethernet::Ethernet;
use self::firmware::{Firmware, write_register};
use self::infiniband::{BLOCKS_PER_MAD, MadSends, Management};
use self::layouts::{Capabilities, EventEntry};
use self::opcodes::register;
use self::queues::{CompletionQueue, EventQueue, PAGE_EVENTS, event};
use crate::common::{Driver, EVENT_ENTRIES, EthernetLink, Identity, Loaded, News, Port};
use crate::error::optional;
use crate::function::Function;
use crate::headers::GlobalHeader;
use crate::port_tables::Agent;
use crate::{Card, Error, Event, Facts, Options, PortFacts, Result};

/// core/main.c `mlx5_core_pci_table`.
pub const DEVICE_IDS: RangeInclusive<u16> = 0x1013..=0x1021;

struct Mlx5 {
    firmware: Firmware,
    setup: Setup,
    /// For completions and for the card's own news.
    events: EventQueue,
    management: Management,
    /// Whether the fabric reaches the function only by its GID, as it does a virtual port without a LID of its own.
    needs_global_header: bool,
    /// On an Ethernet function.
    ethernet: Option<Ethernet>,
}

/// A failure drops the firmware, which undoes the steps so far.
pub fn load(mut device: Box<dyn PciDevice>, options: &Options) -> Result<Box<dyn Card>> {
    let (device_id, revision) = (device.config16(config::DEVICE_ID)?, device.config16(config::REVISION)? as u8);
    let is_virtual = sysfs::is_virtual(device_id);
    let mut firmware = Firmware::take(device, options.trace.clone())?;
    let (setup, board_id) = boot::boot(&mut firmware, is_virtual)?;
    let interrupt = firmware.enable_interrupt();
    let events = create_event_queues(&mut firmware, &setup)?;
    let ethernet = setup.is_ethernet().then(|| Ethernet::open(&mut firmware, &setup)).transpose()?;
    let mut card =
        Mlx5 { firmware, setup, events, management: Management::default(), needs_global_header: false, ethernet };

    let port_facts = |number, current, without_qp0| PortFacts {
        number,
        supported: vec![current],
        mode: PortMode::fixed(current),
        without_qp0,
    };
    let (mut ports, mut facts, mut guids) = (Vec::new(), Vec::new(), (0, 0));
    if let Some(Ethernet { vport, .. }) = &card.ethernet {
        guids = (vport.node_guid(), vport.system_guid());
        facts.push(port_facts(1, PortType::Eth, None));
    } else {
        if let Some(description) = &options.description {
            // Firmware answers some requests by itself (hw/mlx5/main.c `mlx5_ib_modify_device`).
            optional(
                card.firmware.run(&write_register(register::NODE_DESCRIPTION, &NodeDescription::new(description))),
            )?;
        }
        card.prepare_management()?;
        for number in 1..=setup.capabilities.num_ports() {
            let identity = card.identify(number, is_virtual)?;
            guids = (identity.node_guid, identity.system_guid);
            card.needs_global_header |= identity.needs_global_header;
            ports.push(card.open_infiniband(number, &identity)?);
            facts.push(port_facts(number, PortType::Ib, identity.without_qp0));
        }
    }

    let facts = Facts {
        driver: "mlx5",
        address: card.firmware.device.name().into(),
        device_id,
        node_guid: guids.0,
        firmware_version: health::firmware_version(&*card.firmware.registers),
        board_id,
        mixed_types: false,
        keeps_ports_up: true,
        ports: facts,
        capabilities: Capabilities::FIELDS
            .iter()
            .map(|field| (field.name, field.number(&setup.capabilities.0)))
            .collect(),
    };
    let identity = Identity { facts, system_guid: guids.1, hardware_revision: revision.into(), interrupt };
    Ok(Box::new(Loaded::new(card, ports, identity, options)))
}

/// The card has no lock to free: a reset of the function is all that it needs.
pub fn recover(mut device: Box<dyn PciDevice>) -> Result<()> {
    firmware::reset(&mut *device)?;
    let registers = device.map_bar(0)?;
    health::await_firmware(&mut *device, &*registers)
}

/// core/eq.c `create_async_eqs`. Page requests have their own queue, which can be read while a command runs.
fn create_event_queues(firmware: &mut Firmware, setup: &Setup) -> Result<EventQueue> {
    let mut kinds = vec![event::PORT_CHANGE, event::CQ_ERROR];
    kinds.extend([event::QP_CATASTROPHIC, event::QP_INVALID_REQUEST, event::QP_ACCESS_ERROR]);
    kinds.extend(setup.capabilities.port_module_event().then_some(event::MODULE));
    kinds.extend(setup.capabilities.temp_warn_event().then_some(event::OVERHEATING));
    let events = EventQueue::create(firmware, setup, EVENT_ENTRIES, &kinds)?;
    if !setup.capabilities.page_request_disable() {
        firmware.given.requests = Some(EventQueue::create(firmware, setup, PAGE_EVENTS, &[event::PAGE_REQUEST])?);
    }
    Ok(events)
}

impl Mlx5 {
    /// hw/mlx5/main.c `handle_port_change`, hw/mlx5/qpc.c `rsc_event_notifier`, core/events.c.
    fn interpret(&self, entry: &EventEntry) -> News {
        let (name, kind) = (self.firmware.device.name(), entry.kind());
        match kind {
            event::COMPLETION => return News::Completion(entry.queue()),
            event::CQ_ERROR => return News::CqError(entry.failed_cq()),
            event::QP_CATASTROPHIC | event::QP_INVALID_REQUEST | event::QP_ACCESS_ERROR => {
                // A raw pair goes by the number of its receive queue.
                let mut pairs = self.ethernet.iter().flat_map(|ethernet| &ethernet.pairs);
                let pair =
                    pairs.find(|pair| entry.queue_type() == event::SEND_QUEUE && pair.send_queue == entry.queue());
                return News::QpError { qp: pair.map_or(entry.queue(), |pair| pair.receive_queue), kind };
            }
            event::PORT_CHANGE => {
                return News::Port(match entry.subtype() {
                    event::PORT_DOWN => Event::PortDown(entry.port()),
                    event::PORT_ACTIVE => Event::PortUp(entry.port()),
                    _ => Event::PortChanged(entry.port()),
                });
            }
            event::OVERHEATING => tracing::error!("{name}: the card is overheating"),
            event::MODULE if entry.module_status() == event::MODULE_ERROR => {
                tracing::warn!("{name}: the port has a bad or unsupported cable");
            }
            _ => tracing::debug!("{name}: event {kind:#04x} is ignored"),
        }
        News::Nothing
    }
}

impl Driver for Mlx5 {
    type Completions = CompletionQueue;
    type Sends = MadSends;
    const INDEXES_PER_MAD: u16 = BLOCKS_PER_MAD;

    fn function(&mut self) -> &mut Function {
        &mut self.firmware
    }

    fn agent(&mut self) -> &mut impl Agent {
        self
    }

    fn check_health(&mut self) -> Result<()> {
        self.firmware.check_health()
    }

    fn shut_down(&mut self) -> Result<()> {
        self.firmware.shut_down()
    }

    fn next_news(&mut self) -> Result<Option<News>> {
        let Some(entry) = self.events.pop() else {
            return self.firmware.serve_page_requests().map(|()| None);
        };
        Ok(Some(self.interpret(&entry)))
    }

    fn arm_events(&mut self) -> bool {
        self.events.arm() & self.firmware.given.requests.as_ref().is_none_or(EventQueue::arm)
    }

    /// No event tells of a new subnet manager.
    fn reports_every_change(&self) -> bool {
        false
    }

    fn ethernet_link(&mut self, port: u8) -> Result<EthernetLink> {
        let missing = || Error::Unsupported(format!("port {port} is not an Ethernet port"));
        self.ethernet.as_ref().ok_or_else(missing)?.link(&mut self.firmware)
    }

    fn set_is_sm(&mut self, port: u8, is_sm: bool) -> Result<()> {
        self.change_is_sm(port, is_sm)
    }

    fn relay(&mut self, port: u8, from: &Address, _: Option<GlobalHeader>, request: &Packet) -> Result<Packet> {
        agent::relay(&mut self.firmware, port, from, request)
    }

    fn general_qp(&mut self, port: &mut Port<Self>, pkey_index: u16) -> Result<usize> {
        self.sender_for(port, pkey_index)
    }

    fn post(&mut self, port: &mut Port<Self>, qp: usize, to: &Address, packet: &Packet) -> Result<bool> {
        self.post_mad(port, qp, to, packet)
    }

    fn announce(sends: &mut MadSends) {
        sends.queue.announce();
    }

    fn resume(&mut self, sends: &MadSends) -> Result<()> {
        self.firmware.run(&sends.resumption())
    }

    /// Firmware sends its own traps (hw/mlx5/mad.c `mlx5_ib_process_mad`).
    fn is_echo(from: &Address, packet: &Packet) -> bool {
        packet.method() == method::TRAP && from.lid == 0
    }
}
