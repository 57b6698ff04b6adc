//! Queue pairs and their states, after Linux's include/linux/mlx4/qp.h and mlx4/qp.c `__mlx4_qp_modify`.

use std::ops::Range;

use super::commands::{INIT2INIT_QP, INIT2RTR_QP, RTR2RTS_QP, RTS2RTS_QP, Request};
use super::device::Device;
use super::icm::Table;
use super::queries::{LOG_MAX_WORK_REQUESTS, MAX_RECEIVE_DESCRIPTOR};
use super::regions::Buffer;
use crate::bytes::{KnownBits, be16, be24, be32, be64, only_known_bits, put32};
use crate::record::{Outcome, Rule, Verdict, refusal, require};
use crate::segments::Domain;

/// The mailbox is a mask of optional parameters, then the context.
const CONTEXT: usize = 8;
/// Each optional right of the peer, with its bit in the third byte of `ACCESS`.
const OPTIONAL_RIGHTS: [(u32, u8); 3] = [(1 << 1, 0x80), (1 << 2, 0x20), (1 << 3, 0x40)];
const OPTIONAL_PKEY_INDEX: u32 = 1 << 4;
const OPTIONAL_QKEY: u32 = 1 << 5;

// Offsets in the context.
pub(super) const PATH: usize = 0x18;
const PKEY_INDEX: usize = 0x1b;
const LINK_TYPE: usize = 0x20;
pub(super) const SCHEDULE_QUEUE: usize = 0x38;
const SEND_PSN: usize = 0x78;
pub(super) const ACCESS: usize = 0x90;
const QKEY: usize = 0xa8;

/// The queue pair only spreads received packets over others, and has no queues.
pub(super) const RSS: u32 = 1 << 13;
/// Its hash key lies over this part of the context (`MLX4_RSS_OFFSET_IN_QPC_PRI_PATH`).
const RSS_END: usize = 0x74;

const CONTEXT_BITS: &KnownBits = &[
    (0x00, 1, 0xf0ff_3800),
    (0x04, 1, 0x00ff_ffff),
    (0x08, 1, 0xff7f_ffd0),
    (0x0c, 3, 0x00ff_ffff),
    (0x18, 22, !0), // Two address paths.
    (0x70, 1, 0xf0e7_e800),
    (0x78, 2, 0x00ff_ffff),
    (0x80, 1, 0xffff_0000),
    (0x90, 1, 0x00e0_e018),
    (0x94, 1, 0x1fff_ffff),
    (0x98, 1, 0x0000_ffff),
    (0x9c, 1, 0x00ff_ffff),
    (0xa0, 3, !0),
    (0xac, 1, 0x71ff_ffff),
    (0xc0, 1, 0x6200_0000),
    (0xc8, 1, 0x1f00_00ff),
    (0xcc, 1, !0x7),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    SendError = 4,
    Error = 6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    /// QP0 or QP1, whose headers software builds.
    Special(u32),
    Datagram,
    Ethernet,
    Reliable,
    /// UC or XRC, which can be set up but carry nothing.
    Unmodelled,
}

#[derive(Clone, Copy)]
pub(super) struct WorkQueue {
    /// Where it starts in the queue pair's buffer.
    start: u64,
    pub len: u32,
    pub stride: usize,
    pub cq: u32,
    /// How many slots the card has consumed.
    pub next: u32,
}

impl WorkQueue {
    fn new(size_and_stride: u8, cq: u32) -> Self {
        Self { start: 0, len: 1 << (size_and_stride >> 3 & 0xf), stride: 16 << (size_and_stride & 7), cq, next: 0 }
    }

    pub fn size(&self) -> u64 {
        u64::from(self.len) * self.stride as u64
    }

    pub fn slot(&self, index: u32) -> u64 {
        self.start + u64::from(index % self.len) * self.stride as u64
    }
}

#[derive(Clone, Copy)]
pub(super) struct QueuePair {
    pub number: u32,
    pub state: State,
    pub service: Service,
    pub domain: Domain,
    pub page: usize,
    pub buffer: Buffer,
    pub send: WorkQueue,
    pub receive: WorkQueue,
    pub prefetch: bool,
    /// The bus address of the count of posted receives, if the queue pair has a receive queue of its own.
    pub record: Option<u64>,
    pub port: u8,
    pub pkey_index: u8,
    pub qkey: u32,
    pub psn: u32,
    pub context: [u8; 0xf8],
    /// Whether the send queue was ever started, and so is stamped.
    started: bool,
}

impl QueuePair {
    pub fn peer_lid(&self) -> u16 {
        be16(&self.context, PATH + 6)
    }

    fn adopt(&mut self, context: &[u8], part: Range<usize>) {
        self.context[part.clone()].copy_from_slice(&context[part]);
    }
}

impl Service {
    fn is_infiniband(self) -> bool {
        matches!(self, Self::Special(_) | Self::Datagram | Self::Reliable)
    }
}

