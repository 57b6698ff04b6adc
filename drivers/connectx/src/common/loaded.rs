//! A loaded card and its wires.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use control::{DeviceAttr, DeviceIdentity, PortEvent, VerbsDevice};
use hw::Interrupt;
use mad::attr::NodeDescription;
use mad::{Address, DeviceStatus, NodeKind, Packet, PortError, PortStatus, Wire, class};

use super::context::Opener;
pub use super::control_path::PortLimits;
use super::control_path::{ControlLock, Limits};
use super::driver::{MadDriver, VerbsDriver};
use super::mad_path::{MadLock, MadPath};
use super::port::Port;
use super::subscribers::Subscribers;
use crate::{Card, Facts, Options, Result};

/// What a load yields besides the two halves of its driver.
pub struct CardInfo {
    pub facts: Facts,
    pub interrupt: Option<Interrupt>,
    pub attr: DeviceAttr,
    /// From port 1 on.
    pub limits: Vec<PortLimits>,
}

pub struct Loaded<M: MadDriver, V: VerbsDriver> {
    mads: Arc<MadLock<M>>,
    control: Arc<ControlLock<V>>,
    name: String,
    info: CardInfo,
    /// The InfiniBand ports whose wires have not been taken.
    wires: Vec<u8>,
}

impl<M: MadDriver, V: VerbsDriver> Loaded<M, V> {
    /// `ports` are the InfiniBand ones. `verbs` is the half that booted firmware, and so takes it down.
    pub fn new(mads: M, verbs: V, ports: Vec<Port<M>>, info: CardInfo, options: &Options) -> Self {
        let wires = ports.iter().map(|port| port.number).collect();
        let description = options.description.as_deref().map(NodeDescription::new);
        let subscribers = Arc::new(Subscribers::default());
        let mads = Arc::new(MadLock::new(mads, subscribers.clone(), ports, info.attr.ports, description));
        let limits = Limits { device: info.attr.clone(), ports: info.limits.clone() };
        let events = mads.clone();
        // A failure is the card's, which every context has heard of.
        let drain_events = Box::new(move || _ = events.with(MadPath::drain_events));
        let control = Arc::new(ControlLock::new(verbs, limits, subscribers, drain_events));
        Self { mads, control, name: options.name.clone(), info, wires }
    }

    fn shut_down(&self) -> Result<()> {
        self.control.shut_down(|| self.mads.close())
    }
}

impl<M: MadDriver, V: VerbsDriver> Card for Loaded<M, V> {
    fn facts(&self) -> &Facts {
        &self.info.facts
    }

    fn status(&mut self) -> Result<DeviceStatus> {
        let (facts, DeviceIdentity { system_guid, hardware_revision, .. }) =
            (&self.info.facts, &self.info.attr.identity);
        let ports = self.mads.with(|path| facts.ports.iter().map(|port| path.port_status(port.number)).collect())?;
        Ok(DeviceStatus {
            name: self.name.clone(),
            kind: NodeKind::Adapter,
            model: format!("MT{}", facts.device_id),
            firmware_version: facts.firmware_version.clone(),
            hardware_version: format!("{hardware_revision:x}"),
            node_guid: facts.node_guid,
            system_guid: *system_guid,
            ports,
        })
    }

    fn take_wire(&mut self, port: u8) -> Option<Box<dyn Wire>> {
        self.wires.remove(self.wires.iter().position(|&number| number == port)?);
        let without_qp0 = self.info.facts.ports.iter().find(|facts| facts.number == port)?.without_qp0;
        Some(Box::new(PortWire { mads: self.mads.clone(), number: port, without_qp0 }))
    }

    fn verbs_device(&self) -> Arc<dyn VerbsDevice> {
        Arc::new(Opener(self.control.clone()))
    }

    fn next_event(&mut self) -> Result<Option<PortEvent>> {
        self.mads.with(MadPath::next_event)
    }

    fn check_health(&mut self) -> Result<()> {
        self.mads.with(|path| path.driver.check_health())
    }

    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        self.info.interrupt.as_ref().map(AsFd::as_fd)
    }

    fn arm(&mut self) -> Result<bool> {
        if let Some(interrupt) = &self.info.interrupt {
            interrupt.clear();
        }
        self.mads.with(MadPath::arm)
    }

    fn unload(self: Box<Self>) -> Result<()> {
        self.shut_down()
    }
}

impl<M: MadDriver, V: VerbsDriver> Drop for Loaded<M, V> {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::warn!("{}: while unloading: {error}", self.name);
        }
    }
}

struct PortWire<D: MadDriver> {
    mads: Arc<MadLock<D>>,
    number: u8,
    without_qp0: Option<&'static str>,
}

type WireResult<T> = std::result::Result<T, PortError>;

impl<D: MadDriver> PortWire<D> {
    fn with_port<T>(&self, act: impl FnOnce(&mut Port<D>, &mut D) -> Result<T>) -> WireResult<T> {
        Ok(self.mads.with(|path| {
            let (port, driver) = path.port(self.number)?;
            act(port, driver)
        })?)
    }

    fn require_qp0(&self, is_needed: bool) -> WireResult<()> {
        self.without_qp0.filter(|_| is_needed).map_or(Ok(()), |reason| Err(PortError::Refused(reason.into())))
    }
}

impl<D: MadDriver> Wire for PortWire<D> {
    fn port_number(&self) -> u8 {
        self.number
    }

    fn without_qp0(&self) -> Option<&'static str> {
        self.without_qp0
    }

    fn send(&mut self, to: &Address, packet: &Packet) -> WireResult<bool> {
        self.require_qp0(class::is_subnet_management(packet.class()))?;
        self.with_port(|port, driver| port.send(driver, to, packet))
    }

    fn flush(&mut self) -> WireResult<()> {
        self.with_port(|port, _| {
            port.flush();
            Ok(())
        })
    }

    fn receive(&mut self, packet: &mut Packet) -> WireResult<Option<Address>> {
        let mut from = Address::default();
        Ok(self.mads.with(|path| path.receive(self.number, &mut from, packet))?.then_some(from))
    }

    fn ask_firmware(&mut self, from: &Address, packet: &mut Packet) -> WireResult<bool> {
        self.require_qp0(class::is_subnet_management(packet.class()))?;
        Ok(self.mads.with(|path| path.ask_firmware(self.number, from, packet))?)
    }

    fn set_is_sm(&mut self, is_sm: bool) -> WireResult<()> {
        if self.without_qp0.is_some() {
            return self.require_qp0(is_sm);
        }
        self.with_port(|port, driver| driver.set_is_sm(port.number, is_sm))
    }

    fn status(&mut self) -> WireResult<PortStatus> {
        Ok(self.mads.with(|path| path.port_status(self.number))?)
    }
}
