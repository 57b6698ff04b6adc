//! Send doorbells and datagrams, after Linux's include/linux/mlx4/qp.h and mlx4_ib's qp.c (`_mlx4_ib_post_send`,
//! `build_mlx_header`).

use mad::{MAD_SIZE, lid};
use sim::Header;

use super::Device;
use super::mpt::STAMP;
use super::mtt::MttRange;
use super::queue_pairs::NO_PREFETCH;
use super::queues::is_posted;
use crate::bytes::{KnownBits, be16, be24, be32, only_known_bits};
use crate::hca::address::AddressVector;
use crate::hca::datagram::{self, Destination, MAX_DATAGRAM};
use crate::hca::keys::{Keys, Piece};
use crate::hca::qp::{Qp, QpState, Service};
use crate::hca::wqe::{self, BLOCK, CONTROL, LSO, SEND, SEND_IMMEDIATE};
use crate::hca::{Hca, progress, qpc};
use crate::headers::{self, ICRC};
use crate::record::{Rule, Verdict, refusal, require};
use crate::transport::offload;

/// How far ahead the card reads.
const PREFETCH: usize = 2048;

/// The size of the address vector, QP and Q_Key of a datagram.
const DATAGRAM_SEGMENT: usize = 48;
/// What IPoIB puts before an IP packet.
const IPOIB_HEADER: usize = 4;
const MAX_LSO: usize = 1 << 17;

// Flags, in the third word of the control segment.
const FORCE_LOOPBACK: u32 = 1 << 0;
pub(super) const CHECKSUMS: u32 = 3 << 4;
const OWN_SOURCE_LID: u32 = 1 << 16;
const ON_VL15: u32 = 1 << 17;

/// `mlx4_wqe_mlx_seg`, with room for the index and queue number that BlueFlame adds.
const SPECIAL_CONTROL_BITS: &KnownBits =
    &[(0, 1, 0xa0ff_ff1f), (4, 1, 0xffff_ff7f), (8, 1, 0x0003_ff1d), (12, 1, 0xffff_0000)];

impl Device {
    /// Refuses unless so many slots of the send queue, from `first` on, would read as empty to the prefetcher.
    pub(super) fn require_stamped(&self, qp: &Qp<MttRange>, first: u32, slots: u32) -> Verdict {
        let (slot, number) = (&mut [0; 16 << 7][..qp.sq.stride], qp.number);
        for index in (0..slots).map(|ahead| first.wrapping_add(ahead)) {
            self.read_pages(&qp.pages, qp.sq.slot(index), slot)?;
            // The size of a 1 KiB slot overflows its field, so the stock provider stamps none (mlx4/qp.c `stamp_send_wqe`).
            let stamped = slot.len() >= 1024 || slot.chunks_exact(BLOCK).skip(1).all(|block| be32(block, 0) == STAMP);
            let empty = (stamped || NO_PREFETCH.is_set(&qp.context)) && !is_posted(qp, index, be32(slot, 0));
            require!(empty, Rule::UnstampedQueue, "free send slot {} of QP {number:#x}", index % qp.sq.len);
        }
        Ok(())
    }

    pub(super) fn ring_send_queue(&mut self, uar: usize, number: u32) -> Verdict {
        self.board.record.counts.doorbells += 1;
        progress::with_qp(self, self.require_out_of_reset(number)?, |device, qp| {
            qp.require_doorbell(uar as u32)?;
            let can_send = qp.service != Service::XRC || qp.sq.stride >= BLOCK;
            require!(can_send, Rule::BadDescriptor, "QP {number:#x} has WQEs of {} bytes", qp.sq.stride);
            let had_failed = qp.state == QpState::Error;
            qp.sq_is_live = true;
            progress::run(device, qp)?;
            // A guest may be filling the next slots right now, so only a driver in this thread can be judged.
            if had_failed || device.board.in_guest || NO_PREFETCH.is_set(&qp.context) || !qp.service.is_infiniband() {
                return Ok(());
            }
            // WQEs stay in the queue while it is paused, or while a connection's window is full.
            let mut free = qp.sq.next;
            while free != qp.sq.next.wrapping_add(qp.sq.len) && device.is_slot_posted(qp, free)? {
                free = free.wrapping_add(1);
            }
            device.require_stamped(qp, free, (PREFETCH / qp.sq.stride) as u32)
        })
    }

    pub(super) fn send_packet(&mut self, qp: &mut Qp<MttRange>, wqe: &[u8], packet: &mut Vec<u8>) -> Verdict {
        match (qp.service, wqe::opcode::<Self>(wqe)) {
            (Service::RawEthernet, _) => self.send_ethernet(qp, wqe, packet),
            _ if self.is_ethernet(qp.port) => Err(refusal!(Rule::Unmodelled, "RoCE")),
            (Service::Special(kind), SEND) => self.send_special(qp, kind, wqe, packet),
            (Service::Ud, SEND | SEND_IMMEDIATE | LSO) => self.send_datagrams(qp, wqe, packet),
            (service, opcode) => Err(refusal!(Rule::BadDescriptor, "opcode {opcode:#x} on a {service:?} QP")),
        }
    }

