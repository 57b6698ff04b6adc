//! Opening a card for verbs: through the service if it has the card, else with our driver if the config says so, else through libibverbs.

#[cfg(target_os = "linux")]
mod connections;
#[cfg(target_os = "linux")]
mod served;

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;

use hw::PciDevice;
use sysfs::{Card, System};
use verbs::{Device, Error, ErrorKind, Result, error_of};

use crate::config::{CardMatch, Config, Driver};
use crate::poller::{Features, Poller, PollerEvent};
use crate::{binding, port_types};

/// What keeps a card under our driver running: the thread that answers its subnet manager, and the claim on it.
pub struct Owner {
    pub poller: Poller,
    pub facts: connectx::Facts,
    _claim: Box<dyn Any + Send + Sync>,
}

pub struct Opened {
    pub device: Device,
    /// `None` under the kernel's driver, and through the service.
    pub owner: Option<Arc<Owner>>,
    /// Under our driver.
    pub board_id: Option<String>,
}

/// Opens the card with this name, PCI address or GUID. Without one, it is the service's first, else the first that
/// the config gives to our driver, else the kernel's first with an active port, else the kernel's first.
pub fn open(config: &Config, wanted: Option<&str>) -> Result<Opened> {
    #[cfg(target_os = "linux")]
    if let Some(opened) = served::open(wanted)? {
        return Ok(opened);
    }
    let system = System::host();
    let cards = binding::cards(&system);
    if let Some(error) = config.unmatched(&cards).first() {
        return Err(refused(error));
    }
    let is_meant =
        |card: &&Card| wanted.is_none_or(|name| name.parse().is_ok_and(|name: CardMatch| name.matches(card)));
    let named = || cards.iter().filter(is_meant);
    let mut ours =
        named().filter_map(|card| Some((card, config.card(card).filter(|entry| entry.driver == Driver::Vfio)?)));
    let Some((card, entry)) = ours.next() else {
        let name = wanted.map(|wanted| named().find_map(|card| card.name.as_deref()).unwrap_or(wanted));
        return Ok(Opened { device: open_kernels(name)?, owner: None, board_id: None });
    };
    let allowed = binding::Consent { force: false, no_iommu: entry.unsafe_no_iommu };
    let mut claim = binding::take(&system, card, &allowed).map_err(refused)?;
    let name = card.name.clone().unwrap_or_else(|| card.address.to_string());
    let options = connectx::Options {
        description: node_description(&name),
        name,
        port_types: entry.types_for(card).into(),
        take_over: claim.take_over(),
        ..connectx::Options::default()
    };
    let opened = own(claim.open().map_err(refused)?, &options, std::sync::Mutex::new(claim))?;
    let loaded = Card {
        ports: opened.owner.iter().flat_map(|owner| owner.facts.ports.iter().map(|port| port.mode)).collect(),
        ..card.clone()
    };
    if let Some(mismatch) = port_types::mismatch(&loaded, &options.port_types, || None) {
        tracing::warn!("{mismatch}");
    }
    Ok(opened)
}

/// What [`open`] can open: each name, with what would drive it.
pub fn list(config: &Config) -> Result<Vec<(String, &'static str)>> {
    let service = client::service(None).map_err(refused)?.filter(|_| cfg!(target_os = "linux"));
    let served = service.map(|mut client| client.verbs_devices()).transpose().map_err(refused)?;
    let of_service =
        |device: &protocol::VerbsDevice| (device.status.name.clone(), if device.is_mlx5 { "mlx5" } else { "mlx4" });
    let mut found: Vec<_> = served.iter().flat_map(|list| list.devices.iter().map(of_service)).collect();
    if served.as_ref().is_some_and(|list| !list.kernel_too) {
        return Ok(found);
    }
    for card in binding::cards(&System::host()).iter().filter(|_| served.is_none()) {
        if config.card(card).is_some_and(|entry| entry.driver == Driver::Vfio) {
            found.push((card.name.clone().unwrap_or_else(|| card.address.to_string()), card.family.as_str()));
        }
    }
    // Without libibverbs, the kernel's devices cannot be opened.
    let mut kernels = verbs::rdma_core::names().unwrap_or_default();
    kernels.retain(|name| found.iter().all(|(ours, _)| ours != name));
    Ok(found.into_iter().chain(kernels.into_iter().map(|name| (name, "rdma-core"))).collect())
}

/// Loads a card and starts the thread that keeps its ports answering. `claim` is dropped after the card is unloaded.
pub fn own(device: Box<dyn PciDevice>, options: &connectx::Options, claim: impl Any + Send + Sync) -> Result<Opened> {
    let failed = |error: &dyn Display| error_of(ErrorKind::Failed, format!("{}: {error}", options.name));
    let card = connectx::load(device, options).map_err(|error| failed(&error))?;
    let (verbs_device, facts) = (card.verbs_device(), card.facts().clone());
    // The program learns of a failure from its device's events.
    let log = |event| {
        if let PollerEvent::CardFailed { name, cause, .. } = event {
            tracing::debug!("{name}: {cause}");
        }
    };
    let poller = Poller::start(Features::default(), log).map_err(|error| failed(&error))?;
    poller.add(&options.name, card).map_err(|error| failed(&error))?;
    let owner = Arc::new(Owner { poller, facts, _claim: Box::new(claim) });
    Ok(Opened {
        device: verbs::open(&*verbs_device, owner.clone()).map_err(|error| failed(&error))?,
        board_id: Some(owner.facts.board_id.clone()),
        owner: Some(owner),
    })
}

/// As rdma-core's rdma-ndd names a node: the host without its domain, then the device.
pub fn node_description(device: &str) -> Option<String> {
    let host = nix::unistd::gethostname().ok()?;
    Some(format!("{} {device}", host.to_string_lossy().split('.').next()?))
}

fn open_kernels(wanted: Option<&str>) -> Result<Device> {
    let names = verbs::rdma_core::names()?;
    let open = verbs::rdma_core::open;
    let is_active =
        |device: &Device| (1..=device.port_count()).any(|port| device.port(port).is_ok_and(|port| port.is_active));
    match (wanted, names.first()) {
        (_, None) => Err(refused(
            "the kernel has no RDMA device; load its driver and ib_uverbs, or give a card to ours with driver = \"vfio\"",
        )),
        (Some(name), _) if names.iter().any(|known| known == name) => open(name),
        (Some(name), _) => Err(refused(format!("there is no device {name:?}; the kernel has {}", names.join(", ")))),
        (None, Some(first)) => {
            names.iter().filter_map(|name| open(name).ok()).find(is_active).map_or_else(|| open(first), Ok)
        }
    }
}

fn refused(cause: impl Display) -> Error {
    error_of(ErrorKind::Refused, cause.to_string())
}
