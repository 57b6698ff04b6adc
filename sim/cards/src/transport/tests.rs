//! Two ends over a link that loses packets. Each end's one buffer is the target of everything that it is sent.

use std::collections::VecDeque;

use super::*;
use sim::Header;

const MTU: usize = 256;
const SIZE: usize = 100_000;

struct End {
    now: Time,
    memory: Vec<u8>,
    posted: VecDeque<WorkRequest>,
    receives: usize,
    sent: VecDeque<Frame>,
    outcomes: Vec<Result<(), WcStatus>>,
    received: Vec<(u32, Option<u32>)>,
    /// The immediate data of the packet that is being handled.
    immediate: Option<u32>,
    failed: bool,
}

impl End {
    fn new(memory: Vec<u8>) -> Self {
        let (posted, sent, outcomes, received) = Default::default();
        Self { now: Time::ZERO, memory, posted, receives: 0, sent, outcomes, received, immediate: None, failed: false }
    }

    fn post(&mut self, operation: Operation, headers: Extended) {
        self.posted.push_back(WorkRequest { operation, headers, ..WorkRequest::default() });
    }
}

impl Endpoint for End {
    fn now(&mut self) -> Time {
        self.now
    }

    fn retry_policy(&self) -> RetryPolicy {
        RetryPolicy { timeout: 14, retries: 7, rnr_retries: 3 }
    }

    fn min_rnr_timer(&self) -> u8 {
        1
    }

    fn transmit(&mut self, opcode: u8, psn: u32, extended: Extended, payload: &[u8]) {
        let header = Header { opcode, psn, extended, ..Header::default() };
        self.sent.push_back(Frame { header, payload: payload.to_vec(), ..Frame::default() });
    }

    fn transmit_run(&mut self, opcode: u8, psn: u32, extended: Extended, payload: &[u8], size: usize) {
        self.transmit(opcode, psn, extended, payload);
        self.sent.back_mut().unwrap().followers = (payload.len() / size - 1) as u32;
    }

    fn next_request(&mut self) -> Option<WorkRequest> {
        self.posted.pop_front()
    }

    fn gather(&mut self, _: &WorkRequest, offset: usize, data: &mut [u8]) -> Result<(), WcStatus> {
        self.read_for_peer(Operation::Read, 0, offset as u64, data)
    }

    fn scatter_response(&mut self, _: &WorkRequest, offset: usize, data: &[u8]) -> Result<(), WcStatus> {
        self.scatter(offset, data)
    }

    /// Shows how many requests had completed by then, in the first byte of the buffer.
    fn execute_local(&mut self, _: &WorkRequest) -> Result<(), WcStatus> {
        self.memory[0] = self.outcomes.len() as u8;
        Ok(())
    }

    fn complete_request(&mut self, _: &WorkRequest, outcome: Result<(), WcStatus>) {
        self.outcomes.push(outcome);
    }

    fn claim_receive(&mut self) -> bool {
        self.receives > 0
    }

    fn scatter(&mut self, offset: usize, data: &[u8]) -> Result<(), WcStatus> {
        self.write_for_peer(Operation::Write, 0, offset as u64, data)
    }

    fn complete_receive(&mut self, outcome: Result<Received, WcStatus>) {
        self.receives -= 1;
        self.received.extend(outcome.map(|received| (received.len, self.immediate)));
    }

    fn accepts(&self, _: Operation) -> bool {
        true
    }

    fn key_allows(&self, _: Operation, _: u32, address: u64, len: usize) -> bool {
        address as usize + len <= self.memory.len()
    }

    fn read_for_peer(&mut self, _: Operation, _: u32, address: u64, data: &mut [u8]) -> Result<(), WcStatus> {
        data.copy_from_slice(&self.memory[address as usize..][..data.len()]);
        Ok(())
    }

