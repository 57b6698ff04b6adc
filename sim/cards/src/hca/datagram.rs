//! Sending unreliable datagrams.

use sim::{Extended, Header};

use super::address::AddressVector;
use super::qp::Qp;
use super::wqe::{self, SEND_IMMEDIATE, SOLICITED};
use super::{Hca, INDEX_MASK, qpc};
use crate::bytes::be32;
use crate::headers::{MULTICAST_QPN, SEND_ONLY, SEND_ONLY_IMMEDIATE};

pub(crate) const MAX_DATAGRAM: usize = 4096;

/// The datagram segment of a WQE.
pub(crate) struct Destination<'a> {
    pub address: AddressVector<'a>,
    pub qpn: u32,
    pub qkey: u32,
}

/// The headers of the QP's next datagram.
pub(crate) fn header<H: Hca>(hca: &mut H, qp: &mut Qp<H::Pages>, to: &Destination, wqe: &[u8], len: usize) -> Header {
    let immediate = (wqe::opcode::<H>(wqe) == SEND_IMMEDIATE).then(|| be32(wqe, 12));
    let psn = qp.get(qpc::SQ_PSN);
    qpc::SQ_PSN.put(&mut qp.context, (psn + 1) & INDEX_MASK);
    Header {
        opcode: if immediate.is_some() { SEND_ONLY_IMMEDIATE } else { SEND_ONLY },
        dest_qp: to.qpn,
        psn,
        // A Q_Key with its top bit set stands for the QP's own.
        qkey: if to.qkey >> 31 == 0 { to.qkey } else { qp.get(qpc::QKEY) },
        src_qp: qp.number,
        extended: Extended { immediate, solicited: be32(wqe, 8) & SOLICITED != 0, ..Extended::default() },
        ..to.address.header(hca, qp, len)
    }
}

/// A switch never sends a multicast packet back to where it came from, so the card copies it for its own members.
pub(crate) fn transmit<H: Hca>(hca: &mut H, qp: &Qp<H::Pages>, header: &Header, payload: &[u8]) {
    let card = &hca.board().card;
    card.send(qp.port, header, payload);
    if header.dest_qp == MULTICAST_QPN && header.grh.is_some() {
        card.loop_back(qp.port, header, qp.pkey_index, payload);
    }
}
