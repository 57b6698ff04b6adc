//! Reading real hosts' trees, and odd ones.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use qpzero_sysfs::{Device, Family, PortMode, PortType, System};
use support::Run;

fn write(path: PathBuf, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn class(root: &Path) -> PathBuf {
    root.join("sys/class/infiniband")
}

fn ports(devices: &[Device]) -> Vec<String> {
    let lines = devices.iter().flat_map(|device| {
        device.ports.iter().map(|port| {
            let [link, rate] = [&port.link_layer, &port.rate].map(|text| text.as_deref().unwrap_or("-"));
            format!("{}/{} {link} {:?} {rate}", device.name, port.number, port.state)
        })
    });
    lines.collect()
}

#[test]
fn an_odd_attribute_hides_only_itself() {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("mlx5_10/node_guid", &b"N/A (no PMA)\n"[..]),
        ("mlx5_10/fw_ver", b"\xff\xfe\n"),
        // Reading a folder fails, as `rate` does on a port without link.
        ("mlx5_10/ports/1/rate/file", b""),
        ("mlx5_10/ports/1/state", b"1: DOWN\n"),
        ("mlx5_10/ports/1/lid", b"0xffffffff\n"),
        ("mlx5_10/ports/1/sm_lid", b"0x7\n"),
        ("mlx5_10/ports/notes", b""),
        ("mlx5_10/ports/2/state", b"4: ACTIVE\n"),
        ("mlx5_10/ports/2/gids/0", b"fe80:0000:0000:0000:0002:c903:00a1:b2c2\n"),
        ("mlx5_2/uevent", b""),
        ("irdma0/node_type", b"4: RNIC\n"),
        ("irdma0/ports/1/link_layer", b"Ethernet\n"),
    ] {
        write(class(root.path()).join(name), content);
    }
    let devices = System::linux_at(&root).devices();
    assert_eq!(ports(&devices), ["irdma0/1 Ethernet None -", "mlx5_10/1 - Some(1) -", "mlx5_10/2 - Some(4) -"]);
    let [iwarp, empty, odd] = &devices[..] else { panic!("{devices:?}") };
    assert_eq!((iwarp.node_type, empty.name.as_str(), odd.node_guid), (Some(4), "mlx5_2", None));
    assert_eq!((odd.ports[0].lid, odd.ports[0].sm_lid), (None, Some(7)));
    assert_eq!(odd.ports[1].gid, Some(0xfe80_0000_0000_0000_0002_c903_00a1_b2c2));
}

#[test]
fn a_card_without_an_rdma_device_gives_its_serial_number_as_guid() {
    let root = tempfile::tempdir().unwrap();
    let card = root.path().join("sys/bus/pci/devices/0000:0b:00.0");
    write(card.join("vendor"), "0x15b3\n");
    write(card.join("device"), "0x1003\n");
    std::os::unix::fs::symlink("../../drivers/vfio-pci", card.join("driver")).unwrap();
    let mut config = [0; 4096];
    config[0x100..0x104].copy_from_slice(&0x1481_000e_u32.to_le_bytes());
    config[0x148..0x154].copy_from_slice(&[3, 0, 1, 0, 0xc0, 0xb2, 0xa1, 0, 3, 0xc9, 2, 0]);
    write(card.join("config"), config);
    let found = System::linux_at(&root).cards().remove(0);
    assert_eq!((found.guid, found.driver.as_deref()), (Some(0x0002_c903_00a1_b2c0), Some("vfio-pci")));

    // A capability that points at itself.
    config[0x100..0x104].copy_from_slice(&0x1001_000e_u32.to_le_bytes());
    write(card.join("config"), config);
    assert_eq!(System::linux_at(&root).cards()[0].guid, None);
}

#[test]
fn an_mlx5_card_s_type_is_its_link_layer() {
    let root = tempfile::tempdir().unwrap();
    let card = root.path().join("sys/bus/pci/devices/0000:5e:00.1");
    write(card.join("vendor"), "0x15b3\n");
    write(card.join("device"), "0x1021\n");
    write(card.join("infiniband/mlx5_1/uevent"), "");
    write(class(root.path()).join("mlx5_1/ports/1/link_layer"), "Ethernet\n");
    let found = System::linux_at(&root).cards().remove(0);
    assert_eq!((found.family, found.ports), (Family::Mlx5, vec![PortMode::fixed(PortType::Eth)]));
}

#[test]
fn a_gpu_host_with_a_bonded_device_is_listed_whole() {
    let Some(archive) = support::field("sysfs/h100-host.tar.gz") else { return };
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(class(root.path())).unwrap();
    Command::new("tar").args(["--strip-components=1", "-xzf"]).arg(archive).current_dir(class(root.path())).run().ok();
    let ports = ports(&System::linux_at(&root).devices());
    assert_eq!(ports.len(), 9);
    assert_eq!(ports[0], "mlx5_0/1 InfiniBand Some(4) 400 Gb/sec (4X NDR)");
    assert_eq!(ports[8], "mlx5_bond_0/1 Ethernet Some(4) 200 Gb/sec (2X NDR)");
}

#[test]
fn prometheus_s_partial_trees_are_listed_whole() {
    let Some(archive) = support::field("sysfs/procfs.ttar") else { return };
    let root = tempfile::tempdir().unwrap();
    for record in fs::read_to_string(archive).unwrap().split("Path: fixtures/").skip(1) {
        let [name, _count, first_line] = record.lines().take(3).collect::<Vec<_>>()[..] else { panic!("{record}") };
        write(root.path().join(name), first_line.trim_end_matches("EOF"));
    }
    let devices = System::linux_at(&root).devices();
    let expected = [
        "hfi1_0/1 InfiniBand Some(4) 100 Gb/sec (4X EDR)",
        "mlx4_0/1 InfiniBand Some(4) 40 Gb/sec (4X QDR)",
        "mlx4_0/2 InfiniBand Some(4) 40 Gb/sec (4X QDR)",
        "mlx5_0/1 InfiniBand Some(4) 25 Gb/sec (1X EDR)",
    ];
    assert_eq!(ports(&devices), expected);
    assert_eq!(devices[2].node_guid, Some(0x0a7f_bc12_45ef_d23b));
}
