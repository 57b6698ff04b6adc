//! Reliable connections: this card's queues, keys and completions behind the shared protocol.
//!
//! Requests are laid out as rdma-core's providers/mlx5/qp.c `_mlx5_post_send` writes them.

use mad::Time;

use super::device::Device;
use super::events::{ACCESS_ERROR, INVALID_REQUEST};
use super::port::PORT;
use super::queue_pairs::*;
use super::receive::{RECEIVED, WRITTEN};
use crate::bytes::{be32, put32};
use crate::headers;
use crate::record::{Refusal, Rule, Verdict, require};
use crate::segments::{Access, Keys, Segment, data_start};
use crate::transport::{self, Adapter, Connection, Operation, Persistence, Received, Request, Status};
use sim::{Extended, Frame, Header};

/// The fence modes above "small" wait for earlier reads.
const FENCE: u8 = 0xc0;

/// A queue pair while its connection works.
struct Endpoint<'a> {
    device: &'a mut Device,
    qp: &'a mut QueuePair,
    /// The packet that is being handled.
    header: Header,
}

impl Device {
    /// At INIT2RTR.
    pub(super) fn connect(&mut self, qp: &QueuePair) {
        let connection = Connection::new(128 << qp.get(MTU), qp.get(RECEIVE_PSN), qp.get(NOT_READY_TIMER) as u8);
        self.hca.connections.insert(qp.number, Box::new(connection));
    }

    /// At RTR2RTS.
    pub(super) fn start_sending(&mut self, qp: &QueuePair) {
        let [timeout, retries, not_ready_retries] =
            [TIMEOUT, RETRIES, NOT_READY_RETRIES].map(|field| qp.get(field) as u8);
        if let Some(connection) = self.hca.connections.get_mut(&qp.number) {
            connection.start_sending(qp.get(SEND_PSN), Persistence { timeout, retries, not_ready_retries });
        }
    }

    /// Lets a connection take a packet, or else send what is posted or due.
    pub(super) fn run_connection(&mut self, qp: &mut QueuePair, frame: Option<&Frame>) -> Verdict {
        require!(!self.flash.is_ethernet(), Rule::Unmodelled, "RoCE");
        let Some(mut connection) = self.hca.connections.remove(&qp.number) else { return Ok(()) };
        let mut endpoint = Endpoint { device: self, qp, header: frame.map(|frame| frame.header).unwrap_or_default() };
        match frame {
            Some(frame) => connection.receive(&mut endpoint, frame),
            None => connection.run(&mut endpoint),
        }
        self.board.next_timeout = self.board.next_timeout.min(connection.deadline());
        self.hca.connections.insert(qp.number, connection);
        if qp.state == State::Error { self.enter_error(qp) } else { Ok(()) }
    }

    pub(super) fn disconnect(&mut self, qp: &mut QueuePair) {
        if let Some(connection) = self.hca.connections.remove(&qp.number) {
            connection.flush(&mut Endpoint { device: self, qp, header: Header::default() });
        }
    }

    /// Runs the connections whose time has come, and says when the next one's will.
    pub(super) fn run_due_connections(&mut self, now: Time) -> Time {
        for number in transport::due(&self.hca.connections, now) {
            let verdict = self.with_qp(number, |device, qp| device.run_connection(qp, None));
            self.board.record.check(verdict);
        }
        transport::next_deadline(&self.hca.connections)
    }
}

impl Endpoint<'_> {
    fn judge<T>(&mut self, verdict: Verdict<T>) -> Result<T, Status> {
        verdict.map_err(|refusal: Refusal| self.device.blame(self.qp, refusal))
    }
}

