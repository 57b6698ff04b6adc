//! This family's layouts for the shared queue code: CQEs (Linux, include/linux/mlx4/cq.h), events (`mlx4_eqe`) and the
//! ownership of send WQEs.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use super::mtt::MttRange;
use super::windows::{BIND_WINDOW, LOCAL_INVALIDATE};
use super::{Device, events};
use crate::PortType;
use crate::bytes::{be32, put16, put32};
use crate::field::Field;
use crate::hca::address::Lids;
use crate::hca::cq::Arming;
use crate::hca::keys::Accessor;
use crate::hca::qp::{Qp, ReceiveWqe, Service};
use crate::hca::receive::Arrival;
use crate::hca::transitions::Transition;
use crate::hca::wqe::{self, BLOCK, CONTROL, Wqe};
use crate::hca::{Event, Hca, Layout, Queues};
use crate::record::{Rule, Verdict, require};
use crate::transport::WcStatus;

// The last byte of a CQE.
const IS_SEND: u8 = 0x40;
const RECEIVED_WRITE: u8 = 0x00;
const RECEIVED: u8 = 0x01;
const RECEIVED_IMMEDIATE: u8 = 0x02;
const RECEIVED_INVALIDATE: u8 = 0x03;
const ERROR: u8 = 0x1e;

/// Whether a first word hands slot `index` to the card. The ownership bit flips with each lap.
pub(super) fn is_posted(qp: &Qp<MttRange>, index: u32, first_word: u32) -> bool {
    // mlx4_en starts from a ring of zeros.
    let blank = qp.service == Service::RawEthernet && first_word == 0;
    (first_word >> 31 == 1) == (index & qp.sq.len != 0) && !blank
}

/// What every CQE has. `kind` is its side and opcode, unless it failed.
fn cqe(qpn: u32, index: u16, kind: u8, outcome: Result<u32, WcStatus>) -> [u8; 32] {
    let mut cqe = [0; 32];
    put32(&mut cqe, 0x00, qpn);
    put32(&mut cqe, 0x14, outcome.unwrap_or(0));
    put16(&mut cqe, 0x18, index);
    [cqe[0x1b], cqe[0x1f]] = outcome.map_or_else(|status| [status.syndrome(), kind & IS_SEND | ERROR], |_| [0, kind]);
    cqe
}

impl Device {
    pub(super) fn is_slot_posted(&self, qp: &Qp<MttRange>, index: u32) -> Verdict<bool> {
        let mut word = [0; 4];
        self.read_pages(&qp.pages, qp.sq.slot(index), &mut word)?;
        fence(Ordering::Acquire);
        Ok(is_posted(qp, index, u32::from_be_bytes(word)))
    }
}

impl Hca for Device {
    type Pages = MttRange;
    type Cqe = [u8; 32];

    const LAYOUT: Layout = Layout {
        pkey_index: Field(0xd9, 7),
        // These two are parts of the path's `sched_queue`.
        service_level: Field(0x1c2, 4),
        port: Field(0x1c1, 1),
        port_bias: 1,
        sets_port: Transition::Init2Rtr,
        opcode: Field(0x1b, 5),
        signalled: Field(0x5c, 2),
        fence: Field(0x39, 1),
        key_opcodes: &[BIND_WINDOW, LOCAL_INVALIDATE],
        owner: 0x80,
    };

    fn queues(&self) -> &Queues<MttRange> {
        &self.hca.queues
    }

    fn queues_mut(&mut self) -> &mut Queues<MttRange> {
        &mut self.hca.queues
    }

    fn lids(&self, port: u8) -> Lids {
        self.hca.ports.get(usize::from(port).wrapping_sub(1)).map(|port| port.lids).unwrap_or_default()
    }

    fn is_ethernet(&self, port: u8) -> bool {
        self.hca.ports[usize::from(port) - 1].open == Some(PortType::Eth)
    }

    fn report(&mut self, event: Event) {
        match event {
            Event::Completion { eq, cq } => self.post_event(eq, events::COMPLETION, 0, |eqe| put32(eqe, 0x04, cq)),
            Event::CqError { cq, syndrome } => self.raise(events::CQ_ERROR, 0, |eqe| {
                put32(eqe, 0x04, cq);
                eqe[0x0f] = syndrome;
            }),
            Event::Async(kind, number) => self.raise(kind as u8, 0, |eqe| put32(eqe, 0x04, number)),
        }
    }

