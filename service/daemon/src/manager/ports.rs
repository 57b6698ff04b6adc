//! The ports that `qpzero sm` may manage.

use anyhow::bail;
use client::Selector;
use mad::{DeviceStatus, LinkLayer, MadPort, PortError};
use sm::supervisor::LocalPort;

/// The InfiniBand ports of these devices.
pub fn local_ports(devices: &[DeviceStatus]) -> Vec<LocalPort> {
    let ports = devices.iter().flat_map(|device| device.ports.iter().map(move |port| (device, port)));
    let local = |(device, port): (&DeviceStatus, &mad::PortStatus)| LocalPort {
        device: device.name.clone(),
        status: port.clone(),
        loaded_at: None,
        objection: client::objection_to_a_manager(devices, device, port).map(String::from),
    };
    ports.filter(|(_, port)| port.link_layer == LinkLayer::InfiniBand).map(local).collect()
}

/// The port with a GUID or, for 0, every InfiniBand port.
pub(super) struct ManagedPorts {
    any: Selector,
    guid: u64,
}

impl ManagedPorts {
    /// Fails unless there is such a port now.
    pub fn find(any: Selector, guid: u64) -> anyhow::Result<Self> {
        let devices = client::devices(&any)?;
        let ports = local_ports(&devices);
        if ports.is_empty() {
            // Its error explains what there is instead.
            client::open(&any)?;
        }
        if guid != 0 && ports.iter().all(|port| port.guid() != guid) {
            let known: Vec<_> = ports.iter().map(|port| format!("{:#018x} ({port})", port.guid())).collect();
            bail!("no local port has the GUID {guid:#018x}; choose from {}", known.join(", "));
        }
        Ok(Self { any, guid })
    }

    pub fn list(&self) -> Result<Vec<LocalPort>, PortError> {
        let mut ports = local_ports(&client::devices(&self.any)?);
        ports.retain(|port| [0, port.guid()].contains(&self.guid));
        Ok(ports)
    }

    pub fn open(&self, port: &LocalPort) -> Result<Box<dyn MadPort>, PortError> {
        client::open(&Selector {
            device: Some(port.device.clone()),
            port: Some(port.status.number),
            ..self.any.clone()
        })
    }
}
