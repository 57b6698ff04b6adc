//! The half of a connection that sends requests, and goes back to the first one that was not answered.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use mad::Time;

use super::*;

/// A long read is asked for in parts of this many packets, and a long message acknowledged as often.
const BURST: u64 = WINDOW / 4;
/// 268 ms. A shorter timeout would take a busy host, on which the peer is only a thread, for a cut link.
const SHORTEST_TIMEOUT: u8 = 16;
/// Any shorter, and a card that retries for ever would leave its driver no time to post the receive.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const RETRY_FOR_EVER: u8 = 7;

struct Pending {
    request: Request,
    /// Its sequence numbers, which do not wrap here.
    psns: Range<u64>,
}

impl Pending {
    /// Whether only its own response can complete it.
    fn fetches(&self) -> bool {
        !matches!(self.request.operation, Operation::Send | Operation::Write)
    }
}

pub(super) struct Requester {
    mtu: usize,
    persistence: Persistence,
    pending: VecDeque<Pending>,
    unanswered: u64,
    next: u64,
    /// Just past the last number that was ever sent.
    sent: u64,
    retries: u8,
    not_ready_retries: u8,
    /// It has gone back, and nothing has been answered since.
    recovering: bool,
    /// Until the deadline, because the peer had no receive.
    paused: bool,
    failed: bool,
    pub deadline: Time,
}

impl Requester {
    pub fn new(mtu: usize, psn: u32, persistence: Persistence) -> Self {
        Self {
            mtu,
            persistence,
            pending: VecDeque::new(),
            unanswered: psn.into(),
            next: psn.into(),
            sent: psn.into(),
            retries: 0,
            not_ready_retries: 0,
            recovering: false,
            paused: false,
            failed: false,
            deadline: Time::NEVER,
        }
    }

    pub fn run(&mut self, adapter: &mut impl Adapter) {
        if self.deadline != Time::NEVER && self.deadline <= adapter.now() {
            self.deadline = Time::NEVER;
            if !std::mem::take(&mut self.paused) {
                self.retry(adapter);
            }
        }
        while !self.failed && !self.paused && self.send_next(adapter) {}
        let timeout = self.persistence.timeout;
        if self.deadline == Time::NEVER && self.unanswered < self.next && timeout != 0 {
            self.deadline = adapter.now() + Duration::from_nanos(4096 << timeout.max(SHORTEST_TIMEOUT));
        }
    }

    /// Says whether there may be more to do.
    fn send_next(&mut self, adapter: &mut impl Adapter) -> bool {
        let place = self.pending.partition_point(|pending| pending.psns.end <= self.next);
        if place == self.pending.len() {
            let Some(request) = adapter.next_request() else { return false };
            let packets = u64::from(request.details.length).div_ceil(self.mtu as u64).max(1);
            self.pending.push_back(Pending { request, psns: self.next..self.next + packets });
        }
        let Pending { request, ref psns } = self.pending[place];
        if let Some(status) = request.fault {
            if place == 0 {
                self.fail(adapter, status);
            }
            return false;
        }
        let (done, left) = (self.next - psns.start, psns.end - self.next);
        let span = if request.operation == Operation::Read { left.min(BURST - done % BURST) } else { 1 };
        let fenced = request.fenced && self.pending.range(..place).any(Pending::fetches);
        if fenced || self.next + span - self.unanswered > WINDOW {
            return false;
        }
        match self.send_packet(adapter, &request, done, span, left == 1) {
            Ok(()) => self.next += span,
            Err(status) => self.pending[place].request.fault = Some(status),
        }
        self.sent = self.sent.max(self.next);
        true
    }

    fn send_packet(
        &self,
        adapter: &mut impl Adapter,
        request: &Request,
        done: u64,
        span: u64,
        last: bool,
    ) -> Result<(), Status> {
        let (mut extended, mut payload) = (request.details, [0; MAX_MTU]);
        let offset = done as usize * self.mtu;
        let len = (extended.length as usize - offset).min(span as usize * self.mtu);
        let (opcode, payload) = match request.operation {
            Operation::Send | Operation::Write => {
                adapter.read_request(request, offset, &mut payload[..len])?;
                extended.immediate = extended.immediate.filter(|_| last);
                // First, middle, last, last with immediate data, only, and only with immediate data.
                let position = if last { 2 + 2 * u8::from(done == 0) } else { u8::from(done != 0) };
                let first = if request.operation == Operation::Send { SEND_FIRST } else { WRITE_FIRST };
                (first + position + u8::from(extended.immediate.is_some()), &payload[..len])
            }
            Operation::Read => {
                (extended.address, extended.length) = (extended.address.wrapping_add(offset as u64), len as u32);
                (READ_REQUEST, &[][..])
            }
            Operation::CompareSwap => (COMPARE_SWAP, &[][..]),
            Operation::FetchAdd => (FETCH_ADD, &[][..]),
        };
        extended.ack_request = last || (done + 1).is_multiple_of(BURST);
        adapter.transmit(opcode, self.next as u32 & PSN_MASK, extended, payload);
        Ok(())
    }

