//! This family's layouts for the shared queue code: CQEs (Linux, `mlx5_cqe64` and `mlx5_err_cqe`), events
//! (`mlx5_eqe`) and the control segment of send WQEs.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use super::Device;
use super::events::{self, ENTRY};
use super::objects::Kind;
use super::page_list::PageList;
use super::queue_pairs::USER_INDEX;
use super::srq::XRC_USER_INDEX;
use super::umr::UMR;
use crate::bytes::{KnownBits, be16, be24, be32, only_known_bits, put16, put32};
use crate::field::Field;
use crate::hca::address::Lids;
use crate::hca::cq::Arming;
use crate::hca::keys::Accessor;
use crate::hca::qp::{Qp, ReceiveWqe, Service};
use crate::hca::receive::Arrival;
use crate::hca::transitions::Transition;
use crate::hca::wqe::{self, BLOCK, CONTROL, Wqe};
use crate::hca::{AsyncEvent, Event, Hca, Layout, Queues, qpc};
use crate::record::{Rule, Verdict, require};
use crate::transport::WcStatus;

/// `mlx5_wqe_ctrl_seg`, without a signature.
const CONTROL_BITS: &KnownBits = &[(0, 1, 0x00ff_ffff), (4, 1, 0xffff_ff3f), (8, 1, 0xee), (12, 1, !0)];
const XRC_SEGMENT: usize = 16;

// The opcodes of CQEs.
const SENT: u8 = 0x0;
const RECEIVED_WRITE: u8 = 0x1;
const RECEIVED: u8 = 0x2;
const RECEIVED_IMMEDIATE: u8 = 0x3;
const RECEIVED_INVALIDATE: u8 = 0x4;
const SEND_FAILED: u8 = 0xd;
const RECEIVE_FAILED: u8 = 0xe;

const GRH_IN_BUFFER: u32 = 2 << 28;
/// The user index that asks for CQEs of version 0 (mlx5_ib's `MLX5_IB_DEFAULT_UIDX`).
const NO_USER_INDEX: u32 = 0xff_ffff;

/// What every CQE has. In version 0, the place of the user index holds the number of the SRQ, or zero (rdma-core's
/// providers/mlx5/cq.c `get_cur_rsc`).
fn cqe(
    qpn: u32,
    user_index: u32,
    srq: Option<u32>,
    index: u16,
    kind: u8,
    outcome: Result<u32, WcStatus>,
) -> [u8; ENTRY] {
    let mut cqe = [0; ENTRY];
    put32(&mut cqe, 0x20, if user_index == NO_USER_INDEX { srq.unwrap_or(0) } else { user_index });
    put32(&mut cqe, 0x2c, outcome.unwrap_or(0));
    cqe[0x37] = outcome.err().map_or(0, WcStatus::syndrome);
    put32(&mut cqe, 0x38, qpn);
    put16(&mut cqe, 0x3c, index);
    cqe[0x3f] = kind << 4;
    cqe
}

impl Hca for Device {
    type Pages = PageList;
    type Cqe = [u8; ENTRY];

    const LAYOUT: Layout = Layout {
        pkey_index: Field(0xd0, 16),
        service_level: Field(0x1e4, 4),
        port: Field(0x1e8, 8),
        port_bias: 0,
        sets_port: Transition::Rst2Init,
        opcode: Field(0x18, 8),
        signalled: Field(0x5c, 1),
        // The fence modes above "small" wait for earlier reads.
        fence: Field(0x58, 2),
        key_opcodes: &[UMR],
        owner: 0x01,
    };

    fn queues(&self) -> &Queues<PageList> {
        &self.hca.queues
    }

    fn queues_mut(&mut self) -> &mut Queues<PageList> {
        &mut self.hca.queues
    }

    fn lids(&self, _: u8) -> Lids {
        self.hca.port.lids
    }

    fn is_ethernet(&self, _: u8) -> bool {
        self.flash.is_ethernet()
    }

    fn report(&mut self, event: Event) {
        match event {
            Event::Completion { eq, cq } => self.post_event(eq, events::COMPLETION, 0, |data| put32(data, 0x18, cq)),
            Event::CqError { cq, syndrome } => self.raise(events::CQ_ERROR, 0, |data| {
                put32(data, 0, cq);
                data[0x0b] = syndrome;
            }),
            Event::Async(kind, number) => {
                // `MLX5_EVENT_QUEUE_TYPE_*`. An RQ or an SQ has no event but its failure.
                let is = |queue| kind == AsyncEvent::QpFatal && self.hca.objects.require((queue, number)).is_ok();
                let queue_type = u8::from(is(Kind::Rq)) + 2 * u8::from(is(Kind::Sq));
                self.raise(kind as u8, 0, |data| {
                    data[0x14] = queue_type;
                    put32(data, 0x18, number);
                });
            }
        }
    }

