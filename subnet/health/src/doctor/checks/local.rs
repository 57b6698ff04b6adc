//! `local-port`: the checks of this host, which need no open port.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::Path;

use fabric::text;
use mad::{DeviceStatus, LinkLayer, PortState};
use sysfs::{Card, PortType, System};

use crate::doctor::finding::{Check, Finding, Findings, Severity};

fn finding(severity: Severity, summary: &str, remedy: impl Into<String>, evidence: String) -> Finding {
    Finding::new(Check::LocalPort, severity, summary, remedy).because([evidence])
}

fn name(card: &Card) -> String {
    card.name
        .as_ref()
        .map_or_else(|| card.address.to_string(), |name| format!("{} ({})", text::printable(name), card.address))
}

/// Compares the types of a card's ports with those that `source`, a file, asks for.
pub fn check_types(card: &Card, wanted: &[PortType], source: &Path, remedy: &str, findings: &mut Findings) {
    for ((number, mode), wanted) in (1..).zip(&card.ports).zip(wanted) {
        if *wanted != PortType::Auto && *wanted != mode.current {
            let evidence =
                format!("{} port {number} is {mode}, and {} asks for {wanted}", name(card), source.display());
            findings.add(finding(Severity::Warning, "a port is in another mode than configured", remedy, evidence));
        }
    }
}

/// Reads the attributes of Linux's drivers/pci/pci-sysfs.c, which other systems do not have.
pub fn check_pci_link(system: &System, card: &Card, findings: &mut Findings) {
    let read = |attribute: &str| {
        let text = std::fs::read_to_string(system.path(&card.node).join(attribute)).ok()?;
        text.split_whitespace().next()?.parse::<f64>().ok().filter(|value| *value > 0.0)
    };
    let link = |kind: &str| Some((read(&format!("{kind}_link_width"))?, read(&format!("{kind}_link_speed"))?));
    let Some(((lanes, speed), (most_lanes, best_speed))) = link("current").zip(link("max")) else {
        return;
    };
    let evidence =
        format!("{} runs x{lanes} at {speed} GT/s, and can do x{most_lanes} at {best_speed} GT/s", name(card));
    if lanes < most_lanes {
        let remedy = format!("Reseat the card, or move it to a slot that is wired for {most_lanes} lanes.");
        findings.add(finding(Severity::Warning, "a card's PCIe link is narrower than the card", remedy, evidence));
    } else if speed < best_speed {
        let remedy = "If the card cannot reach its line rate, move it to a faster slot, or check the slot's setting in the BIOS.";
        findings.add(finding(Severity::Info, "a card's PCIe link is slower than the card", remedy, evidence));
    }
}

/// Returns whether the socket is there and closed to this user.
pub fn explain_socket(socket: &Path, findings: &mut Findings) -> bool {
    let is_denied = UnixStream::connect(socket).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    if is_denied {
        let remedy = "Run as its owner, or join the group that socket_group names in the service's configuration.";
        findings.add(finding(
            Severity::Error,
            "this user may not use the service",
            remedy,
            format!("{}: permission denied", socket.display()),
        ));
    }
    is_denied
}

/// Returns whether the kernel's MAD devices are missing, or closed to this user.
pub fn explain_device_files(system: &System, findings: &mut Findings) -> bool {
    let folder = if system.os() == sysfs::Os::Linux { "/dev/infiniband" } else { "/dev" };
    let entries = std::fs::read_dir(system.path(folder)).into_iter().flatten().flatten();
    let files: Vec<_> = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"umad")).collect();
    if files.is_empty() {
        let remedy = "Load the module with `modprobe ib_umad`. In a container, pass /dev/infiniband in.";
        findings.add(finding(
            Severity::Error,
            "the kernel offers no MAD device",
            remedy,
            format!("{folder} has no umad file"),
        ));
    }
    let access = nix::unistd::AccessFlags::R_OK | nix::unistd::AccessFlags::W_OK;
    let denied: Vec<_> = files.iter().filter(|file| nix::unistd::access(&file.path(), access).is_err()).collect();
    for file in &denied {
        let remedy = "Run as root, or give a group read and write access with a udev rule.";
        let evidence = format!("{}: permission denied", file.path().display());
        findings.add(finding(Severity::Error, "this user may not open the MAD devices", remedy, evidence));
    }
    files.is_empty() || !denied.is_empty()
}

