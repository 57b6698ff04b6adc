//! Ethernet's send and receive queues and what joins them to the port, after Linux's mlx5/core/en_main.c
//! (`mlx5e_create_sq`, `mlx5e_create_rq`), en_tx.c and en_rx.c.

use super::commands::{MODIFY_SQ, NUMBER, Request};
use super::objects::{Id, Kind};
use super::page_list::{PAGE_LIST, PageList};
use super::port::PORT;
use super::queue_pairs::USER_INDEX;
use super::{Device, known_bits, wq};
use crate::bytes::{be16, be24, only_known_bits};
use crate::field::Field;
use crate::hca::keys::Keys;
use crate::hca::qp::{Qp, QpState, Service, WorkQueue};
use crate::hca::receive::{Arrival, EthernetArrival};
use crate::hca::wqe::{BLOCK, CONTROL, LSO, SEND};
use crate::hca::{inbound, progress, qpc};
use crate::record::{Outcome, Rule, Verdict, refusal, require};
use crate::transport::offload;

/// Where these commands have their context.
const CONTEXT: usize = 0x20;
// `tisc`, `tirc` and `rqtc`.
const TRANSPORT_DOMAIN: Field = Field(0x128, 24);
const SPREADS: Field = Field(0x020, 4);
const DIRECT_QUEUE: Field = Field(0x0e8, 24);
const QUEUE_TABLE: Field = Field(0x108, 24);
const TABLE_LEN: Field = Field(0x0d0, 16);
// `sqc` and `rqc`.
const RESERVED_KEY: Field = Field(0x000, 1);
const KEEPS_FCS: Field = Field(0x002, 1);
const KEEPS_VLAN: Field = Field(0x003, 1);
const SHARED: Field = Field(0x004, 4);
const STATE: Field = Field(0x008, 4);
const QUEUE_USER_INDEX: Field = Field(0x028, 24);
const CQ: Field = Field(0x048, 24);
const TIS_COUNT: Field = Field(0x100, 16);
const TIS: Field = Field(0x168, 24);

const MIN_FRAME: usize = 60;
const ADDRESSES: usize = 12;
const TAG: usize = 4;
const FCS: usize = 4;
const MAX_SEGMENTED: usize = 1 << 18;

// `mlx5_wqe_eth_seg`.
const CHECKSUMS: u8 = 0xc0;
const INLINE_HEADERS: usize = CONTROL + 14;

/// An SQ's or an RQ's state, in a queue pair's terms.
fn state_of(code: u32) -> Verdict<QpState> {
    match code {
        0 => Ok(QpState::Reset),
        1 => Ok(QpState::Rts),
        3 => Ok(QpState::Error),
        _ => Err(refusal!(Rule::BadParameter, "queue state {code}")),
    }
}

/// The receive queues that an RQT lists.
fn listed_queues(request: &Request) -> Verdict<Vec<Id>> {
    let len = TABLE_LEN.of(&request.input[CONTEXT..]) as usize;
    let list = request.input[PAGE_LIST..request.input_len].chunks_exact(4);
    require!(len.is_power_of_two() && len <= list.len(), Rule::BadParameter, "a table of {len} queues");
    Ok(list.take(len).map(|entry| (Kind::Rq, be24(entry, 0))).collect())
}

impl Device {
    /// A ConnectX-4 steers what it sends by the headers in the request (mlx5/core/vport.c `mlx5_query_min_inline`).
    pub(super) fn needs_inline_headers(&self) -> bool {
        !self.features.ib_virt
    }

    pub(super) fn require_ethernet(&self) -> Verdict {
        require!(self.flash.is_ethernet(), Rule::BadParameter, "the port is InfiniBand");
        self.require_issi()
    }

    pub(super) fn create_tis(&mut self, request: &mut Request) -> Outcome {
        self.require_ethernet()?;
        only_known_bits(request.input, known_bits::TIS)?;
        let domain = TRANSPORT_DOMAIN.of(&request.input[CONTEXT..]);
        self.create(request, Kind::Tis, &[(Kind::TransportDomain, domain)]).map(drop)
    }

    pub(super) fn create_tir(&mut self, request: &mut Request) -> Outcome {
        self.require_ethernet()?;
        only_known_bits(request.input, known_bits::TIR)?;
        let context = &request.input[CONTEXT..];
        let target = if SPREADS.is_set(context) {
            (Kind::Rqt, QUEUE_TABLE.of(context))
        } else {
            (Kind::Rq, DIRECT_QUEUE.of(context))
        };
        self.create(request, Kind::Tir, &[target, (Kind::TransportDomain, TRANSPORT_DOMAIN.of(context))]).map(drop)
    }

