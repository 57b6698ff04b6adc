//! What the service does for each request.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use mad::{DeviceStatus, Layout, MadPort, Packet, Patience, PortError, Registration, Wire};
use protocol::{Choice, Peer, Reply, Request};

use super::connection::{Connection, Session};
use super::{Backend, ServedPort, Server, ServerEvent, Ticket};
use client::convert::{from_peer, to_device, to_port};
use hw::config::ConfigSpace;

type Answer = Result<Option<Reply<'static>>, PortError>;

impl<B: Backend> Server<B> {
    /// Serves the whole requests that `client` has sent. Returns whether there were any.
    pub(super) fn serve(&mut self, id: usize, client: &mut Connection) -> bool {
        let mut unread = std::mem::take(&mut client.unread);
        let mut served = false;
        while !client.must_close && !client.awaits_reload && !self.is_backed_up(client) {
            let body = match protocol::first_frame(unread.pending()) {
                Ok(Some(body)) => body,
                Ok(None) => {
                    client.must_close = client.has_hung_up && !client.may_read;
                    break;
                }
                Err(protocol::TooLong) => {
                    client.disconnect(format!("a frame may have {} bytes at most", protocol::LONGEST_FRAME));
                    break;
                }
            };
            match self.answer(id, client, Request::read(body)) {
                // The request stays where it is until the port has room.
                Err(PortError::Busy) => {
                    client.must_close = client.has_hung_up;
                    break;
                }
                Err(error) => client.send(&Reply::Refused { reason: error.to_string() }),
                Ok(reply) => reply.iter().for_each(|reply| client.send(reply)),
            }
            unread.consume(4 + body.len());
            served = true;
        }
        client.unread = unread;
        served
    }

    fn is_backed_up(&self, client: &Connection) -> bool {
        let partner = client.partner.and_then(|partner| self.connections.get(&partner));
        client.is_slow() || partner.is_some_and(Connection::is_slow)
    }

    fn answer(&mut self, id: usize, client: &mut Connection, request: Option<Request>) -> Answer {
        if client.host.is_none() {
            match request {
                Some(Request::Hello { version: 1.., host }) => client.host = Some(host),
                _ => client.disconnect(format!("expected a hello of protocol version {} or later", protocol::VERSION)),
            }
            return Ok(None);
        }
        let host = client.host.as_deref().unwrap_or_default();
        Ok(Some(match request {
            None | Some(Request::Hello { .. }) => {
                return refuse("this service does not know that request");
            }
            Some(Request::Devices) => {
                let devices = self.backend.devices(host)?.into_iter().map(to_device).collect();
                Reply::Devices { devices, kernel_too: self.backend.leaves_cards_to_the_kernel() }
            }
            Some(Request::Find { choice }) => {
                let (device, port) = self.find(host, &choice)?;
                Reply::Port { device: to_device(device), port, session: 0 }
            }
            Some(Request::Open { choice }) => return self.open(id, client, &choice),
            Some(Request::Listen { session }) => {
                let is_it = |other: &Connection| other.session.as_ref().is_some_and(|open| open.id == session);
                let owner = self.connections.iter_mut().find(|(_, other)| is_it(other) && other.partner.is_none());
                let Some((&owner_id, owner)) = owner.filter(|_| client.partner.is_none() && client.session.is_none())
                else {
                    return refuse("there is no such session to listen to");
                };
                (owner.partner, client.partner) = (Some(id), Some(owner_id));
                Reply::Done
            }
            Some(Request::Register { class, class_version, methods, oui, rmpp }) => {
                if mad::class::is_subnet_management(class) {
                    self.need_qp0(client)?;
                }
                let (session, port) = self.port_of(client)?;
                let Some(slot) = session.agents.iter().position(Option::is_none) else {
                    return refuse("a connection may have 32 agents; unregister one");
                };
                let agent = port.mux.register(&Registration { class, class_version, methods, oui, rmpp })?;
                session.agents[slot] = Some(agent);
                port.owners.insert(agent, (id, slot as u8));
                Reply::Agent { agent: slot as u8 }
            }
            Some(Request::Unregister { agent }) => {
                let (session, port) = self.port_of(client)?;
                let Some(agent) = session.agents.get_mut(usize::from(agent)).and_then(Option::take) else {
                    return refuse("that agent is not registered");
                };
                port.release(agent);
                Reply::Done
            }
            Some(Request::Send { agent, to, timeout_us, retries, mad }) => {
                let patience = Patience { timeout: Duration::from_micros(timeout_us), retries };
                return self.send(client, agent, to, mad, patience);
            }
            Some(Request::SetIsSm { is_sm }) => {
                if is_sm {
                    self.need_qp0(client)?;
                }
                let (_, port) = self.port_of(client)?;
                match port.manager {
                    Some(other) if other != id && is_sm => {
                        return refuse("a subnet manager already runs on this port; stop it, or use another port");
                    }
                    Some(other) if other != id => {}
                    _ => port.set_manager(is_sm.then_some(id)),
                }
                Reply::Done
            }
            Some(Request::Status) => Reply::Status { port: to_port(self.port_of(client)?.1.mux.status()?) },
            Some(Request::Cards) => Reply::Cards { cards: self.backend.cards() },
            Some(Request::Reload) if !self.backend.has_config() => {
                return refuse("this service has no config");
            }
            Some(Request::Reload) => {
                client.awaits_reload = true;
                self.events.push(ServerEvent::Reload(Ticket(id)));
                return Ok(None);
            }
            Some(Request::Capture) => {
                client.capture = Some(0);
                Reply::Done
            }
            Some(Request::ReadModel { offset }) => Reply::Word { word: self.in_model(|space| space.config32(offset))? },
            Some(Request::WriteModel { offset, word }) => {
                self.in_model(|space| space.set_config32(offset, word))?;
                Reply::Done
            }
        }))
    }

