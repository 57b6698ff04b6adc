//! A program's ids: binding them, resolving their peers, and connecting them (Linux core/cma.c).

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use control::{QpAttr, QpAttrMask as M, QpState};
use libc::{
    EADDRINUSE, EADDRNOTAVAIL, EINVAL, EISCONN, ENETUNREACH, ENODEV, ENOENT, ENOMEM, EPROTONOSUPPORT, ETIMEDOUT,
};
use mad::sa::{Gid, PathRecord, SaError};
use mad::{Layout, PortState, Time};

use crate::connection::{Connection, Effects, Ends, State};
use crate::route::{address_of, peer_of, pkey_index};
use crate::wire::{IpHeader, Req, SidrReq, padded, reason};
use crate::{
    Address, Answer, Attachment, Call, ConnParam, Event, EventKind, Host, IdOption, Info, Interfaces, Nearby, Output,
    Port, SaUser, Service, space,
};

pub(crate) const MOST_IDS: usize = 1 << 16;
/// Linux's default `ip_local_port_range`.
const EPHEMERAL: RangeInclusive<u16> = 32_768..=60_999;
/// `RDMA_UDP_QKEY`.
pub(crate) const UDP_Q_KEY: u32 = 0x0123_4567;
/// What managers give a broadcast group unless they are told otherwise (RFC 4391, 4.1).
const IPOIB_Q_KEY: u32 = 0x0b1b;
/// How often an address is asked for again.
const NEIGHBOUR_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    New,
    Bound,
    FindingNeighbour(Time),
    HasNeighbour,
    FindingPath,
    HasPath,
    Listening,
    Connecting,
}

pub(crate) struct Id {
    pub client: u64,
    pub space: u16,
    pub service: Service,
    pub stage: Stage,
    pub source: Option<Address>,
    pub destination: Option<Address>,
    pub attachment: Option<Attachment>,
    pub dgid: Gid,
    pub path: Option<PathRecord>,
    pub psn: u32,
    /// Its place in [`Host::bound`].
    pub binding: Option<(u16, u16)>,
    pub reuses_address: bool,
    pub is_own_family_only: Option<bool>,
    pub type_of_service: u8,
    pub ack_timeout: Option<u8>,
    /// Until the program answers the request that made it.
    pub listener: Option<u32>,
    pub unanswered: usize,
    /// Each with its multicast LID, once it is joined.
    pub groups: BTreeMap<u32, Option<u16>>,
    pub is_removed: bool,
}

impl Id {
    /// `cma_set_default_qkey`.
    fn q_key(&self, interfaces: &dyn Interfaces) -> u32 {
        match self.space {
            space::IPOIB => self.attachment.and_then(|at| interfaces.q_key(at)).unwrap_or(IPOIB_Q_KEY),
            _ => UDP_Q_KEY,
        }
    }

    /// An IPv6 id takes IPv4 peers too, unless it says otherwise.
    pub fn hears(&self, family: u8) -> bool {
        self.source
            .is_some_and(|own| own.family() == family || own.family() == 6 && self.is_own_family_only != Some(true))
    }
}

fn require(holds: bool, errno: i32) -> Result<(), i32> {
    if holds { Ok(()) } else { Err(errno) }
}

impl Host {
    pub(crate) fn id(&mut self, number: u32) -> Result<&mut Id, i32> {
        self.ids.get_mut(&number).ok_or(ENOENT)
    }

    pub(crate) fn port_of(&self, number: u32) -> Result<(Attachment, &Port), i32> {
        let at = self.ids.get(&number).and_then(|id| id.attachment).ok_or(EINVAL)?;
        Ok((at, self.ports.get(&at.port).ok_or(ENODEV)?))
    }

    pub(crate) fn create(&mut self, client: u64, space: u16, service: Service) -> Result<u32, i32> {
        let count = self.counts.entry(client).or_default();
        require(*count < MOST_IDS, ENOMEM)?;
        *count += 1;
        let (number, psn) = (self.new_id(), self.random() & 0xff_ffff);
        let (source, destination, attachment, dgid, path, binding, listener, groups) = Default::default();
        let (reuses_address, is_own_family_only, type_of_service, ack_timeout, unanswered, is_removed) =
            Default::default();
        #[rustfmt::skip]
        self.ids.insert(number, Id {
            client, space, service, stage: Stage::New, source, destination, attachment, dgid, path, psn, binding,
            reuses_address, is_own_family_only, type_of_service, ack_timeout, listener, unanswered, groups, is_removed,
        });
        Ok(number)
    }