    /// Hashes, the merging of packets and loopback change nothing here.
    pub(super) fn modify_tir(&mut self, request: &mut Request) -> Outcome {
        Ok(self.hca.objects.require((Kind::Tir, NUMBER.of(request.input)))?)
    }

    pub(super) fn create_rqt(&mut self, request: &mut Request) -> Outcome {
        self.require_ethernet()?;
        self.create(request, Kind::Rqt, &listed_queues(request)?).map(drop)
    }

    pub(super) fn modify_rqt(&mut self, request: &mut Request) -> Outcome {
        Ok(self.hca.objects.set_needs((Kind::Rqt, NUMBER.of(request.input)), &listed_queues(request)?)?)
    }

    /// Linux makes one without a TIS on InfiniBand too, to try write combining (mlx5/core/wc.c).
    pub(super) fn create_sq(&mut self, request: &mut Request) -> Outcome {
        only_known_bits(&request.input[..PAGE_LIST], known_bits::SQ)?;
        let (context, queue) = (&request.input[CONTEXT..], &request.input[wq::START..]);
        require!(1 << wq::LOG_STRIDE.of(queue) == BLOCK, Rule::BadParameter, "a send queue's stride is {BLOCK} bytes");
        self.require_uar(wq::UAR.of(queue))?;
        let (has_tis, mut needs) = (TIS_COUNT.is_set(context), Vec::new());
        needs.extend(has_tis.then_some((Kind::Tis, TIS.of(context))));
        self.create_work_queue(request, Service::Sq { has_tis }, needs)
    }

    pub(super) fn create_rq(&mut self, request: &mut Request) -> Outcome {
        self.require_ethernet()?;
        only_known_bits(&request.input[..PAGE_LIST], known_bits::RQ)?;
        let context = &request.input[CONTEXT..];
        require!(!SHARED.is_set(context), Rule::Unmodelled, "receiving into a shared queue");
        let service = Service::Rq { strips_vlan: !KEEPS_VLAN.is_set(context), keeps_fcs: KEEPS_FCS.is_set(context) };
        self.create_work_queue(request, service, Vec::new())
    }

    fn create_work_queue(&mut self, request: &mut Request, service: Service, mut needs: Vec<Id>) -> Outcome {
        let (context, queue) = (&request.input[CONTEXT..], &request.input[wq::START..]);
        require!(!STATE.is_set(context), Rule::BadParameter, "a queue starts in its reset state");
        require!(wq::TYPE.of(queue) == wq::CYCLIC, Rule::Unmodelled, "a linked or striding queue");
        let (work, pages, record) = self.parse_wq(request, CQ.of(context))?;
        let pd = wq::PD.of(queue);
        needs.push((Kind::Cq, work.cq));
        // Linux gives no PD to queues that touch no memory.
        needs.extend((pd != 0).then_some((Kind::Pd, pd)));
        let (kind, sq, rq) = match service {
            Service::Sq { .. } => (Kind::Sq, work, WorkQueue::default()),
            _ => (Kind::Rq, WorkQueue::default(), work),
        };
        // It runs as a QP with these few attributes.
        let mut qp = Qp::new(service, &[], pages, sq, rq);
        qpc::PD.put(&mut qp.context, pd);
        qpc::RESERVED_LKEY.put(&mut qp.context, RESERVED_KEY.of(context));
        qpc::UAR.put(&mut qp.context, wq::UAR.of(queue));
        USER_INDEX.put(&mut qp.context, QUEUE_USER_INDEX.of(context));
        (qp.number, qp.doorbell_record) = (self.create(request, kind, &needs)?, record);
        self.hca.queues.qps.insert(qp.number, qp);
        Ok(())
    }

    /// The command names the state that the queue is in, and its context the next.
    pub(super) fn modify_work_queue(&mut self, request: &mut Request) -> Outcome {
        let (kind, number) = (if request.opcode == MODIFY_SQ { Kind::Sq } else { Kind::Rq }, NUMBER.of(request.input));
        self.hca.objects.require((kind, number))?;
        let (from, to) = (state_of(Field(0x40, 4).of(request.input))?, state_of(STATE.of(&request.input[CONTEXT..]))?);
        Ok(progress::with_qp(self, number, |device, qp| {
            // A queue may have failed by itself since the driver last looked.
            let as_said = qp.state == from || qp.state == QpState::Error && to != QpState::Rts;
            require!(as_said, Rule::OutOfOrder, "{kind:?} {number:#x} is in state {:?}", qp.state);
            match (from, to) {
                (_, QpState::Error) => return progress::enter_error(device, qp),
                (_, QpState::Reset) => qp.reset(),
                (QpState::Error, _) => return Err(refusal!(Rule::OutOfOrder, "a failed queue has to be reset first")),
                _ => qp.state = to,
            }
            Ok(())
        })?)
    }

