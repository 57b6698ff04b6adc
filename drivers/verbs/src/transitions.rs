//! The changes of state that the API's queue pairs go through, on any provider (ibv_modify_qp(3)).

use control::{Access, AhAttr, QpAttr, QpAttrMask as M, QpState};
use queues::Path;

use crate::provider::QueuePair;
use crate::{Endpoint, Limits, QueuePairOptions, Result, Transport};

fn enter(qp: &dyn QueuePair, state: QpState, attr: QpAttr, mask: M) -> Result<()> {
    qp.modify(&QpAttr { state, ..attr }, mask | M::STATE)
}

/// Takes a reliable pair to INIT, with all remote access allowed, and the others to RTS. A raw pair then receives every
/// frame of its port.
pub fn start(qp: &dyn QueuePair, options: &QueuePairOptions) -> Result<()> {
    let &QueuePairOptions { transport, port, pkey_index, qkey, .. } = options;
    let attr = QpAttr { port, pkey_index, qkey, access: Access::all() - Access::LOCAL_WRITE, ..QpAttr::default() };
    let (to_init, to_rts) = match transport {
        Transport::Reliable => return enter(qp, QpState::Init, attr, M::PORT | M::PKEY_INDEX | M::ACCESS_FLAGS),
        Transport::Datagram => (M::PORT | M::PKEY_INDEX | M::QKEY, M::SQ_PSN),
        Transport::RawEthernet => (M::PORT, M::empty()),
    };
    enter(qp, QpState::Init, attr, to_init)?;
    enter(qp, QpState::Rtr, attr, M::empty())?;
    enter(qp, QpState::Rts, attr, to_rts)?;
    if transport == Transport::RawEthernet { qp.receive_all_frames() } else { Ok(()) }
}

/// Takes a reliable pair from INIT to RTS. The peer's MTU is that of the connection: a power of two, from 256 to 4096.
pub fn connect(
    qp: &dyn QueuePair,
    device: Limits,
    options: &QueuePairOptions,
    psn: u32,
    (peer, path): (&Endpoint, Path),
) -> Result<()> {
    let attr = QpAttr {
        address: AhAttr { path, static_rate: 0 },
        path_mtu: peer.mtu.ilog2() as u8 - 7,
        dest_qp: peer.number,
        rq_psn: peer.psn,
        max_dest_rd_atomic: options.reads_in_flight.min(device.reads_served),
        min_rnr_timer: options.rnr_timer,
        sq_psn: psn,
        max_rd_atomic: options.reads_in_flight.min(device.reads_in_flight),
        timeout: options.retries.timeout_exponent,
        retry_count: options.retries.after_timeout,
        rnr_retry: options.retries.after_not_ready,
        ..QpAttr::default()
    };
    let responder = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
    enter(qp, QpState::Rtr, attr, responder)?;
    enter(qp, QpState::Rts, attr, M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::SQ_PSN | M::MAX_QP_RD_ATOMIC)
}

/// After `Ok`, the card touches none of its requests' memory and writes no completion for it.
pub fn stop(qp: &dyn QueuePair) -> Result<()> {
    enter(qp, QpState::Reset, QpAttr::default(), M::empty())
}

/// Its requests end as flushed.
pub fn fail(qp: &dyn QueuePair) -> Result<()> {
    enter(qp, QpState::Error, QpAttr::default(), M::empty())
}
