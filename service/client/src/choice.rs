//! Which port `-C` and `-P` mean, and the default without them.

use mad::attr::capability;
use mad::{DeviceStatus, LinkLayer, NodeKind, PortError, PortState, PortStatus, physical_state};

/// The best InfiniBand port among those named: an Active one, else one with link (rdma-core libibumad/umad.c
/// `resolve_ca_name`). A port that carries only some MADs comes after the others with link, and one without link is
/// chosen only if its device or number is named. As in the stock tools, port 0 means any. The error lists every port and
/// why it would not do.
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
    let rank = |(device, port): &(&DeviceStatus, &PortStatus)| {
        (!has_link(port), lacks_smps(port), is_half_of_a_pair(devices, device, port), port.state != PortState::Active)
    };
    usable.min_by_key(rank).ok_or_else(|| {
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

/// Why a port cannot run a subnet manager, which needs both QP0 and QP1.
pub fn objection_to_a_manager(
    devices: &[DeviceStatus],
    device: &DeviceStatus,
    port: &PortStatus,
) -> Option<&'static str> {
    if is_half_of_a_pair(devices, device, port) {
        Some("it is half of a multi-plane port, whose QP0 and QP1 are on separate devices")
    } else if lacks_smps(port) {
        Some("it has IsSMDisabled, so it may not use QP0")
    } else {
        (port.guid == 0).then_some("it has no GUID")
    }
}

/// rdma-core libibumad/umad.c `is_smi_disabled`.
fn lacks_smps(port: &PortStatus) -> bool {
    port.capability_mask & capability::SM_DISABLED != 0
}

/// An SMI device and a GSI device show one GUID, and the latter has IsSMDisabled (umad.c `umad_get_smi_gsi_pairs`).
fn is_half_of_a_pair(devices: &[DeviceStatus], device: &DeviceStatus, port: &PortStatus) -> bool {
    let mut others = devices.iter().filter(|other| other.name != device.name).flat_map(|other| &other.ports);
    port.guid != 0 && others.any(|other| other.guid == port.guid && lacks_smps(other) != lacks_smps(port))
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
    fn ports_that_carry_only_some_mads_come_last_and_get_no_manager() {
        let single = |name, guid, capability_mask, state| {
            let mut device = device(name, [(InfiniBand, state), (Ethernet, Down)]);
            (device.ports[0].guid, device.ports[0].capability_mask) = (guid, capability_mask);
            device
        };
        let devices = [
            single("virtual", 5, 0x400, Active),
            single("gsi", 7, 0x400, Active),
            single("smi", 7, 0, Active),
            single("whole", 9, 0, Init),
        ];
        let default = |count| choose(&devices[..count], None, None).unwrap().0.name.as_str();
        assert_eq!([4, 3, 1].map(default), ["whole", "smi", "virtual"]);
        assert_eq!(choose(&devices, Some("gsi"), None).unwrap().0.name, "gsi");
        for (device, words) in devices.iter().zip(["IsSMDisabled", "multi-plane", "multi-plane", "none"]) {
            let objection = objection_to_a_manager(&devices, device, &device.ports[0]);
            assert!(objection.unwrap_or("none").contains(words), "{}: {objection:?}", device.name);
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
