//! Cutting the host's long TCP frames into packets, and joining packets into such frames.
//!
//! The host's stack then runs once for 64 KiB, and not for each packet. A frame comes and goes with a `virtio_net_hdr`
//! (Linux include/uapi/linux/virtio_net.h), in the host's byte order.

use crate::ip::{self, IPV4, IPV6_HEADER, Packet, TCP, pseudo_header};
use crate::{ETHERNET_HEADER, checksum};

pub const OFFLOAD_HEADER: usize = 10;
/// With both headers.
pub const LONGEST_FRAME: usize = OFFLOAD_HEADER + ETHERNET_HEADER + IPV6_HEADER + u16::MAX as usize;

const NEEDS_CHECKSUM: u8 = 1;
const TCP_V4: u8 = 1;
const TCP_V6: u8 = 4;

// In TCP's header.
const SEQUENCE: usize = 4;
const FLAGS: usize = 13;
const CHECKSUM: usize = 16;
const FIN: u8 = 0x01;
const PSH: u8 = 0x08;
const ACK: u8 = 0x10;
const CWR: u8 = 0x80;

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}

fn tcp_header_length(tcp: &[u8]) -> Option<usize> {
    Some(4 * usize::from(tcp.get(12)? >> 4)).filter(|length| (20..=tcp.len()).contains(length))
}

/// Sets an IP header's length to that of the packet, and returns the sum of TCP's pseudo-header.
fn finish_ip(packet: &mut [u8], tcp: usize) -> [u8; 2] {
    let (length, is_v4) = (packet.len(), packet[0] >> 4 == 4);
    if is_v4 {
        put(packet, 2, &(length as u16).to_be_bytes());
        put(packet, 10, &[0; 2]);
        put(packet, 10, &checksum::of(&[&packet[..tcp]]));
    } else {
        put(packet, 4, &((length - IPV6_HEADER) as u16).to_be_bytes());
    }
    checksum::sum(&[&packet[if is_v4 { 12..20 } else { 8..40 }], &pseudo_header(TCP, length - tcp)])
}

/// Calls `send` with each finished Ethernet frame of what the host has sent. `scratch` is a buffer to reuse.
pub fn split(whole: &mut [u8], scratch: &mut Vec<u8>, mut send: impl FnMut(&[u8])) -> Option<()> {
    let (header, frame) = whole.split_first_chunk_mut::<OFFLOAD_HEADER>()?;
    let [_, _, size, start, offset] =
        std::array::from_fn(|index| usize::from(u16::from_ne_bytes([header[2 * index], header[2 * index + 1]])));
    if header[1] == 0 {
        if header[0] & NEEDS_CHECKSUM != 0 {
            // To UDP, zero means that there is none.
            let sum = Some(checksum::of(&[frame.get(start..)?])).filter(|sum| *sum != [0; 2]).unwrap_or([0xff; 2]);
            frame.get_mut(start + offset..start + offset + 2)?.copy_from_slice(&sum);
        }
        send(frame);
        return Some(());
    }
    let least = if frame.get(ETHERNET_HEADER)? >> 4 == 4 { 20 } else { IPV6_HEADER };
    let tcp = start.checked_sub(ETHERNET_HEADER).filter(|tcp| *tcp >= least && size > 0)?;
    let (headers, data) = frame.split_at(start + tcp_header_length(frame.get(start..)?)?);
    let (sequence, id) =
        (u32::from_be_bytes(ip::bytes_at(headers, start + SEQUENCE)?), ip::u16_at(headers, ETHERNET_HEADER + 4)?);
    for (index, part) in data.chunks(size).enumerate() {
        scratch.clear();
        scratch.extend_from_slice(headers);
        scratch.extend_from_slice(part);
        let packet = &mut scratch[ETHERNET_HEADER..];
        if least < IPV6_HEADER {
            put(packet, 4, &id.wrapping_add(index as u16).to_be_bytes());
        }
        put(packet, tcp + SEQUENCE, &sequence.wrapping_add((index * size) as u32).to_be_bytes());
        packet[tcp + FLAGS] &=
            !(if index > 0 { CWR } else { 0 } | if (index + 1) * size < data.len() { FIN | PSH } else { 0 });
        let pseudo = finish_ip(packet, tcp);
        put(packet, tcp + CHECKSUM, &pseudo);
        put(packet, tcp + CHECKSUM, &checksum::of(&[&packet[tcp..]]));
        send(scratch);
    }
    Some(())
}

/// The segments of one connection that have come in a row.
#[derive(Default)]
pub struct Joiner {
    /// With both headers. It is empty if nothing waits.
    frame: Vec<u8>,
    run: Option<Run>,
}

#[derive(Clone, Copy)]
struct Run {
    /// Where TCP's header and its data start in the packet.
    tcp: usize,
    data: usize,
    size: usize,
    next_sequence: u32,
}

const PACKET: usize = OFFLOAD_HEADER + ETHERNET_HEADER;

/// A whole, undamaged segment with data and no special flag, as Linux's `tcp_gro_receive` takes.
fn plain_segment(kind: u16, bytes: &[u8]) -> Option<Run> {
    let packet = Packet::parse(kind, bytes).filter(|packet| packet.protocol == TCP)?;
    let (tcp, length) = (packet.header.len(), tcp_header_length(packet.payload)?);
    let is_simple = match kind {
        IPV4 => {
            packet.header[0] == 0x45 && packet.header[6..8] == [0x40, 0] && checksum::of(&[packet.header]) == [0; 2]
        }
        _ => packet.header[0] >> 4 == 6,
    };
    let size = packet.payload.len() - length;
    let is_plain = size > 0 && packet.payload[FLAGS] & !PSH == ACK && tcp + packet.payload.len() == bytes.len();
    let next_sequence = u32::from_be_bytes(ip::bytes_at(packet.payload, SEQUENCE)?).wrapping_add(size as u32);
    (is_simple && is_plain && packet.has_right_checksum()).then_some(Run {
        tcp,
        data: tcp + length,
        size,
        next_sequence,
    })
}

