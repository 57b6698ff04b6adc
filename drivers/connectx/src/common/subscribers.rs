//! Which context hears each of a card's events.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use control::{Event, EventSink};
use rustc_hash::FxHashMap;

use super::driver::QueueId;
use super::lock;

/// Both halves of the card share it. Its lock is never held over a firmware command.
#[derive(Default)]
pub struct Subscribers(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// By the number of their context. Empty once the card has failed.
    sinks: FxHashMap<u64, Arc<dyn EventSink>>,
    /// Each queue's contexts, and its handle there. Only the target of XRC has several.
    owners: FxHashMap<QueueId, Vec<(u64, u32)>>,
}

impl Subscribers {
    pub fn add(&self, context: u64, sink: Arc<dyn EventSink>) {
        lock(&self.0).sinks.insert(context, sink);
    }

    pub fn remove(&self, context: u64) {
        lock(&self.0).sinks.remove(&context);
    }

    pub fn add_queue(&self, queue: QueueId, context: u64, handle: u32) {
        lock(&self.0).owners.entry(queue).or_default().push((context, handle));
    }

    pub fn remove_queue(&self, queue: QueueId, context: u64) {
        if let Entry::Occupied(mut owners) = lock(&self.0).owners.entry(queue) {
            owners.get_mut().retain(|owner| owner.0 != context);
            if owners.get().is_empty() {
                owners.remove();
            }
        }
    }

    /// Gives each owner of the queue the event that `of` makes from its handle.
    pub fn tell_owners(&self, queue: QueueId, of: impl Fn(u32) -> Event) {
        let table = lock(&self.0);
        for (context, handle) in table.owners.get(&queue).into_iter().flatten() {
            table.sinks.get(context).inspect(|sink| sink.deliver(of(*handle)));
        }
    }

    pub fn tell_all(&self, event: Event) {
        lock(&self.0).sinks.values().for_each(|sink| sink.deliver(event));
    }

    /// Tells each context once, and nothing afterwards.
    pub fn card_failed(&self) {
        lock(&self.0).sinks.drain().for_each(|(_, sink)| sink.deliver(Event::DeviceFatal));
    }
}
