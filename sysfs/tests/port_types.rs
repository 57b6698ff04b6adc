//! Changing port types on both systems' trees, over a stand-in for the kernel's mlx4 driver.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use qpzero_sysfs::PortType::{self, Auto, Eth, Ib};
use qpzero_sysfs::{Attributes, Card, ChangeError, Os, PortMode, System, describe};

/// The driver's behaviour as its source gives it (`set_port_type`), with nothing on the cables to sense.
#[derive(Clone, Default)]
struct Driver {
    current: [PortType; 2],
    /// Set by every write of a supported type, even one that is then refused.
    asked: [PortType; 2],
    mixes: bool,
    infiniband_only: Option<usize>,
    /// As rdma-core's script says of older drivers.
    refuses_eth_ib: bool,
    read_only: bool,
    /// Writes after so many fail.
    dies_after: Option<usize>,
    writes: Vec<String>,
}

impl Driver {
    fn new(types: [PortType; 2], mixes: bool) -> Self {
        Self { current: types, asked: types, mixes, ..Self::default() }
    }

    fn show(&self, port: usize) -> String {
        PortMode { chosen: self.asked[port], current: self.current[port] }.to_string()
    }

    fn store(&mut self, port: usize, value: &str) -> io::Result<()> {
        if self.read_only {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.writes.push(format!("{}={value}", port + 1));
        let refused = Err(io::ErrorKind::Unsupported.into());
        let Some(asked) = [Ib, Eth, Auto].into_iter().find(|known| known.as_str() == value) else {
            return refused;
        };
        if (self.infiniband_only == Some(port) && asked != Ib) || self.dies_after.is_some_and(|n| self.writes.len() > n)
        {
            return refused;
        }
        self.asked[port] = asked;
        if asked == Auto && !self.mixes {
            self.asked[port] = self.current[port];
            return refused;
        }
        let types = [0, 1].map(|port| if self.asked[port] == Auto { self.current[port] } else { self.asked[port] });
        if (!self.mixes && types[0] != types[1]) || (self.refuses_eth_ib && types == [Eth, Ib]) {
            return refused;
        }
        self.current = types;
        Ok(())
    }
}

struct Tree {
    separator: char,
    texts: BTreeMap<&'static str, &'static str>,
    ports: [&'static str; 2],
    driver: Arc<Mutex<Driver>>,
}

impl Attributes for Tree {
    fn read(&self, name: &str) -> io::Result<String> {
        let port = self.ports.iter().position(|port| *port == name).map(|port| self.driver.lock().unwrap().show(port));
        port.or(self.texts.get(name).map(ToString::to_string)).ok_or(io::ErrorKind::NotFound.into())
    }

    fn write(&self, name: &str, value: &str) -> io::Result<()> {
        self.driver.lock().unwrap().store(self.ports.iter().position(|port| *port == name).unwrap(), value)
    }

    fn list(&self, name: &str) -> Vec<String> {
        let below = self.texts.keys().filter_map(|key| key.strip_prefix(name)?.strip_prefix(self.separator));
        below.map(|rest| rest.split(self.separator).next().unwrap().into()).collect()
    }

