//! Completion queues: filling, arming, overrunning and resizing them.

use super::ring::Ring;
use super::{Event, Hca, INDEX_MASK};
use crate::record::{Failure, Outcome, Rule, Verdict, refusal, require};

/// The syndromes of a CQ error.
const OVERRUN: u8 = 1;
pub(crate) const ACCESS_VIOLATION: u8 = 2;
/// The status of a resize that leaves no room for the unread CQEs (Linux, `CMD_STAT_BAD_SIZE` of mlx4 and
/// `MLX5_CMD_STAT_BAD_SIZE_OUTS_CQES_ERR`).
const BAD_SIZE: u8 = 0x40;

/// Which completion raises the next event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Arming {
    Disarmed,
    Solicited,
    Any,
}

pub(crate) struct Cq<P> {
    pub ring: Ring<P>,
    pub eq: u32,
    pub uar: u32,
    /// The bus address of the consumer index, which the last request for an event follows.
    pub doorbell_record: u64,
    /// As the driver gave it, for the commands that give it back.
    pub context: Vec<u8>,
    arming: Arming,
    /// The request for an event that was last found in the doorbell record.
    pub found_request: Option<u32>,
    /// The sequence number of the last arming doorbell, and that of the doorbell which the last event answered.
    sequence: u32,
    answered: Option<u32>,
    /// The producer index after the last solicited or failed completion.
    solicited: u32,
    has_failed: bool,
}

impl<P> Cq<P> {
    pub fn new(ring: Ring<P>, eq: u32, uar: u32, doorbell_record: u64) -> Self {
        let (context, arming, found_request) = (Vec::new(), Arming::Disarmed, None);
        let (sequence, answered, solicited, has_failed) = (0, None, 0, false);
        Self {
            ring,
            eq,
            uar,
            doorbell_record,
            context,
            arming,
            found_request,
            sequence,
            answered,
            solicited,
            has_failed,
        }
    }
}

pub(crate) fn find<H: Hca>(hca: &mut H, number: u32) -> Verdict<&mut Cq<H::Pages>> {
    hca.queues_mut().cqs.get_mut(&number).ok_or_else(|| refusal!(Rule::BadState, "there is no CQ {number:#x}"))
}

/// The CQ that a doorbell names. It counts only on the CQ's own UAR page.
pub(crate) fn rung<H: Hca>(hca: &mut H, uar: u32, number: u32) -> Verdict<&mut Cq<H::Pages>> {
    let cq = find(hca, number)?;
    require!(cq.uar == uar, Rule::Protection, "CQ {number:#x} was armed on UAR page {uar}, not its own {}", cq.uar);
    Ok(cq)
}

/// Asks for an event, which comes at once if a fitting completion lies beyond `consumer`.
pub(crate) fn arm<H: Hca>(hca: &mut H, number: u32, arming: Arming, sequence: u32, consumer: u32) -> Verdict {
    let cq = find(hca, number)?;
    // The driver adds one to the sequence number for each event. If it has not, it has yet to see the last event.
    if cq.answered == Some(sequence) {
        return Ok(());
    }
    (cq.sequence, cq.arming) = (sequence, cq.arming.max(arming));
    let newest = if cq.arming == Arming::Any { cq.ring.producer } else { cq.solicited };
    if (1..=cq.ring.len).contains(&(newest.wrapping_sub(consumer) & INDEX_MASK)) {
        notify(hca, number)?;
    }
    Ok(())
}

fn notify<H: Hca>(hca: &mut H, number: u32) -> Verdict {
    let cq = find(hca, number)?;
    (cq.arming, cq.answered) = (Arming::Disarmed, Some(cq.sequence));
    let event = Event::Completion { eq: cq.eq, cq: number };
    hca.report(event);
    Ok(())
}

/// Reports an error of the CQ, which takes no more entries.
pub(crate) fn fail<H: Hca>(hca: &mut H, number: u32, syndrome: u8) {
    if let Ok(cq) = find(hca, number) {
        cq.has_failed = true;
        hca.report(Event::CqError { cq: number, syndrome });
    }
}

/// Adds a completion of the QP `qpn`. `solicited` holds for an error too.
pub(super) fn complete<H: Hca>(hca: &mut H, number: u32, qpn: u32, cqe: H::Cqe, solicited: bool) {
    let verdict = try_complete(hca, number, cqe, solicited);
    hca.board().record.check(verdict.map_err(|refusal| refusal.during(format_args!("CQ {number:#x}"))));
    if find(hca, number).is_ok_and(|cq| cq.has_failed) {
        hca.board().lost_completions.push(qpn);
    }
}

fn try_complete<H: Hca>(hca: &mut H, number: u32, cqe: H::Cqe, solicited: bool) -> Verdict {
    let cq = find(hca, number)?;
    if cq.has_failed {
        return Ok(());
    }
    if cq.ring.is_full() && read_consumer_index(hca, number)?.is_full() {
        fail(hca, number, OVERRUN);
        return Err(refusal!(Rule::Overrun, "the queue is full, or its doorbell record is stale"));
    }
    let cq = produce(hca, number, cqe)?;
    if solicited {
        cq.solicited = cq.ring.producer;
    }
    if cq.arming == Arming::Any || cq.arming == Arming::Solicited && solicited {
        notify(hca, number)?;
    }
    Ok(())
}

fn produce<H: Hca>(hca: &mut H, number: u32, mut cqe: H::Cqe) -> Verdict<&mut Cq<H::Pages>> {
    hca.queues().cqs.get(&number).map_or(Ok(()), |cq| cq.ring.store(hca, cqe.as_mut()))?;
    let cq = find(hca, number)?;
    cq.ring.producer = cq.ring.producer.wrapping_add(1);
    Ok(cq)
}

fn read_consumer_index<H: Hca>(hca: &mut H, number: u32) -> Verdict<&Ring<H::Pages>> {
    let record = find(hca, number)?.doorbell_record;
    let consumer = hca.bus().read_be32(record)?;
    let ring = &mut find(hca, number)?.ring;
    ring.consumer = consumer;
    Ok(ring)
}

/// Ends the old ring with `marker`, and goes on in the new one at the next index. The driver copies the unread CQEs
/// across, each one index on, so that they fill the place of the marker (rdma-core, `mlx4_cq_resize_copy_cqes` and
/// `mlx5_cq_resize_copy_cqes`). `prepare` makes the new ring empty, or checks that it is.
pub(crate) fn resize<H: Hca>(
    hca: &mut H,
    number: u32,
    mut new: Ring<H::Pages>,
    marker: H::Cqe,
    prepare: impl FnOnce(&H, &Ring<H::Pages>) -> Verdict,
) -> Outcome {
    let old = read_consumer_index(hca, number)?;
    if old.unread() >= old.len.min(new.len) {
        return Err(Failure::Status(BAD_SIZE));
    }
    (new.producer, new.consumer, new.ignores_overrun) =
        (old.producer.wrapping_add(1), old.consumer, old.ignores_overrun);
    prepare(hca, &new)?;
    let cq = produce(hca, number, marker)?;
    (cq.ring, cq.solicited) = (new, cq.solicited.wrapping_add(1));
    Ok(())
}
