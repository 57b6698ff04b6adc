//! The simulator's nodes, as the devices of the service's clients.

use std::net::Ipv4Addr;
use std::sync::Arc;

use cards::{Family, Profile};
use fabric::{NodeId, PortId, text};
use mad::sa::Gid;
use mad::{DeviceStatus, NodeKind, PortError, Wire};
use protocol::VerbsDevice;
use sim::Simulator;

#[cfg(target_os = "linux")]
use super::host_cards::HostCards;
use crate::network::SimulatedHost;
use crate::server::{Backend, PortKey};

/// 127.0.0.0/16 is left to mean each host itself. No address ends in 0 or 255, which some programs refuse.
const FIRST_NETWORK: u32 = 0x7f_0100;
const HOSTS_IN_NETWORK: u32 = 250;

fn address_of(node: NodeId) -> Ipv4Addr {
    Ipv4Addr::from_bits((FIRST_NETWORK + node.0 / HOSTS_IN_NETWORK) << 8 | (node.0 % HOSTS_IN_NETWORK + 1))
}

fn node_with(simulator: &Simulator, address: Ipv4Addr) -> Option<NodeId> {
    let (network, host) =
        ((address.to_bits() >> 8).checked_sub(FIRST_NETWORK)?, (address.to_bits() & 0xff).checked_sub(1)?);
    let node = NodeId(network * HOSTS_IN_NETWORK + host);
    (host < HOSTS_IN_NETWORK && (node.0 as usize) < simulator.node_count()).then_some(node)
}

pub struct SimulatedHosts {
    simulator: Simulator,
    /// From `--card`. Without it, a host has one device under ibsim's name.
    family: Option<Family>,
    profile: &'static Profile,
    #[cfg(target_os = "linux")]
    cards: Arc<HostCards>,
}

impl SimulatedHosts {
    pub fn new(simulator: Simulator, family: Option<Family>) -> std::io::Result<Self> {
        // Unlike the plain ConnectX-3, the Pro has memory windows.
        let pro = Profile::named("connectx3-pro").filter(|_| family != Some(Family::Mlx5));
        let profile = pro.unwrap_or(Profile::default_of(Family::Mlx5));
        Ok(Self {
            #[cfg(target_os = "linux")]
            cards: HostCards::start(simulator.clone(), profile)?,
            simulator,
            family,
            profile,
        })
    }

    /// The node that `SIM_HOST` names, or else the first.
    fn node(&self, host: &str) -> Result<NodeId, PortError> {
        if let Some(place) = host.strip_prefix('#').and_then(|place| place.parse::<usize>().ok()) {
            let adapters = self.simulator.adapters();
            let too_few =
                || PortError::Refused(format!("the fabric has {} hosts, so none for rank {place}", adapters.len()));
            return adapters.get(place).copied().ok_or_else(too_few);
        }
        let found = if host.is_empty() { Some(NodeId(0)) } else { self.simulator.find(host) };
        let found = found.or_else(|| node_with(&self.simulator, host.parse().ok()?));
        found.ok_or_else(|| {
            let host = text::printable(host);
            PortError::Refused(format!("SIM_HOST \"{host}\" is not the id, description or GUID of a simulated node"))
        })
    }

    /// Each with the node's port that is its own first.
    fn devices_of(&self, host: &str) -> Result<Vec<(PortId, DeviceStatus)>, PortError> {
        let node = self.node(host)?;
        let whole = self.simulator.device(node);
        let Some(family) = self.family.filter(|_| whole.kind == NodeKind::Adapter) else {
            return Ok(vec![(node.port(whole.ports.first().map_or(0, |port| port.number)), whole)]);
        };
        let ports_each = if family == Family::Mlx5 { 1 } else { usize::MAX };
        let device = |(index, ports): (usize, &[mad::PortStatus])| {
            let renumbered = (1..=u8::MAX).zip(ports).map(|(number, port)| mad::PortStatus { number, ..port.clone() });
            let (name, model) = (format!("{family}_{index}"), format!("MT{}", self.profile.device_id));
            let firmware_version = self.profile.firmware_version().map(|part| part.to_string()).join(".");
            (
                node.port(ports[0].number),
                DeviceStatus { name, model, firmware_version, ports: renumbered.collect(), ..whole.clone() },
            )
        };
        Ok(whole.ports.chunks(ports_each).enumerate().map(device).collect())
    }

    fn device(&self, host: &str, name: &str) -> Result<(PortId, DeviceStatus), PortError> {
        let found = self.devices_of(host)?.into_iter().find(|(_, device)| device.name == name);
        found.ok_or_else(|| PortError::Refused(format!("this host has no device {}", text::printable(name))))
    }
}

impl Backend for SimulatedHosts {
    fn devices(&mut self, host: &str) -> Result<Vec<DeviceStatus>, PortError> {
        Ok(self.devices_of(host)?.into_iter().map(|(_, device)| device).collect())
    }

    fn key(&mut self, host: &str, device: &str, port: u8) -> Result<PortKey, PortError> {
        let (first, _) = self.device(host, device)?;
        Ok(PortKey(u64::from(first.node.0) << 8 | u64::from(port + first.number.saturating_sub(1))))
    }

    fn open(&mut self, PortKey(key): PortKey) -> Result<Box<dyn Wire>, PortError> {
        match self.simulator.wire(NodeId((key >> 8) as u32), key as u8) {
            Ok(wire) => Ok(Box::new(wire)),
            Err(error) => Err(PortError::Refused(format!("{error} with SIM_HOST"))),
        }
    }

    fn verbs_devices(&mut self, host: &str) -> Result<Vec<VerbsDevice>, PortError> {
        let adapters = self.devices(host)?.into_iter().filter(|device| device.kind == NodeKind::Adapter);
        let listed = |mut status: DeviceStatus| {
            status.ports.truncate(self.profile.ports().into());
            let (device_id, board_id) = (self.profile.device_id, cards::BOARD_ID.into());
            VerbsDevice { status, is_mlx5: self.profile.family == Family::Mlx5, device_id, board_id, pci_address: None }
        };
        Ok(adapters.map(listed).collect())
    }

    fn simulated_host(&mut self, host: &str) -> Result<Option<SimulatedHost>, PortError> {
        let simulator = self.simulator.clone();
        let port_with = move |address| {
            let device = simulator.device(node_with(&simulator, address)?);
            let port = SimulatedHost::port_among(device.ports.iter()).filter(|_| device.kind == NodeKind::Adapter)?;
            Some(Gid::new(port.gid_prefix, port.guid))
        };
        Ok(Some(SimulatedHost { address: address_of(self.node(host)?), port_with: Arc::new(port_with) }))
    }

    fn is_modelled(&self) -> bool {
        true
    }

    #[cfg(target_os = "linux")]
    fn verbs_card(&mut self, host: &str, device: &str) -> Result<crate::contexts::CardSource, PortError> {
        let ((first, device), cards) = (self.device(host, device)?, self.cards.clone());
        Ok(Box::new(move || cards.lease(first, device.name)))
    }
}
