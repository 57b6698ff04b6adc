//! The simulator's nodes, as the devices of the service's clients.

use fabric::{NodeId, text};
use mad::{DeviceStatus, PortError, Wire};
use sim::Simulator;

use crate::server::{Backend, PortKey};

pub struct SimulatedHosts(pub Simulator);

impl SimulatedHosts {
    /// The node that `SIM_HOST` names, or else the first.
    fn node(&self, host: &str) -> Result<NodeId, PortError> {
        let found = if host.is_empty() { Some(NodeId(0)) } else { self.0.find(host) };
        found.ok_or_else(|| {
            let host = text::printable(host);
            PortError::Refused(format!("SIM_HOST \"{host}\" is not the id, description or GUID of a simulated node"))
        })
    }
}

impl Backend for SimulatedHosts {
    fn devices(&mut self, host: &str) -> Result<Vec<DeviceStatus>, PortError> {
        Ok(vec![self.0.device(self.node(host)?)])
    }

    fn key(&mut self, host: &str, _: &str, port: u8) -> Result<PortKey, PortError> {
        Ok(PortKey(u64::from(self.node(host)?.0) << 8 | u64::from(port)))
    }

    fn open(&mut self, PortKey(key): PortKey) -> Result<Box<dyn Wire>, PortError> {
        match self.0.wire(NodeId((key >> 8) as u32), key as u8) {
            Ok(wire) => Ok(Box::new(wire)),
            Err(error) => Err(PortError::Refused(format!("{error} with SIM_HOST"))),
        }
    }
}
