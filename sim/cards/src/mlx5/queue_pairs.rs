//! Queue pairs and their states, after Linux's `qpc` and mlx5_ib's qp.c (`create_kernel_qp`, `__mlx5_ib_modify_qp`).

use std::ops::Range;

use super::buffer::{Buffer, PAGE_LIST};
use super::capabilities::{LOG_MAX_MESSAGE, LOG_MAX_WORK_REQUESTS, MAX_RECEIVE_DESCRIPTOR};
use super::commands::{INIT2INIT_QP, INIT2RTR_QP, NUMBER, RST2INIT_QP, RTR2RTS_QP, RTS2RTS_QP, Request};
use super::device::Device;
use super::field::Field;
use super::known_bits;
use super::objects::Kind;
use super::port::{PKEYS, PORT};
use super::profile::Management;
use crate::bytes::{be32, be64, only_known_bits};
use crate::record::{Outcome, Refusal, Rule, Verdict, refusal, require};
use crate::segments::Domain;
use crate::transport::Status;

/// The commands have a mask of optional parameters, and then the context.
const OPTIONAL: usize = 0x10;
const CONTEXT: Range<usize> = 0x18..0x100;

const STATE: Field = Field(0x000, 4);
const SERVICE: Field = Field(0x008, 8);
const MIGRATION: Field = Field(0x013, 2);
const SIGNATURES: Field = Field(0x020, 1);
const DOMAIN: Field = Field(0x028, 24);
pub(super) const MTU: Field = Field(0x040, 3);
pub(super) const LOG_MESSAGE: Field = Field(0x043, 5);
const LOG_RECEIVES: Field = Field(0x049, 4);
const LOG_RECEIVE_STRIDE: Field = Field(0x04d, 3);
const NO_SEND_QUEUE: Field = Field(0x050, 1);
const LOG_SENDS: Field = Field(0x051, 4);
const RESERVED_KEY: Field = Field(0x05b, 1);
const DOORBELL_PAGE: Field = Field(0x068, 24);
const USER_INDEX: Field = Field(0x088, 24);
const LOG_PAGE: Field = Field(0x0a3, 5);
pub(super) const PEER: Field = Field(0x0a8, 24);
/// The primary path, an `ads`, in bytes.
pub(super) const PATH: usize = 0x18;
pub(super) const PKEY_INDEX: Field = Field(0x0d0, 16);
const PLANE: Field = Field(0x0e0, 8);
pub(super) const PEER_LID: Field = Field(0x0f0, 16);
pub(super) const TIMEOUT: Field = Field(0x100, 5);
const PORT_NUMBER: Field = Field(0x1e8, 8);
pub(super) const RETRIES: Field = Field(0x38d, 3);
pub(super) const NOT_READY_RETRIES: Field = Field(0x390, 3);
pub(super) const SEND_PSN: Field = Field(0x3c8, 24);
const SEND_CQ: Field = Field(0x3e8, 24);
pub(super) const SOURCE_QP: Field = Field(0x408, 24);
pub(super) const ATOMIC_MODE: Field = Field(0x48c, 4);
pub(super) const REMOTE_READ: Field = Field(0x490, 1);
pub(super) const REMOTE_WRITE: Field = Field(0x491, 1);
pub(super) const REMOTE_ATOMIC: Field = Field(0x492, 1);
const PAGE_OFFSET: Field = Field(0x494, 6);
pub(super) const NOT_READY_TIMER: Field = Field(0x4a3, 5);
pub(super) const RECEIVE_PSN: Field = Field(0x4a8, 24);
const RECEIVE_CQ: Field = Field(0x4e8, 24);
const RECORD: usize = 0xa0;
pub(super) const QKEY: Field = Field(0x540, 32);
const RECEIVE_TYPE: Field = Field(0x565, 3);

const MIGRATED: u32 = 3;
const OWN_RECEIVES: u32 = 0;
const SHARED_RECEIVES: u32 = 1;
const NO_RECEIVES: u32 = 3;

/// The fields that count at RST2INIT, and later when their bit of `mlx5_qp_optpar` is set.
const OPTIONS: [(u32, Field); 6] =
    [(1, REMOTE_READ), (2, REMOTE_ATOMIC), (2, ATOMIC_MODE), (3, REMOTE_WRITE), (4, PKEY_INDEX), (5, QKEY)];
