//! Splitting messages into segments, within the window that each receiver grants.

use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::outbox::Outbox;
use crate::{Layout, Patience, Time};

/// Beyond these a new message is dropped, and its requester asks again. A host that never acknowledges can fill only
/// its own share.
const TRANSFERS_PER_PEER: usize = 256;
const BYTES_PER_PEER: usize = LONGEST_RESPONSE;
const TRANSFERS: usize = 16384;
const BYTES: usize = 4 * LONGEST_RESPONSE;
/// Segments wait here, not in the outbox, where other MADs would queue behind them.
const OUTBOX_SHARE: usize = 256;

struct Transfer {
    to: Address,
    message: Vec<u8>,
    headers: Packet,
    segments: u32,
    acknowledged: u32,
    sent: u32,
    window_end: u32,
    /// Whether a gap after `acknowledged` has been filled without waiting for the timer.
    rewound: bool,
    timeout: Duration,
    retries: u32,
    retries_left: u32,
    deadline: Time,
}

impl Transfer {
    fn can_send(&self) -> bool {
        self.sent < self.window_end.min(self.segments)
    }

    /// `send_next_seg`.
    fn segment(&self, number: u32) -> Packet {
        let (class, count) = (self.headers.class(), self.segments as usize);
        let data = self.message.get(class::data_offset(class)..).unwrap_or_default();
        let padding = count * data_per_segment(class) - data.len();
        let length = match number {
            _ if number == self.segments => PAYLOAD_SIZE - padding,
            1 => PAYLOAD_SIZE * count - padding,
            _ => 0,
        };
        let mut packet = with_headers_of(&self.headers, DATA, number, length as u32);
        copy_prefix(packet.data_mut(), &data[(number as usize - 1) * data_per_segment(class)..]);
        packet.with_rmpp_first(number == 1).with_rmpp_last(number == self.segments)
    }
}

#[derive(Default)]
pub(crate) struct Sender {
    transfers: BTreeMap<Key, Transfer>,
    bytes: usize,
    /// Transfers whose window may have room.
    ready: std::collections::VecDeque<Key>,
    /// No transfer times out before this.
    earliest: Time,
}

impl Sender {
    pub fn start(&mut self, to: Address, message: Vec<u8>, patience: Patience) {
        let headers = Packet::from_bytes(&message);
        let key = Key::of_data(&to, &headers);
        let of_peer = self.transfers.range(Key::of_peer(to.lid));
        let (count, bytes) = of_peer.fold((0, 0), |(count, bytes), (_, t)| (count + 1, bytes + t.message.len()));
        let peer_is_full = count >= TRANSFERS_PER_PEER || bytes + message.len() > BYTES_PER_PEER;
        let is_full = self.transfers.len() >= TRANSFERS || self.bytes + message.len() > BYTES;
        if peer_is_full || is_full || self.transfers.contains_key(&key) {
            return;
        }
        let data = message.len().saturating_sub(class::data_offset(headers.class()));
        self.bytes += message.len();
        // While the outbox stands still, the keys of transfers that have ended would pile up.
        if self.ready.len() >= 2 * TRANSFERS {
            self.ready = self.transfers.keys().copied().collect();
        }
        self.ready.push_back(key);
        let transfer = Transfer {
            to,
            message,
            headers,
            segments: data.div_ceil(data_per_segment(headers.class())).max(1) as u32,
            acknowledged: 0,
            sent: 0,
            window_end: 1,
            rewound: false,
            timeout: if patience.timeout.is_zero() { ACK_TIMEOUT } else { patience.timeout.min(ACK_TIMEOUT) },
            retries: patience.retries,
            retries_left: patience.retries,
            deadline: Time::NEVER,
        };
        self.transfers.insert(key, transfer);
    }

