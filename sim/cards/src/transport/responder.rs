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
    /// No receive is posted.
    Rnr,
    /// The peer's fault: the status that its request ends with.
    Peer(WcStatus),
    /// The receive cannot take it.
    Receive(WcStatus),
}

const INVALID: Rejection = Rejection::Peer(WcStatus::RemoteInvalid);
const FORBIDDEN: Rejection = Rejection::Peer(WcStatus::RemoteAccess);

pub(super) struct Responder {
    mtu: usize,
    pub expected: u32,
    /// The peer has been told to go back, so what it sent meanwhile needs no answer.
    waiting: bool,
    message: Option<Message>,
    /// What recent atomics found, since one that is repeated must not run again.
    atomics: VecDeque<(u32, u64)>,
}

fn answer(endpoint: &mut impl Endpoint, opcode: u8, psn: u32, syndrome: u8, operand: u64) {
    endpoint.transmit(opcode, psn & PSN_MASK, Extended { syndrome, operand, ..Extended::default() }, &[]);
}

/// Whether a packet of a send or a write begins its message.
fn is_first(opcode: u8) -> bool {
    matches!(opcode % WRITE_FIRST, 0 | 4 | 5)
}

/// A request that the QP does not enable is invalid, and not an access error (Linux, sw/rxe/rxe_resp.c `check_op_valid`).
fn require_accepted(endpoint: &impl Endpoint, operation: Operation) -> Result<(), Rejection> {
    if endpoint.accepts(operation) { Ok(()) } else { Err(INVALID) }
}

impl Responder {
    pub fn new(mtu: usize, expected: u32) -> Self {
        Self { mtu, expected, waiting: false, message: None, atomics: VecDeque::new() }
    }

    pub fn receive(&mut self, endpoint: &mut impl Endpoint, frame: &Frame) {
        // A repeated run may start with packets that have been carried out. They ask for no answer.
        let repeated = Some(self.expected.wrapping_sub(frame.header.psn) & PSN_MASK).filter(|&n| n <= frame.followers);
        let psn = frame.header.psn + repeated.unwrap_or(0);
        let outcome = match psn.wrapping_sub(self.expected) & PSN_MASK {
            0 => self.execute(endpoint, frame, repeated.unwrap_or(0)).map(|packets| {
                (self.expected, self.waiting) = ((psn + packets) & PSN_MASK, false);
            }),
            ahead if ahead <= PSN_MASK / 2 => {
                if !std::mem::replace(&mut self.waiting, true) {
                    answer(endpoint, ACKNOWLEDGE, self.expected, NAK_SEQUENCE, 0);
                }
                Ok(())
            }
            _ => self.repeat(endpoint, frame),
        };
        let syndrome = match outcome {
            Ok(()) => return,
            Err(Rejection::Rnr) => {
                self.waiting = true;
                RNR_NAK | endpoint.min_rnr_timer()
            }
            Err(Rejection::Peer(status)) => {
                endpoint.fail_responder(Some(status));
                if status == WcStatus::RemoteAccess { NAK_ACCESS } else { NAK_INVALID }
            }
            Err(Rejection::Receive(status)) => {
                endpoint.complete_receive(Err(status));
                endpoint.fail_responder(None);
                if matches!(status, WcStatus::LocalLength | WcStatus::RemoteInvalid) {
                    NAK_INVALID
                } else {
                    NAK_OPERATION
                }
            }
        };
        answer(endpoint, ACKNOWLEDGE, psn, syndrome, 0);
    }

    /// UC sends no answers. A message that lacks a packet, a receive or a right is dropped, and its receive is used for
    /// the next.
    pub fn receive_unreliable(&mut self, endpoint: &mut impl Endpoint, frame: &Frame) {
        let psn = frame.header.psn;
        if std::mem::replace(&mut self.expected, (psn + 1 + frame.followers) & PSN_MASK) != psn
            || is_first(base_opcode(frame))
        {
            self.message = None;
        }
        match self.take_data(endpoint, frame, 0) {
            Ok(()) => {}
            Err(Rejection::Receive(status)) => {
                endpoint.complete_receive(Err(status));
                endpoint.fail_responder(None);
            }
            Err(_) => self.message = None,
        }
    }

    /// Passes over the first `skipped` packets of the frame. Gives the count of sequence numbers that the others took.
    fn execute(&mut self, endpoint: &mut impl Endpoint, frame: &Frame, skipped: u32) -> Result<u32, Rejection> {
        match base_opcode(frame) {
            ..READ_REQUEST => self.take_data(endpoint, frame, skipped).map(|()| 1 + frame.followers - skipped),
            _ if self.message.is_some() => Err(INVALID),
            READ_REQUEST => self.read(endpoint, frame),
            _ => self.atomic(endpoint, frame).map(|()| 1),
        }
    }

    /// Answers again a packet whose answer was lost.
    fn repeat(&mut self, endpoint: &mut impl Endpoint, frame: &Frame) -> Result<(), Rejection> {
        let psn = frame.header.psn;
        if base_opcode(frame) == READ_REQUEST {
            self.read(endpoint, frame)?;
        } else if base_opcode(frame) > READ_REQUEST {
            let found = self.atomics.iter().rfind(|(known, _)| *known == psn).ok_or(INVALID)?.1;
            answer(endpoint, ATOMIC_ACKNOWLEDGE, psn, ACK, found);
        } else if frame.header.extended.ack_request {
            answer(endpoint, ACKNOWLEDGE, psn, ACK, 0);
        }
        Ok(())
    }