fn parse_context<'a>(request: &Request<'a>) -> Verdict<&'a [u8]> {
    only_known_bits(&request.input[..CONTEXT], &[(0, 1, 0x0031_77ff)])?;
    let context = &request.input[CONTEXT..];
    let mut checked = context.to_vec();
    if be32(context, 0) & RSS != 0 {
        checked[SCHEDULE_QUEUE..RSS_END].fill(0);
    }
    only_known_bits(&checked, CONTEXT_BITS)?;
    Ok(context)
}

impl Device {
    pub(super) fn conf_special_qp(&mut self, request: &mut Request) -> Outcome {
        let base = request.in_modifier;
        let busy = self.hca.qps.values().any(|qp| matches!(qp.service, Service::Special(_)));
        require!(!busy, Rule::OutOfOrder, "special queue pairs are in use");
        if base != 0 {
            require!(base.is_multiple_of(8), Rule::Misaligned, "the special queue pairs start at {base:#x}");
            self.require_number(Table::Qp, base.into())?;
        }
        self.hca.special_base = (base != 0).then_some(base);
        Ok(())
    }

    /// The block holds QP0 of both ports, then QP1 of both (mlx4_ib's qp.c `get_sqp_num`).
    pub(super) fn special_number(&self, qp: u32, port: u8) -> Option<u32> {
        self.hca.special_base.map(|base| base + 2 * qp + u32::from(port) - 1)
    }

    fn service_type(&self, number: u32, context: &[u8]) -> Verdict<Service> {
        let special = self.hca.special_base.and_then(|base| number.checked_sub(base)).filter(|place| *place < 8);
        match (context[1], special) {
            (7, Some(place @ ..4)) => Ok(Service::Special(place / 2)),
            (_, Some(_)) => Err(refusal!(Rule::ReservedNumber, "QP {number:#x} is in the special block")),
            (7, None) if context[LINK_TYPE] & 7 == 1 => Ok(Service::Ethernet),
            (7, None) => Err(refusal!(Rule::OutOfOrder, "CONF_SPECIAL_QP did not make QP {number:#x} special")),
            (3, None) => Ok(Service::Datagram),
            (0, None) => Ok(Service::Reliable),
            (1 | 6, None) => Ok(Service::Unmodelled),
            (other, None) => Err(refusal!(Rule::BadParameter, "service type {other}")),
        }
    }

    pub(super) fn create_qp(&mut self, request: &mut Request) -> Outcome {
        let (context, number) = (parse_context(request)?, request.in_modifier);
        self.require_context(Table::Qp, number)?;
        require!(!self.hca.qps.contains_key(&number), Rule::BadState, "QP {number:#x} is not in reset");
        let service = self.service_type(number, context)?;
        let domain = Domain { number: be24(context, 0x04), privileged: context[0x0b] & 0x10 != 0 };
        self.require_domain(domain.number)?;
        let mut send = WorkQueue::new(context[0x0a], be24(context, 0x7c));
        let mut receive = WorkQueue::new(context[0x09], be24(context, 0x9c));
        for WorkQueue { cq, len, .. } in [send, receive] {
            require!(self.hca.cqs.contains_key(&cq), Rule::OutOfOrder, "no CQ {cq}");
            require!(len <= 1 << LOG_MAX_WORK_REQUESTS, Rule::BadParameter, "a work queue of {len} entries");
        }
        let buffer = Buffer::from_context(context, 0xc8, 0);
        let shared_receives = be32(context, 0xac) & 1 << 24 != 0;
        let has_queues = service.is_infiniband();
        // mlx4_en makes queue pairs that only send, and leaves nonsense where their doorbell record would be.
        let receives = has_queues || service == Service::Ethernet && context[0x09] != 0;
        let record = Some(be64(context, 0xa0)).filter(|record| receives && !shared_receives && *record != 0);
        if let Some(record) = record {
            require!(record.is_multiple_of(4), Rule::Misaligned, "a doorbell record at {record:#x}");
            self.board.bus.read_be32(record)?;
            let stride = receive.stride;
            require!(stride <= MAX_RECEIVE_DESCRIPTOR, Rule::BadParameter, "receive requests of {stride} bytes");
            // The queue with the larger stride comes first (mlx4_ib's qp.c `set_kernel_sq_size`).
            if receive.stride > send.stride {
                send.start = receive.size();
            } else {
                receive.start = send.size();
            }
        }
        if has_queues {
            require!(send.stride >= 64, Rule::BadParameter, "send requests of {} bytes", send.stride);
            self.require_buffer(buffer, send.size() + record.map_or(0, |_| receive.size()))?;
        }
        let mut qp = QueuePair {
            number,
            state: State::Init,
            service,
            domain,
            page: self.require_doorbell_page(be24(context, 0x0c))?,
            buffer,
            send,
            receive,
            prefetch: context[0x0a] & 0x80 == 0,
            record,
            port: 1,
            pkey_index: context[PKEY_INDEX] & 0x7f,
            qkey: be32(context, QKEY),
            psn: 0,
            context: [0; _],
            started: false,
        };
        qp.context.copy_from_slice(context);
        self.hca.qps.insert(number, qp);
        Ok(())
    }

    pub(super) fn queue_pair(&self, number: u32) -> Verdict<QueuePair> {
        self.hca.qps.get(&number).copied().ok_or_else(|| refusal!(Rule::OutOfOrder, "QP {number:#x} is in reset"))
    }

