//! The CM's messages from other hosts: finding the listener of a request, and the connection of any other.

use mad::sa::{Gid, PathRecord};
use mad::{Attribute, Layout, Packet, Time, lid};

use crate::connection::{Connection, Ends, State};
use crate::ids::Stage;
use crate::route::{address_of, pkey_index};
use crate::wire::{Drep, Dreq, IpHeader, Rej, Rep, Req, Rtu, SidrRep, SidrReq, about, packet, reason, sidr};
use crate::{Address, Attachment, ConnParam, Event, EventKind, Host, Output, Param, Service, UdParam, space};

/// Linux's `max_backlog`. Further requests are dropped, and their senders try again.
const MOST_UNANSWERED: usize = 1024;
/// With those whose programs have gone.
const MOST_CONNECTIONS: usize = 1 << 18;

/// What a listener needs to know of a request.
struct Request<'a> {
    at: Attachment,
    service_id: u64,
    service: Service,
    private_data: &'a [u8],
    /// The sender's GID, if the request tells it.
    dgid: Gid,
}

impl Host {
    /// Takes a MAD of the CM's class.
    pub fn receive(&mut self, now: Time, port: u64, from: &mad::Address, message: &Packet) {
        let to = mad::Address { qp: 1, qkey: mad::QP1_QKEY, ..*from };
        let refusal = match message.attribute() {
            Req::ID => self.take_request(now, port, to, message).map(|why| {
                packet(
                    &Rej::default()
                        .with_remote_id(message.payload::<Req>().local_id())
                        .with_message(about::REQ)
                        .with_reason(why),
                    message.tid(),
                )
            }),
            SidrReq::ID => self.take_lookup(now, port, to, message),
            _ => self.take_other(now, port, from, message),
        };
        self.out.extend(refusal.map(|packet| Output::Send { port, to, packet: packet.into() }));
    }

    /// Returns the answer that needs no connection, if there is one.
    fn take_other(&mut self, now: Time, port: u64, from: &mad::Address, message: &Packet) -> Option<Packet> {
        let (ids, reject): (Rtu, Rej) = (message.payload(), message.payload());
        let number = match message.attribute() {
            SidrRep::ID => ids.local_id(),
            // Its sender may never have heard our number.
            Rej::ID if reject.reason() == reason::TIMEOUT && ids.remote_id() == 0 => {
                *self.by_peer.get(&(reject.info(), ids.local_id()))?
            }
            _ => ids.remote_id(),
        };
        // No other host may end a connection. The peer's port may have several LIDs, of which the low seven bits differ.
        let is_peers =
            |connection: &Connection| connection.ends.port == port && connection.ends.to.lid >> 7 == from.lid >> 7;
        let Some(connection) = self.connections.get(&number).filter(|connection| is_peers(connection)) else {
            let reply = Drep::default().with_local_id(ids.remote_id()).with_remote_id(ids.local_id());
            return (message.attribute() == Dreq::ID).then(|| packet(&reply, message.tid()));
        };
        // A late copy of a reply says nothing of what its queue pair is connected to now (`cm_rep_handler`).
        let (reply, is_awaited) = (message.payload::<Rep>(), connection.state == State::ReqSent);
        let peers_qp = (reply.ca_guid(), connection.qpn_in(&reply));
        if message.attribute() == Rep::ID && is_awaited && self.end_stale(now, peers_qp) {
            let reject = Rej::default().with_local_id(number).with_remote_id(reply.local_id()).with_message(about::REP);
            return Some(packet(&reject.with_reason(reason::STALE_CONNECTION), message.tid()));
        }
        self.with_connection(now, number, |connection, effects| connection.receive(effects, message));
        None
    }

    /// A peer that offers a queue pair which it has connected before has forgotten that connection.
    fn end_stale(&mut self, now: Time, peers_qp: (u64, u32)) -> bool {
        let stale = self.by_peers_qp.get(&peers_qp).copied().filter(|_| peers_qp.1 != 0);
        stale.and_then(|stale| self.with_connection(now, stale, Connection::disconnect)).is_some()
    }

    /// Returns the reason to reject it, if there is one.
    fn take_request(&mut self, now: Time, guid: u64, to: mad::Address, message: &Packet) -> Option<u16> {
        let request: Req = message.payload();
        if let Some(&known) = self.by_peer.get(&(request.ca_guid(), request.local_id())) {
            self.with_connection(now, known, Connection::repeat);
            return None;
        }
        if self.end_stale(now, (request.ca_guid(), request.qpn())) {
            return Some(reason::STALE_CONNECTION);
        }
        let service = match (request.transport(), request.extended_transport()) {
            (0, _) => Service::Rc,
            (1, _) => Service::Uc,
            (3, 1) => Service::XrcTarget,
            _ => return Some(reason::INVALID_TRANSPORT),
        };
        let port = self.ports.get(&guid)?.clone();
        let path = request.reverse_path(&port.status, &to);
        let Some(pkey_index) = pkey_index(&port.status, path.p_key())
            .filter(|_| path.sgid() == port.gid() && lid::is_unicast(path.dlid()))
        else {
            return Some(reason::INVALID_GID);
        };
        if !(1..=5).contains(&path.mtu()) {
            return Some(reason::INVALID_MTU);
        }
        let (at, private_data) = (Attachment { port: guid, p_key: path.p_key() }, &request.private_data());
        let made = self.make_id(
            &Request { at, service_id: request.service_id(), service, private_data, dgid: path.dgid() },
            Some(path),
        );
        let (id, data) = match made {
            Ok(made) => made?,
            Err(()) => return Some(reason::INVALID_SERVICE_ID),
        };
        let (to, address, psn) =
            (mad::Address { pkey_index, ..to }, address_of(&port.status, &path), self.ids[&id].psn);
        let ends = Ends { id, service, port: guid, node_guid: port.node_guid, to, address, psn };
        let (connection, param) = Connection::requested(ends, &request, message.tid());
        self.announce(connection, Param::Conn(ConnParam { private_data: data.into(), ..param }));
        None
    }

