//! A running card: its ports and events.

use std::collections::VecDeque;
use std::sync::Arc;

use hw::Interrupt;
use hw::config::{self, ConfigSpace};
use mad::attr::{NodeDescription, NodeInfo};
use mad::{Address, Layout, Packet, PortStatus};
use sysfs::PortType;

use super::boot::{Booted, boot};
use super::ethernet;
use super::firmware::{Command, Firmware};
use super::hca::Hca;
use super::infiniband::Port;
use super::layouts::{Capabilities, EventEntry};
use super::opcodes::SET_NODE;
use super::queues::{EventQueue, event};
use crate::error::optional;
use crate::notify::Listeners;
use crate::port_tables::Agent;
use crate::{Error, Event, Facts, Options, Result, verbs};

pub struct Adapter {
    pub hca: Hca,
    /// Once the card's verbs are in use.
    pub listeners: Option<Arc<Listeners>>,
    /// How many of their objects the card holds.
    pub objects: usize,
    /// The raw Ethernet queue pairs, with their ports.
    pub receivers: Vec<(u8, u32)>,
    event_queue: EventQueue,
    /// The InfiniBand ports.
    ports: Vec<Port>,
    port_count: u8,
    description: Option<NodeDescription>,
    /// Each event is here at most once, which bounds the queue.
    events: VecDeque<Event>,
}

/// What a load yields besides the adapter.
pub struct Identity {
    pub facts: Facts,
    pub system_guid: u64,
    pub hardware_revision: u32,
    pub interrupt: Option<Interrupt>,
}

