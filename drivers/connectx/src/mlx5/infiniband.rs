//! A port of type `ib`: its special queue pairs, which send ordinary datagrams (hw/mlx5/gsi.c, hw/mlx5/wr.c
//! `set_datagram_seg`; iPXE's golan.c `golan_post_send`).

use mad::{Address, GlobalRoute, Packet, class};

use super::Mlx5;
use super::agent::PortIdentity;
use super::command::Command;
use super::layouts::{AddressVector, Control, NewKey, QpContext};
use super::opcodes::{ALLOC_PD, DEALLOC_PD, SQERR2RTS_QP};
use super::queue_pair::{self, Created, DATAGRAM, HOP_LIMIT, Plan, QP0, QP1};
use super::queues::CompletionQueue;
use super::send_queue::SendQueue;
use super::verbs::create_key;
use crate::common::segments::{Entry, OPCODE_SEND};
use crate::common::special_qp::{
    Incoming, Outgoing, RECEIVE_ENTRIES, RECEIVE_STRIDE, SEND_ENTRIES, SpecialQp, qkey_of,
};
use crate::common::{Completions, Port, RECEIVE_COMPLETIONS};
use crate::{Error, Result};

/// Control, the address, and where the MAD is.
pub const BLOCKS_PER_MAD: u16 = 2;
/// `IB_SA_WELL_KNOWN_GUID`.
const SA_GUID: u128 = 2;

/// What the special queue pairs of all ports share.
#[derive(Default)]
pub struct Management {
    domain: u32,
    /// For local reads and writes at any device address.
    key: u32,
    /// Whether another queue pair can be had, to send for QP1 on another partition.
    can_add_senders: bool,
}

pub struct MadSends {
    pub queue: SendQueue,
    context: QpContext,
}

impl MadSends {
    pub fn resumption(&self) -> Command {
        Command::with(SQERR2RTS_QP, &self.context)
    }
}

impl Mlx5 {
    /// The key is as hw/mlx5/mr.c `mlx5_ib_get_dma_mr` makes it.
    pub fn prepare_management(&mut self) -> Result<()> {
        let domain = self.firmware.create(&Command::new(ALLOC_PD), DEALLOC_PD)?;
        let key =
            create_key(&mut self.firmware, NewKey::default().with_covers_everything(true).with_domain(domain), &[])?;
        self.management = Management { domain, key, can_add_senders: self.setup.capabilities.set_deth_sqpn() };
        Ok(())
    }

    /// No command opens the port: firmware has trained its link and answers for it from the start.
    pub fn open_infiniband(&mut self, number: u8, identity: &PortIdentity) -> Result<Port<Self>> {
        let sends = CompletionQueue::create(&mut self.firmware, &self.setup, &self.events, 2 * SEND_ENTRIES)?;
        let receives = CompletionQueue::create(&mut self.firmware, &self.setup, &self.events, RECEIVE_COMPLETIONS)?;
        let mut port = Port::new(number, identity.guid, self.setup.pkey_count(), sends, receives);
        if identity.without_qp0.is_none() {
            self.add_qp(&mut port, QP0, 0)?;
        }
        self.add_qp(&mut port, QP1, 0)?;
        Ok(port)
    }

