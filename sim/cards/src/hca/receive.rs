//! Putting messages into receive WQEs, from a QP's own queue or from an SRQ.

use std::sync::atomic::{Ordering, fence};

use sim::Header;

use super::keys::{Accessor, Piece, Segment};
use super::qp::{Qp, ReceiveWqe, Service};
use super::{Hca, cq, srq};
use crate::record::{Rule, Verdict, refusal, require};
use crate::transport::WcStatus;

pub(crate) const MAX_RECEIVE_WQE: usize = 512;
/// The key that ends a list of segments (Linux, `MLX4_INVALID_LKEY` and `MLX5_TERMINATE_SCATTER_LIST_LKEY`).
const END_OF_LIST: u32 = 0x100;
/// The top bit of a segment's length allows padding, which the model never adds.
const LENGTH_MASK: usize = (1 << 31) - 1;

/// What the completion of a receive tells.
#[derive(Default)]
pub(crate) struct Arrival {
    pub len: u32,
    /// Whether it was an RDMA write with immediate data, and not a send.
    pub is_write: bool,
    pub pkey_index: u16,
    /// Of the message's last packet.
    pub header: Header,
    pub ethernet: Option<EthernetArrival>,
}

/// What an mlx5 card tells of a frame.
pub(crate) struct EthernetArrival {
    pub flow_tag: u32,
    pub checksum: u16,
    pub stripped_vlan: Option<u16>,
}

/// Takes a WQE for the current message, unless it has one. False if none is posted. `xrc_srq` is the SRQ that the
/// packet names.
pub(super) fn claim<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>, xrc_srq: u32) -> Verdict<bool> {
    if qp.receiving.is_none() {
        let srq = if qp.service == Service::XRC { Some(xrc_srq) } else { qp.srq };
        let index = match srq {
            Some(srq) => srq::take(hca, srq)?,
            None => take_own(hca, qp)?,
        };
        qp.receiving = index.map(|index| ReceiveWqe { index, srq });
    }
    Ok(qp.receiving.is_some())
}

/// The doorbell record counts the posted WQEs in 16 bits.
fn take_own<H: Hca>(hca: &H, qp: &mut Qp<H::Pages>) -> Verdict<Option<u16>> {
    if qp.rq.len == 0 {
        return Ok(None);
    }
    let index = qp.rq.next;
    let posted = hca.bus().read_be32(qp.doorbell_record)?.wrapping_sub(index) & 0xffff;
    fence(Ordering::Acquire);
    require!(posted <= qp.rq.len, Rule::Overrun, "{posted} receives are posted in {} slots", qp.rq.len);
    qp.rq.next = index.wrapping_add(posted.min(1));
    Ok((posted > 0).then_some(index as u16))
}

/// Writes into the WQE that was claimed.
pub(super) fn scatter<H: Hca>(hca: &H, qp: &Qp<H::Pages>, offset: usize, data: &[u8]) -> Verdict {
    let claimed = qp.receiving.ok_or_else(|| refusal!(Rule::BadState, "no receive was taken"))?;
    let (pages, queue, link, accessor) = match claimed.srq {
        None => (&qp.pages, &qp.rq, 0, qp.accessor()),
        Some(number) => {
            let srq = srq::find(hca, number)?;
            (&srq.pages, &srq.queue, srq::NEXT_SEGMENT, Accessor { pd: srq.pd, ..qp.accessor() })
        }
    };
    let wqe = &mut [0; MAX_RECEIVE_WQE][..queue.stride];
    hca.read_pages(pages, queue.slot(claimed.index.into()), wqe)?;
    let segments = wqe[link..].chunks_exact(16).map(Segment::parse).take_while(|segment| segment.key != END_OF_LIST);
    let pieces = segments.map(|segment| Ok(Piece::Pointer(Segment { len: segment.len & LENGTH_MASK, ..segment })));
    hca.write_pieces(accessor, pieces, offset, data)
}

/// Completes the WQE that was claimed. An XRC message completes to its SRQ's CQ.
pub(super) fn complete<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>, outcome: Result<&Arrival, WcStatus>) {
    let Some(wqe) = qp.receiving.take() else { return };
    let cq = match wqe.srq.filter(|_| qp.service == Service::XRC).map(|number| srq::find(hca, number)) {
        None => qp.rq.cq,
        Some(Ok(srq)) => srq.queue.cq,
        // An XRC SRQ may be destroyed in the middle of a message, since no QP is attached to it.
        Some(Err(_)) => return,
    };
    let solicited = outcome.map_or(true, |arrival| arrival.header.extended.solicited);
    let cqe = hca.receive_cqe(qp, wqe, outcome);
    cq::complete(hca, cq, qp.number, cqe, solicited);
}

/// Receives a datagram or a frame, given as parts with their offsets. Without a posted WQE it is lost.
pub(super) fn deliver<H: Hca>(
    hca: &mut H,
    qp: &mut Qp<H::Pages>,
    parts: &[(usize, &[u8])],
    arrival: &Arrival,
) -> Verdict {
    if !claim(hca, qp, 0)? {
        hca.board().record.counts.dropped += 1;
        return Ok(());
    }
    let stored = parts.iter().try_for_each(|(offset, data)| scatter(hca, qp, *offset, data));
    let outcome = stored.map(|()| arrival).map_err(|refusal| qp.blame(&mut hca.board().record, refusal));
    complete(hca, qp, outcome);
    if outcome.is_err() {
        qp.fail();
    }
    Ok(())
}

/// Completes the QP's own receives as flushed. An SRQ keeps its WQEs, but for one that a message has begun to fill.
pub(super) fn flush<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>) -> Verdict {
    complete(hca, qp, Err(WcStatus::Flushed));
    for _ in 0..qp.rq.len {
        let Some(index) = take_own(hca, qp)? else { break };
        qp.receiving = Some(ReceiveWqe { index, srq: None });
        complete(hca, qp, Err(WcStatus::Flushed));
    }
    Ok(())
}