    fn walk_pages(
        &self,
        pages: &PageList,
        offset: u64,
        len: usize,
        access: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict {
        pages.walk(offset, len, access)
    }

    fn note_posted(&self, qp: &mut Qp<PageList>) -> Verdict<bool> {
        let posted = self.board.bus.read_be32(qp.doorbell_record + 4)? as u16;
        fence(Ordering::Acquire);
        let (waiting, len) = (u32::from(posted.wrapping_sub(qp.sq.next as u16)), qp.sq.len);
        require!(waiting <= len, Rule::Overrun, "{waiting} blocks are posted in a queue of {len}");
        qp.sq_rung = posted;
        Ok(true)
    }

    /// include/linux/mlx5/cq.h `MLX5_CQ_DB_REQ_NOT` and `MLX5_CQ_DB_REQ_NOT_SOL`.
    fn arming(request: u32) -> Option<Arming> {
        match request >> 24 & 0xcf {
            0 => Some(Arming::Any),
            1 => Some(Arming::Solicited),
            _ => None,
        }
    }

    fn take_wqe(&self, qp: &mut Qp<PageList>) -> Verdict<Option<Wqe>> {
        let index = qp.sq.next;
        let waiting = u32::from(qp.sq_rung.wrapping_sub(index as u16));
        if waiting == 0 {
            return Ok(None);
        }
        // Whatever follows a WQE that cannot be read is lost.
        qp.sq.next = index.wrapping_add(waiting);
        let wqe = wqe::fetch(self, qp, index)?;
        let blocks = wqe.len().div_ceil(BLOCK) as u32;
        require!(blocks <= waiting, Rule::BadDescriptor, "the WQE in block {} runs past the record", index as u16);
        qp.sq.next = index.wrapping_add(blocks);
        Ok(Some(wqe))
    }

    fn check_control_segment(qp: &Qp<PageList>, wqe: &[u8], index: u32) -> Verdict {
        only_known_bits(&wqe[..CONTROL], CONTROL_BITS)?;
        let (index, claimed, queue) = (index as u16, be16(wqe, 1), be32(wqe, 4) >> 8);
        require!(claimed == index, Rule::BadDescriptor, "the WQE in block {index} says that it is in {claimed}");
        require!(queue == qp.number, Rule::BadDescriptor, "a WQE for queue {queue:#x}");
        require!(wqe::declared_size(wqe) != 0, Rule::BadDescriptor, "a WQE of no size");
        Ok(())
    }

    fn xrc_target(wqe: &[u8]) -> Verdict<(u32, usize)> {
        require!(wqe.len() >= CONTROL + XRC_SEGMENT, Rule::BadDescriptor, "an XRC WQE that names no SRQ");
        Ok((be24(wqe, CONTROL), CONTROL + XRC_SEGMENT))
    }

    fn send_unconnected(&mut self, qp: &mut Qp<PageList>, wqe: &[u8], scratch: &mut Vec<u8>) -> Verdict {
        self.send_packet(qp, wqe, scratch)
    }

    fn change_key(&mut self, qp: &Qp<PageList>, wqe: &[u8]) -> Verdict {
        self.run_umr(qp, wqe)
    }

    fn invalidate_for_peer(&mut self, accessor: Accessor, key: u32) -> Verdict {
        self.invalidate_remotely(accessor, key)
    }

    fn allows_atomics(qp: &Qp<PageList>) -> bool {
        qpc::REMOTE_ATOMIC.is_set(&qp.context) && qpc::ATOMIC_MODE.is_set(&qp.context)
    }

    /// It is big-endian unless the driver chose otherwise (mlx5/core/main.c `handle_hca_cap_atomic`).
    fn atomic_result(&self, value: u64) -> [u8; 8] {
        if self.firmware.settings.atomics_in_host_order { value.to_ne_bytes() } else { value.to_be_bytes() }
    }

    fn send_cqe(qp: &Qp<PageList>, index: u16, opcode: u8, outcome: Result<u32, WcStatus>) -> [u8; ENTRY] {
        let kind = if outcome.is_ok() { SENT } else { SEND_FAILED };
        cqe(u32::from(opcode) << 24 | qp.number, qp.get(USER_INDEX), None, index, kind, outcome)
    }

    fn receive_cqe(&self, qp: &Qp<PageList>, wqe: ReceiveWqe, outcome: Result<&Arrival, WcStatus>) -> [u8; ENTRY] {
        // The program that polls for an XRC message knows only the SRQ.
        let xrc_srq = wqe.srq.filter(|_| qp.service == Service::XRC).and_then(|srq| self.hca.queues.srqs.get(&srq));
        let user_index = xrc_srq.map_or(qp.get(USER_INDEX), |srq| XRC_USER_INDEX.of(&srq.context));
        let Arrival { len, is_write, header, ethernet, .. } = match outcome {
            Ok(arrival) => arrival,
            Err(status) => return cqe(qp.number, user_index, wqe.srq, wqe.index, RECEIVE_FAILED, Err(status)),
        };
        let (kind, detail) = match (header.extended.immediate, header.extended.invalidate) {
            (Some(immediate), _) => (if *is_write { RECEIVED_WRITE } else { RECEIVED_IMMEDIATE }, immediate),
            (_, Some(key)) => (RECEIVED_INVALIDATE, key),
            // QP1 takes every partition, and is told the P_Key itself, not its index.
            _ => (RECEIVED, if qp.service == Service::Special(1) { header.pkey.into() } else { 0 }),
        };
        let mut cqe = cqe(qp.number, user_index, wqe.srq, wqe.index, kind, Ok(*len));
        cqe[0x11] = self.hca.port.lids.path_bits(header.dlid);
        put16(&mut cqe, 0x16, header.slid);
        let grh = if header.grh.is_some() { GRH_IN_BUFFER } else { 0 };
        put32(&mut cqe, 0x18, grh | u32::from(header.sl) << 24 | header.src_qp);
        put32(&mut cqe, 0x24, detail);
        cqe[0x3f] |= u8::from(header.extended.solicited) << 1;
        if let Some(frame) = ethernet {
            put16(&mut cqe, 0x14, frame.checksum);
            cqe[0x1d] = frame.stripped_vlan.is_some().into();
            put16(&mut cqe, 0x1e, frame.stripped_vlan.unwrap_or(0));
            // The flow tag takes the place of the queue's number (rdma-core's `mlx5_cq_read_flow_tag`).
            put32(&mut cqe, 0x38, frame.flow_tag);
        }
        cqe
    }
}
