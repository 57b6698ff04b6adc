//! Subnet administration: the answers to SA requests, and what hosts register.
//!
//! [`Sa`] does no I/O and has no clock. It answers from the last [`Subnet`] that the manager
//! published, so a sweep does not interrupt it, and it takes and gives whole RMPP messages.

mod admission;
mod aliases;
mod hops;
mod inventory;
mod limits;
mod members;
mod paths;
mod reports;
mod request;
mod services;
mod stored;
mod subscriptions;
mod trace;
mod trust;
mod view;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use mad::attr::{ClassPortInfo, Notice};
use mad::sa::*;
use mad::{Address, Attribute, Layout, Packet, Time, class, method};
use rustc_hash::FxHashMap;

use crate::multicast::{Groups, MulticastTables};
use crate::partitions::{Partitions, holds};
use crate::qos_policy::QosPolicy;
use crate::subnet::Subnet;
use aliases::Aliases;
use limits::RateLimits;
use request::{Answer, Rejection, Request, SaResult};
use services::Services;
pub use stored::{Registrations, StoredGroup, StoredMember};
use subscriptions::{Audience, SaTrap, Subscriptions};
use view::View;

/// The keys of `opensm.conf` that concern the SA, under their own names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub sa_key: u64,
    pub sa_check_sgid_spoofing: bool,
    pub subnet_prefix: u64,
    pub subnet_timeout: u8,
    pub qos: bool,
    pub disable_multicast: bool,
    pub use_mfttop: bool,
    pub consolidate_ipv6_snm_req: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sa_key: 1,
            sa_check_sgid_spoofing: true,
            subnet_prefix: Gid::LINK_LOCAL_PREFIX,
            subnet_timeout: 18,
            qos: false,
            disable_multicast: false,
            use_mfttop: true,
            consolidate_ipv6_snm_req: false,
        }
    }
}

#[derive(Clone)]
struct SaPolicy {
    settings: Settings,
    partitions: Arc<Partitions>,
    qos_policy: Option<Arc<QosPolicy>>,
}

/// What the SA wants done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// Send this response. A table has RMPP's active flag, and may have any length.
    Reply { to: Address, bytes: Vec<u8> },
    /// Send this request, repeat it if no response comes, and then tell the SA how it ended.
    Report { to: Address, bytes: Vec<u8> },
    /// Write this block of a port's GUIDInfo.
    SetGuids { port_guid: u64, block: u8, guids: [u64; 8] },
}

/// A request from a port that the last published subnet does not have.
struct HeldRequest {
    until: Time,
    from: Address,
    packet: Packet,
}

/// What hosts have registered.
#[derive(Default)]
struct Registry {
    groups: Groups,
    aliases: Aliases,
    services: Services,
    subscriptions: Subscriptions,
}

/// The subnet administrator.
pub struct Sa {
    policy: SaPolicy,
    view: Option<View>,
    registry: Registry,
    /// Whether the groups of the partition file are yet to be made from the present policy.
    presets_due: bool,
    /// What to take in when the first subnet is published.
    to_restore: Option<Registrations>,
    /// The GUIDs of ports that have come, of which subscribers have yet to hear.
    unannounced: BTreeSet<u64>,
    rate_limits: RateLimits,
    held: VecDeque<HeldRequest>,
    held_by_lid: FxHashMap<u16, usize>,
    outputs: VecDeque<Output>,
}

impl Sa {
    pub fn new(settings: Settings, partitions: Arc<Partitions>, qos_policy: Option<Arc<QosPolicy>>) -> Self {
        Self {
            policy: SaPolicy { settings, partitions, qos_policy },
            view: None,
            registry: Registry::default(),
            presets_due: true,
            to_restore: None,
            unannounced: BTreeSet::new(),
            rate_limits: RateLimits::default(),
            held: VecDeque::new(),
            held_by_lid: FxHashMap::default(),
            outputs: VecDeque::new(),
        }
    }

    /// Changes the policy from the next [`publish`](Self::publish) on, when the fabric has it too.
    pub fn configure(&mut self, settings: Settings, partitions: Arc<Partitions>, qos_policy: Option<Arc<QosPolicy>>) {
        self.policy = SaPolicy { settings, partitions, qos_policy };
        self.presets_due = true;
    }

