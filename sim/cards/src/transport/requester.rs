//! The half of a connection that sends requests, and goes back to the first one that was not answered.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use mad::Time;

use super::*;

/// A long read is asked for in parts of this many packets, and a long message acknowledged as often.
const BURST: u64 = WINDOW / 4;
/// 268 ms. The peer is only a thread, so with a shorter timeout a busy host would look like a cut link.
const SHORTEST_TIMEOUT: u8 = 16;
/// Any shorter, and a card that retries for ever would leave its driver no time to post the receive.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const RETRY_FOR_EVER: u8 = 7;
/// So much of a message is read from memory at once.
const READ_AHEAD: usize = 64 << 10;

struct Pending {
    request: WorkRequest,
    /// Its sequence numbers, which do not wrap here.
    psns: Range<u64>,
}

pub(super) struct Requester {
    reliable: bool,
    mtu: usize,
    pending: VecDeque<Pending>,
    /// The oldest PSN that has not been answered, and the next to send, which falls back to it on a retry.
    unanswered: u64,
    next: u64,
    /// Just past the last number that was ever sent.
    sent: u64,
    retries: u8,
    rnr_retries: u8,
    /// It has gone back, and nothing has been answered since.
    recovering: bool,
    /// The peer had no receive posted, so nothing is sent until the deadline.
    paused: bool,
    failed: bool,
    /// The PSN of the next packet that `fetched` has, and where that starts in it.
    fetched_next: Option<(u64, usize)>,
    fetched: Vec<u8>,
    pub deadline: Time,
}