impl Adapter {
    /// A failure drops the firmware, which undoes the steps so far.
    pub fn start(firmware: Firmware, options: &Options) -> Result<(Self, Identity)> {
        let Booted { mut hca, firmware_version, board_id, ports: chosen } = boot(firmware, &options.port_types)?;
        let interrupt = enable_interrupt(&mut hca.firmware);
        let event_queue = EventQueue::create(&mut hca)?;
        let first_special_qp = hca.reserve_special_qps()?;
        let key = hca.create_local_key()?;

        let description = options.description.as_deref().map(NodeDescription::new);
        if let Some(description) = &description {
            // Firmware needs it only for its traps (Linux hw/mlx4/main.c `mlx4_ib_modify_device`).
            optional(hca.firmware.send(Command::new(SET_NODE).on(1u8), description))?;
        }
        let node: NodeInfo = match chosen.iter().find(|(port, _)| port.mode.current == PortType::Ib) {
            Some((port, _)) => hca.firmware.get(port.number, 0)?,
            // The firmware of an Ethernet card may have no agent.
            None => optional(hca.firmware.get(1, 0))?.unwrap_or_default(),
        };
        let mut ports = Vec::new();
        for (port, limits) in &chosen {
            match port.mode.current {
                PortType::Ib => ports.push(Port::open(&mut hca, port.number, limits, first_special_qp, key)?),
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
            ports: chosen.into_iter().map(|(port, _)| port).collect(),
            capabilities: Capabilities::FIELDS
                .iter()
                .map(|field| (field.name, field.number(&hca.capabilities.0)))
                .collect(),
        };
        let port_count = hca.capabilities.ports();
        let events = VecDeque::with_capacity(3 * usize::from(port_count));
        let identity =
            Identity { facts, system_guid: node.system_guid(), hardware_revision: node.revision(), interrupt };
        Ok((
            Self {
                hca,
                listeners: None,
                objects: 0,
                receivers: Vec::new(),
                event_queue,
                ports,
                port_count,
                description,
                events,
            },
            identity,
        ))
    }

    pub fn firmware(&mut self) -> &mut Firmware {
        &mut self.hca.firmware
    }

    /// Tells the users of the verbs if the card has failed.
    pub fn spread_failure(&self) {
        if let (Some(listeners), Err(_)) = (&self.listeners, self.hca.firmware.check_not_failed()) {
            listeners.card_failed();
        }
    }

    /// Firmware that still holds a program's queues or keys cannot be taken down in order, so it is reset.
    pub fn shut_down(mut self) -> Result<()> {
        if self.objects > 0 {
            self.hca.firmware.fail("the card was unloaded while its verbs were in use".into());
        }
        self.listeners.iter().for_each(|listeners| listeners.card_failed());
        self.hca.firmware.shut_down()
    }

    /// An InfiniBand port, and the firmware that its calls need.
    pub fn port(&mut self, number: u8) -> Option<(&mut Port, &mut Firmware)> {
        Some((self.ports.iter_mut().find(|port| port.number == number)?, &mut self.hca.firmware))
    }

    pub fn port_status(&mut self, number: u8) -> Result<PortStatus> {
        self.drain_events()?;
        match self.port(number) {
            Some((port, firmware)) => port.status(firmware),
            None => ethernet::status(self.firmware(), number),
        }
    }

    /// Also does the port's housekeeping, whenever nothing has arrived.
    pub fn receive(&mut self, number: u8, packet: &mut Packet) -> Result<Option<Address>> {
        // A change of P_Keys or lanes must be seen before the MAD that follows it is answered.
        self.drain_events()?;
        let (port, firmware) = self.port(number).ok_or(Error::Unloaded)?;
        let from = port.receive(firmware, packet)?;
        if from.is_none() {
            port.reap_sends(firmware)?;
        }
        Ok(from)
    }

    pub fn ask_firmware(&mut self, number: u8, from: &Address, packet: &mut Packet) -> Result<bool> {
        let description = self.description;
        let (port, firmware) = self.port(number).ok_or(Error::Unloaded)?;
        let Some((response, changed)) = port.ask_firmware(firmware, from, packet, description.as_ref())? else {
            return Ok(false);
        };
        *packet = response;
        if changed && !self.hca.capabilities.port_management_events() {
            self.report(Event::PortChanged(number));
        }
        Ok(true)
    }

    pub fn next_event(&mut self) -> Result<Option<Event>> {
        self.drain_events()?;
        Ok(self.events.pop_front())
    }

    pub fn arm(&mut self) -> Result<bool> {
        self.drain_events()?;
        let mut idle = true;
        for port in &mut self.ports {
            idle &= port.arm(&mut self.hca.firmware)?;
        }
        self.event_queue.arm();
        Ok(idle && self.event_queue.is_empty())
    }

    fn report(&mut self, event: Event) {
        self.events.retain(|earlier| *earlier != event);
        self.events.push_back(event);
        if let Some(listeners) = &self.listeners {
            listeners.report(match event {
                Event::PortUp(port) => verbs::Event::PortActive(port),
                Event::PortDown(port) => verbs::Event::PortDown(port),
                Event::PortChanged(port) => verbs::Event::PortChanged(port),
            });
        }
    }

    pub fn drain_events(&mut self) -> Result<()> {
        for _ in 0..self.event_queue.capacity() {
            let Some(entry) = self.event_queue.pop() else { break };
            self.handle(&entry)?;
        }
        Ok(())
    }

    /// Linux mlx4/eq.c `mlx4_eq_int`.
    fn handle(&mut self, entry: &EventEntry) -> Result<()> {
        let name = self.hca.firmware.device.name();
        match entry.kind() {
            event::COMPLETION => {
                self.ports.iter_mut().for_each(|port| port.completion_event(entry.queue()));
                self.listeners.iter().for_each(|listeners| listeners.completion_event(entry.queue()));
            }
            event::QP_CATASTROPHIC | event::QP_INVALID_REQUEST | event::QP_ACCESS_ERROR
                if !self.ports.iter().any(|port| port.has_qp(entry.queue())) =>
            {
                self.listeners
                    .iter()
                    .for_each(|listeners| listeners.report(verbs::Event::QueuePairFailed(entry.queue())));
            }
            event::PORT_CHANGE if entry.subtype() == event::PORT_DOWN => {
                self.port_event(entry.changed_port(), Event::PortDown);
            }
            event::PORT_CHANGE => self.port_event(entry.changed_port(), Event::PortUp),
            event::PORT_MANAGEMENT => self.port_event(entry.managed_port(), Event::PortChanged),
            event::OVERHEATING => {
                tracing::error!("{name}: the card is overheating, at {} °C", entry.temperature())
            }
            event::BAD_CABLE => tracing::warn!("{name}: port {} has a bad or unsupported cable", entry.managed_port()),
            event::CQ_ERROR | event::QP_CATASTROPHIC | event::QP_INVALID_REQUEST | event::QP_ACCESS_ERROR => {
                let cause = format!("the card reports error event {:#04x} on queue {:#x}", entry.kind(), entry.queue());
                return Err(self.hca.firmware.fail(cause));
            }
            other => tracing::debug!("{name}: event {other:#04x} is ignored"),
        }
        Ok(())
    }

    /// Firmware may have taken a Set without us, so any news of a port makes its tables stale.
    fn port_event(&mut self, number: u8, event: fn(u8) -> Event) {
        if let Some((port, _)) = self.port(number) {
            port.tables.forget_all();
        }
        if (1..=self.port_count).contains(&number) {
            self.report(event(number));
        }
    }
}

/// MSI-X is enabled after the reset, which would undo it. Without it the card still works, by polling.
fn enable_interrupt(firmware: &mut Firmware) -> Option<Interrupt> {
    let enabled = firmware.device.enable_interrupts(1);
    enabled.inspect_err(|error| tracing::warn!("{}: {error}; polling instead", firmware.device.name())).ok()?.pop()
}
