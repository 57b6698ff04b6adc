//! Two ends over a link that loses packets. Each end's one buffer is the target of everything that it is sent.

use std::collections::VecDeque;

use super::*;
use sim::Header;

const MTU: usize = 256;
const SIZE: usize = 100_000;

struct End {
    now: Time,
    memory: Vec<u8>,
    posted: VecDeque<Request>,
    receives: usize,
    sent: VecDeque<Frame>,
    outcomes: Vec<Result<(), Status>>,
    received: Vec<(u32, Option<u32>)>,
    failed: bool,
}

impl End {
    fn new(memory: Vec<u8>) -> Self {
        let (posted, sent, outcomes, received) = Default::default();
        Self { now: Time::ZERO, memory, posted, receives: 0, sent, outcomes, received, failed: false }
    }

    fn post(&mut self, operation: Operation, details: Extended) {
        self.posted.push_back(Request { operation, details, ..Request::default() });
    }
}

impl Adapter for End {
    fn now(&self) -> Time {
        self.now
    }

    fn transmit(&mut self, opcode: u8, psn: u32, extended: Extended, payload: &[u8]) {
        let header = Header { opcode, psn, extended, ..Header::default() };
        self.sent.push_back(Frame { header, payload: payload.to_vec(), ..Frame::default() });
    }

    fn next_request(&mut self) -> Option<Request> {
        self.posted.pop_front()
    }

    fn read_request(&mut self, _: &Request, offset: usize, data: &mut [u8]) -> Result<(), Status> {
        self.read_remote(0, offset as u64, data)
    }

    fn write_request(&mut self, _: &Request, offset: usize, data: &[u8]) -> Result<(), Status> {
        self.write_receive(offset, data)
    }

    fn complete_request(&mut self, _: &Request, outcome: Result<(), Status>) {
        self.outcomes.push(outcome);
    }

    fn has_receive(&mut self) -> bool {
        self.receives > 0
    }

    fn write_receive(&mut self, offset: usize, data: &[u8]) -> Result<(), Status> {
        self.write_remote(0, offset as u64, data)
    }

    fn complete_receive(&mut self, outcome: Result<Received, Status>) {
        self.receives -= 1;
        self.received.extend(outcome.map(|received| (received.len, received.immediate)));
    }

    fn allows(&mut self, _: Operation, _: u32, address: u64, len: usize) -> bool {
        address as usize + len <= self.memory.len()
    }

    fn read_remote(&mut self, _: u32, address: u64, data: &mut [u8]) -> Result<(), Status> {
        data.copy_from_slice(&self.memory[address as usize..][..data.len()]);
        Ok(())
    }

    fn write_remote(&mut self, _: u32, address: u64, data: &[u8]) -> Result<(), Status> {
        self.memory[address as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn fail(&mut self, _: Option<Status>) {
        self.failed = true;
    }
}

/// Runs until the first end has nothing left to wait for. The sequence numbers wrap on the way.
fn run(near: &mut End, far: &mut End, mut lost: impl FnMut() -> bool) {
    let psn = PSN_MASK - 100;
    let (mut requester, mut responder) = (Connection::new(MTU, 0, 1), Connection::new(MTU, psn, 1));
    requester.start_sending(psn, Persistence { timeout: 14, retries: 7, not_ready_retries: 3 });
    for _ in 0..100_000 {
        requester.run(near);
        while let Some(frame) = near.sent.pop_front() {
            if !lost() && !far.failed {
                responder.receive(far, &frame);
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
            run(&mut near, &mut far, &mut lost);
            assert_eq!(near.outcomes, [Ok(()); 5], "{operation:?}, seed {seed}");
            assert!(near.memory == data && far.memory == data, "{operation:?}, seed {seed}");
            if immediate.is_some() {
                assert_eq!(far.received, lengths.map(|length| (length as u32, immediate)));
            }
        }

        let (mut near, mut far) = (End::new(vec![0; 8]), End::new(vec![0; 8]));
        (0..500).for_each(|_| near.post(Operation::FetchAdd, Extended { operand: 3, ..transfer(8, None) }));
        run(&mut near, &mut far, &mut lost);
        assert_eq!([near.memory, far.memory], [1497u64.to_ne_bytes(), 1500u64.to_ne_bytes()], "seed {seed}");
    }
}

#[test]
fn a_failure_ends_its_request_and_flushes_the_next() {
    let cases = [
        (Operation::Send, 8, false, Status::NotReadyRetriesExceeded),
        (Operation::Write, 8, true, Status::RetriesExceeded),
        (Operation::Write, 1001, false, Status::RemoteAccess),
        (Operation::Read, 1001, false, Status::RemoteAccess),
    ];
    for (operation, length, cut, status) in cases {
        let (mut near, mut far) = (End::new(vec![1; 2000]), End::new(vec![0; 1000]));
        near.post(operation, transfer(length, None));
        near.post(Operation::Write, transfer(8, None));
        run(&mut near, &mut far, || cut);
        assert_eq!(near.outcomes, [Err(status), Err(Status::Flushed)]);
        assert_eq!((near.memory, far.memory), (vec![1; 2000], vec![0; 1000]));
    }
}

#[test]
fn not_ready_times_are_the_kernels() {
    let micros = [0, 1, 2, 3, 4, 12, 13, 29, 30].map(|code| not_ready_time(code).as_micros());
    assert_eq!(micros, [655_360, 10, 20, 30, 40, 640, 960, 245_760, 327_680]);
}
