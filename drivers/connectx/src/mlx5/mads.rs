//! The half of the driver that moves MADs and reads events. Its special queue pairs send ordinary datagrams
//! (hw/mlx5/gsi.c; iPXE's golan.c `golan_post_send`).
#![allow(unsafe_code, reason = "posting lends a buffer to the card")]

use control::{PortChanges, QpType};
use hw::{Dma, RegisterPage};
use mad::{Address, GlobalRoute, Packet, class, method};
use queues::mlx5::{BASIC_BLOCK, SendQueue};
use queues::{AddressVector, Destination, Family, Operation, Path, Payload, SendRequest, WqSize};

use super::agent;
use super::events::Events;
use super::hca::Hca;
use super::qp::{self, Qp};
use crate::common::driver::{AsyncEvent, Channel, MadDriver};
use crate::common::headers::GlobalHeader;
use crate::common::port_tables::PortTables;
use crate::common::qp::Transition;
use crate::common::special_qp::{Outgoing, Rings, SEND_ENTRIES, SpecialQp, SpecialQps};
use crate::{Error, Result};

/// Control, the address, and where the MAD is.
const BLOCKS_PER_MAD: u16 = 2;
const SENDS: WqSize = WqSize { entries: SEND_ENTRIES * BLOCKS_PER_MAD as u32, stride: BASIC_BLOCK };
/// `IB_SA_WELL_KNOWN_GUID`.
const SA_GUID: u128 = 2;
/// For packets that need a GRH only to name a virtual port of our subnet.
const HOP_LIMIT: u8 = 1;

pub struct Mads {
    pub hca: Hca,
    pub events: Events,
    /// Whether the fabric reaches the function only by its GID.
    pub is_grh_required: bool,
    /// Whether another queue pair can be had, to send for QP1 on another partition.
    pub can_add_senders: bool,
}

pub struct MadSends {
    queue: SendQueue<Dma>,
    qp: Qp,
}

/// Adds QP0, QP1, or a datagram pair that sends for QP1, ready to send and with every receive posted.
pub fn add_qp(hca: &mut Hca, qps: &mut SpecialQps<MadSends>, qp_type: QpType, pkey_index: u16) -> Result<()> {
    let Rings { init, memory, send_ring, record, incoming } = qps.rings(&hca.firmware, Family::Mlx5, qp_type, SENDS)?;
    // A sender that cannot be had is tried again, so its memory must not pile up. It has had no work, so the card has no
    // reason to touch that.
    let function = hca.firmware.shared_function();
    let give_up = |memory: &Dma| _ = (qp_type == QpType::Ud).then(|| function.release(memory));
    let outgoing = Outgoing::new(&function, qps.management.key, SEND_ENTRIES).inspect_err(|_| give_up(&memory))?;
    let role = u32::from(qp_type != QpType::Smi);
    let start = || {
        let (qp, [first, rest @ ..]) =
            (Qp::create(hca, &init, None, qp_type == QpType::Ud)?, qps.transitions(role, pkey_index));
        let queue = SendQueue::new(qp.number(), send_ring, record);
        qp.modify(hca, &first)?;
        hca.firmware.on_release(qp::reset(qp.number()));
        rest.iter().try_for_each(|transition| qp.modify(hca, transition)).map(|()| MadSends { queue, qp })
    };
    let sends = start().inspect_err(|_| [&memory, &outgoing.buffers].into_iter().for_each(give_up))?;
    qps.add(SpecialQp { number: sends.qp.number(), role, pkey_index, sends, outgoing, incoming });
    Ok(())
}

impl Mads {
    fn has_pkey(&mut self, tables: &mut PortTables, index: u16) -> Result<bool> {
        Ok(tables.pkeys(&mut self.hca)?.get(usize::from(index)).is_some_and(|pkey| pkey & 0x7fff != 0))
    }
}

impl MadDriver for Mads {
    type Sends = MadSends;
    const INDEXES_PER_MAD: u16 = BLOCKS_PER_MAD;

    fn channel(&mut self) -> &mut impl Channel {
        &mut self.hca
    }

    fn check_health(&mut self) -> Result<()> {
        self.hca.firmware.check_health()
    }

    fn close(&mut self) -> Result<()> {
        let mut undo = std::mem::take(&mut self.hca.firmware.undo);
        self.hca.firmware.run_last_first(&mut undo)
    }

    #[inline(always)]
    fn next_event(&mut self) -> Option<AsyncEvent> {
        self.events.pop(self.hca.firmware.name())
    }

