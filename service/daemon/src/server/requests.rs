//! What the service does for each request.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use hw::config::ConfigSpace;
use mad::{Address, DeviceStatus, Layout, MadPort, Packet, Patience, PortError, Registration, Wire};
use nix::libc::{EAGAIN, EBADF, EBUSY, EINVAL, EIO, EMFILE, ENODEV, ENOMEM, EOPNOTSUPP, EPROTO, EPROTONOSUPPORT};
use protocol::{Deferred, Descriptors, FrameError, Hello, PortChoice, Refusal, Reply, Request, VerbsDevices};

use super::admission::MOST_DEFERRED_DESCRIPTORS;
use super::backend::Backend;
use super::connection::{Connection, Session};
use super::handle::{DeferredRequest, PendingReply};
use super::served_port::ServedPort;
use super::{Server, ServerEvent};

type Answer = Result<Reply<'static>, Refusal>;

impl<B: Backend> Server<B> {
    /// Serves the whole requests that `client` has sent. Returns whether there were any.
    pub(super) fn serve(&mut self, id: usize, client: &mut Connection) -> bool {
        let mut unread = std::mem::take(&mut client.unread);
        let mut served = false;
        while !client.must_close && client.deferred.is_none() && !self.is_backed_up(client) {
            let body = match unread.peek() {
                Ok(Some(body)) => body,
                Ok(None) => {
                    client.must_close = client.has_hung_up && !client.may_read;
                    break;
                }
                Err(error) => {
                    if client.host.is_none() && error != FrameError::TooLong {
                        client.refuse_version();
                    } else {
                        client.disconnect(Refusal::new(EPROTO, error.to_string()));
                    }
                    break;
                }
            };
            let mut with_descriptors = None;
            if client.host.is_none() {
                match Hello::read(body) {
                    Some(hello) => client.host = Some(hello.host.into()),
                    None => client.refuse_version(),
                }
            } else {
                match Request::read(body) {
                    Some(Request::Send { agent, to, timeout_us, retries, mad }) => {
                        let patience = Patience { timeout: Duration::from_micros(timeout_us), retries };
                        if !self.send(client, agent, to, mad, patience) {
                            // The request stays where it is until the port has room.
                            client.must_close = client.has_hung_up;
                            break;
                        }
                    }
                    Some(Request::Deferred(request)) => with_descriptors = Some(Request::Deferred(request)),
                    Some(Request::OpenVerbs(device)) => with_descriptors = Some(Request::OpenVerbs(device)),
                    Some(Request::OpenCm) => with_descriptors = Some(Request::OpenCm),
                    request => {
                        let reply = self.answer(id, client, request).unwrap_or_else(Reply::Refused);
                        client.send(&reply);
                    }
                }
            }
            let descriptors = unread.pop();
            let result = match with_descriptors {
                Some(Request::Deferred(request)) => self.defer(id, client, request, descriptors),
                Some(request) => self.open_verbs(client, &request, descriptors).map(|sockets| {
                    client.unsent.push_with(&Reply::Done, sockets);
                    client.write();
                }),
                None => Ok(()),
            };
            result.unwrap_or_else(|refusal| client.send(&Reply::Refused(refusal)));
            served = true;
        }
        client.unread = unread;
        served
    }

    fn is_backed_up(&self, client: &Connection) -> bool {
        let partner = client.partner.and_then(|partner| self.connections.get(&partner));
        client.is_slow() || partner.is_some_and(Connection::is_slow)
    }

