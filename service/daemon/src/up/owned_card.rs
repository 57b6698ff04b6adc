//! One card under our driver: loading it, unloading it and changing its port types.

use std::time::Duration;

use anyhow::Context;
use connectx::Facts;
use mad::Time;
use sysfs::{Card, PortType};

use super::devices::without_qp0;
use crate::machine::ClaimedCard;
use crate::network::IpInterfaces;
use crate::poller::Poller;
use crate::tap::Interfaces;

/// The pauses before loading a failed card again. They double, so a dead card does not fill the log.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct OwnedCard {
    /// As the host showed it before we took it, with the GUID and ports of the last load.
    pub card: Card,
    pub name: String,
    pub claim: Box<dyn ClaimedCard>,
    pub types: Vec<PortType>,
    /// If the config asks for them.
    pub interfaces: Option<Interfaces>,
    pub ipoib: IpInterfaces,
    /// While it is loaded.
    pub verbs: Option<verbs::Device>,
    /// From the last load.
    pub facts: Option<Facts>,
    /// When to load it, while it is not loaded.
    pub due: Option<Time>,
    pub pause: Duration,
    pub loaded_at: Time,
}

impl OwnedCard {
    pub fn load(&mut self, poller: &Poller) -> anyhow::Result<()> {
        let options = connectx::Options {
            name: self.name.clone(),
            port_types: self.types.clone(),
            description: self.claim.description(&self.name),
            // Once we have loaded it, a lock that is still held is our own.
            take_over: self.claim.take_over() || self.facts.is_some(),
            ..connectx::Options::default()
        };
        let card = connectx::load(self.claim.open()?, &options).with_context(|| self.card.to_string())?;
        let facts = card.facts().clone();
        let verbs = verbs::open(&*card.verbs_device(), ())?;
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
        // Without its interfaces, the card's InfiniBand ports are still of use.
        self.attach_interfaces().unwrap_or_else(|error| tracing::error!("{error}"));
        self.ipoib.attach(self.verbs.as_ref()).unwrap_or_else(|error| tracing::error!("{error}"));
        Ok(())
    }

    fn attach_interfaces(&mut self) -> Result<(), crate::tap::Error> {
        self.interfaces.as_mut().zip(self.verbs.as_ref()).map_or(Ok(()), |(interfaces, verbs)| interfaces.attach(verbs))
    }

    /// `wanted` is for Ethernet ports. With `p_keys`, InfiniBand ports get one, and one more for each key.
    pub fn want_interfaces(&mut self, wanted: bool, p_keys: Option<&[u16]>) -> anyhow::Result<()> {
        self.ipoib.want(p_keys, self.verbs.as_ref())?;
        if wanted == self.interfaces.is_some() {
            return Ok(());
        }
        self.interfaces = wanted.then(Interfaces::default);
        Ok(self.attach_interfaces().inspect_err(|_| self.interfaces = None)?)
    }

    /// Whatever the result, the card is stopped.
    pub fn unload(&mut self, poller: &Poller) -> anyhow::Result<()> {
        self.due = Some(Time::now());
        self.interfaces.iter_mut().for_each(Interfaces::detach);
        self.ipoib.detach();
        self.verbs = None;
        Ok(poller.remove(&self.name)?.map_or(Ok(()), |card| card.unload())?)
    }

    pub fn change_types(&mut self, poller: &Poller, types: &[PortType]) -> anyhow::Result<()> {
        let former = std::mem::replace(&mut self.types, types.into());
        let has_type = |(index, port): (usize, &connectx::PortFacts)| match types.get(index) {
            None | Some(PortType::Auto) => port.mode.chosen == PortType::Auto,
            Some(fixed) => port.mode.current == *fixed,
        };
        let have_types = self.facts.iter().flat_map(|facts| facts.ports.iter().enumerate()).all(has_type);
        if self.due.is_none() && (have_types || self.card.has_type_in_flash()) {
            return Ok(());
        }
        // If this fails, `load_due` loads the card again with its former types.
        self.unload(poller).and_then(|()| self.load(poller)).inspect_err(|_| self.types = former)
    }

    pub fn give_back(mut self, poller: &Poller) -> anyhow::Result<()> {
        let unloaded = self.unload(poller);
        self.claim.give_back().and(unloaded).with_context(|| self.card.to_string())
    }

    pub fn try_later(&mut self) {
        self.due = Some(Time::now() + self.pause);
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
}
