//! Reaching a server from other threads: waking it, connecting to it, and answering the requests that it has deferred.

use std::io::{self, ErrorKind};
use std::sync::{Arc, mpsc};

use client::Client;
use mio::Waker;
use mio::net::UnixStream;
use nix::libc::EIO;
use protocol::{Deferred, Descriptors, Refusal, Reply};

/// What another thread hands to the server's.
pub(super) enum Handoff {
    Client(UnixStream),
    Reply { connection: usize, reply: Box<Reply<'static>>, descriptors: Descriptors },
}

/// Reaches the server from other threads.
#[derive(Clone)]
pub struct ServerHandle {
    pub(super) waker: Arc<Waker>,
    pub(super) handoffs: mpsc::Sender<Handoff>,
}

impl ServerHandle {
    /// Ends the current or next sleep.
    pub fn wake(&self) {
        // It fails only when the server is gone.
        let _ = self.waker.wake();
    }

    /// A client in this process. Use it on another thread than the server's.
    pub fn connect(&self, host: &str) -> io::Result<Client> {
        let (ours, theirs) = UnixStream::pair()?;
        self.hand_off(Handoff::Client(theirs))?;
        Client::over(ours.into(), host)
    }

    fn hand_off(&self, handoff: Handoff) -> io::Result<()> {
        self.handoffs.send(handoff).map_err(|_| ErrorKind::NotConnected)?;
        self.wake();
        Ok(())
    }
}

/// A request that is to be carried out on another thread than the server's. Each client has one at most.
pub struct DeferredRequest {
    pub request: Deferred,
    pub descriptors: Descriptors,
    pub reply: PendingReply,
}

/// The reply that a client waits for. Any thread may send it. If it is dropped unsent, the client gets `EIO`.
pub struct PendingReply {
    pub(super) connection: usize,
    /// Until the reply is sent.
    pub(super) server: Option<ServerHandle>,
}

impl PendingReply {
    /// Never blocks. If the client or the server has gone, the descriptors are closed.
    pub fn send(mut self, reply: Reply<'static>, descriptors: Descriptors) {
        self.send_once(reply, descriptors);
    }

    fn send_once(&mut self, reply: Reply<'static>, descriptors: Descriptors) {
        if let Some(server) = self.server.take() {
            let _ = server.hand_off(Handoff::Reply { connection: self.connection, reply: reply.into(), descriptors });
        }
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        if self.server.is_some() {
            let refusal = Refusal::new(EIO, "the service did not carry the request out; see its log");
            self.send_once(Reply::Refused(refusal), Descriptors::new());
        }
    }
}
