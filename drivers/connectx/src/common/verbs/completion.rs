//! A program's completion queue.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::Objects;
use super::resources::Resources;
use crate::common::card::Shared;
use crate::common::{Completed, Completions, EVENT_ENTRIES, Syndrome};
use crate::notify::{CompletionNews, Listeners};
use crate::{Error, Result};
use ::verbs::provider::{CompletionRing, Entry, Finished, Handle};
use ::verbs::{self, Sender, Status};

/// Each may have an event waiting, and the rest of the event queue is for the card's own news.
const MAX_COMPLETION_QUEUES: usize = EVENT_ENTRIES as usize - 512;

/// The queue as an object of the card.
pub struct Cq<D: Objects> {
    pub number: u32,
    listeners: Arc<Listeners>,
    _resources: Resources<D>,
}

impl<D: Objects> Drop for Cq<D> {
    fn drop(&mut self) {
        self.listeners.remove_completion_queue(self.number);
    }
}

pub fn create<D: Objects>(
    adapter: &Shared<D>,
    listeners: &Arc<Listeners>,
    depth: u32,
) -> Result<(Handle, Box<dyn CompletionRing>)> {
    if listeners.completion_queues() >= MAX_COMPLETION_QUEUES {
        return Err(Error::Unsupported(format!("a card has at most {MAX_COMPLETION_QUEUES} completion queues")));
    }
    let entries = (depth + 1).next_power_of_two();
    let (resources, queue) = Resources::create(adapter, |driver, held| {
        if entries.ilog2() > driver.log_max_completions().into() {
            return Err(Error::Unsupported(format!("the card has no completion queue as deep as {depth}")));
        }
        driver.create_completions(held, entries)
    })?;
    let news = listeners.add_completion_queue(queue.number())?;
    let handle = Cq { number: queue.number(), listeners: listeners.clone(), _resources: resources };
    Ok((Box::new(handle), Box::new(Ring { queue, news, listeners: listeners.clone() })))
}

struct Ring<C> {
    queue: C,
    news: Arc<CompletionNews>,
    listeners: Arc<Listeners>,
}

impl<C> Ring<C> {
    fn check(&self) -> verbs::Result<()> {
        // A card's failure shows before that of its queues, so this order never gives the lesser cause.
        let has_failed = self.news.has_failed();
        self.listeners.check_card()?;
        if has_failed { Err(verbs::Error::of_completion_queue()) } else { Ok(()) }
    }
}

fn status(completion: &Completed) -> Status {
    let Some(Syndrome { code, .. }) = completion.error else { return Status::Success };
    match code {
        0x01 if !completion.is_send => Status::TooLong,
        0x01 | 0x02 | 0x04 | 0x11 => Status::LocalError,
        Syndrome::FLUSHED => Status::Flushed,
        0x12 => Status::RemoteInvalid,
        0x13 => Status::RemoteAccess,
        0x14 => Status::RemoteError,
        0x15 => Status::RetriesExceeded,
        0x16 => Status::ReceiverNotReady,
        _ => Status::Other,
    }
}

fn finished(completion: &Completed) -> Finished {
    let &Completed { is_send, index, length, immediate, was_write, .. } = completion;
    if is_send {
        return Finished::Send { sequence: index };
    }
    let sender = Sender {
        queue_pair: completion.source_qp,
        lid: completion.source_lid,
        sl: completion.service_level,
        has_grh: completion.has_global_header,
    };
    Finished::Receive { length, immediate, was_write, sender: Some(sender) }
}

impl<C: Completions> CompletionRing for Ring<C> {
    fn poll(&mut self) -> verbs::Result<Option<Entry>> {
        let Some(completion) = self.queue.pop() else {
            return self.check().map(|()| None);
        };
        Ok(Some(Entry { queue_pair: completion.qp, status: status(&completion), finished: finished(&completion) }))
    }

    fn arm(&mut self) -> verbs::Result<()> {
        let events = self.news.reset();
        self.check()?;
        self.queue.arm(events);
        Ok(())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.news.descriptor()
    }
}
