//! The middle packets of a long message, which differ only in their PSN and payload.
//!
//! The first of a run crosses the fabric like any packet. If it reaches a card at once and meets no planted fault, nothing
//! can change before the others would, so they are counted on its links and join its frame. Otherwise each travels alone.

use fabric::PortId;

use crate::Header;
use crate::counters::Direction;
use crate::network::Network;

const PSN_MASK: u32 = 0xff_ffff;
/// No run joins the frames of a card that has this many waiting, which bounds their memory.
const MOST_WAITING: usize = 256;

impl Network {
    /// `payload` is that of one or more packets of `size` bytes each.
    pub fn transmit_run(&mut self, from: PortId, header: &Header, payload: &[u8], size: usize) {
        let (first, rest) = payload.split_at(size);
        let frame = self.frame(*header, first);
        self.trail = Some(Vec::new());
        self.transmit(from, frame);
        let trail = self.trail.take().unwrap_or_default();
        if header.is_multicast() || !self.join_first(from, header, &trail, rest, size) {
            for (number, packet) in (1..).zip(rest.chunks(size)) {
                let frame = self.frame(Header { psn: (header.psn + number) & PSN_MASK, ..*header }, packet);
                self.transmit(from, frame);
            }
        }
    }

    /// `trail` has the two ends of each link that the first packet has crossed.
    fn join_first(&mut self, from: PortId, header: &Header, trail: &[[PortId; 2]], rest: &[u8], size: usize) -> bool {
        let end = trail.last().map_or(from, |[_, entry]| *entry);
        let is_sound = self[end].faults.is_none() && trail.iter().all(|[_, entry]| self[*entry].faults.is_none());
        let waiting = self.card_at(end).map(|(card, _)| card.frames.len()).filter(|&frames| frames < MOST_WAITING);
        self.settle();
        let Some((card, _)) = self.card_at(end).filter(|_| is_sound) else { return false };
        let has_grown = waiting.is_some_and(|before| card.frames.len() == before + 1);
        let is_ours = |arrived: &Header| Header { vl: header.vl, ..*arrived } == *header;
        let Some(frame) = card.frames.back_mut().filter(|frame| has_grown && is_ours(&frame.header)) else {
            return false;
        };
        let words = frame.words();
        for packet in rest.chunks(size) {
            frame.payload.extend_from_slice(packet);
            frame.followers += 1;
        }
        let packets = frame.followers.into();
        for &[exit, entry] in trail {
            self[exit].counters.count_packets(Direction::Transmit, packets, words, false);
            self[entry].counters.count_packets(Direction::Receive, packets, words, false);
        }
        true
    }
}
