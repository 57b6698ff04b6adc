//! Handing a context's events to the program, and counting them.
//!
//! libibverbs destroys a queue only after the program has acknowledged as many events as we say that it has read.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use control::{Event, EventSink, PortChanges, PortEvent, QpEvent};
use zerocopy::IntoBytes;

use crate::ProgramMemory;
use crate::abi::ib_uverbs_async_event_desc;
use crate::last_completions::UserCq;
use crate::pipe::EventPipe;

// `ibv_event_type`.
const CQ_ERR: u32 = 0;
const DEVICE_FATAL: u32 = 8;
const PORT_ACTIVE: u32 = 9;
const PORT_ERR: u32 = 10;
const SRQ_ERR: u32 = 14;
const SRQ_LIMIT_REACHED: u32 = 15;
const PORT_CHANGES: [(PortChanges, u32); 5] = [
    (PortChanges::LID, 11),
    (PortChanges::PKEYS, 12),
    (PortChanges::SM, 13),
    (PortChanges::REREGISTER, 17),
    (PortChanges::GIDS, 18),
];

fn qp_event_type(event: QpEvent) -> u32 {
    match event {
        QpEvent::Fatal => 1,
        QpEvent::RequestError => 2,
        QpEvent::AccessError => 3,
        QpEvent::CommunicationEstablished => 4,
        QpEvent::SqDrained => 5,
        QpEvent::PathMigrated => 6,
        QpEvent::PathMigrationError => 7,
        QpEvent::LastWqeReached => 16,
    }
}

static PORT_EVENTS: AtomicU64 = AtomicU64::new(0);

/// By the card's number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Queue {
    Cq(u32),
    Srq(u32),
    Qp(u32),
}

/// Where the events of one object go.
struct Subscriber {
    /// The program's name for it.
    user_handle: u64,
    sent: u32,
}

struct Completions {
    ring: UserCq,
    channel: Option<Arc<EventPipe>>,
    subscriber: Subscriber,
}

#[derive(Default)]
struct State {
    asynchronous: Option<EventPipe>,
    /// The target of XRC can be opened several times.
    subscribers: HashMap<Queue, Vec<Subscriber>>,
    completions: HashMap<u32, Completions>,
    channels: Vec<Weak<EventPipe>>,
}

pub struct Events {
    state: Mutex<State>,
    memory: Arc<dyn ProgramMemory>,
}

fn descriptor(element: u64, event_type: u32) -> ib_uverbs_async_event_desc {
    ib_uverbs_async_event_desc { element, event_type, reserved: 0 }
}

impl Subscriber {
    /// Takes back its unread events, and returns how many were read.
    fn settle(&self, pipe: Option<&EventPipe>) -> u32 {
        let unread = pipe.filter(|_| self.sent > 0).map_or(0, |pipe| pipe.withdraw(self.user_handle));
        self.sent.wrapping_sub(unread)
    }
}

impl State {
    fn tell(&mut self, queue: Queue, event_type: u32) {
        let Some(pipe) = &self.asynchronous else { return };
        for subscriber in self.subscribers.get_mut(&queue).into_iter().flatten() {
            let is_sent = pipe.send(descriptor(subscriber.user_handle, event_type).as_bytes());
            subscriber.sent = subscriber.sent.wrapping_add(is_sent.into());
        }
    }

    fn tell_of_port(&self, event: PortEvent) {
        PORT_EVENTS.fetch_add(1, Ordering::SeqCst);
        let tell = |event_type| {
            self.asynchronous
                .iter()
                .for_each(|pipe| _ = pipe.send(descriptor(event.port().into(), event_type).as_bytes()))
        };
        match event {
            PortEvent::Active(_) => tell(PORT_ACTIVE),
            PortEvent::Down(_) => tell(PORT_ERR),
            PortEvent::Changed(_, changes) => {
                PORT_CHANGES
                    .into_iter()
                    .filter(|(change, _)| changes.contains(*change))
                    .for_each(|(_, kind)| tell(kind));
            }
        }
    }
}

