//! Which changes of state a queue pair has, and the attributes that each needs and allows.
//!
//! The rules are those that programs meet under Linux (drivers/infiniband/core/verbs.c `ib_modify_qp_is_ok`).

use crate::QpState::{Error, Init, Reset, Rtr, Rts, Sqd, Sqe};
use crate::{ErrorKind, QpAttrMask as M, QpState, QpType, Result};

/// Every attribute that a type of queue pair has.
fn attributes_of(qp_type: QpType) -> M {
    let datagram = M::CUR_STATE | M::EN_SQD_ASYNC_NOTIFY | M::PKEY_INDEX | M::QKEY | M::SQ_PSN;
    let reliability =
        M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MIN_RNR_TIMER | M::MAX_QP_RD_ATOMIC | M::MAX_DEST_RD_ATOMIC;
    match qp_type {
        QpType::Smi | QpType::Gsi => datagram,
        QpType::Ud => datagram | M::PORT,
        QpType::Uc => M::all() - M::QKEY - reliability,
        QpType::Rc => M::all() - M::QKEY,
        QpType::XrcInitiator => M::all() - M::QKEY - M::MIN_RNR_TIMER - M::MAX_DEST_RD_ATOMIC,
        QpType::XrcTarget => M::all() - M::QKEY - M::RETRY_CNT - M::RNR_RETRY - M::MAX_QP_RD_ATOMIC,
        QpType::RawPacket => M::empty(),
    }
}

/// The attributes that a change requires, and those that it allows besides, of the queue pairs that have them.
fn rule(qp_type: QpType, from: QpState, to: QpState) -> Option<(M, M)> {
    let placement = M::PKEY_INDEX | M::PORT | M::QKEY | M::ACCESS_FLAGS;
    let peer = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
    let requester = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let running = M::QKEY | M::ACCESS_FLAGS | M::ALT_PATH | M::PATH_MIG_STATE | M::MIN_RNR_TIMER;
    let (none, is_reliable) = (M::empty(), matches!(qp_type, QpType::Rc | QpType::XrcInitiator | QpType::XrcTarget));
    Some(match (from, to) {
        (_, Reset) => (none, none),
        (Reset, Init) => (placement, none),
        (Reset, _) => return None,
        (_, Error) => (none, none),
        (Init, Init) => (none, placement),
        (Init, Rtr) => (peer, (placement - M::PORT) | M::ALT_PATH),
        (Rtr, Rts) => (requester | M::SQ_PSN, running | M::CUR_STATE),
        (Rts | Sqd, Rts) => (none, running | M::CUR_STATE),
        (Rts, Sqd) => (none, M::EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd) if is_reliable => (none, running | placement | requester | M::AV | M::MAX_DEST_RD_ATOMIC),
        (Sqd, Sqd) => (none, running | M::PKEY_INDEX | M::AV),
        // An error takes a reliable pair to the error state at once, so it is never here.
        (Sqe, Rts) if is_reliable => (none, none),
        (Sqe, Rts) => (none, M::CUR_STATE | M::QKEY | M::ACCESS_FLAGS),
        _ => return None,
    })
}

/// Refuses a change of state that does not exist, lacks an attribute, or has one too many.
pub fn check_transition(qp_type: QpType, from: QpState, to: QpState, mask: M) -> Result<()> {
    let refuse = |problem: String| Err(ErrorKind::Invalid.because(format!("from {from:?} to {to:?}, {problem}")));
    let names = |mask: M| mask.iter_names().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
    let Some((required, optional)) = rule(qp_type, from, to) else { return refuse("no queue pair can go".into()) };
    let has = if (qp_type, from) == (QpType::RawPacket, Reset) { M::PORT } else { attributes_of(qp_type) };
    let (missing, surplus) = ((required & has) - mask, mask - ((required | optional) & has) - M::STATE);
    if !missing.is_empty() {
        return refuse(format!("a queue pair of type {qp_type:?} needs {}", names(missing)));
    }
    if !surplus.is_empty() {
        return refuse(format!("a queue pair of type {qp_type:?} cannot be given {}", names(surplus)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table of ibv_modify_qp(3).
    #[test]
    fn the_way_to_rts_needs_exactly_what_the_manual_lists() {
        let (place, peer) = (M::PKEY_INDEX | M::PORT, M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN);
        let retries = M::MAX_QP_RD_ATOMIC | M::RETRY_CNT | M::RNR_RETRY | M::TIMEOUT;
        for (qp_type, masks) in [
            (QpType::Ud, [place | M::QKEY, M::empty(), M::SQ_PSN]),
            (QpType::Uc, [place | M::ACCESS_FLAGS, peer, M::SQ_PSN]),
            (
                QpType::Rc,
                [place | M::ACCESS_FLAGS, peer | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER, M::SQ_PSN | retries],
            ),
            (QpType::RawPacket, [M::PORT, M::empty(), M::empty()]),
        ] {
            for ((from, to), mask) in [(Reset, Init), (Init, Rtr), (Rtr, Rts)].into_iter().zip(masks) {
                assert_eq!(check_transition(qp_type, from, to, mask | M::STATE), Ok(()));
                for (name, left_out) in mask.iter_names() {
                    let error = check_transition(qp_type, from, to, mask - left_out).unwrap_err();
                    assert!(error.text.ends_with(&format!("needs {name}")), "{error}");
                }
            }
        }
    }

    #[test]
    fn other_changes_and_attributes_are_refused() {
        for (from, to) in [(Reset, Error), (Reset, Rts), (Init, Rts), (Rtr, Rtr), (Rts, Init), (Error, Rts), (Rts, Sqe)]
        {
            assert!(check_transition(QpType::Rc, from, to, M::STATE).unwrap_err().text.contains("no queue pair"));
        }
        let allows = |qp_type, from, to, mask| check_transition(qp_type, from, to, mask).is_ok();
        assert!(allows(QpType::Rc, Sqd, Sqd, M::TIMEOUT | M::PORT) && !allows(QpType::Rc, Rts, Rts, M::TIMEOUT));
        assert!(allows(QpType::Ud, Rts, Rts, M::QKEY) && !allows(QpType::Rc, Rts, Rts, M::QKEY));
        assert!(allows(QpType::Uc, Sqd, Sqd, M::AV) && !allows(QpType::Uc, Sqd, Sqd, M::PORT));
        assert!(!allows(QpType::Ud, Rts, Reset, M::from_bits_retain(1 << 30)));
    }
}