    pub(super) fn send_ethernet(&mut self, qp: &Qp<PageList>, wqe: &[u8], packet: &mut Vec<u8>) -> Verdict {
        let opcode = wqe[3];
        require!(matches!(opcode, SEND | LSO), Rule::BadDescriptor, "opcode {opcode:#x} on Ethernet");
        let len = wqe.get(CONTROL + 12..INLINE_HEADERS).map(|size| usize::from(be16(size, 0)));
        let headers = len.and_then(|len| wqe.get(INLINE_HEADERS..INLINE_HEADERS + len));
        let headers = headers.ok_or_else(|| refusal!(Rule::BadDescriptor, "headers run past the WQE"))?;
        let enough = !self.needs_inline_headers() || headers.len() >= offload::ip_start(headers);
        require!(
            enough,
            Rule::BadDescriptor,
            "this card needs the Ethernet header inline, not {} bytes",
            headers.len()
        );
        let data = (INLINE_HEADERS + headers.len()).next_multiple_of(16);
        self.gather(qp.accessor(), wqe, data, MAX_SEGMENTED, packet)?;
        if opcode == LSO {
            let frames = offload::segment(headers, offload::ip_start(headers), packet, be16(wqe, CONTROL + 6).into());
            let frames = frames.ok_or_else(|| refusal!(Rule::BadDescriptor, "only TCP can be segmented"))?;
            frames.into_iter().for_each(|mut frame| self.transmit_frame(&mut frame));
            return Ok(());
        }
        packet.extend_from_slice(headers);
        packet.rotate_right(headers.len());
        require!(packet.len() >= ADDRESSES + 2, Rule::TooShort, "a frame of {} bytes", packet.len());
        if wqe[CONTROL + 4] & CHECKSUMS != 0 {
            let start = offload::ip_start(packet).min(packet.len());
            offload::fill_checksums(&mut packet[start..]);
        }
        self.transmit_frame(packet);
        Ok(())
    }

    fn transmit_frame(&mut self, frame: &mut Vec<u8>) {
        frame.resize(frame.len().max(MIN_FRAME), 0);
        if self.hca.port.fits(frame.len() + FCS) {
            self.board.card.send_ethernet(PORT, frame);
        }
    }

    pub(super) fn receive_ethernet(&mut self, frame: &[u8]) {
        let sound = frame.len() >= MIN_FRAME && self.hca.port.fits(frame.len() + FCS);
        let mut tirs = std::mem::take(&mut self.hca.steering.found);
        if sound {
            self.hca.steering.steer(frame, &mut tirs);
        }
        self.board.record.counts.dropped += u64::from(tirs.is_empty());
        for (tir, flow_tag) in tirs.drain(..) {
            // A table that spreads frames gives them all to its first queue.
            let mut id = (Kind::Tir, tir);
            while let Some(next) = self.hca.objects.needs(id).first().filter(|_| id.0 != Kind::Rq) {
                id = *next;
            }
            let verdict = progress::with_qp(self, id.1, |device, qp| device.deliver_frame(qp, frame, flow_tag));
            self.board.record.check(verdict);
        }
        self.hca.steering.found = tirs;
    }

    /// The completion has the sum of what follows the Ethernet header, and a tag that was stripped. Of the frame's own
    /// checksum only the length is modelled.
    fn deliver_frame(&mut self, qp: &mut Qp<PageList>, frame: &[u8], flow_tag: u32) -> Verdict {
        let (QpState::Rts, Service::Rq { strips_vlan, keeps_fcs }) = (qp.state, qp.service) else {
            self.board.record.counts.dropped += 1;
            return Ok(());
        };
        let start = offload::ip_start(frame);
        let stripped = if strips_vlan && start > ADDRESSES + 2 { TAG } else { 0 };
        let len = frame.len() - stripped + if keeps_fcs { FCS } else { 0 };
        let ethernet = EthernetArrival {
            flow_tag,
            // A ones' complement sum that comes to nothing is all ones, and Linux counts on that.
            checksum: ((offload::sum(&frame[start..]) + 0xfffe) % 0xffff + 1) as u16,
            stripped_vlan: (stripped > 0).then(|| be16(frame, ADDRESSES + 2)),
        };
        let arrival = Arrival { len: len as u32, ethernet: Some(ethernet), ..Arrival::default() };
        inbound::deliver(self, qp, &[(ADDRESSES, &frame[ADDRESSES + stripped..]), (0, &frame[..ADDRESSES])], &arrival)
    }
}