    /// Takes an acknowledgement, a stop or an abort (`process_rmpp_ack`). Returns whether it is about a transfer of ours.
    pub fn handle(&mut self, from: &Address, packet: &Packet, outbox: &mut Outbox) -> bool {
        let key = Key::of_answer(from, packet);
        let Some(transfer) = self.transfers.get_mut(&key) else { return false };
        let (segment, window_end) = (packet.rmpp_segment(), packet.rmpp_length_or_window());
        let fault = match packet.rmpp_type() {
            STOP | ABORT => None,
            // No segment has been sent, so this ACK is false. Obeying it could leave the transfer without a timer.
            _ if transfer.deadline == Time::NEVER => return true,
            _ if packet.rmpp_version() != VERSION => Some(UNSUPPORTED_VERSION),
            ACK if packet.rmpp_status() != 0 => Some(BAD_STATUS),
            ACK if window_end < segment => Some(WINDOW_TOO_SMALL),
            ACK if segment > transfer.segments.min(transfer.window_end) => Some(SEGMENT_TOO_BIG),
            ACK if segment < transfer.acknowledged || window_end < transfer.window_end => {
                return true;
            }
            ACK if segment == transfer.segments => {
                // The answer to a request in segments starts with a window of one (`ack_ds_ack`).
                if !key.carries_response {
                    outbox.push(*from, acknowledgement(packet, 0, 1));
                }
                None
            }
            ACK => {
                let could_send = transfer.can_send();
                if segment > transfer.acknowledged {
                    (transfer.acknowledged, transfer.retries_left, transfer.rewound) =
                        (segment, transfer.retries, false);
                }
                // A window that stays means that the receiver misses the next segment.
                if window_end == transfer.window_end && !transfer.rewound {
                    (transfer.sent, transfer.rewound) = (segment, true);
                }
                (transfer.sent, transfer.window_end) = (transfer.sent.max(segment), window_end);
                if !could_send && transfer.can_send() {
                    self.ready.push_back(key);
                }
                return true;
            }
            _ => Some(BAD_TYPE),
        };
        if let Some(status) = fault {
            outbox.push(*from, refusal(packet, status));
        }
        self.bytes -= transfer.message.len();
        self.transfers.remove(&key);
        true
    }

    /// Runs the timers, and sends what the windows allow, one segment of each transfer in turn.
    pub fn advance(&mut self, now: Time, outbox: &mut Outbox) {
        if now >= self.earliest {
            self.expire(now, outbox);
        }
        while outbox.waiting_for_qp1() < OUTBOX_SHARE
            && let Some(key) = self.ready.pop_front()
        {
            let Some(transfer) = self.transfers.get_mut(&key).filter(|transfer| transfer.can_send()) else {
                continue;
            };
            transfer.sent += 1;
            outbox.push(transfer.to, transfer.segment(transfer.sent));
            transfer.deadline = now + transfer.timeout;
            self.earliest = self.earliest.min(transfer.deadline);
            if transfer.can_send() {
                self.ready.push_back(key);
            }
        }
    }

    pub fn deadline(&self, outbox: &Outbox) -> Time {
        let must_wait = self.ready.is_empty() || outbox.waiting_for_qp1() >= OUTBOX_SHARE;
        match (must_wait, self.transfers.is_empty()) {
            (false, _) => Time::ZERO,
            (true, false) => self.earliest,
            (true, true) => Time::NEVER,
        }
    }

    /// `ib_retry_rmpp`: go back to the last acknowledged segment.
    fn expire(&mut self, now: Time, outbox: &mut Outbox) {
        self.earliest = Time::NEVER;
        self.transfers.retain(|key, transfer| {
            if transfer.deadline <= now {
                let Some(retries_left) = transfer.retries_left.checked_sub(1) else {
                    let abort = with_headers_of(&transfer.headers, ABORT, 0, 0).with_rmpp_status(TOO_MANY_RETRIES);
                    outbox.push(transfer.to, abort);
                    self.bytes -= transfer.message.len();
                    return false;
                };
                (transfer.retries_left, transfer.sent) = (retries_left, transfer.acknowledged);
                transfer.deadline = now + transfer.timeout;
                self.ready.push_back(*key);
            }
            self.earliest = self.earliest.min(transfer.deadline);
            true
        });
    }
}
