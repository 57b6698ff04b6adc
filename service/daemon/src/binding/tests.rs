//! Refusals and records, on trees shaped like each system's. A real kernel binds and unbinds in the guest tests.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use sysfs::Files;
use tempfile::TempDir;

use super::*;

const DEVICE: &str = "sys/bus/pci/devices/0000:0b:00.0";

struct Tree(TempDir);

impl Tree {
    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name.replace("DEVICE", DEVICE));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn file(&self, name: &str, text: &str) -> &Self {
        fs::write(self.path(name), text).unwrap();
        self
    }

    fn link(&self, name: &str, target: impl AsRef<Path>) -> &Self {
        symlink(target, self.path(name)).unwrap();
        self
    }

    /// A shell script that runs in the tree. A child writes it, since a descriptor of ours that another test's fork
    /// copied would make it busy.
    fn program(&self, name: &str, body: &str) -> &Self {
        let root = self.0.path().display();
        self.file("script", &format!("#!/bin/sh\ncd '{root}'\n{body}\n"));
        run(Path::new("cp"), &[&format!("{root}/script"), &self.path(name).to_string_lossy()]).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// Configuration space with a PCI Express capability that has this Device Control.
    fn device_control(&self, value: u16) -> &Self {
        let mut space = [0; 256];
        (space[0x34], space[0x60]) = (0x60, 0x10);
        space[0x68..0x6a].copy_from_slice(&value.to_le_bytes());
        fs::write(self.path("DEVICE/config"), space).unwrap();
        self
    }

    fn obstacles(&self) -> Vec<Obstacle> {
        obstacles(&System::linux_at(self.0.path()), &card(), &Consent::default())
    }

    fn text(&self, name: &str) -> String {
        text_of(&self.path(name))
    }

    /// A card under mlx4_core, with an Active port and an interface that is down.
    fn linux() -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        for name in ["mlx4_core/bind", "mlx4_core/unbind", "vfio-pci/bind", "vfio-pci/unbind"] {
            tree.file(&format!("sys/bus/pci/drivers/{name}"), "");
        }
        tree.file("sys/module/vfio_iommu_type1/refcnt", "0")
            .file("DEVICE/driver_override", "(null)\n")
            .file("DEVICE/infiniband/mlx4_0/ports/1/state", "4: ACTIVE\n")
            .file("DEVICE/infiniband_mad/umad0/port", "1\n")
            .file("DEVICE/infiniband_verbs/uverbs0/ibdev", "mlx4_0\n")
            .file("DEVICE/net/ib0/flags", "0x1002\n")
            .link("DEVICE/driver", tree.path("sys/bus/pci/drivers/mlx4_core"))
            .link("DEVICE/iommu_group", tree.path("sys/kernel/iommu_groups/7"))
            .link("sys/kernel/iommu_groups/7/devices/0000:0b:00.0", tree.path(DEVICE));
        tree
    }

    fn take(&self, consent: Consent) -> Result<Claim> {
        take(&System::linux_at(self.0.path()), &card(), &consent)
    }

    /// Also checks that the refusal left everything alone.
    fn refusal(&self) -> String {
        let message = self.take(Consent::default()).err().expect("a refusal").to_string();
        assert_eq!(self.text("DEVICE/driver_override"), "(null)");
        assert_eq!(self.text("sys/bus/pci/drivers/mlx4_core/unbind"), "");
        message
    }
}

fn card() -> Card {
    Card { address: "0b:00.0".parse().unwrap(), device_id: 0x1003, driver: Some("mlx4_core".into()), ..Card::default() }
}

#[test]
fn an_active_port_and_users_of_other_cards_are_no_obstacle() {
    let tree = Tree::linux();
    tree.link("proc/41/fd/3", "/dev/infiniband/umad01")
        .file("sys/class/scsi_host/host4/local_ib_device", "mlx4_1\n")
        .file("sys/class/nvme/nvme0/transport", "rdma\n")
        .link("sys/kernel/iommu_groups/7/devices/0000:00:03.0/driver", "../pcieport");
    let claim = tree.take(Consent::default()).unwrap();
    assert!(!claim.take_over());
    assert_eq!(tree.text("DEVICE/driver_override"), "vfio-pci");
    assert_eq!(tree.text("sys/bus/pci/drivers/mlx4_core/unbind"), "0000:0b:00.0");
    assert_eq!(tree.text("sys/bus/pci/drivers/vfio-pci/bind"), "0000:0b:00.0");
    assert_eq!(tree.text("run/qpzero-cards/0000:0b:00.0"), "mlx4_core");
    assert!(tree.take(Consent::default()).err().unwrap().to_string().starts_with("another qpzero process has"));
    claim.give_back().unwrap();
    assert_eq!(tree.text("DEVICE/driver_override"), "");
    assert!(!tree.path("run/qpzero-cards/0000:0b:00.0").exists());
}

