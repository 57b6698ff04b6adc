//! Writes that may still be on their way.
//!
//! A Set that timed out may only be late, and SMPs carry no sequence number. If it arrives after a newer write of the
//! same thing, it undoes that, and the node's answer goes to nobody. So such a node is programmed again, once the late
//! copy can no longer come. A forwarding table that is undone could hold a loop, so its newer write waits instead.

use std::collections::VecDeque;
use std::time::Duration;

use mad::attr::{SlToVlTable, SwitchInfo};
use mad::{Attribute, Packet, Time};
use rustc_hash::FxHashMap;

/// Twice the longest way to any port that OpenSM's default `subnet_timeout` of 18 allows: 4.096 µs × 2^18.
const LIFETIME: Duration = Duration::from_nanos(4096 << 19);

struct LateSet {
    expiry: Time,
    modifier: u32,
    /// The contents of the latest write to its place.
    data: [u8; 64],
    is_superseded: bool,
}

/// A write that a late copy of an older one may have undone.
pub(crate) struct Undone {
    /// The GUID of the end port.
    pub guid: u64,
    pub attribute: u16,
    pub modifier: u32,
    pub data: [u8; 64],
}

/// The Sets that may still arrive. Each is forgotten after [`LIFETIME`] or, if a sweep is running then, at its end.
#[derive(Default)]
pub(crate) struct LateSets {
    /// By port GUID and attribute, the oldest first.
    by_target: FxHashMap<(u64, u16), VecDeque<LateSet>>,
    expiries: VecDeque<(Time, (u64, u16))>,
}

impl LateSets {
    /// Notes a Set of which some copy was not answered.
    pub fn add(&mut self, now: Time, guid: u64, set: &Packet, is_superseded: bool) {
        let late = LateSet { expiry: now + LIFETIME, modifier: set.modifier(), data: contents(set), is_superseded };
        self.push((guid, set.attribute()), late);
    }

    /// The same for one that clears a switch's PortStateChange. A late copy hides any change since.
    pub fn add_port_state_change_clear(&mut self, now: Time, guid: u64) {
        self.push(
            (guid, SwitchInfo::ID),
            LateSet { expiry: now + LIFETIME, modifier: 0, data: [0; 64], is_superseded: true },
        );
    }

    fn push(&mut self, target: (u64, u16), late: LateSet) {
        self.expiries.push_back((late.expiry, target));
        self.by_target.entry(target).or_default().push_back(late);
    }

    pub fn is_empty(&self) -> bool {
        self.expiries.is_empty()
    }

    /// Notes a Set that is being sent.
    pub fn supersede(&mut self, guid: u64, set: &Packet) {
        for late in self.by_target.get_mut(&(guid, set.attribute())).into_iter().flatten() {
            if overlap(set.attribute(), late.modifier, set.modifier()) && late.data != contents(set) {
                (late.data, late.is_superseded) = (contents(set), true);
            }
        }
    }

    /// When no late copy can come any more for the place that `smp` reads or writes.
    pub fn clear_at(&self, guid: u64, smp: &Packet) -> Option<Time> {
        let mut late_sets = self.by_target.get(&(guid, smp.attribute()))?.iter();
        late_sets.rfind(|late| late.modifier == smp.modifier()).map(|late| late.expiry)
    }

    /// When the last of the copies that can undo a newer write expires.
    pub fn harmless_at(&self) -> Option<Time> {
        self.by_target.values().flatten().filter(|late| late.is_superseded).map(|late| late.expiry).max()
    }

    pub fn deadline(&self) -> Time {
        self.expiries.front().map_or(Time::NEVER, |&(expiry, _)| expiry)
    }

    /// Forgets the copies that can no longer come, up to the next that may have done harm.
    pub fn expire(&mut self, now: Time) -> Option<Undone> {
        while let Some((_, target @ (guid, attribute))) = self.expiries.pop_front_if(|(expiry, _)| *expiry <= now) {
            let late_sets = self.by_target.get_mut(&target)?;
            let LateSet { modifier, data, is_superseded, .. } = late_sets.pop_front()?;
            if late_sets.is_empty() {
                self.by_target.remove(&target);
            }
            if is_superseded {
                return Some(Undone { guid, attribute, modifier, data });
            }
        }
        None
    }
}

fn contents(smp: &Packet) -> [u8; 64] {
    smp.data().try_into().unwrap_or([0; 64])
}

/// Whether two modifiers of an attribute can select the same table.
fn overlap(attribute: u16, one: u32, other: u32) -> bool {
    match attribute {
        SlToVlTable::ID => (one | other) & SlToVlTable::ALL_OUTPUT_PORTS != 0 || one as u8 == other as u8,
        _ => one == other,
    }
}
