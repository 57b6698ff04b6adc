//! The headers of a datagram as they are on the wire (Linux, core/ud_header.c): LRH, perhaps GRH, BTH and DETH.

use super::bytes::{be16, be24, be32, only_known_bits};
use super::record::{Rule, Verdict, require};
use sim::Header;

const LRH: usize = 8;
pub(crate) const GRH: usize = 40;
/// BTH and DETH.
const TRANSPORT: usize = 20;
pub(crate) const ICRC: usize = 4;

/// The destination QP of every multicast packet.
pub(crate) const MULTICAST_QPN: u32 = 0xff_ffff;

const LOCAL: u8 = 2;
const GLOBAL: u8 = 3;
const GRH_NEXT_HEADER: u8 = 0x1b;
pub(crate) const SEND_ONLY: u8 = 0x64;
pub(crate) const SEND_ONLY_IMMEDIATE: u8 = 0x65;

/// The GRH of a datagram. `class_and_flow` is the low 28 bits of its first word.
pub(crate) fn global_route(
    class_and_flow: u32,
    hop_limit: u8,
    source: u128,
    destination: &[u8],
    payload: usize,
) -> [u8; GRH] {
    let mut grh = [0; GRH];
    grh[..4].copy_from_slice(&(6 << 28 | class_and_flow & 0x0fff_ffff).to_be_bytes());
    grh[4..6].copy_from_slice(&((TRANSPORT + payload.next_multiple_of(4) + ICRC) as u16).to_be_bytes());
    [grh[6], grh[7]] = [GRH_NEXT_HEADER, hop_limit];
    grh[8..24].copy_from_slice(&source.to_be_bytes());
    grh[24..].copy_from_slice(destination);
    grh
}

/// Checks a packet that software built, with room for the ICRC at its end, and finds the payload.
pub(crate) fn parse(packet: &[u8]) -> Verdict<(Header, &[u8])> {
    let len = packet.len();
    require!(len >= LRH + TRANSPORT + ICRC, Rule::BadDescriptor, "a packet of {len} bytes");
    only_known_bits(&packet[..LRH], &[(0, 1, 0xf0f3_ffff), (4, 1, 0x07ff_ffff)])?;
    let claimed = 4 * usize::from(be16(packet, 4));
    require!(claimed == len, Rule::BadDescriptor, "the LRH says {claimed} bytes, but there are {len} with the ICRC");
    let (grh, rest) = match (packet[1] & 3, packet[LRH..len - ICRC].split_first_chunk::<GRH>()) {
        (GLOBAL, Some((grh, rest))) if rest.len() >= TRANSPORT => (Some(*grh), rest),
        (next, _) => {
            require!(next == LOCAL, Rule::BadDescriptor, "next header {next} in a packet of {len} bytes");
            (None, &packet[LRH..len - ICRC])
        }
    };
    if let Some(grh) = &grh {
        let sound = grh[0] >> 4 == 6 && usize::from(be16(grh, 4)) == rest.len() + ICRC && grh[6] == GRH_NEXT_HEADER;
        require!(sound, Rule::BadDescriptor, "the GRH's version, length or next header is wrong: {:02x?}", &grh[..8]);
    }
    let (transport, padded) = rest.split_at(TRANSPORT);
    only_known_bits(transport, &[(0, 1, 0xfff0_ffff), (4, 2, 0x00ff_ffff), (12, 1, !0), (16, 1, 0x00ff_ffff)])?;
    require!(transport[0] == SEND_ONLY, Rule::BadDescriptor, "BTH opcode {:#x}", transport[0]);
    let header = Header {
        vl: packet[0] >> 4,
        sl: packet[1] >> 4,
        dlid: be16(packet, 2),
        slid: be16(packet, 6),
        opcode: SEND_ONLY,
        pkey: be16(transport, 2),
        dest_qp: be24(transport, 4),
        psn: be24(transport, 8),
        qkey: be32(transport, 12),
        src_qp: be24(transport, 16),
        grh,
        ..Header::default()
    };
    Ok((header, &padded[..padded.len().saturating_sub(usize::from(transport[1] >> 4 & 3))]))
}

/// The packet from its LRH to the end of its padded payload.
pub(crate) fn build(header: &Header, payload: &[u8]) -> Vec<u8> {
    let grh = header.grh.as_ref().map_or(&[][..], |grh| grh);
    let padding = &[0; 3][..payload.len().wrapping_neg() % 4];
    let words = (LRH + grh.len() + TRANSPORT + payload.len() + padding.len() + ICRC) as u16 / 4;
    [
        &[header.vl << 4, header.sl << 4 | if grh.is_empty() { LOCAL } else { GLOBAL }][..],
        &header.dlid.to_be_bytes(),
        &words.to_be_bytes(),
        &header.slid.to_be_bytes(),
        grh,
        &[header.opcode, (padding.len() as u8) << 4],
        &header.pkey.to_be_bytes(),
        &header.dest_qp.to_be_bytes(),
        &header.psn.to_be_bytes(),
        &header.qkey.to_be_bytes(),
        &header.src_qp.to_be_bytes(),
        payload,
        padding,
    ]
    .concat()
}
