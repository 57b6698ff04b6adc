//! Detaching a card's driver and attaching it again, with devctl(8).

use std::path::PathBuf;

use sysfs::{Card, PciAddress};

use super::claim_file::Binding;
use super::{Binder, Consent, Obstacle, Result, names_in, obstacle, run};

pub struct FreeBsd {
    pub root: PathBuf,
    pub card: Card,
}

/// Whether `name` is one of `stems` followed by a unit number.
fn is_unit_of(name: &str, stems: &[&str]) -> bool {
    stems.iter().any(|stem| name.strip_prefix(stem).is_some_and(|unit| unit.starts_with(|c: char| c.is_ascii_digit())))
}

impl FreeBsd {
    fn selector(&self) -> String {
        let PciAddress { domain, bus, device, function } = self.card.address;
        format!("pci{domain}:{bus}:{device}:{function}")
    }

    fn devctl(&self, command: &str) -> Result<()> {
        run(&self.root.join("usr/sbin/devctl"), &[command, &self.selector()]).map(drop)
    }

    /// What sysctl(8) or kenv(1) says, if it knows the name.
    fn setting(&self, program: &str, arguments: &[&str]) -> Option<String> {
        run(&self.root.join(program), arguments).ok().map(|value| value.trim().into())
    }

    /// The lines of fstat(1) after its heading start with the user, the command and its process id.
    fn processes(&self, devices: &[&str]) -> Result<Vec<String>> {
        let mut users = Vec::new();
        let folder = self.root.join("dev");
        for node in names_in(&folder).iter().filter(|name| is_unit_of(name, devices)) {
            let holders = run(&self.root.join("usr/bin/fstat"), &[&folder.join(node).to_string_lossy()])?;
            for line in holders.lines().skip(1) {
                if let [_, command, pid, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
                    users.push(format!("{} (process {pid}) has {node} open", command.escape_debug()));
                }
            }
        }
        Ok(users)
    }

    fn interfaces(&self) -> Result<Vec<String>> {
        let up = run(&self.root.join("sbin/ifconfig"), &["-l", "-u"])?;
        let ours = up.split_whitespace().filter(|name| is_unit_of(name, &["ib", "mlxen", "mce"]));
        Ok(ours.map(|name| format!("the interface {name} is up")).collect())
    }

    fn interfaces_and_holders_of(&self, devices: &[&str]) -> Vec<String> {
        let unknown = |error| vec![format!("its users are unknown ({error})")];
        [self.processes(devices).unwrap_or_else(unknown), self.interfaces().unwrap_or_else(unknown)].concat()
    }
}

impl Binder for FreeBsd {
    fn obstacles(&self, consent: &Consent) -> Vec<Obstacle> {
        let card = &self.card;
        let sysctl = |name| self.setting("sbin/sysctl", &["-n", name]);
        let is_positive = |value: Option<String>| value.and_then(|value| value.parse::<i32>().ok()) > Some(0);
        let checks = [
            (
                !consent.no_iommu,
                format!("on FreeBSD no IOMMU confines {card}, so it could write anywhere in memory"),
                "set unsafe_no_iommu = true in its [[card]] entry to accept that",
            ),
            // sys/dev/pci/pci_user.c `pci_open`.
            (
                is_positive(sysctl("kern.securelevel")),
                "kern.securelevel is above 0, so /dev/pci cannot be written".into(),
                "set kern_securelevel_enable=\"NO\" in /etc/rc.conf, and reboot",
            ),
            (
                is_positive(self.setting("bin/kenv", &["-q", "hw.dmar.enable"])),
                format!("DMA remapping is on, and we can give {card} only physical addresses"),
                "set hw.dmar.enable=0 in /boot/loader.conf, and reboot",
            ),
            (
                sysctl("hw.pagesizes").is_some_and(|sizes| !sizes.contains(&hw::MAX_DMA_SIZE.to_string())),
                "the kernel offers no 2 MiB pages".into(),
                "set vm.pmap.pg_ps_enabled=1 in /boot/loader.conf, and reboot",
            ),
            // sys/dev/pci/pci.c `pci_child_detached` and `pci_cfg_save`.
            (
                is_positive(sysctl("hw.pci.do_power_nodriver")),
                format!("the kernel powers {card} down while it has no driver"),
                "set hw.pci.do_power_nodriver=0 in /boot/loader.conf, and reboot",
            ),
        ];
        checks.into_iter().filter_map(|(applies, problem, remedy)| applies.then(|| obstacle(problem, remedy))).collect()
    }

    /// /dev/pci does not tell.
    fn other_owner(&self) -> Option<Obstacle> {
        None
    }

    /// The users of every card count, since FreeBSD does not say which card an interface belongs to. Its only
    /// storage client over RDMA, iSER, needs an interface that is up.
    fn users(&self) -> Vec<String> {
        self.interfaces_and_holders_of(&["umad", "issm", "uverbs"])
    }

    fn users_of_ports(&self, _: &[u8]) -> Vec<String> {
        self.interfaces_and_holders_of(&["uverbs"])
    }

    /// `pciconf -l SELECTOR` starts with the driver's name and unit, or with `none` and a number.
    fn binding(&self) -> Binding {
        let Ok(listing) = run(&self.root.join("usr/sbin/pciconf"), &["-l", &self.selector()]) else {
            return Binding { driver: self.card.driver.clone(), driver_override: None };
        };
        let driver = listing.split('@').next().unwrap_or_default().trim_end_matches(|c: char| c.is_ascii_digit());
        Binding { driver: (!["", "none"].contains(&driver)).then(|| driver.into()), driver_override: None }
    }

    fn is_detached(&self) -> bool {
        self.binding().driver.is_none()
    }

    fn stops_idle_cards(&self) -> bool {
        false
    }

    fn detach(&self) -> Result<()> {
        if self.is_detached() { Ok(()) } else { self.devctl("detach") }
    }

    fn restore(&self, binding: &Binding) -> Result<()> {
        if binding.driver.is_some() && self.is_detached() { self.devctl("attach") } else { Ok(()) }
    }
}
