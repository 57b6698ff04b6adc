//! Between the stack's types and the socket's.

use mad::{Address, DeviceStatus, GlobalRoute, LinkLayer, NodeKind, PortState, PortStatus, Rate, Speed, Width};

pub fn to_peer(address: &Address) -> protocol::Peer {
    let Address { lid, qp, qkey, sl, path_bits, pkey_index, global } = *address;
    let global = global.map(|GlobalRoute { gid, gid_index, hop_limit, traffic_class, flow_label }| {
        protocol::GlobalRoute { gid, gid_index, hop_limit, traffic_class, flow_label }
    });
    protocol::Peer { lid, qp, qkey, sl, path_bits, pkey_index, global }
}

pub fn from_peer(peer: protocol::Peer) -> Address {
    let protocol::Peer { lid, qp, qkey, sl, path_bits, pkey_index, global } = peer;
    let global = global.map(|protocol::GlobalRoute { gid, gid_index, hop_limit, traffic_class, flow_label }| {
        GlobalRoute { gid, gid_index, hop_limit, traffic_class, flow_label }
    });
    Address { lid, qp, qkey, sl, path_bits, pkey_index, global }
}

pub fn to_port(status: PortStatus) -> protocol::Port {
    let PortStatus { number, physical_state, lid, lmc, sm_lid, sm_sl, capability_mask, gid_prefix, guid, .. } = status;
    protocol::Port {
        number,
        is_ethernet: status.link_layer == LinkLayer::Ethernet,
        state: status.state as u8,
        physical_state,
        lanes: status.rate.map_or(0, |rate| rate.width.lanes()),
        speed: status.rate.map_or("", |rate| rate.speed.name()).into(),
        mbps: status.rate.map_or(0, Rate::mbps),
        lid,
        lmc,
        sm_lid,
        sm_sl,
        capability_mask,
        gid_prefix,
        guid,
        pkeys: status.pkeys,
    }
}

pub fn from_port(port: protocol::Port) -> PortStatus {
    let protocol::Port { number, physical_state, lid, lmc, sm_lid, sm_sl, capability_mask, gid_prefix, guid, .. } =
        port;
    let width = Width::ALL.into_iter().find(|width| width.lanes() == port.lanes);
    let speed = Speed::ALL.into_iter().find(|speed| speed.name() == port.speed);
    PortStatus {
        link_layer: if port.is_ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
        state: PortState::from_code(port.state),
        rate: width.zip(speed).map(|(width, speed)| Rate::new(width, speed)),
        pkeys: port.pkeys,
        ..PortStatus {
            number,
            physical_state,
            lid,
            lmc,
            sm_lid,
            sm_sl,
            capability_mask,
            gid_prefix,
            guid,
            ..Default::default()
        }
    }
}

pub fn to_device(status: DeviceStatus) -> protocol::Device {
    let DeviceStatus { name, kind, model, firmware_version, hardware_version, node_guid, system_guid, ports } = status;
    let (node_type, ports) = (kind as u8, ports.into_iter().map(to_port).collect());
    protocol::Device { name, node_type, model, firmware_version, hardware_version, node_guid, system_guid, ports }
}

pub fn from_device(device: protocol::Device) -> DeviceStatus {
    let protocol::Device { name, node_type, model, firmware_version, hardware_version, node_guid, system_guid, ports } =
        device;
    let kind = NodeKind::from_code(node_type).unwrap_or(NodeKind::Adapter);
    let ports = ports.into_iter().map(from_port).collect();
    DeviceStatus { name, kind, model, firmware_version, hardware_version, node_guid, system_guid, ports }
}
