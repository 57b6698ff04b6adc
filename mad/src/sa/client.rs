//! A port's use of the SA: paths, and memberships of multicast groups. It does no I/O.
//!
//! The SA knows a port's membership and not who wants it, so a port's users share one of these (Linux core/multicast.c).

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use super::{Gid, McMemberRecord, PathRecord, Selector, join_state, request};
use crate::{Message, Packet, Patience, method, status};

/// Beyond these, a request fails at once.
const MOST_QUERIES: usize = 4096;
const MOST_MEMBERS: usize = 8192;
const JOIN_TRIES: u32 = 5;

/// What any group has in common with its partition's broadcast group (Linux core/cma.c `cma_join_ib_multicast`).
const INHERITED: u64 =
    McMemberRecord::Q_KEY | McMemberRecord::TRAFFIC_CLASS | McMemberRecord::SL | McMemberRecord::FLOW_LABEL;
/// One of IPoIB's has these too (Linux ipoib_multicast.c `ipoib_mcast_join`).
const INHERITED_BY_IPOIB: u64 = McMemberRecord::MTU_SELECTOR
    | McMemberRecord::MTU
    | McMemberRecord::RATE_SELECTOR
    | McMemberRecord::RATE
    | McMemberRecord::HOP_LIMIT;
const MEMBERSHIP: u64 =
    McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::P_KEY | McMemberRecord::JOIN_STATE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaError {
    /// With the SA's status.
    Refused(u16),
    Silent,
    TooMany,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaAnswer {
    Path(Result<PathRecord, SaError>),
    /// It comes again after each [`rejoin`](SaClient::rejoin). After an error, the user is no member.
    Joined(Result<McMemberRecord, SaError>),
}

/// A wish to be in a group.
#[derive(Clone, Copy, Debug)]
pub struct Join {
    /// With zero, the SA makes a new group.
    pub mgid: Gid,
    pub p_key: u16,
    /// Instead of the broadcast group's, for a group that is not IPoIB's.
    pub q_key: Option<u32>,
    pub is_send_only: bool,
}

struct Group<U> {
    join: Join,
    /// Each with whether it only sends, and whether it has had its answer.
    members: Vec<(U, bool, bool)>,
    record: Option<McMemberRecord>,
    /// The join states that the SA has, or may have.
    held: u8,
    is_stale: bool,
    is_asking: bool,
}

enum Subject<U> {
    Path(U),
    Join(u64, u8),
    Leave(u64),
}

struct Query<U> {
    subject: Subject<U>,
    packet: Packet,
    tries_left: u32,
}

/// `U` tells its users apart. Send what [`next_request`](Self::next_request) gives to the SA with
/// [`PATIENCE`](Self::PATIENCE), and hand every outcome to [`receive`](Self::receive).
pub struct SaClient<U> {
    port_gid: Gid,
    groups: BTreeMap<u64, Group<U>>,
    queries: HashMap<u32, Query<U>>,
    requests: VecDeque<Packet>,
    answers: VecDeque<(U, SaAnswer)>,
    serial: u64,
    members: usize,
    /// The SA has refused the join state that only sends, as those before IBA 1.3 do.
    lacks_send_only: bool,
}

impl<U: Copy + PartialEq> SaClient<U> {
    /// Each try goes to the manager of its moment, so the port does not retry.
    pub const PATIENCE: Patience = Patience { timeout: Duration::from_secs(1), retries: 0 };

    pub fn new(port_gid: Gid) -> Self {
        let (groups, queries, requests, answers) = Default::default();
        Self { port_gid, groups, queries, requests, answers, serial: 0, members: 0, lacks_send_only: false }
    }

    pub fn next_request(&mut self) -> Option<Packet> {
        self.requests.pop_front()
    }

    pub fn next_answer(&mut self) -> Option<(U, SaAnswer)> {
        self.answers.pop_front()
    }

    pub fn is_idle(&self) -> bool {
        self.queries.is_empty() && self.groups.is_empty()
    }

    fn ask(&mut self, subject: Subject<U>, packet: Packet, tries: u32) {
        self.serial += 1;
        let packet = packet.with_tid(self.serial & 0xffff_ffff);
        self.requests.push_back(packet);
        self.queries.insert(self.serial as u32, Query { subject, packet, tries_left: tries.saturating_sub(1) });
    }

    /// Asks for one reversible path from our port. `record` has the destination, the P_Key and what else `mask` names.
    pub fn query_path(&mut self, user: U, record: PathRecord, mask: u64, patience: Duration) {
        if self.queries.len() >= MOST_QUERIES {
            return self.answers.push_back((user, SaAnswer::Path(Err(SaError::TooMany))));
        }
        let record = record.with_sgid(self.port_gid).with_reversible(true).with_path_count(1);
        let mask = mask
            | PathRecord::DGID
            | PathRecord::SGID
            | PathRecord::P_KEY
            | PathRecord::REVERSIBLE
            | PathRecord::PATH_COUNT;
        let tries = patience.as_millis().div_ceil(Self::PATIENCE.timeout.as_millis()).min(600) as u32;
        self.ask(Subject::Path(user), request(method::GET, &record, mask), tries);
    }

    fn group_for(&mut self, join: Join) -> u64 {
        let known = self.groups.iter().find(|(_, group)| group.join.mgid == join.mgid && !join.mgid.is_zero());
        known.map(|(key, _)| *key).unwrap_or_else(|| {
            self.serial += 1;
            let group = Group { join, members: Vec::new(), record: None, held: 0, is_stale: false, is_asking: false };
            self.groups.insert(self.serial, group);
            self.serial
        })
    }

    pub fn join(&mut self, user: U, join: Join) {
        if self.members >= MOST_MEMBERS {
            return self.answers.push_back((user, SaAnswer::Joined(Err(SaError::TooMany))));
        }
        let key = self.group_for(join);
        self.groups.entry(key).and_modify(|group| group.members.push((user, join.is_send_only, false)));
        self.advance();
    }

    /// Ends the memberships of the users that `is_leaving` picks.
    pub fn leave(&mut self, is_leaving: impl Fn(&U) -> bool) {
        self.groups.values_mut().for_each(|group| group.members.retain(|(user, ..)| !is_leaving(user)));
        self.answers.retain(|(user, answer)| !(is_leaving(user) && matches!(answer, SaAnswer::Joined(_))));
        self.advance();
    }

    /// For a new manager, or one that asks its clients to register again.
    pub fn rejoin(&mut self, port_gid: Gid) {
        (self.port_gid, self.lacks_send_only) = (port_gid, false);
        self.groups.values_mut().for_each(|group| group.is_stale = true);
        self.advance();
    }

    /// Starts whatever brings the SA closer to what the members want.
    fn advance(&mut self) {
        let mut partitions: Vec<u16> = self
            .groups
            .values()
            .filter(|group| !group.members.is_empty())
            .map(|group| group.join.p_key | 0x8000)
            .collect();
        partitions.sort_unstable();
        partitions.dedup();
        let broadcast = |p_key| Join { mgid: Gid::ipoib_broadcast(p_key), p_key, q_key: None, is_send_only: false };
        let templates: Vec<u64> = partitions.iter().map(|&p_key| self.group_for(broadcast(p_key))).collect();
        for key in self.groups.keys().copied().collect::<Vec<_>>() {
            let template = partitions
                .iter()
                .position(|p_key| *p_key == self.groups[&key].join.p_key | 0x8000)
                .map(|index| templates[index]);
            self.advance_group(key, template);
        }
        self.members = self.groups.values().map(|group| group.members.len()).sum();
    }

    fn advance_group(&mut self, key: u64, template: Option<u64>) {
        let inherited = template
            .and_then(|template| self.groups.get(&template))
            .and_then(|group| group.record.filter(|_| !group.is_stale));
        let Some(group) = self.groups.get_mut(&key).filter(|group| !group.is_asking) else { return };
        let is_template = template == Some(key);
        let state_of = |is_send_only| {
            if is_send_only && !self.lacks_send_only { join_state::SEND_ONLY_FULL } else { join_state::FULL }
        };
        let wanted = group.members.iter().fold(u8::from(is_template), |all, member| all | state_of(member.1));
        let own = |record: McMemberRecord| {
            record.with_mgid(group.join.mgid).with_port_gid(self.port_gid).with_p_key(group.join.p_key | 0x8000)
        };
        let missing = if group.is_stale || group.record.is_none() { wanted } else { wanted & !group.held };
        if missing != 0 {
            let exactly = Selector::Exactly as u8;
            let (record, mask) = match inherited {
                _ if is_template => (McMemberRecord::default(), MEMBERSHIP),
                Some(record) => {
                    let record = record.with_q_key(group.join.q_key.unwrap_or(record.q_key())).with_mlid(0);
                    let more = if group.join.q_key.is_none() { INHERITED_BY_IPOIB } else { 0 };
                    (record.with_mtu_selector(exactly).with_rate_selector(exactly), MEMBERSHIP | INHERITED | more)
                }
                None => return,
            };
            let packet = request(method::SET, &own(record).with_join_state(missing), mask);
            (group.is_asking, group.is_stale, group.record) = (true, false, None);
            return self.ask(Subject::Join(key, missing), packet, JOIN_TRIES);
        }
        for (user, _, is_answered) in group.members.iter_mut().filter(|member| !member.2) {
            self.answers.extend(group.record.map(|record| (*user, SaAnswer::Joined(Ok(record)))));
            *is_answered = true;
        }
        if group.held & !wanted != 0 && !group.join.mgid.is_zero() {
            let packet = request(
                method::DELETE,
                &own(McMemberRecord::default()).with_join_state(group.held & !wanted),
                MEMBERSHIP,
            );
            (group.is_asking, group.held) = (true, group.held & wanted);
            self.ask(Subject::Leave(key), packet, JOIN_TRIES);
        } else if wanted == 0 {
            self.groups.remove(&key);
        }
    }

    /// Takes a response, or a request that has timed out.
    pub fn receive(&mut self, message: &Message) {
        let packet = message.packet();
        let Some(query) = self.queries.remove(&(packet.tid() as u32)) else { return };
        if (message.timed_out || packet.status() == status::BUSY) && query.tries_left > 0 {
            return self.ask(query.subject, query.packet, query.tries_left);
        }
        let result = match packet.status() {
            _ if message.timed_out => Err(SaError::Silent),
            0 => Ok(packet),
            status => Err(SaError::Refused(status)),
        };
        match query.subject {
            Subject::Path(user) => {
                return self.answers.push_back((user, SaAnswer::Path(result.map(|packet| packet.payload()))));
            }
            Subject::Join(key, states) => self.joined(key, states, result.map(|packet| packet.payload())),
            Subject::Leave(key) => _ = self.groups.entry(key).and_modify(|group| group.is_asking = false),
        }
        self.advance();
    }

    fn joined(&mut self, key: u64, states: u8, result: Result<McMemberRecord, SaError>) {
        let Some(group) = self.groups.get_mut(&key) else { return };
        group.is_asking = false;
        // Without an answer, the SA may have joined us all the same.
        group.held |= if matches!(result, Err(SaError::Refused(_))) { 0 } else { states };
        match result {
            Ok(record) => {
                (group.record, group.join.mgid) = (Some(record), record.mgid());
                group.members.iter_mut().for_each(|member| member.2 = false);
            }
            Err(SaError::Refused(_)) if states & join_state::SEND_ONLY_FULL != 0 && !self.lacks_send_only => {
                self.lacks_send_only = true
            }
            Err(error) => {
                // No group of a partition can be joined without its broadcast group.
                let broadcast = group.join.mgid;
                let depends = |other: &Group<U>| Gid::ipoib_broadcast(other.join.p_key | 0x8000) == broadcast;
                for (_, group) in self.groups.iter_mut().filter(|(other, group)| **other == key || depends(group)) {
                    self.answers.extend(group.members.drain(..).map(|(user, ..)| (user, SaAnswer::Joined(Err(error)))));
                }
            }
        }
    }
}
