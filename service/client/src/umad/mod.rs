//! Ports of the kernel's driver, on any InfiniBand card, through libibumad.

mod listing;
mod requests;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use mad::{
    Address, AgentId, COMMON_HEADER_SIZE, GlobalRoute, Layout, MadPort, Message, Packet, Patience, PortError,
    PortStatus, QP1_QKEY, Registration, Time, class,
};
use rdma_core_sys::umad::{self, Destination, Grh, IsSm, Library};
use sysfs::System;

pub use listing::{Listing, list};
use requests::{Transaction, Transactions};

/// As many as the kernel's send queue holds (Linux core/mad_priv.h `IB_MAD_QP_SEND_SIZE`). Many more can fill ibsim's
/// sockets in both directions, which stops it for good.
const MOST_REQUESTS: usize = 128;

/// With this many requests in flight, we sleep briefly and then read several answers at once. A wake-up costs more than
/// an answer does, and the other requests keep the fabric busy meanwhile.
const COALESCE_FROM: usize = 32;
const COALESCE_TIME: Duration = Duration::from_micros(200);

/// How long closing waits for answers that are on their way.
const LINGER: Duration = Duration::from_millis(100);

/// An open port of the kernel's driver. The kernel splits and joins RMPP messages.
pub struct UmadPort {
    port: umad::Port,
    system: System,
    device: String,
    number: u8,
    is_sm: Option<IsSm>,
    agents: BTreeMap<AgentId, Registration>,
    /// Idle agents, by class, for ibsim's library. It crashes on a MAD of a class that has no agent, and it forgets all
    /// agents of a class when one is unregistered (umad2sim.c `__receiver`, `unregister_agent`).
    spares: BTreeMap<u8, u32>,
    requests: Transactions,
}

