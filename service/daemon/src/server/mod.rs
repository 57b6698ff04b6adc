//! The server of the service's socket: one thread that polls ports and shares them among the clients.

mod admission;
mod backend;
mod connection;
mod detachable;
mod handle;
mod quotas;
mod requests;
mod served_port;
#[cfg(target_os = "linux")]
mod verbs;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mad::{Message, PortError, Time, Wire};
use mio::net::UnixStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use nix::libc::{EIO, EMFILE};
use protocol::{Descriptors, Refusal, Reply, Scratch};

use self::admission::{ClientLimit, MOST_BUFFERED_DESCRIPTORS};
pub use self::backend::{Backend, PortKey};
use self::connection::Connection;
use self::handle::Handoff;
pub use self::handle::{DeferredRequest, PendingReply, ServerHandle};
use self::served_port::ServedPort;
use crate::listener::{ListenError, Listener};
use crate::network::Networks;

const WAKE: Token = Token(0);
const LISTENER: Token = Token(1);
/// How soon to try again when `accept` fails, as it does without free descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// A pause that ends a spell of work.
const LULL: Duration = Duration::from_millis(10);

/// What the server leaves to its owner.
pub enum ServerEvent {
    Deferred(DeferredRequest),
    /// The port has dropped its wire, and loses its MADs until another is attached.
    WireFailed(PortKey, PortError),
}

/// Its owner calls [`turn`](Self::turn) in a loop. No client can make a turn block.
pub struct Server<B> {
    // Wires are dropped before the backend that made them.
    ports: HashMap<PortKey, ServedPort>,
    backend: B,
    poll: Poll,
    readiness: Events,
    handle: ServerHandle,
    handoffs: mpsc::Receiver<Handoff>,
    socket: Option<(Listener, ClientLimit)>,
    may_accept: bool,
    connections: HashMap<usize, Connection>,
    #[cfg(target_os = "linux")]
    contexts: crate::contexts::Contexts,
    networks: Networks,
    last_id: usize,
    events: Vec<ServerEvent>,
    last_busy: Time,
    /// When the work began that has gone on since, without a lull.
    busy_since: Time,
    ids: Vec<usize>,
    scratch: Scratch,
    message: Message,
}

impl<B: Backend> Server<B> {
    pub fn new(backend: B) -> io::Result<Self> {
        let poll = Poll::new()?;
        let (sender, handoffs) = mpsc::channel();
        let handle = ServerHandle { waker: Arc::new(Waker::new(poll.registry(), WAKE)?), handoffs: sender };
        Ok(Self {
            ports: HashMap::new(),
            backend,
            networks: Networks::new(handle.clone()),
            handle,
            poll,
            readiness: Events::with_capacity(256),
            handoffs,
            socket: None,
            may_accept: false,
            connections: HashMap::new(),
            #[cfg(target_os = "linux")]
            contexts: Default::default(),
            last_id: LISTENER.0,
            events: Vec::new(),
            last_busy: Time::ZERO,
            busy_since: Time::ZERO,
            ids: Vec::new(),
            scratch: Scratch::default(),
            message: Message::default(),
        })
    }

    pub fn backend(&mut self) -> &mut B {
        &mut self.backend
    }

    pub fn handle(&self) -> ServerHandle {
        self.handle.clone()
    }

    pub fn networks(&self) -> Networks {
        self.networks.clone()
    }

    /// Puts the socket under its name, and serves it.
    pub fn listen(&mut self, mut socket: Listener) -> Result<(), ListenError> {
        let registered = self.poll.registry().register(&mut socket.socket, LISTENER, Interest::READABLE);
        registered.map_err(|cause| ListenError::Create { path: socket.path().into(), cause })?;
        let limit = ClientLimit::new();
        socket.publish()?;
        (self.socket, self.may_accept) = (Some((socket, limit)), true);
        Ok(())
    }

