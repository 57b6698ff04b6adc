//! The server of the service's socket: one thread that polls ports and shares them among the clients.

mod admission;
mod connection;
mod detachable;
mod quotas;
mod requests;
mod served_port;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mad::{DeviceStatus, Message, PortError, Time, Wire};
use mio::net::UnixStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use protocol::Reply;
use protocol::ServedCard;

use self::admission::ClientLimit;
use self::connection::Connection;
use self::served_port::ServedPort;
use crate::listener::{ListenError, Listener};
use client::Client;
use client::stream::Scratch;
use hw::config::ConfigSpace;

const WAKE: Token = Token(0);
const LISTENER: Token = Token(1);
/// How soon to try again when `accept` fails, as it does without free descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Tells a backend's ports apart. The value is the backend's to choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortKey(pub u64);

/// Where a service's ports come from: cards, or a simulator. `host` is the client's `SIM_HOST`, or empty.
pub trait Backend {
    fn devices(&mut self, host: &str) -> Result<Vec<DeviceStatus>, PortError>;

    /// The key of a port that `devices` listed.
    fn key(&mut self, host: &str, device: &str, port: u8) -> Result<PortKey, PortError>;

    /// Called for a port's first user; the wire is dropped after its last. Not called for an
    /// [attached](Server::attach) port.
    fn open(&mut self, key: PortKey) -> Result<Box<dyn Wire>, PortError>;

    /// How long to go on polling after the last MAD before sleeping.
    fn spin(&self) -> Duration {
        Duration::ZERO
    }

    /// Makes sure that the next MAD wakes the service, through its [`ServerHandle`] or a [watched](Server::watch)
    /// descriptor. Where it cannot, it returns how long the service may sleep. The ports are polled once more after it.
    fn before_sleep(&mut self, _idle: Duration) -> Duration {
        Duration::MAX
    }

    fn cards(&mut self) -> Vec<ServedCard> {
        Vec::new()
    }

    /// The configuration space of a modelled card whose flash clients may reach.
    fn model(&mut self) -> Option<&mut dyn ConfigSpace> {
        None
    }

    /// Whether clients should also look for cards through libibumad.
    fn leaves_cards_to_the_kernel(&self) -> bool {
        false
    }

    /// Whether its owner handles [`ServerEvent::Reload`].
    fn has_config(&self) -> bool {
        false
    }
}

/// What the service's owner must see to.
pub enum ServerEvent {
    /// A client waits for [`Server::reloaded`].
    Reload(Ticket),
    /// The port has dropped its wire, and loses its MADs until another is attached.
    WireFailed(PortKey, PortError),
}

/// A client that waits for an answer.
pub struct Ticket(usize);

/// Reaches the service from other threads.
#[derive(Clone)]
pub struct ServerHandle {
    waker: Arc<Waker>,
    arrivals: mpsc::Sender<UnixStream>,
}

impl ServerHandle {
    /// Ends the current or next sleep.
    pub fn wake(&self) {
        // It fails only when the service is gone.
        let _ = self.waker.wake();
    }

    /// A client in this process. Use it on another thread than the service's.
    pub fn connect(&self, host: &str) -> io::Result<Client> {
        let (ours, theirs) = UnixStream::pair()?;
        self.arrivals.send(theirs).map_err(|_| ErrorKind::NotConnected)?;
        self.wake();
        Client::over(ours.into(), host)
    }
}

/// Its owner calls [`turn`](Self::turn) in a loop. No client can make a turn block.
pub struct Server<B> {
    // Wires are dropped before the backend that made them.
    ports: HashMap<PortKey, ServedPort>,
    backend: B,
    poll: Poll,
    readiness: Events,
    handle: ServerHandle,
    arrivals: mpsc::Receiver<UnixStream>,
    socket: Option<(Listener, ClientLimit)>,
    may_accept: bool,
    connections: HashMap<usize, Connection>,
    last_id: usize,
    events: Vec<ServerEvent>,
    last_busy: Time,
    ids: Vec<usize>,
    scratch: Scratch,
    message: Message,
}

impl<B: Backend> Server<B> {
    pub fn new(backend: B) -> io::Result<Self> {
        let poll = Poll::new()?;
        let (sender, arrivals) = mpsc::channel();
        Ok(Self {
            ports: HashMap::new(),
            backend,
            handle: ServerHandle { waker: Arc::new(Waker::new(poll.registry(), WAKE)?), arrivals: sender },
            poll,
            readiness: Events::with_capacity(256),
            arrivals,
            socket: None,
            may_accept: false,
            connections: HashMap::new(),
            last_id: LISTENER.0,
            events: Vec::new(),
            last_busy: Time::ZERO,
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

    /// Puts the socket under its name, and serves it.
    pub fn listen(&mut self, mut socket: Listener) -> Result<(), ListenError> {
        let registered = self.poll.registry().register(&mut socket.socket, LISTENER, Interest::READABLE);
        registered.map_err(|cause| ListenError::Create { path: socket.path().into(), cause })?;
        let capacity = ClientLimit::new();
        socket.publish()?;
        (self.socket, self.may_accept) = (Some((socket, capacity)), true);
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

    pub fn reloaded(&mut self, ticket: Ticket, result: Result<(), String>) {
        if let Some(client) = self.connections.get_mut(&ticket.0) {
            client.send(&result.map_or_else(|reason| Reply::Refused { reason }, |()| Reply::Done));
            client.awaits_reload = false;
        }
    }

    /// Does what there is to do. If that is nothing, sleeps until there is, for `longest_sleep` at most.
    pub fn turn(&mut self, longest_sleep: Duration) -> io::Result<Vec<ServerEvent>> {
        let now = Time::now();
        let mut sleep = Duration::ZERO;
        if self.work(now) {
            self.last_busy = now;
        } else if now - self.last_busy >= self.backend.spin() && self.events.is_empty() {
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

    fn work(&mut self, now: Time) -> bool {
        self.admit();
        let mut ids = std::mem::take(&mut self.ids);
        ids.clear();
        ids.extend(self.connections.iter().filter(|(_, client)| client.wants_attention()).map(|(id, _)| *id));
        let mut busy = false;
        for &id in &ids {
            let Some(mut client) = self.connections.remove(&id) else { continue };
            busy |= client.read(&mut self.scratch) | self.serve(id, &mut client);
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

    fn admit(&mut self) {
        while let Ok(socket) = self.arrivals.try_recv() {
            self.add(socket);
        }
        while self.may_accept
            && let Some((socket, capacity)) = &self.socket
        {
            match socket.socket.accept() {
                Ok((socket, _)) => match capacity.refusal(self.connections.len()) {
                    None => self.add(socket),
                    // It is closed at once, or a crowd would use up the descriptors that are kept back.
                    Some(reason) => {
                        let mut client = Connection::new(socket);
                        client.disconnect(reason);
                        client.write();
                        // The ports are polled between refusals.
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
            client.disconnect(format!("the service cannot watch another client: {error}"));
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
