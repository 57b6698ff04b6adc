//! Taking a card from the kernel for our driver, and giving it back.
//!
//! On Linux the card goes to vfio-pci. On FreeBSD its driver is detached, and we reach it through /dev/pci.

mod claim_file;
mod freebsd;
mod linux;
mod linux_obstacles;
mod modules;
#[cfg(test)]
mod tests;
mod users;

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use hw::PciDevice;
use sysfs::{Card, Os, PciAddress, System};

use self::claim_file::{Binding, ClaimFile, FormerState};

/// Why a card was not taken or given back.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One on each line.
    #[error("{}", .0.iter().map(Obstacle::to_string).collect::<Vec<_>>().join("\n"))]
    Refused(Vec<Obstacle>),
    #[error("cannot {action}: {cause}{}", if .cause.kind() == io::ErrorKind::PermissionDenied { "; run as root" } else { "" })]
    System { action: String, cause: io::Error },
    #[error(transparent)]
    Pci(#[from] hw::Error),
    #[error(transparent)]
    Driver(#[from] connectx::Error),
}

type Result<T> = std::result::Result<T, Error>;

/// A reason why a card cannot be taken or given back.
#[derive(Debug, thiserror::Error)]
#[error("{problem}; {remedy}")]
pub struct Obstacle {
    pub problem: String,
    pub remedy: String,
}

impl From<Obstacle> for Error {
    fn from(obstacle: Obstacle) -> Self {
        Self::Refused(vec![obstacle])
    }
}

fn obstacle(problem: impl Into<String>, remedy: impl Into<String>) -> Obstacle {
    Obstacle { problem: problem.into(), remedy: remedy.into() }
}

fn failed(action: impl Into<String>) -> impl FnOnce(io::Error) -> Error {
    |cause| Error::System { action: action.into(), cause }
}

/// What the operator allows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Consent {
    /// Take a card that is in use, or whose ownership lock is held.
    pub force: bool,
    /// Let the card do DMA that nothing confines, as it must on FreeBSD.
    pub no_iommu: bool,
}

/// How an operating system moves a card between drivers.
trait Binder: Send {
    /// What would keep our driver from running on this host. Looking changes nothing.
    fn obstacles(&self, consent: &Consent) -> Vec<Obstacle>;

    /// A process that drives the card already, such as a virtual machine.
    fn other_owner(&self) -> Option<Obstacle>;

    /// The card's users, each as a clause for an error message.
    fn users(&self) -> Vec<String>;
    fn users_of_ports(&self, ports: &[u8]) -> Vec<String>;

    fn binding(&self) -> Binding;

    /// Whether the card is ready for our driver.
    fn is_detached(&self) -> bool;

    /// Whether the system itself stops a card that nobody has open.
    fn stops_idle_cards(&self) -> bool;

    fn detach(&self) -> Result<()>;

    fn restore(&self, binding: &Binding) -> Result<()>;
}

fn binder(system: &System, card: &Card) -> Box<dyn Binder> {
    match system.os() {
        Os::Linux => Box::new(linux::Linux { root: system.path(""), card: card.clone() }),
        Os::FreeBsd => Box::new(freebsd::FreeBsd { root: system.path(""), card: card.clone() }),
    }
}

/// A card that the kernel has let go of. Dropping the claim gives it back, so unload the card first.
pub struct Claim {
    binder: Box<dyn Binder>,
    address: PciAddress,
    /// Until the card has been given back.
    file: Option<ClaimFile>,
    former: Binding,
    forced: bool,
    /// An earlier process was killed while it had the card, and nobody has opened it since.
    abandoned: bool,
    /// An earlier process was killed with a claim on the card.
    inherited: bool,
}

/// The host's cards. One that we have taken keeps the names and GUID that the kernel's driver gave it.
pub fn cards(system: &System) -> Vec<Card> {
    let with_names = |card: Card| match FormerState::of(system, &card).filter(|_| !card.has_kernel_driver()) {
        Some(former) => Card { name: former.name, unit: former.unit, guid: former.guid.or(card.guid), ..card },
        None => card,
    };
    system.cards().into_iter().map(with_names).collect()
}

/// Whether a process of ours, alive or killed, has taken this card and not given it back.
pub fn was_taken(system: &System, card: &Card) -> bool {
    FormerState::of(system, card).is_some()
}

/// Who would lose traffic if the kernel's driver closed these ports for a moment, each as a clause. A subnet manager
/// does not count: the subnet runs on meanwhile.
pub fn users_of_ports(system: &System, card: &Card, ports: &[u8]) -> Vec<String> {
    binder(system, card).users_of_ports(ports)
}

/// Every reason why [`take`] would refuse the card, or the host would keep it from loading. Looking changes nothing.
pub fn obstacles(system: &System, card: &Card, consent: &Consent) -> Vec<Obstacle> {
    let binder = binder(system, card);
    let mut found = Vec::new();
    if !connectx::supports(card.device_id) {
        let problem =
            format!("{card} has PCI device id {:#06x}, and our drivers run ConnectX to ConnectX-7", card.device_id);
        found.push(obstacle(problem, "set driver = \"kernel\" for it"));
    }
    found.extend(ClaimFile::obstacle(system, card).or_else(|| binder.other_owner()));
    found.extend(binder.obstacles(consent));
    let users = if consent.force || binder.is_detached() { Vec::new() } else { binder.users() };
    if !users.is_empty() {
        let problem = format!("{card} is in use: {}", users.join("; "));
        found.push(obstacle(problem, "stop that, or use --force to take the card regardless"));
    }
    found
}

