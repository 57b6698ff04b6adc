//! A ConnectX PCI function.

use std::fmt;

use crate::{Device, PciAddress, PortMode, PortType, System};

pub(crate) const MELLANOX: u16 = 0x15b3;
const CONNECT_IB: [u16; 2] = [0x1011, 0x1012];

/// Whether a PCI device id is that of an mlx5 virtual function (Linux `mlx5_core_pci_table`).
pub fn is_virtual(device_id: u16) -> bool {
    matches!(device_id, 0x1012 | 0x1014 | 0x1016 | 0x1018 | 0x101a | 0x101c | 0x101e | 0xa2d3)
}

/// Which driver a card needs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Family {
    /// ConnectX to ConnectX-3 Pro.
    #[default]
    Mlx4,
    /// Connect-IB, and ConnectX-4 and later.
    Mlx5,
}

impl Family {
    /// The family of a function (Linux `mlx4_pci_table` and `mlx5_core_pci_table`). An mlx4 virtual function has none:
    /// it works only through its physical function's driver.
    pub fn of(vendor: u16, device: u16) -> Option<Self> {
        match (vendor, device) {
            (MELLANOX, 0x6340 | 0x634a | 0x6354 | 0x6368 | 0x6372 | 0x6732 | 0x673c | 0x6746) => Some(Self::Mlx4),
            (MELLANOX, 0x6750 | 0x675a | 0x6764 | 0x676e | 0x1003 | 0x1005..=0x1010) => Some(Self::Mlx4),
            (MELLANOX, 0x1011..=0x1027) if device % 2 == 1 => Some(Self::Mlx5),
            (MELLANOX, 0xa2d2 | 0xa2d6 | 0xa2dc | 0xa2df) => Some(Self::Mlx5),
            (MELLANOX, _) if is_virtual(device) => Some(Self::Mlx5),
            _ => None,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mlx4 => "mlx4",
            Self::Mlx5 => "mlx5",
        }
    }

    /// The kernel driver's name, which is the same on Linux and FreeBSD.
    pub fn kernel_driver(self) -> &'static str {
        match self {
            Self::Mlx4 => "mlx4_core",
            Self::Mlx5 => "mlx5_core",
        }
    }
}

/// A card, as far as the system can tell.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Card {
    pub address: PciAddress,
    pub family: Family,
    pub device_id: u16,
    /// The bound driver, such as `mlx4_core` or `vfio-pci`.
    pub driver: Option<String>,
    /// The RDMA device, such as `mlx4_0`. Only the kernel's RDMA driver gives one.
    pub name: Option<String>,
    /// FreeBSD's name for the attached device, such as `mlx4_core0`.
    pub unit: Option<String>,
    pub guid: Option<u64>,
    /// From port 1 on. Empty unless a driver has the card.
    pub ports: Vec<PortMode>,
    /// No other physical function shows in its slot: the card has one, or a virtual machine was given only this one.
    pub is_alone: bool,
    /// The node that holds the card's `mlx4_portN` attributes.
    pub node: String,
}

impl Card {
    pub fn has_kernel_driver(&self) -> bool {
        self.driver.as_deref() == Some(self.family.kernel_driver())
    }

    pub fn is_virtual(&self) -> bool {
        is_virtual(self.device_id)
    }

    /// Whether the type is a flash setting, which no driver can change.
    pub fn has_type_in_flash(&self) -> bool {
        self.family == Family::Mlx5
    }

    /// From ConnectX-4 on, each port is a PCI function of its own.
    pub fn is_one_port_function(&self) -> bool {
        self.family == Family::Mlx5 && !CONNECT_IB.contains(&self.device_id)
    }

    /// Adds what the driver's attributes and the card's RDMA device say.
    pub(crate) fn complete(mut self, system: &System, device: Option<Device>) -> Self {
        self.ports = system.port_modes(&self);
        if let Some(device) = device {
            if self.family == Family::Mlx5 {
                let link_types =
                    device.ports.iter().map_while(|port| port.link_layer.as_ref()?.parse::<PortType>().ok());
                // Further ports stand for virtual functions, or for the other member of a bond.
                let most = if self.is_one_port_function() { 1 } else { 2 };
                self.ports = link_types.map(PortMode::fixed).take(most).collect();
            }
            self.guid = device.node_guid.filter(|&guid| guid != 0).or(self.guid);
            self.name = Some(device.name);
        }
        self
    }
}

impl System {
    /// The name of the attribute that holds a port's type.
    pub fn port_attribute(&self, card: &Card, port: u8) -> String {
        self.name(&[&card.node, &format!("mlx4_port{port}")])
    }

    /// Reads an mlx4 card's port types afresh.
    pub(crate) fn port_modes(&self, card: &Card) -> Vec<PortMode> {
        (1..=2).map_while(|port| PortMode::parse(&self.text(&[&self.port_attribute(card, port)])?)).collect()
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name.as_ref().or(self.unit.as_ref()) {
            Some(name) => write!(f, "{} ({})", self.address, name.escape_debug()),
            None => self.address.fmt(f),
        }
    }
}
