//! Passing a context's events from the thread that polls it to the threads that use its verbs.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use control::{EventSink, PortEvent};

use crate::{Error, Event, Result};

/// A descriptor that one thread makes readable for another.
pub struct Signal {
    sender: UnixDatagram,
    receiver: UnixDatagram,
}

impl Signal {
    /// It starts unreadable.
    pub fn new() -> Result<Self> {
        let create = || -> io::Result<Self> {
            let (sender, receiver) = UnixDatagram::pair()?;
            sender.set_nonblocking(true)?;
            receiver.set_nonblocking(true)?;
            Ok(Self { sender, receiver })
        };
        create().map_err(|error| Error::refused(format!("cannot create a descriptor for events: {error}")))
    }

    /// Makes it readable.
    pub fn raise(&self) {
        // It fails only when the descriptor is readable already.
        let _ = self.sender.send(&[1]);
    }

    /// Makes it unreadable.
    pub fn clear(&self) {
        while self.receiver.recv(&mut [0]).is_ok() {}
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.receiver.as_fd()
    }
}

/// What a completion queue's user hears from the card.
pub struct CqEvents {
    signal: Signal,
    events: AtomicU32,
    /// The queue has failed, or its card.
    has_failed: AtomicBool,
    attention: Arc<AtomicBool>,
}

impl CqEvents {
    /// Makes the descriptor unreadable, unless the queue has failed, and returns how many events there have been.
    /// An event that is counted later makes it readable again.
    pub fn reset(&self) -> u32 {
        self.signal.clear();
        if self.has_failed() {
            self.signal.raise();
        }
        self.events.load(SeqCst)
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    fn fail(&self) {
        self.has_failed.store(true, SeqCst);
        self.attention.store(true, SeqCst);
        self.signal.raise();
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signal.receiver.as_fd()
    }
}

/// What a context has heard, and its completion queues.
pub struct Events {
    signal: Signal,
    state: Mutex<State>,
    has_failed: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Each is here at most once, which bounds the queue.
    events: VecDeque<Event>,
    completion_queues: BTreeMap<u32, Arc<CqEvents>>,
}

impl Events {
    pub fn new() -> Result<Self> {
        Ok(Self { signal: Signal::new()?, state: Mutex::default(), has_failed: false.into() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, event: Event) {
        let mut state = self.state();
        state.events.retain(|earlier| *earlier != event);
        state.events.push_back(event);
        self.signal.raise();
    }

    pub fn next(&self) -> Option<Event> {
        let mut state = self.state();
        let event = state.events.pop_front();
        if state.events.is_empty() {
            self.signal.clear();
        }
        event
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signal.receiver.as_fd()
    }

    pub fn add_cq(&self, number: u32, attention: Arc<AtomicBool>) -> Result<Arc<CqEvents>> {
        let cq = Arc::new(CqEvents { signal: Signal::new()?, events: 0.into(), has_failed: false.into(), attention });
        self.state().completion_queues.insert(number, cq.clone());
        Ok(cq)
    }

    pub fn remove_cq(&self, number: u32) {
        self.state().completion_queues.remove(&number);
    }

    fn completion_event(&self, number: u32) {
        if let Some(cq) = self.state().completion_queues.get(&number) {
            cq.events.fetch_add(1, SeqCst);
            cq.signal.raise();
        }
    }

    fn completion_queue_failed(&self, number: u32) {
        let Some(cq) = self.state().completion_queues.get(&number).cloned() else { return };
        cq.fail();
        self.report(Event::CompletionQueueFailed);
    }

    /// Fails once the card has, after which its doorbells must be left alone.
    #[inline]
    pub fn check_card(&self) -> Result<()> {
        if self.has_failed.load(SeqCst) { Err(Error::of_card()) } else { Ok(()) }
    }
}

impl EventSink for Events {
    fn deliver(&self, event: control::Event) {
        match event {
            control::Event::Completion(cq) => self.completion_event(cq),
            control::Event::CqError(cq) => self.completion_queue_failed(cq),
            control::Event::Qp(qp, event) if event.is_failure() => self.report(Event::QueuePairFailed(qp)),
            control::Event::Qp(..) | control::Event::SrqLimitReached(_) | control::Event::SrqError(_) => {}
            control::Event::Port(PortEvent::Active(port)) => self.report(Event::PortActive(port)),
            control::Event::Port(PortEvent::Down(port)) => self.report(Event::PortDown(port)),
            control::Event::Port(PortEvent::Changed(port, _)) => self.report(Event::PortChanged(port)),
            control::Event::DeviceFatal => {
                self.has_failed.store(true, SeqCst);
                self.report(Event::DeviceFailed);
                self.state().completion_queues.values().for_each(|cq| cq.fail());
            }
        }
    }
}
