//! Moving a card to vfio-pci and back, through sysfs (Linux drivers/pci/pci-sysfs.c `driver_override_store`).

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sysfs::{Card, Family};

use super::claim_file::Binding;
use super::{Binder, Consent, Result, failed, names_in, run, setup, text_of, users};

const VFIO: &str = "vfio-pci";
/// Drivers that leave DMA to VFIO, so that their devices may share its IOMMU group (`driver_managed_dma`).
const HARMLESS_DRIVERS: [&str; 4] = [VFIO, "mlx5_vfio_pci", "pci-stub", "pcieport"];
/// The bit of the capability that lifts the limit on locked memory.
const CAP_IPC_LOCK: u64 = 1 << 14;

pub struct Linux {
    pub root: PathBuf,
    pub card: Card,
}

fn driver_of(device: &Path) -> Option<String> {
    Some(fs::read_link(device.join("driver")).ok()?.file_name()?.to_str()?.into())
}

/// Enough for the firmware's areas, the tables and the rings, with room to spare. A ConnectX-4 asks for 50 MiB of pages.
fn locked_memory(family: Family) -> u64 {
    if family == Family::Mlx5 { 128 << 20 } else { 32 << 20 }
}

/// One write, since sysfs acts on each.
fn store(path: &Path, value: &str) -> std::io::Result<()> {
    File::options().write(true).truncate(true).open(path)?.write_all(format!("{value}\n").as_bytes())
}

impl Linux {
    fn device(&self) -> PathBuf {
        self.root.join("sys/bus/pci/devices").join(self.card.address.to_string())
    }

    fn driver_folder(&self, driver: &str) -> PathBuf {
        self.root.join("sys/bus/pci/drivers").join(driver)
    }

    fn check_iommu(&self) -> Result<()> {
        let (card, group) = (&self.card, self.device().join("iommu_group"));
        if !group.exists() || text_of(&group.join("name")) == "vfio-noiommu" {
            return Err(setup(
                format!("{card} is not behind an IOMMU, which VFIO needs"),
                "enable VT-d or AMD-Vi in the machine's firmware, and on Intel boot with intel_iommu=on",
            ));
        }
        let mut others = names_in(&group.join("devices"));
        others.retain(|address| *address != card.address.to_string());
        let with_driver = |address: &String| {
            let driver = driver_of(&group.join("devices").join(address))?;
            (!HARMLESS_DRIVERS.contains(&driver.as_str())).then(|| format!("{address} ({driver})"))
        };
        let sharers: Vec<_> = others.iter().filter_map(with_driver).collect();
        if sharers.is_empty() {
            return Ok(());
        }
        Err(setup(
            format!("{card} shares its IOMMU group with {}", sharers.join(", ")),
            "move the card to a slot with a group of its own, or unbind the others from their drivers",
        ))
    }