    /// Starts with what an earlier manager had. Call it before the first [`publish`](Self::publish).
    pub(crate) fn restore(&mut self, registrations: Registrations) {
        self.to_restore = Some(registrations).filter(|stored| self.view.is_none() && !stored.is_empty());
    }

    /// Whether [`take_changes`](Self::take_changes) has anything.
    pub(crate) fn has_changes(&self) -> bool {
        self.view.is_some() && (self.registry.groups.has_changed || self.registry.services.has_changed)
    }

    /// All groups and services, if any has changed since the last call.
    pub(crate) fn take_changes(&mut self, now: Time) -> Option<Registrations> {
        let stored = self.view.as_ref().filter(|_| self.has_changes()).map(|view| self.registry.stored(now, view))?;
        (self.registry.groups.has_changed, self.registry.services.has_changed) = (false, false);
        Some(stored)
    }

    /// Answers from `subnet` from now on. Ports that are gone lose what they had registered,
    /// except their services, and subscribers hear of the ports that came and went.
    pub fn publish(&mut self, now: Time, subnet: Arc<Subnet>) {
        self.publish_unrouted(now, subnet);
        let Some(view) = &self.view else { return };
        self.unannounced.retain(|&guid| {
            let Some(port) = view.subnet.by_guid(guid) else { return false };
            let is_ready = port.number == 0 || view.subnet.state(port) == mad::PortState::Active;
            if is_ready {
                let audience = Audience::OfPort(view.lid(port), view.p_keys(port));
                self.registry.subscriptions.announce(view, SaTrap::GidInService, view.gid(guid), audience);
            }
            !is_ready
        });
    }

    /// The same, before the switches have their tables. Nobody hears of new ports yet: `srp_daemon` would try them
    /// at once, and only once.
    pub(crate) fn publish_unrouted(&mut self, now: Time, subnet: Arc<Subnet>) {
        let view = View::new(subnet, self.policy.clone());
        if let Some(stored) = self.to_restore.take() {
            self.registry.restore(now, &view, stored);
            // What was left out must not come back at the next start.
            self.registry.groups.has_changed = true;
        }
        let Registry { groups, aliases, subscriptions, .. } = &mut self.registry;
        aliases.retain(&view);
        subscriptions.retain(&view);
        groups.retain_members(|group, guid, _| {
            // A table that could not be read is no reason: the port would not be told to join again.
            let keys = aliases.port(&view, guid).map(|port| view.p_keys(port));
            keys.is_some_and(|keys| keys.is_empty() || holds(keys, group.p_key()))
        });
        if std::mem::take(&mut self.presets_due) {
            members::apply_presets(&view, groups);
        }
        groups.reroute();
        if let Some(old) = self.view.as_ref().filter(|_| subscriptions.subscribers() > 0) {
            for port in old.end_ports().filter(|&port| view.subnet.by_guid(old.guid(port)).is_none()) {
                let audience = Audience::OfPort(old.lid(port), old.p_keys(port));
                subscriptions.announce(&view, SaTrap::GidOutOfService, view.gid(old.guid(port)), audience);
            }
            let guids = view.end_ports().map(|port| view.guid(port));
            self.unannounced.extend(guids.filter(|&guid| old.subnet.by_guid(guid).is_none()));
        }
        self.registry.announce_groups(&view);
        self.view = Some(view);

        self.held_by_lid.clear();
        for HeldRequest { until, from, packet } in std::mem::take(&mut self.held) {
            self.serve(now, until, &from, &packet.0);
        }
    }

    /// Takes a whole message of the SA's class. Call [`poll`](Self::poll) until it is empty afterwards.
    pub fn receive(&mut self, now: Time, from: &Address, message: &[u8]) {
        self.registry.services.expire(now);
        self.serve(now, now + limits::HOLD, from, message);
    }

