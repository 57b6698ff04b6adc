//! Which port has an IP address: IPoIB asks the fabric, and the simulator knows.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use cm::{Attachment, Interfaces, Mac};
use mad::sa::Gid;
use mad::{PortState, PortStatus, Time};
use nix::libc::{EHOSTUNREACH, ENODEV};

use super::Networks;
use super::link::IpLink;
use super::port::Ports;

/// A host of the simulator. It has one address, and no network interface.
#[derive(Clone)]
pub struct SimulatedHost {
    pub address: Ipv4Addr,
    /// The port of any host's address.
    pub port_with: Arc<dyn Fn(Ipv4Addr) -> Option<Gid> + Send + Sync>,
}

impl SimulatedHost {
    /// The one of a host's ports that has its address.
    pub fn port_among<'a>(ports: impl Iterator<Item = &'a PortStatus>) -> Option<&'a PortStatus> {
        ports.min_by_key(|port| port.state != PortState::Active)
    }
}

pub(super) struct Addresses<'a> {
    pub networks: &'a Networks,
    pub simulated: Option<&'a SimulatedHost>,
    pub ports: &'a Ports,
    pub links: &'a mut [IpLink],
}

impl Interfaces for Addresses<'_> {
    fn local(&self, address: IpAddr, mac: Option<Mac>) -> Option<Attachment> {
        match self.simulated {
            Some(host) if address == host.address => {
                let port = SimulatedHost::port_among(self.ports.iter().map(|port| &port.shown.status))?;
                Some(Attachment { port: port.guid, p_key: *port.pkeys.first()? })
            }
            _ => self.links.iter().find(|link| Some(link.tap().mac) == mac)?.attachment,
        }
    }

    fn source(&self) -> Option<IpAddr> {
        self.simulated.map(|host| host.address.into())
    }

    fn q_key(&self, at: Attachment) -> Option<u32> {
        self.links.iter().find(|link| link.attachment == Some(at))?.q_key()
    }

    fn neighbour(&mut self, now: Time, at: Attachment, source: IpAddr, address: IpAddr) -> Result<Option<Gid>, i32> {
        if let Some((host, IpAddr::V4(address))) = self.simulated.zip(Some(address)) {
            let gid = (host.port_with)(address).ok_or(EHOSTUNREACH)?;
            self.networks.rouse(SimulatedHost { address, ..host.clone() });
            return Ok(Some(gid));
        }
        let link = self.links.iter_mut().find(|link| link.attachment == Some(at)).ok_or(ENODEV)?;
        Ok(link.resolve(now, source, address))
    }
}