    /// Ends a sleep whenever something is written to the descriptor.
    pub fn watch(&mut self, descriptor: BorrowedFd) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&descriptor.as_raw_fd()), WAKE, Interest::READABLE)
    }

    pub(crate) fn unwatch(&mut self, descriptor: BorrowedFd) {
        // It fails only if the descriptor is not watched.
        let _ = self.poll.registry().deregister(&mut SourceFd(&descriptor.as_raw_fd()));
    }

    /// Polls this wire from now on, with or without clients. If the port had another, its agents and IsSM carry over.
    pub fn attach(&mut self, key: PortKey, wire: Box<dyn Wire>) {
        match self.ports.get_mut(&key) {
            Some(port) => port.mux.wire().replace(Some(wire)),
            None => drop(self.ports.insert(key, ServedPort { is_permanent: true, ..ServedPort::new(wire) })),
        }
    }

    /// Drops a port's wire. Its clients stay, and their requests time out.
    pub fn detach(&mut self, key: PortKey) {
        if let Some(port) = self.ports.get_mut(&key) {
            port.mux.wire().replace(None);
        }
    }

    /// Does what there is to do. If that is nothing, sleeps until there is, for `longest_sleep` at most.
    pub fn turn(&mut self, longest_sleep: Duration) -> io::Result<Vec<ServerEvent>> {
        let now = Time::now();
        let mut sleep = Duration::ZERO;
        if self.work(now) {
            if now - self.last_busy >= LULL {
                self.busy_since = now;
            }
            self.last_busy = now;
        } else if now - self.last_busy >= self.spin() && self.events.is_empty() {
            let allowed = self.backend.before_sleep(now - self.last_busy).min(if self.may_accept {
                ACCEPT_RETRY
            } else {
                longest_sleep
            });
            if !self.poll_ports(now) && self.events.is_empty() {
                let next = self.ports.values().map(|port| port.mux.deadline()).min().unwrap_or(Time::NEVER);
                sleep = (next - now).min(allowed).min(longest_sleep);
            }
            self.connections.values_mut().for_each(Connection::write);
        }
        self.wait(sleep)?;
        Ok(std::mem::take(&mut self.events))
    }

    /// How long to poll before sleeping. That is no longer than the work has lasted, since a lone MAD announces no others.
    fn spin(&self) -> Duration {
        self.backend.spin().min(self.last_busy - self.busy_since)
    }

    fn work(&mut self, now: Time) -> bool {
        self.take_handoffs();
        self.accept();
        let mut ids = std::mem::take(&mut self.ids);
        ids.clear();
        ids.extend(self.connections.iter().filter(|(_, client)| client.wants_attention()).map(|(id, _)| *id));
        let mut busy = false;
        for &id in &ids {
            let Some(mut client) = self.connections.remove(&id) else { continue };
            if client.read(&mut self.scratch) | self.serve(id, &mut client) {
                self.limit_descriptors(&mut client);
                busy = true;
            }
            if client.must_close {
                self.close(id, client);
                busy = true;
            } else {
                self.connections.insert(id, client);
            }
        }
        self.ids = ids;
        busy |= self.poll_ports(now);
        for client in self.connections.values_mut() {
            let was_slow = client.is_slow();
            client.write();
            busy |= was_slow && !client.is_slow();
        }
        busy
    }

    fn poll_ports(&mut self, now: Time) -> bool {
        let anybody_captures = self.connections.values().any(|client| client.capture.is_some());
        let mut busy = false;
        self.ports.retain(|key, port| {
            port.forward_captured(anybody_captures, &mut self.connections);
            busy |= port.poll(now, &mut self.message, &mut self.connections);
            port.forward_captured(anybody_captures, &mut self.connections);
            self.events.extend(port.mux.wire().failure.take().map(|error| ServerEvent::WireFailed(*key, error)));
            port.is_needed()
        });
        busy
    }

    fn take_handoffs(&mut self) {
        while let Ok(handoff) = self.handoffs.try_recv() {
            match handoff {
                Handoff::Client(socket) => self.add(socket),
                Handoff::Reply { connection, reply, descriptors } => {
                    self.finish_deferred(connection, &reply, descriptors)
                }
            }
        }
    }

    fn finish_deferred(&mut self, id: usize, reply: &Reply, descriptors: Descriptors) {
        let Some(mut client) = self.connections.remove(&id) else { return };
        client.deferred = None;
        client.unsent.push_with(reply, descriptors);
        client.write();
        self.limit_descriptors(&mut client);
        self.connections.insert(id, client);
    }

    /// Disconnects a client, which must be out of `connections`, if its buffered descriptors bring the total over the limit.
    fn limit_descriptors(&self, client: &mut Connection) {
        let (own, all) =
            (client.buffered_descriptors(), self.connections.values().map(Connection::buffered_descriptors));
        if own > 0 && own + all.sum::<usize>() > MOST_BUFFERED_DESCRIPTORS {
            let reason = format!("clients that stall hold {MOST_BUFFERED_DESCRIPTORS} descriptors already; close some");
            client.disconnect(Refusal::new(EMFILE, reason));
        }
    }

    fn accept(&mut self) {
        while self.may_accept
            && let Some((socket, limit)) = &self.socket
        {
            match socket.socket.accept() {
                Ok((socket, _)) => match limit.refusal(self.connections.len()) {
                    None => self.add(socket),
                    // It is closed at once, or a crowd would use up the descriptors that are kept back.
                    Some(reason) => {
                        let mut client = Connection::new(socket);
                        client.disconnect(Refusal::new(EMFILE, reason));
                        client.write();
                        // The next turn comes at once and goes on accepting, so that a crowd does not delay MADs.
                        self.handle.wake();
                        break;
                    }
                },
                Err(error) => {
                    self.may_accept = error.kind() != ErrorKind::WouldBlock;
                    break;
                }
            }
        }
    }

    fn add(&mut self, socket: UnixStream) {
        self.last_id += 1;
        let mut client = Connection::new(socket);
        let interest = Interest::READABLE | Interest::WRITABLE;
        if let Err(error) = self.poll.registry().register(&mut client.socket, Token(self.last_id), interest) {
            let reason = format!("the service cannot watch another client: {error}");
            client.disconnect(Refusal::new(error.raw_os_error().unwrap_or(EIO), reason));
        }
        self.connections.insert(self.last_id, client);
    }

    /// Releases all that a client held.
    fn close(&mut self, id: usize, mut client: Connection) {
        client.write();
        if let Some(partner) = client.partner.and_then(|partner| self.connections.get_mut(&partner)) {
            // The session's own connection may still hold sends to serve.
            (partner.partner, partner.has_hung_up, partner.may_read) = (None, true, true);
        }
        let Some(session) = client.session else { return };
        let Some(port) = self.ports.get_mut(&session.port) else { return };
        session.agents.into_iter().flatten().for_each(|agent| port.release(agent));
        if port.manager == Some(id) {
            port.set_manager(None);
        }
        port.users -= 1;
    }

    fn wait(&mut self, sleep: Duration) -> io::Result<()> {
        match self.poll.poll(&mut self.readiness, Some(sleep)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        for event in &self.readiness {
            self.may_accept |= event.token() == LISTENER;
            if let Some(client) = self.connections.get_mut(&event.token().0) {
                client.may_read |= event.is_readable() || event.is_read_closed() || event.is_error();
                client.may_write |= event.is_writable() || event.is_write_closed() || event.is_error();
                client.has_hung_up |= event.is_read_closed();
            }
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
impl<B: Backend> Server<B> {
    fn open_verbs(&mut self, _: &Connection, _: &protocol::Request, _: Descriptors) -> Result<Descriptors, Refusal> {
        let reason = "on this system verbs stay with one process; stop the service, and let the program take the card";
        Err(Refusal::new(nix::libc::EOPNOTSUPP, reason))
    }
}