    fn serve(&mut self, now: Time, hold_until: Time, from: &Address, message: &[u8]) {
        let packet = Packet::from_bytes(message);
        if packet.class() != class::SUBNET_ADMIN || packet.is_response() {
            return;
        }
        let sender = self.view.as_ref().and_then(|view| Some((view, view.subnet.by_lid(from.lid)?)));
        let Some((view, port)) = sender else {
            return self.hold(HeldRequest { until: hold_until, from: *from, packet }, message.len());
        };
        let lid = view.lid(port);
        let mut answer = Answer::new(&packet);
        let admitted = admission::admit(view, &self.registry.aliases, port, from, &packet);
        let outcome = admitted.and_then(|trust| {
            let budget = self.rate_limits.budget(now, lid);
            answer.budget =
                budget.ok_or_else(|| Rejection::silent("the port has used up its share of the SA's time"))?;
            let data = message.get(HEADER_SIZE..).unwrap_or_default();
            let request = Request { view, now, from, port, trust, packet: &packet, data };
            let outcome = self.registry.dispatch(&request, &mut answer, &mut self.outputs);
            let told = self.registry.announce_groups(view);
            self.rate_limits.charge(now, lid, answer.work.min(answer.budget) + told);
            outcome
        });
        let bytes = match outcome {
            Ok(()) => Some(answer.finish(&packet)),
            Err(Rejection { status, reason }) => {
                if let Some(reason) = reason.filter(|_| self.rate_limits.may_log(now, lid)) {
                    let verb = if status.is_some() { "refused" } else { "dropped" };
                    tracing::warn!("SA: {verb} {} from {}: {reason}", describe(&packet), view.name(port));
                }
                status.map(|status| request::refuse(&packet, status))
            }
        };
        self.outputs.extend(bytes.map(|bytes| Output::Reply { to: *from, bytes }));
    }

    /// A port speaks as soon as it is Active, which is before the sweep that found it ends. What cannot be held, or is
    /// held too long, is dropped, so that the host asks again.
    fn hold(&mut self, held: HeldRequest, length: usize) {
        let count = self.held_by_lid.entry(held.from.lid).or_default();
        if *count < limits::HELD_PER_LID && self.held.len() < limits::HELD_REQUESTS && length <= mad::MAD_SIZE {
            *count += 1;
            self.held.push_back(held);
        }
    }

    /// Passes a trap on to those who have subscribed to it.
    pub fn notice(&mut self, notice: &Notice) {
        let Some(view) = &self.view else { return };
        if let Some(issuer) = view.subnet.by_lid(notice.issuer_lid()) {
            let audience = Audience::OfPort(view.lid(issuer), view.p_keys(issuer));
            self.registry.subscriptions.report(view, issuer, *notice, audience);
        }
    }

    /// Takes the response to a report, or the report itself if it timed out.
    pub(crate) fn report_ended(&mut self, packet: &Packet) {
        self.registry.subscriptions.reports.end(packet.tid() as u32);
    }

    /// When [`tick`](Self::tick) or [`poll`](Self::poll) next has something to do; [`Time::NEVER`] if nothing waits.
    pub fn deadline(&self) -> Time {
        let held = self.held.front().map_or(Time::NEVER, |held| held.until);
        self.registry.services.deadline().min(held).min(self.registry.subscriptions.reports.deadline())
    }

    pub fn tick(&mut self, now: Time) {
        self.registry.services.expire(now);
        while let Some(held) = self.held.pop_front_if(|held| held.until <= now) {
            self.held_by_lid.entry(held.from.lid).and_modify(|count| *count -= 1);
        }
    }

    /// The next thing to do. Replies come before reports.
    pub fn poll(&mut self, now: Time) -> Option<Output> {
        self.outputs.pop_front().or_else(|| self.registry.subscriptions.reports.next(now))
    }

    /// Whether [`multicast_tables`](Self::multicast_tables) may have blocks to write.
    pub(crate) fn multicast_changed(&self) -> bool {
        self.view.is_some() && self.registry.groups.tables_changed()
    }

    /// The multicast tables for the last published subnet and the present members.
    pub fn multicast_tables(&mut self) -> &mut MulticastTables {
        self.registry.groups.tables(self.view.as_ref().map(|view| &*view.subnet))
    }
}