    pub(crate) fn destroy(&mut self, now: Time, number: u32) {
        self.settle_request(number);
        let Some(id) = self.ids.remove(&number) else { return };
        self.resolving.remove(&number);
        self.counts.entry(id.client).and_modify(|count| *count -= 1);
        if self.counts.get(&id.client) == Some(&0) {
            self.counts.remove(&id.client);
        }
        if let Some((key, mut others)) = id.binding.and_then(|key| self.bound.remove_entry(&key)) {
            others.retain(|other| *other != number);
            self.bound.extend((!others.is_empty()).then_some((key, others)));
        }
        let port = id.attachment.map_or(0, |at| at.port);
        self.out.extend(id.groups.into_keys().map(|group| Output::Leave { port, user: SaUser(number, group) }));
        self.with_connection(now, number, Connection::abandon);
    }

    /// Carries out a client's call on one of its ids. The error is the errno value that Linux gives.
    pub fn call(
        &mut self,
        now: Time,
        interfaces: &mut dyn Interfaces,
        client: u64,
        number: u32,
        call: Call,
    ) -> Result<Answer, i32> {
        if let Call::CreateId { space, service } = call {
            return self.create(client, space, service).map(Answer::Id);
        }
        require(self.id(number)?.client == client, ENOENT)?;
        let mut connected = |act: &dyn Fn(&mut Connection, &mut Effects) -> Result<(), i32>| {
            self.with_connection(now, number, act).ok_or(EINVAL)?
        };
        match call {
            Call::Reject { reason: why, private_data } => {
                require([reason::CONSUMER, reason::VENDOR_OPTION].contains(&why), EINVAL)?;
                connected(&|connection, effects| connection.reject(effects, why, &private_data))
            }
            Call::Disconnect => self.with_connection(now, number, Connection::disconnect).ok_or(EINVAL),
            Call::Notify => connected(&|connection, effects| {
                let errno = if connection.state == State::Established { EISCONN } else { EINVAL };
                require(connection.establish(effects), errno)
            }),
            Call::Accept(mut param) => {
                let q_key = self.id(number)?.q_key(interfaces);
                param.iter_mut().filter(|param| param.q_key == 0).for_each(|param| param.q_key = q_key);
                self.with_connection(now, number, |connection, effects| connection.accept(effects, param.as_ref()))
                    .ok_or(EINVAL)?
            }
            Call::CreateId { .. } | Call::DestroyId => {
                self.destroy(now, number);
                Ok(())
            }
            Call::Bind(address, nearby) => self.bind(number, address, nearby, interfaces),
            Call::ResolveAddr { source, destination, nearby, timeout } => {
                self.resolve(number, source, destination, nearby, interfaces)?;
                self.id(number)?.stage = Stage::FindingNeighbour(now + Duration::from_millis(timeout.into()));
                self.resolving.insert(number);
                self.find_neighbour(now, number, interfaces);
                Ok(())
            }
            Call::ResolveRoute { timeout } => self.find_path(number, Duration::from_millis(timeout.into())),
            Call::SetPath(record) => {
                require(self.id(number)?.stage == Stage::HasNeighbour && record.len() == PathRecord::SIZE, EINVAL)?;
                self.id(number)?.stage = Stage::FindingPath;
                self.take_path(number, Ok(PathRecord::from_bytes(&record)));
                Ok(())
            }
            Call::SetOption(option) => self.set_option(number, option),
            Call::Query => return Ok(Answer::Info(self.info(number)?.into())),
            Call::Listen => self.listen(number, interfaces),
            Call::Connect(param) => self.connect(now, number, &param),
            Call::QpAttr(state) => {
                return self.qp_attr(number, state, interfaces).map(|(attr, mask)| Answer::QpAttr(attr.into(), mask));
            }
            Call::Join { group, address, is_send_only } => self.join(number, group, address, is_send_only),
            Call::Leave { group } => self.leave(number, group),
        }
        .map(|()| Answer::Done)
    }

