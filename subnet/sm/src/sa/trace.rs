//! One path: what the forwarding tables, the partitions and the QoS policy make of it.
//!
//! The rules are those of OpenSM's `pr_rcv_get_path_parms` (osm_sa_path_record.c).

use fabric::PortId;
use mad::DirectedPath;
use mad::attr::{capability, capability2};
use mad::sa::{Mtu, PathRate, PathRecord, Selector, status};

use super::request::{Constraint, Rejection, SaResult};
use super::view::View;
use crate::partitions::{self, base};
use crate::qos_policy::{Criteria, End, Level};

/// What a query asks of every path.
pub struct Constraints {
    asked: Criteria,
    sl: Option<u8>,
    raw_traffic: bool,
    pub reversible: bool,
    mtu: Constraint<Mtu>,
    rate: Constraint<PathRate>,
    packet_life: Constraint<u8>,
}

/// One LID of an end port.
#[derive(Clone, Copy)]
pub struct Terminal {
    pub port: PortId,
    pub lid: u16,
}

/// What the links of a route can carry.
struct Route {
    mtu: Mtu,
    rate: PathRate,
    /// A bit for each SL that no hop drops.
    live_sls: u16,
}

impl Constraints {
    pub fn read(query: &PathRecord, mask: u64) -> SaResult<Self> {
        type R = PathRecord;
        let has = |components| mask & components == components;
        if mask & R::SERVICE_ID != 0 && !has(R::SERVICE_ID) {
            return Err(Rejection::new(status::INSUFFICIENT_COMPONENTS, "it gives half a service ID"));
        }
        let has_life = has(R::PACKET_LIFE_SELECTOR | R::PACKET_LIFE);
        Ok(Self {
            asked: Criteria {
                service_id: has(R::SERVICE_ID).then(|| query.service_id()),
                qos_class: has(R::QOS_CLASS).then(|| query.qos_class()),
                p_key: has(R::P_KEY).then(|| query.p_key()),
            },
            sl: has(R::SL).then(|| query.sl()),
            raw_traffic: has(R::RAW_TRAFFIC) && query.raw_traffic(),
            reversible: has(R::REVERSIBLE) && query.reversible(),
            mtu: Constraint::read(has(R::MTU_SELECTOR | R::MTU), query.mtu_selector(), query.mtu())?,
            rate: Constraint::read(has(R::RATE_SELECTOR | R::RATE), query.rate_selector(), query.rate())?,
            packet_life: Constraint::read(has_life, query.packet_life_selector(), query.packet_life())?,
        })
    }
}

/// The record of the path between two LIDs, without its GIDs, if there is one that meets the constraints.
pub fn path(view: &View, constraints: &Constraints, from: Terminal, to: Terminal) -> Option<PathRecord> {
    let settings = &view.policy.settings;
    let [there, back] = follow_both_ways(view, from, to)?;
    let mut route = there?;
    let unrestricted = Level::default();
    let level = level(view, constraints.asked, from.port, to.port).unwrap_or(&unrestricted);
    let p_key = p_key(view, constraints, level, from.port, to.port)?;

    let sl = match (constraints.sl, level.sl) {
        (Some(asked), Some(imposed)) if asked != imposed => return None,
        (Some(sl), _) | (_, Some(sl)) => sl,
        _ if settings.qos => view.policy.partitions.sl(p_key),
        _ => 0,
    };
    let carries_sl = |route: &Route| route.live_sls >> sl & 1 != 0;
    let back = back.filter(carries_sl);
    if !carries_sl(&route) || (constraints.reversible && back.is_none()) {
        return None;
    }
    // The answer to a reversible path comes back with the same MTU, perhaps over other links.
    if let Some(back) = &back {
        route.mtu = route.mtu.min(back.mtu);
    }

    let mtu = constraints.mtu.best(route.mtu.min(level.mtu_limit.unwrap_or(Mtu::LARGEST)))?;
    let rate = route.rate.min(level.rate_limit.unwrap_or(PathRate::FASTEST));
    let rate = known_rate(view, to.port, known_rate(view, from.port, constraints.rate.best(rate)?));
    if !constraints.rate.admits(rate) {
        return None;
    }
    let life = if from.port == to.port { 0 } else { level.packet_life.unwrap_or(settings.subnet_timeout) };
    let life = constraints.packet_life.best(life)?;

    let exactly = Selector::Exactly as u8;
    let record = PathRecord::default().with_slid(from.lid).with_dlid(to.lid).with_reversible(back.is_some());
    let record = record.with_raw_traffic(constraints.raw_traffic).with_sl(sl);
    let record = record.with_p_key(if constraints.raw_traffic { 0 } else { p_key });
    let record = record.with_mtu_selector(exactly).with_mtu(mtu.code());
    let record = record.with_rate_selector(exactly).with_rate(rate.code());
    Some(record.with_packet_life_selector(exactly).with_packet_life(life))
}