    fn walk_pages(
        &self,
        mtts: &MttRange,
        offset: u64,
        len: usize,
        access: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict {
        self.walk_mtts(mtts, offset, len, access)
    }

    /// The target of an XRC connection has no room for a WQE.
    fn note_posted(&self, qp: &mut Qp<MttRange>) -> Verdict<bool> {
        qp.sq_is_live |= qp.sq.stride >= BLOCK;
        Ok(qp.sq_is_live)
    }

    /// include/linux/mlx4/cq.h `MLX4_CQ_DB_REQ_NOT_SOL` and `MLX4_CQ_DB_REQ_NOT`.
    fn arming(request: u32) -> Option<Arming> {
        match request >> 24 & 0xcf {
            1 => Some(Arming::Solicited),
            2 => Some(Arming::Any),
            _ => None,
        }
    }

    fn take_wqe(&self, qp: &mut Qp<MttRange>) -> Verdict<Option<Wqe>> {
        if !qp.sq_is_live || !self.is_slot_posted(qp, qp.sq.next)? {
            return Ok(None);
        }
        let wqe = wqe::fetch(self, qp, qp.sq.next)?;
        // Only mlx4_en lets a WQE run over several slots.
        let slots = if qp.service == Service::RawEthernet { wqe.len().div_ceil(qp.sq.stride) } else { 1 };
        qp.sq.next = qp.sq.next.wrapping_add(slots as u32);
        Ok(Some(wqe))
    }

    fn check_control_segment(qp: &Qp<MttRange>, wqe: &[u8], _: u32) -> Verdict {
        let size = wqe::declared_size(wqe);
        let fits = qp.service == Service::RawEthernet || size <= qp.sq.stride;
        require!(size >= CONTROL && fits, Rule::BadDescriptor, "a WQE of {size} bytes");
        Ok(())
    }

    /// The number lies above the flags of the control segment.
    fn xrc_target(wqe: &[u8]) -> Verdict<(u32, usize)> {
        Ok((be32(wqe, 8) >> 8, CONTROL))
    }

    fn send_unconnected(&mut self, qp: &mut Qp<MttRange>, wqe: &[u8], scratch: &mut Vec<u8>) -> Verdict {
        self.send_packet(qp, wqe, scratch)
    }

    fn change_key(&mut self, qp: &Qp<MttRange>, wqe: &[u8]) -> Verdict {
        self.bind_or_invalidate(qp.accessor(), wqe::opcode::<Self>(wqe), wqe)
    }

    fn invalidate_for_peer(&mut self, accessor: Accessor, key: u32) -> Verdict {
        self.invalidate(accessor, key)
    }

    fn send_cqe(qp: &Qp<MttRange>, index: u16, opcode: u8, outcome: Result<u32, WcStatus>) -> [u8; 32] {
        cqe(qp.number, index, IS_SEND | opcode, outcome)
    }

    fn receive_cqe(&self, qp: &Qp<MttRange>, wqe: ReceiveWqe, outcome: Result<&Arrival, WcStatus>) -> [u8; 32] {
        let nothing = Arrival::default();
        let Arrival { is_write, pkey_index, header, .. } = outcome.unwrap_or(&nothing);
        let (kind, detail) = match (header.extended.immediate, header.extended.invalidate) {
            (Some(immediate), _) => (if *is_write { RECEIVED_WRITE } else { RECEIVED_IMMEDIATE }, immediate),
            (_, Some(key)) => (RECEIVED_INVALIDATE, key),
            _ => (RECEIVED, (*pkey_index).into()),
        };
        let mut cqe = cqe(qp.number, wqe.index, kind, outcome.map(|arrival| arrival.len));
        // XRC has its SRQ in the place of the sender's QP, even after an error (rdma-core's `mlx4_parse_cqe`).
        let source = wqe.srq.filter(|_| qp.service == Service::XRC).unwrap_or(header.src_qp);
        let path_bits = u32::from(self.lids(qp.port).path_bits(header.dlid));
        put32(&mut cqe, 0x04, detail);
        put32(&mut cqe, 0x08, u32::from(header.grh.is_some()) << 31 | path_bits << 24 | source);
        cqe[0x0c] = header.sl << 4;
        put16(&mut cqe, 0x0e, header.slid);
        cqe
    }
}
