//! What is remembered of a port, so that its totals only ever rise, whoever clears the hardware's counters.

use mad::Layout;
use mad::perf::{PortCounters, PortCountersExtended};

/// A counter that is exported. Its name is that of its field in [`PortCounters`].
pub struct Exported {
    pub field: &'static str,
    pub metric: &'static str,
    pub help: &'static str,
    /// What one count stands for: data is counted in words of four bytes.
    pub scale: u64,
}

const fn events(field: &'static str, help: &'static str) -> Exported {
    Exported { field, metric: field, help, scale: 1 }
}

/// [`PortCountersExtended`] has the first four, which count traffic, and on some ports all.
pub const EXPORTED: [Exported; 17] = [
    Exported { field: "transmit_data", metric: "transmit_bytes", help: "Data sent.", scale: 4 },
    Exported { field: "receive_data", metric: "receive_bytes", help: "Data received.", scale: 4 },
    events("transmit_packets", "Packets sent."),
    events("receive_packets", "Packets received."),
    events("transmit_wait", "Ticks in which the port had data and could not send it."),
    events("symbol_errors", "Minor errors on the link's lanes."),
    events("link_error_recoveries", "Times the link recovered from errors."),
    events("link_downed", "Times the link failed to recover and went down."),
    events("receive_errors", "Packets received with an error."),
    events("receive_remote_physical_errors", "Packets received that an earlier link had damaged."),
    events("receive_switch_relay_errors", "Packets received that the switch could not forward."),
    events("transmit_discards", "Packets dropped because the port was down or congested."),
    events("transmit_constraint_errors", "Packets not sent because of their P_Key."),
    events("receive_constraint_errors", "Packets refused because of their P_Key."),
    events("local_link_integrity_errors", "Times physical errors passed their threshold."),
    events("excessive_buffer_overruns", "Times buffer overruns passed their threshold."),
    events("vl15_dropped", "Subnet-management packets dropped for lack of room."),
];
const TRAFFIC: usize = 4;
const LINK_DOWNED: usize = 7;

#[derive(Clone, Copy, Default)]
pub struct Total {
    last: Option<u64>,
    pub sum: u64,
    /// The hardware's counter has stopped at its highest value.
    pub is_saturated: bool,
}

impl Total {
    /// Returns the rise since the last reading. A fall means that somebody cleared the counter.
    fn note(&mut self, value: u64, width: usize) -> u64 {
        let rise = self.last.map(|last| value.checked_sub(last).unwrap_or(value));
        self.sum = self.sum.saturating_add(rise.unwrap_or(value));
        (self.last, self.is_saturated) = (Some(value), value == u64::MAX >> (64 - width));
        rise.unwrap_or(0)
    }
}

#[derive(Clone, Default)]
pub struct History {
    narrow: [Total; EXPORTED.len()],
    wide: [Total; EXPORTED.len()],
    had_link: bool,
    /// Drops that were seen in the port's state, and that its counter has yet to show.
    uncounted_drops: u64,
    pub flaps: u64,
    pub(super) last_read: LastRead,
}

/// The numbers of the last scrapes in which a port gave each thing.
#[derive(Clone, Default)]
pub(super) struct LastRead {
    pub state: u64,
    pub errors: u64,
    extended: u64,
}

fn note_all<L: Layout>(totals: &mut [Total], counters: &L) -> [u64; EXPORTED.len()] {
    std::array::from_fn(|index| {
        let field = L::FIELDS.iter().find(|field| field.name == EXPORTED[index].field);
        field
            .zip(totals.get_mut(index))
            .map_or(0, |(field, total)| total.note(field.number(counters.as_bytes()), field.width))
    })
}

impl History {
    /// Whether the port has ever given 64-bit error counters.
    pub fn has_wide_errors(&self) -> bool {
        self.wide[LINK_DOWNED].last.is_some()
    }

    pub fn note_link(&mut self, has_link: bool, scrape: u64) {
        if std::mem::replace(&mut self.had_link, has_link) && !has_link {
            self.flaps = self.flaps.saturating_add(1);
            self.uncounted_drops += 1;
        }
        self.last_read.state = scrape;
    }

    pub fn note_counters(&mut self, counters: &PortCounters, scrape: u64) {
        let rises = note_all(&mut self.narrow, counters);
        self.note_errors(rises[LINK_DOWNED], scrape);
    }

    /// `has_errors` says whether the error and wait counters in it mean something, which the node's capabilities tell.
    pub fn note_extended(&mut self, counters: &PortCountersExtended, has_errors: bool, scrape: u64) {
        let rises = note_all(&mut self.wide[..if has_errors { EXPORTED.len() } else { TRAFFIC }], counters);
        self.last_read.extended = scrape;
        if has_errors {
            self.note_errors(rises[LINK_DOWNED], scrape);
        }
    }

    /// LinkDownedCounter shows the flaps that fall between two scrapes.
    fn note_errors(&mut self, drops: u64, scrape: u64) {
        self.flaps = self.flaps.saturating_add(drops.saturating_sub(std::mem::take(&mut self.uncounted_drops)));
        self.last_read.errors = scrape;
    }

    /// The total of an [`EXPORTED`] counter, if this scrape has read it. A port that has ever given a 64-bit counter
    /// is not judged by its short one again.
    pub fn total(&self, index: usize, scrape: u64) -> Option<Total> {
        match self.wide[index] {
            wide @ Total { last: Some(_), .. } => (self.last_read.extended == scrape).then_some(wide),
            _ => (self.last_read.errors == scrape).then_some(self.narrow[index]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_exported_counter_is_a_field() {
        assert_eq!(EXPORTED[LINK_DOWNED].field, "link_downed");
        assert!(EXPORTED.iter().all(|counter| PortCounters::FIELDS.iter().any(|field| field.name == counter.field)));
    }

    #[test]
    fn a_drop_counts_once_however_it_is_seen() {
        let mut history = History::default();
        let mut flaps_after = |has_link, downed: Option<u8>| {
            history.note_link(has_link, 1);
            downed.inspect(|&downed| history.note_counters(&PortCounters::default().with_link_downed(downed), 1));
            history.flaps
        };
        assert_eq!(flaps_after(true, Some(250)), 0, "drops before the monitor started");
        assert_eq!(flaps_after(true, Some(252)), 2, "between scrapes");
        assert_eq!(flaps_after(false, None), 3, "by state alone");
        assert_eq!(flaps_after(true, Some(253)), 3, "the counter catches up");
        assert_eq!(flaps_after(true, Some(255)), 5);
        assert_eq!(flaps_after(false, Some(255)), 6, "with the counter saturated");
        assert_eq!(flaps_after(true, Some(1)), 7, "after a reset");
    }
}
