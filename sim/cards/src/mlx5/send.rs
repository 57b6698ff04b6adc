//! Send doorbells and datagrams, after Linux's include/linux/mlx5/qp.h and mlx5_ib's wr.c (`mlx5_ib_post_send`,
//! `mlx5r_ring_db`).

use mad::MAD_SIZE;
use sim::Header;

use super::Device;
use super::features::Management;
use super::page_list::PageList;
use super::queue_pairs::SOURCE_QPN;
use crate::bytes::{be16, be24, be32};
use crate::hca::address::{AddressVector, GlobalRoute};
use crate::hca::datagram::{self, Destination, MAX_DATAGRAM};
use crate::hca::keys::Keys;
use crate::hca::qp::{Qp, Service};
use crate::hca::wqe::{self, CONTROL, SEND, SEND_IMMEDIATE};
use crate::hca::{Hca, progress};
use crate::headers;
use crate::record::{Rule, Verdict, refusal, require};

/// The size of an `mlx5_av`. Its first 16 bytes can stand alone.
const ADDRESS: usize = 48;
const SHORT_ADDRESS: usize = 16;

fn destination(av: &[u8]) -> Destination<'_> {
    let global = av.get(28..).filter(|route| be32(route, 0) >> 30 != 0).map(|route| GlobalRoute {
        class_and_flow: u32::from(av[26]) << 20 | be32(route, 0) & 0xf_ffff,
        hop_limit: av[27],
        source_index: (be32(route, 0) >> 20) as u8,
        destination: &route[4..],
    });
    let address = AddressVector { service_level: av[12] & 0xf, dlid: be16(av, 14), path_bits: av[13] & 0x7f, global };
    Destination { address, qpn: be24(av, 8), qkey: be32(av, 0) }
}

impl Device {
    /// The doorbell is the start of the last WQE, and the doorbell record says where that ends.
    pub(super) fn ring_send_queue(&mut self, uar: u32, [first, second]: [u32; 2]) -> Verdict {
        self.board.record.counts.doorbells += 1;
        let (index, number) = ((first >> 8) as u16, second >> 8);
        progress::with_qp(self, number, |device, qp| {
            qp.require_doorbell(uar)?;
            device.note_posted(qp)?;
            let posted = qp.sq_rung;
            let recorded = (1..=0x8000).contains(&posted.wrapping_sub(index));
            require!(
                recorded,
                Rule::OutOfOrder,
                "block {index} of QP {number:#x} was rung, and its record says {posted}"
            );
            progress::run(device, qp)
        })
    }

    pub(super) fn send_packet(&mut self, qp: &mut Qp<PageList>, wqe: &[u8], packet: &mut Vec<u8>) -> Verdict {
        match (qp.service, wqe::opcode::<Self>(wqe)) {
            (Service::Sq { has_tis: true }, _) => self.send_ethernet(qp, wqe, packet),
            (Service::Sq { .. }, _) => Err(refusal!(Rule::BadDescriptor, "an SQ without a TIS cannot send")),
            _ if self.flash.is_ethernet() => Err(refusal!(Rule::Unmodelled, "RoCE")),
            (Service::Special(_), SEND) | (Service::Ud, SEND | SEND_IMMEDIATE) => self.send_datagram(qp, wqe, packet),
            (service, opcode) => Err(refusal!(Rule::BadDescriptor, "opcode {opcode:#x} on a {service:?} QP")),
        }
    }

    /// The card builds the headers from an address vector, for QP0 and QP1 too.
    fn send_datagram(&mut self, qp: &mut Qp<PageList>, wqe: &[u8], packet: &mut Vec<u8>) -> Verdict {
        let av = &wqe[CONTROL..];
        let size = if av.get(8).is_some_and(|first| first & 0x80 == 0) { SHORT_ADDRESS } else { ADDRESS };
        require!(av.len() >= size, Rule::BadDescriptor, "a datagram without an address");
        self.gather(qp.accessor(), wqe, CONTROL + size, MAX_DATAGRAM, packet)?;
        let mut header = datagram::header(self, qp, &destination(&av[..size]), wqe, packet.len());
        if SOURCE_QPN.is_set(&qp.context) {
            header.src_qp = qp.get(SOURCE_QPN);
        }
        if let Service::Special(kind) = qp.service {
            require!(packet.len() == MAD_SIZE, Rule::BadDescriptor, "a MAD of {} bytes", packet.len());
            header.src_qp = kind;
            if kind == 0 {
                let Header { sl, psn, slid, dlid, dest_qp, grh, .. } = header;
                require!(
                    self.features.management == Management::Driver,
                    Rule::BadState,
                    "this function may not use QP0"
                );
                require!(
                    dest_qp == 0 && grh.is_none(),
                    Rule::BadDescriptor,
                    "an SMP with a GRH, or for QP {dest_qp:#x}"
                );
                header = Header { sl, psn, ..Header::subnet_management(slid, dlid) };
            }
            if self.board.record.keep {
                self.board.record.packets.push(headers::build(&header, packet));
            }
        }
        datagram::transmit(self, qp, &header, packet);
        Ok(())
    }
}