    fn write_for_peer(&mut self, _: Operation, _: u32, address: u64, data: &[u8]) -> Result<(), WcStatus> {
        self.memory[address as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn invalidate_for_peer(&mut self, key: u32) -> bool {
        key == 1
    }

    fn fail_requester(&mut self) {
        self.failed = true;
    }

    fn fail_responder(&mut self, _: Option<WcStatus>) {
        self.failed = true;
    }
}

/// Any packet of a run may be lost, which leaves shorter runs.
fn survivors(frame: &Frame, lost: &mut impl FnMut() -> bool) -> Vec<Frame> {
    let size = frame.payload.len() / (1 + frame.followers as usize);
    let arrived: Vec<_> = (0..=frame.followers).filter(|_| !lost()).collect();
    let run = |packets: &[u32]| Frame {
        header: Header { psn: (frame.header.psn + packets[0]) & PSN_MASK, ..frame.header },
        payload: frame.payload[packets[0] as usize * size..][..packets.len() * size].into(),
        followers: packets.len() as u32 - 1,
        ..Frame::default()
    };
    arrived.chunk_by(|a, b| a + 1 == *b).map(run).collect()
}

/// Runs until the first end has nothing left to wait for. The sequence numbers wrap on the way.
fn run(transport: Transport, near: &mut End, far: &mut End, mut lost: impl FnMut() -> bool) {
    let psn = PSN_MASK - 100;
    let (mut requester, mut responder) = (Connection::new(transport, MTU, 0), Connection::new(transport, MTU, psn));
    requester.start_sending(psn);
    for _ in 0..100_000 {
        requester.run(near);
        while let Some(frame) = near.sent.pop_front() {
            for frame in survivors(&frame, &mut lost) {
                if !far.failed {
                    far.immediate = frame.header.extended.immediate;
                    responder.receive(far, &frame);
                }
            }
        }
        if far.sent.is_empty() {
            near.now = requester.deadline();
        }
        while let Some(frame) = far.sent.pop_front() {
            if !lost() && !near.failed {
                requester.receive(near, &frame);
            }
        }
        if near.failed || near.now == Time::NEVER {
            return requester.flush(near);
        }
    }
    panic!("the connection never came to rest");
}

fn transfer(length: usize, immediate: Option<u32>) -> Extended {
    Extended { length: length as u32, immediate, ..Extended::default() }
}

#[test]
fn every_byte_arrives_once_whatever_is_lost() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let data: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(SIZE).collect();
        let mut lost = || random.u64(..100) < seed / 2;
        for operation in [Operation::Send, Operation::Write, Operation::Read] {
            let (mut near, mut far) = (End::new(data.clone()), End::new(vec![0; SIZE]));
            let immediate = (operation != Operation::Read).then_some(7);
            if operation == Operation::Read {
                std::mem::swap(&mut near, &mut far);
            }
            let lengths = [0, 1, MTU, MTU + 1, SIZE];
            far.receives = lengths.len();
            lengths.into_iter().for_each(|length| near.post(operation, transfer(length, immediate)));
            run(Transport::Rc, &mut near, &mut far, &mut lost);
            assert_eq!(near.outcomes, [Ok(()); 5], "{operation:?}, seed {seed}");
            assert!(near.memory == data && far.memory == data, "{operation:?}, seed {seed}");
            if immediate.is_some() {
                assert_eq!(far.received, lengths.map(|length| (length as u32, immediate)));
            }
        }

        let (mut near, mut far) = (End::new(vec![0; 8]), End::new(vec![0; 8]));
        (0..500).for_each(|_| near.post(Operation::FetchAdd, Extended { operand: 3, ..transfer(8, None) }));
        run(Transport::Rc, &mut near, &mut far, &mut lost);
        assert_eq!([near.memory, far.memory], [1497u64.to_ne_bytes(), 1500u64.to_ne_bytes()], "seed {seed}");
    }
}

#[test]
fn a_failure_ends_its_request_and_flushes_the_next() {
    let cases = [
        (Operation::Send, 8, false, WcStatus::RnrRetriesExceeded),
        (Operation::Write, 8, true, WcStatus::RetriesExceeded),
        (Operation::Write, 1001, false, WcStatus::RemoteAccess),
        (Operation::Read, 1001, false, WcStatus::RemoteAccess),
    ];
    for (operation, length, cut, status) in cases {
        let (mut near, mut far) = (End::new(vec![1; 2000]), End::new(vec![0; 1000]));
        near.post(operation, transfer(length, None));
        near.post(Operation::Write, transfer(8, None));
        run(Transport::Rc, &mut near, &mut far, || cut);
        assert_eq!(near.outcomes, [Err(status), Err(WcStatus::Flushed)]);
        assert_eq!((near.memory, far.memory), (vec![1; 2000], vec![0; 1000]));
    }
}

#[test]
fn a_local_request_waits_for_those_before_it_and_takes_no_psn() {
    let (mut near, mut far) = (End::new(vec![9; 2000]), End::new(vec![0; 2000]));
    for operation in [Operation::Write, Operation::Write, Operation::Local, Operation::Write] {
        near.post(operation, transfer(if operation == Operation::Local { 0 } else { 2000 }, None));
    }
    let mut packets = 0;
    run(Transport::Rc, &mut near, &mut far, || {
        packets += 1;
        packets == 3
    });
    assert_eq!((near.outcomes, far.memory[0]), (vec![Ok(()); 4], 2));
}

#[test]
fn a_send_with_a_key_that_cannot_be_invalidated_fails_at_both_ends() {
    let (mut near, mut far) = (End::new(vec![0; 1000]), End::new(vec![0; 1000]));
    far.receives = 3;
    for (length, key) in [(8, 1), (1000, 1), (1000, 2)] {
        near.post(Operation::Send, Extended { invalidate: Some(key), ..transfer(length, None) });
    }
    run(Transport::Rc, &mut near, &mut far, || false);
    assert_eq!(near.outcomes, [Ok(()), Ok(()), Err(WcStatus::RemoteInvalid)]);
    assert_eq!((far.received, far.receives, far.failed), (vec![(8, None), (1000, None)], 0, true));
}

#[test]
fn uc_drops_only_the_message_that_lost_a_packet() {
    // Each of the three messages has four packets.
    for lost_packet in 1..=12 {
        let (mut near, mut far) = (End::new(vec![1; 1000]), End::new(vec![0; 1000]));
        far.receives = 3;
        (0..3).for_each(|number| near.post(Operation::Send, transfer(1000, Some(number))));
        let mut packets = 0;
        run(Transport::Uc, &mut near, &mut far, || {
            packets += 1;
            packets == lost_packet
        });
        let arrived = (0..3).filter(|number| *number != (lost_packet - 1) / 4).map(|number| (1000, Some(number)));
        assert_eq!((near.outcomes, packets), (vec![Ok(()); 3], 12), "nothing is acknowledged or repeated");
        assert_eq!((far.received, far.receives, far.failed), (arrived.collect(), 1, false));
    }
}

#[test]
fn rnr_times_are_the_kernels() {
    let micros = [0, 1, 2, 3, 4, 12, 13, 29, 30].map(|code| rnr_time(code).as_micros());
    assert_eq!(micros, [655_360, 10, 20, 30, 40, 640, 960, 245_760, 327_680]);
}