    pub fn receive(&mut self, adapter: &mut impl Adapter, frame: &Frame) {
        let psn = self.unanswered + u64::from(frame.header.psn.wrapping_sub(self.unanswered as u32) & PSN_MASK);
        if psn >= self.sent {
            return;
        }
        let Extended { syndrome, operand, .. } = frame.header.extended;
        let acknowledged = frame.header.opcode == ACKNOWLEDGE && syndrome < NOT_READY;
        if !self.acknowledge_before(adapter, psn + u64::from(acknowledged)) {
            // An answer went missing. Those behind it say so too, but one retry covers them all.
            if !self.recovering {
                self.retry(adapter);
            }
        } else if !acknowledged {
            match (frame.header.opcode, syndrome) {
                (ACKNOWLEDGE, NAK_SEQUENCE) => self.retry(adapter),
                (ACKNOWLEDGE, NAK_INVALID) => self.fail(adapter, Status::RemoteInvalid),
                (ACKNOWLEDGE, NAK_ACCESS) => self.fail(adapter, Status::RemoteAccess),
                (ACKNOWLEDGE, ..NAK_SEQUENCE) => self.wait_for_peer(adapter, syndrome),
                (ACKNOWLEDGE, _) => self.fail(adapter, Status::RemoteOperation),
                (ATOMIC_ACKNOWLEDGE, _) => self.take_response(adapter, &operand.to_ne_bytes()),
                _ => self.take_response(adapter, &frame.payload),
            }
        }
        self.run(adapter);
    }

    /// Any answer acknowledges the sends and writes before it. Says whether nothing else was outstanding there.
    fn acknowledge_before(&mut self, adapter: &mut impl Adapter, psn: u64) -> bool {
        while self.unanswered < psn {
            let Some(oldest) = self.pending.front().filter(|oldest| !oldest.fetches()) else {
                return false;
            };
            self.advance(adapter, psn.min(oldest.psns.end));
        }
        true
    }

    fn advance(&mut self, adapter: &mut impl Adapter, to: u64) {
        (self.unanswered, self.next) = (to, self.next.max(to));
        (self.retries, self.not_ready_retries, self.recovering, self.paused) = (0, 0, false, false);
        self.deadline = Time::NEVER;
        if let Some(done) = self.pending.pop_front_if(|oldest| oldest.psns.end == to) {
            adapter.complete_request(&done.request, Ok(()));
        }
    }

    fn take_response(&mut self, adapter: &mut impl Adapter, data: &[u8]) {
        let Some(oldest) = self.pending.front() else { return };
        let offset = (self.unanswered - oldest.psns.start) as usize * self.mtu;
        let expected = oldest.fetches() && data.len() == self.mtu.min(oldest.request.details.length as usize - offset);
        match if expected { adapter.write_request(&oldest.request, offset, data) } else { Err(Status::BadResponse) } {
            Ok(()) => self.advance(adapter, self.unanswered + 1),
            Err(status) => self.fail(adapter, status),
        }
    }

    fn retry(&mut self, adapter: &mut impl Adapter) {
        if self.retries == self.persistence.retries {
            return self.fail(adapter, Status::RetriesExceeded);
        }
        self.retries += 1;
        (self.next, self.recovering, self.paused, self.deadline) = (self.unanswered, true, false, Time::NEVER);
    }

    fn wait_for_peer(&mut self, adapter: &mut impl Adapter, syndrome: u8) {
        if self.persistence.not_ready_retries != RETRY_FOR_EVER {
            if self.not_ready_retries == self.persistence.not_ready_retries {
                return self.fail(adapter, Status::NotReadyRetriesExceeded);
            }
            self.not_ready_retries += 1;
        }
        (self.next, self.retries, self.paused) = (self.unanswered, 0, true);
        self.deadline = adapter.now() + not_ready_time(syndrome).max(SHORTEST_PAUSE);
    }

    /// The oldest request takes the blame.
    fn fail(&mut self, adapter: &mut impl Adapter, status: Status) {
        if let Some(oldest) = self.pending.pop_front() {
            adapter.complete_request(&oldest.request, Err(status));
        }
        self.failed = true;
        adapter.fail(None);
    }

    pub fn flush(self, adapter: &mut impl Adapter) {
        self.pending.iter().for_each(|pending| adapter.complete_request(&pending.request, Err(Status::Flushed)));
    }
}