    /// Raises the limit as far as it may go first.
    fn check_locked_memory(&self) -> Result<()> {
        if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_MEMLOCK) {
            // A failure shows in the limit that is read next.
            let _ = setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard);
        }
        let value = |file: &str, label: &str| {
            let text = text_of(&self.root.join("proc/self").join(file));
            Some(text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.to_owned())
        };
        let needed = locked_memory(self.card.family);
        let capabilities = value("status", "CapEff:").and_then(|digits| u64::from_str_radix(&digits, 16).ok());
        match value("limits", "Max locked memory").and_then(|bytes| bytes.parse::<u64>().ok()) {
            Some(limit) if limit < needed && capabilities.unwrap_or(0) & CAP_IPC_LOCK == 0 => Err(setup(
                format!("the limit on locked memory is {} KiB, and a card needs {} KiB", limit >> 10, needed >> 10),
                "run as root, or raise it with `ulimit -l unlimited` or with LimitMEMLOCK=infinity in the service's unit",
            )),
            _ => Ok(()),
        }
    }

    fn load_module(&self, module: &str) -> Result<()> {
        // A service's PATH may lack /sbin, and not every system has the program there.
        let usual = self.root.join("sbin/modprobe");
        let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .map(|folder| self.root.join(folder.strip_prefix("/").unwrap_or(&folder)).join("modprobe"))
            .find(|program| program.is_file());
        run(&on_path.unwrap_or(usual), &[module]).map(drop)
    }

    fn set_override(&self, driver: Option<&str>) -> Result<()> {
        let stored = store(&self.device().join("driver_override"), driver.unwrap_or_default());
        stored.map_err(failed(format!("choose the driver of {}", self.card)))
    }

    fn unbind(&self) -> Result<()> {
        let Some(driver) = driver_of(&self.device()) else { return Ok(()) };
        let stored = store(&self.device().join("driver/unbind"), &self.card.address.to_string());
        stored.map_err(failed(format!("unbind {} from {driver}", self.card)))
    }

    fn bind(&self, driver: &str) -> Result<()> {
        if !self.driver_folder(driver).exists() {
            self.load_module(driver)?;
        }
        // A driver that has just been loaded takes its devices by itself.
        if driver_of(&self.device()).as_deref() == Some(driver) {
            return Ok(());
        }
        store(&self.driver_folder(driver).join("bind"), &self.card.address.to_string()).map_err(|error| {
            setup(format!("{driver} does not take {}: {error}", self.card), "see the kernel's log for its reason")
        })
    }

    /// Unbinding vfio-pci would wait for as long as anyone has the device open.
    fn check_not_open(&self) -> Result<()> {
        let Ok(group) = fs::read_link(self.device().join("iommu_group")) else { return Ok(()) };
        let node = self.root.join("dev/vfio").join(group.file_name().unwrap_or_default());
        match File::open(&node) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => Err(setup(
                format!("a process has {} open through {}", self.card, node.display()),
                "stop that service or virtual machine",
            )),
            _ => Ok(()),
        }
    }
}

impl Binder for Linux {
    fn check(&self, _: &Consent) -> Result<()> {
        self.check_iommu()?;
        self.check_locked_memory()
    }

    fn users(&self) -> Vec<String> {
        users::on_linux(&self.root, &self.device())
    }

    fn users_of_ports(&self, ports: &[u8]) -> Vec<String> {
        users::of_ports_on_linux(&self.root, &self.device(), ports)
    }

    fn binding(&self) -> Binding {
        let only = text_of(&self.device().join("driver_override"));
        Binding {
            driver: driver_of(&self.device()),
            driver_override: Some(only).filter(|name| !name.is_empty() && name != "(null)"),
        }
    }

    fn is_detached(&self) -> bool {
        driver_of(&self.device()).as_deref() == Some(VFIO)
    }

    fn stops_idle_cards(&self) -> bool {
        true
    }

    fn detach(&self) -> Result<()> {
        // The modules come first, so that a kernel without them costs the card nothing.
        if !self.driver_folder(VFIO).exists() {
            self.load_module(VFIO)?;
        }
        if !self.root.join("sys/module/vfio_iommu_type1").exists() {
            self.load_module("vfio_iommu_type1")?;
        }
        if self.is_detached() {
            return Ok(());
        }
        self.check_not_open()?;
        self.set_override(Some(VFIO))?;
        self.unbind()?;
        self.bind(VFIO)
    }

    fn restore(&self, binding: &Binding) -> Result<()> {
        let now = self.binding();
        if now.driver != binding.driver {
            self.check_not_open()?;
            self.unbind()?;
            // An override may name another driver than the one that had the card, and would keep that one out.
            self.set_override(binding.driver.as_deref())?;
            let bound = binding.driver.as_deref().map_or(Ok(()), |driver| self.bind(driver));
            return self.set_override(binding.driver_override.as_deref()).and(bound);
        }
        if now.driver_override == binding.driver_override {
            return Ok(());
        }
        self.set_override(binding.driver_override.as_deref())
    }
}
