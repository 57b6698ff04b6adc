//! The cards under our driver: taking and loading them as the config says, reviving them, giving them back.

use std::time::Duration;

use anyhow::{Context, bail};
use client::umad::UmadPort;
use connectx::Facts;
use daemon::config::{CardConfig, Config};
use daemon::owner::Poller;
use daemon::tap::Interfaces;
use mad::{DeviceStatus, LinkLayer, MadPort, PortError, PortStatus, Time};
use sm::supervisor::LocalPort;
use sysfs::{Card, PortType};

use super::machine::{Machine, Taken};

/// The pauses before loading a failed card again. They double, so a dead card does not fill the log.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A device of this host.
pub struct Local {
    pub device: DeviceStatus,
    /// `None` under the kernel's driver.
    pub ours: Option<Load>,
    /// The ports that may not use QP0, by number, each with the reason.
    without_qp0: Vec<(u8, &'static str)>,
}

impl Local {
    pub fn without_qp0(&self, port: &PortStatus) -> Option<&'static str> {
        self.without_qp0.iter().find(|(number, _)| *number == port.number).map(|(_, reason)| *reason)
    }
}

fn without_qp0(facts: &Facts) -> Vec<(u8, &'static str)> {
    facts.ports.iter().filter_map(|port| Some((port.number, port.without_qp0?))).collect()
}

/// One load of a card by our driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Load {
    pub driver: &'static str,
    at: Time,
}

/// The InfiniBand ports of these devices.
pub fn infiniband_ports(locals: &[Local]) -> impl Iterator<Item = (&Local, &PortStatus)> {
    let ports = locals.iter().flat_map(|local| local.device.ports.iter().map(move |port| (local, port)));
    ports.filter(|(_, port)| port.link_layer == LinkLayer::InfiniBand)
}

/// The same, for the subnet managers.
pub fn local_ports(locals: &[Local]) -> Vec<LocalPort> {
    let devices: Vec<_> = locals.iter().map(|local| local.device.clone()).collect();
    let with_our_driver = |(port, (local, _)): (LocalPort, (&Local, _))| LocalPort {
        loaded_at: local.ours.map(|load| load.at),
        objection: local.without_qp0(&port.status).map(String::from).or(port.objection),
        ..port
    };
    crate::manager::local_ports(&devices).into_iter().zip(infiniband_ports(locals)).map(with_our_driver).collect()
}

pub fn open(port: &LocalPort, poller: &Poller) -> Result<Box<dyn MadPort>, PortError> {
    if port.loaded_at.is_none() {
        return Ok(Box::new(UmadPort::open(&port.device, port.status.number)?));
    }
    let client = poller.connect().map_err(|error| PortError::Failed(error.to_string()))?;
    Ok(Box::new(client.open(Some(&port.device), Some(port.status.number))?))
}

struct Owned {
    /// As the host showed it before we took it, with the GUID and ports of the last load.
    card: Card,
    name: String,
    taken: Box<dyn Taken>,
    types: Vec<PortType>,
    /// If the config asks for them.
    interfaces: Option<Interfaces>,
    /// While it is loaded.
    verbs: Option<verbs::Device>,
    /// From the last load.
    facts: Option<Facts>,
    /// When to load it, while it is not loaded.
    due: Option<Time>,
    pause: Duration,
    loaded_at: Time,
}

impl Owned {
    fn load(&mut self, poller: &Poller) -> anyhow::Result<()> {
        let options = connectx::Options {
            name: self.name.clone(),
            port_types: self.types.clone(),
            description: self.taken.description(&self.name),
            // Once we have loaded it, a lock that is still held is our own.
            take_over: self.taken.take_over() || self.facts.is_some(),
            ..connectx::Options::default()
        };
        let mut card = connectx::load(self.taken.open()?, &options).with_context(|| self.card.to_string())?;
        let facts = card.facts().clone();
        let verbs = verbs::device_of(card.verbs()?, ());
        poller.add(&self.name, card)?;
        self.verbs = Some(verbs);
        let modes: Vec<_> = facts.ports.iter().map(|port| port.mode).collect();
        let (name, firmware) = (&self.name, &facts.firmware_version);
        tracing::info!("{name} is loaded: firmware {firmware}, ports {}", sysfs::describe(&modes));
        for (port, reason) in without_qp0(&facts) {
            tracing::warn!("{name} port {port} serves QP1 only, and runs no subnet manager: {reason}");
        }
        (self.card.guid, self.card.ports) = (Some(facts.node_guid), modes);
        (self.facts, self.due, self.loaded_at) = (Some(facts), None, Time::now());
        // The card's InfiniBand ports are of use even so.
        self.attach_interfaces().unwrap_or_else(|error| tracing::error!("{error}"));
        Ok(())
    }