#[test]
fn an_mlx5_function_is_refused_if_it_has_subfunctions_or_our_driver_does_not_know_it() {
    let tree = Tree::linux();
    tree.file("DEVICE/mlx5_core.sf.2/sfnum", "88\n");
    for (device_id, words) in
        [(0x1017, "it has subfunctions"), (0x1011, "0x1011"), (0x1023, "0x1023"), (0x1017, "no way to reset")]
    {
        let card = Card { family: sysfs::Family::Mlx5, device_id, ..card() };
        let refusal = take(&System::linux_at(tree.0.path()), &card, &Consent::default()).err().unwrap().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_taken_card_is_still_found_by_its_name_and_guid() {
    let tree = Tree::linux();
    tree.file("DEVICE/vendor", "0x15b3\n").file("DEVICE/device", "0x1003\n");
    let system = System::linux_at(tree.0.path());
    let named = Card { name: Some("mlx4_3".into()), guid: Some(0x2_c903_00a1_b2c0), ..card() };
    assert!(!was_taken(&system, &named));
    let _claim = take(&system, &named, &Consent::default()).unwrap();
    fs::remove_dir_all(tree.path("DEVICE/infiniband")).unwrap();
    fs::remove_file(tree.path("DEVICE/driver")).unwrap();
    let found = cards(&system).remove(0);
    assert!(was_taken(&system, &found));
    assert_eq!((found.name, found.guid), (named.name, named.guid));
}

/// What a process that took the card from mlx4_core leaves when it is killed, with the card on this driver.
fn killed_with(driver: Option<&str>) -> Tree {
    let tree = Tree::linux();
    tree.file("run/qpzero-cards/0000:0b:00.0", "mlx4_core\n\n\n\n\n").file("DEVICE/driver_override", "vfio-pci\n");
    fs::remove_file(tree.path("DEVICE/driver")).unwrap();
    driver.map(|driver| tree.link("DEVICE/driver", tree.path(&format!("sys/bus/pci/drivers/{driver}"))));
    tree
}

#[test]
fn a_card_that_was_left_between_two_drivers_goes_back_to_the_first() {
    let tree = killed_with(None);
    tree.take(Consent::default()).unwrap().give_back().unwrap();
    assert_eq!(tree.text("sys/bus/pci/drivers/mlx4_core/bind"), "0000:0b:00.0");
    assert_eq!(tree.text("DEVICE/driver_override"), "");
}

#[test]
fn an_abandoned_card_that_cannot_be_opened_is_still_given_back() {
    // No host has a device at this address for the test to open.
    let (tree, address) = (killed_with(Some("vfio-pci")), "ffff:ff:1f.7");
    fs::rename(tree.path(DEVICE), tree.path(&format!("sys/bus/pci/devices/{address}"))).unwrap();
    fs::rename(tree.path("run/qpzero-cards/0000:0b:00.0"), tree.path(&format!("run/qpzero-cards/{address}"))).unwrap();
    let card = Card { address: address.parse().unwrap(), driver: Some("vfio-pci".into()), ..card() };
    assert!(release(&System::linux_at(tree.0.path()), &card).unwrap());
    assert_eq!(tree.text("sys/bus/pci/drivers/mlx4_core/bind"), address);
}

#[test]
fn every_user_is_named_and_force_overrules_them() {
    let tree = Tree::linux();
    tree.link("proc/41/fd/3", "/dev/infiniband/umad0")
        .file("proc/41/comm", "opensm\n")
        .link("proc/52/fd/9", "/dev/infiniband/uverbs0")
        .file("proc/52/comm", "mpi\x1b[2J\n")
        .file("DEVICE/net/ib0/flags", "0x1003\n")
        .file("sys/class/scsi_host/host4/local_ib_device", "mlx4_0\n")
        .file("sys/class/nvme/nvme0/transport", "rdma\n")
        .file("sys/class/nvme/nvme1/transport", "pcie\n")
        .file("proc/mounts", "nas:/a /mnt/a nfs4 rw,proto=rdma,port=20049 0 0\nnas:/b /mnt/b nfs4 rw,proto=tcp 0 0\n");
    assert_eq!(
        tree.refusal(),
        "0000:0b:00.0 is in use: opensm (process 41) has umad0 open; mpi\\u{1b}[2J (process 52) has uverbs0 open; \
         the interface ib0 is up; the SRP storage client host4 is connected through it; \
         the NVMe controller nvme0 may be using it for storage; the mount /mnt/a may be using it for storage; \
         stop that, or use --force to take the card regardless"
    );
    assert!(tree.take(Consent { force: true, ..Consent::default() }).unwrap().take_over());
}

#[test]
fn an_interface_in_a_container_is_a_user() {
    let tree = Tree::linux();
    tree.link("proc/60/ns/net", "net:[4026532200]")
        .file("proc/60/root/sys/bus/pci/devices/0000:0b:00.0/net/net1/flags", "0x1003\n");
    assert!(tree.refusal().contains("is in use: the interface net1 is up;"));
}

#[test]
fn a_host_without_an_iommu_is_told_how_to_enable_it() {
    let tree = Tree::linux();
    fs::remove_file(tree.path("DEVICE/iommu_group")).unwrap();
    let message = tree.refusal();
    assert!(message.contains("not behind an IOMMU") && message.contains("intel_iommu=on"), "{message}");
}

#[test]
fn a_shared_group_names_the_other_device() {
    let tree = Tree::linux();
    tree.link("sys/kernel/iommu_groups/7/devices/0000:0c:00.0/driver", "../ahci");
    let message = tree.refusal();
    assert!(message.contains("shares its IOMMU group with 0000:0c:00.0 (ahci); move the card"), "{message}");
}

#[test]
fn a_low_memlock_limit_matters_only_without_the_capability() {
    let tree = Tree::linux();
    tree.file("proc/self/limits", "Max locked memory         65536                65536                bytes\n")
        .file("proc/self/status", "CapEff:\t0000000000000000\n");
    let message = tree.refusal();
    assert!(message.contains("locked memory is 64 KiB") && message.contains("ulimit -l"), "{message}");
    tree.file("proc/self/status", "CapEff:\t000001ffffffffff\n");
    tree.take(Consent::default()).unwrap();
}

#[test]
fn a_kernel_without_vfio_keeps_the_card() {
    let tree = Tree::linux();
    fs::remove_dir_all(tree.path("sys/bus/pci/drivers/vfio-pci")).unwrap();
    assert!(tree.refusal().contains("modprobe vfio-pci"));
    assert!(!tree.path("run/qpzero-cards/0000:0b:00.0").exists());
}

const LOCKED_DOWN: &str = "none [integrity] confidentiality\n";
const NOT_REMAPPED: &str = "  0:  12  IO-APIC   2-edge  timer\n 24:  0  PCI-MSIX-0000:0b:00.0  0-edge  mlx4-async\n";

#[test]
fn every_obstacle_is_named_at_once() {
    let tree = Tree::linux();
    fs::remove_dir_all(tree.path("sys/bus/pci/drivers/vfio-pci")).unwrap();
    tree.link("sys/kernel/iommu_groups/7/devices/0000:0c:00.0/driver", "../ahci")
        .file("DEVICE/iommu_group/reserved_regions", "0x00000000bdf6e000 0x00000000bdf6efff direct\n")
        .file("proc/interrupts", NOT_REMAPPED)
        .file("sys/kernel/security/lockdown", LOCKED_DOWN)
        .device_control(0x2020)
        .file("proc/self/limits", "Max locked memory         65536                65536                bytes\n")
        .file("DEVICE/net/ib0/flags", "0x1003\n");
    let expected = ["ahci", "RMRR", "remap interrupts", "no vfio-pci", "lockdown", "locked memory", "ib0 is up"];
    let message = tree.refusal();
    assert_eq!(message.lines().count(), expected.len(), "{message}");
    assert!(message.lines().zip(expected).all(|(line, words)| line.contains(words)), "{message}");
    assert!(!tree.0.path().join("run").exists());
}

#[test]
fn regions_that_vfio_accepts_are_no_obstacle() {
    let tree = Tree::linux();
    let regions = "0x00000000000e8000 0x00000000000e8fff direct-relaxable\n0x00000000fee00000 0x00000000feefffff msi\n";
    assert!(tree.file("DEVICE/iommu_group/reserved_regions", regions).obstacles().is_empty());
}

#[test]
fn lockdown_matters_only_where_the_reset_would_lose_a_packet_size() {
    let tree = Tree::linux();
    tree.file("sys/kernel/security/lockdown", LOCKED_DOWN);
    // Payloads of 128 bytes with reads of 512, 4,096 and 256; then payloads of 256.
    for (control, count) in [(0x2000, 0), (0x5000, 0), (0x1000, 1), (0x2020, 1)] {
        assert_eq!(tree.device_control(control).obstacles().len(), count, "{control:#x}");
    }
    assert!(tree.file("sys/kernel/security/lockdown", "[none] integrity confidentiality\n").obstacles().is_empty());
}

#[test]
fn interrupts_need_remapping_unless_the_module_is_told_otherwise() {
    let tree = Tree::linux();
    assert!(tree.file("proc/interrupts", &NOT_REMAPPED.replace("IO-", "IR-IO-")).obstacles().is_empty());
    tree.file("proc/interrupts", NOT_REMAPPED);
    assert!(tree.file("sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", "Y\n").obstacles().is_empty());
    fs::remove_dir_all(tree.path("sys/module/vfio_iommu_type1")).unwrap();
    tree.program("sbin/modprobe", r#"echo "insmod $2.ko $(cat options)""#);
    for (options, count) in [("", 1), ("allow_unsafe_interrupts=0", 1), ("allow_unsafe_interrupts=1", 0)] {
        assert_eq!(tree.file("options", options).obstacles().len(), count, "{options}");
    }
}

#[test]
fn a_kernel_without_the_type_1_iommu_keeps_the_card_and_power_is_named() {
    let tree = Tree::linux();
    fs::remove_dir_all(tree.path("sys/module/vfio_iommu_type1")).unwrap();
    tree.program("sbin/modprobe", r#"[ "$*" = "-D $(cat module)" ]"#);
    assert!(tree.file("module", "none").refusal().starts_with("VFIO has no driver for the IOMMU"));
    let message = tree.file("module", "vfio_iommu_spapr_tce").refusal();
    assert!(message.contains("POWER") && !message.contains("modprobe"), "{message}");
}

#[test]
fn a_card_that_is_passed_on_goes_back_when_the_successor_ends() {
    let tree = Tree::linux();
    tree.take(Consent::default()).unwrap().pass_on();
    assert_eq!(tree.text("DEVICE/driver_override"), "vfio-pci");
    fs::remove_file(tree.path("DEVICE/driver")).unwrap();
    tree.take(Consent::default()).unwrap().give_back().unwrap();
    assert_eq!(tree.text("sys/bus/pci/drivers/mlx4_core/bind"), "0000:0b:00.0");
}

#[test]
fn freebsd_needs_consent_and_an_idle_card_and_gets_it_back() {
    let tree = Tree(tempfile::tempdir().unwrap());
    let program = |name, body| tree.program(name, body);
    program("usr/sbin/pciconf", r#"echo "$(cat unit)@$2: class=0x028000""#);
    program(
        "usr/sbin/devctl",
        r#"echo "$*" >>log; if [ "$1" = detach ]; then echo none3; else echo mlx4_core0; fi >unit"#,
    );
    program("usr/bin/fstat", "echo 'USER CMD PID FD MOUNT INUM MODE SZ|DV R/W NAME'; cat holders");
    program("sbin/ifconfig", "cat up");
    tree.file("unit", "mlx4_core0").file("dev/umad0", "").file("up", "igb0 lo0 ib0");
    tree.file("holders", "root opensm 812 5 /dev 99 crw------- umad0 rw /dev/umad0\n");
    let system = System::new(Os::FreeBsd, tree.0.path(), Files::new(tree.0.path()));
    let attempt = |no_iommu| take(&system, &card(), &Consent { force: false, no_iommu });

    assert!(attempt(false).err().unwrap().to_string().contains("unsafe_no_iommu = true"));
    let message = attempt(true).err().unwrap().to_string();
    assert!(message.contains("opensm (process 812) has umad0 open; the interface ib0 is up;"), "{message}");
    tree.file("holders", "").file("up", "igb0 lo0");
    program("sbin/sysctl", r#"cat "$2""#);
    program("bin/kenv", r#"cat "$2""#);
    let settings = [
        ("kern.securelevel", "1", "-1"),
        ("hw.dmar.enable", "1", "0"),
        ("hw.pagesizes", "{ 4096 }", "{ 4096, 2097152, 1073741824 }"),
        ("hw.pci.do_power_nodriver", "3", "0"),
    ];
    settings.iter().for_each(|(name, bad, _)| _ = tree.file(name, bad));
    assert_eq!(attempt(true).err().unwrap().to_string().lines().count(), settings.len());
    settings.iter().for_each(|(name, _, good)| _ = tree.file(name, good));

    let mut claim = attempt(true).unwrap();
    // As after any PCI driver has been loaded. No host has the device to open.
    tree.file("unit", "mlx4_core0");
    claim.address = "ffff:ff:1f.7".parse().unwrap();
    assert!(claim.open().is_err());
    claim.give_back().unwrap();
    assert_eq!(tree.text("log"), "detach pci0:11:0:0\ndetach pci0:11:0:0\nattach pci0:11:0:0");
}
