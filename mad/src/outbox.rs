//! MADs waiting for room in the wire's send queues.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::{Address, Packet, PortError, Time, class};

/// At this length, a MAD that is no response and awaits none is refused as Busy.
const BUSY_AT: usize = 4096;
/// At this length MADs are dropped, as any hop may drop them. Whoever waits for one asks again.
const LIMIT: usize = 2 * BUSY_AT;
/// At this length each destination may add only `SHARE` answers, so that one host's flood leaves room for others.
const CROWDED_AT: usize = 1024;
const SHARE: usize = 256;
/// How soon to offer a MAD again to a full send queue.
const RETRY: Duration = Duration::from_millis(1);

/// One queue for QP0 and one for QP1. A data VL without credits stalls QP1, and must not hold up the SMPs that
/// could cure it.
#[derive(Default)]
pub(crate) struct Outbox {
    /// With whether the MAD counts in `shares`.
    queues: [VecDeque<(Address, Packet, bool)>; 2],
    /// By LID, and whether they are for QP0.
    shares: FxHashMap<(u16, bool), usize>,
    due: Time,
}

/// Whether another host could have caused this MAD: a response, or RMPP's answer to a segment.
fn is_answer(packet: &Packet) -> bool {
    packet.is_response() || packet.is_rmpp_control()
}

fn queue_of(packet: &Packet) -> usize {
    usize::from(!class::is_subnet_management(packet.class()))
}

impl Outbox {
    pub fn push(&mut self, to: Address, packet: Packet) {
        let queue = &mut self.queues[queue_of(&packet)];
        if queue.is_empty() {
            self.due = Time::ZERO;
        }
        if queue.len() >= LIMIT {
            return;
        }
        let counts = queue.len() >= CROWDED_AT && is_answer(&packet);
        if counts {
            let used = self.shares.entry((to.lid, to.qp == 0)).or_default();
            if *used >= SHARE {
                return;
            }
            *used += 1;
        }
        queue.push_back((to, packet, counts));
    }

    /// Whether the MAD would be the next of its queue.
    pub fn is_clear_for(&self, packet: &Packet) -> bool {
        self.queues[queue_of(packet)].is_empty()
    }

    pub fn is_busy_for(&self, packet: &Packet) -> bool {
        self.queues[queue_of(packet)].len() >= BUSY_AT
    }

    pub fn waiting_for_qp1(&self) -> usize {
        self.queues[1].len()
    }

    pub fn deadline(&self) -> Time {
        if self.queues.iter().all(VecDeque::is_empty) { Time::NEVER } else { self.due }
    }

    /// Offers MADs until `send` refuses one of each queue. Returns whether it took any.
    pub fn drain(
        &mut self,
        now: Time,
        mut send: impl FnMut(&Address, &Packet) -> Result<bool, PortError>,
    ) -> Result<bool, PortError> {
        let mut sent = false;
        for queue in &mut self.queues {
            while let Some((to, packet, counts)) = queue.front()
                && send(to, packet)?
            {
                if *counts {
                    match self.shares.get_mut(&(to.lid, to.qp == 0)) {
                        Some(used @ 2..) => *used -= 1,
                        _ => drop(self.shares.remove(&(to.lid, to.qp == 0))),
                    }
                }
                queue.pop_front();
                sent = true;
            }
        }
        self.due = now + RETRY;
        Ok(sent)
    }
}
