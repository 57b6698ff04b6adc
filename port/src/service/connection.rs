//! One client: its buffers, their limits, and what it holds.

use mad::{AgentId, Message};
use mio::net::UnixStream;
use protocol::Reply;

use super::PortKey;
use super::shares::Shares;
use crate::stream::{Buffer, Scratch};

/// With this many bytes unread by a client, its requests wait, and MADs that it did not ask for are dropped.
const SLOW_AT: usize = 4 << 20;
/// With this many, it is disconnected.
const DEAD_AT: usize = 4 * protocol::LONGEST_FRAME;

pub(super) struct Connection {
    pub socket: UnixStream,
    pub unread: Buffer,
    pub unsent: Buffer,
    pub may_read: bool,
    pub may_write: bool,
    /// The client will send no more, but what it sent may still be unread.
    pub has_hung_up: bool,
    pub must_close: bool,
    /// Later requests wait, so that replies stay in order.
    pub awaits_reload: bool,
    /// From the client's hello.
    pub host: Option<String>,
    pub session: Option<Session>,
    /// The other of a pair of connections that share a session. They close together.
    pub partner: Option<usize>,
    /// While capturing: how many MADs were dropped since the last one sent.
    pub capture: Option<u32>,
    shares: Shares,
}

/// An open port.
pub(super) struct Session {
    pub id: u64,
    pub port: PortKey,
    pub agents: [Option<AgentId>; protocol::AGENTS],
}

impl Connection {
    pub fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            unread: Buffer::default(),
            unsent: Buffer::default(),
            may_read: true,
            may_write: true,
            has_hung_up: false,
            must_close: false,
            awaits_reload: false,
            host: None,
            session: None,
            partner: None,
            capture: None,
            shares: Shares::default(),
        }
    }

    pub fn is_slow(&self) -> bool {
        self.unsent.pending().len() >= SLOW_AT
    }

    /// Whether there is room for a message that the client did not ask for.
    pub fn admits(&mut self, message: &Message) -> bool {
        !self.is_slow() && self.shares.admit(&message.peer, message.bytes.len(), self.unsent.pending().len())
    }

    pub fn tell(&mut self, reply: &Reply) {
        reply.write(self.unsent.back());
        if self.unsent.pending().len() >= DEAD_AT && !std::mem::replace(&mut self.must_close, true) {
            tracing::warn!("disconnecting a client that has stopped reading");
        }
    }

    /// Tells the client why, and closes.
    pub fn dismiss(&mut self, reason: String) {
        tracing::warn!("disconnecting a client: {reason}");
        self.tell(&Reply::Refused { reason });
        self.must_close = true;
    }

    pub fn wants_attention(&self) -> bool {
        self.may_read || self.must_close || self.has_hung_up || !self.unread.pending().is_empty()
    }

    /// Reads one chunk, unless a whole request is waiting already. Returns whether it read.
    pub fn read(&mut self, scratch: &mut Scratch) -> bool {
        if !self.may_read || protocol::first_frame(self.unread.pending()) != Ok(None) {
            return false;
        }
        let read = self.unread.fill_from(&self.socket, scratch);
        self.has_hung_up |= read.is_err();
        self.may_read = read.unwrap_or(false);
        self.may_read
    }

    pub fn write(&mut self) {
        if self.may_write {
            let before = self.unsent.pending().len();
            self.may_write = self.unsent.drain_into(&self.socket).unwrap_or_else(|_| {
                // Nobody reads any more, but what the client sent before it left is still served.
                self.unsent = Buffer::default();
                true
            });
            self.shares.wrote(before - self.unsent.pending().len());
        }
    }
}
