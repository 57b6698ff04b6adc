//! The reliable multi-packet protocol, which carries messages longer than one MAD.
//!
//! Rules and timers: Linux core/mad_rmpp.c. Types and status codes: include/rdma/ib_mad.h `IB_MGMT_RMPP_*`.

mod receiver;
mod sender;

use std::time::Duration;

pub(crate) use receiver::{Progress, Receiver};
pub(crate) use sender::Sender;

use crate::layout::copy_prefix;
use crate::{Address, MAD_SIZE, Packet, class, method};

/// Any host may send us requests, so the limit is low. No defined request comes near it.
pub const LONGEST_REQUEST: usize = 64 << 10;
/// Holds the PortInfoRecords of a subnet that fills the LID space several times over.
pub const LONGEST_RESPONSE: usize = 64 << 20;

/// The longest wait for an acknowledgement (`send_next_seg`).
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
/// Lets the other end time out and send again before we give up on it.
pub(crate) const PATIENCE_WITH_PEER: Duration = Duration::from_millis(2500);

/// The bytes after the RMPP header. Payload lengths count them, the class's own header included.
const PAYLOAD_SIZE: usize = 220;

const VERSION: u8 = 1;
const DATA: u8 = 1;
const ACK: u8 = 2;
const STOP: u8 = 3;
const ABORT: u8 = 4;

const RESOURCES_EXHAUSTED: u8 = 1;
const TOTAL_TIME_TOO_LONG: u8 = 118;
const BAD_SEGMENT: u8 = 120;
const BAD_TYPE: u8 = 121;
const WINDOW_TOO_SMALL: u8 = 122;
const SEGMENT_TOO_BIG: u8 = 123;
const BAD_STATUS: u8 = 124;
const UNSUPPORTED_VERSION: u8 = 125;
const TOO_MANY_RETRIES: u8 = 126;

/// Names a transfer at either end.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key {
    peer: u16,
    tid: u64,
    class: u8,
    carries_response: bool,
}

impl Key {
    fn of_data(peer: &Address, packet: &Packet) -> Self {
        Self { peer: peer.lid, tid: packet.tid(), class: packet.class(), carries_response: packet.is_response() }
    }

    /// Packets that go against the data have the method's response bit flipped.
    fn of_answer(peer: &Address, packet: &Packet) -> Self {
        Self { carries_response: !packet.is_response(), ..Self::of_data(peer, packet) }
    }

    /// All the keys of one peer.
    fn of_peer(peer: u16) -> std::ops::RangeInclusive<Self> {
        Self { peer, tid: 0, class: 0, carries_response: false }..=Self {
            peer,
            tid: u64::MAX,
            class: u8::MAX,
            carries_response: true,
        }
    }
}

impl Packet {
    /// Whether this is an RMPP packet without data: an ACK, a STOP or an ABORT.
    pub(crate) fn is_rmpp_control(&self) -> bool {
        self.is_rmpp() && self.rmpp_type() != DATA
    }
}

fn data_per_segment(class: u8) -> usize {
    MAD_SIZE - class::data_offset(class)
}

/// The headers of `packet`, with an RMPP header of this type.
fn with_headers_of(packet: &Packet, rmpp_type: u8, segment: u32, length_or_window: u32) -> Packet {
    let mut new = Packet::default();
    copy_prefix(&mut new.0, &packet.0[..class::data_offset(packet.class())]);
    new.with_rmpp_version(VERSION)
        .with_rmpp_type(rmpp_type)
        .with_rmpp_active(true)
        .with_rmpp_first(false)
        .with_rmpp_last(false)
        .with_rmpp_status(0)
        .with_rmpp_segment(segment)
        .with_rmpp_length_or_window(length_or_window)
}

/// `format_ack`.
fn acknowledgement(of: &Packet, segment: u32, window_end: u32) -> Packet {
    with_headers_of(of, ACK, segment, window_end).with_method(of.method() ^ method::RESPONSE)
}

/// `nack_recv`.
fn refusal(of: &Packet, status: u8) -> Packet {
    let rmpp_type = if status == RESOURCES_EXHAUSTED { STOP } else { ABORT };
    with_headers_of(of, rmpp_type, 0, 0).with_method(of.method() ^ method::RESPONSE).with_rmpp_status(status)
}
