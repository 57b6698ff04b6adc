//! The files of a device that may change, in the formats of Linux's core/sysfs.c.

use mad::{LinkLayer, PortStatus};
use protocol::VerbsDevice;

type Text<T> = (&'static str, fn(&T) -> String);

const OF_DEVICE: [Text<VerbsDevice>; 6] = [
    ("node_guid", |device| groups(&device.status.node_guid.to_be_bytes())),
    ("sys_image_guid", |device| groups(&device.status.system_guid.to_be_bytes())),
    ("fw_ver", |device| device.status.firmware_version.clone()),
    ("hw_rev", |device| device.status.hardware_version.clone()),
    ("hca_type", |device| device.status.model.clone()),
    ("board_id", |device| device.board_id.clone()),
];

const OF_PORT: [Text<PortStatus>; 10] = [
    ("state", |port| {
        format!("{}: {}", port.state as u8, ["NOP", "DOWN", "INIT", "ARMED", "ACTIVE"][port.state as usize])
    }),
    ("phys_state", physical_state),
    ("rate", rate),
    ("lid", |port| format!("{:#x}", port.lid)),
    ("lid_mask_count", |port| port.lmc.to_string()),
    ("sm_lid", |port| format!("{:#x}", port.sm_lid)),
    ("sm_sl", |port| port.sm_sl.to_string()),
    ("cap_mask", |port| format!("{:#010x}", port.capability_mask)),
    ("link_layer", |port| if port.link_layer == LinkLayer::Ethernet { "Ethernet" } else { "InfiniBand" }.into()),
    ("gids/0", |port| format!("{}:{}", groups(&port.gid_prefix.to_be_bytes()), groups(&port.guid.to_be_bytes()))),
];

fn groups(bytes: &[u8; 8]) -> String {
    bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1])).collect::<Vec<_>>().join(":")
}

fn physical_state(port: &PortStatus) -> String {
    let names = [
        "<unknown>",
        "Sleep",
        "Polling",
        "Disabled",
        "PortConfigurationTraining",
        "LinkUp",
        "LinkErrorRecovery",
        "Phy Test",
    ];
    format!("{}: {}", port.physical_state, names.get(usize::from(port.physical_state)).unwrap_or(&names[0]))
}

fn rate(port: &PortStatus) -> String {
    let rate = port.rate.unwrap_or(mad::Rate::new(mad::Width::X1, mad::Speed::Sdr));
    format!("{} Gb/sec ({}X {})", f64::from(rate.mbps()) / 1000.0, rate.width.lanes(), rate.speed.name())
}

/// The paths that [`attribute`] knows.
pub(super) fn paths(device: &VerbsDevice) -> Vec<String> {
    let of_port = |port: &PortStatus| {
        let pkeys = (0..port.pkeys.len()).map(|index| format!("pkeys/{index}"));
        let number = port.number;
        OF_PORT.iter().map(|(name, _)| name.to_string()).chain(pkeys).map(move |name| format!("ports/{number}/{name}"))
    };
    OF_DEVICE.iter().map(|(name, _)| name.to_string()).chain(device.status.ports.iter().flat_map(of_port)).collect()
}

/// The text of a file in the device's folder.
pub fn attribute(device: &VerbsDevice, path: &str) -> Option<String> {
    fn look_up<T>(table: &[Text<T>], name: &str, of: &T) -> Option<String> {
        table.iter().find(|(known, _)| *known == name).map(|(_, text)| text(of))
    }
    let of_port = || {
        let (number, name) = path.strip_prefix("ports/")?.split_once('/')?;
        let port = device.status.ports.iter().find(|port| number.parse() == Ok(port.number))?;
        match name.strip_prefix("pkeys/") {
            Some(index) => Some(format!("{:#06x}", port.pkeys.get(index.parse::<usize>().ok()?)?)),
            None => look_up(&OF_PORT, name, port),
        }
    };
    look_up(&OF_DEVICE, path, device).or_else(of_port).map(|text| text + "\n")
}
