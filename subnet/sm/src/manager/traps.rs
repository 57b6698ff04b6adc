//! Traps: each is repressed, and those within a limit are logged, passed on and acted on.

use std::time::Duration;

use mad::attr::Notice;
use mad::{Address, Packet, Time};
use rustc_hash::FxHashMap;

use super::Manager;
use crate::outcome::Role;
use crate::subnet::Subnet;

/// Trap numbers and the flags of trap 144 (OpenSM's ib_types.h, `SM_*_TRAP` and `TRAP_144_MASK_*`).
const LINK_STATE: u16 = 128;
const LINK_INTEGRITY: u16 = 129;
const BUFFER_OVERRUN: u16 = 130;
const WATCHDOG: u16 = 131;
pub(super) const LOCAL_CHANGE: u16 = 144;
const SYSTEM_GUID: u16 = 145;
const BAD_M_KEY: u16 = 256;
const BAD_P_KEY: u16 = 257;
const BAD_Q_KEY: u16 = 258;
const DESCRIPTION_CHANGED: u16 = 1;
pub(super) const PRIORITY_CHANGED: u16 = 8;

/// In each period, this many traps of one number from one port count, and this many in all.
const PERIOD: Duration = Duration::from_secs(10);
const MOST_FROM_ONE: u32 = 10;
const MOST_IN_ALL: u32 = 1000;
/// Both ends of a cable report it, and a switch all its cables; one sweep should serve them all.
const SWEEP_DELAY: Duration = Duration::from_millis(5);
/// How long a trap beyond the limit may wait for its sweep.
pub(super) const THROTTLED_SWEEP_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct TrapCounts {
    period_ends: Time,
    by_source: FxHashMap<(u16, u16), u32>,
    admitted: u32,
    suppressed: u64,
}

impl TrapCounts {
    fn admit(&mut self, now: Time, lid: u16, number: u16) -> bool {
        if now >= self.period_ends {
            if self.suppressed > 0 {
                tracing::warn!("{} more traps were repressed but not logged", self.suppressed);
            }
            *self = Self { period_ends: now + PERIOD, ..Self::default() };
        }
        if self.admitted < MOST_IN_ALL {
            let count = self.by_source.entry((lid, number)).or_default();
            *count = count.saturating_add(1);
            if *count <= MOST_FROM_ONE {
                self.admitted += 1;
                return true;
            } else if *count == MOST_FROM_ONE + 1 {
                let number = if number == 0 { "of unknown kind".into() } else { number.to_string() };
                tracing::warn!("trap {number} from LID {lid} keeps coming, and is not logged for now");
            }
        }
        self.suppressed += 1;
        false
    }
}

impl Manager {
    pub(super) fn take_trap(&mut self, now: Time, from: Address, trap: Packet) {
        let mut notice: Notice = trap.payload();
        self.counters.traps += 1;
        let number = if notice.is_generic() { notice.trap_number() } else { 0 };
        // After a restart the switches still send their traps here, while the first sweep decides who is master.
        self.progress.link_has_changed |= number == LINK_STATE;
        if self.role != Role::Master {
            return;
        }
        let subnet = self.subnet.as_ref();
        // A trap from our own port comes with LID 0.
        let ours = subnet.map(|subnet| subnet.topology()[subnet.fabric.origin].lid);
        let lid = if from.lid == 0 { ours.unwrap_or(0) } else { from.lid };
        let sender = subnet.and_then(|subnet| subnet.fabric.port(subnet.by_lid(lid)?));
        let m_key = sender.map_or(self.policy.config.m_key, |port| port.m_key);
        let lease = sender.map_or(self.policy.config.m_key_lease_period, |port| port.info.m_key_lease_period());
        let node = subnet.and_then(|subnet| Some(subnet.topology()[subnet.by_lid(lid)?.node].guid));

        // Unknown numbers count as one, or a host could vary them to use up the limit for all.
        let is_known = matches!(number, LINK_STATE..=WATCHDOG | LOCAL_CHANGE | SYSTEM_GUID | BAD_M_KEY..=BAD_Q_KEY);
        let admitted = self.traps.admit(now, lid, if is_known { number } else { 0 });
        if admitted {
            // The address cannot be forged as easily as the notice's own field.
            notice.set_issuer_lid(lid);
            match number {
                LINK_STATE | LOCAL_CHANGE | SYSTEM_GUID => {
                    tracing::info!("{}", describe(subnet, &notice))
                }
                _ => tracing::warn!("{}", describe(subnet, &notice)),
            }
            self.sa.notice(&notice);
        }
        self.reply(Address { lid, ..from }, trap.into_response(0).with_m_key(m_key));

        // Reading a port with the right M_Key ends the lease that a wrong one has started.
        let leased = number == BAD_M_KEY && lease != 0;
        let changed = matches!(number, LOCAL_CHANGE | SYSTEM_GUID);
        if changed || leased || number == LINK_STATE {
            self.suspects.extend(node);
        }
        if leased || number == LINK_STATE || changed && self.policy.config.sweep_on_trap {
            self.sweep_by(now + if admitted { SWEEP_DELAY } else { THROTTLED_SWEEP_DELAY });
        }
    }
}

fn describe(subnet: Option<&Subnet>, notice: &Notice) -> String {
    let at = |lid: u16, number: Option<u8>| {
        let found = subnet.and_then(|subnet| Some((subnet, subnet.by_lid(lid)?)));
        let Some((subnet, end)) = found else { return format!("LID {lid}") };
        let port = end.node.port(number.unwrap_or(end.number));
        match subnet.topology().port(port) {
            Some(_) if port.number != 0 => format!("LID {lid}, {}", subnet.fabric.link_name(port)),
            _ => format!("LID {lid}, {}", subnet.topology().node_name(end.node)),
        }
    };
    let (number, issuer) = (notice.trap_number(), notice.issuer_lid());
    if !notice.is_generic() {
        return format!("a vendor's trap from {}", at(issuer, None));
    }
    let bad_key = |kind: &str| {
        let (source, target) = (at(notice.lid(), None), at(notice.destination_lid(), None));
        format!("bad {kind} {:#x} on SL {} from {source} to {target}", notice.bad_key(), notice.sl())
    };
    let local_change = |flag| notice.other_local_changes() && notice.change_flags() & flag != 0;
    let what = match number {
        LINK_STATE => "a link changed state".into(),
        LINK_INTEGRITY => "local link integrity threshold reached".into(),
        BUFFER_OVERRUN => "excessive buffer overruns".into(),
        WATCHDOG => "flow control update watchdog expired".into(),
        LOCAL_CHANGE if local_change(DESCRIPTION_CHANGED) => "the description changed".into(),
        LOCAL_CHANGE if local_change(PRIORITY_CHANGED) => "a manager's priority changed".into(),
        LOCAL_CHANGE => format!("capabilities are now {:#010x}", notice.capability_mask()),
        SYSTEM_GUID => format!("the system image GUID is now {:#018x}", notice.system_guid()),
        BAD_M_KEY => {
            let (attribute, source) = (notice.bad_attribute(), at(notice.lid(), None));
            format!("bad M_Key for attribute {attribute:#06x} from {source}")
        }
        BAD_P_KEY => bad_key("P_Key"),
        BAD_Q_KEY => bad_key("Q_Key"),
        _ => "unknown".into(),
    };
    let port = (LINK_INTEGRITY..=WATCHDOG).contains(&number).then(|| notice.port());
    format!("trap {number} ({what}) from {}", at(issuer, port))
}