    /// Carries out a request that is answered at once.
    fn answer(&mut self, id: usize, client: &mut Connection, request: Option<Request>) -> Answer {
        let host = client.host.as_deref().unwrap_or_default();
        match request {
            Some(Request::Devices) => {
                let devices = self.backend.devices(host).map_err(refused_with(ENODEV))?;
                Ok(Reply::Devices { devices, kernel_too: self.backend.leaves_cards_to_the_kernel() })
            }
            Some(Request::VerbsDevices) => Ok(Reply::VerbsDevices(VerbsDevices {
                devices: self.backend.verbs_devices(host).map_err(refused_with(ENODEV))?,
                address: self.backend.simulated_host(host).map_err(refused_with(ENODEV))?.map(|host| host.address),
                are_modelled: self.backend.is_modelled(),
                kernel_too: self.backend.leaves_cards_to_the_kernel(),
            })),
            Some(Request::Find(choice)) => {
                self.find(host, &choice).map(|(device, port)| Reply::Port { device, port, session: 0 })
            }
            Some(Request::Open(choice)) => self.open(id, client, &choice),
            Some(Request::Listen { session }) => self.pair_with(id, client, session),
            Some(Request::Register(registration)) => self.register(id, client, &registration),
            Some(Request::Unregister { agent }) => {
                let (session, port) = self.port_of(client)?;
                let agent = session.agents.get_mut(usize::from(agent)).and_then(Option::take);
                // Linux core/user_mad.c `ib_umad_unreg_agent`.
                port.release(agent.ok_or_else(|| Refusal::new(EINVAL, "that agent is not registered"))?);
                Ok(Reply::Done)
            }
            Some(Request::SetIsSm(is_sm)) => self.set_is_sm(id, client, is_sm),
            Some(Request::Status) => self.port_of(client)?.1.mux.status().map(Reply::Status).map_err(refused_with(EIO)),
            Some(Request::Cards) => Ok(Reply::Cards(self.backend.cards())),
            Some(Request::Capture) => {
                client.capture = Some(0);
                Ok(Reply::Done)
            }
            Some(Request::ReadModel { offset }) => self.in_model(|space| space.config32(offset).map(Reply::Word)),
            Some(Request::WriteModel { offset, word }) => {
                self.in_model(|space| space.set_config32(offset, word).map(|()| Reply::Done))
            }
            None | Some(Request::Send { .. } | Request::Deferred(_) | Request::OpenVerbs(_) | Request::OpenCm) => {
                Err(Refusal::new(
                    EPROTO,
                    "this service does not know that request; if qpzero was upgraded, restart the service",
                ))
            }
        }
    }

    fn defer(
        &mut self,
        id: usize,
        client: &mut Connection,
        request: Deferred,
        descriptors: Descriptors,
    ) -> Result<(), Refusal> {
        if request == Deferred::Reload && !self.backend.has_config() {
            return Err(Refusal::new(EOPNOTSUPP, "this service has no config"));
        }
        let others = self.connections.values().filter_map(|other| other.deferred);
        if !descriptors.is_empty() && descriptors.len() + others.sum::<usize>() > MOST_DEFERRED_DESCRIPTORS {
            return Err(Refusal::new(EMFILE, "too many requests with descriptors are waiting; try again"));
        }
        client.deferred = Some(descriptors.len());
        let reply = PendingReply { connection: id, server: Some(self.handle.clone()) };
        self.events.push(ServerEvent::Deferred(DeferredRequest { request, descriptors, reply }));
        Ok(())
    }

    fn find(&mut self, host: &str, choice: &PortChoice) -> Result<(DeviceStatus, u8), Refusal> {
        let devices = self.backend.devices(host).map_err(refused_with(ENODEV))?;
        let (device, port) =
            client::choose(&devices, choice.device.as_deref(), choice.port).map_err(refused_with(ENODEV))?;
        Ok((device.clone(), port.number))
    }

    fn open(&mut self, id: usize, client: &mut Connection, choice: &PortChoice) -> Answer {
        if client.session.is_some() || client.partner.is_some() {
            return Err(Refusal::new(EBUSY, "a connection opens one port; connect again for another"));
        }
        let host = client.host.as_deref().unwrap_or_default();
        let (device, port) = self.find(host, choice)?;
        let key = self.backend.key(host, &device.name, port).map_err(refused_with(ENODEV))?;
        let served = match self.ports.entry(key) {
            Entry::Occupied(served) => served.into_mut(),
            Entry::Vacant(slot) => slot.insert(ServedPort::new(self.backend.open(key).map_err(refused_with(ENODEV))?)),
        };
        served.users += 1;
        let session = RandomState::new().hash_one(id);
        client.session = Some(Session { id: session, port: key, agents: [None; protocol::AGENTS] });
        Ok(Reply::Port { device, port, session })
    }

