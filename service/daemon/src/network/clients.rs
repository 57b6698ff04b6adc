//! A program's socket to the connection manager.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use cm::{Call, Notice};
use nix::poll::{PollFd, PollFlags};
use protocol::{Coded, FrameReader, FrameWriter, Scratch, decode};

/// Room for an event of every id that a client may have. One that leaves more unread is disconnected.
const MOST_UNSENT: usize = 32 << 20;

pub(super) struct CmClient {
    socket: UnixStream,
    unread: FrameReader,
    unsent: FrameWriter,
    pub is_gone: bool,
    _counted: Arc<()>,
}

impl CmClient {
    pub fn new(socket: UnixStream, counted: Arc<()>) -> Self {
        let (unread, unsent) = Default::default();
        Self { socket, unread, unsent, is_gone: false, _counted: counted }
    }

    pub fn interest(&self) -> PollFd<'_> {
        let room = if self.unsent.backlog() > 0 { PollFlags::POLLOUT } else { PollFlags::empty() };
        PollFd::new(self.socket.as_fd(), PollFlags::POLLIN | room)
    }

    /// Reads once.
    pub fn calls(&mut self, scratch: &mut Scratch) -> Vec<(u32, Call)> {
        self.is_gone |= self.unread.read_from(&self.socket, scratch).is_err();
        let mut calls = Vec::new();
        while let Some(body) = self.unread.peek().transpose().filter(|_| !self.is_gone) {
            let call = body.ok().and_then(decode);
            self.is_gone = call.is_none();
            calls.extend(call);
            self.unread.pop();
        }
        calls
    }

    pub fn tell(&mut self, notice: Notice) {
        self.is_gone |= self.unsent.backlog() > MOST_UNSENT;
        if !self.is_gone {
            self.unsent.push(&Coded(notice));
        }
    }

    pub fn write(&mut self) {
        self.is_gone |= self.unsent.write_to(&self.socket).is_err();
    }
}
