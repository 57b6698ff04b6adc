//! The host's working devices, under our driver or the kernel's, and opening their ports for a subnet manager.

use client::umad::UmadPort;
use connectx::Facts;
use mad::{DeviceStatus, LinkLayer, MadPort, PortError, PortStatus, Time};
use sm::supervisor::LocalPort;

use crate::poller::Poller;

/// A device of this host.
pub struct LocalDevice {
    pub device: DeviceStatus,
    /// `None` under the kernel's driver.
    pub ours: Option<Load>,
    /// The ports that may not use QP0, by number, each with the reason.
    pub without_qp0: Vec<(u8, &'static str)>,
}

impl LocalDevice {
    pub fn without_qp0(&self, port: &PortStatus) -> Option<&'static str> {
        self.without_qp0.iter().find(|(number, _)| *number == port.number).map(|(_, reason)| *reason)
    }
}

pub fn without_qp0(facts: &Facts) -> Vec<(u8, &'static str)> {
    facts.ports.iter().filter_map(|port| Some((port.number, port.without_qp0?))).collect()
}

/// One load of a card by our driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Load {
    pub driver: &'static str,
    pub at: Time,
}

/// The InfiniBand ports of these devices.
pub fn infiniband_ports(devices: &[LocalDevice]) -> impl Iterator<Item = (&LocalDevice, &PortStatus)> {
    let ports = devices.iter().flat_map(|local| local.device.ports.iter().map(move |port| (local, port)));
    ports.filter(|(_, port)| port.link_layer == LinkLayer::InfiniBand)
}

/// The same, for the subnet managers.
pub fn local_ports(devices: &[LocalDevice]) -> Vec<LocalPort> {
    let statuses: Vec<_> = devices.iter().map(|local| local.device.clone()).collect();
    let with_our_driver = |(port, (local, _)): (LocalPort, (&LocalDevice, _))| LocalPort {
        loaded_at: local.ours.map(|load| load.at),
        objection: local.without_qp0(&port.status).map(String::from).or(port.objection),
        ..port
    };
    crate::manager::local_ports(&statuses).into_iter().zip(infiniband_ports(devices)).map(with_our_driver).collect()
}

pub fn open(port: &LocalPort, poller: &Poller) -> Result<Box<dyn MadPort>, PortError> {
    if port.loaded_at.is_none() {
        return Ok(Box::new(UmadPort::open(&port.device, port.status.number)?));
    }
    let client = poller.connect().map_err(|error| PortError::Failed(error.to_string()))?;
    Ok(Box::new(client.open(Some(&port.device), Some(port.status.number))?))
}