const OPTION_BITS: u32 = 0x023d_f7ff;

/// The size of a send queue's basic blocks.
pub(super) const BLOCK: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    SendError = 4,
    Error = 6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    /// QP0 or QP1.
    Special(u32),
    Datagram,
    Reliable,
    /// It only changes memory keys.
    Registration,
    /// An SQ. Without a TIS it has no way to the wire.
    EthernetSend {
        has_tis: bool,
    },
    /// An RQ.
    EthernetReceive {
        strips_vlan: bool,
        keeps_fcs: bool,
    },
    /// UC or XRC, which can be set up but carry nothing.
    Unmodelled,
}

/// A queue of no entries stands for none.
#[derive(Clone, Copy, Default)]
pub(super) struct WorkQueue {
    /// Where it starts in the buffer.
    start: u64,
    pub len: u32,
    pub stride: usize,
    pub cq: u32,
    /// How many slots the card has consumed, in 16 bits as the doorbell record counts.
    pub next: u16,
    /// For a send queue, the count in the doorbell record when it was last rung.
    pub rung: u16,
}

impl WorkQueue {
    pub fn new(log_len: u32, stride: usize, cq: u32) -> Verdict<Self> {
        require!(log_len <= LOG_MAX_WORK_REQUESTS, Rule::BadParameter, "a work queue of 2^{log_len} entries");
        require!((16..=MAX_RECEIVE_DESCRIPTOR).contains(&stride), Rule::BadParameter, "entries of {stride} bytes");
        Ok(Self { len: 1 << log_len, stride, cq, ..Self::default() })
    }

    pub fn size(&self) -> u64 {
        u64::from(self.len) * self.stride as u64
    }

    pub fn slot(&self, index: u16) -> u64 {
        self.start + u64::from(u32::from(index) % self.len) * self.stride as u64
    }
}

pub(super) struct QueuePair {
    pub number: u32,
    pub state: State,
    pub service: Service,
    pub domain: Domain,
    pub page: u32,
    pub user_index: u32,
    pub buffer: Buffer,
    pub send: WorkQueue,
    pub receive: WorkQueue,
    /// The bus address of the count of posted receives, and after it of posted send blocks.
    pub record: u64,
    /// All zero for Ethernet.
    pub context: [u8; CONTEXT.end - CONTEXT.start],
}

impl QueuePair {
    pub fn get(&self, field: Field) -> u32 {
        field.of(&self.context)
    }

    fn adopt(&mut self, context: &[u8], fields: &[Field]) {
        fields.iter().for_each(|field| field.put(&mut self.context, field.of(context)));
    }

    pub fn has_shared_receives(&self) -> bool {
        self.get(RECEIVE_TYPE) == SHARED_RECEIVES
    }

    pub fn reset(&mut self) {
        (self.state, self.send.next, self.send.rung, self.receive.next) = (State::Reset, 0, 0, 0);
    }
}

fn parse_context<'a>(request: &Request<'a>) -> Verdict<&'a [u8]> {
    only_known_bits(&request.input[..PAGE_LIST], known_bits::QP)?;
    only_known_bits(&request.input[OPTIONAL..][..4], &[(0, 1, OPTION_BITS)])?;
    Ok(&request.input[CONTEXT])
}

impl Device {
    pub(super) fn blame(&mut self, qp: &QueuePair, refusal: Refusal) -> Status {
        self.board.record.blame(qp.number, matches!(qp.service, Service::Special(_) | Service::Registration), refusal)
    }

    /// Lends out a queue pair, so that the rest of the card can be used beside it.
    pub(super) fn with_qp<T>(
        &mut self,
        number: u32,
        action: impl FnOnce(&mut Self, &mut QueuePair) -> Verdict<T>,
    ) -> Verdict<T> {
        let mut qp =
            self.hca.qps.remove(&number).ok_or_else(|| refusal!(Rule::BadState, "there is no queue {number:#x}"))?;
        let verdict = action(self, &mut qp);
        self.hca.qps.insert(number, qp);
        verdict
    }

    /// The number of the queue pair that a command names.
    fn named_qp(&self, request: &Request) -> Verdict<u32> {
        let number = NUMBER.of(request.input);
        self.hca.objects.require((Kind::Qp, number)).map(|()| number)
    }

