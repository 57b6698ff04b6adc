//! The driver for ConnectX, ConnectX-2 and ConnectX-3.
//!
//! It was written from Linux 6.12 and iPXE, which each module cites. `mlx4/` there is
//! drivers/net/ethernet/mellanox/mlx4, and `hw/mlx4/` and `core/` are in drivers/infiniband.

mod adapter;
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

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError};

use hw::PciDevice;
use hw::config::ConfigSpace;
use mad::{Address, DeviceStatus, NodeKind, Packet, PortError, PortStatus, Wire};
use sysfs::PortType;

use self::adapter::{Adapter, Identity};
use self::firmware::Firmware;
use self::infiniband::Port;
use crate::{Card, Error, Event, Facts, Options, Result};

/// The card and its wires reach the adapter through one lock, which one polling thread never finds taken. Unloading
/// empties it, so no wire keeps memory or the device alive.
#[derive(Clone)]
struct Shared(Arc<Mutex<Option<Adapter>>>);

impl Shared {
    fn with<T>(&self, act: impl FnOnce(&mut Adapter) -> Result<T>) -> Result<T> {
        let mut guard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let adapter = guard.as_mut().ok_or(Error::Unloaded)?;
        adapter.firmware().check_not_failed()?;
        act(adapter).inspect_err(|_| adapter.spread_failure())
    }

    /// Turns a failed card's DMA off, which is as far as it can be stopped before it is unloaded.
    fn stop_if_failed(&self) -> Result<bool> {
        let mut guard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(firmware) = guard.as_mut().map(Adapter::firmware) else { return Ok(true) };
        let has_failed = firmware.check_not_failed().is_err();
        if has_failed {
            firmware.device.set_bus_master(false)?;
        }
        Ok(has_failed)
    }

    /// Keeps the lock meanwhile, so that whoever finds no adapter knows that the card has stopped.
    fn shut_down(&self) -> Result<()> {
        let mut guard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        guard.take().map_or(Ok(()), Adapter::shut_down)
    }
}

pub struct Mlx4 {
    adapter: Shared,
    name: String,
    identity: Identity,
    /// The InfiniBand ports whose wires have not been taken.
    wires: Vec<u8>,
}

impl Mlx4 {
    pub fn load(device: Box<dyn PciDevice>, options: &Options) -> Result<Self> {
        let firmware = Firmware::take(device, options.take_over, options.trace.clone())?;
        let (adapter, identity) = Adapter::start(firmware, options)?;
        let infiniband = identity.facts.ports.iter().filter(|port| port.mode.current == PortType::Ib);
        let wires = infiniband.map(|port| port.number).collect();
        Ok(Self { adapter: Shared(Arc::new(Mutex::new(Some(adapter)))), name: options.name.clone(), identity, wires })
    }
}

pub fn recover(device: Box<dyn PciDevice>) -> Result<()> {
    Firmware::take(device, true, None)?.shut_down()
}

impl Card for Mlx4 {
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
        Some(Box::new(PortWire { adapter: self.adapter.clone(), number: port }))
    }

    fn verbs(&mut self) -> Result<Box<dyn crate::verbs::provider::Provider>> {
        Ok(Box::new(verbs::Verbs::new(self.adapter.clone(), &self.name, &self.identity.facts)?))
    }

    fn next_event(&mut self) -> Result<Option<Event>> {
        self.adapter.with(Adapter::next_event)
    }

    fn check_health(&mut self) -> Result<()> {
        self.adapter.with(|adapter| adapter.firmware().check_health())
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

impl Drop for Mlx4 {
    fn drop(&mut self) {
        if let Err(error) = self.adapter.shut_down() {
            tracing::warn!("{}: while unloading: {error}", self.name);
        }
    }
}

struct PortWire {
    adapter: Shared,
    number: u8,
}

type WireResult<T> = std::result::Result<T, PortError>;

impl PortWire {
    fn with_port<T>(&self, act: impl FnOnce(&mut Port, &mut Firmware) -> Result<T>) -> WireResult<T> {
        Ok(self.adapter.with(|adapter| {
            let (port, firmware) = adapter.port(self.number).ok_or(Error::Unloaded)?;
            act(port, firmware)
        })?)
    }
}

impl Wire for PortWire {
    fn port_number(&self) -> u8 {
        self.number
    }

    fn send(&mut self, to: &Address, packet: &Packet) -> WireResult<bool> {
        self.with_port(|port, firmware| port.send(firmware, to, packet))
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
        Ok(self.adapter.with(|adapter| adapter.ask_firmware(self.number, from, packet))?)
    }

    fn set_is_sm(&mut self, is_sm: bool) -> WireResult<()> {
        self.with_port(|port, firmware| port.set_is_sm(firmware, is_sm))
    }

    fn status(&mut self) -> WireResult<PortStatus> {
        Ok(self.adapter.with(|adapter| adapter.port_status(self.number))?)
    }
}
