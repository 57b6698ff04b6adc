//! One client: its buffers, their limits, and what it holds.

use std::io::ErrorKind;
use std::net::Shutdown;

use mad::{AgentId, Message};
use mio::net::UnixStream;
use nix::libc::EPROTO;
use protocol::{FrameReader, FrameWriter, OtherVersion, Refusal, Reply, Scratch};

use super::backend::PortKey;
use super::quotas::SenderQuotas;

/// With this many bytes unread by a client, its requests wait.
const SLOW_AT: usize = 4 << 20;
/// With this many, unrequested MADs to QP0 and to QP1 are dropped. Both are below `SLOW_AT`, so a flood from other hosts
/// cannot hold up the client's requests. QP0's is higher, so a flood of queries leaves room for traps.
const DROP_AT: [usize; 2] = [7 << 19, 3 << 20];
/// With this many, it is disconnected.
const DISCONNECT_AT: usize = 4 * protocol::LONGEST_FRAME;

pub(super) struct Connection {
    pub socket: UnixStream,
    pub unread: FrameReader,
    pub unsent: FrameWriter,
    /// Whether the socket may be ready. Its events are edge-triggered, so they are remembered here.
    pub may_read: bool,
    pub may_write: bool,
    /// The client will send no more, but what it sent may still be unread.
    pub has_hung_up: bool,
    pub must_close: bool,
    /// While a deferred request is unanswered: how many descriptors came with it. Later requests wait, so that replies
    /// stay in order.
    pub deferred: Option<usize>,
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
            unread: FrameReader::default(),
            unsent: FrameWriter::default(),
            may_read: true,
            may_write: true,
            has_hung_up: false,
            must_close: false,
            deferred: None,
            host: None,
            session: None,
            partner: None,
            capture: None,
            quotas: SenderQuotas::default(),
        }
    }

    /// Whether its requests must wait until it has read more.
    pub fn is_slow(&self) -> bool {
        self.unsent.backlog() >= SLOW_AT || self.unsent.descriptors_held() > 0
    }

    /// Whether there is room for a message that the client did not ask for.
    pub fn admits(&mut self, message: &Message) -> bool {
        let backlog = self.unsent.backlog();
        backlog < DROP_AT[usize::from(message.peer.qp != 0)]
            && self.quotas.admit(&message.peer, message.bytes.len(), backlog)
    }

    pub fn send(&mut self, reply: &Reply) {
        self.unsent.push(reply);
        if self.unsent.backlog() >= DISCONNECT_AT && !std::mem::replace(&mut self.must_close, true) {
            tracing::warn!("disconnecting a client that has stopped reading");
        }
    }

    /// Tells the client why, and closes.
    pub fn disconnect(&mut self, refusal: Refusal) {
        tracing::warn!("disconnecting a client: {refusal}");
        self.send(&Reply::Refused(refusal));
        self.must_close = true;
    }

    pub fn refuse_version(&mut self) {
        tracing::warn!("disconnecting a client of another version of qpzero; if that is newer, restart the service");
        self.unsent.push(&OtherVersion);
        self.must_close = true;
    }

    pub fn buffered_descriptors(&self) -> usize {
        self.unread.descriptors_held() + self.unsent.descriptors_held()
    }

    pub fn wants_attention(&self) -> bool {
        self.may_read || self.must_close || self.has_hung_up || !self.unread.is_empty()
    }

    /// Reads one chunk, unless a whole request is waiting already. Returns whether it read.
    pub fn read(&mut self, scratch: &mut Scratch) -> bool {
        if !self.may_read || self.unread.peek() != Ok(None) {
            return false;
        }
        let read = self.unread.read_from(&self.socket, scratch);
        if let Err(error) = &read {
            self.has_hung_up = true;
            if error.kind() == ErrorKind::InvalidData {
                self.disconnect(Refusal::new(EPROTO, error.to_string()));
            }
        }
        self.may_read = read.unwrap_or(false);
        self.may_read
    }

    pub fn write(&mut self) {
        if self.may_write {
            let before = self.unsent.backlog();
            self.may_write = self.unsent.write_to(&self.socket).unwrap_or_else(|_| {
                // Usually the client has left; if not, it sees the end of the stream. What it sent is still served.
                self.unsent = FrameWriter::default();
                let _ = self.socket.shutdown(Shutdown::Write);
                true
            });
            self.quotas.wrote(before - self.unsent.backlog());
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
