//! One program under `ibsim-run`. Its library has no timers, no RMPP and no hop pointers, so a [`Mux`] supplies them.

use std::io::{self, ErrorKind};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::time::Duration;

use fabric::PortId;
use mad::layout::copy_prefix;
use mad::{
    Address, AgentId, COMMON_HEADER_SIZE, Layout, MAD_SIZE, MadPort, Message, Mux, Packet, Patience, PortError,
    Registration, Time, class, method,
};
use nix::poll::PollFlags;
use rustc_hash::FxHashMap;

use crate::SimWire;

/// The status of a request that comes back unanswered: Linux's ETIMEDOUT.
const TIMED_OUT: u32 = 110;
/// Datagrams read from one client before the others get their turn.
const BATCH: usize = 256;
/// The vendor classes of `ibping` and `ibsysstat`, and their OUI (rdma-core libibmad/mad.h).
const OPENIB_CLASSES: [u8; 2] = [0x32, 0x33];
const OPENIB_OUI: u32 = 0x1405;
const SM_CLASSES: [u8; 3] = [class::SUBNET_LID, class::SUBNET_DIRECTED, class::SUBNET_ADMIN];

mad::layout! {
    /// `struct sim_request` of include/ibsim.h, on a little-endian 64-bit host.
    struct Datagram[288] {
        dlid: u16 = 0, 16;
        slid: u16 = 32, 16;
        dest_qp: u32 = 64, 32;
        source_qp: u32 = 96, 32;
        status: u32 = 128, 32;
        length: u64 = 192, 64;
        mad: Packet = 256, 2048;
    }
}

pub(super) struct Client {
    /// What the client calls itself: its process id.
    pub id: u32,
    pub port: PortId,
    pub socket: Arc<UnixDatagram>,
    peer: SocketAddr,
    mux: Mux<SimWire>,
    /// The agents that send, by class and OUI.
    agents: FxHashMap<(u8, u32), AgentId>,
    /// The agents that receive requests, while the client is a subnet manager.
    servers: Vec<AgentId>,
    /// The requests in flight, by agent and the low half of their transaction id.
    requests: FxHashMap<(AgentId, u32), Datagram>,
    /// A datagram that the port had no room for, and one that the client's socket had none for.
    unsent: Option<Datagram>,
    undelivered: Option<Datagram>,
    may_be_ibping: bool,
    has_more: bool,
    message: Message,
}

impl Client {
    pub fn new(id: u32, port: PortId, wire: SimWire, socket: UnixDatagram, peer: SocketAddr) -> Self {
        Self {
            id,
            port,
            socket: Arc::new(socket),
            peer,
            mux: Mux::new(wire),
            agents: FxHashMap::default(),
            servers: Vec::new(),
            requests: FxHashMap::default(),
            unsent: None,
            undelivered: None,
            may_be_ibping: false,
            has_more: false,
            message: Message::default(),
        }
    }

    pub fn is_alive(&self) -> bool {
        self.socket.connect_addr(&self.peer).is_ok()
    }

    pub fn is_sm(&self) -> bool {
        !self.servers.is_empty()
    }