    /// Makes this connection the one that gets a session's deliveries.
    fn pair_with(&mut self, id: usize, client: &mut Connection, session: u64) -> Answer {
        let is_it = |other: &Connection| other.session.as_ref().is_some_and(|open| open.id == session);
        let owner = self.connections.iter_mut().find(|(_, other)| is_it(other) && other.partner.is_none());
        let Some((&owner_id, owner)) = owner.filter(|_| client.partner.is_none() && client.session.is_none()) else {
            return Err(Refusal::new(EINVAL, "there is no such session to listen to"));
        };
        (owner.partner, client.partner) = (Some(id), Some(owner_id));
        Ok(Reply::Done)
    }

    /// The errno values are those of Linux's core/user_mad.c `ib_umad_reg_agent` and core/mad.c `method_in_use`.
    fn register(&mut self, id: usize, client: &mut Connection, registration: &Registration) -> Answer {
        if mad::class::is_subnet_management(registration.class) {
            self.need_qp0(client)?;
        }
        let (session, port) = self.port_of(client)?;
        let Some(slot) = session.agents.iter().position(Option::is_none) else {
            return Err(Refusal::new(ENOMEM, "a connection may have 32 agents; unregister one"));
        };
        let agent = port.mux.register(registration).map_err(refused_with(EINVAL))?;
        session.agents[slot] = Some(agent);
        port.owners.insert(agent, (id, slot as u8));
        Ok(Reply::Agent(slot as u8))
    }

    fn set_is_sm(&mut self, id: usize, client: &mut Connection, is_sm: bool) -> Answer {
        if is_sm {
            self.need_qp0(client)?;
        }
        let (_, port) = self.port_of(client)?;
        match port.manager {
            // Linux core/user_mad.c `ib_umad_sm_open`, with O_NONBLOCK.
            Some(other) if other != id && is_sm => {
                let reason = "a subnet manager already runs on this port; stop it, or use another port";
                return Err(Refusal::new(EAGAIN, reason));
            }
            Some(other) if other != id => {}
            _ => port.set_manager(is_sm.then_some(id)),
        }
        Ok(Reply::Done)
    }

    /// The kernel also refuses the agent, not its first send (Linux core/mad.c `ib_register_mad_agent`).
    fn need_qp0(&mut self, client: &mut Connection) -> Result<(), Refusal> {
        let (_, port) = self.port_of(client)?;
        port.mux.wire().without_qp0().map_or(Ok(()), |reason| Err(Refusal::new(EPROTONOSUPPORT, reason)))
    }

    fn in_model(&mut self, access: impl FnOnce(&mut dyn ConfigSpace) -> hw::Result<Reply<'static>>) -> Answer {
        let space =
            self.backend.model().ok_or_else(|| Refusal::new(EOPNOTSUPP, "this service shows no card's flash"))?;
        access(space).map_err(|error| Refusal::new(EINVAL, error.to_string()))
    }

    /// Returns `false` if the port has no room for it now.
    fn send(&mut self, client: &mut Connection, slot: u8, to: Address, mad: &[u8], patience: Patience) -> bool {
        let sent = self.port_of(client).map(|(session, port)| {
            let agent = session.agents.get(usize::from(slot)).copied().flatten();
            port.mux.send(agent.unwrap_or_default(), &to, mad, patience)
        });
        match sent {
            Ok(Ok(())) => {}
            Ok(Err(PortError::Busy)) => return false,
            // A send has no reply to carry a refusal. If the client awaits a response, it is told of a timeout.
            _ if !patience.timeout.is_zero() => {
                let delivery =
                    Reply::Delivery { agent: slot, timed_out: true, peer: to, mad: &Packet::from_bytes(mad).0 };
                client.partner.and_then(|partner| self.connections.get_mut(&partner)).unwrap_or(client).send(&delivery);
            }
            _ => {}
        }
        true
    }

    fn port_of<'a>(&'a mut self, client: &'a mut Connection) -> Result<(&'a mut Session, &'a mut ServedPort), Refusal> {
        let open =
            client.session.as_mut().and_then(|session| self.ports.get_mut(&session.port).map(|port| (session, port)));
        open.ok_or_else(|| Refusal::new(EBADF, "open a port first"))
    }
}

/// A port's refusal gets this errno, and its failure `EIO`.
pub(super) fn refused_with(errno: i32) -> impl Fn(PortError) -> Refusal {
    move |error| Refusal::new(if matches!(error, PortError::Failed(_)) { EIO } else { errno }, error.to_string())
}