    fn pciconf(&self) -> Option<String> {
        let lines = [
            "em0@pci0:0:25:0:\tclass=0x020000 rev=0x04 hdr=0x00 vendor=0x8086 device=0x1003 subvendor=0x15b3",
            "mlx4_core0@pci0:11:0:0:\tclass=0x028000 rev=0x00 hdr=0x00 vendor=0x15b3 device=0x1003 subdevice=0x0050",
            "none3@pci0:130:0:0:\tclass=0x028000 rev=0x00 hdr=0x00 vendor=0x15b3 device=0x1007 subdevice=0x0001",
        ];
        Some(lines.join("\n"))
    }
}

fn system(os: Os, driver: &Arc<Mutex<Driver>>) -> System {
    let driver = Arc::clone(driver);
    let tree = match os {
        Os::Linux => Tree {
            separator: '/',
            texts: BTreeMap::from([
                ("sys/bus/pci/devices/0000:0b:00.0/vendor", "0x15b3\n"),
                ("sys/bus/pci/devices/0000:0b:00.0/device", "0x1003\n"),
                ("sys/bus/pci/devices/0000:0b:00.0/infiniband/mlx4_0/uevent", ""),
                ("sys/bus/pci/devices/0000:0b:00.1/vendor", "0x15b3\n"),
                ("sys/bus/pci/devices/0000:0b:00.1/device", "0x1004\n"),
                ("sys/class/infiniband/mlx4_0/node_guid", "0002:c903:00a1:b2c0\n"),
            ]),
            ports: ["sys/bus/pci/devices/0000:0b:00.0/mlx4_port1", "sys/bus/pci/devices/0000:0b:00.0/mlx4_port2"],
            driver,
        },
        Os::FreeBsd => Tree {
            separator: '.',
            texts: BTreeMap::from([
                ("dev.mlx4_core.%parent", ""),
                ("dev.mlx4_core.0.%location", "slot=0 function=0 dbsf=pci0:11:0:0 handle=\\_SB_.PCI0.NPE3.SLT2"),
                ("dev.mlx4_core.0.%pnpinfo", "vendor=0x15b3 device=0x1003 subvendor=0x15b3 subdevice=0x0050"),
                ("sys.class.infiniband.mlx4_0.node_guid", "0002:c903:00a1:b2c0"),
                ("sys.class.infiniband.mlx4_0.ports.1.lid", "0x2a"),
                ("sys.class.infiniband.mlx4_0.ports.1.pkeys.0", "0xffff"),
            ]),
            ports: ["sys.device.mlx4_core0.mlx4_port1", "sys.device.mlx4_core0.mlx4_port2"],
            driver,
        },
    };
    System::new(os, "/nonexistent", tree)
}

/// Makes one change on each system, and hands over its result and the driver afterwards.
fn change(driver: &Driver, wanted: &[PortType], check: impl Fn(Result<Vec<PortMode>, ChangeError>, &Driver)) {
    for os in [Os::Linux, Os::FreeBsd] {
        let driver = Arc::new(Mutex::new(driver.clone()));
        let system = system(os, &driver);
        let result = system.change_port_types(&system.cards()[0], wanted);
        check(result, &driver.lock().unwrap());
    }
}

#[test]
fn both_systems_show_the_same_card() {
    let driver = Arc::new(Mutex::new(Driver { asked: [Auto, Eth], ..Driver::new([Ib, Eth], true) }));
    let (linux, freebsd) = (system(Os::Linux, &driver), system(Os::FreeBsd, &driver));
    let summary = |card: &Card| (card.to_string(), card.guid, describe(&card.ports));
    let expected = ("0000:0b:00.0 (mlx4_0)".into(), Some(0x0002_c903_00a1_b2c0), "auto (ib)/eth".into());
    assert_eq!(linux.cards().iter().map(summary).collect::<Vec<_>>(), std::slice::from_ref(&expected));

    let [attached, unattached] = &freebsd.cards()[..] else { panic!("{:?}", freebsd.cards()) };
    assert_eq!((summary(attached), attached.unit.as_deref()), (expected, Some("mlx4_core0")));
    assert_eq!((unattached.to_string(), &unattached.driver), ("0000:82:00.0".into(), &None));
    let port = &freebsd.devices()[0].ports[0];
    assert_eq!((port.lid, &port.pkeys[..]), (Some(42), &[0xffff][..]));
}

#[test]
fn every_change_is_made_in_an_order_that_old_drivers_take_too() {
    let states = [[Ib, Ib], [Ib, Eth], [Eth, Eth]];
    for (from, to) in states.into_iter().flat_map(|from| states.map(|to| (from, to))) {
        change(&Driver { refuses_eth_ib: true, ..Driver::new(from, true) }, &to, |result, driver| {
            assert_eq!(result.unwrap(), to.map(PortMode::fixed));
            assert_eq!(driver.writes.len(), (0..2).filter(|&port| from[port] != to[port]).count());
        });
    }
    change(&Driver::new([Ib, Ib], true), &[Eth, Eth], |_, driver| assert_eq!(driver.writes, ["2=eth", "1=eth"]));
    change(&Driver::new([Eth, Eth], true), &[Ib, Ib], |_, driver| assert_eq!(driver.writes, ["1=ib", "2=ib"]));
}

#[test]
fn a_card_that_cannot_mix_changes_though_the_first_write_fails() {
    for (from, to) in [([Ib, Ib], [Eth, Eth]), ([Eth, Eth], [Ib, Ib])] {
        change(&Driver::new(from, false), &to, |result, _| assert_eq!(result.unwrap(), to.map(PortMode::fixed)));
    }
}

#[test]
fn a_refusal_leaves_nothing_for_the_driver_to_remember() {
    for wanted in [[Ib, Eth], [Eth, Ib], [Auto, Auto]] {
        change(&Driver::new([Ib, Ib], false), &wanted, |result, driver| {
            assert!(matches!(result, Err(ChangeError::Refused { .. })), "{result:?}");
            assert_eq!((driver.current, driver.asked), ([Ib, Ib], [Ib, Ib]));
        });
    }
}

#[test]
fn a_change_that_is_half_done_is_rolled_back() {
    for (infiniband_only, asked) in [(0, [Ib, Ib]), (1, [Ib, Ib]), (0, [Ib, Auto])] {
        let driver = Driver { infiniband_only: Some(infiniband_only), asked, ..Driver::new([Ib, Ib], true) };
        change(&driver, &[Eth, Eth], |result, driver| {
            assert!(result.unwrap_err().to_string().contains("refused eth/eth"));
            assert_eq!((driver.current, driver.asked), ([Ib, Ib], asked));
        });
    }
}

#[test]
fn a_rollback_that_fails_says_what_is_left() {
    change(&Driver { dies_after: Some(1), ..Driver::new([Ib, Ib], true) }, &[Eth, Eth], |result, _| {
        let message = result.unwrap_err().to_string();
        assert!(message.contains("did not go back to ib/ib; it now shows \"ib/eth\""), "{message}");
    });
}

#[test]
fn a_sensing_port_is_pinned_and_an_unlisted_one_is_left() {
    change(&Driver { asked: [Auto, Auto], ..Driver::new([Ib, Ib], true) }, &[Ib], |result, driver| {
        assert_eq!(describe(&result.unwrap()), "ib/auto (ib)");
        assert_eq!(driver.writes, ["1=ib"]);
    });
}

#[test]
fn without_permission_the_remedy_is_named() {
    change(&Driver { read_only: true, ..Driver::new([Ib, Ib], true) }, &[Eth, Eth], |result, _| {
        assert!(result.unwrap_err().to_string().contains("mlx4_port2; run as root"));
    });
}