    fn service_type(&self, context: &[u8]) -> Verdict<Service> {
        Ok(match SERVICE.of(context) {
            0 => Service::Reliable,
            2 => Service::Datagram,
            1 | 3 => Service::Unmodelled,
            // Linux makes QP0 even where it may not use it (mlx5_ib's main.c `get_core_cap_flags`).
            code @ (7 | 8) => {
                let kind = code - 7;
                require!(self.hca.special[kind as usize].is_none(), Rule::BadState, "the port has a QP{kind} already");
                require!(kind == 1 || !self.flash.is_ethernet(), Rule::BadParameter, "an Ethernet port has no QP0");
                Service::Special(kind)
            }
            0xc => Service::Registration,
            other => return Err(refusal!(Rule::BadParameter, "service type {other:#x}")),
        })
    }

    pub(super) fn create_qp(&mut self, request: &mut Request) -> Outcome {
        let context = parse_context(request)?;
        let service = self.service_type(context)?;
        require!(MIGRATION.of(context) == MIGRATED, Rule::BadParameter, "a new queue pair must count as migrated");
        require!(!SIGNATURES.is_set(context), Rule::Unmodelled, "signed work requests");
        let may_pose = self.traits.ib_virt && service == Service::Datagram;
        require!(may_pose || !SOURCE_QP.is_set(context), Rule::UnknownBit, "this queue pair cannot send as another");
        let receive = match RECEIVE_TYPE.of(context) {
            OWN_RECEIVES => {
                WorkQueue::new(LOG_RECEIVES.of(context), 16 << LOG_RECEIVE_STRIDE.of(context), RECEIVE_CQ.of(context))?
            }
            SHARED_RECEIVES | NO_RECEIVES => WorkQueue::default(),
            other => return Err(refusal!(Rule::BadParameter, "receive queue type {other}").into()),
        };
        let mut send = WorkQueue::default();
        if !NO_SEND_QUEUE.is_set(context) {
            send = WorkQueue {
                start: receive.size(),
                ..WorkQueue::new(LOG_SENDS.of(context), BLOCK, SEND_CQ.of(context))?
            };
            require!(send.start.is_multiple_of(BLOCK as u64), Rule::Misaligned, "a send queue at byte {}", send.start);
        }
        let (domain, page, size) = (DOMAIN.of(context), DOORBELL_PAGE.of(context), send.size() + receive.size());
        let mut needs: Vec<_> =
            [send, receive].iter().filter(|queue| queue.len > 0).map(|queue| (Kind::Cq, queue.cq)).collect();
        needs.extend((send.len > 0).then_some((Kind::Uar, page)));
        // Linux names that one's domain only at RST2INIT.
        needs.extend((service != Service::Registration).then_some((Kind::Pd, domain)));
        let mut qp = Box::new(QueuePair {
            number: 0,
            state: State::Reset,
            service,
            domain: Domain { number: domain, privileged: RESERVED_KEY.is_set(context) },
            page,
            user_index: USER_INDEX.of(context),
            buffer: Buffer::of_queue(&self.board.bus, request, LOG_PAGE.of(context), PAGE_OFFSET.of(context), size)?,
            send,
            receive,
            record: if size == 0 { 0 } else { self.require_record(be64(context, RECORD))? },
            context: [0; _],
        });
        qp.context.copy_from_slice(context);
        qp.number = self.create(request, Kind::Qp, &needs)?;
        if let Service::Special(kind) = service {
            self.hca.special[kind as usize] = Some(qp.number);
        }
        self.hca.qps.insert(qp.number, qp);
        Ok(())
    }

    pub(super) fn modify_qp(&mut self, request: &mut Request) -> Outcome {
        let (context, optional) = (parse_context(request)?, be32(request.input, OPTIONAL));
        let states = match request.opcode {
            RST2INIT_QP => [State::Reset, State::Init],
            INIT2INIT_QP => [State::Init, State::Init],
            INIT2RTR_QP => [State::Init, State::ReadyToReceive],
            RTR2RTS_QP => [State::ReadyToReceive, State::ReadyToSend],
            RTS2RTS_QP => [State::ReadyToSend, State::ReadyToSend],
            _ => [State::SendError, State::ReadyToSend],
        };
        Ok(self.with_qp(self.named_qp(request)?, |device, qp| device.change_state(qp, states, context, optional))?)
    }