    pub(super) fn modify_qp(&mut self, request: &mut Request) -> Outcome {
        let (context, number) = (parse_context(request)?, request.in_modifier);
        let mut qp = self.queue_pair(number)?;
        let (from, to) = match request.opcode {
            INIT2INIT_QP => (State::Init, State::Init),
            INIT2RTR_QP => (State::Init, State::ReadyToReceive),
            RTR2RTS_QP => (State::ReadyToReceive, State::ReadyToSend),
            RTS2RTS_QP => (State::ReadyToSend, State::ReadyToSend),
            _ => (State::SendError, State::ReadyToSend),
        };
        require!(qp.state == from, Rule::OutOfOrder, "QP {number:#x} is in state {:?}", qp.state);
        let optional = be32(request.input, 0);
        if optional & OPTIONAL_PKEY_INDEX != 0 {
            qp.pkey_index = context[PKEY_INDEX] & 0x7f;
        }
        if optional & OPTIONAL_QKEY != 0 {
            qp.qkey = be32(context, QKEY);
        }
        for (_, right) in OPTIONAL_RIGHTS.into_iter().filter(|(option, _)| optional & option != 0) {
            qp.context[ACCESS + 2] = qp.context[ACCESS + 2] & !right | context[ACCESS + 2] & right;
        }
        if to == State::ReadyToReceive {
            qp.port = 1 + (context[SCHEDULE_QUEUE] >> 6 & 1);
            // The MTU, the peer and the path to it, and the first sequence number expected.
            [0x08..0x09, 0x14..SCHEDULE_QUEUE + 1, 0x94..0x98].into_iter().for_each(|part| qp.adopt(context, part));
            if qp.service == Service::Reliable {
                self.connect(&qp)?;
            }
            if let Service::Special(kind) = qp.service {
                let on_its_port = self.special_number(kind, qp.port) == Some(number);
                require!(on_its_port, Rule::BadParameter, "QP {number:#x} is scheduled on port {}", qp.port);
            }
        }
        if from == State::ReadyToReceive {
            qp.psn = be24(context, SEND_PSN);
            if qp.service.is_infiniband() {
                self.require_stamped(&qp, qp.send.len)?;
            }
            // The timeout and the retry counts.
            [LINK_TYPE..LINK_TYPE + 1, 0x70..0x74].into_iter().for_each(|part| qp.adopt(context, part));
            // Ethernet queue pairs that only receive have a send queue of one slot, which nothing ever fills.
            qp.started = qp.service != Service::Ethernet || qp.send.len > 1;
            self.start_sending(&qp);
        }
        qp.state = to;
        self.hca.qps.insert(number, qp);
        Ok(())
    }

    pub(super) fn fail_qp(&mut self, request: &mut Request) -> Outcome {
        self.require_number(Table::Qp, request.in_modifier.into())?;
        Ok(self.enter_error(request.in_modifier)?)
    }

    /// Completes every outstanding work request as flushed.
    pub(super) fn enter_error(&mut self, number: u32) -> Verdict {
        let Some(qp) = self.hca.qps.get_mut(&number) else { return Ok(()) };
        qp.state = State::Error;
        let qp = *qp;
        self.disconnect(qp);
        if qp.started {
            self.run_send_queue(number)?;
        }
        self.flush_receives(number)
    }

    pub(super) fn reset_qp(&mut self, request: &mut Request) -> Outcome {
        self.require_number(Table::Qp, request.in_modifier.into())?;
        require!(request.op_modifier & 2 != 0, Rule::Unmodelled, "a reset that returns the context");
        self.hca.qps.remove(&request.in_modifier);
        self.hca.connections.remove(&request.in_modifier);
        Ok(())
    }

    pub(super) fn query_qp(&mut self, request: &mut Request) -> Outcome {
        self.require_number(Table::Qp, request.in_modifier.into())?;
        if let Some(qp) = self.hca.qps.get(&request.in_modifier) {
            let context = &mut request.output[CONTEXT..];
            context.copy_from_slice(&qp.context);
            [context[0], context[PKEY_INDEX]] = [(qp.state as u8) << 4, qp.pkey_index];
            put32(context, SEND_PSN, qp.psn);
            put32(context, QKEY, qp.qkey);
        }
        Ok(())
    }

    /// Shared receive queues can be made, as IPoIB does at load, but nothing is received into them.
    pub(super) fn sw2hw_srq(&mut self, request: &mut Request) -> Outcome {
        let number = request.in_modifier;
        self.require_context(Table::Srq, number)?;
        require!(!self.hca.srqs.contains_key(&number), Rule::BadState, "SRQ {number} is in use");
        self.hca.srqs.insert(number, request.input.to_vec());
        Ok(())
    }

    pub(super) fn hw2sw_srq(&mut self, request: &mut Request) -> Outcome {
        let number = request.in_modifier;
        let context = self.hca.srqs.remove(&number).ok_or_else(|| refusal!(Rule::BadState, "no SRQ {number}"))?;
        request.output.copy_from_slice(&context[..request.output.len()]);
        Ok(())
    }
}