/// Fails with all of these, if there are any.
pub fn refuse(obstacles: Vec<Obstacle>) -> Result<()> {
    if obstacles.is_empty() { Ok(()) } else { Err(Error::Refused(obstacles)) }
}

/// Takes the card from the kernel's driver, unless there are [`obstacles`]. A failure changes nothing.
pub fn take(system: &System, card: &Card, consent: &Consent) -> Result<Claim> {
    refuse(obstacles(system, card, consent))?;
    let binder = binder(system, card);
    let file = ClaimFile::lock(system, card)?;
    // A process may have been killed between two drivers.
    let left_behind =
        FormerState::of(system, card).filter(|_| binder.is_detached() || binder.binding().driver.is_none());
    let inherited = left_behind.is_some();
    let former = left_behind.map_or_else(|| binder.binding(), |former| former.binding);
    // Only an inherited file knows the card's original driver, so it must not be overwritten.
    if !inherited && let Err(error) = file.write(&former, card) {
        return file.remove().and(Err(error));
    }
    let (address, abandoned) = (card.address, inherited && binder.is_detached());
    let claim = Claim { binder, address, file: Some(file), former, forced: consent.force, abandoned, inherited };
    claim.binder.detach()?;
    Ok(claim)
}

impl Claim {
    /// Opens the card for [`connectx::load`]. It can be opened again after each unload.
    pub fn open(&mut self) -> Result<Box<dyn PciDevice>> {
        // FreeBSD attaches its driver again whenever any PCI driver is loaded.
        if !self.binder.is_detached() {
            self.binder.detach()?;
        }
        let device = open_device(self.address)?;
        self.abandoned = false;
        Ok(device)
    }

    /// Whether a held ownership lock is to be ignored: on the operator's word, or because its holder was killed.
    pub fn take_over(&self) -> bool {
        self.forced || self.inherited
    }

    /// Puts the card back with the driver that it had, if any.
    pub fn give_back(mut self) -> Result<()> {
        self.restore()
    }

    /// Leaves the card and its record for the next process to take, as a killed one would.
    pub fn pass_on(mut self) {
        self.file = None;
    }

    fn restore(&mut self) -> Result<()> {
        let Some(file) = self.file.take() else { return Ok(()) };
        if self.abandoned {
            recover(&*self.binder, self.address)?;
        }
        self.binder.restore(&self.former)?;
        file.remove()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Err(error) = self.restore() {
            tracing::error!("{}: {error}; `qpzero port release` tries again to give the card back", self.address);
        }
    }
}

/// Gives a card to the kernel's driver, whoever left it without. Returns `false` if that driver has it already.
pub fn release(system: &System, card: &Card) -> Result<bool> {
    if card.has_kernel_driver() {
        return Ok(false);
    }
    let binder = binder(system, card);
    let file = ClaimFile::lock(system, card)?;
    // A card without any driver may still have its ownership lock held, so it is bound to vfio-pci for the reset.
    if was_taken(system, card) && (binder.is_detached() || binder.binding().driver.is_none() && binder.detach().is_ok())
    {
        recover(&*binder, card.address)?;
    }
    binder.restore(&Binding { driver: Some(card.family.kernel_driver().into()), driver_override: None })?;
    file.remove().map(|()| true)
}

/// The kernel's driver refuses a card whose ownership lock a killed process still holds.
fn recover(binder: &dyn Binder, address: PciAddress) -> Result<()> {
    match open_device(address).and_then(|device| Ok(connectx::recover(device)?)) {
        // The kernel's driver has resets of its own, and nothing else is left to try.
        Err(error) if binder.stops_idle_cards() => {
            tracing::warn!("{address} is given back without a reset: {error}");
            Ok(())
        }
        result => result,
    }
}

#[cfg(target_os = "linux")]
fn open_device(address: PciAddress) -> Result<Box<dyn PciDevice>> {
    Ok(Box::new(hw::vfio::Vfio::open(&address.to_string())?))
}

#[cfg(target_os = "freebsd")]
fn open_device(address: PciAddress) -> Result<Box<dyn PciDevice>> {
    let address = address.to_string();
    Ok(Box::new(hw::devpci::DevPci::open(&address, hw::devpci::FreeBsd::open(&address)?)?))
}

/// Runs one of the system's programs, and returns what it printed.
fn run(program: &Path, arguments: &[&str]) -> Result<String> {
    let action = || format!("run `{} {}`", program.display(), arguments.join(" "));
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().map_err(failed(action()))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr).trim().escape_debug().to_string();
        return Err(failed(action())(io::Error::other(format!("{} ({complaint})", output.status))));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The names in a folder, in order; none if it cannot be read.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// A short file's text; empty if it cannot be read.
fn text_of(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).trim().into()
}