    /// Software built the headers, and says the same again in the control segment.
    fn send_special(&mut self, qp: &Qp<MttRange>, kind: u32, wqe: &[u8], packet: &mut Vec<u8>) -> Verdict {
        only_known_bits(&wqe[..CONTROL], SPECIAL_CONTROL_BITS)?;
        self.gather(qp.accessor(), wqe, CONTROL, MAX_DATAGRAM, packet)?;
        let room = matches!(Self::pieces(wqe, CONTROL).last(), Some(Ok(Piece::Inline(last))) if last.len() == ICRC);
        require!(room, Rule::BadDescriptor, "no room was left for the ICRC");
        let (mut header, payload) = headers::parse(packet)?;
        let (flags, Header { vl, sl, dlid, src_qp, .. }) = (be32(wqe, 8), header);
        let management = flags & ON_VL15 != 0;
        let vl_fits = management == (kind == 0) && management == (vl == 15);
        require!(vl_fits, Rule::BadDescriptor, "QP{kind} sent on VL{vl} with flags {flags:#x}");
        require!(be16(wqe, 12) == dlid, Rule::BadDescriptor, "the control segment's LID is not the LRH's {dlid}");
        require!(
            flags >> 8 & 0xf == u32::from(sl),
            Rule::BadDescriptor,
            "the control segment's SL is not the LRH's {sl}"
        );
        require!(src_qp == kind, Rule::BadDescriptor, "QP{kind} sent as QP {src_qp:#x}");
        require!(payload.len() == MAD_SIZE, Rule::BadDescriptor, "a MAD of {} bytes", payload.len());
        if flags & OWN_SOURCE_LID == 0 {
            require!(dlid != lid::PERMISSIVE, Rule::BadDescriptor, "a permissive destination without the SLR flag");
            header.slid = self.lids(qp.port).with_path_bits(header.slid);
        }
        if self.board.record.keep {
            self.board.record.packets.push(headers::build(&header, payload));
        }
        self.transmit(qp, &header, payload, flags & FORCE_LOOPBACK != 0);
        Ok(())
    }

    /// The card builds the headers from an address vector (include/linux/mlx4/device.h `mlx4_av`).
    fn send_datagrams(&mut self, qp: &mut Qp<MttRange>, wqe: &[u8], packet: &mut Vec<u8>) -> Verdict {
        const DATA: usize = CONTROL + DATAGRAM_SEGMENT;
        require!(wqe.len() >= DATA, Rule::BadDescriptor, "a datagram without an address");
        let segment = &wqe[CONTROL..];
        require!(segment[0] & 3 == qp.port, Rule::BadDescriptor, "the address is of port {}", segment[0] & 3);
        require!(be24(segment, 0) == qp.get(qpc::PD), Rule::Protection, "the address is of another domain");
        let address = AddressVector::from_path(segment, segment[12] >> 4);
        let to = Destination { address, qpn: be24(segment, 32), qkey: be32(segment, 36) };
        let send = |device: &mut Self, qp: &mut Qp<MttRange>, packet: &[u8]| {
            require!(packet.len() <= MAX_DATAGRAM, Rule::TooShort, "a datagram of {} bytes", packet.len());
            let header = datagram::header(device, qp, &to, wqe, packet.len());
            device.transmit(qp, &header, packet, segment[0] & 0x80 != 0);
            Ok(())
        };
        if wqe::opcode::<Self>(wqe) == LSO {
            let packets = self.segment_tcp(qp, wqe, DATA, |_| IPOIB_HEADER, packet)?;
            return packets.iter().try_for_each(|packet| send(self, qp, packet));
        }
        self.gather(qp.accessor(), wqe, DATA, MAX_DATAGRAM, packet)?;
        if let Some(ip) = packet.get_mut(IPOIB_HEADER..).filter(|_| be32(wqe, 8) & CHECKSUMS != 0) {
            offload::fill_checksums(ip);
        }
        send(self, qp, packet)
    }

    /// The packets of an LSO request. Its segment at `at` has their size, the length of their headers, and the headers
    /// (`mlx4_wqe_lso_seg`). `ip_start` finds the IP header among those.
    pub(super) fn segment_tcp(
        &self,
        qp: &Qp<MttRange>,
        wqe: &[u8],
        at: usize,
        ip_start: fn(&[u8]) -> usize,
        data: &mut Vec<u8>,
    ) -> Verdict<Vec<Vec<u8>>> {
        let headers = wqe.get(at..at + 4).and_then(|word| wqe.get(at + 4..at + 4 + usize::from(be16(word, 2))));
        let headers = headers.ok_or_else(|| refusal!(Rule::BadDescriptor, "headers run past the WQE"))?;
        self.gather(qp.accessor(), wqe, at + (4 + headers.len()).next_multiple_of(16), MAX_LSO, data)?;
        let packets = offload::segment(headers, ip_start(headers), data, be16(wqe, at).into());
        packets.ok_or_else(|| refusal!(Rule::BadDescriptor, "only TCP can be segmented"))
    }

    fn transmit(&mut self, qp: &Qp<MttRange>, header: &Header, payload: &[u8], force_loopback: bool) {
        if force_loopback {
            self.board.card.loop_back(qp.port, header, 0, payload);
        } else {
            datagram::transmit(self, qp, header, payload);
        }
    }
}