    fn change_state(&mut self, qp: &mut QueuePair, [from, to]: [State; 2], context: &[u8], optional: u32) -> Verdict {
        require!(qp.state == from, Rule::OutOfOrder, "QP {:#x} is in state {:?}", qp.number, qp.state);
        let connects = to == State::ReadyToReceive && qp.service == Service::Reliable;
        if from == State::Reset || connects {
            let port = PORT_NUMBER.of(context);
            require!(port == u32::from(PORT), Rule::BadParameter, "there is no port {port}");
        }
        let index = PKEY_INDEX.of(context);
        require!(index < PKEYS.into(), Rule::BadParameter, "there is no P_Key {index}");
        if (qp.service, to) == (Service::Special(0), State::ReadyToReceive) {
            require!(!PLANE.is_set(context), Rule::Unmodelled, "managing one plane");
            let whole = !matches!(self.traits.management, Management::Planes(_));
            require!(whole, Rule::BadParameter, "a port of several planes has no QP0 of its own");
        }
        if connects {
            let (mtu, log_message) = (MTU.of(context), LOG_MESSAGE.of(context));
            require!((1..=5).contains(&mtu), Rule::BadParameter, "MTU code {mtu}");
            require!(log_message <= LOG_MAX_MESSAGE, Rule::BadParameter, "messages of 2^{log_message} bytes");
            let pkey_index = qp.get(PKEY_INDEX);
            qp.context[PATH..PATH + 0x2c].copy_from_slice(&context[PATH..PATH + 0x2c]);
            PKEY_INDEX.put(&mut qp.context, pkey_index);
            qp.adopt(context, &[MTU, LOG_MESSAGE, PEER, NOT_READY_TIMER, RECEIVE_PSN]);
            self.connect(qp);
        }
        for (_, field) in OPTIONS.into_iter().filter(|(bit, _)| from == State::Reset || optional >> bit & 1 == 1) {
            qp.adopt(context, &[field]);
        }
        if from == State::Reset {
            qp.adopt(context, &[PORT_NUMBER]);
            if qp.service == Service::Registration {
                qp.domain.number = DOMAIN.of(context);
            }
        }
        if from == State::ReadyToReceive {
            qp.adopt(context, &[SEND_PSN, TIMEOUT, RETRIES, NOT_READY_RETRIES]);
            self.start_sending(qp);
        }
        qp.state = to;
        Ok(())
    }

    pub(super) fn fail_qp(&mut self, request: &mut Request) -> Outcome {
        Ok(self.with_qp(self.named_qp(request)?, Self::enter_error)?)
    }

    /// Completes every outstanding work request as flushed.
    pub(super) fn enter_error(&mut self, qp: &mut QueuePair) -> Verdict {
        qp.state = State::Error;
        self.disconnect(qp);
        self.run_send_queue(qp)?;
        self.flush_receives(qp)
    }

    pub(super) fn reset_qp(&mut self, request: &mut Request) -> Outcome {
        let number = self.named_qp(request)?;
        self.hca.connections.remove(&number);
        self.hca.qps.entry(number).and_modify(|qp| qp.reset());
        Ok(())
    }

    pub(super) fn query_qp(&mut self, request: &mut Request) -> Outcome {
        if let Some(qp) = self.hca.qps.get(&self.named_qp(request)?) {
            let context = &mut request.output[CONTEXT];
            context.copy_from_slice(&qp.context);
            STATE.put(context, qp.state as u8);
        }
        Ok(())
    }

    fn group_members(&mut self, request: &Request) -> &mut Vec<u32> {
        let gid = u128::from(be64(request.input, 0x10)) << 64 | u128::from(be64(request.input, 0x18));
        self.hca.groups.entry(gid).or_default()
    }

    pub(super) fn attach_to_mcg(&mut self, request: &mut Request) -> Outcome {
        let number = self.named_qp(request)?;
        require!(request.input[0x10] == 0xff, Rule::BadParameter, "the GID is not a group's");
        let members = self.group_members(request);
        if !members.contains(&number) {
            members.push(number);
        }
        Ok(())
    }

    pub(super) fn detach_from_mcg(&mut self, request: &mut Request) -> Outcome {
        let number = self.named_qp(request)?;
        self.group_members(request).retain(|member| *member != number);
        self.hca.groups.retain(|_, members| !members.is_empty());
        Ok(())
    }
}