    fn take_data(&mut self, endpoint: &mut impl Endpoint, frame: &Frame, skipped: u32) -> Result<(), Rejection> {
        let size = frame.payload.len() / (1 + frame.followers as usize);
        let (opcode, extended, data) =
            (base_opcode(frame), frame.header.extended, &frame.payload[skipped as usize * size..]);
        let operation = if opcode < WRITE_FIRST { Operation::Send } else { Operation::Write };
        let (first, last) = (is_first(opcode), opcode % WRITE_FIRST >= 2);
        let mut message = match self.message {
            None if first => Message { operation, first: extended, received: 0 },
            Some(message) if !first && message.operation == operation => message,
            _ => return Err(INVALID),
        };
        // Ends that disagree about the MTU are found out here.
        if size > self.mtu || !last && size != self.mtu {
            return Err(INVALID);
        }
        require_accepted(endpoint, operation)?;
        let takes_receive = operation == Operation::Send || extended.immediate.is_some();
        if takes_receive && !endpoint.claim_receive() {
            return Err(Rejection::Rnr);
        }
        let (offset, Extended { key, address, length, .. }) = (message.received, message.first);
        message.received += data.len();
        if operation == Operation::Send {
            endpoint.scatter(offset, data).map_err(Rejection::Receive)?;
        } else if message.received > length as usize || last && message.received != length as usize {
            return Err(INVALID);
        } else if length != 0 {
            if first && !endpoint.key_allows(operation, key, address, length as usize) {
                return Err(FORBIDDEN);
            }
            endpoint
                .write_for_peer(operation, key, address.wrapping_add(offset as u64), data)
                .map_err(|_| FORBIDDEN)?;
        }
        if extended.invalidate.is_some_and(|key| !endpoint.invalidate_for_peer(key)) {
            return Err(Rejection::Receive(WcStatus::RemoteInvalid));
        }
        self.message = (!last).then_some(message);
        if last && takes_receive {
            endpoint.complete_receive(Ok(Received { operation, len: message.received as u32 }));
        }
        if extended.ack_request {
            answer(endpoint, ACKNOWLEDGE, frame.header.psn, ACK, 0);
        }
        Ok(())
    }

    fn read(&mut self, endpoint: &mut impl Endpoint, frame: &Frame) -> Result<u32, Rejection> {
        let Extended { key, address, length, .. } = frame.header.extended;
        let (length, mut data) = (length as usize, [0; MAX_MTU]);
        require_accepted(endpoint, Operation::Read)?;
        // An empty transfer needs no key.
        if length != 0 && !endpoint.key_allows(Operation::Read, key, address, length) {
            return Err(FORBIDDEN);
        }
        let packets = length.div_ceil(self.mtu).max(1);
        for packet in 0..packets {
            let offset = packet * self.mtu;
            let data = &mut data[..self.mtu.min(length - offset)];
            if length != 0 {
                endpoint
                    .read_for_peer(Operation::Read, key, address.wrapping_add(offset as u64), data)
                    .map_err(|_| FORBIDDEN)?;
            }
            let opcode = match (packet == 0, packet + 1 == packets) {
                (true, true) => READ_RESPONSE_ONLY,
                (true, false) => READ_RESPONSE_FIRST,
                (false, false) => READ_RESPONSE_MIDDLE,
                (false, true) => READ_RESPONSE_LAST,
            };
            let psn = (frame.header.psn + packet as u32) & PSN_MASK;
            endpoint.transmit(opcode, psn, Extended { syndrome: ACK, ..Extended::default() }, data);
        }
        Ok(packets as u32)
    }

    /// The word is in the host's byte order.
    fn atomic(&mut self, endpoint: &mut impl Endpoint, frame: &Frame) -> Result<(), Rejection> {
        let (Extended { key, address, operand, compare, .. }, mut word) = (frame.header.extended, [0; 8]);
        let operation = if base_opcode(frame) == FETCH_ADD { Operation::FetchAdd } else { Operation::CompareSwap };
        require_accepted(endpoint, operation)?;
        if !address.is_multiple_of(8) {
            return Err(INVALID);
        }
        if !endpoint.key_allows(operation, key, address, word.len()) {
            return Err(FORBIDDEN);
        }
        endpoint.read_for_peer(operation, key, address, &mut word).map_err(|_| FORBIDDEN)?;
        let found = u64::from_ne_bytes(word);
        if operation == Operation::FetchAdd || found == compare {
            let new = if operation == Operation::FetchAdd { found.wrapping_add(operand) } else { operand };
            endpoint.write_for_peer(operation, key, address, &new.to_ne_bytes()).map_err(|_| FORBIDDEN)?;
        }
        if self.atomics.len() as u64 == WINDOW {
            self.atomics.pop_front();
        }
        self.atomics.push_back((frame.header.psn, found));
        answer(endpoint, ATOMIC_ACKNOWLEDGE, frame.header.psn, ACK, found);
        Ok(())
    }
}