    fn take_lookup(&mut self, now: Time, port: u64, to: mad::Address, message: &Packet) -> Option<Packet> {
        let request: SidrReq = message.payload();
        if let Some(&known) = self.by_peer.get(&(to.lid.into(), request.request_id())) {
            self.with_connection(now, known, Connection::repeat);
            return None;
        }
        let (at, service, private_data) =
            (Attachment { port, p_key: request.p_key() }, Service::Ud, &request.private_data());
        let dgid = Gid(to.global.map_or(0, |route| route.gid));
        let Ok(made) =
            self.make_id(&Request { at, service_id: request.service_id(), service, private_data, dgid }, None)
        else {
            let reply = SidrRep::default().with_request_id(request.request_id()).with_service_id(request.service_id());
            return Some(packet(&reply.with_status(sidr::UNSUPPORTED), message.tid()));
        };
        let (id, data) = made?;
        let ends = Ends { id, service, port, node_guid: 0, to, address: Default::default(), psn: 0 };
        let param = UdParam { private_data: data.into(), ..UdParam::default() };
        self.announce(Connection::looked_up(ends, &request, message.tid()), Param::Ud(param));
        None
    }

    /// The new id and the program's part of the private data. An error if nobody listens, and `None` without room.
    fn make_id<'a>(&mut self, request: &Request<'a>, path: Option<PathRecord>) -> Result<Option<(u32, &'a [u8])>, ()> {
        let &Request { at, service_id, service, private_data, dgid } = request;
        let (key, own_gid) = (
            (u16::try_from(service_id >> 16).or(Err(()))?, service_id as u16),
            self.ports.get(&at.port).ok_or(())?.gid(),
        );
        let by_ip = IpHeader::from_bytes(private_data).addresses(key.1);
        let by_gid = [dgid, own_gid].map(|gid| Address::Ib { gid: gid.0, p_key: at.p_key, service_id });
        let takes = |number: &u32| {
            let listener = self.ids.get(number).filter(|id| id.stage == Stage::Listening)?;
            let own = listener.source?;
            let [peer, wanted] = if own.family() == 0 { by_gid } else { by_ip? };
            let is_there =
                listener.attachment.is_none_or(|own| own.port == at.port && (own.p_key ^ at.p_key) & 0x7fff == 0);
            let is_meant = listener.hears(wanted.family()) && (own.is_any() || own.bits() == wanted.bits());
            let is_kind = listener.service == service
                || listener.space == space::IB && (listener.service == Service::Ud) == (service == Service::Ud);
            (is_there && is_meant && is_kind).then_some((*number, peer, wanted))
        };
        let (listener, peer, own) = self.bound.get(&key).into_iter().flatten().find_map(takes).ok_or(())?;
        let (client, space, unanswered) =
            (self.ids[&listener].client, self.ids[&listener].space, self.ids[&listener].unanswered);
        let has_room = unanswered < MOST_UNANSWERED && self.connections.len() < MOST_CONNECTIONS;
        let Some(Ok(number)) = has_room.then(|| self.create(client, space, service)) else { return Ok(None) };
        self.ids.entry(listener).and_modify(|id| id.unanswered += 1);
        self.ids.entry(number).and_modify(|id| {
            (id.stage, id.source, id.destination, id.attachment) = (Stage::Connecting, Some(own), Some(peer), Some(at));
            (id.dgid, id.path, id.listener) = (dgid, path, Some(listener));
        });
        Ok(Some((number, &private_data[if own.family() == 0 { 0 } else { IpHeader::SIZE }..])))
    }

    fn announce(&mut self, connection: Connection, param: Param) {
        let id = connection.ends.id;
        self.keep(connection);
        self.tell(Event { param, subject: self.ids[&id].listener, ..Event::new(id, EventKind::ConnectRequest, 0) });
    }

    /// A request no longer counts against its listener.
    pub(crate) fn settle_request(&mut self, number: u32) {
        if let Some(listener) = self.ids.get_mut(&number).and_then(|id| id.listener.take()) {
            self.ids.entry(listener).and_modify(|id| id.unanswered -= 1);
        }
    }
}
