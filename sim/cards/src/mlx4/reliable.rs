//! Reliable connections: this card's queues, keys and completions behind the shared protocol.
//!
//! Requests are laid out as rdma-core's providers/mlx4/qp.c `mlx4_post_send` writes them.

use mad::Time;

use super::device::Device;
use super::queue_pairs::{ACCESS, PATH, QueuePair, SCHEDULE_QUEUE};
use super::receive::{Arrival, OPCODE_WRITE_IMMEDIATE};
use super::send::Descriptor;
use crate::bytes::{be16, be24, be32};
use crate::headers;
use crate::record::{Refusal, Rule, Verdict, require};
use crate::segments::{Access, CONTROL, Keys, Segment, data_start};
use crate::transport::{self, Adapter, Connection, Operation, Persistence, Received, Request, Status};
use sim::{Extended, Frame, Header};

const MAX_MESSAGE: usize = 1 << 30;
const FENCE: u8 = 1 << 6;
// Events (include/linux/mlx4/device.h `mlx4_event`).
const INVALID_REQUEST: u8 = 0x10;
const ACCESS_ERROR: u8 = 0x11;

/// A queue pair while its connection works. Changes to `qp` are stored afterwards.
struct Endpoint<'a> {
    device: &'a mut Device,
    qp: QueuePair,
    /// The packet that is being handled.
    header: Header,
    failed: bool,
}

impl Device {
    /// At INIT2RTR.
    pub(super) fn connect(&mut self, qp: &QueuePair) -> Verdict {
        let (mtu, context) = (qp.context[0x08] >> 5, &qp.context);
        require!((1..=5).contains(&mtu), Rule::BadParameter, "MTU code {mtu}");
        let connection = Connection::new(128 << mtu, be24(context, 0x94), context[0x94]);
        self.hca.connections.insert(qp.number, Box::new(connection));
        Ok(())
    }

    /// At RTR2RTS.
    pub(super) fn start_sending(&mut self, qp: &QueuePair) {
        let counts = be32(&qp.context, 0x70);
        let (retries, not_ready_retries) = ((counts >> 16 & 7) as u8, (counts >> 13 & 7) as u8);
        if let Some(connection) = self.hca.connections.get_mut(&qp.number) {
            connection
                .start_sending(qp.psn, Persistence { timeout: qp.context[PATH + 8] >> 3, retries, not_ready_retries });
        }
    }

    /// Lets a connection take a packet, or else send what is posted or due.
    pub(super) fn run_connection(&mut self, number: u32, frame: Option<&Frame>) -> Verdict {
        let qp = self.queue_pair(number)?;
        let Some(mut connection) = self.hca.connections.remove(&number) else { return Ok(()) };
        let header = frame.map(|frame| frame.header).unwrap_or_default();
        let mut endpoint = Endpoint { device: self, qp, header, failed: false };
        match frame {
            Some(frame) => connection.receive(&mut endpoint, frame),
            None => connection.run(&mut endpoint),
        }
        let Endpoint { qp, failed, .. } = endpoint;
        self.board.next_timeout = self.board.next_timeout.min(connection.deadline());
        self.hca.qps.insert(number, qp);
        self.hca.connections.insert(number, connection);
        if failed { self.enter_error(number) } else { Ok(()) }
    }

    pub(super) fn disconnect(&mut self, qp: QueuePair) {
        if let Some(connection) = self.hca.connections.remove(&qp.number) {
            connection.flush(&mut Endpoint { device: self, qp, header: Header::default(), failed: false });
        }
    }

    /// Runs the connections whose time has come, and says when the next one's will.
    pub(super) fn run_due_connections(&mut self, now: Time) -> Time {
        for number in transport::due(&self.hca.connections, now) {
            let verdict = self.run_connection(number, None);
            self.board.record.check(verdict);
        }
        transport::next_deadline(&self.hca.connections)
    }
}

impl Endpoint<'_> {
    fn status(&mut self, refusal: Refusal) -> Status {
        self.device.blame(&self.qp, refusal)
    }

    fn parse(&self, descriptor: &[u8], request: &mut Request) -> Verdict {
        let size = descriptor.len();
        require!((CONTROL..=self.qp.send.stride).contains(&size), Rule::BadDescriptor, "a request of {size} bytes");
        request.fenced = descriptor[7] & FENCE != 0;
        self.device.parse_request(self.qp.domain, descriptor, MAX_MESSAGE, request)
    }
}

