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

struct Stray {
    expiry: Time,
    modifier: u32,
    /// The contents of the latest write to its place.
    data: [u8; 64],
    is_overtaken: bool,
}

/// A write that a late copy of an older one may have undone.
pub(crate) struct Undone {
    /// That of the end port.
    pub guid: u64,
    pub attribute: u16,
    pub modifier: u32,
    pub data: [u8; 64],
}

/// Each lasts for [`LIFETIME`], or to the end of the sweep that is then at work.
#[derive(Default)]
pub(crate) struct Strays {
    /// By port GUID and attribute, the oldest first.
    by_target: FxHashMap<(u64, u16), VecDeque<Stray>>,
    expiries: VecDeque<(Time, (u64, u16))>,
}

impl Strays {
    /// Notes a Set of which some copy was not answered.
    pub fn add(&mut self, now: Time, guid: u64, set: &Packet, is_overtaken: bool) {
        let stray = Stray { expiry: now + LIFETIME, modifier: set.modifier(), data: contents(set), is_overtaken };
        self.push((guid, set.attribute()), stray);
    }

    /// The same for one that clears a switch's PortStateChange. A late copy hides any change since.
    pub fn add_acknowledgement(&mut self, now: Time, guid: u64) {
        self.push(
            (guid, SwitchInfo::ID),
            Stray { expiry: now + LIFETIME, modifier: 0, data: [0; 64], is_overtaken: true },
        );
    }

    fn push(&mut self, target: (u64, u16), stray: Stray) {
        self.expiries.push_back((stray.expiry, target));
        self.by_target.entry(target).or_default().push_back(stray);
    }

    pub fn is_empty(&self) -> bool {
        self.expiries.is_empty()
    }

    /// Notes a Set that is being sent.
    pub fn overtake(&mut self, guid: u64, set: &Packet) {
        for stray in self.by_target.get_mut(&(guid, set.attribute())).into_iter().flatten() {
            if overlap(set.attribute(), stray.modifier, set.modifier()) && stray.data != contents(set) {
                (stray.data, stray.is_overtaken) = (contents(set), true);
            }
        }
    }

    /// When no late copy can come any more for the place that `smp` reads or writes.
    pub fn clear_at(&self, guid: u64, smp: &Packet) -> Option<Time> {
        let mut strays = self.by_target.get(&(guid, smp.attribute()))?.iter();
        strays.rfind(|stray| stray.modifier == smp.modifier()).map(|stray| stray.expiry)
    }

    /// When the last of the copies that can undo a newer write expires.
    pub fn harmless_at(&self) -> Option<Time> {
        self.by_target.values().flatten().filter(|stray| stray.is_overtaken).map(|stray| stray.expiry).max()
    }

    pub fn deadline(&self) -> Time {
        self.expiries.front().map_or(Time::NEVER, |&(expiry, _)| expiry)
    }

    /// Forgets the copies that can no longer come, up to the next that may have done harm.
    pub fn expire(&mut self, now: Time) -> Option<Undone> {
        while let Some((_, target @ (guid, attribute))) = self.expiries.pop_front_if(|(expiry, _)| *expiry <= now) {
            let strays = self.by_target.get_mut(&target)?;
            let Stray { modifier, data, is_overtaken, .. } = strays.pop_front()?;
            if strays.is_empty() {
                self.by_target.remove(&target);
            }
            if is_overtaken {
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
