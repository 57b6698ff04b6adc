//! The other ports that we know of: their made-up MACs, their addresses and the paths to them.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use mad::Time;
use mad::sa::{Gid, PathRecord};

use crate::{Destination, Io, Mac, Request, User};

/// Beyond this, those that were sent to longest ago are forgotten. The host asks for them again.
const MOST_NEIGHBOURS: usize = 16_384;
const MOST_QUERIES: usize = 256;
/// For each neighbour or group (Linux, `IPOIB_MAX_PATH_REC_QUEUE` and `IPOIB_MAX_MCAST_QUEUE`).
pub const MOST_WAITING: usize = 3;
/// A path that is in use is asked for again so often, since nothing tells us when a manager changes it.
const PATH_LIFE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long an IP address is taken to stay with its port (Linux's `base_reachable_time`).
const ADDRESS_LIFE: Duration = Duration::from_secs(30);

/// Flags, a queue pair and a GID (RFC 4391, 9.1.1).
pub type LinkAddress = [u8; 20];

pub fn link_address(qpn: u32, gid: Gid) -> LinkAddress {
    std::array::from_fn(|index| if index < 4 { qpn.to_be_bytes()[index] } else { gid.0.to_be_bytes()[index - 4] })
}

struct Neighbour {
    qpn: u32,
    gid: Gid,
    to: Option<Destination>,
    /// When to ask for its path, if it is sent to. `NEVER` while that is being asked.
    due: Time,
    last_used: Time,
    waiting: Vec<(u16, Vec<u8>)>,
}

#[derive(Default)]
pub struct Neighbours {
    by_mac: HashMap<Mac, Neighbour>,
    by_ip: HashMap<IpAddr, (Gid, Time)>,
    queries: usize,
    /// Other hosts must not be able to choose a MAC.
    hasher: RandomState,
}

impl Neighbours {
    /// Notes who has an IP address, and returns its MAC. `lid` is where that message came from.
    pub fn learn(&mut self, now: Time, link: LinkAddress, address: IpAddr, lid: u16) -> Mac {
        // The flags say whether it can do connected mode.
        let [_, high, middle, low, gid @ ..] = link;
        let (qpn, gid) = (u32::from_be_bytes([0, high, middle, low]), Gid(u128::from_be_bytes(gid)));
        let [first, b, c, d, e, f, ..] = self.hasher.hash_one((qpn, gid)).to_le_bytes();
        let mac = [first << 2 | 2, b, c, d, e, f];
        if self.by_mac.len() >= MOST_NEIGHBOURS {
            let mut times: Vec<Time> = self.by_mac.values().map(|known| known.last_used).collect();
            let cut = *times.select_nth_unstable(MOST_NEIGHBOURS / 4).1;
            self.by_mac.retain(|_, known| known.last_used > cut || known.due == Time::NEVER);
        }
        if self.by_ip.len() >= MOST_NEIGHBOURS {
            self.by_ip.clear();
        }
        self.by_ip.insert(address, (gid, now));
        let new = || Neighbour { qpn, gid, to: None, due: Time::ZERO, last_used: Time::ZERO, waiting: Vec::new() };
        let known = self.by_mac.entry(mac).or_insert_with(new);
        // It has another LID now, or sends from one of several. The SA knows which.
        if known.due != Time::NEVER && known.to.is_some_and(|to| to.lid != lid) {
            known.due = Time::ZERO;
        }
        mac
    }

    pub fn link_address(&self, mac: Mac) -> Option<LinkAddress> {
        self.by_mac.get(&mac).map(|known| link_address(known.qpn, known.gid))
    }

    pub fn port_with(&self, now: Time, address: IpAddr) -> Option<Gid> {
        self.by_ip.get(&address).filter(|(_, heard)| now - *heard < ADDRESS_LIFE).map(|(gid, _)| *gid)
    }

    /// An old path serves until the new one has come.
    pub fn send(&mut self, now: Time, io: &mut impl Io, mac: Mac, p_key: u16, kind: u16, payload: &[u8]) {
        let Some(known) = self.by_mac.get_mut(&mac) else { return };
        known.last_used = now;
        if known.due <= now && self.queries < MOST_QUERIES {
            (known.due, self.queries) = (Time::NEVER, self.queries + 1);
            io.ask(Request::QueryPath(User::Path(mac), PathRecord::default().with_dgid(known.gid).with_p_key(p_key)));
        }
        match &known.to {
            Some(to) => io.send(to, kind, payload),
            None if known.due == Time::NEVER && known.waiting.len() < MOST_WAITING => {
                known.waiting.push((kind, payload.into()))
            }
            None => {}
        }
    }

    pub fn take_path(&mut self, now: Time, io: &mut impl Io, mac: Mac, path: Option<PathRecord>) {
        let Some(known) = self.by_mac.get_mut(&mac).filter(|known| known.due == Time::NEVER) else { return };
        (known.due, self.queries) = (now + if path.is_some() { PATH_LIFE } else { RETRY_PAUSE }, self.queries - 1);
        known.to = path
            .map(|path| Destination { lid: path.dlid(), sl: path.sl(), gid: known.gid, qpn: known.qpn })
            .or(known.to);
        for (kind, payload) in std::mem::take(&mut known.waiting) {
            known.to.iter().for_each(|to| io.send(to, kind, &payload));
        }
    }

    /// Every path is asked for anew, and answers that are on their way may never come.
    pub fn doubt_paths(&mut self) {
        self.by_mac.values_mut().for_each(|known| (known.due, known.waiting) = (Time::ZERO, Vec::new()));
        self.queries = 0;
    }
}