impl Adapter for Endpoint<'_> {
    fn now(&self) -> Time {
        self.device.board.card.simulator().now()
    }

    /// The path is include/linux/mlx4/qp.h `mlx4_qp_path`.
    fn transmit(&mut self, opcode: u8, psn: u32, extended: Extended, payload: &[u8]) {
        let Self { device, qp, .. } = self;
        let path = &qp.context[PATH..];
        let grh = (path[5] & 0x80 != 0).then(|| {
            headers::global_route(
                be32(path, 12),
                path[11],
                device.board.gid(qp.port, path[9] & 0x7f),
                &path[16..32],
                payload.len(),
            )
        });
        let header = Header {
            sl: qp.context[SCHEDULE_QUEUE] >> 2 & 0xf,
            dlid: be16(path, 6),
            slid: device.source_lid(qp.port, path[5].into()),
            opcode,
            pkey: device.board.card.pkey(qp.port, qp.pkey_index.into()),
            dest_qp: be24(&qp.context, 0x14),
            psn,
            grh,
            extended,
            ..Header::default()
        };
        device.board.card.send(qp.port, &header, payload);
    }

    fn next_request(&mut self) -> Option<Request> {
        let mut request = Request { index: self.qp.send.next, ..Request::default() };
        let posted = self.device.posted_descriptor(&self.qp).transpose()?;
        self.qp.send.next = request.index.wrapping_add(1);
        let verdict = posted.and_then(|descriptor| self.parse(&descriptor, &mut request));
        request.fault = verdict.err().map(|refusal| self.status(refusal));
        Some(request)
    }

    fn read_request(&mut self, request: &Request, offset: usize, data: &mut [u8]) -> Result<(), Status> {
        let read = |descriptor: Descriptor| {
            self.device.read_pieces(
                self.qp.domain,
                Device::pieces(&descriptor, data_start(request.operation)),
                offset,
                data,
            )
        };
        self.device.descriptor(&self.qp, request.index).and_then(read).map_err(|refusal| self.status(refusal))
    }

    fn write_request(&mut self, request: &Request, offset: usize, data: &[u8]) -> Result<(), Status> {
        let write = |descriptor: Descriptor| {
            self.device.write_pieces(
                self.qp.domain,
                Device::pieces(&descriptor, data_start(request.operation)),
                offset,
                data,
            )
        };
        self.device.descriptor(&self.qp, request.index).and_then(write).map_err(|refusal| self.status(refusal))
    }

    fn complete_request(&mut self, request: &Request, outcome: Result<(), Status>) {
        self.device.complete_send(&self.qp, request.index, outcome.map(|()| request.details.length));
    }

    fn has_receive(&mut self) -> bool {
        self.device.posted_receives(&self.qp).map_err(|refusal| self.status(refusal)).is_ok_and(|posted| posted > 0)
    }

    fn write_receive(&mut self, offset: usize, data: &[u8]) -> Result<(), Status> {
        self.device.scatter(&self.qp, offset, data).map_err(|refusal| self.status(refusal))
    }

    fn complete_receive(&mut self, outcome: Result<Received, Status>) {
        let extended = |Received { immediate, solicited, .. }| Extended { immediate, solicited, ..Extended::default() };
        let arrival = outcome.map(|received| Arrival {
            len: received.len,
            opcode: (received.operation == Operation::Write).then_some(OPCODE_WRITE_IMMEDIATE),
            pkey_index: self.qp.pkey_index.into(),
            header: Header {
                grh: None,
                src_qp: be24(&self.qp.context, 0x14),
                extended: extended(received),
                ..self.header
            },
        });
        self.device.complete_receive(&mut self.qp, arrival);
    }

    fn allows(&mut self, operation: Operation, key: u32, address: u64, len: usize) -> bool {
        let (enabled, access) = match operation {
            Operation::Read => (1 << 15, Access::RemoteRead),
            Operation::Send | Operation::Write => (1 << 14, Access::RemoteWrite),
            Operation::CompareSwap | Operation::FetchAdd => (1 << 13, Access::Atomic),
        };
        let keyed = self.device.check_key(self.qp.domain, Segment { len, key, address }, access);
        be32(&self.qp.context, ACCESS) & enabled != 0 && keyed.is_ok()
    }

    // The rights were checked when the operation began, but the key may have gone since.
    fn read_remote(&mut self, key: u32, address: u64, data: &mut [u8]) -> Result<(), Status> {
        let segment = Segment { len: data.len(), key, address };
        self.device
            .read_segment(self.qp.domain, segment, Access::LocalRead, data)
            .map_err(|refusal| self.status(refusal))
    }

    fn write_remote(&mut self, key: u32, address: u64, data: &[u8]) -> Result<(), Status> {
        let segment = Segment { len: data.len(), key, address };
        self.device
            .write_segment(self.qp.domain, segment, Access::LocalRead, data)
            .map_err(|refusal| self.status(refusal))
    }

    fn fail(&mut self, unreported: Option<Status>) {
        self.failed = true;
        if let Some(status) = unreported {
            let (kind, number) =
                (if status == Status::RemoteAccess { ACCESS_ERROR } else { INVALID_REQUEST }, self.qp.number);
            self.device.raise(kind, 0, |event| event[4..8].copy_from_slice(&number.to_be_bytes()));
        }
    }
}
