//! Passing a card's events from the thread that polls it to the threads that use its verbs.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ::verbs::Event;

/// A descriptor that one thread makes readable for another.
struct Signal {
    sender: UnixDatagram,
    receiver: UnixDatagram,
}

impl Signal {
    fn new() -> hw::Result<Self> {
        let create = || -> io::Result<Self> {
            let (sender, receiver) = UnixDatagram::pair()?;
            sender.set_nonblocking(true)?;
            receiver.set_nonblocking(true)?;
            Ok(Self { sender, receiver })
        };
        create().map_err(|error| hw::Error::system("create a descriptor for events", error))
    }

    fn raise(&self) {
        // It fails only when the descriptor is readable already.
        let _ = self.sender.send(&[1]);
    }

    fn clear(&self) {
        while self.receiver.recv(&mut [0]).is_ok() {}
    }
}

/// What a completion queue's user hears from the card.
pub struct CompletionNews {
    signal: Signal,
    events: AtomicU32,
    /// The queue has failed, or its card.
    has_failed: AtomicBool,
}

impl CompletionNews {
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
        self.signal.raise();
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signal.receiver.as_fd()
    }
}

/// Everyone who listens to one card.
pub struct Listeners {
    signal: Signal,
    state: Mutex<State>,
    has_failed: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Each is here at most once, which bounds the queue.
    events: VecDeque<Event>,
    completion_queues: BTreeMap<u32, Arc<CompletionNews>>,
}

impl Listeners {
    pub fn new() -> hw::Result<Self> {
        Ok(Self { signal: Signal::new()?, state: Mutex::default(), has_failed: false.into() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn report(&self, event: Event) {
        let mut state = self.state();
        state.events.retain(|earlier| *earlier != event);
        state.events.push_back(event);
        self.signal.raise();
    }

    pub fn next_event(&self) -> Option<Event> {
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

    pub fn completion_queues(&self) -> usize {
        self.state().completion_queues.len()
    }

    pub fn add_completion_queue(&self, number: u32) -> hw::Result<Arc<CompletionNews>> {
        let news = Arc::new(CompletionNews { signal: Signal::new()?, events: 0.into(), has_failed: false.into() });
        self.state().completion_queues.insert(number, news.clone());
        Ok(news)
    }

    pub fn remove_completion_queue(&self, number: u32) {
        self.state().completion_queues.remove(&number);
    }

    pub fn completion_event(&self, number: u32) {
        if let Some(news) = self.state().completion_queues.get(&number) {
            news.events.fetch_add(1, SeqCst);
            news.signal.raise();
        }
    }

    pub fn completion_queue_failed(&self, number: u32) {
        let Some(news) = self.state().completion_queues.get(&number).cloned() else { return };
        news.fail();
        self.report(Event::CompletionQueueFailed);
    }

    /// Fails once the card has, after which its doorbells must be left alone.
    pub fn check_card(&self) -> ::verbs::Result<()> {
        match self.has_failed.load(SeqCst) {
            true => Err(::verbs::Error::failed("the card has failed or was unloaded; open it again")),
            false => Ok(()),
        }
    }

    /// Wakes everyone, once.
    pub fn card_failed(&self) {
        if self.has_failed.swap(true, SeqCst) {
            return;
        }
        self.report(Event::DeviceFailed);
        self.state().completion_queues.values().for_each(|news| news.fail());
    }
}