impl Registry {
    fn dispatch(&mut self, request: &Request, answer: &mut Answer, outputs: &mut VecDeque<Output>) -> SaResult {
        use method::{DELETE, GET, GET_MULTI, GET_TABLE, SET};
        let Self { groups, aliases, services, subscriptions } = self;
        let packet = request.packet;
        if (packet.base_version(), packet.class_version()) != (1, class::version(class::SUBNET_ADMIN)) {
            return Err(mad::status::BAD_VERSION.into());
        }
        match (packet.method(), packet.attribute()) {
            (GET | GET_TABLE, PathRecord::ID) => paths::query(request, answer, aliases, groups),
            (GET_MULTI, MultiPathRecord::ID) => paths::query_many(request, answer, aliases),
            (GET, ClassPortInfo::ID) => inventory::class_port_info(request, answer),
            (GET | GET_TABLE, NodeRecord::ID) => inventory::nodes(request, answer),
            (GET | GET_TABLE, PortInfoRecord::ID) => inventory::ports(request, answer),
            (GET | GET_TABLE, LinkRecord::ID) => inventory::links(request, answer),
            (GET | GET_TABLE, SwitchInfoRecord::ID) => inventory::switches(request, answer),
            (GET | GET_TABLE, SlToVlRecord::ID) => inventory::sl_to_vl_tables(request, answer),
            (GET | GET_TABLE, VlArbitrationRecord::ID) => inventory::arbitration_tables(request, answer),
            (GET | GET_TABLE, PKeyRecord::ID) => inventory::p_key_tables(request, answer),
            (GET | GET_TABLE, LinearForwardingRecord::ID) => inventory::unicast_tables(request, answer),
            (GET | GET_TABLE, MulticastForwardingRecord::ID) => {
                inventory::multicast_tables(request, answer, groups.tables(Some(&request.view.subnet)))
            }
            (GET | GET_TABLE, SmInfoRecord::ID) => inventory::managers(request, answer),
            (GET | GET_TABLE, GuidInfoRecord::ID) => aliases.query(request, answer),
            (SET | DELETE, GuidInfoRecord::ID) => aliases.change(request, answer, groups, outputs),
            (GET | GET_TABLE, ServiceRecord::ID) => services.query(request, answer, aliases),
            (SET, ServiceRecord::ID) => services.register(request, answer, aliases),
            (DELETE, ServiceRecord::ID) => services.delete(request, answer, aliases),
            (GET | GET_TABLE, McMemberRecord::ID) => members::query(request, answer, groups),
            (SET, McMemberRecord::ID) => members::join(request, answer, groups, aliases),
            (DELETE, McMemberRecord::ID) => members::leave(request, answer, groups),
            (GET | GET_TABLE, InformInfoRecord::ID) => subscriptions.query(request, answer),
            (SET, InformInfo::ID) => subscriptions.change(request, answer),
            (GET | GET_TABLE | GET_MULTI | SET | DELETE, _) => Err(mad::status::UNSUPPORTED_ATTRIBUTE.into()),
            _ => Err(mad::status::UNSUPPORTED_METHOD.into()),
        }
    }

    /// Reports the groups that came and went, and returns the work that it took.
    fn announce_groups(&mut self, view: &View) -> u64 {
        let mut work = 0;
        for event in self.groups.take_events() {
            let change = if event.alive { SaTrap::GroupCreated } else { SaTrap::GroupDeleted };
            let audience = Audience::OfPartition(event.record.p_key());
            work += self.subscriptions.announce(view, change, event.record.mgid(), audience);
        }
        work
    }
}

/// A request, for the log.
fn describe(packet: &Packet) -> String {
    let mgid = || packet.payload::<McMemberRecord>().mgid();
    match (packet.method(), packet.attribute()) {
        (method::SET, McMemberRecord::ID) => format!("a join of multicast group {}", mgid()),
        (method::DELETE, McMemberRecord::ID) => format!("a leave of multicast group {}", mgid()),
        (method::SET, InformInfo::ID) => "a subscription".to_owned(),
        (method::SET | method::DELETE, ServiceRecord::ID) => "a change of a service".to_owned(),
        (method::SET | method::DELETE, GuidInfoRecord::ID) => "a change of alias GUIDs".to_owned(),
        (_, PathRecord::ID | MultiPathRecord::ID) => "a path query".to_owned(),
        (_, attribute) => format!("a query for attribute {attribute:#06x}"),
    }
}
