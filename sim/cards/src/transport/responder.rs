//! The half of a connection that carries out the peer's requests, in order and once each.

use std::collections::VecDeque;

use super::*;

/// A send or a write that has begun.
#[derive(Clone, Copy)]
struct Message {
    operation: Operation,
    /// The headers of its first packet, which say where a write goes.
    first: Extended,
    received: usize,
}

/// Why a packet was not carried out.
enum Rejection {
    NotReady,
    /// The peer's fault: the status that its request ends with.
    Peer(Status),
    /// The oldest receive cannot take it.
    Receive(Status),
}

const INVALID: Rejection = Rejection::Peer(Status::RemoteInvalid);
const FORBIDDEN: Rejection = Rejection::Peer(Status::RemoteAccess);

pub(super) struct Responder {
    mtu: usize,
    not_ready_timer: u8,
    expected: u32,
    /// The peer has been told to go back, so what it sent meanwhile needs no answer.
    waiting: bool,
    message: Option<Message>,
    /// What recent atomics found, since one that is repeated must not run again.
    atomics: VecDeque<(u32, u64)>,
}

fn answer(adapter: &mut impl Adapter, opcode: u8, psn: u32, syndrome: u8, operand: u64) {
    adapter.transmit(opcode, psn & PSN_MASK, Extended { syndrome, operand, ..Extended::default() }, &[]);
}

impl Responder {
    pub fn new(mtu: usize, expected: u32, not_ready_timer: u8) -> Self {
        Self { mtu, not_ready_timer, expected, waiting: false, message: None, atomics: VecDeque::new() }
    }

    pub fn receive(&mut self, adapter: &mut impl Adapter, frame: &Frame) {
        let psn = frame.header.psn;
        let outcome = match psn.wrapping_sub(self.expected) & PSN_MASK {
            0 => self.execute(adapter, frame).map(|packets| {
                (self.expected, self.waiting) = ((psn + packets) & PSN_MASK, false);
            }),
            ahead if ahead <= PSN_MASK / 2 => {
                if !std::mem::replace(&mut self.waiting, true) {
                    answer(adapter, ACKNOWLEDGE, self.expected, NAK_SEQUENCE, 0);
                }
                Ok(())
            }
            _ => self.repeat(adapter, frame),
        };
        let syndrome = match outcome {
            Ok(()) => return,
            Err(Rejection::NotReady) => {
                self.waiting = true;
                NOT_READY | self.not_ready_timer
            }
            Err(Rejection::Peer(status)) => {
                adapter.fail(Some(status));
                if status == Status::RemoteAccess { NAK_ACCESS } else { NAK_INVALID }
            }
            Err(Rejection::Receive(status)) => {
                adapter.complete_receive(Err(status));
                adapter.fail(None);
                if status == Status::LocalLength { NAK_INVALID } else { NAK_OPERATION }
            }
        };
        answer(adapter, ACKNOWLEDGE, psn, syndrome, 0);
    }

    /// Gives the count of sequence numbers that the packet took.
    fn execute(&mut self, adapter: &mut impl Adapter, frame: &Frame) -> Result<u32, Rejection> {
        match frame.header.opcode {
            ..READ_REQUEST => self.take_data(adapter, frame).map(|()| 1),
            _ if self.message.is_some() => Err(INVALID),
            READ_REQUEST => self.read(adapter, frame),
            _ => self.atomic(adapter, frame).map(|()| 1),
        }
    }

    /// Answers again a packet whose answer was lost.
    fn repeat(&mut self, adapter: &mut impl Adapter, frame: &Frame) -> Result<(), Rejection> {
        let psn = frame.header.psn;
        if frame.header.opcode == READ_REQUEST {
            self.read(adapter, frame)?;
        } else if frame.header.opcode > READ_REQUEST {
            let found = self.atomics.iter().rfind(|(known, _)| *known == psn).ok_or(INVALID)?.1;
            answer(adapter, ATOMIC_ACKNOWLEDGE, psn, ACK, found);
        } else if frame.header.extended.ack_request {
            answer(adapter, ACKNOWLEDGE, psn, ACK, 0);
        }
        Ok(())
    }

