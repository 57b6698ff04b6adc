//! Taking WQEs off a send queue and completing them, where no connection is involved.

use super::qp::{Qp, QpState, Service};
use super::wqe::{self, CONTROL, NOP};
use super::{Hca, cq};
use crate::record::{Rule, Verdict};
use crate::transport::WcStatus;

/// Reports the end of a request, unless it succeeded and did not ask for that. Success comes with its length.
pub(super) fn complete<H: Hca>(hca: &mut H, qp: &Qp<H::Pages>, index: u32, outcome: Result<u32, WcStatus>) {
    let mut control = [0; CONTROL];
    let read = hca.read_pages(&qp.pages, qp.sq.slot(index), &mut control);
    hca.board().record.check(read);
    if outcome.is_err() || H::LAYOUT.signalled.is_set(&control) {
        let cqe = H::send_cqe(qp, index as u16, wqe::opcode::<H>(&control), outcome);
        cq::complete(hca, qp.sq.cq, qp.number, cqe, outcome.is_err());
    }
}

/// Carries out a NOP or a change of a memory key.
pub(super) fn execute_local<H: Hca>(hca: &mut H, qp: &Qp<H::Pages>, wqe: &[u8]) -> Result<(), WcStatus> {
    if wqe::opcode::<H>(wqe) == NOP {
        return Ok(());
    }
    hca.change_key(qp, wqe).map_err(|refusal| {
        let is_denied = refusal.rule == Rule::Protection;
        let status = qp.blame(&mut hca.board().record, refusal);
        if is_denied { WcStatus::MwBind } else { status }
    })
}

/// Executes what is posted on a QP whose requests need no answer, until one fails.
pub(super) fn run_unconnected<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>) -> Verdict {
    // A guest may go on posting meanwhile, but then it rings again.
    for _ in 0..qp.sq.len {
        let index = qp.sq.next;
        if qp.state != QpState::Rts {
            break;
        }
        let Some(wqe) = hca.take_wqe(qp)? else { break };
        let outcome = execute(hca, qp, &wqe, index);
        complete(hca, qp, index, outcome.map(|()| 0));
        if outcome.is_err() {
            qp.fail_send_queue();
        }
    }
    Ok(())
}

fn execute<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>, wqe: &[u8], index: u32) -> Result<(), WcStatus> {
    H::check_control_segment(qp, wqe, index).map_err(|refusal| qp.blame(&mut hca.board().record, refusal))?;
    let opcode = wqe::opcode::<H>(wqe);
    if opcode == NOP || qp.service == Service::Umr && H::LAYOUT.key_opcodes.contains(&opcode) {
        return execute_local(hca, qp, wqe);
    }
    let mut scratch = std::mem::take(&mut hca.board().scratch);
    let verdict = hca.send_unconnected(qp, wqe, &mut scratch);
    hca.board().scratch = scratch;
    verdict.map_err(|refusal| qp.blame(&mut hca.board().record, refusal))
}

/// Completes every posted WQE as flushed.
pub(super) fn flush<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>) -> Verdict {
    for _ in 0..qp.sq.len {
        let index = qp.sq.next;
        let Some(_) = hca.take_wqe(qp)? else { break };
        complete(hca, qp, index, Err(WcStatus::Flushed));
    }
    Ok(())
}
