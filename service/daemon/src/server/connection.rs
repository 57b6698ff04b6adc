//! One client: its buffers, their limits, and what it holds.

use mad::{AgentId, Message};
use mio::net::UnixStream;
use protocol::Reply;

use super::PortKey;
use super::quotas::SenderQuotas;
use client::stream::{Buffer, Scratch};

/// With this many bytes unread by a client, its requests wait.
const SLOW_AT: usize = 4 << 20;
/// From here on, MADs to QP0 and to QP1 that it did not ask for are dropped. Other hosts, however many LIDs they use,
/// can thus neither hold up a client's requests nor crowd out its traps with queries.
const FULL_AT: [usize; 2] = [7 << 19, 3 << 20];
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
    quotas: SenderQuotas,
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
            quotas: SenderQuotas::default(),
        }
    }

    pub fn is_slow(&self) -> bool {
        self.unsent.pending().len() >= SLOW_AT
    }

    /// Whether there is room for a message that the client did not ask for.
    pub fn admits(&mut self, message: &Message) -> bool {
        let backlog = self.unsent.pending().len();
        backlog < FULL_AT[usize::from(message.peer.qp != 0)]
            && self.quotas.admit(&message.peer, message.bytes.len(), backlog)
    }

    pub fn send(&mut self, reply: &Reply) {
        reply.write(self.unsent.back());
        if self.unsent.pending().len() >= DEAD_AT && !std::mem::replace(&mut self.must_close, true) {
            tracing::warn!("disconnecting a client that has stopped reading");
        }
    }

    /// Tells the client why, and closes.
    pub fn disconnect(&mut self, reason: String) {
        tracing::warn!("disconnecting a client: {reason}");
        self.send(&Reply::Refused { reason });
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
            self.quotas.wrote(before - self.unsent.pending().len());
        }
    }
}

#[cfg(test)]
mod tests {
    use mad::Address;

    use super::*;

    fn deliver(client: &mut Connection, mad: &[u8]) {
        client.send(&Reply::Delivery { agent: 0, timed_out: false, peer: Default::default(), mad });
    }

    #[test]
    fn a_flood_from_every_lid_leaves_room_for_traps_and_requests() {
        let mut client = Connection::new(UnixStream::pair().unwrap().0);
        for queue_pair in [Address::qp1, Address::qp0] {
            let mut admitted = 0;
            for lid in 1..0xc000 {
                let message = Message { peer: queue_pair(lid), bytes: vec![0; 256], ..Message::default() };
                if client.admits(&message) {
                    deliver(&mut client, &message.bytes);
                    admitted += 1;
                }
            }
            assert!(admitted > 1000 && !client.is_slow(), "{admitted}");
        }
    }

    #[test]
    fn a_client_that_never_reads_is_closed_at_256_mib() {
        let (mut client, answer) = (Connection::new(UnixStream::pair().unwrap().0), vec![0; 1 << 20]);
        let closed_at = (1..300).find(|_| {
            deliver(&mut client, &answer);
            client.must_close
        });
        assert_eq!(closed_at, Some(256));
    }
}
