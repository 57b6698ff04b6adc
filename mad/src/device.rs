//! What a host knows about its own adapters, whichever driver has them.

use serde::{Deserialize, Serialize};

use crate::{NodeKind, PortState, Rate};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkLayer {
    #[default]
    InfiniBand,
    Ethernet,
}

/// One local port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortStatus {
    /// 0 on a switch, else from 1.
    pub number: u8,
    pub link_layer: LinkLayer,
    pub state: PortState,
    pub physical_state: u8,
    /// `None` when the driver does not say.
    pub rate: Option<Rate>,
    pub lid: u16,
    pub lmc: u8,
    pub sm_lid: u16,
    pub sm_sl: u8,
    pub capability_mask: u32,
    pub gid_prefix: u64,
    pub guid: u64,
    pub pkeys: Vec<u16>,
}

/// One local adapter, or the node of a simulated fabric that stands for one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceStatus {
    /// What `-C` selects, such as `mlx4_0`.
    pub name: String,
    pub kind: NodeKind,
    /// Such as `MT4099`.
    pub model: String,
    pub firmware_version: String,
    pub hardware_version: String,
    pub node_guid: u64,
    pub system_guid: u64,
    pub ports: Vec<PortStatus>,
}