/// Follows the forwarding tables there and back. The two walks are interleaved, so that their cache misses overlap.
fn follow_both_ways(view: &View, from: Terminal, to: Terminal) -> Option<[Option<Route>; 2]> {
    let mut walks = [Walk::new(view, from.port, to)?, Walk::new(view, to.port, from)?];
    for _ in 0..=DirectedPath::MAX_HOPS + 1 {
        for walk in &mut walks {
            walk.at = walk.at.and_then(|at| if at == walk.to.port { Some(at) } else { walk.step(view, at) });
        }
        if walks.iter().all(|walk| walk.at.is_none_or(|at| at == walk.to.port)) {
            break;
        }
    }
    Some(walks.map(|walk| (walk.at == Some(walk.to.port)).then_some(walk.route)))
}

/// A packet on its way.
struct Walk {
    /// `None` once it is lost.
    at: Option<PortId>,
    is_in_switch: bool,
    has_left: bool,
    to: Terminal,
    route: Route,
}

impl Walk {
    fn new(view: &View, from: PortId, to: Terminal) -> Option<Self> {
        let (first, last) = (view.hops().get(from)?, view.hops().get(to.port)?);
        let route = Route { mtu: first.mtu.min(last.mtu), rate: first.rate.min(last.rate), live_sls: u16::MAX };
        Some(Self { at: Some(from), is_in_switch: first.is_switch, has_left: false, to, route })
    }

    /// Returns the next port that the packet reaches.
    fn step(&mut self, view: &View, at: PortId) -> Option<PortId> {
        let exit = match self.is_in_switch {
            true => at.node.port(*view.subnet.unicast(at.node).get(usize::from(self.to.lid))?),
            false if self.has_left => return None,
            false => at,
        };
        if exit.number == 0 {
            return (exit == self.to.port).then_some(exit);
        }
        let hop = view.hops().get(exit)?;
        self.route.mtu = self.route.mtu.min(hop.link_mtu);
        self.route.rate = self.route.rate.min(hop.rate);
        self.route.live_sls &= hop.live_sls;
        (self.is_in_switch, self.has_left) = (hop.next_is_switch, true);
        hop.next
    }
}

fn level(view: &View, asked: Criteria, from: PortId, to: PortId) -> Option<&Level> {
    let policy = view.policy.qos_policy.as_ref().filter(|_| view.policy.settings.qos)?;
    let end = |port: PortId| End {
        guid: view.guid(port),
        kind: view.topology()[port.node].kind,
        is_manager: view.own_port() == Some(port),
        description: &view.description(port.node).0,
        number: port.number,
        p_keys: view.p_keys(port),
    };
    Some(policy.level(asked, &end(from), &end(to), &view.policy.partitions))
}

fn p_key(view: &View, constraints: &Constraints, level: &Level, from: PortId, to: PortId) -> Option<u16> {
    let (source, destination) = (view.p_keys(from), view.p_keys(to));
    let usable =
        |&key: &u16| partitions::may_talk_on(source, destination, key) && level.partitions.admits(Some(base(key)));
    match constraints.asked.p_key {
        Some(key) if !constraints.raw_traffic => Some(key).filter(usable),
        // So `srp_daemon` finds the LID of a target, which may be a limited member. OpenSM's answer has no key.
        _ if constraints.raw_traffic && from == to => partitions::common_key(source, destination).or(Some(0)),
        _ if level.partitions.is_empty() => partitions::common_key(source, destination),
        _ => source.iter().copied().filter(usable).min_by_key(|&key| base(key)),
    }
}

/// The fastest rate up to `rate` whose code a port understands: those for 2x and HDR links came
/// late (OpenSM, osm_helper.c `ib_path_rate_2x_hdr_fixups`).
fn known_rate(view: &View, port: PortId, rate: PathRate) -> PathRate {
    let (needs, instead) = match rate.mbps() {
        28_000 => (capability2::WIDTH_2X, 25_000),
        50_000 => (capability2::WIDTH_2X | capability2::HDR, 40_000),
        400_000 | 600_000 => (capability2::HDR | capability2::NDR, 300_000),
        _ => return rate,
    };
    let info = view.info(port).filter(|info| info.capability_mask() & capability::CAPABILITY_MASK_2 != 0);
    if info.is_some_and(|info| info.capability_mask2() & needs != 0) { rate } else { PathRate::at_most(instead) }
}