impl UmadPort {
    /// Opens a port that [`list`] shows.
    pub fn open(device: &str, number: u8) -> Result<Self, PortError> {
        let library = Library::load().map_err(|error| PortError::Failed(error.to_string()))?;
        let port = library.open(device, number).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::PermissionDenied => "run as root, or get access to the umad device",
                _ => "check that the ib_umad module is loaded (FreeBSD: ibcore) and that the port is InfiniBand",
            };
            PortError::Failed(format!("cannot open {} port {number}: {error}; {remedy}", device.escape_debug()))
        })?;
        Ok(Self {
            port,
            system: System::host(),
            device: device.into(),
            number,
            is_sm: None,
            agents: BTreeMap::new(),
            spares: BTreeMap::new(),
            requests: Transactions::default(),
        })
    }

    fn failed(&self, action: &str, error: &io::Error) -> PortError {
        PortError::Failed(format!("cannot {action} on {} port {}: {error}", self.device.escape_debug(), self.number))
    }

    fn register_with_kernel(&mut self, registration: &Registration) -> io::Result<u32> {
        self.port.register(&umad::Registration {
            class: registration.class,
            class_version: registration.class_version,
            rmpp: registration.rmpp && class::has_rmpp(registration.class),
            methods: registration.methods,
            oui: class::has_oui(registration.class).then_some(registration.oui),
        })
    }

    /// Only ibsim needs a spare, so failing to get one is no error.
    fn renew_spare(&mut self, like: &Registration) {
        if let Some(old) = self.spares.remove(&like.class) {
            let _ = self.port.unregister(old);
        }
        if let Ok(spare) = self.register_with_kernel(&Registration { methods: 0, ..*like }) {
            self.spares.insert(like.class, spare);
        }
    }

    fn transmit(&mut self, agent: AgentId, to: &Address, bytes: &[u8], patience: Patience) -> Result<(), PortError> {
        match self.port.send(agent.0, &destination(to), bytes, milliseconds(patience.timeout), patience.retries) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Err(PortError::Busy),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Err(PortError::Refused(
                "the kernel refused the MAD: its route or address is invalid here, or it repeats one in flight".into(),
            )),
            Err(error) => Err(self.failed("send", &error)),
        }
    }

    /// Once a device is removed, the kernel refuses every MAD as it does a faulty one, and older kernels report nothing
    /// to a reader. Only registering tells the two apart (Linux core/user_mad.c `ib_umad_write`, `ib_umad_reg_agent`).
    fn has_gone(&mut self, class: u8) -> bool {
        let probe = self.register_with_kernel(&Registration::client(class));
        probe
            .and_then(|agent| self.port.unregister(agent))
            .is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    }

    fn receive_coalesced(&mut self, message: &mut Message, wait: Duration) -> Result<Option<bool>, PortError> {
        if self.requests.len() < COALESCE_FROM || wait <= COALESCE_TIME {
            return self.receive_one(message, wait);
        }
        if let ready @ Some(_) = self.receive_one(message, Duration::ZERO)? {
            return Ok(ready);
        }
        std::thread::sleep(COALESCE_TIME);
        self.receive_one(message, wait - COALESCE_TIME)
    }

    /// Waits once. Returns `None` if nothing came, else whether the message is for the caller.
    fn receive_one(&mut self, message: &mut Message, wait: Duration) -> Result<Option<bool>, PortError> {
        let received = match self.port.receive(milliseconds(wait)) {
            Ok(Some(received)) => received,
            Ok(None) => return Ok(None),
            Err(error) => return Err(self.failed("receive", &error)),
        };
        let lost = received.status != 0;
        message.agent = AgentId(received.agent);
        message.peer = address(&received.from);
        message.timed_out = false;
        message.bytes.clear();
        message.bytes.extend_from_slice(received.bytes);

        let packet = message.packet();
        Ok(Some(if lost {
            self.requests
                .take_lost(message.agent, &packet)
                .is_some_and(|request| self.retry_or_report(request, message))
        } else if packet.is_response() {
            // An agent that does its own RMPP gets every segment (Linux core/mad.c `ib_mad_complete_recv`).
            let joins = |agent: &Registration| !agent.rmpp && agent.class == packet.class();
            self.requests.take(message.agent, &packet).is_some()
                || (packet.is_rmpp() && self.agents.get(&message.agent).is_some_and(joins))
        } else {
            self.server(message.agent, &packet).map(|agent| message.agent = agent).is_some()
        }))
    }

    fn retry_or_report(&mut self, mut request: Transaction, message: &mut Message) -> bool {
        if request.was_not_retried(Time::now()) {
            request.patience.retries -= 1;
            if self.transmit(request.agent, &request.to, request.packet.as_bytes(), request.patience).is_ok() {
                self.requests.insert(Transaction { sent: Time::now(), ..request });
                return false;
            }
        }
        report_timeout(&request, message);
        true
    }

    /// The agent that serves a request. The kernel chooses rightly, but ibsim goes by the class and ignores the method.
    fn server(&self, chosen: AgentId, packet: &Packet) -> Option<AgentId> {
        let serves = |agent: &Registration| agent.class == packet.class() && agent.methods >> packet.method() & 1 != 0;
        let ours = || self.agents.iter().find(|(_, agent)| serves(agent)).map(|(&id, _)| id);
        self.agents.get(&chosen).is_some_and(serves).then_some(chosen).or_else(ours)
    }
}

impl MadPort for UmadPort {
    fn register(&mut self, registration: &Registration) -> Result<AgentId, PortError> {
        let class = registration.class;
        let id = self.register_with_kernel(registration).map_err(|error| {
            PortError::Refused(format!(
                "the kernel refused an agent for class {class:#04x}: {error}; \
                 another program, such as a subnet manager, may be serving it on this port"
            ))
        })?;
        self.agents.insert(AgentId(id), *registration);
        if class::is_subnet_management(class) {
            let twin = class::SUBNET_LID ^ class::SUBNET_DIRECTED ^ class;
            if !self.spares.contains_key(&twin) && self.agents.values().all(|agent| agent.class != twin) {
                self.renew_spare(&Registration::client(twin));
            }
        }
        Ok(AgentId(id))
    }

    fn unregister(&mut self, agent: AgentId) -> Result<(), PortError> {
        let registration = self.agents.remove(&agent).ok_or_else(|| unknown(agent))?;
        self.requests.forget(agent);
        self.port.unregister(agent.0).map_err(|error| self.failed("end an agent", &error))?;
        self.renew_spare(&registration);
        Ok(())
    }

