//! Moving a card to vfio-pci and back, through sysfs (Linux drivers/pci/pci-sysfs.c `driver_override_store`).

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use sysfs::Card;

use super::claim_file::Binding;
use super::{Binder, Consent, Obstacle, Result, failed, modules, obstacle, text_of, users};

pub const VFIO: &str = "vfio-pci";
/// VFIO's driver for the IOMMUs of x86 and Arm.
pub const TYPE1: &str = "vfio_iommu_type1";

pub struct Linux {
    pub root: PathBuf,
    pub card: Card,
}

pub fn driver_of(device: &Path) -> Option<String> {
    Some(fs::read_link(device.join("driver")).ok()?.file_name()?.to_str()?.into())
}

/// One write, since sysfs acts on each.
fn store(path: &Path, value: &str) -> std::io::Result<()> {
    File::options().write(true).truncate(true).open(path)?.write_all(format!("{value}\n").as_bytes())
}

impl Linux {
    pub fn device(&self) -> PathBuf {
        self.root.join("sys/bus/pci/devices").join(self.card.address.to_string())
    }

    pub fn driver_folder(&self, driver: &str) -> PathBuf {
        self.root.join("sys/bus/pci/drivers").join(driver)
    }

    /// The modules come before the card, so that a kernel without them costs it nothing.
    fn load_vfio(&self) -> Result<()> {
        if !self.driver_folder(VFIO).exists() {
            modules::load(&self.root, VFIO)?;
        }
        if modules::is_loaded(&self.root, TYPE1) {
            return Ok(());
        }
        // iommufd can stand in for the module (drivers/vfio/Kconfig, `VFIO_CONTAINER`), so VFIO has the last word.
        let Err(failure) = modules::load(&self.root, TYPE1) else { return Ok(()) };
        #[cfg(target_os = "linux")]
        if hw::vfio::open_container(&self.root.join("dev/vfio/vfio")).is_ok() {
            return Ok(());
        }
        let problem = format!("VFIO has no driver for the IOMMU: {failure}");
        Err(obstacle(problem, "boot a kernel that has CONFIG_VFIO_IOMMU_TYPE1").into())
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
            modules::load(&self.root, driver)?;
        }
        // A driver that has just been loaded takes its devices by itself.
        if driver_of(&self.device()).as_deref() == Some(driver) {
            return Ok(());
        }
        store(&self.driver_folder(driver).join("bind"), &self.card.address.to_string()).map_err(|error| {
            let problem = format!("{driver} does not take {}: {error}", self.card);
            obstacle(problem, "see the kernel's log for its reason").into()
        })
    }

    /// Unbinding vfio-pci would wait for as long as anyone has the device open.
    fn check_not_open(&self) -> Result<()> {
        self.other_owner().map_or(Ok(()), |owner| Err(owner.into()))
    }
}

impl Binder for Linux {
    fn obstacles(&self, _: &Consent) -> Vec<Obstacle> {
        self.host_obstacles()
    }

    fn other_owner(&self) -> Option<Obstacle> {
        let group = fs::read_link(self.device().join("iommu_group")).ok()?;
        let node = self.root.join("dev/vfio").join(group.file_name()?);
        File::open(&node).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy).then(|| {
            let problem = format!("a process has {} open through {}", self.card, node.display());
            obstacle(problem, "stop that service or virtual machine")
        })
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
        self.load_vfio()?;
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
