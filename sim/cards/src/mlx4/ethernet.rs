//! Ethernet frames: sending with offloads (Linux, mlx4/en_tx.c `mlx4_en_xmit`), and steering to a queue pair.

use sim::Frame;

use super::Device;
use super::commands::{MAC_TABLE, Request};
use super::mtt::MttRange;
use super::multicast::{Protocol, members};
use super::queue_pairs::RSS;
use super::send::CHECKSUMS;
use crate::bytes::{be16, be24, be32, be64};
use crate::hca::keys::Keys;
use crate::hca::qp::{Qp, Service};
use crate::hca::receive::Arrival;
use crate::hca::wqe::{self, CONTROL, LSO, SEND};
use crate::hca::{inbound, progress};
use crate::record::{Rule, Verdict, require};
use crate::transport::offload;

pub(super) const MAX_FRAME: u16 = 9900;
const MIN_FRAME: usize = 60;
const ADDRESSES: usize = 12;
const FCS: usize = 4;

const INSERT_VLAN: u8 = 1 << 6;

// The kinds of SET_PORT (include/linux/mlx4/cmd.h).
const GENERAL: u32 = 0;
const QUEUE_CALCULATION: u32 = 1;

/// What SET_PORT and WRITE_MCG have said of a port.
#[derive(Default)]
pub(super) struct EthernetPort {
    /// The largest frame, with its checksum.
    mtu: Option<u16>,
    macs: Vec<u8>,
    /// mlx4/mlx4.h `mlx4_set_port_rqp_calc_context`, by which older firmware steers.
    calculation: Option<Vec<u8>>,
    /// The multicast entries that take the multicast and the unicast frames that no other matches.
    pub promiscuous: [Vec<u8>; 2],
}

impl EthernetPort {
    fn fits(&self, frame: &[u8]) -> bool {
        frame.len() + FCS <= self.mtu.unwrap_or(MAX_FRAME).into()
    }

    fn calculated_queue(&self, mac: &[u8]) -> Option<u32> {
        let calculation = self.calculation.as_ref()?;
        if mac[0] & 1 == 1 {
            return Some(be24(calculation, 0x18));
        }
        let known = self.macs.chunks_exact(8).position(|entry| be64(entry, 0) >> 63 == 1 && entry[2..] == *mac);
        let promiscuous = (calculation[0x14] & 0x80 != 0).then(|| be24(calculation, 0x14));
        known.map(|index| be24(calculation, 0) + index as u32).or(promiscuous)
    }
}

impl Device {
    /// Other settings, such as pause frames and VLAN filters, change nothing here.
    pub(super) fn set_ethernet_port(&mut self, port: u8, request: &Request) {
        let (settings, input) = (&mut self.port(port).ethernet, request.input);
        match request.in_modifier >> 8 {
            GENERAL if input[3] & 1 != 0 => settings.mtu = Some(be16(input, 6)),
            QUEUE_CALCULATION => settings.calculation = Some(input.to_vec()),
            MAC_TABLE => settings.macs = input.to_vec(),
            _ => {}
        }
    }

    pub(super) fn send_ethernet(&mut self, qp: &Qp<MttRange>, wqe: &[u8], packet: &mut Vec<u8>) -> Verdict {
        let opcode = wqe::opcode::<Self>(wqe);
        if opcode == LSO {
            let frames = self.segment_tcp(qp, wqe, CONTROL, offload::ip_start, packet)?;
            frames.into_iter().for_each(|mut frame| self.transmit_frame(qp.port, wqe, &mut frame));
            return Ok(());
        }
        require!(opcode == SEND, Rule::BadDescriptor, "opcode {opcode:#x} on Ethernet");
        self.gather(qp.accessor(), wqe, CONTROL, MAX_FRAME.into(), packet)?;
        require!(packet.len() >= ADDRESSES + 2, Rule::TooShort, "a frame of {} bytes", packet.len());
        if be32(wqe, 8) & CHECKSUMS != 0 {
            let start = offload::ip_start(packet).min(packet.len());
            offload::fill_checksums(&mut packet[start..]);
        }
        self.transmit_frame(qp.port, wqe, packet);
        Ok(())
    }

    fn transmit_frame(&mut self, port: u8, wqe: &[u8], frame: &mut Vec<u8>) {
        if wqe[6] & INSERT_VLAN != 0 && be32(wqe, 0) >> 8 & 0xffff == 0 {
            frame.splice(ADDRESSES..ADDRESSES, [0x81, 0x00, wqe[4], wqe[5]]);
        }
        frame.resize(frame.len().max(MIN_FRAME), 0);
        if self.port(port).ethernet.fits(frame) {
            self.board.card.send_ethernet(port, frame);
        }
    }

    /// A MAC's multicast entry has a made-up GID (mlx4/en_netdev.c `mlx4_en_uc_steer_add`, mcg.c `mlx4_unicast_attach`).
    pub(super) fn receive_ethernet(&mut self, Frame { port, payload, .. }: &Frame) {
        let mut targets = std::mem::take(&mut self.targets);
        let settings = &self.hca.ports[usize::from(*port) - 1].ethernet;
        let Some(mac) = payload.get(..6).filter(|_| settings.fits(payload)) else { return };
        let (unicast, mut gid) = (!mac[0] & 1, [0; 16]);
        [gid[5], gid[7]] = [*port, unicast << 1];
        gid[10..].copy_from_slice(mac);
        let entry = self.group(&gid, Protocol::Ethernet).unwrap_or(&settings.promiscuous[usize::from(unicast)]);
        targets.extend(members(entry).map(|member| member.qpn).chain(settings.calculated_queue(mac)));
        for number in targets.drain(..) {
            // A QP that spreads frames gives them all to its first queue.
            let qps = &self.hca.queues.qps;
            let number =
                qps.get(&number).filter(|qp| RSS.is_set(&qp.context)).map_or(number, |qp| be24(&qp.context, 0x3c));
            if qps.get(&number).is_some_and(|qp| qp.service == Service::RawEthernet && inbound::is_receiving(qp, *port))
            {
                let verdict = progress::with_qp(self, number, |device, qp| {
                    // The checksum can be kept. Only its length is modelled.
                    let len = payload.len() + if be32(&qp.context, 0xc0) & 1 << 29 != 0 { FCS } else { 0 };
                    inbound::deliver(device, qp, &[(0, payload)], &Arrival { len: len as u32, ..Arrival::default() })
                });
                self.board.record.check(verdict);
            }
        }
        self.targets = targets;
    }
}