impl Completions {
    fn notify(&mut self) {
        let is_sent = self.channel.as_ref().is_some_and(|pipe| pipe.send(&self.subscriber.user_handle.to_ne_bytes()));
        self.subscriber.sent = self.subscriber.sent.wrapping_add(is_sent.into());
    }
}

impl Events {
    pub fn new(memory: Arc<dyn ProgramMemory>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), memory })
    }

    /// It changes whenever a context of this process has heard of a port.
    pub fn port_generation() -> u64 {
        PORT_EVENTS.load(Ordering::SeqCst)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn memory(&self) -> &dyn ProgramMemory {
        &*self.memory
    }

    pub(crate) fn start(&self, asynchronous: EventPipe) {
        self.state().asynchronous = Some(asynchronous);
    }

    pub(crate) fn add_channel(&self, channel: &Arc<EventPipe>) {
        let channels = &mut self.state().channels;
        channels.retain(|known| known.strong_count() > 0);
        channels.push(Arc::downgrade(channel));
    }

    pub(crate) fn subscribe(&self, queue: Queue, user_handle: u64) {
        self.state().subscribers.entry(queue).or_default().push(Subscriber { user_handle, sent: 0 });
    }

    /// Returns how many of the object's asynchronous events the program has read.
    pub(crate) fn unsubscribe(&self, queue: Queue, user_handle: u64) -> u32 {
        let mut state = self.state();
        let mut list = state.subscribers.remove(&queue).unwrap_or_default();
        let gone =
            list.iter().position(|subscriber| subscriber.user_handle == user_handle).map(|index| list.remove(index));
        if !list.is_empty() {
            state.subscribers.insert(queue, list);
        }
        gone.map_or(0, |subscriber| subscriber.settle(state.asynchronous.as_ref()))
    }

    pub(crate) fn add_cq(&self, number: u32, ring: UserCq, channel: Option<Arc<EventPipe>>, user_handle: u64) {
        self.subscribe(Queue::Cq(number), user_handle);
        self.state()
            .completions
            .insert(number, Completions { ring, channel, subscriber: Subscriber { user_handle, sent: 0 } });
    }

    pub(crate) fn move_cq(&self, number: u32, ring: UserCq) {
        self.state().completions.entry(number).and_modify(|cq| cq.ring = ring);
    }

    /// Returns how many of its completion events, and of its asynchronous ones, the program has read.
    pub(crate) fn remove_cq(&self, number: u32) -> (u32, u32) {
        let Some(Completions { channel, subscriber, .. }) = self.state().completions.remove(&number) else {
            return (0, 0);
        };
        (subscriber.settle(channel.as_deref()), self.unsubscribe(Queue::Cq(number), subscriber.user_handle))
    }
}

impl EventSink for Events {
    fn deliver(&self, event: Event) {
        let mut state = self.state();
        match event {
            Event::Completion(cq) => state.completions.get_mut(&cq).into_iter().for_each(Completions::notify),
            Event::CqError(cq) => state.tell(Queue::Cq(cq), CQ_ERR),
            Event::Qp(qp, event) => state.tell(Queue::Qp(qp), qp_event_type(event)),
            Event::SrqLimitReached(srq) => state.tell(Queue::Srq(srq), SRQ_LIMIT_REACHED),
            Event::SrqError(srq) => state.tell(Queue::Srq(srq), SRQ_ERR),
            Event::Port(event) => state.tell_of_port(event),
            Event::DeviceFatal => {
                if let Some(pipe) = &state.asynchronous {
                    pipe.send_by_force(descriptor(0, DEVICE_FATAL).as_bytes());
                    pipe.end();
                }
                for cq in state.completions.values_mut() {
                    // If the program has freed the ring, it does not poll it.
                    let _ = cq.ring.make_polls_fail(&*self.memory);
                    cq.notify();
                }
                state.channels.iter().filter_map(Weak::upgrade).for_each(|channel| channel.end());
            }
        }
    }
}
