//! Finding what a doorbell was rung for, from the queues' own memory.
//!
//! A client's doorbell page is plain memory, where one store overwrites another. So a store only says that some queue
//! of that page has work.

use super::qp::QpState::{Init, Reset, Rtr};
use super::{Hca, cq, progress, qpc};
use crate::record::Verdict;

pub(crate) fn find_sends<H: Hca>(hca: &mut H, uar: u32) {
    let qps = hca.queues().qps.values();
    let own = qps.filter(|qp| qp.get(qpc::UAR) == uar && qp.sq.len > 0 && !matches!(qp.state, Reset | Init | Rtr));
    for number in own.map(|qp| qp.number).collect::<Vec<_>>() {
        let run = |hca: &mut H, qp: &mut _| if hca.note_posted(qp)? { progress::run(hca, qp) } else { Ok(()) };
        let verdict = progress::with_qp(hca, number, run);
        hca.board().record.check(verdict);
    }
}

pub(crate) fn find_armings<H: Hca>(hca: &mut H, uar: u32) {
    let own = hca.queues().cqs.iter().filter(|(_, cq)| cq.uar == uar);
    for number in own.map(|(number, _)| *number).collect::<Vec<_>>() {
        let verdict = find_arming(hca, number);
        hca.board().record.check(verdict);
    }
}

/// A request is its sequence number, its kind and the consumer index. Each event changes the first, so a request that
/// equals the last one asks for nothing new.
fn find_arming<H: Hca>(hca: &mut H, number: u32) -> Verdict {
    let record = cq::find(hca, number)?.doorbell_record;
    let request = hca.bus().read_be32(record + 4)?;
    let is_new = cq::find(hca, number)?.found_request.replace(request) != Some(request);
    match H::arming(request).filter(|_| is_new) {
        Some(arming) => cq::arm(hca, number, arming, request >> 28, request),
        None => Ok(()),
    }
}