    fn set_option(&mut self, number: u32, option: IdOption) -> Result<(), i32> {
        let id = self.id(number)?;
        match option {
            IdOption::TypeOfService(value) => id.type_of_service = value,
            IdOption::ReuseAddress(reuses) if id.stage == Stage::New || reuses && id.stage != Stage::Listening => {
                id.reuses_address = reuses
            }
            IdOption::OwnFamilyOnly(only) if matches!(id.stage, Stage::New | Stage::Bound) => {
                id.is_own_family_only = Some(only)
            }
            IdOption::AckTimeout(code) if matches!(id.service, Service::Rc | Service::XrcInitiator) => {
                id.ack_timeout = Some(code)
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    /// Whether an id may have this address beside the others on its port (`cma_check_port`).
    fn is_free(&self, number: u32, key: (u16, u16), address: Address, reuses: bool) -> bool {
        let is_alone = |id: &Id, own: Address| id.is_own_family_only.unwrap_or(own.family() == 4);
        let clashes = |other: &Id| {
            let (Some(theirs), Some(id)) = (other.source, self.ids.get(&number)) else { return false };
            let is_apart = theirs.family() != address.family() && is_alone(id, address) && is_alone(other, theirs);
            let overlaps = address.is_any()
                || theirs.is_any()
                || (theirs.family(), theirs.bits()) == (address.family(), address.bits());
            overlaps && !is_apart && !(reuses && other.reuses_address)
        };
        !self
            .bound
            .get(&key)
            .into_iter()
            .flatten()
            .filter(|other| **other != number)
            .filter_map(|other| self.ids.get(other))
            .any(clashes)
    }

    fn port_with_gid(&self, gid: u128, p_key: u16) -> Option<Attachment> {
        self.ports.values().find(|port| port.gid().0 == gid).map(|port| Attachment { port: port.status.guid, p_key })
    }

    fn bind(&mut self, number: u32, address: Address, nearby: Nearby, interfaces: &dyn Interfaces) -> Result<(), i32> {
        let &mut Id { stage, space: own, reuses_address, .. } = self.id(number)?;
        require(stage == Stage::New, EINVAL)?;
        let attachment = match address {
            _ if address.is_any() => None,
            Address::Ip(ip) => {
                Some(interfaces.local(ip.ip(), nearby.interface).ok_or(if nearby.interface.is_some() {
                    ENODEV
                } else {
                    EADDRNOTAVAIL
                })?)
            }
            Address::Ib { gid, p_key, .. } => Some(self.port_with_gid(gid, p_key).ok_or(ENODEV)?),
        };
        // An id of InfiniBand's own space may name another by its service id (`cma_select_ib_ps`).
        let space = match address.service_id(own) >> 16 {
            0 => own,
            named
                if named == own.into()
                    || own == space::IB && [space::TCP, space::UDP].map(u64::from).contains(&named) =>
            {
                named as u16
            }
            _ => return Err(EPROTONOSUPPORT),
        };
        require([space::IPOIB, space::TCP, space::UDP, space::IB].contains(&space), EPROTONOSUPPORT)?;
        let port = match address.port() {
            0 => {
                let start = self.random() as usize % EPHEMERAL.len();
                let mut candidates = EPHEMERAL.skip(start).chain(EPHEMERAL.take(start));
                candidates.find(|port| !self.bound.contains_key(&(space, *port))).ok_or(EADDRNOTAVAIL)?
            }
            port => require(self.is_free(number, (space, port), address, reuses_address), EADDRINUSE).map(|()| port)?,
        };
        self.bound.entry((space, port)).or_default().push(number);
        let id = self.id(number)?;
        (id.stage, id.source, id.attachment, id.binding) =
            (Stage::Bound, Some(address.with_service(space, port)), attachment, Some((space, port)));
        Ok(())
    }

    fn listen(&mut self, number: u32, interfaces: &dyn Interfaces) -> Result<(), i32> {
        if self.id(number)?.stage == Stage::New {
            self.bind(number, Address::Ip(([0; 4], 0).into()), Nearby::default(), interfaces)?;
        }
        let &mut Id { stage: Stage::Bound, binding: Some(key), source: Some(address), .. } = self.id(number)? else {
            return Err(EINVAL);
        };
        require(self.is_free(number, key, address, false), EADDRINUSE)?;
        let id = self.id(number)?;
        (id.stage, id.reuses_address) = (Stage::Listening, false);
        Ok(())
    }

    /// Gives the id its source address and its port.
    fn resolve(
        &mut self,
        number: u32,
        source: Option<Address>,
        destination: Address,
        nearby: Nearby,
        interfaces: &dyn Interfaces,
    ) -> Result<(), i32> {
        if self.id(number)?.stage == Stage::New {
            self.bind(number, source.unwrap_or(destination.with_bits(0).with_service(0, 0)), nearby, interfaces)?;
        }
        let &mut Id { stage: Stage::Bound, source: Some(mut own), attachment, .. } = self.id(number)? else {
            return Err(EINVAL);
        };
        require(own.family() == destination.family(), EINVAL)?;
        let by_state = |port: &&Port| port.status.state != PortState::Active;
        let first = self.ports.values().min_by_key(by_state).map(|port| Attachment {
            port: port.status.guid,
            p_key: port.status.pkeys.first().copied().unwrap_or(0xffff),
        });
        let gid_at = |at: Option<Attachment>| at.and_then(|at| self.ports.get(&at.port)).map(Port::gid);
        let (attachment, dgid) = match destination {
            _ if destination.is_any() => {
                own = if own.is_any() { own.loopback() } else { own };
                (attachment.or(first), gid_at(attachment.or(first)))
            }
            Address::Ib { gid, p_key, .. } => {
                let at = attachment.or(self.port_with_gid(gid, p_key)).or(first.map(|at| Attachment { p_key, ..at }));
                own = own.with_bits(gid_at(at).unwrap_or_default().0);
                (at, Some(Gid(gid)))
            }
            Address::Ip(peer) => {
                let mut at = attachment;
                if at.is_none() {
                    let ip = interfaces
                        .source()
                        .or(nearby.source)
                        .filter(|ip| ip.is_ipv4() == peer.is_ipv4())
                        .ok_or(ENETUNREACH)?;
                    (own, at) = (Address::Ip((ip, own.port()).into()), interfaces.local(ip, nearby.interface));
                }
                let group = at.filter(|_| peer.ip().is_multicast()).map(|at| Gid::of_ip_group(peer.ip(), at.p_key));
                (at, group.or_else(|| gid_at(interfaces.local(peer.ip(), nearby.destination))))
            }
        };
        let id = self.id(number)?;
        (id.source, id.destination, id.attachment, id.dgid) =
            (Some(own), Some(destination), attachment, dgid.unwrap_or_default());
        Ok(())
    }

    /// Returns when to look again.
    pub(crate) fn find_neighbour(&mut self, now: Time, number: u32, interfaces: &mut dyn Interfaces) -> Time {
        let Some(id) = self.ids.get_mut(&number) else { return Time::NEVER };
        let Stage::FindingNeighbour(deadline) = id.stage else { return Time::NEVER };
        let found = match (id.attachment, id.source, id.destination) {
            (Some(_), ..) if !id.dgid.is_zero() => Ok(Some(id.dgid)),
            (Some(at), Some(Address::Ip(own)), Some(Address::Ip(peer))) => {
                interfaces.neighbour(now, at, own.ip(), peer.ip())
            }
            _ => Err(ENODEV),
        };
        let event = match found.transpose() {
            None if now < deadline => return deadline.min(now + NEIGHBOUR_INTERVAL),
            Some(Ok(gid)) => {
                (id.stage, id.dgid) = (Stage::HasNeighbour, gid);
                Event::new(number, EventKind::AddrResolved, 0)
            }
            failed => {
                id.stage = Stage::Bound;
                Event::new(number, EventKind::AddrError, -failed.and_then(Result::err).unwrap_or(ETIMEDOUT))
            }
        };
        self.resolving.remove(&number);
        self.tell(event);
        Time::NEVER
    }

    fn find_path(&mut self, number: u32, patience: Duration) -> Result<(), i32> {
        let (at, id) = (self.port_of(number)?.0, self.id(number)?);
        let destination =
            id.destination.filter(|_| id.stage == Stage::HasNeighbour && !patience.is_zero()).ok_or(EINVAL)?;
        id.stage = Stage::FindingPath;
        let record = PathRecord::default()
            .with_dgid(id.dgid)
            .with_p_key(at.p_key)
            .with_service_id(destination.service_id(id.space));
        let (record, class) = match destination.family() {
            4 => (record.with_qos_class(id.type_of_service.into()), PathRecord::QOS_CLASS),
            _ => (record, PathRecord::TRAFFIC_CLASS),
        };
        // A lost query is asked again a few times, however short the program's patience.
        let (mask, patience) = (PathRecord::SERVICE_ID | class, patience.max(Duration::from_secs(5)));
        self.out.push(Output::QueryPath { port: at.port, user: SaUser(number, 0), record, mask, patience });
        Ok(())
    }

    pub(crate) fn take_path(&mut self, number: u32, path: Result<PathRecord, SaError>) {
        let Some(id) = self.ids.get_mut(&number).filter(|id| id.stage == Stage::FindingPath) else { return };
        (id.stage, id.path) = (if path.is_ok() { Stage::HasPath } else { Stage::HasNeighbour }, path.ok());
        self.tell(match path {
            Ok(_) => Event::new(number, EventKind::RouteResolved, 0),
            Err(error) => Event::new(number, EventKind::RouteError, -errno_of(error)),
        });
    }

    fn connect(&mut self, now: Time, number: u32, param: &ConnParam) -> Result<(), i32> {
        let (at, port) = self.port_of(number)?;
        let Id {
            stage: Stage::HasPath,
            source: Some(source),
            destination: Some(destination),
            path: Some(path),
            service,
            space,
            psn,
            ..
        } = self.ids[&number]
        else {
            return Err(EINVAL);
        };
        let (to, address) = (peer_of(&port.status, &path).ok_or(ENOENT)?, address_of(&port.status, &path));
        let ends = Ends { id: number, service, port: at.port, node_guid: port.node_guid, to, address, psn };
        let header = IpHeader::between(source, destination);
        let data = [if source.family() == 0 { &[][..] } else { &header.0 }, &param.private_data].concat();
        let (effects, service_id) =
            (&mut Effects { now, out: &mut self.out, events: Vec::new() }, destination.service_id(space));
        let connection = if service == Service::Ud {
            let request = SidrReq::default().with_service_id(service_id).with_p_key(path.p_key());
            Connection::look_up(ends, effects, request.with_private_data(padded(&data).ok_or(EINVAL)?))
        } else {
            require(service != Service::XrcTarget, EINVAL)?;
            let request = Req::default().with_service_id(service_id).with_path(&path);
            let request = request.with_private_data(padded(&data).ok_or(EINVAL)?);
            Connection::connect(ends, effects, request, path.packet_life(), param)
        };
        self.id(number)?.stage = Stage::Connecting;
        self.keep(connection);
        Ok(())
    }

    fn qp_attr(&self, number: u32, state: QpState, interfaces: &dyn Interfaces) -> Result<(QpAttr, M), i32> {
        let ((at, port), id) = (self.port_of(number)?, &self.ids[&number]);
        if let Some(connection) = self.connections.get(&number).filter(|_| id.service != Service::Ud) {
            return connection
                .qp_attr(state)
                .map(|(attr, mask)| (QpAttr { timeout: id.ack_timeout.unwrap_or(attr.timeout), ..attr }, mask));
        }
        let (pkey_index, port) = (pkey_index(&port.status, at.p_key).ok_or(ENOENT)?, port.status.number);
        let own = if id.service == Service::Ud { M::QKEY } else { M::ACCESS_FLAGS };
        Ok((
            QpAttr { state, pkey_index, port, qkey: id.q_key(interfaces), rq_psn: id.psn, ..QpAttr::default() },
            M::STATE | M::PKEY_INDEX | M::PORT | own,
        ))
    }

    fn info(&self, number: u32) -> Result<Info, i32> {
        let id = self.ids.get(&number).ok_or(ENOENT)?;
        let info = Info {
            source: id.source,
            destination: id.destination,
            dgid: id.dgid.0,
            path: id.path.map(|path| path.0.into()),
            ..Info::default()
        };
        let Ok((at, port)) = self.port_of(number) else { return Ok(info) };
        Ok(Info {
            device: port.device.clone(),
            node_guid: port.node_guid,
            port: port.status.number,
            p_key: at.p_key,
            sgid: port.gid().0,
            ..info
        })
    }
}

/// As Linux's core/sa_query.c gives them.
pub(crate) fn errno_of(error: SaError) -> i32 {
    match error {
        SaError::Refused(_) => EINVAL,
        SaError::Silent => ETIMEDOUT,
        SaError::TooMany => ENOMEM,
    }
}