/// Returns whether none of the ports with this device name and number could carry a MAD.
pub fn explain_ports(
    devices: &[DeviceStatus],
    name: Option<&str>,
    number: Option<u8>,
    findings: &mut Findings,
) -> bool {
    let named = devices.iter().filter(|device| name.is_none_or(|name| name == device.name));
    let ports: Vec<_> = named
        .flat_map(|device| device.ports.iter().map(move |port| (text::printable(&device.name), port)))
        .filter(|(_, port)| number.is_none_or(|number| number == 0 || number == port.number))
        .collect();
    if ports.iter().any(|(_, port)| {
        port.link_layer == LinkLayer::InfiniBand && (port.state != PortState::Down || port.number == 0)
    }) {
        return false;
    }
    for (device, port) in &ports {
        let place = format!("{device} port {}", port.number);
        findings.add(if port.link_layer == LinkLayer::Ethernet {
            let remedy = "If it is cabled to an InfiniBand switch, change its type with `qpzero port set`; from ConnectX-4 on, add --persist and reboot.";
            finding(Severity::Error, "a port is in Ethernet mode", remedy, format!("{place} is Ethernet"))
        } else {
            let remedy = "Check the cable, and that the port at its other end is enabled and is InfiniBand.";
            finding(
                Severity::Error,
                "a port has no link",
                remedy,
                format!("{place} is Down, in physical state {}", port.physical_state),
            )
        });
    }
    !ports.is_empty()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use mad::{NodeKind, PortStatus};

    use super::*;

    /// A host whose ConnectX-3 has an Ethernet port 1, in a slot with these lanes.
    fn host(lanes: &str) -> (tempfile::TempDir, System) {
        let root = tempfile::tempdir().unwrap();
        let card = root.path().join("sys/bus/pci/devices/0000:0b:00.0");
        fs::create_dir_all(&card).unwrap();
        std::os::unix::fs::symlink("../../drivers/mlx4_core", card.join("driver")).unwrap();
        for (name, text) in [
            ("vendor", "0x15b3"),
            ("device", "0x1003"),
            ("mlx4_port1", "eth"),
            ("mlx4_port2", "auto (ib)"),
            ("current_link_width", lanes),
            ("max_link_width", "8"),
            ("current_link_speed", "8.0 GT/s PCIe"),
            ("max_link_speed", "8.0 GT/s PCIe"),
        ] {
            fs::write(card.join(name), format!("{text}\n")).unwrap();
        }
        let system = System::linux_at(root.path());
        (root, system)
    }

    fn evidence(check: impl FnOnce(&mut Findings)) -> Vec<String> {
        let mut findings = Findings::default();
        check(&mut findings);
        findings.sorted().into_iter().flat_map(|finding| finding.evidence).collect()
    }

    #[test]
    fn a_narrow_pcie_link_is_named() {
        let found = |lanes| {
            let (_root, system) = host(lanes);
            evidence(|findings| check_pci_link(&system, &system.cards()[0], findings))
        };
        assert_eq!(found("4"), ["0000:0b:00.0 runs x4 at 8 GT/s, and can do x8 at 8 GT/s"]);
        assert!(found("8").is_empty() && found("Unknown").is_empty());
    }

    #[test]
    fn a_host_without_mad_devices_is_told_which_module_to_load() {
        let (root, system) = host("8");
        assert_eq!(
            evidence(|findings| assert!(explain_device_files(&system, findings))),
            ["/dev/infiniband has no umad file"]
        );
        fs::create_dir_all(root.path().join("dev/infiniband")).unwrap();
        fs::write(root.path().join("dev/infiniband/umad0"), "").unwrap();
        assert!(!explain_device_files(&system, &mut Findings::default()));
    }

    #[test]
    fn an_ethernet_port_is_a_fault_only_if_no_other_will_do() {
        let port =
            |number, link_layer| PortStatus { number, link_layer, state: PortState::Active, ..Default::default() };
        let devices = [DeviceStatus {
            name: "mlx4_0".into(),
            kind: NodeKind::Adapter,
            model: String::new(),
            firmware_version: String::new(),
            hardware_version: String::new(),
            node_guid: 1,
            system_guid: 1,
            ports: vec![port(1, LinkLayer::Ethernet), port(2, LinkLayer::InfiniBand)],
        }];
        let found = |port| evidence(|findings| _ = explain_ports(&devices, None, port, findings));
        assert_eq!(found(Some(1)), ["mlx4_0 port 1 is Ethernet"]);
        assert!(found(None).is_empty());
    }
}
