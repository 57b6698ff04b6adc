//! What would keep our driver from running through VFIO, as far as the host shows it while the kernel has the card.
//!
//! What cannot be read counts as no obstacle. Sources are those of Linux 6.12.

use hw::config::{self, ConfigFile, ConfigSpace};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sysfs::Family;

use super::linux::{Linux, TYPE1, VFIO, driver_of};
use super::{Obstacle, modules, names_in, obstacle, text_of};

/// Drivers that leave DMA to VFIO, so that their devices may share its IOMMU group (`driver_managed_dma`).
const HARMLESS_DRIVERS: [&str; 4] = [VFIO, "mlx5_vfio_pci", "pci-stub", "pcieport"];
/// The bit of the capability that lifts the limit on locked memory.
const CAP_IPC_LOCK: u64 = 1 << 14;
const KEEP_THE_KERNELS: &str = "leave the card with the kernel's driver";

/// Enough for the firmware's areas, the tables and the rings, with room to spare. A ConnectX-4 asks for 50 MiB of pages.
fn locked_memory(family: Family) -> u64 {
    if family == Family::Mlx5 { 128 << 20 } else { 32 << 20 }
}

impl Linux {
    pub fn host_obstacles(&self) -> Vec<Obstacle> {
        let checks = [
            Self::no_iommu,
            Self::shared_group,
            Self::reserved_region,
            Self::no_interrupt_remapping,
            Self::no_vfio,
            Self::power_iommu,
            Self::no_function_reset,
            Self::lockdown,
            Self::low_memlock_limit,
        ];
        checks.into_iter().filter_map(|check| check(self)).collect()
    }

    fn no_iommu(&self) -> Option<Obstacle> {
        let group = self.device().join("iommu_group");
        (!group.exists() || text_of(&group.join("name")) == "vfio-noiommu").then(|| {
            obstacle(
                format!("{} is not behind an IOMMU, which VFIO needs", self.card),
                "enable VT-d or AMD-Vi in the machine's firmware, and on Intel boot with intel_iommu=on",
            )
        })
    }

    fn shared_group(&self) -> Option<Obstacle> {
        let devices = self.device().join("iommu_group/devices");
        let mut others = names_in(&devices);
        others.retain(|address| *address != self.card.address.to_string());
        let with_driver = |address: &String| {
            let driver = driver_of(&devices.join(address))?;
            (!HARMLESS_DRIVERS.contains(&driver.as_str())).then(|| format!("{address} ({driver})"))
        };
        let sharers: Vec<_> = others.iter().filter_map(with_driver).collect();
        (!sharers.is_empty()).then(|| {
            obstacle(
                format!("{} shares its IOMMU group with {}", self.card, sharers.join(", ")),
                "move the card to a slot with a group of its own, or unbind the others from their drivers",
            )
        })
    }

    /// VFIO cannot claim a group with a `direct` region; `direct-relaxable` is harmless (drivers/iommu/iommu.c
    /// `__iommu_device_set_domain`, `iommu_group_show_resv_regions`).
    fn reserved_region(&self) -> Option<Obstacle> {
        let regions = text_of(&self.device().join("iommu_group/reserved_regions"));
        let range = regions.lines().find_map(|line| line.strip_suffix(" direct"))?.replace(' ', " to ");
        Some(obstacle(
            format!("the machine's firmware reserves memory for {} (an RMRR, {range}), so VFIO refuses it", self.card),
            format!(
                "update that firmware, turn off its shared memory with this slot, try another slot, or {KEEP_THE_KERNELS}"
            ),
        ))
    }

    /// drivers/vfio/vfio_iommu_type1.c `vfio_iommu_type1_attach_group`. On x86, remapping puts `IR-` before the names
    /// of interrupt controllers (arch/x86/kernel/apic/io_apic.c `ioapic_ir_chip`).
    fn no_interrupt_remapping(&self) -> Option<Obstacle> {
        let interrupts = text_of(&self.root.join("proc/interrupts"));
        // Without an IOMMU, nothing says whether it would remap.
        let is_missing = interrupts.contains("IO-APIC") && !interrupts.contains(" IR-") && self.no_iommu().is_none();
        (is_missing && !self.allows_unsafe_interrupts()).then(|| {
            obstacle(
                "the IOMMU does not remap interrupts",
                "enable interrupt remapping in the machine's firmware, or load vfio_iommu_type1 with \
                 allow_unsafe_interrupts=1",
            )
        })
    }

