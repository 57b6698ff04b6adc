//! Keeping a flapping link between switches out of the routes, so that jobs do not lose packets each time it drops.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fabric::discovery::Discovered;
use fabric::{PortId, Topology};
use mad::{PortState, Time};
use rustc_hash::FxHashMap;

use crate::drains::{Drain, Place};

/// A link is damped at this many drops within `WINDOW`.
const DROPS: usize = 5;
const WINDOW: Duration = Duration::from_secs(60);
/// It stays out for so long after its last drop. That doubles with each further `DROPS`, up to the longest.
const FIRST_HOLD: Duration = Duration::from_secs(60);
const LONGEST_HOLD: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub(crate) struct FlappingLink {
    pub link: Drain,
    latest_drops: VecDeque<Time>,
    /// The drops since the first of those that damped it.
    pub drops: u32,
    /// While it is damped: since and until when.
    pub damped: Option<(Time, Time)>,
    /// Until then, a link that is damped again stays out for longer.
    remembered_until: Time,
}

/// The links that have dropped lately, by the GUID and number of their lower end.
#[derive(Clone, Debug, Default)]
pub(crate) struct Damping(BTreeMap<(u64, u8), FlappingLink>);

impl Damping {
    /// Counts the links between switches that were in service when a sweep ended, and that the next one finds without it.
    pub fn note_drops(&mut self, now: Time, before: &Discovered, after: &Discovered) {
        let (topology, ids) = (&before.topology, before.topology.counterparts(&after.topology));
        let is_serving =
            |fabric: &Discovered, port| fabric.port(port).map(|data| data.info.state() >= PortState::Armed);
        let has_dropped = |end: PortId| {
            let is_now = ids[end.node.index()].and_then(|id| is_serving(after, id.port(end.number)));
            (is_serving(before, end), is_now) == (Some(true), Some(false))
        };
        for (a, b) in
            topology.links().filter(|&(a, b)| joins_two_switches(topology, a) && (has_dropped(a) || has_dropped(b)))
        {
            let key = |end: &PortId| (topology[end.node].guid, end.number);
            let lower = std::cmp::min_by_key(a, b, key);
            let link = Drain::at(topology, lower);
            let new = || FlappingLink {
                link: link.clone(),
                latest_drops: VecDeque::new(),
                drops: 0,
                damped: None,
                remembered_until: now,
            };
            let known = self.0.entry(key(&lower)).or_insert_with(new);
            known.link = link;
            known.note_drop(now);
        }
    }

    /// Lets in the links whose time is over.
    pub fn expire(&mut self, now: Time) {
        for known in self.0.values_mut() {
            if known.damped.take_if(|(_, until)| *until <= now).is_some() {
                tracing::info!("link no longer damped: {}", known.link);
            }
        }
        self.0.retain(|_, known| known.damped.is_some() || now < known.remembered_until);
    }

    /// When the next link is to be let in.
    pub fn deadline(&self) -> Time {
        self.0.values().filter_map(|known| Some(known.damped?.1)).min().unwrap_or(Time::NEVER)
    }

    /// The links that flap, the first to be damped first, each with whether it may stay out. At most half of a switch's
    /// links to other switches may.
    pub fn flapping(&self, topology: &Topology) -> Vec<(&FlappingLink, bool)> {
        let mut flapping: Vec<_> = self.0.values().filter(|known| known.damped.is_some()).collect();
        flapping.sort_by_key(|known| known.damped.map(|(since, _)| since));
        let ends = |known: &'_ FlappingLink| {
            [Some(known.link.place.clone()), known.link.far_end.clone()].into_iter().flatten()
        };
        // By GUID. A link that is down just now counts too, or the choice would flap with it.
        let mut links = FxHashMap::<u64, usize>::default();
        for end in flapping.iter().flat_map(|known| ends(known)) {
            let is_down = end.find(topology).is_none_or(|port| topology.peer(port).is_none());
            *links.entry(end.guid).or_insert_with(|| links_up(topology, &end)) += usize::from(is_down);
        }
        let mut admit = |known: &FlappingLink| {
            let fits = ends(known).all(|end| links[&end.guid] >= 2);
            ends(known).filter(|_| fits).for_each(|end| _ = links.entry(end.guid).and_modify(|left| *left -= 2));
            fits
        };
        flapping.into_iter().map(|known| (known, admit(known))).collect()
    }
}

fn joins_two_switches(topology: &Topology, port: PortId) -> bool {
    let is_another_switch = |peer: PortId| peer.node != port.node && topology[peer.node].is_switch();
    topology[port.node].is_switch() && topology.peer(port).is_some_and(is_another_switch)
}

fn links_up(topology: &Topology, on: &Place) -> usize {
    let Some(PortId { node, .. }) = on.find(topology) else { return 0 };
    topology[node].cables().filter(|(number, _)| joins_two_switches(topology, node.port(*number))).count()
}

impl FlappingLink {
    fn note_drop(&mut self, now: Time) {
        self.latest_drops.retain(|&at| now - at < WINDOW);
        self.latest_drops.push_back(now);
        self.remembered_until = self.remembered_until.max(now + WINDOW);
        let counted = if self.damped.is_some() { 1 } else { DROPS };
        if self.latest_drops.len() < counted {
            return;
        }
        self.latest_drops.clear();
        self.drops = self.drops.saturating_add(counted as u32);
        let hold = (FIRST_HOLD * (1 << (self.drops / DROPS as u32 - 1).min(8))).min(LONGEST_HOLD);
        if self.damped.is_none() {
            let (link, seconds) = (&self.link, hold.as_secs());
            tracing::warn!("link damped for at least {seconds} s, after {DROPS} drops in a minute: {link}");
        }
        self.damped = Some((self.damped.map_or(now, |(since, _)| since), now + hold));
        self.remembered_until = now + 3 * hold;
    }
}
