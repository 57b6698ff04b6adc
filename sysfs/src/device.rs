//! RDMA devices of any make, as class/infiniband shows them.
//!
//! The attributes are those that rdma-core reads (libibumad/umad.c `get_ca`, `get_port`). There,
//! one failed read loses the whole device; here it leaves one field empty.

use mad::number::leading_decimal;

use crate::System;

/// An RDMA device.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    /// 1 adapter, 2 switch, 3 router; larger numbers, such as iWARP's 4, are not InfiniBand.
    pub node_type: Option<u8>,
    pub model: Option<String>,
    pub board: Option<String>,
    pub firmware: Option<String>,
    pub hardware: Option<String>,
    pub node_guid: Option<u64>,
    pub system_guid: Option<u64>,
    pub ports: Vec<DevicePort>,
}

/// A port of a [`Device`]. States are PortInfo's codes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DevicePort {
    pub number: u8,
    pub link_layer: Option<String>,
    pub state: Option<u8>,
    pub physical_state: Option<u8>,
    /// Such as `56 Gb/sec (4X FDR)`.
    pub rate: Option<String>,
    pub lid: Option<u16>,
    pub lmc: Option<u8>,
    pub sm_lid: Option<u16>,
    pub sm_sl: Option<u8>,
    pub capability_mask: Option<u32>,
    /// The subnet prefix, then the port GUID.
    pub gid: Option<u128>,
    pub pkeys: Vec<u16>,
}

impl System {
    /// Every RDMA device.
    pub fn devices(&self) -> Vec<Device> {
        self.device_names().iter().map(|name| self.device(name)).collect()
    }

    pub(crate) fn device_names(&self) -> Vec<String> {
        self.children(&["sys", "class", "infiniband"])
    }

    /// What can be read of one device.
    pub fn device(&self, name: &str) -> Device {
        let node = self.name(&["sys", "class", "infiniband", name]);
        let text = |attribute| self.text(&[&node, attribute]);
        let guid = |attribute| groups(&text(attribute)?, 4).map(|guid| guid as u64);
        let ports = self.children(&[&node, "ports"]);
        Device {
            name: name.into(),
            node_type: text("node_type").and_then(|text| leading_decimal(&text)),
            model: text("hca_type"),
            board: text("board_id"),
            firmware: text("fw_ver"),
            hardware: text("hw_rev"),
            node_guid: guid("node_guid"),
            system_guid: guid("sys_image_guid"),
            ports: ports.iter().filter_map(|port| Some(self.device_port(name, port.parse().ok()?))).collect(),
        }
    }

    /// What can be read of one port.
    pub fn device_port(&self, device: &str, number: u8) -> DevicePort {
        let node = self.name(&["sys", "class", "infiniband", device, "ports", &number.to_string()]);
        let pkey = |index: u16| self.number(&[&node, "pkeys", &index.to_string()]);
        DevicePort {
            number,
            link_layer: self.text(&[&node, "link_layer"]),
            state: self.number(&[&node, "state"]),
            physical_state: self.number(&[&node, "phys_state"]),
            rate: self.text(&[&node, "rate"]),
            lid: self.number(&[&node, "lid"]),
            lmc: self.number(&[&node, "lid_mask_count"]),
            sm_lid: self.number(&[&node, "sm_lid"]),
            sm_sl: self.number(&[&node, "sm_sl"]),
            capability_mask: self.number(&[&node, "cap_mask"]),
            gid: self.text(&[&node, "gids", "0"]).and_then(|gid| groups(&gid, 8)),
            pkeys: (0..=u16::MAX).map_while(pkey).collect(),
        }
    }

    fn number<T: TryFrom<u64>>(&self, parts: &[&str]) -> Option<T> {
        leading_decimal(&self.text(parts)?)
    }
}

/// `count` groups of 16 bits, with colons between.
fn groups(text: &str, count: usize) -> Option<u128> {
    let mut groups = text.split(':');
    if groups.clone().count() != count {
        return None;
    }
    groups.try_fold(0, |value, group| Some(value << 16 | u128::from(u16::from_str_radix(group, 16).ok()?)))
}
