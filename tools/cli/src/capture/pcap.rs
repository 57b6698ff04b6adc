//! A MAD as an InfiniBand packet, in an ERF record, in a pcap file: the one nesting that Wireshark decodes.
//!
//! The service sees MADs and their addresses, so the transport headers are made up from those. The sequence number
//! and checksums are zero, and the P_Key is the default one.

use std::io::{self, Write};

use client::Captured;
use mad::{MAD_SIZE, class, lid};

const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const LINK_TYPE_ERF: u32 = 197;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 0x04;
const UD_SEND_ONLY: u8 = 0x64;

mad::layout! {
    /// LRH, BTH and DETH (Linux core/ud_header.c `lrh_table`, `bth_table`, `deth_table`).
    struct Headers[28] {
        vl: u8 = 0, 4;
        sl: u8 = 8, 4;
        next_header: u8 = 14, 2;
        destination_lid: u16 = 16, 16;
        words: u16 = 37, 11;
        source_lid: u16 = 48, 16;
        opcode: u8 = 64, 8;
        pkey: u16 = 80, 16;
        destination_qp: u32 = 104, 24;
        qkey: u32 = 160, 32;
        source_qp: u32 = 200, 24;
    }
}

const INVARIANT_CRC: usize = 4;
const VARIANT_CRC: usize = 2;
const PACKET_SIZE: usize = size_of::<Headers>() + MAD_SIZE + INVARIANT_CRC + VARIANT_CRC;
const RECORD_SIZE: usize = 16 + PACKET_SIZE;

pub fn write_header(out: &mut impl Write) -> io::Result<()> {
    let version_2_4 = 2 | 4 << 16;
    let words = [NANOSECOND_MAGIC, version_2_4, 0, 0, u16::MAX.into(), LINK_TYPE_ERF];
    out.write_all(words.map(u32::to_le_bytes).as_flattened())
}

pub fn write_record(out: &mut impl Write, captured: &Captured) -> io::Result<()> {
    let (seconds, nanoseconds) = (captured.unix_time.as_secs() as u32, captured.unix_time.subsec_nanos());
    out.write_all([seconds, nanoseconds, RECORD_SIZE as u32, RECORD_SIZE as u32].map(u32::to_le_bytes).as_flattened())?;

    let fraction = (u64::from(nanoseconds) << 32) / 1_000_000_000;
    out.write_all(&(u64::from(seconds) << 32 | fraction).to_le_bytes())?;
    // The low bits of the flags are the capture interface, which tells the directions apart.
    out.write_all(&[ERF_INFINIBAND, ERF_VARYING_LENGTH | u8::from(captured.outbound)])?;
    let lost = captured.missed.try_into().unwrap_or(u16::MAX);
    out.write_all([RECORD_SIZE as u16, lost, PACKET_SIZE as u16].map(u16::to_be_bytes).as_flattened())?;

    out.write_all(&headers(captured).0)?;
    out.write_all(&captured.packet.0)?;
    out.write_all(&[0; INVARIANT_CRC + VARIANT_CRC])
}

fn headers(captured: &Captured) -> Headers {
    let (peer, is_smp) = (&captured.peer, class::is_subnet_management(captured.packet.class()));
    let our_lid = if peer.lid == lid::PERMISSIVE { peer.lid } else { captured.local_lid | u16::from(peer.path_bits) };
    let (ours, theirs) = ((our_lid, u32::from(!is_smp)), (peer.lid, peer.qp));
    let (source, destination) = if captured.outbound { (ours, theirs) } else { (theirs, ours) };
    Headers::default()
        .with_vl(if is_smp { 15 } else { 0 })
        .with_sl(peer.sl)
        .with_next_header(2)
        .with_destination_lid(destination.0)
        .with_words(((PACKET_SIZE - VARIANT_CRC) / 4) as u16)
        .with_source_lid(source.0)
        .with_opcode(UD_SEND_ONLY)
        .with_pkey(0xffff)
        .with_destination_qp(destination.1)
        .with_qkey(peer.qkey)
        .with_source_qp(source.1)
}
