//! What a host leaves to its card when it sends IP packets: checksums (RFC 1071), and cutting up TCP segments.

use std::ops::Range;

pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;
const VLAN: [u8; 2] = [0x81, 0x00];
/// FIN and PSH, which belong to the last segment.
const LAST_ONLY: u8 = 0x09;

/// Where the IP header of an Ethernet frame starts.
pub(crate) fn ip_start(frame: &[u8]) -> usize {
    if frame.get(12..14) == Some(&VLAN) { 18 } else { 14 }
}

struct Ip {
    version: u8,
    protocol: u8,
    header_len: usize,
    addresses: Range<usize>,
}

fn parse(packet: &[u8]) -> Option<Ip> {
    let header = packet.get(..20)?;
    let ip = match header[0] >> 4 {
        4 => Ip { version: 4, protocol: header[9], header_len: 4 * usize::from(header[0] & 0xf), addresses: 12..20 },
        6 => Ip { version: 6, protocol: header[6], header_len: 40, addresses: 8..40 },
        _ => return None,
    };
    (20..=packet.len()).contains(&ip.header_len).then_some(ip)
}

pub(crate) fn sum(bytes: &[u8]) -> u64 {
    bytes.chunks(2).map(|pair| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0))).sum()
}

fn store_checksum(bytes: &mut [u8], at: usize, pseudo_header: u64) {
    if at + 2 <= bytes.len() {
        bytes[at..at + 2].fill(0);
        // The remainder is the ones' complement sum. The result is never zero, which to UDP would mean "none".
        let checksum = 0xffff - ((sum(bytes) + pseudo_header) % 0xffff) as u16;
        bytes[at..at + 2].copy_from_slice(&checksum.to_be_bytes());
    }
}

/// Fills in the checksums of an IP packet's header, and of its TCP or UDP payload.
pub(crate) fn fill_checksums(packet: &mut [u8]) {
    let Some(ip) = parse(packet) else { return };
    let (header, payload) = packet.split_at_mut(ip.header_len);
    let pseudo_header = sum(&header[ip.addresses]) + u64::from(ip.protocol) + payload.len() as u64;
    match ip.protocol {
        TCP => store_checksum(payload, 16, pseudo_header),
        UDP => store_checksum(payload, 6, pseudo_header),
        _ => {}
    }
    if ip.version == 4 {
        store_checksum(header, 10, 0);
    }
}

/// Cuts `data` into packets behind copies of `headers`, whose IP header is at `start`. `None` if that is not TCP.
pub(crate) fn segment(headers: &[u8], start: usize, data: &[u8], segment_size: usize) -> Option<Vec<Vec<u8>>> {
    let ip = parse(headers.get(start..)?).filter(|ip| ip.protocol == TCP && segment_size > 0)?;
    let tcp = start + ip.header_len;
    let sequence = u32::from_be_bytes(*headers.get(tcp..tcp + 20)?[4..].first_chunk()?);
    let identification = u16::from_be_bytes([headers[start + 4], headers[start + 5]]);
    let frame = |(index, chunk): (usize, &[u8])| {
        let mut frame = [headers, chunk].concat();
        let (at, counted_from) = if ip.version == 4 { (start + 2, start) } else { (start + 4, tcp) };
        let length = (frame.len() - counted_from) as u16;
        frame[at..at + 2].copy_from_slice(&length.to_be_bytes());
        if ip.version == 4 {
            frame[start + 4..start + 6].copy_from_slice(&identification.wrapping_add(index as u16).to_be_bytes());
        }
        frame[tcp + 4..tcp + 8].copy_from_slice(&sequence.wrapping_add((index * segment_size) as u32).to_be_bytes());
        if (index + 1) * segment_size < data.len() {
            frame[tcp + 13] &= !LAST_ONLY;
        }
        fill_checksums(&mut frame[start..]);
        frame
    };
    Some(data.chunks(segment_size).enumerate().map(frame).collect())
}