impl Adapter for Endpoint<'_> {
    fn now(&self) -> Time {
        self.device.board.card.simulator().now()
    }

    /// The path is an `ads`.
    fn transmit(&mut self, opcode: u8, psn: u32, extended: Extended, payload: &[u8]) {
        let (board, qp, path) = (&self.device.board, &self.qp, &self.qp.context[PATH..]);
        let grh = (path[5] & 0x80 != 0).then(|| {
            headers::global_route(be32(path, 12), path[11], board.gid(PORT, path[9]), &path[16..32], payload.len())
        });
        let header = Header {
            sl: path[0x24] & 0xf,
            dlid: qp.get(PEER_LID) as u16,
            slid: self.device.hca.port.source_lid(path[5]),
            opcode,
            pkey: board.card.pkey(PORT, qp.get(PKEY_INDEX) as u16),
            dest_qp: qp.get(PEER),
            psn,
            grh,
            extended,
            ..Header::default()
        };
        board.card.send(PORT, &header, payload);
    }

    fn next_request(&mut self) -> Option<Request> {
        let mut request = Request { index: self.qp.send.next.into(), ..Request::default() };
        let verdict = self.device.next_descriptor(self.qp).transpose()?.and_then(|(index, descriptor)| {
            self.qp.check_control(&descriptor, index)?;
            request.fenced = descriptor[11] & FENCE != 0;
            self.device.parse_request(self.qp.domain, &descriptor, 1 << self.qp.get(LOG_MESSAGE), &mut request)
        });
        request.fault = self.judge(verdict).err();
        Some(request)
    }

    fn read_request(&mut self, request: &Request, offset: usize, data: &mut [u8]) -> Result<(), Status> {
        let verdict = self.device.descriptor(self.qp, request.index as u16).and_then(|descriptor| {
            let pieces = Device::pieces(&descriptor, data_start(request.operation));
            self.device.read_pieces(self.qp.domain, pieces, offset, data)
        });
        self.judge(verdict)
    }

    /// The result of an atomic is big-endian unless the driver chose otherwise (mlx5/core/main.c
    /// `handle_hca_cap_atomic`).
    fn write_request(&mut self, request: &Request, offset: usize, data: &[u8]) -> Result<(), Status> {
        let as_it_is = request.operation == Operation::Read || self.device.firmware.settings.atomics_in_host_order;
        let swapped = data.try_into().ok().filter(|_| !as_it_is).map(|word| u64::from_ne_bytes(word).to_be_bytes());
        let data = swapped.as_ref().map_or(data, |word| word);
        let verdict = self.device.descriptor(self.qp, request.index as u16).and_then(|descriptor| {
            let pieces = Device::pieces(&descriptor, data_start(request.operation));
            self.device.write_pieces(self.qp.domain, pieces, offset, data)
        });
        self.judge(verdict)
    }

    fn complete_request(&mut self, request: &Request, outcome: Result<(), Status>) {
        self.device.complete_send(self.qp, request.index as u16, outcome.map(|()| request.details.length));
    }

    fn has_receive(&mut self) -> bool {
        self.judge(self.device.posted_receives(self.qp)).is_ok_and(|posted| posted > 0)
    }

    fn write_receive(&mut self, offset: usize, data: &[u8]) -> Result<(), Status> {
        self.judge(self.device.scatter(self.qp, offset, data))
    }

    fn complete_receive(&mut self, outcome: Result<Received, Status>) {
        let entry = outcome.map(|Received { operation, len, immediate, solicited }| {
            let extended = Extended { immediate, solicited, ..Extended::default() };
            let header = Header { grh: None, src_qp: self.qp.get(PEER), extended, ..self.header };
            self.device.arrival(self.qp, if operation == Operation::Write { WRITTEN } else { RECEIVED }, len, &header)
        });
        self.device.complete_receive(self.qp, entry);
    }

    fn allows(&mut self, operation: Operation, key: u32, address: u64, len: usize) -> bool {
        let (rights, access): (&[_], _) = match operation {
            Operation::Read => (&[REMOTE_READ], Access::RemoteRead),
            Operation::Send | Operation::Write => (&[REMOTE_WRITE], Access::RemoteWrite),
            Operation::CompareSwap | Operation::FetchAdd => (&[REMOTE_ATOMIC, ATOMIC_MODE], Access::Atomic),
        };
        rights.iter().all(|right| right.is_set(&self.qp.context))
            && self.device.check_segment(self.qp.domain, Segment { len, key, address }, access).is_ok()
    }

    // The rights were checked when the operation began, but the key may have gone since.
    fn read_remote(&mut self, key: u32, address: u64, data: &mut [u8]) -> Result<(), Status> {
        let segment = Segment { len: data.len(), key, address };
        self.judge(self.device.read_segment(self.qp.domain, segment, Access::LocalRead, data))
    }

    fn write_remote(&mut self, key: u32, address: u64, data: &[u8]) -> Result<(), Status> {
        let segment = Segment { len: data.len(), key, address };
        self.judge(self.device.write_segment(self.qp.domain, segment, Access::LocalRead, data))
    }

    /// The event is a `mlx5_eqe_qp_srq`.
    fn fail(&mut self, unreported: Option<Status>) {
        self.qp.state = State::Error;
        if let Some(status) = unreported {
            let kind = if status == Status::RemoteAccess { ACCESS_ERROR } else { INVALID_REQUEST };
            self.device.raise(kind, 0, |data| put32(data, 0x18, self.qp.number));
        }
    }
}