impl Joiner {
    /// Takes a frame for the host. `write` gets whatever can grow no further.
    pub fn add(&mut self, header: [u8; ETHERNET_HEADER], packet: &[u8], mut write: impl FnMut(&[u8])) {
        let segment = plain_segment(u16::from_be_bytes([header[12], header[13]]), packet);
        match self.run.zip(segment).filter(|(run, segment)| self.continues(run, segment, &header, packet)) {
            Some((run, segment)) => {
                self.frame.extend_from_slice(&packet[segment.data..]);
                self.frame[PACKET + run.tcp + FLAGS] |= packet[run.tcp + FLAGS];
                self.run = Some(Run { next_sequence: segment.next_sequence, ..run });
            }
            None => {
                self.flush(&mut write);
                [&[0; OFFLOAD_HEADER][..], &header, packet]
                    .into_iter()
                    .for_each(|part| self.frame.extend_from_slice(part));
                self.run = segment;
            }
        }
        if self
            .run
            .zip(segment)
            .is_none_or(|(run, segment)| segment.size < run.size || packet[run.tcp + FLAGS] & PSH != 0)
        {
            self.flush(write);
        }
    }

    fn continues(&self, run: &Run, segment: &Run, header: &[u8], packet: &[u8]) -> bool {
        let (first, tcp) = (&self.frame[PACKET..], run.tcp);
        // All but the lengths, IPv4's id, the checksums, the sequence number and the flags.
        let of_ip = if tcp == IPV6_HEADER { [0..4, 6..40, 0..0] } else { [0..2, 6..10, 12..20] };
        let mut same =
            of_ip.into_iter().chain([tcp..tcp + 4, tcp + 8..tcp + FLAGS, tcp + 14..tcp + CHECKSUM, tcp + 18..run.data]);
        (segment.tcp, segment.data) == (tcp, run.data)
            && segment.next_sequence == run.next_sequence.wrapping_add(segment.size as u32)
            && segment.size <= run.size
            && first.len() + segment.size <= usize::from(u16::MAX)
            && self.frame[OFFLOAD_HEADER..PACKET] == *header
            && same.all(|range| first[range.clone()] == packet[range])
    }

    pub fn flush(&mut self, mut write: impl FnMut(&[u8])) {
        if let Some(Run { tcp, data, size, .. }) = self.run.take() {
            let pseudo = finish_ip(&mut self.frame[PACKET..], tcp);
            put(&mut self.frame, PACKET + tcp + CHECKSUM, &pseudo);
            let kind = if tcp == IPV6_HEADER { TCP_V6 } else { TCP_V4 };
            let is_joined = self.frame.len() > PACKET + data + size;
            put(&mut self.frame, 0, &[NEEDS_CHECKSUM, if is_joined { kind } else { 0 }]);
            let numbers = [ETHERNET_HEADER + data, size, ETHERNET_HEADER + tcp, CHECKSUM]
                .map(|number| (number as u16).to_ne_bytes());
            put(&mut self.frame, 2, numbers.as_flattened());
        }
        if !self.frame.is_empty() {
            write(&self.frame);
            self.frame.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 5,000 bytes in segments of 1,400, as the host would send them.
    fn long_frame() -> Vec<u8> {
        let ip = [0x45, 0, 0x13, 0xb0, 0, 7, 0x40, 0, 64, TCP, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
        let tcp = [0, 1, 0, 2, 0xff, 0xff, 0xfa, 0, 0, 0, 0, 9, 0x50, ACK | PSH, 1, 0, 0, 0, 0, 0];
        let numbers = [54u16, 1400, 34, 16].map(u16::to_ne_bytes);
        let data: Vec<u8> = (0..5000).map(|index| (index % 251) as u8).collect();
        let mut frame =
            [&[NEEDS_CHECKSUM, TCP_V4][..], numbers.as_flattened(), &[2; 12], &[8, 0], &ip, &tcp, &data].concat();
        let pseudo = finish_ip(&mut frame[PACKET..], 20);
        put(&mut frame, PACKET + 20 + CHECKSUM, &pseudo);
        frame
    }

    fn joined(frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let (mut joiner, mut written) = (Joiner::default(), Vec::new());
        for frame in frames {
            let (header, packet) = frame.split_first_chunk().unwrap();
            joiner.add(*header, packet, |frame| written.push(frame.to_vec()));
        }
        joiner.flush(|frame| written.push(frame.to_vec()));
        written
    }

    #[test]
    fn segments_are_joined_again_unless_one_is_damaged_or_missing() {
        let mut frames = Vec::new();
        split(&mut long_frame(), &mut Vec::new(), |frame| frames.push(frame.to_vec())).unwrap();
        assert_eq!(frames.iter().map(|frame| frame.len() - 54).collect::<Vec<_>>(), [1400, 1400, 1400, 800]);
        assert_eq!(joined(&frames), [long_frame()]);
        assert_eq!(joined(&[&frames[..1], &frames[2..]].concat()).len(), 2);
        frames[1][100] ^= 1;
        assert_eq!(joined(&frames)[1], [&[0; OFFLOAD_HEADER][..], &frames[1]].concat(), "the host finds the damage");
    }
}