    /// The kernel refuses at the same moment (Linux core/mad.c `ib_register_mad_agent`).
    fn need_qp0(&mut self, client: &mut Connection) -> Result<(), PortError> {
        let (_, port) = self.port_of(client)?;
        port.mux.wire().without_qp0().map_or(Ok(()), |reason| Err(PortError::Refused(reason.into())))
    }

    fn in_model<T>(&mut self, access: impl FnOnce(&mut dyn ConfigSpace) -> hw::Result<T>) -> Result<T, PortError> {
        let space =
            self.backend.model().ok_or_else(|| PortError::Refused("this service shows no card's flash".into()))?;
        access(space).map_err(|error| PortError::Refused(error.to_string()))
    }

    fn find(&mut self, host: &str, choice: &Choice) -> Result<(DeviceStatus, u8), PortError> {
        let devices = self.backend.devices(host)?;
        let (device, port) = client::choose(&devices, choice.device.as_deref(), choice.port)?;
        Ok((device.clone(), port.number))
    }

    fn open(&mut self, id: usize, client: &mut Connection, choice: &Choice) -> Answer {
        if client.session.is_some() || client.partner.is_some() {
            return refuse("a connection opens one port; connect again for another");
        }
        let host = client.host.as_deref().unwrap_or_default();
        let (device, port) = self.find(host, choice)?;
        let key = self.backend.key(host, &device.name, port)?;
        let served = match self.ports.entry(key) {
            Entry::Occupied(served) => served.into_mut(),
            Entry::Vacant(slot) => slot.insert(ServedPort::new(self.backend.open(key)?)),
        };
        served.users += 1;
        let session = RandomState::new().hash_one(id);
        client.session = Some(Session { id: session, port: key, agents: [None; protocol::AGENTS] });
        Ok(Some(Reply::Port { device: to_device(device), port, session }))
    }

    fn send(&mut self, client: &mut Connection, slot: u8, to: Peer, mad: &[u8], patience: Patience) -> Answer {
        let sent = self.port_of(client).and_then(|(session, port)| {
            let agent = session.agents.get(usize::from(slot)).copied().flatten();
            port.mux.send(agent.unwrap_or_default(), &from_peer(to.clone()), mad, patience)
        });
        match sent {
            Err(PortError::Busy) => return Err(PortError::Busy),
            // A send has no reply to carry the refusal, but a request must end.
            Err(_) if !patience.timeout.is_zero() => {
                let delivery =
                    Reply::Delivery { agent: slot, timed_out: true, peer: to, mad: &Packet::from_bytes(mad).0 };
                client.partner.and_then(|partner| self.connections.get_mut(&partner)).unwrap_or(client).send(&delivery);
            }
            _ => {}
        }
        Ok(None)
    }

    fn port_of<'a>(
        &'a mut self,
        client: &'a mut Connection,
    ) -> Result<(&'a mut Session, &'a mut ServedPort), PortError> {
        let open =
            client.session.as_mut().and_then(|session| self.ports.get_mut(&session.port).map(|port| (session, port)));
        open.ok_or_else(|| PortError::Refused("open a port first".into()))
    }
}

fn refuse(reason: &str) -> Answer {
    Err(PortError::Refused(reason.into()))
}