    fn serve_firmware(&mut self) -> Result<()> {
        self.hca.firmware.serve_page_requests()
    }

    fn arm_events(&mut self) -> bool {
        self.events.arm() & self.hca.firmware.arm_page_requests()
    }

    /// No event tells of a new subnet manager.
    fn unreported_changes(&self) -> Option<PortChanges> {
        Some(PortChanges::SM)
    }

    fn set_is_sm(&mut self, port: u8, is_sm: bool) -> Result<()> {
        self.hca.set_is_sm(port, is_sm)
    }

    fn relay(&mut self, port: u8, _: &Address, _: Option<GlobalHeader>, request: &Packet) -> Result<Packet> {
        agent::relay(&mut self.hca.firmware, port, request)
    }

    /// A queue pair sends on one partition, so each gets its own when it is first needed. Where firmware cannot do
    /// that, QP1 sends on the first, as in Linux (`get_tx_qp`).
    fn gsi_sender(
        &mut self,
        qps: &mut SpecialQps<MadSends>,
        tables: &mut PortTables,
        pkey_index: u16,
    ) -> Result<Option<usize>> {
        let find = |qps: &SpecialQps<_>, index| qps.all.iter().position(|qp| qp.role == 1 && qp.pkey_index == index);
        if let Some(qp) = find(qps, pkey_index) {
            return Ok(Some(qp));
        }
        if self.can_add_senders && self.has_pkey(tables, pkey_index)? {
            let made_before = self.hca.firmware.undo.len();
            match add_qp(&mut self.hca, qps, QpType::Ud, pkey_index) {
                Err(error @ (Error::Command { .. } | Error::Pci(_))) => {
                    // The MAD must not go to another partition. Its retry will try for the queue pair again.
                    tracing::warn!("port {}: a MAD is dropped for want of a queue on its partition: {error}", qps.port);
                    let mut half_made = self.hca.firmware.undo.split_off(made_before);
                    let undone = self.hca.firmware.run_last_first(&mut half_made);
                    return undone.map(|()| None).map_err(|error| self.hca.firmware.fail(error.to_string()));
                }
                other => other?,
            }
        }
        Ok(find(qps, pkey_index).or(find(qps, 0)))
    }

    fn post(
        &mut self,
        qp: &mut SpecialQp<MadSends>,
        tables: &mut PortTables,
        to: &Address,
        packet: &Packet,
    ) -> Result<bool> {
        let is_general = qp.role == 1;
        if is_general && to.pkey_index != 0 && !self.has_pkey(tables, to.pkey_index)? {
            return Ok(false);
        }
        let mut global = to.global.filter(|_| is_general);
        if self.is_grh_required && global.is_none() && packet.class() == class::SUBNET_ADMIN && !packet.is_response() {
            // Linux's drivers/infiniband/core/sa_query.c `update_sm_ah`.
            let prefix = tables.gids(&mut self.hca)?.first().map_or(0, |gid| gid >> 64 << 64);
            global = Some(GlobalRoute { gid: prefix | SA_GUID, hop_limit: HOP_LIMIT, ..GlobalRoute::default() });
        }
        if let Some(route) = global
            && usize::from(route.gid_index) >= tables.gids(&mut self.hca)?.len()
        {
            return Ok(false);
        }
        let path = Path { port: tables.port(), dlid: to.lid, sl: to.sl, path_bits: to.path_bits, global };
        let request = SendRequest {
            operation: Operation::Send { immediate: None },
            payload: Payload::Gather(&[qp.outgoing.stage(packet)]),
            destination: Some(Destination {
                vector: &AddressVector::new(Family::Mlx5, 0, &path),
                qp: to.qp & 0xff_ffff,
                qkey: to.qkey,
            }),
            frame_header: None,
            signalled: true,
        };
        // SAFETY: `stage` found room, and the buffer is this request's until it completes.
        unsafe { qp.sends.queue.post(&request) };
        Ok(true)
    }

    fn ring_doorbell(sends: &mut MadSends, uar: &RegisterPage) {
        sends.queue.ring_doorbell(uar);
    }

    fn modify_qp(&mut self, sends: &MadSends, transition: &Transition) -> Result<()> {
        sends.qp.modify(&mut self.hca, transition)
    }

    /// Firmware sends its own traps (hw/mlx5/mad.c `mlx5_ib_process_mad`).
    fn is_echo(from: &Address, packet: &Packet) -> bool {
        packet.method() == method::TRAP && from.lid == 0
    }
}