    /// iommufd has the same parameter for when it stands in.
    fn allows_unsafe_interrupts(&self) -> bool {
        [TYPE1, "iommufd"].into_iter().any(|module| match modules::is_loaded(&self.root, module) {
            true => text_of(&self.root.join(format!("sys/module/{module}/parameters/allow_unsafe_interrupts"))) == "Y",
            false => modules::plan(&self.root, module).unwrap_or_default().split_whitespace().any(|word| {
                let value = word.strip_prefix("allow_unsafe_interrupts");
                value.is_some_and(|value| !value.trim_start_matches('=').starts_with(['0', 'n', 'N']))
            }),
        })
    }

    fn no_vfio(&self) -> Option<Obstacle> {
        if self.driver_folder(VFIO).exists() {
            return None;
        }
        Some(obstacle(
            format!("the kernel has no {VFIO}: {}", modules::plan(&self.root, VFIO).err()?),
            "install the kernel's modules, until `modprobe vfio-pci` works",
        ))
    }

    /// It has an interface of its own, in place of type 1 (drivers/vfio/Kconfig).
    fn power_iommu(&self) -> Option<Obstacle> {
        let has = |module| modules::is_loaded(&self.root, module) || modules::plan(&self.root, module).is_ok();
        (!has(TYPE1) && has("vfio_iommu_spapr_tce"))
            .then(|| obstacle("this machine has POWER's sPAPR IOMMU, which our driver cannot use", KEEP_THE_KERNELS))
    }

    /// An mlx5 load starts with one (drivers/pci/pci-sysfs.c `pci_dev_reset_attr_is_visible`).
    fn no_function_reset(&self) -> Option<Obstacle> {
        (self.card.family == Family::Mlx5 && !self.device().join("reset").exists()).then(|| {
            obstacle(
                format!("the kernel has no way to reset {}", self.card),
                format!("in a virtual machine, pass it through with its function-level reset; or {KEEP_THE_KERNELS}"),
            )
        })
    }

    /// An mlx4 card's own reset clears its packet sizes, and only a write through sysfs restores them. Either level of
    /// lockdown forbids that (drivers/pci/pci-sysfs.c `pci_write_config`).
    fn lockdown(&self) -> Option<Obstacle> {
        let levels = text_of(&self.root.join("sys/kernel/security/lockdown"));
        if self.card.family != Family::Mlx4 || levels.is_empty() || levels.contains("[none]") {
            return None;
        }
        // Word by word, since reading all of the space would go through the card's window into its registers.
        let mut space = ConfigFile(std::fs::File::open(self.device().join("config")).ok()?);
        let express = space.find_capability(config::EXPRESS_CAPABILITY).ok()??;
        let control = space.config16(express + config::EXPRESS_DEVICE_CONTROL).ok()?;
        (!config::can_replace_sizes(config::DEFAULT_SIZES, control)).then(|| {
            let problem = format!(
                "resetting {} clears its PCI Express packet sizes, and kernel lockdown does not let us restore them",
                self.card
            );
            obstacle(problem, config::LOCKDOWN_REMEDY)
        })
    }

    /// Raises this process's limit as far as it may go first.
    fn low_memlock_limit(&self) -> Option<Obstacle> {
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
        let limit = value("limits", "Max locked memory")?.parse::<u64>().ok()?;
        (limit < needed && capabilities.unwrap_or(0) & CAP_IPC_LOCK == 0).then(|| {
            obstacle(
                format!("the limit on locked memory is {} KiB, and a card needs {} KiB", limit >> 10, needed >> 10),
                "run as root, or raise it with `ulimit -l unlimited` or with LimitMEMLOCK=infinity in the service's unit",
            )
        })
    }
}
