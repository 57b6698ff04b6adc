//! Joining segments into messages, and acknowledging them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::Time;
use crate::outbox::Outbox;

/// Segments granted at a time: an eighth of a receive ring of 512, as in `window_size`.
const WINDOW: u32 = 64;
/// A transfer is dropped after this long without progress: four of the sender's timeouts, and some slack.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// For a whole request (`start_rmpp`). Responses are longer, and we asked for them.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
/// Unfinished requests. With [`LONGEST_REQUEST`], they bound what other hosts can make us hold.
const REQUESTS_PER_PEER: usize = 8;
const REQUESTS: usize = 1024;

/// What a segment did.
pub(crate) enum Progress {
    None,
    Some,
    /// The first segment's headers, then all the data.
    Complete(Vec<u8>),
}

struct Transfer {
    from: Address,
    headers: Packet,
    message: Vec<u8>,
    received: u32,
    window_end: u32,
    /// Whether the sender has been told, since the last progress, where we are.
    reported: bool,
    started: Time,
    deadline: Time,
}

#[derive(Default)]
pub(crate) struct Receiver {
    transfers: BTreeMap<Key, Transfer>,
    /// No transfer times out before this.
    earliest: Time,
}

impl Receiver {
    /// Takes a packet of a message that an agent wants (`process_rmpp_data`, `continue_rmpp`).
    pub fn handle(&mut self, now: Time, from: &Address, packet: &Packet, outbox: &mut Outbox) -> Progress {
        let (key, segment) = (Key::of_data(from, packet), packet.rmpp_segment());
        let fault = match packet.rmpp_type() {
            ACK => return Progress::None,
            STOP | ABORT => {
                self.transfers.remove(&key);
                return Progress::None;
            }
            _ if packet.rmpp_version() != VERSION => UNSUPPORTED_VERSION,
            DATA if packet.rmpp_status() != 0 => BAD_STATUS,
            DATA if packet.rmpp_first() != (segment == 1) => BAD_SEGMENT,
            DATA => match self.take_segment(now, key, from, packet, outbox) {
                Some(progress) => return progress,
                None => RESOURCES_EXHAUSTED,
            },
            _ => BAD_TYPE,
        };
        self.transfers.remove(&key);
        outbox.push(*from, refusal(packet, fault));
        Progress::None
    }

    /// Takes a packet of a message that nobody waits for. A last segment comes again when its acknowledgement was lost;
    /// repeating that needs no memory of the transfer.
    pub fn dismiss(&mut self, from: &Address, packet: &Packet, outbox: &mut Outbox) {
        self.transfers.remove(&Key::of_data(from, packet));
        if packet.rmpp_type() == DATA && packet.rmpp_last() {
            outbox.push(*from, acknowledgement(packet, packet.rmpp_segment(), final_window(packet.rmpp_segment())));
        }
    }

    /// `None` if the message is too long.
    fn take_segment(
        &mut self,
        now: Time,
        key: Key,
        from: &Address,
        packet: &Packet,
        outbox: &mut Outbox,
    ) -> Option<Progress> {
        let segment = packet.rmpp_segment();
        if segment == 1 && !self.transfers.contains_key(&key) {
            let of_peer = self.transfers.range(Key::of_peer(from.lid)).filter(|(key, _)| !key.carries_response).count();
            let is_full = of_peer >= REQUESTS_PER_PEER || self.transfers.len() >= REQUESTS;
            if is_full && !key.carries_response && !packet.rmpp_last() {
                // The sender repeats a segment that is dropped, but gives up after a STOP (`process_rmpp_stop`).
                return Some(Progress::None);
            }
            let message = packet.0[..class::data_offset(packet.class())].to_vec();
            let (from, headers, started, deadline) = (*from, *packet, now, now);
            let new =
                Transfer { from, headers, message, received: 0, window_end: 1, reported: false, started, deadline };
            self.transfers.insert(key, new);
        }
        let Some(transfer) = self.transfers.get_mut(&key) else {
            self.dismiss(from, packet, outbox);
            return Some(Progress::None);
        };
        if segment != transfer.received + 1 {
            // A repeat means that an acknowledgement was lost. A gap is reported once.
            if !std::mem::replace(&mut transfer.reported, true) || segment <= transfer.received {
                outbox.push(*from, acknowledgement(packet, transfer.received, transfer.window_end));
            }
            return Some(Progress::None);
        }
        (transfer.received, transfer.reported) = (segment, false);
        transfer.message.extend_from_slice(packet.data());
        if packet.rmpp_last() {
            // `get_mad_len`.
            let padding = PAYLOAD_SIZE.saturating_sub(packet.rmpp_length_or_window() as usize);
            let mut message = std::mem::take(&mut transfer.message);
            message.truncate(message.len() - padding.min(packet.data().len()));
            self.dismiss(from, packet, outbox);
            return Some(Progress::Complete(message));
        }
        if transfer.message.len() >= if key.carries_response { LONGEST_RESPONSE } else { LONGEST_REQUEST } {
            return None;
        }
        if segment == transfer.window_end {
            transfer.window_end += WINDOW;
            outbox.push(*from, acknowledgement(packet, segment, transfer.window_end));
        }
        let limit = if key.carries_response { Time::NEVER } else { transfer.started + REQUEST_TIMEOUT };
        transfer.deadline = limit.min(now + STALL_TIMEOUT);
        self.earliest = self.earliest.min(transfer.deadline);
        Some(Progress::Some)
    }

    /// `recv_timeout_handler`.
    pub fn expire(&mut self, now: Time, outbox: &mut Outbox) {
        if now < self.earliest {
            return;
        }
        self.earliest = Time::NEVER;
        self.transfers.retain(|_, transfer| {
            if transfer.deadline <= now {
                outbox.push(transfer.from, refusal(&transfer.headers, TOTAL_TIME_TOO_LONG));
                return false;
            }
            self.earliest = self.earliest.min(transfer.deadline);
            true
        });
    }

    pub fn deadline(&self) -> Time {
        if self.transfers.is_empty() { Time::NEVER } else { self.earliest }
    }
}

/// The end of the window that holds `segment`. A sender ignores an acknowledgement that names an earlier one.
fn final_window(segment: u32) -> u32 {
    segment.saturating_sub(1).div_ceil(WINDOW).saturating_mul(WINDOW).saturating_add(1)
}
