//! MADs waiting for room in the wire's send queues.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{Address, Packet, PortError, Time, class};

/// Users' sends are refused from here on.
const BUSY_AT: usize = 4096;
/// From here on MADs are lost, as they may be anywhere on their way. Whoever waits for one asks again.
const LIMIT: usize = 2 * BUSY_AT;
/// How soon to offer a MAD again to a full send queue.
const RETRY: Duration = Duration::from_millis(1);

/// One queue for QP0 and one for QP1. A data lane without credits stalls QP1, and must not hold up the SMPs that
/// could cure it.
#[derive(Default)]
pub(crate) struct Outbox {
    queues: [VecDeque<(Address, Packet)>; 2],
    due: Time,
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
        if queue.len() < LIMIT {
            queue.push_back((to, packet));
        }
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
            while let Some((to, packet)) = queue.front()
                && send(to, packet)?
            {
                queue.pop_front();
                sent = true;
            }
        }
        self.due = now + RETRY;
        Ok(sent)
    }
}
