//! A program's queue pair.

use std::any::Any;
use std::sync::Arc;

use super::completion::Cq;
use super::resources::Resources;
use super::{Objects, require_infiniband};
use crate::common::card::Shared;
use crate::common::segments::Receives;
use crate::notify::Listeners;
use ::verbs::provider::{Connection, Parts, QueuePair, Request, SendRing, Shape};
use ::verbs::{Error, Result, Transport};

pub struct NewPair<D: Objects> {
    pub pair: D::Pair,
    pub number: u32,
    /// What its completions carry.
    pub completion_key: u32,
    pub sends: D::Work,
    pub receives: Receives,
}

struct Qp<D: Objects> {
    resources: Resources<D>,
    pair: D::Pair,
    number: u32,
    completion_key: u32,
}

fn cq_number<D: Objects>(handle: &dyn Any) -> Result<u32> {
    let cq = handle.downcast_ref::<Cq<D>>();
    cq.map(|cq| cq.number).ok_or_else(|| Error::refused("a completion queue is of another provider"))
}

pub fn create<D: Objects>(adapter: &Shared<D>, listeners: Arc<Listeners>, domain: u32, shape: &Shape) -> Result<Parts> {
    if shape.transport != Transport::RawEthernet {
        require_infiniband(adapter, shape.port)?;
        let status = adapter.with(|adapter| adapter.port_status(shape.port))?;
        if usize::from(shape.pkey_index) >= status.pkeys.len() {
            return Err(Error::refused(format!("port {} has no P_Key {}", shape.port, shape.pkey_index)));
        }
    }
    let cqs = [cq_number::<D>(shape.send_completions)?, cq_number::<D>(shape.receive_completions)?];
    let (resources, NewPair { pair, number, completion_key, sends, receives }) =
        Resources::create(adapter, |driver, held| driver.create_pair(held, domain, shape, cqs))?;
    Ok(Parts {
        queue_pair: Box::new(Qp { resources, pair, number, completion_key }),
        sends: Box::new(Sends { sends, listeners }),
        receives: Box::new(receives),
    })
}

impl<D: Objects> Qp<D> {
    /// A card that will not let go of a queue pair has failed.
    fn insist(&self, act: impl FnOnce(&mut D) -> crate::Result<()>) -> crate::Result<()> {
        self.resources
            .adapter
            .with(|adapter| act(&mut adapter.driver).map_err(|error| adapter.driver.function().fail(error.to_string())))
    }
}

impl<D: Objects> QueuePair for Qp<D> {
    fn number(&self) -> u32 {
        self.number
    }

    fn completion_key(&self) -> u32 {
        self.completion_key
    }

    fn connect(&self, connection: &Connection) -> Result<()> {
        Ok(self.resources.adapter.with(|adapter| adapter.driver.connect(&self.pair, connection))?)
    }

    fn stop(&self) -> Result<()> {
        match self.insist(|driver| driver.stop_steering(&self.pair).and_then(|()| driver.stop(&self.pair))) {
            Err(error) if !self.resources.adapter.stop_if_failed()? => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl<D: Objects> Drop for Qp<D> {
    fn drop(&mut self) {
        // A failure is the card's, which everyone hears of.
        let _ = self.insist(|driver| driver.stop_steering(&self.pair));
    }
}

/// Keeps away from the doorbells of a card that has failed.
struct Sends<W> {
    sends: W,
    listeners: Arc<Listeners>,
}

impl<W: SendRing> SendRing for Sends<W> {
    fn sequence(&self) -> u16 {
        self.sends.sequence()
    }

    #[allow(unsafe_code, reason = "the request lends its memory to the card")]
    unsafe fn post(&mut self, request: &Request) {
        // SAFETY: our caller's promise.
        unsafe { self.sends.post(request) };
    }

    fn ring(&mut self) -> Result<()> {
        self.listeners.check_card()?;
        self.sends.ring()
    }
}
