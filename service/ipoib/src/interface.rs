//! One interface: a partition of a port, as the host's Ethernet.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use mad::Time;
use mad::attr::mtu_bytes;
use mad::sa::{Gid, Join, PathRecord, SaAnswer};

use crate::discovery::{Arp, Discovery, solicitation};
use crate::groups::{BROADCAST, Groups};
use crate::ip::{self, ARP, IPV4, IPV6, Packet};
use crate::neighbours::{LinkAddress, Neighbours, link_address};
use crate::{ETHERNET_HEADER, HEADER, Mac, snooping};

/// The source of every frame for the host, and the sender of our own questions to it.
const OUR_MAC: Mac = [2, 0, 0, 0, 0, 1];
/// The host takes a moment to notice the carrier, so it is asked twice.
const GREETINGS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];
const MOST_OWN_ADDRESSES: usize = 256;
/// How often an address is asked for on rdma_cm's behalf (Linux's `retrans_time`).
const ASKING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub lid: u16,
    pub sl: u8,
    pub gid: Gid,
    pub qpn: u32,
}

/// On whose behalf the SA is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Path(Mac),
    /// With whether it is only sent to.
    Group(IpAddr, bool),
}

/// For the port's [`SaClient`](mad::sa::SaClient).
#[derive(Debug)]
pub enum Request {
    QueryPath(User, PathRecord),
    Join(User, Join),
    Leave(User),
}

/// What an interface brings about. `kind` is Ethernet's type.
pub trait Io {
    fn send(&mut self, to: &Destination, kind: u16, payload: &[u8]);
    fn deliver(&mut self, header: [u8; ETHERNET_HEADER], payload: &[u8]);
    fn ask(&mut self, request: Request);
}

/// What the broadcast group says of the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub p_key: u16,
    pub q_key: u32,
    /// Of IP packets.
    pub mtu: usize,
}

/// The host's MAC, which is the same at every start. `p_key` is zero for a port's first interface.
pub fn mac_of(port_guid: u64, p_key: u16) -> Mac {
    let [a, b, c, d, e, f, g, h] = port_guid.to_be_bytes();
    let [high, low] = p_key.to_be_bytes();
    [(a ^ b) << 2 | 2, c ^ high, d ^ e ^ low, f, g, h]
}

pub struct Interface {
    mac: Mac,
    /// Our GID and P_Key, while the port is active and in the partition.
    port: Option<(Gid, u16)>,
    /// While there is a queue pair.
    own: Option<LinkAddress>,
    neighbours: Neighbours,
    groups: Groups,
    /// Those that the host has used. It may have given some up.
    own_addresses: VecDeque<IpAddr>,
    asked: HashMap<IpAddr, Time>,
    greetings: Vec<Time>,
}

impl Interface {
    pub fn new(mac: Mac) -> Self {
        let (neighbours, own_addresses, asked, greetings) = Default::default();
        Self { mac, port: None, own: None, neighbours, groups: Groups::new(), own_addresses, asked, greetings }
    }

    /// Its port's GID and its P_Key, or `None` while it cannot use the port.
    pub fn set_port(&mut self, io: &mut impl Io, port: Option<(Gid, u16)>) {
        if std::mem::replace(&mut self.port, port) != port {
            self.own = None;
            self.groups.leave(io);
            self.neighbours.doubt_paths();
        }
    }

    /// The subnet has another manager, or that has changed something.
    pub fn doubt(&mut self) {
        self.groups.hurry();
        self.neighbours.doubt_paths();
    }

    /// `None` until the broadcast group is joined.
    pub fn link(&self) -> Option<Link> {
        let (record, (_, p_key)) = self.groups.broadcast().zip(self.port)?;
        Some(Link { p_key, q_key: record.q_key(), mtu: usize::from(mtu_bytes(record.mtu().clamp(1, 5))) - HEADER })
    }

    /// It has this queue pair from now on. Neighbours are told, since its number is part of our link address.
    pub fn start(&mut self, now: Time, qpn: u32) {
        self.own = self.port.map(|(gid, _)| link_address(qpn, gid));
        self.greetings = GREETINGS.map(|pause| now + pause).into();
        self.groups.has_changed = true;
    }

    pub fn is_started(&self) -> bool {
        self.own.is_some()
    }

    /// The groups whose packets the queue pair is to get, if they have changed since the last call.
    pub fn changed_groups(&mut self) -> Option<Vec<Destination>> {
        std::mem::take(&mut self.groups.has_changed).then(|| self.groups.heard().collect())
    }

    /// Does what is due, and returns when to call again. Call it after any other input too.
    pub fn advance(&mut self, now: Time, io: &mut impl Io) -> Time {
        let Some((_, p_key)) = self.port else { return Time::NEVER };
        if self.greetings.extract_if(.., |time| *time <= now).count() > 0 {
            self.greet(io);
        }
        self.greetings.iter().copied().fold(self.groups.advance(now, io, p_key), Time::min)
    }

    /// Asks the host for its groups, and which of its addresses it still has. Those answers become announcements.
    fn greet(&mut self, io: &mut impl Io) {
        for (group, query) in snooping::queries() {
            deliver(io, ip::multicast_mac(group), if group.is_ipv4() { IPV4 } else { IPV6 }, &query);
        }
        for address in &self.own_addresses {
            match *address {
                IpAddr::V4(own) => {
                    deliver(io, [0xff; 6], ARP, &Arp::request(OUR_MAC, Ipv4Addr::UNSPECIFIED, own).bytes())
                }
                IpAddr::V6(own) => {
                    let (group, question) = solicitation(OUR_MAC, ip::OUR_SOURCE, own);
                    deliver(io, ip::multicast_mac(group), IPV6, &question);
                }
            }
        }
    }

