//! The kernel's RDMA devices, in the terms of the `mad` crate.

use mad::{DeviceStatus, LinkLayer, NodeKind, PortState, PortStatus, Rate, Speed, Width};
use sysfs::{Device, DevicePort, System};

/// What the kernel has.
#[derive(Debug, Default)]
pub struct Listing {
    /// The adapters, switches and routers, in the stock tools' order. An attribute that cannot be read is zero or empty.
    pub devices: Vec<DeviceStatus>,
    /// Each other device, with the reason why it carries no MADs.
    pub skipped: Vec<String>,
}

/// Lists a system's devices. It needs no libibumad, and under `ibsim-run` it finds the simulated one.
pub fn list(system: &System) -> Listing {
    let mut devices = system.devices();
    devices.sort_by(|a, b| a.name.cmp(&b.name));
    let mut listing = Listing::default();
    for device in devices {
        match device.node_type.map_or(Ok(NodeKind::Adapter), |code| NodeKind::from_code(code).ok_or(code)) {
            Ok(kind) => listing.devices.push(device_status(device, kind)),
            // Linux include/rdma/ib_verbs.h `enum rdma_node_type`.
            Err(4) => listing.skipped.push(format!("{}: an iWARP device", device.name.escape_debug())),
            Err(code) => {
                listing.skipped.push(format!("{}: not InfiniBand (node type {code})", device.name.escape_debug()));
            }
        }
    }
    listing
}

fn device_status(device: Device, kind: NodeKind) -> DeviceStatus {
    DeviceStatus {
        name: device.name,
        kind,
        model: device.model.unwrap_or_default(),
        firmware_version: device.firmware.unwrap_or_default(),
        hardware_version: device.hardware.unwrap_or_default(),
        node_guid: device.node_guid.unwrap_or(0),
        system_guid: device.system_guid.unwrap_or(0),
        ports: device.ports.into_iter().map(port_status).collect(),
    }
}

pub(super) fn port_status(port: DevicePort) -> PortStatus {
    let gid = port.gid.unwrap_or(0);
    PortStatus {
        number: port.number,
        // Old kernels and ibsim have no such attribute (libibumad/umad.c `get_port`).
        link_layer: match port.link_layer.as_deref() {
            None | Some("InfiniBand" | "IB") => LinkLayer::InfiniBand,
            Some(_) => LinkLayer::Ethernet,
        },
        state: PortState::from_code(port.state.unwrap_or(0)),
        physical_state: port.physical_state.unwrap_or(0),
        rate: port.rate.as_deref().and_then(rate),
        lid: port.lid.unwrap_or(0),
        lmc: port.lmc.unwrap_or(0),
        sm_lid: port.sm_lid.unwrap_or(0),
        sm_sl: port.sm_sl.unwrap_or(0),
        capability_mask: port.capability_mask.unwrap_or(0),
        gid_prefix: (gid >> 64) as u64,
        guid: gid as u64,
        pkeys: port.pkeys,
    }
}

/// Reads `56 Gb/sec (4X FDR)`. Some kernels and ibsim leave `SDR` out.
fn rate(text: &str) -> Option<Rate> {
    let (lanes, speed) = text.split_once('(')?.1.strip_suffix(')')?.split_once('X')?;
    let speed = Some(speed.trim()).filter(|name| !name.is_empty()).unwrap_or("SDR");
    Some(Rate::new(
        Width::ALL.into_iter().find(|width| Ok(width.lanes()) == lanes.parse())?,
        Speed::ALL.into_iter().find(|known| known.name() == speed)?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_in_every_kernel_s_wording() {
        for (text, expected) in [
            ("56 Gb/sec (4X FDR)", Some("4xFDR")),
            ("40 Gb/sec (4X FDR10)", Some("4xFDR10")),
            ("2.5 Gb/sec (1X SDR)", Some("1xSDR")),
            ("10 Gb/sec (4X)", Some("4xSDR")),
            ("200 Gb/sec (2X NDR)", Some("2xNDR")),
            ("0 GB/sec", None),
            ("0 Gb/sec (0X)", None),
        ] {
            assert_eq!(rate(text).map(|rate| rate.to_string()).as_deref(), expected, "{text}");
        }
    }
}