    fn attach_interfaces(&mut self) -> Result<(), daemon::tap::Error> {
        self.interfaces.as_mut().zip(self.verbs.as_ref()).map_or(Ok(()), |(interfaces, verbs)| interfaces.attach(verbs))
    }

    fn want_interfaces(&mut self, wanted: bool) -> anyhow::Result<()> {
        if wanted == self.interfaces.is_some() {
            return Ok(());
        }
        self.interfaces = wanted.then(Interfaces::default);
        Ok(self.attach_interfaces().inspect_err(|_| self.interfaces = None)?)
    }

    /// Whatever the result, the card is stopped.
    fn unload(&mut self, poller: &Poller) -> anyhow::Result<()> {
        self.due = Some(Time::now());
        self.interfaces.iter_mut().for_each(Interfaces::detach);
        self.verbs = None;
        Ok(poller.remove(&self.name)?.map_or(Ok(()), |card| card.unload())?)
    }

    fn change_types(&mut self, poller: &Poller, types: &[PortType]) -> anyhow::Result<()> {
        let former = std::mem::replace(&mut self.types, types.into());
        let is_so = |(index, port): (usize, &connectx::PortFacts)| match types.get(index) {
            None | Some(PortType::Auto) => port.mode.chosen == PortType::Auto,
            Some(fixed) => port.mode.current == *fixed,
        };
        let are_so = self.facts.iter().flat_map(|facts| facts.ports.iter().enumerate()).all(is_so);
        if self.due.is_none() && (are_so || self.card.has_type_in_flash()) {
            return Ok(());
        }
        // If this fails, the card is due, and comes back as it was.
        self.unload(poller).and_then(|()| self.load(poller)).inspect_err(|_| self.types = former)
    }

    fn give_back(mut self, poller: &Poller) -> anyhow::Result<()> {
        let unloaded = self.unload(poller);
        self.taken.give_back().and(unloaded).with_context(|| self.card.to_string())
    }

    fn try_later(&mut self) {
        self.due = Some(Time::now() + self.pause);
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
}

pub struct Fleet<'a> {
    machine: &'a dyn Machine,
    poller: &'a Poller,
    owned: Vec<Owned>,
    /// What has been logged of `tap = true`, without the lines, which an edit moves.
    idle_taps: Vec<String>,
}

impl<'a> Fleet<'a> {
    pub fn new(machine: &'a dyn Machine, poller: &'a Poller) -> Self {
        Self { machine, poller, owned: Vec::new(), idle_taps: Vec::new() }
    }

    /// Makes the cards what the config says. What can be known to fail is refused before anything changes.
    pub fn configure(&mut self, config: &Config) -> anyhow::Result<()> {
        let cards = self.cards();
        if let Some(error) = config.unmatched(&cards).into_iter().next() {
            return Err(error.into());
        }
        daemon::types::configured(&cards, config)?;
        let with_entries = cards.iter().map(|card| (card, config.card(card)));
        let ours: Vec<_> = with_entries.filter(|(_, entry)| self.machine.is_ours(*entry)).collect();
        for (card, entry) in ours.iter().filter(|(card, _)| !card.has_type_in_flash()) {
            if let (Some(facts), Some(entry)) = (self.find(card).and_then(|owned| owned.facts.as_ref()), entry) {
                let wanted = daemon::types::wanted(entry, card);
                facts.check(wanted).map_err(|error| config.error(entry, error.to_string()))?;
            }
        }

        let known = self.owned.len();
        let result = ours.iter().try_for_each(|(card, entry)| self.drive(card, *entry, &cards));
        let is_leaving = |index: usize, owned: &Owned| match result {
            Ok(()) => !ours.iter().any(|(card, _)| card.address == owned.card.address),
            Err(_) => index >= known,
        };
        let mut failures = Vec::new();
        for (index, owned) in std::mem::take(&mut self.owned).into_iter().enumerate() {
            if is_leaving(index, &owned) {
                failures.extend(owned.give_back(self.poller).err().map(|error| format!("{error:#}")));
            } else {
                self.owned.push(owned);
            }
        }
        match result {
            Ok(()) => failures.extend(self.machine.set_kernel_types(config)),
            Err(error) => failures.insert(0, format!("{error:#}")),
        }
        if !failures.is_empty() {
            bail!(failures.join("\n"));
        }
        let idle = config.idle_taps(&self.cards(), |entry| self.machine.is_ours(Some(entry)));
        idle.iter().filter(|tap| !self.idle_taps.contains(&tap.cause)).for_each(|tap| tracing::warn!("{tap}"));
        self.idle_taps = idle.into_iter().map(|tap| tap.cause).collect();
        Ok(())
    }