    pub fn take_answer(&mut self, now: Time, io: &mut impl Io, user: User, answer: SaAnswer) {
        match (user, answer) {
            (User::Path(mac), SaAnswer::Path(path)) => self.neighbours.take_path(now, io, mac, path.ok()),
            (User::Group(address, is_send_only), SaAnswer::Joined(record)) => {
                self.groups.take_record(now, io, address, is_send_only, record.ok())
            }
            _ => {}
        }
    }

    /// Takes a frame from the host. What cannot be sent is dropped, as on any link.
    pub fn transmit(&mut self, now: Time, io: &mut impl Io, frame: &[u8]) -> Option<()> {
        let (to, kind, payload): (Mac, _, _) =
            (ip::bytes_at(frame, 0)?, ip::u16_at(frame, 12)?, &frame[ETHERNET_HEADER..]);
        let packet = Packet::parse(kind, payload);
        let mut group = (to[0] & 1 == 1)
            .then(|| packet.as_ref().map(Packet::destination).filter(IpAddr::is_multicast).unwrap_or(BROADCAST));
        if let Some(packet) = packet.as_ref().filter(|_| group.is_some()) {
            snooping::read_report(packet, |address, is_member| self.groups.set_membership(io, address, is_member));
        }
        let (own, link) = self.own.zip(self.link())?;
        let mut translate = |mac: Mac, address: IpAddr| {
            if mac == self.mac && !address.is_unspecified() && !self.own_addresses.contains(&address) {
                self.own_addresses.truncate(MOST_OWN_ADDRESSES - 1);
                self.own_addresses.push_front(address);
            }
            if mac == self.mac { Some(own) } else { self.neighbours.link_address(mac) }
        };
        let translated = match (kind, (kind == IPV6).then(|| Discovery::parse(payload)).flatten()) {
            (ARP, _) => {
                let Arp { operation, sender: (mac, source), target } = Arp::<6>::parse(payload)?;
                let sender = (translate(mac, source.into()).unwrap_or(own), source);
                let arp = Arp {
                    operation,
                    sender,
                    target: (self.neighbours.link_address(target.0).unwrap_or_default(), target.1),
                };
                group = group.or((to == OUR_MAC).then_some(BROADCAST));
                Some(if to == OUR_MAC { Arp::request(own, source, source) } else { arp }.bytes())
            }
            (_, Some(mut message)) => {
                if to == OUR_MAC {
                    message.announce();
                    group = Some(IpAddr::V6(message.destination)).filter(IpAddr::is_multicast);
                }
                Some(message.translated(translate)?)
            }
            _ => packet.map(|_| None)?,
        };
        let payload = Some(translated.as_deref().unwrap_or(payload)).filter(|payload| payload.len() <= link.mtu)?;
        match group {
            Some(group) => self.groups.send(now, io, group, kind, payload),
            None => self.neighbours.send(now, io, to, link.p_key, kind, payload),
        }
        Some(())
    }

    /// Takes a datagram that came from a LID, with IPoIB's header.
    pub fn receive(
        &mut self,
        now: Time,
        io: &mut impl Io,
        lid: u16,
        is_multicast: bool,
        datagram: &[u8],
    ) -> Option<()> {
        let (kind, payload) = (ip::u16_at(datagram, 0)?, datagram.get(HEADER..)?);
        let group = is_multicast
            .then(|| Packet::parse(kind, payload).map(|packet| packet.destination()).filter(IpAddr::is_multicast));
        let to = group.map_or(self.mac, |group| group.map_or([0xff; 6], ip::multicast_mac));
        let mut translate = |link, address| Some(self.neighbours.learn(now, link, address, lid));
        match (kind, (kind == IPV6).then(|| Discovery::parse(payload)).flatten()) {
            (ARP, _) => {
                let Arp { operation, sender: (link, source), target } = Arp::<20>::parse(payload)?;
                let target = (if is_multicast { [0; 6] } else { self.mac }, target.1);
                deliver(
                    io,
                    to,
                    ARP,
                    &Arp { operation, sender: (translate(link, source.into())?, source), target }.bytes(),
                );
            }
            (_, Some(message)) => deliver(io, to, IPV6, &message.translated(translate)?),
            (IPV4 | IPV6, _) => deliver(io, to, kind, payload),
            _ => {}
        }
        Some(())
    }

    /// The port that has an address. If that is not known, it is asked for from one of the host's own.
    pub fn resolve(&mut self, now: Time, io: &mut impl Io, source: IpAddr, address: IpAddr) -> Option<Gid> {
        let known = self.neighbours.port_with(now, address);
        self.asked.retain(|_, time| now - *time < ASKING_INTERVAL);
        if let Some(own) = self.own.filter(|_| known.is_none() && !self.asked.contains_key(&address)) {
            self.asked.insert(address, now);
            match (source, address) {
                (IpAddr::V4(source), IpAddr::V4(wanted)) => {
                    self.groups.send(now, io, BROADCAST, ARP, &Arp::request(own, source, wanted).bytes())
                }
                (IpAddr::V6(source), IpAddr::V6(wanted)) => {
                    let (group, question) = solicitation(own, source, wanted);
                    self.groups.send(now, io, group, IPV6, &question);
                }
                _ => {}
            }
        }
        known
    }
}

fn deliver(io: &mut impl Io, to: Mac, kind: u16, payload: &[u8]) {
    let mut header = [0; ETHERNET_HEADER];
    header[..6].copy_from_slice(&to);
    header[6..12].copy_from_slice(&OUR_MAC);
    header[12..].copy_from_slice(&kind.to_be_bytes());
    io.deliver(header, payload);
}
