//! The multicast groups that the host is in, and those that it sends to.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use mad::Time;
use mad::sa::{Gid, Join, McMemberRecord};

use crate::ip::{ALL_HOSTS, ALL_NODES};
use crate::neighbours::MOST_WAITING;
use crate::{Destination, Io, Request, User};

pub const BROADCAST: IpAddr = IpAddr::V4(Ipv4Addr::BROADCAST);
/// A host is in these without saying so.
const PERMANENT: [IpAddr; 3] = [BROADCAST, IpAddr::V4(ALL_HOSTS), IpAddr::V6(ALL_NODES)];
/// Of each of the two kinds.
const MOST_GROUPS: usize = 1024;
/// A join that fails is tried again after pauses that double (Linux, `IPOIB_MAX_BACKOFF_SECONDS`).
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
/// A group that is only sent to is left after so long without a packet.
const SENDER_LIFE: Duration = Duration::from_secs(60);
const MULTICAST_QPN: u32 = 0xff_ffff;

#[derive(Default)]
struct Group {
    record: Option<McMemberRecord>,
    /// When to join. `NEVER` while it is joined, or being joined.
    due: Time,
    pause: Duration,
    last_used: Time,
    waiting: Vec<(u16, Vec<u8>)>,
}

pub struct Groups {
    /// By whether it is only sent to.
    all: [BTreeMap<IpAddr, Group>; 2],
    /// Those that the queue pair is to get have changed.
    pub has_changed: bool,
}

fn destination(record: &McMemberRecord) -> Destination {
    Destination { lid: record.mlid(), sl: record.sl(), gid: record.mgid(), qpn: MULTICAST_QPN }
}

impl Groups {
    pub fn new() -> Self {
        Self { all: [PERMANENT.map(|address| (address, Group::default())).into(), BTreeMap::new()], has_changed: false }
    }

    pub fn broadcast(&self) -> Option<McMemberRecord> {
        self.all[0].get(&BROADCAST)?.record
    }

    pub fn heard(&self) -> impl Iterator<Item = Destination> {
        self.all[0].values().filter_map(|group| group.record.as_ref().map(destination))
    }

    pub fn set_membership(&mut self, io: &mut impl Io, address: IpAddr, is_member: bool) {
        if !address.is_multicast() || PERMANENT.contains(&address) {
        } else if is_member && self.all[0].len() < MOST_GROUPS {
            self.all[0].entry(address).or_default();
        } else if !is_member && self.all[0].remove(&address).is_some() {
            io.ask(Request::Leave(User::Group(address, false)));
            self.has_changed = true;
        }
    }

    pub fn send(&mut self, now: Time, io: &mut impl Io, address: IpAddr, kind: u16, payload: &[u8]) {
        let groups = &mut self.all[usize::from(!self.all[0].contains_key(&address))];
        if groups.len() < MOST_GROUPS || groups.contains_key(&address) {
            let group = groups.entry(address).or_default();
            group.last_used = now;
            match &group.record {
                Some(record) => io.send(&destination(record), kind, payload),
                None if group.waiting.len() < MOST_WAITING => group.waiting.push((kind, payload.into())),
                None => {}
            }
        }
    }

    /// Joins and leaves what is due, and returns when to call again.
    pub fn advance(&mut self, now: Time, io: &mut impl Io, p_key: u16) -> Time {
        for (address, _) in self.all[1].extract_if(.., |_, group| now - group.last_used > SENDER_LIFE) {
            io.ask(Request::Leave(User::Group(address, true)));
        }
        let mut next = Time::NEVER;
        for (is_send_only, groups) in [false, true].into_iter().zip(&mut self.all) {
            for (&address, group) in groups {
                if group.due <= now {
                    group.due = Time::NEVER;
                    let mgid = if address == BROADCAST {
                        Gid::ipoib_broadcast(p_key)
                    } else {
                        Gid::of_ip_group(address, p_key)
                    };
                    io.ask(Request::Join(
                        User::Group(address, is_send_only),
                        Join { mgid, p_key, q_key: None, is_send_only },
                    ));
                }
                next = next.min(group.due);
            }
        }
        next
    }

    pub fn take_record(
        &mut self,
        now: Time,
        io: &mut impl Io,
        address: IpAddr,
        is_send_only: bool,
        record: Option<McMemberRecord>,
    ) {
        let Some(group) = self.all[usize::from(is_send_only)].get_mut(&address) else { return };
        self.has_changed |= !is_send_only;
        group.record = record.filter(|record| record.mgid().is_multicast() && !mad::lid::is_unicast(record.mlid()));
        group.pause =
            if record.is_some() { Duration::ZERO } else { (2 * group.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE) };
        group.due = if record.is_some() { Time::NEVER } else { now + group.pause };
        for (kind, payload) in std::mem::take(&mut group.waiting) {
            group.record.iter().for_each(|record| io.send(&destination(record), kind, &payload));
        }
    }

    /// A join that is pausing is tried at once.
    pub fn hurry(&mut self) {
        let pausing = self.all.iter_mut().flat_map(BTreeMap::values_mut).filter(|group| group.due != Time::NEVER);
        pausing.for_each(|group| (group.due, group.pause) = (Time::ZERO, Duration::ZERO));
    }

    /// Leaves them all, and remembers those that the host is in.
    pub fn leave(&mut self, io: &mut impl Io) {
        for (is_send_only, groups) in [false, true].into_iter().zip(&self.all) {
            groups.keys().for_each(|address| io.ask(Request::Leave(User::Group(*address, is_send_only))));
        }
        self.all[0].values_mut().for_each(|group| *group = Group::default());
        self.all[1].clear();
        self.has_changed = true;
    }
}