    fn send(&mut self, agent: AgentId, to: &Address, mad: &[u8], patience: Patience) -> Result<(), PortError> {
        let rmpp = self.agents.get(&agent).ok_or_else(|| unknown(agent))?.rmpp;
        mad::check_length(mad, rmpp)?;
        let packet = Packet::from_bytes(mad);
        let bytes = if rmpp && packet.is_rmpp() { mad } else { packet.as_bytes() };
        if patience.timeout.is_zero() {
            return self.transmit(agent, to, bytes, patience);
        }
        let request = Transaction { agent, to: *to, packet, patience, sent: Time::now() };
        if self.requests.contains(&request) {
            return Err(PortError::Refused("a request with that transaction id is in flight".into()));
        }
        if self.requests.len() >= MOST_REQUESTS {
            return Err(PortError::Busy);
        }
        match self.transmit(agent, to, bytes, patience) {
            Err(PortError::Refused(_)) if self.has_gone(packet.class()) => {
                Err(self.failed("send", &io::Error::other("the device has been removed")))
            }
            sent => sent.map(|()| self.requests.insert(request)),
        }
    }

    fn flush(&mut self) -> Result<(), PortError> {
        Ok(())
    }

    fn receive(&mut self, message: &mut Message, deadline: Time) -> Result<bool, PortError> {
        // Bounds the late answers dropped after the deadline, which could otherwise come for ever.
        let mut overtime = 0;
        while overtime < 2 * MOST_REQUESTS {
            let wait = deadline.min(self.requests.next_deadline()) - Time::now();
            let outcome = self.receive_coalesced(message, wait)?;
            let now = Time::now();
            match outcome {
                Some(true) => return Ok(true),
                Some(false) => overtime += usize::from(now >= deadline),
                // Only now, so that an answer which waited in the queue is not called late.
                None => {
                    if let Some(request) = self.requests.take_expired(now) {
                        report_timeout(&request, message);
                        return Ok(true);
                    }
                    if now >= deadline {
                        break;
                    }
                }
            }
        }
        Ok(false)
    }

    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        if !is_sm {
            self.is_sm = None;
        } else if self.is_sm.is_none() {
            self.is_sm = Some(self.port.claim_sm().map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => {
                    PortError::Refused("another subnet manager runs on this port; stop it first".into())
                }
                _ => self.failed("set IsSM", &error),
            })?);
        }
        Ok(())
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        let port = self.system.device_port(&self.device, self.number);
        if port.state.is_none() {
            return Err(self.failed("read the state", &io::ErrorKind::NotFound.into()));
        }
        Ok(listing::port_status(port))
    }
}

impl Drop for UmadPort {
    /// Lets the traffic end first, since ibsim's library crashes on a MAD for a closed port.
    fn drop(&mut self) {
        self.is_sm = None;
        let (mut message, deadline) = (Message::default(), Time::now() + LINGER);
        while self.requests.len() > 0 && Time::now() < deadline && self.receive(&mut message, deadline).is_ok() {}
    }
}

fn unknown(agent: AgentId) -> PortError {
    PortError::Refused(format!("agent {} is not registered", agent.0))
}

fn report_timeout(request: &Transaction, message: &mut Message) {
    message.agent = request.agent;
    message.peer = request.to;
    message.timed_out = true;
    message.bytes.clear();
    message.bytes.extend_from_slice(&request.packet.as_bytes()[..COMMON_HEADER_SIZE]);
}

/// Rounds up, so that a short wait is not taken for none.
fn milliseconds(span: Duration) -> u32 {
    span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u32::MAX)
}

fn destination(to: &Address) -> Destination {
    let Address { lid, qp, qkey, sl, path_bits, pkey_index, global } = *to;
    let grh = global.map(|GlobalRoute { gid, gid_index, hop_limit, traffic_class, flow_label }| Grh {
        gid: gid.to_be_bytes(),
        gid_index,
        hop_limit,
        traffic_class,
        flow_label,
    });
    Destination { lid, qp, qkey, sl, path_bits, pkey_index, grh }
}

fn address(from: &Destination) -> Address {
    let Destination { lid, qp, sl, path_bits, pkey_index, grh, .. } = *from;
    let global = grh.map(|Grh { gid, gid_index, hop_limit, traffic_class, flow_label }| GlobalRoute {
        gid: u128::from_be_bytes(gid),
        gid_index,
        hop_limit,
        traffic_class,
        flow_label,
    });
    // The kernel does not report the Q_Key (Linux core/user_mad.c `recv_handler`).
    Address { lid, qp, qkey: if qp == 0 { 0 } else { QP1_QKEY }, sl, path_bits, pkey_index, global }
}
