//! The cards under our driver: taking and loading them as the config says, reloading those that fail, giving them back.

use std::time::Duration;

use anyhow::bail;
use mad::{DeviceStatus, Time};
use sysfs::Card;

use super::devices::{Load, LocalDevice, without_qp0};
use super::owned_card::{LONGEST_PAUSE, OwnedCard};
use crate::config::{CardConfig, Config};
use crate::machine::Machine;
use crate::network::IpInterfaces;
use crate::poller::Poller;
use crate::{binding, port_types};

pub struct Loader<'a> {
    machine: &'a dyn Machine,
    poller: &'a Poller,
    owned: Vec<OwnedCard>,
    /// The warnings about `tap` and `ipoib` that have been logged. They lack line numbers, so an edit does not repeat them.
    idle_interfaces: Vec<String>,
}

impl<'a> Loader<'a> {
    pub fn new(machine: &'a dyn Machine, poller: &'a Poller) -> Self {
        Self { machine, poller, owned: Vec::new(), idle_interfaces: Vec::new() }
    }

    /// Makes the cards what the config says. What can be known to fail is refused before anything changes.
    pub fn configure(&mut self, config: &Config) -> anyhow::Result<()> {
        let cards = self.cards();
        if let Some(error) = config.unmatched(&cards).into_iter().next() {
            return Err(error.into());
        }
        port_types::configured(&cards, config)?;
        let with_entries = cards.iter().map(|card| (card, config.card(card)));
        let ours: Vec<_> = with_entries.filter(|(_, entry)| self.machine.is_ours(*entry)).collect();
        for (card, entry) in ours.iter().filter(|(card, _)| !card.has_type_in_flash()) {
            if let (Some(facts), Some(entry)) = (self.find(card).and_then(|owned| owned.facts.as_ref()), entry) {
                let wanted = entry.types_for(card);
                facts.check(wanted).map_err(|error| config.error(entry, error.to_string()))?;
            }
        }

        let new = ours.iter().filter(|(card, _)| self.find(card).is_none());
        binding::refuse(new.flat_map(|(card, entry)| self.machine.obstacles(card, *entry)).collect())?;

        let known = self.owned.len();
        let result = ours.iter().try_for_each(|(card, entry)| self.load_or_update(card, *entry, &cards));
        let is_leaving = |index: usize, owned: &OwnedCard| match result {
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
        let idle = config.idle_interfaces(&self.cards(), |entry| self.machine.is_ours(Some(entry)));
        idle.iter().filter(|tap| !self.idle_interfaces.contains(&tap.cause)).for_each(|tap| tracing::warn!("{tap}"));
        self.idle_interfaces = idle.into_iter().map(|tap| tap.cause).collect();
        Ok(())
    }

    /// The cards whose flash gives them another type than the config asks for. They run as they are: only the operator
    /// may write the flash, and failing would only have the service started again.
    pub fn mismatches(&self, config: &Config) -> Vec<String> {
        let mismatch = |card: &Card| {
            let entry = config.card(card)?;
            let mismatch = port_types::mismatch(card, entry.types_for(card), || Some(self.machine.firmware(card)))?;
            Some(config.error(entry, mismatch.to_string()).to_string())
        };
        self.cards().iter().filter_map(mismatch).collect()
    }

    /// Stops a card that has failed, for [`load_due`](Self::load_due) to load again.
    pub fn failed(&mut self, name: &str, cause: &str, at: Time) {
        let Some(owned) =
            self.owned.iter_mut().find(|owned| owned.name == name && owned.due.is_none() && owned.loaded_at <= at)
        else {
            return;
        };
        tracing::error!("{name}: {cause}; resetting the card");
        // Dead firmware refuses the teardown too, which need not be logged again.
        let _ = owned.unload(self.poller);
        if Time::now() - owned.loaded_at > LONGEST_PAUSE {
            owned.pause = Duration::ZERO;
        }
        owned.try_later();
    }

    /// Loads the cards that are due.
    pub fn load_due(&mut self) {
        for owned in self.owned.iter_mut().filter(|owned| owned.due.is_some_and(|due| due <= Time::now())) {
            if let Err(error) = owned.load(self.poller) {
                tracing::error!("{error:#}; trying again in {} s", owned.pause.as_secs());
                owned.try_later();
            }
        }
    }

    pub fn next_due(&self) -> Time {
        self.owned.iter().filter_map(|owned| owned.due).min().unwrap_or(Time::NEVER)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.owned.iter().map(|owned| owned.name.as_str())
    }

    /// Every device that works, ours first.
    pub fn devices(&self) -> anyhow::Result<Vec<LocalDevice>> {
        let local = |device: DeviceStatus, is_ours: bool| {
            let owned = self.owned.iter().find(|owned| is_ours && owned.name == device.name);
            let loaded = owned.and_then(|owned| Some((owned.facts.as_ref()?, owned.loaded_at)));
            LocalDevice {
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

    /// Unloads the cards that a successor with this config will take, and leaves them to it. Given back, they would
    /// have their links brought up by the kernel's driver, only to lose them again.
    pub fn pass_on(&mut self, config: &Config) {
        let is_wanted = |owned: &mut OwnedCard| self.machine.is_ours(config.card(&owned.card));
        for mut owned in self.owned.extract_if(.., is_wanted) {
            owned.unload(self.poller).unwrap_or_else(|error| tracing::error!("{}: {error:#}", owned.card));
            tracing::info!("{} is kept for the restart; without one, run `qpzero port release`", owned.card);
            owned.claim.pass_on();
        }
    }

    /// The host forgets the name and GUID of a card that we have, but the config may still use them.
    pub fn cards(&self) -> Vec<Card> {
        let remembered = |card: Card| self.find(&card).map_or(card, |owned| owned.card.clone());
        self.machine.cards().into_iter().map(remembered).collect()
    }

    fn find(&self, card: &Card) -> Option<&OwnedCard> {
        self.owned.iter().find(|owned| owned.card.address == card.address)
    }

    fn load_or_update(&mut self, card: &Card, entry: Option<&CardConfig>, cards: &[Card]) -> anyhow::Result<()> {
        let wanted = entry.map_or(&[][..], |entry| entry.types_for(card));
        let tap = self.machine.is_real() && entry.is_some_and(|entry| entry.tap);
        let p_keys = entry.filter(|entry| self.machine.is_real() && entry.ipoib).map(|entry| &entry.ipoib_pkeys[..]);
        if let Some(owned) = self.owned.iter_mut().find(|owned| owned.card.address == card.address) {
            owned.change_types(self.poller, wanted)?;
            return owned.want_interfaces(tap, p_keys);
        }
        let name = card.name.clone().unwrap_or_else(|| self.free_name(card, cards));
        let mut owned = OwnedCard {
            card: Card { name: Some(name.clone()), ..card.clone() },
            ipoib: IpInterfaces::new(self.poller.networks()?, &name),
            name,
            claim: self.machine.take(card, entry)?,
            types: wanted.into(),
            interfaces: None,
            verbs: None,
            facts: None,
            due: None,
            pause: Duration::ZERO,
            loaded_at: Time::ZERO,
        };
        let loaded = owned.load(self.poller).and_then(|()| owned.want_interfaces(tap, p_keys));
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

impl Drop for Loader<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            tracing::error!("{error:#}");
        }
    }
}
