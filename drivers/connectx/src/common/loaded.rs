//! A loaded card and its wires, which share one adapter.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hw::Interrupt;
use mad::attr::NodeDescription;
use mad::{Address, DeviceStatus, NodeKind, Packet, PortError, PortStatus, Wire, class};

use super::adapter::Adapter;
use super::verbs::{Objects, Verbs};
use super::{Driver, Port};
use crate::{Card, Error, Event, Facts, Options, Result};
use ::verbs::Backend;

/// The card and its wires reach the adapter through one lock, which one polling thread never finds taken. Unloading
/// empties it, so no wire keeps memory or the device alive.
pub struct Shared<D: Driver>(Arc<Mutex<Option<Adapter<D>>>>);

impl<D: Driver> Clone for Shared<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<D: Driver> Shared<D> {
    fn lock(&self) -> MutexGuard<'_, Option<Adapter<D>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut Adapter<D>) -> Result<T>) -> Result<T> {
        let mut guard = self.lock();
        let adapter = guard.as_mut().ok_or(Error::Unloaded)?;
        let result = adapter.driver.function().check_not_failed().and_then(|()| act(adapter));
        result.inspect_err(|_| adapter.spread_failure())
    }

    /// Turns a failed card's DMA off, which is as far as it can be stopped before it is unloaded.
    pub fn stop_if_failed(&self) -> Result<bool> {
        let mut guard = self.lock();
        let Some(function) = guard.as_mut().map(|adapter| adapter.driver.function()) else { return Ok(true) };
        let has_failed = function.check_not_failed().is_err();
        if has_failed {
            function.device.set_bus_master(false)?;
        }
        Ok(has_failed)
    }

    /// Keeps the lock meanwhile, so that whoever finds no adapter knows that the card has stopped.
    fn shut_down(&self) -> Result<()> {
        let mut guard = self.lock();
        guard.take().map_or(Ok(()), Adapter::shut_down)
    }
}

/// What a load yields besides the driver and its ports.
pub struct Identity {
    pub facts: Facts,
    pub system_guid: u64,
    pub hardware_revision: u32,
    pub interrupt: Option<Interrupt>,
}

pub struct Loaded<D: Driver> {
    adapter: Shared<D>,
    name: String,
    identity: Identity,
    /// The InfiniBand ports whose wires have not been taken.
    wires: Vec<u8>,
}

impl<D: Driver> Loaded<D> {
    /// `ports` are the InfiniBand ones.
    pub fn new(driver: D, ports: Vec<Port<D>>, identity: Identity, options: &Options) -> Self {
        let wires = ports.iter().map(|port| port.number).collect();
        let description = options.description.as_deref().map(NodeDescription::new);
        let adapter = Adapter::new(driver, ports, identity.facts.ports.len() as u8, description);
        Self { adapter: Shared(Arc::new(Mutex::new(Some(adapter)))), name: options.name.clone(), identity, wires }
    }
}

impl<D: Objects> Card for Loaded<D> {
    fn facts(&self) -> &Facts {
        &self.identity.facts
    }

    fn status(&mut self) -> Result<DeviceStatus> {
        let Identity { facts, system_guid, hardware_revision, .. } = &self.identity;
        let ports =
            self.adapter.with(|adapter| facts.ports.iter().map(|port| adapter.port_status(port.number)).collect())?;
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
        let without_qp0 = self.identity.facts.ports.iter().find(|facts| facts.number == port)?.without_qp0;
        Some(Box::new(PortWire { adapter: self.adapter.clone(), number: port, without_qp0 }))
    }

    fn verbs(&mut self) -> Result<Backend> {
        Ok(Backend(Box::new(Verbs::new(self.adapter.clone(), &self.name, &self.identity.facts)?)))
    }

    fn next_event(&mut self) -> Result<Option<Event>> {
        self.adapter.with(Adapter::next_event)
    }

    fn check_health(&mut self) -> Result<()> {
        self.adapter.with(|adapter| adapter.driver.check_health())
    }

    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        self.identity.interrupt.as_ref().map(AsFd::as_fd)
    }

    fn arm(&mut self) -> Result<bool> {
        if let Some(interrupt) = &self.identity.interrupt {
            interrupt.clear();
        }
        self.adapter.with(Adapter::arm)
    }

    fn unload(self: Box<Self>) -> Result<()> {
        self.adapter.shut_down()
    }
}

impl<D: Driver> Drop for Loaded<D> {
    fn drop(&mut self) {
        if let Err(error) = self.adapter.shut_down() {
            tracing::warn!("{}: while unloading: {error}", self.name);
        }
    }
}

struct PortWire<D: Driver> {
    adapter: Shared<D>,
    number: u8,
    without_qp0: Option<&'static str>,
}

type WireResult<T> = std::result::Result<T, PortError>;

impl<D: Driver> PortWire<D> {
    fn with_port<T>(&self, act: impl FnOnce(&mut Port<D>, &mut D) -> Result<T>) -> WireResult<T> {
        Ok(self.adapter.with(|adapter| {
            let (port, driver) = adapter.port(self.number).ok_or(Error::Unloaded)?;
            act(port, driver)
        })?)
    }

    fn require_qp0(&self, is_needed: bool) -> WireResult<()> {
        self.without_qp0.filter(|_| is_needed).map_or(Ok(()), |reason| Err(PortError::Refused(reason.into())))
    }
}

impl<D: Driver> Wire for PortWire<D> {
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
        Ok(self.adapter.with(|adapter| adapter.receive(self.number, packet))?)
    }

    fn ask_firmware(&mut self, from: &Address, packet: &mut Packet) -> WireResult<bool> {
        self.require_qp0(class::is_subnet_management(packet.class()))?;
        Ok(self.adapter.with(|adapter| adapter.ask_firmware(self.number, from, packet))?)
    }

    fn set_is_sm(&mut self, is_sm: bool) -> WireResult<()> {
        if self.without_qp0.is_some() {
            return self.require_qp0(is_sm);
        }
        self.with_port(|port, driver| driver.set_is_sm(port.number, is_sm))
    }

    fn status(&mut self) -> WireResult<PortStatus> {
        Ok(self.adapter.with(|adapter| adapter.port_status(self.number))?)
    }
}