    fn add_qp(&mut self, port: &mut Port<Self>, service_type: u8, pkey_index: u16) -> Result<()> {
        let (role, only_sends) = (u32::from(service_type != QP0), service_type == DATAGRAM);
        let Management { domain, key, .. } = self.management;
        let plan = Plan {
            service_type,
            domain,
            port: port.number,
            pkey_index,
            qkey: qkey_of(role),
            speaks_for_qp1: only_sends,
            send_blocks: SEND_ENTRIES * u32::from(BLOCKS_PER_MAD),
            receive_entries: if only_sends { 0 } else { RECEIVE_ENTRIES },
            receive_stride: RECEIVE_STRIDE,
            cqs: [port.sends.number(), port.receives.number()],
        };
        let Created { context, sends: queue, receive_ring, record } =
            queue_pair::create(&mut self.firmware, &self.setup, &plan)?;
        let outgoing = Outgoing::new(&mut self.firmware, key, SEND_ENTRIES)?;
        let incoming =
            (!only_sends).then(|| Incoming::new(&mut self.firmware, key, &receive_ring, record)).transpose()?;
        incoming.iter().for_each(Incoming::offer);
        let (number, sends) = (context.number(), MadSends { queue, context });
        port.qps.push(SpecialQp { number, role, pkey_index, sends, outgoing, incoming });
        Ok(())
    }

    /// A queue pair sends on one partition, so each gets its own when it is first needed. Where firmware cannot do
    /// that, QP1 sends on the first, as in Linux (`get_tx_qp`).
    pub fn sender_for(&mut self, port: &mut Port<Self>, pkey_index: u16) -> Result<usize> {
        let find = |port: &Port<Self>, index| port.qps.iter().position(|qp| qp.role == 1 && qp.pkey_index == index);
        if let Some(qp) = find(port, pkey_index) {
            return Ok(qp);
        }
        if self.management.can_add_senders && self.has_pkey(port, pkey_index)? {
            match self.add_qp(port, DATAGRAM, pkey_index) {
                Err(error @ (Error::Command { .. } | Error::Pci(_))) => {
                    tracing::warn!(
                        "port {}: QP1 sends on its first partition for want of a queue: {error}",
                        port.number
                    );
                    self.management.can_add_senders = false;
                }
                other => other?,
            }
        }
        Ok(find(port, pkey_index).or(find(port, 0)).unwrap_or_default())
    }

    fn has_pkey(&mut self, port: &mut Port<Self>, index: u16) -> Result<bool> {
        Ok(port.tables.pkeys(self)?.get(usize::from(index)).is_some_and(|pkey| pkey & 0x7fff != 0))
    }

    /// hw/mlx5/ah.c `create_ib_ah`.
    pub fn post_mad(&mut self, port: &mut Port<Self>, qp: usize, to: &Address, packet: &Packet) -> Result<bool> {
        let is_general = port.qps[qp].role == 1;
        if is_general && to.pkey_index != 0 && !self.has_pkey(port, to.pkey_index)? {
            return Ok(false);
        }
        let mut vector = AddressVector::default()
            .with_is_whole(true)
            .with_qp(to.qp)
            .with_qkey(to.qkey)
            .with_lid(to.lid)
            .with_service_level(to.sl)
            .with_path_bits(to.path_bits);
        let mut global = to.global;
        if self.needs_global_header
            && global.is_none()
            && packet.class() == class::SUBNET_ADMIN
            && !packet.is_response()
        {
            // Linux's drivers/infiniband/core/sa_query.c `update_sm_ah`.
            let prefix = port.tables.gids(self)?.first().map_or(0, |gid| gid >> 64 << 64);
            global = Some(GlobalRoute { gid: prefix | SA_GUID, hop_limit: HOP_LIMIT, ..GlobalRoute::default() });
        }
        if let Some(route) = global.filter(|_| is_general) {
            if usize::from(route.gid_index) >= port.tables.gids(self)?.len() {
                return Ok(false);
            }
            vector = vector
                .with_has_global_header(true)
                .with_gid(route.gid)
                .with_gid_index(route.gid_index)
                .with_hop_limit(route.hop_limit)
                .with_traffic_class(route.traffic_class)
                .with_flow_label(route.flow_label);
        }
        let qp = &mut port.qps[qp];
        let mut entry = Entry::new(&Control::default().with_completion(true));
        entry.add(&vector);
        entry.add(&qp.outgoing.stage(packet));
        qp.sends.queue.write(OPCODE_SEND, &mut entry);
        Ok(true)
    }
}