    /// The protocol does not say which classes a client has registered, and any other class crashes it. So a client
    /// gets the classes of a subnet manager, or those of `ibping -S`, and never both.
    pub fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        self.mux.set_is_sm(is_sm)?;
        self.servers.drain(..).try_for_each(|agent| self.mux.unregister(agent))?;
        let (classes, oui) = if self.may_be_ibping { (&OPENIB_CLASSES[..], OPENIB_OUI) } else { (&SM_CLASSES[..], 0) };
        for &class in classes.iter().filter(|_| is_sm) {
            let registration = Registration { methods: u128::MAX, oui, ..Registration::client(class) };
            self.servers.push(self.mux.register(&registration)?);
        }
        Ok(())
    }

    /// For a client with `SIM_SET_ISSM`, which is how the stock `ibping -S` gets its requests. It is taken for that
    /// until it sends an SMP.
    pub fn serve_from_the_start(&mut self) -> Result<(), PortError> {
        self.may_be_ibping = true;
        self.set_is_sm(true)
    }

    pub fn interest(&self) -> PollFlags {
        let mut interest = PollFlags::empty();
        interest.set(PollFlags::POLLIN, self.unsent.is_none());
        interest.set(PollFlags::POLLOUT, self.undelivered.is_some());
        interest
    }

    pub fn deadline(&self) -> Time {
        if self.has_more { Time::ZERO } else { self.mux.deadline() }
    }

    /// Moves what can move in both directions. An error means that the client is gone.
    pub fn work(&mut self) -> io::Result<()> {
        for _ in 0..BATCH {
            let Some(datagram) = self.unsent.take().or_else(|| self.read()) else { break };
            if let Err(PortError::Busy) = self.send(datagram) {
                self.unsent = Some(datagram);
                break;
            }
        }
        self.has_more = self.mux.poll(Time::now()).map_err(io::Error::other)?;
        while let Some(datagram) = self.undelivered.take().or_else(|| self.next_for_client()) {
            match self.socket.send(&datagram.0) {
                Ok(_) => self.has_more |= self.unsent.is_some(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.undelivered = Some(datagram);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn read(&self) -> Option<Datagram> {
        let mut bytes = [0; Datagram::SIZE + 1];
        (self.socket.recv(&mut bytes).ok()? == Datagram::SIZE).then(|| Datagram::from_bytes(&bytes))
    }

    fn send(&mut self, datagram: Datagram) -> Result<(), PortError> {
        let packet = datagram.mad();
        let key = (packet.class(), if class::has_oui(packet.class()) { packet.oui() } else { 0 });
        let agent = match self.agents.get(&key) {
            Some(agent) => *agent,
            None => self.mux.register(&Registration { oui: key.1, ..Registration::client(key.0) })?,
        };
        self.agents.insert(key, agent);
        let is_smp = class::is_subnet_management(key.0);
        if is_smp && std::mem::take(&mut self.may_be_ibping) {
            self.set_is_sm(self.is_sm())?;
        }
        let to = if is_smp {
            Address::qp0(datagram.dlid())
        } else {
            Address { qp: datagram.dest_qp(), ..Address::qp1(datagram.dlid()) }
        };
        // The client's own timeout is not passed on. Firmware answers at once; another program may be busy.
        let patience = match packet.method() {
            _ if packet.is_response() => Patience::NO_RESPONSE,
            method::TRAP | method::SEND => Patience::NO_RESPONSE,
            _ if is_smp || key.0 == class::PERFORMANCE => Patience::default(),
            _ => Patience { timeout: Duration::from_secs(2), retries: 2 },
        };
        let length = datagram.length().clamp(COMMON_HEADER_SIZE as u64, MAD_SIZE as u64) as usize;
        self.mux.send(agent, &to, &packet.0[..length], patience)?;
        if !patience.timeout.is_zero() {
            self.requests.insert((agent, packet.tid() as u32), datagram);
        }
        Ok(())
    }

    fn next_for_client(&mut self) -> Option<Datagram> {
        while self.mux.take(&mut self.message) {
            let message = &self.message;
            let mut packet = Packet::default();
            copy_prefix(&mut packet.0, &message.bytes);
            if !self.servers.contains(&message.agent) {
                let Some(request) = self.requests.remove(&(message.agent, packet.tid() as u32)) else {
                    continue;
                };
                if message.timed_out {
                    return Some(request.with_status(TIMED_OUT));
                }
                packet.set_tid(request.mad().tid());
            }
            let datagram = Datagram::default()
                .with_slid(message.peer.lid)
                .with_source_qp(message.peer.qp)
                .with_dest_qp((!class::is_subnet_management(packet.class())).into())
                .with_length(message.bytes.len().min(MAD_SIZE) as u64);
            return Some(datagram.with_mad(packet));
        }
        None
    }
}