    fn take_data(&mut self, adapter: &mut impl Adapter, frame: &Frame) -> Result<(), Rejection> {
        let (opcode, extended, data) = (frame.header.opcode, frame.header.extended, &frame.payload[..]);
        let operation = if opcode < WRITE_FIRST { Operation::Send } else { Operation::Write };
        let (first, last) = (matches!(opcode % WRITE_FIRST, 0 | 4 | 5), opcode % WRITE_FIRST >= 2);
        let mut message = match self.message {
            None if first => Message { operation, first: extended, received: 0 },
            Some(message) if !first && message.operation == operation => message,
            _ => return Err(INVALID),
        };
        // Ends that disagree about the MTU are found out here.
        if data.len() > self.mtu || !last && data.len() != self.mtu {
            return Err(INVALID);
        }
        let takes_receive = operation == Operation::Send || extended.immediate.is_some();
        if takes_receive && !adapter.has_receive() {
            return Err(Rejection::NotReady);
        }
        let (offset, Extended { key, address, length, .. }) = (message.received, message.first);
        message.received += data.len();
        if operation == Operation::Send {
            adapter.write_receive(offset, data).map_err(Rejection::Receive)?;
        } else if message.received > length as usize || last && message.received != length as usize {
            return Err(INVALID);
        } else if length != 0 {
            if first && !adapter.allows(operation, key, address, length as usize) {
                return Err(FORBIDDEN);
            }
            adapter.write_remote(key, address.wrapping_add(offset as u64), data).map_err(|_| FORBIDDEN)?;
        }
        self.message = (!last).then_some(message);
        if last && takes_receive {
            let Extended { immediate, solicited, .. } = extended;
            adapter.complete_receive(Ok(Received { operation, len: message.received as u32, immediate, solicited }));
        }
        if extended.ack_request {
            answer(adapter, ACKNOWLEDGE, frame.header.psn, ACK, 0);
        }
        Ok(())
    }

    fn read(&mut self, adapter: &mut impl Adapter, frame: &Frame) -> Result<u32, Rejection> {
        let Extended { key, address, length, .. } = frame.header.extended;
        let (length, mut data) = (length as usize, [0; MAX_MTU]);
        // An empty transfer needs no key.
        if length != 0 && !adapter.allows(Operation::Read, key, address, length) {
            return Err(FORBIDDEN);
        }
        let packets = length.div_ceil(self.mtu).max(1);
        for packet in 0..packets {
            let offset = packet * self.mtu;
            let data = &mut data[..self.mtu.min(length - offset)];
            if length != 0 {
                adapter.read_remote(key, address.wrapping_add(offset as u64), data).map_err(|_| FORBIDDEN)?;
            }
            let opcode = match (packet == 0, packet + 1 == packets) {
                (true, true) => READ_RESPONSE_ONLY,
                (true, false) => READ_RESPONSE_FIRST,
                (false, false) => READ_RESPONSE_MIDDLE,
                (false, true) => READ_RESPONSE_LAST,
            };
            let psn = (frame.header.psn + packet as u32) & PSN_MASK;
            adapter.transmit(opcode, psn, Extended { syndrome: ACK, ..Extended::default() }, data);
        }
        Ok(packets as u32)
    }

    /// The word is in the host's byte order.
    fn atomic(&mut self, adapter: &mut impl Adapter, frame: &Frame) -> Result<(), Rejection> {
        let (Extended { key, address, operand, compare, .. }, mut word) = (frame.header.extended, [0; 8]);
        let operation = if frame.header.opcode == FETCH_ADD { Operation::FetchAdd } else { Operation::CompareSwap };
        if !address.is_multiple_of(8) {
            return Err(INVALID);
        }
        if !adapter.allows(operation, key, address, word.len()) {
            return Err(FORBIDDEN);
        }
        adapter.read_remote(key, address, &mut word).map_err(|_| FORBIDDEN)?;
        let found = u64::from_ne_bytes(word);
        if operation == Operation::FetchAdd || found == compare {
            let new = if operation == Operation::FetchAdd { found.wrapping_add(operand) } else { operand };
            adapter.write_remote(key, address, &new.to_ne_bytes()).map_err(|_| FORBIDDEN)?;
        }
        if self.atomics.len() as u64 == WINDOW {
            self.atomics.pop_front();
        }
        self.atomics.push_back((frame.header.psn, found));
        answer(adapter, ATOMIC_ACKNOWLEDGE, frame.header.psn, ACK, found);
        Ok(())
    }
}