    /// The cards whose flash gives them another type than the config asks for. They run as they are: only the operator
    /// may write the flash, and failing would only have the service started again.
    pub fn mismatches(&self, config: &Config) -> Vec<String> {
        let mismatch = |card: &Card| {
            let entry = config.card(card)?;
            let mismatch = daemon::types::mismatch(card, daemon::types::wanted(entry, card), || {
                Some(self.machine.firmware(card))
            })?;
            Some(config.error(entry, mismatch.to_string()).to_string())
        };
        self.cards().iter().filter_map(mismatch).collect()
    }

    /// Stops a card that has failed, for [`revive`](Self::revive) to load again.
    pub fn failed(&mut self, name: &str, cause: &str, at: Time) {
        let Some(owned) =
            self.owned.iter_mut().find(|owned| owned.name == name && owned.due.is_none() && owned.loaded_at <= at)
        else {
            return;
        };
        tracing::error!("{name}: {cause}; resetting the card");
        // Dead firmware refuses the teardown too, which is no news.
        let _ = owned.unload(self.poller);
        if Time::now() - owned.loaded_at > LONGEST_PAUSE {
            owned.pause = Duration::ZERO;
        }
        owned.try_later();
    }

    /// Loads the cards that are due.
    pub fn revive(&mut self) {
        for owned in self.owned.iter_mut().filter(|owned| owned.due.is_some_and(|due| due <= Time::now())) {
            if let Err(error) = owned.load(self.poller) {
                tracing::error!("{error:#}; trying again in {} s", owned.pause.as_secs());
                owned.try_later();
            }
        }
    }

    pub fn next_revival(&self) -> Time {
        self.owned.iter().filter_map(|owned| owned.due).min().unwrap_or(Time::NEVER)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.owned.iter().map(|owned| owned.name.as_str())
    }

    /// Every device that works, ours first.
    pub fn locals(&self) -> anyhow::Result<Vec<Local>> {
        let local = |device: DeviceStatus, is_ours: bool| {
            let owned = self.owned.iter().find(|owned| is_ours && owned.name == device.name);
            let loaded = owned.and_then(|owned| Some((owned.facts.as_ref()?, owned.loaded_at)));
            Local {
                ours: loaded.map(|(facts, at)| Load { driver: facts.driver, at }),
                without_qp0: loaded.map(|(facts, _)| without_qp0(facts)).unwrap_or_default(),
                device,
            }
        };
        let ours = self.poller.devices()?.into_iter().map(|device| local(device, true));
        Ok(ours.chain(self.machine.kernel_devices().into_iter().map(|device| local(device, false))).collect())
    }

    /// Unloads every card and gives it back, and returns the first failure.
    pub fn release(&mut self) -> anyhow::Result<()> {
        let results: Vec<_> = self.owned.drain(..).rev().map(|owned| owned.give_back(self.poller)).collect();
        results.into_iter().collect()
    }

    /// The host forgets the name and GUID of a card that we have, but the config may still use them.
    fn cards(&self) -> Vec<Card> {
        let remembered = |card: Card| self.find(&card).map_or(card, |owned| owned.card.clone());
        self.machine.cards().into_iter().map(remembered).collect()
    }

    fn find(&self, card: &Card) -> Option<&Owned> {
        self.owned.iter().find(|owned| owned.card.address == card.address)
    }

    fn drive(&mut self, card: &Card, entry: Option<&CardConfig>, cards: &[Card]) -> anyhow::Result<()> {
        let wanted = entry.map_or(&[][..], |entry| daemon::types::wanted(entry, card));
        let tap = self.machine.is_real() && entry.is_some_and(|entry| entry.tap);
        if let Some(owned) = self.owned.iter_mut().find(|owned| owned.card.address == card.address) {
            owned.change_types(self.poller, wanted)?;
            return owned.want_interfaces(tap);
        }
        let name = card.name.clone().unwrap_or_else(|| self.free_name(card, cards));
        let mut owned = Owned {
            card: Card { name: Some(name.clone()), ..card.clone() },
            name,
            taken: self.machine.take(card, entry)?,
            types: wanted.into(),
            interfaces: None,
            verbs: None,
            facts: None,
            due: None,
            pause: Duration::ZERO,
            loaded_at: Time::ZERO,
        };
        let loaded = owned.load(self.poller).and_then(|()| owned.want_interfaces(tap));
        self.owned.push(owned);
        loaded
    }

    fn free_name(&self, card: &Card, cards: &[Card]) -> String {
        let is_used = |name: &String| {
            self.owned.iter().any(|owned| owned.name == *name)
                || cards.iter().any(|card| card.name.as_ref() == Some(name))
        };
        (0..).map(|number| format!("{}_{number}", card.family.as_str())).find(|name| !is_used(name)).unwrap_or_default()
    }
}

impl Drop for Fleet<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            tracing::error!("{error:#}");
        }
    }
}
