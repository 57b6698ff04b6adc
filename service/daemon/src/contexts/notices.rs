//! A context's events on their way to a client that may not be reading.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ::control::{Event, EventSink};
use context::Notice;
use nix::poll::{PollFd, PollFlags, poll};
use protocol::{Coded, FrameWriter};

pub(super) struct Notices {
    socket: UnixStream,
    state: Mutex<State>,
    this: Weak<Self>,
}

#[derive(Default)]
struct State {
    unsent: FrameWriter,
    /// What waits while the socket is full. Each is here once, so the card's tables bound it.
    backlog: VecDeque<Notice>,
    waiting: HashSet<Notice>,
    count: u64,
    has_flusher: bool,
}

impl State {
    /// Returns whether nothing is left.
    fn flush(&mut self, socket: &UnixStream) -> bool {
        loop {
            match self.unsent.write_to(socket) {
                Ok(false) => return false,
                Ok(true) => {}
                // The client has gone.
                Err(_) => self.unsent = FrameWriter::default(),
            }
            let Some(notice) = self.backlog.pop_front() else { return true };
            self.waiting.remove(&notice);
            self.unsent.push(&Coded(notice));
        }
    }
}

impl Notices {
    pub fn new(socket: UnixStream) -> io::Result<Arc<Self>> {
        socket.set_nonblocking(true)?;
        Ok(Arc::new_cyclic(|this| Self { socket, state: Mutex::default(), this: this.clone() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self) -> u64 {
        self.state().count
    }

    /// Earlier events no longer matter.
    pub fn close(&self) {
        self.state().backlog.retain(|notice| *notice == Notice::Event(Event::DeviceFatal));
        self.send(Notice::Closed);
    }

    fn send(&self, notice: Notice) {
        let mut state = self.state();
        if state.waiting.insert(notice) {
            state.count += 1;
        } else {
            state.backlog.retain(|earlier| *earlier != notice);
        }
        state.backlog.push_back(notice);
        if !state.flush(&self.socket) && !state.has_flusher {
            let this = self.this.clone();
            let flusher = std::thread::Builder::new().name("notices".into()).spawn(move || Self::flush_later(&this));
            state.has_flusher = flusher.is_ok();
        }
    }

    /// A client that is stopped may go on at any time, so this waits for as long as the context lasts.
    fn flush_later(this: &Weak<Self>) {
        while let Some(notices) = this.upgrade() {
            let _ = poll(&mut [PollFd::new(notices.socket.as_fd(), PollFlags::POLLOUT)], 1000u16);
            let mut state = notices.state();
            state.has_flusher = !state.flush(&notices.socket);
            if !state.has_flusher {
                return;
            }
        }
    }
}

impl EventSink for Notices {
    fn deliver(&self, event: Event) {
        self.send(Notice::Event(event));
    }
}
