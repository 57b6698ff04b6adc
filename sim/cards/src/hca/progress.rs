//! Letting a QP do what it can, and then what its state calls for.
//!
//! The code that sends and receives only changes `Qp::state`. Flushing and the events of a state follow in [`settle`].

use std::time::Duration;

use mad::Time;
use sim::{Frame, Header};

use super::endpoint::QpEndpoint;
use super::qp::{Qp, QpState};
use super::{AsyncEvent, Event, Hca, receive, send};
use crate::record::{Rule, Verdict, refusal};

/// Posting a receive rings no doorbell, yet a card flushes receives that are posted after an error (Linux's
/// `ib_drain_rq` waits for that). The model looks for them this often.
const FLUSH_INTERVAL: Duration = Duration::from_millis(20);

/// Takes a QP out of the card for the time of `action`, so that both can be changed.
pub(crate) fn with_qp<H: Hca, T, E: From<crate::Refusal>>(
    hca: &mut H,
    number: u32,
    action: impl FnOnce(&mut H, &mut Qp<H::Pages>) -> Result<T, E>,
) -> Result<T, E> {
    let found = hca.queues_mut().qps.remove(&number);
    let mut qp = found.ok_or_else(|| refusal!(Rule::BadState, "there is no queue {number:#x}"))?;
    let result = action(hca, &mut qp);
    hca.queues_mut().qps.insert(number, qp);
    result
}

/// Sends what has been posted, and what is due to be sent again.
pub(crate) fn run<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>) -> Verdict {
    if matches!(qp.state, QpState::Rts | QpState::Draining) {
        match qp.connection.take() {
            Some(mut connection) => {
                connection.run(&mut QpEndpoint { hca, qp, header: Header::default() });
                qp.connection = Some(connection);
            }
            None => send::run_unconnected(hca, qp)?,
        }
    }
    settle(hca, qp)
}

/// Hands a packet to a QP's connection.
pub(super) fn receive_connected<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>, frame: &Frame) -> Verdict {
    if qp.state == QpState::Rtr {
        raise_owed_event(hca, qp, AsyncEvent::CommunicationEstablished);
    }
    if let Some(mut connection) = qp.connection.take() {
        connection.receive(&mut QpEndpoint { hca, qp, header: frame.header }, frame);
        qp.connection = Some(connection);
    }
    settle(hca, qp)
}

pub(crate) fn enter_error<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>) -> Verdict {
    qp.fail();
    settle(hca, qp)
}

/// Reports a catastrophic error of a QP that is in use, and takes it to the error state.
pub(crate) fn fail_catastrophically<H: Hca>(hca: &mut H, number: u32) -> Verdict {
    if hca.queues().qps.get(&number).is_none_or(|qp| matches!(qp.state, QpState::Reset | QpState::Error)) {
        return Ok(());
    }
    hca.report(Event::Async(AsyncEvent::QpFatal, number));
    with_qp(hca, number, enter_error)
}

pub(super) fn settle<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>) -> Verdict {
    match qp.state {
        QpState::Draining if qp.connection.as_ref().is_none_or(|connection| connection.is_idle()) => {
            qp.state = QpState::Sqd;
            raise_owed_event(hca, qp, AsyncEvent::SqDrained);
        }
        QpState::Sqe => send::flush(hca, qp)?,
        QpState::Error => flush(hca, qp)?,
        _ => {}
    }
    let board = hca.board();
    board.next_timeout = board.next_timeout.min(qp.deadline());
    Ok(())
}

fn flush<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>) -> Verdict {
    // If a queue cannot be read, once is enough to say so.
    qp.next_flush = Time::NEVER;
    if let Some(connection) = qp.connection.take() {
        connection.flush(&mut QpEndpoint { hca, qp, header: Header::default() });
    }
    send::flush(hca, qp)?;
    receive::flush(hca, qp)?;
    raise_owed_event(hca, qp, AsyncEvent::LastWqeReached);
    if qp.rq.len > 0 && qp.service.is_infiniband() {
        qp.next_flush = hca.board().card.simulator().now() + FLUSH_INTERVAL;
    }
    Ok(())
}

fn raise_owed_event<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>, event: AsyncEvent) {
    if std::mem::take(&mut qp.owes_event) {
        hca.report(Event::Async(event, qp.number));
    }
}

/// Runs the QPs whose time has come, and says when the next one's will.
pub(crate) fn run_timers<H: Hca>(hca: &mut H, now: Time) -> Time {
    let due: Vec<u32> = hca.queues().qps.values().filter(|qp| qp.deadline() <= now).map(|qp| qp.number).collect();
    for number in due {
        let verdict = with_qp(hca, number, run);
        hca.board().record.check(verdict);
    }
    hca.queues().qps.values().map(|qp| qp.deadline()).min().unwrap_or(Time::NEVER)
}
