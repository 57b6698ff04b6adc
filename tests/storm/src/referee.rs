//! The rules that must hold at every moment, and not only once a fabric has settled.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use fabric::PortId;
use mad::attr::{LinearForwardingTable, NodeInfo, Notice, PortInfo, SwitchInfo};
use mad::{Attribute, Packet, method};
use sim::Simulator;
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

thread_local! {
    /// Whether the manager on this thread has been told of a change of a link since it last began a sweep.
    static HAS_UNSWEPT_TRAP: Cell<bool> = const { Cell::new(false) };
}

/// Sees every SMP of every manager, and their logs. Clones share everything.
#[derive(Clone, Default)]
pub struct Referee(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    first_breach: Option<String>,
    /// The entries by which packets circle, while loops are watched for.
    loops: Option<BTreeSet<(u16, PortId)>>,
    claims: u64,
}

impl Referee {
    /// While one master at a time writes, and knows what the switches hold, no forwarding loop may appear.
    pub fn watch_loops(&self, simulator: Option<&Simulator>) {
        self.0.lock().unwrap().loops = simulator.map(Simulator::forwarding_loops);
    }

    pub fn sent(&self, smp: &Packet) {
        if smp.is_directed() && smp.attribute() == NodeInfo::ID && smp.hop_count() == 0 {
            HAS_UNSWEPT_TRAP.set(false);
        }
    }

    pub fn received(&self, simulator: &Simulator, mad: &Packet) {
        if mad.method() == method::TRAP && mad.attribute() == Notice::ID && mad.payload::<Notice>().trap_number() == 128
        {
            HAS_UNSWEPT_TRAP.set(true);
        }
        let may_close_a_loop = match mad.attribute() {
            LinearForwardingTable::ID | SwitchInfo::ID => true,
            PortInfo::ID => mad.payload::<PortInfo>().state() == mad::PortState::Active,
            _ => false,
        };
        let mut notes = self.0.lock().unwrap();
        if let Some(before) = notes.loops.take_if(|_| may_close_a_loop && mad.is_directed()) {
            let now = simulator.forwarding_loops();
            if let Some((lid, port)) = now.difference(&before).next() {
                notes.first_breach.get_or_insert(format!("a write made LID {lid} circle through {port:?}"));
            }
            notes.loops = Some(now);
        }
    }

    pub fn verdict(&self) -> Result<(), String> {
        self.0.lock().unwrap().first_breach.clone().map_or(Ok(()), Err)
    }

    /// How often SUBNET UP has been said.
    pub fn claims(&self) -> u64 {
        self.0.lock().unwrap().claims
    }
}

impl<S: Subscriber> Layer<S> for Referee {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| {
            if format!("{value:?}").starts_with("SUBNET UP") {
                let mut notes = self.0.lock().unwrap();
                notes.claims += 1;
                if HAS_UNSWEPT_TRAP.get() {
                    notes.first_breach.get_or_insert("SUBNET UP was said before a trap 128 had been swept".into());
                }
            }
        });
    }
}
