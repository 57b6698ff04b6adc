//! A queue pair's state.

use mad::Time;

use super::keys::Accessor;
use super::qpc::{self, Qpc};
use crate::field::Field;
use crate::record::{Record, Refusal, Rule, Verdict, require};
use crate::transport::{Connection, Transport, WcStatus};

/// The numbers are those of Linux's `mlx4_qp_state` and `mlx5_qp_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QpState {
    Reset = 0,
    Init = 1,
    Rtr = 2,
    Rts = 3,
    /// A send has failed. Later ones are flushed, and receiving goes on.
    Sqe = 4,
    /// The send queue is paused, and nothing is under way.
    Sqd = 5,
    Error = 6,
    /// On the way to `Sqd`: the requests that have begun are being finished.
    Draining = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    /// QP0 or QP1.
    Special(u32),
    Ud,
    Connected(Transport),
    /// On mlx4, a QP for Ethernet frames.
    RawEthernet,
    /// On mlx5, a QP that only changes memory keys.
    Umr,
    /// On mlx5, an Ethernet send queue. Without a TIS it cannot reach the wire.
    Sq {
        has_tis: bool,
    },
    /// On mlx5, an Ethernet receive queue.
    Rq {
        strips_vlan: bool,
        keeps_fcs: bool,
    },
}

impl Service {
    pub const XRC: Self = Self::Connected(Transport::Xrc);
    pub const UC: Self = Self::Connected(Transport::Uc);

    pub fn is_infiniband(self) -> bool {
        matches!(self, Self::Special(_) | Self::Ud | Self::Connected(_))
    }
}

/// A send or a receive queue. One of no entries stands for none.
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkQueue {
    /// Where it starts in the QP's pages.
    pub start: u64,
    pub len: u32,
    pub stride: usize,
    pub cq: u32,
    /// How many slots the card has taken.
    pub next: u32,
}

impl WorkQueue {
    pub fn new(log_len: u32, stride: usize, cq: u32) -> Self {
        Self { len: 1 << log_len, stride, cq, ..Self::default() }
    }

    pub fn size(&self) -> u64 {
        u64::from(self.len) * self.stride as u64
    }

    pub fn slot(&self, index: u32) -> u64 {
        self.start + u64::from(index % self.len) * self.stride as u64
    }
}

/// A receive WQE that a message has taken.
#[derive(Clone, Copy)]
pub(crate) struct ReceiveWqe {
    pub index: u16,
    /// Unless it is in the QP's own receive queue.
    pub srq: Option<u32>,
}

pub(crate) struct Qp<P> {
    pub number: u32,
    pub state: QpState,
    pub service: Service,
    /// The attributes that are in effect. PSNs that a connection counts are not kept up to date here.
    pub context: Qpc,
    /// Copies of two of them, which the families keep in different places.
    pub port: u8,
    pub pkey_index: u16,
    pub pages: P,
    pub sq: WorkQueue,
    /// Its `cq` counts even where receives come from an SRQ.
    pub rq: WorkQueue,
    pub srq: Option<u32>,
    /// The bus address of the count of posted receives. On mlx5 the count of posted send blocks follows it.
    pub doorbell_record: u64,
    /// On mlx4, whether the card has begun to look at the send queue's ownership bits.
    pub sq_is_live: bool,
    /// On mlx5, the count of posted send blocks at the last doorbell.
    pub sq_rung: u16,
    pub connection: Option<Box<Connection>>,
    /// The receive that the current message goes into.
    pub receiving: Option<ReceiveWqe>,
    /// The event that the current state has yet to raise: communication established in RTR, send queue drained on the
    /// way to SQD, or last WQE reached in the error state.
    pub owes_event: bool,
    /// In the error state, when to look for receives that were posted since the last flush.
    pub next_flush: Time,
}

impl<P> Qp<P> {
    /// A QP in the reset state.
    pub fn new(service: Service, context: &[u8], pages: P, sq: WorkQueue, rq: WorkQueue) -> Box<Self> {
        let mut own = [0; qpc::SIZE];
        own[..context.len()].copy_from_slice(context);
        Box::new(Self {
            number: 0,
            state: QpState::Reset,
            service,
            context: own,
            port: 1,
            pkey_index: 0,
            pages,
            sq,
            rq,
            srq: None,
            doorbell_record: 0,
            sq_is_live: false,
            sq_rung: 0,
            connection: None,
            receiving: None,
            owes_event: false,
            next_flush: Time::NEVER,
        })
    }

    pub fn get(&self, field: Field) -> u32 {
        field.of(&self.context)
    }

    pub fn accessor(&self) -> Accessor {
        Accessor { pd: self.get(qpc::PD), qpn: self.number, privileged: qpc::RESERVED_LKEY.is_set(&self.context) }
    }

    /// Forgets all work, without completing it.
    pub fn reset(&mut self) {
        (self.state, self.sq.next, self.sq_rung, self.rq.next) = (QpState::Reset, 0, 0, 0);
        (self.connection, self.receiving, self.next_flush) = (None, None, Time::NEVER);
    }

    /// Enters the error state. `progress::settle` then flushes the queues.
    pub fn fail(&mut self) {
        if self.state != QpState::Error {
            (self.state, self.owes_event) = (QpState::Error, self.srq.is_some());
        }
    }

    /// A failed send stops only the send queue, unless the service is reliable or has no receive queue to go on with.
    pub fn fail_send_queue(&mut self) {
        match self.service {
            Service::Special(_) | Service::Ud | Service::UC | Service::RawEthernet => self.state = QpState::Sqe,
            _ => self.fail(),
        }
    }

    /// A doorbell counts only on the QP's own UAR page, which is what keeps one process from another's queues.
    pub fn require_doorbell(&self, uar: u32) -> Verdict {
        let (number, own) = (self.number, self.get(qpc::UAR));
        require!(self.sq.len > 0, Rule::BadState, "queue {number:#x} has nothing to send from");
        require!(own == uar, Rule::Protection, "QP {number:#x} was rung on UAR page {uar}, not its own {own}");
        let ready = !matches!(self.state, QpState::Reset | QpState::Init | QpState::Rtr);
        require!(ready, Rule::OutOfOrder, "QP {number:#x} was rung in state {:?}", self.state);
        Ok(())
    }

    /// The context as QUERY_QP gives it.
    pub fn query(&self) -> Qpc {
        let mut context = self.context;
        qpc::STATE.put(&mut context, self.state as u8);
        if let Some(connection) = &self.connection {
            qpc::RQ_PSN.put(&mut context, connection.receive_psn());
            connection.send_psn().into_iter().for_each(|psn| qpc::SQ_PSN.put(&mut context, psn));
        }
        context
    }

    /// When the QP has something to do even if nothing happens to it.
    pub fn deadline(&self) -> Time {
        self.connection.as_ref().map_or(self.next_flush, |connection| connection.deadline())
    }

    /// The status that a faulty WQE completes with. A wrong key or length in an application's request is not the
    /// driver's doing, so that is recorded only on the driver's own QPs.
    pub fn blame(&self, record: &mut Record, refusal: Refusal) -> WcStatus {
        let (rule, is_drivers) = (refusal.rule, matches!(self.service, Service::Special(_) | Service::Umr));
        if is_drivers || !matches!(rule, Rule::Protection | Rule::TooShort) {
            record.refuse(refusal.during(format_args!("QP {:#x}", self.number)));
        }
        match rule {
            Rule::Protection | Rule::UnmappedDma | Rule::ClientGone => WcStatus::LocalProtection,
            Rule::TooShort => WcStatus::LocalLength,
            _ => WcStatus::LocalOperation,
        }
    }
}