impl Requester {
    pub fn new(reliable: bool, mtu: usize, psn: u32) -> Self {
        Self {
            reliable,
            mtu,
            pending: VecDeque::new(),
            unanswered: psn.into(),
            next: psn.into(),
            sent: psn.into(),
            retries: 0,
            rnr_retries: 0,
            recovering: false,
            paused: false,
            failed: false,
            fetched_next: None,
            fetched: Vec::new(),
            deadline: Time::NEVER,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn next_new_psn(&self) -> u32 {
        self.sent as u32 & PSN_MASK
    }

    pub fn run(&mut self, endpoint: &mut impl Endpoint) {
        if self.deadline != Time::NEVER && self.deadline <= endpoint.now() {
            self.deadline = Time::NEVER;
            if !std::mem::take(&mut self.paused) {
                self.retry(endpoint);
            }
        }
        while !self.failed && !self.paused && self.send_next(endpoint) {}
        if self.pending.is_empty() {
            self.fetched = Vec::new();
        }
        let timeout = endpoint.retry_policy().timeout;
        if self.deadline == Time::NEVER && self.unanswered < self.next && timeout != 0 {
            self.deadline = endpoint.now() + Duration::from_nanos(4096 << timeout.max(SHORTEST_TIMEOUT));
        }
    }

    /// Says whether there may be more to do.
    fn send_next(&mut self, endpoint: &mut impl Endpoint) -> bool {
        let place = self.pending.partition_point(|pending| pending.psns.end <= self.next);
        if place == self.pending.len() {
            let Some(request) = endpoint.next_request() else { return false };
            let packets = u64::from(request.headers.length).div_ceil(self.mtu as u64).max(1);
            self.pending.push_back(Pending { request, psns: self.next..self.next + packets });
        }
        let Pending { request, ref psns } = self.pending[place];
        if request.error.is_some() || request.operation == Operation::Local {
            return place == 0 && self.finish_without_sending(endpoint, &request);
        }
        let (done, left) = (self.next - psns.start, psns.end - self.next);
        let span = if request.operation == Operation::Read {
            left.min(BURST - done % BURST)
        } else {
            self.run_length(done, left)
        };
        let fenced = request.fenced && self.pending.range(..place).any(|earlier| earlier.request.operation.fetches());
        if fenced || self.next + span - self.unanswered > WINDOW {
            return false;
        }
        match self.send_packet(endpoint, &request, done, span, left == 1) {
            Ok(()) => self.next += span,
            Err(status) => self.pending[place].request.error = Some(status),
        }
        self.sent = self.sent.max(self.next);
        if !self.reliable && self.unanswered < self.next {
            self.advance(endpoint, self.next);
        }
        true
    }

    /// How many packets of a send or a write go at once: the middle ones that have been fetched, up to the next that asks
    /// for an acknowledgement.
    fn run_length(&self, done: u64, left: u64) -> u64 {
        let fetched = self.fetched_next.filter(|(psn, _)| *psn == self.next);
        let fetched = fetched.map_or(0, |(_, start)| (self.fetched.len() - start) / self.mtu) as u64;
        let room = WINDOW.saturating_sub(self.next - self.unanswered);
        fetched.min(left - 1).min(BURST - 1 - done % BURST).min(room).max(1)
    }

    /// Completes the oldest request, which is faulty or local and so takes no PSN. Says whether it succeeded.
    fn finish_without_sending(&mut self, endpoint: &mut impl Endpoint, request: &WorkRequest) -> bool {
        match request.error.map_or_else(|| endpoint.execute_local(request), Err) {
            Ok(()) => {
                self.pending.pop_front();
                endpoint.complete_request(request, Ok(()));
            }
            Err(status) => self.fail(endpoint, status),
        }
        !self.failed
    }

    fn send_packet(
        &mut self,
        endpoint: &mut impl Endpoint,
        request: &WorkRequest,
        done: u64,
        span: u64,
        last: bool,
    ) -> Result<(), WcStatus> {
        let mut extended = request.headers;
        let offset = done as usize * self.mtu;
        let len = (extended.length as usize - offset).min(span as usize * self.mtu);
        let (opcode, payload) = match request.operation {
            Operation::Send | Operation::Write => {
                let start = self.fetched_next.take().filter(|(psn, _)| *psn == self.next).map_or(0, |(_, start)| start);
                if start == 0 {
                    self.fetched.resize((extended.length as usize - offset).min(READ_AHEAD), 0);
                    endpoint.gather(request, offset, &mut self.fetched)?;
                }
                self.fetched_next = (start + len < self.fetched.len()).then_some((self.next + span, start + len));
                extended.immediate = extended.immediate.filter(|_| last);
                extended.invalidate = extended.invalidate.filter(|_| last);
                // First, middle, last, last with immediate data, only, and only with immediate data.
                let position = if last { 2 + 2 * u8::from(done == 0) } else { u8::from(done != 0) };
                let first = if request.operation == Operation::Send { SEND_FIRST } else { WRITE_FIRST };
                let opcode = match (extended.invalidate, done) {
                    (None, _) => first + position + u8::from(extended.immediate.is_some()),
                    (Some(_), 0) => SEND_ONLY_INVALIDATE,
                    (Some(_), _) => SEND_LAST_INVALIDATE,
                };
                (opcode, &self.fetched[start..][..len])
            }
            Operation::Read => {
                (extended.address, extended.length) = (extended.address.wrapping_add(offset as u64), len as u32);
                (READ_REQUEST, &[][..])
            }
            Operation::CompareSwap => (COMPARE_SWAP, &[][..]),
            Operation::FetchAdd => (FETCH_ADD, &[][..]),
            Operation::Local => return Err(WcStatus::LocalOperation),
        };
        extended.ack_request = self.reliable && (last || (done + 1).is_multiple_of(BURST));
        let psn = self.next as u32 & PSN_MASK;
        if payload.len() > self.mtu {
            endpoint.transmit_run(opcode, psn, extended, payload, self.mtu);
        } else {
            endpoint.transmit(opcode, psn, extended, payload);
        }
        Ok(())
    }

    pub fn receive(&mut self, endpoint: &mut impl Endpoint, frame: &Frame) {
        let psn = self.unanswered + u64::from(frame.header.psn.wrapping_sub(self.unanswered as u32) & PSN_MASK);
        if psn >= self.sent {
            return;
        }
        let Extended { syndrome, operand, .. } = frame.header.extended;
        let acknowledged = base_opcode(frame) == ACKNOWLEDGE && syndrome < RNR_NAK;
        if !self.acknowledge_before(endpoint, psn + u64::from(acknowledged)) {
            // An answer went missing. Every later answer shows the same gap, but one retry is enough.
            if !self.recovering {
                self.retry(endpoint);
            }
        } else if !acknowledged {
            match (base_opcode(frame), syndrome) {
                (ACKNOWLEDGE, NAK_SEQUENCE) => self.retry(endpoint),
                (ACKNOWLEDGE, NAK_INVALID) => self.fail(endpoint, WcStatus::RemoteInvalid),
                (ACKNOWLEDGE, NAK_ACCESS) => self.fail(endpoint, WcStatus::RemoteAccess),
                (ACKNOWLEDGE, ..NAK_SEQUENCE) => self.wait_for_peer(endpoint, syndrome),
                (ACKNOWLEDGE, _) => self.fail(endpoint, WcStatus::RemoteOperation),
                (ATOMIC_ACKNOWLEDGE, _) => self.take_response(endpoint, &operand.to_ne_bytes()),
                _ => self.take_response(endpoint, &frame.payload),
            }
        }
        self.run(endpoint);
    }

    /// Any answer acknowledges the sends and writes before it. False if a read or an atomic before it is unanswered.
    fn acknowledge_before(&mut self, endpoint: &mut impl Endpoint, psn: u64) -> bool {
        while self.unanswered < psn {
            let Some(oldest) = self.pending.front().filter(|oldest| !oldest.request.operation.fetches()) else {
                return false;
            };
            self.advance(endpoint, psn.min(oldest.psns.end));
        }
        true
    }

    fn advance(&mut self, endpoint: &mut impl Endpoint, to: u64) {
        (self.unanswered, self.next) = (to, self.next.max(to));
        (self.retries, self.rnr_retries, self.recovering, self.paused) = (0, 0, false, false);
        self.deadline = Time::NEVER;
        if let Some(done) = self.pending.pop_front_if(|oldest| oldest.psns.end == to) {
            endpoint.complete_request(&done.request, Ok(()));
        }
    }

    fn take_response(&mut self, endpoint: &mut impl Endpoint, data: &[u8]) {
        let Some(oldest) = self.pending.front() else { return };
        let offset = (self.unanswered - oldest.psns.start) as usize * self.mtu;
        let expected = oldest.request.operation.fetches()
            && data.len() == self.mtu.min(oldest.request.headers.length as usize - offset);
        match if expected {
            endpoint.scatter_response(&oldest.request, offset, data)
        } else {
            Err(WcStatus::BadResponse)
        } {
            Ok(()) => self.advance(endpoint, self.unanswered + 1),
            Err(status) => self.fail(endpoint, status),
        }
    }

    fn retry(&mut self, endpoint: &mut impl Endpoint) {
        if self.retries >= endpoint.retry_policy().retries {
            return self.fail(endpoint, WcStatus::RetriesExceeded);
        }
        self.retries += 1;
        (self.next, self.recovering, self.paused, self.deadline) = (self.unanswered, true, false, Time::NEVER);
    }

    fn wait_for_peer(&mut self, endpoint: &mut impl Endpoint, syndrome: u8) {
        let allowed = endpoint.retry_policy().rnr_retries;
        if allowed != RETRY_FOR_EVER {
            if self.rnr_retries >= allowed {
                return self.fail(endpoint, WcStatus::RnrRetriesExceeded);
            }
            self.rnr_retries += 1;
        }
        (self.next, self.retries, self.paused) = (self.unanswered, 0, true);
        self.deadline = endpoint.now() + rnr_time(syndrome).max(SHORTEST_PAUSE);
    }

    /// Completes the oldest request in error.
    fn fail(&mut self, endpoint: &mut impl Endpoint, status: WcStatus) {
        if let Some(oldest) = self.pending.pop_front() {
            endpoint.complete_request(&oldest.request, Err(status));
        }
        self.failed = true;
        endpoint.fail_requester();
    }

    pub fn flush(self, endpoint: &mut impl Endpoint) {
        self.pending.iter().for_each(|pending| endpoint.complete_request(&pending.request, Err(WcStatus::Flushed)));
    }
}
