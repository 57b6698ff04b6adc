//! Which port `-C` and `-P` mean, and the default without them.

use mad::{DeviceStatus, LinkLayer, NodeKind, PortError, PortState, PortStatus, physical_state};

/// The best InfiniBand port among those named: an Active one, else one with link (rdma-core libibumad/umad.c
/// `resolve_ca_name`). A port without link is chosen only if its device or number is named. As in the stock tools, port
/// 0 means any. The error lists every port and why it would not do.
pub fn choose<'a>(
    devices: &'a [DeviceStatus],
    name: Option<&str>,
    number: Option<u8>,
) -> Result<(&'a DeviceStatus, &'a PortStatus), PortError> {
    let number = number.filter(|number| *number != 0);
    let objection = |device: &DeviceStatus, port: &PortStatus| {
        if name.is_some_and(|name| name != device.name) {
            Some("another device was asked for")
        } else if number.is_some_and(|number| number != port.number) {
            Some("another port was asked for")
        } else if port.link_layer == LinkLayer::Ethernet {
            Some("it is Ethernet; `qpzero port set` changes a port's type")
        } else if !has_link(port) && device.kind != NodeKind::Switch && name.is_none() && number.is_none() {
            Some("it has no link; check the cable, or name it with -C and -P")
        } else {
            None
        }
    };
    let ports = || devices.iter().flat_map(|device| device.ports.iter().map(move |port| (device, port)));
    let usable = ports().filter(|(device, port)| objection(device, port).is_none());
    usable.min_by_key(|(_, port)| (port.state != PortState::Active, !has_link(port))).ok_or_else(|| {
        let seen: String = ports()
            .map(|(device, port)| {
                format!("\n  {} port {}: {}", device.name, port.number, objection(device, port).unwrap_or_default())
            })
            .collect();
        PortError::Refused(match seen.as_str() {
            "" => "no InfiniBand device was found; load its driver, or start `qpzero up` or `qpzero sim`".into(),
            _ => format!("no usable InfiniBand port; these were seen:{seen}"),
        })
    })
}

fn has_link(port: &PortStatus) -> bool {
    port.physical_state == physical_state::LINK_UP || port.state != PortState::Down
}

#[cfg(test)]
mod tests {
    use super::*;
    use LinkLayer::{Ethernet, InfiniBand};
    use PortState::{Active, Down, Init};

    fn device(name: &str, ports: [(LinkLayer, PortState); 2]) -> DeviceStatus {
        let ports = (1..).zip(ports);
        DeviceStatus {
            name: name.into(),
            kind: NodeKind::Adapter,
            model: String::new(),
            firmware_version: String::new(),
            hardware_version: String::new(),
            node_guid: 0,
            system_guid: 0,
            ports: ports
                .map(|(number, (link_layer, state))| PortStatus { number, link_layer, state, ..Default::default() })
                .collect(),
        }
    }

    #[test]
    fn the_default_has_link_and_is_never_ethernet() {
        let devices = [
            device("a", [(Ethernet, Active), (InfiniBand, Down)]),
            device("b", [(InfiniBand, Init), (InfiniBand, Active)]),
        ];
        let chosen = |name, number| choose(&devices, name, number).map(|(d, p)| (d.name.as_str(), p.number)).ok();
        assert_eq!(chosen(None, None), Some(("b", 2)));
        assert_eq!(chosen(None, Some(0)), Some(("b", 2)));
        assert_eq!(chosen(None, Some(1)), Some(("b", 1)));
        assert_eq!(chosen(Some("a"), None), Some(("a", 2)));
        assert_eq!(chosen(Some("a"), Some(1)), None);
        assert_eq!(chosen(Some("c"), None), None);

        let refusal = choose(&devices[..1], None, None).unwrap_err().to_string();
        assert!(
            refusal.contains("a port 1: it is Ethernet") && refusal.contains("a port 2: it has no link"),
            "{refusal}"
        );
    }
}
