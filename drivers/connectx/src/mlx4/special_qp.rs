//! QP0 or QP1 of one port. Software builds the headers of their packets (Linux hw/mlx4/qp.c `build_mlx_header`).
#![allow(unsafe_code, reason = "posting lends a buffer to the card")]

use control::QpType;
use hw::Dma;
use mad::{Address, Packet, lid};
use queues::mlx4::{MlxRequest, SendQueue, headroom};
use queues::{Family, WqSize};

use super::firmware::Firmware;
use super::hca::Hca;
use super::qp::{self, Qp};
use crate::Result;
use crate::common::headers::{self, GLOBAL_HEADERS, GlobalHeader, LOCAL_HEADERS, LocalRoute, Transport};
use crate::common::port_tables::PortTables;
use crate::common::special_qp::{Outgoing, Rings, SEND_ENTRIES, SpecialQp, SpecialQps, qkey_of};

/// Room for the longest request: control, headers with a GRH in two pieces, the MAD's address, and the ICRC.
const SENDS: WqSize = WqSize { entries: SEND_ENTRIES, stride: 128 };
const VL15: u8 = 15;
/// A Q_Key with this bit stands for the sending queue pair's own.
const OWN_QKEY: u32 = 1 << 31;

pub struct MlxSends {
    pub queue: SendQueue<Dma>,
    pub qp: Qp,
}

/// Adds QP0 or QP1, as `role` says, ready to send and with every receive posted.
pub fn add(hca: &mut Hca, qps: &mut SpecialQps<MlxSends>, first_special_qp: u32, role: u32) -> Result<()> {
    let qp_type = if role == 0 { QpType::Smi } else { QpType::Gsi };
    let Rings { init, send_ring, incoming, .. } = qps.rings(&hca.firmware, Family::Mlx4, qp_type, SENDS)?;
    // `get_sqp_num`.
    let number = first_special_qp + 2 * role + u32::from(qps.port - 1);
    let mtt_offset = hca.translate(&init.pages)?.offset;
    let sends = MlxSends {
        queue: SendQueue::new(number, send_ring, SENDS.stride),
        qp: Qp::new(hca, number, &init, mtt_offset),
    };
    let outgoing = Outgoing::new(&hca.firmware, qps.management.key, SEND_ENTRIES - headroom(SENDS.stride))?;
    let [first, rest @ ..] = qps.transitions(role, 0);
    sends.qp.modify(&mut hca.firmware, &first)?;
    hca.firmware.on_unload(qp::reset(number));
    rest.iter().try_for_each(|transition| sends.qp.modify(&mut hca.firmware, transition))?;
    qps.add(SpecialQp { number, role, pkey_index: 0, sends, outgoing, incoming });
    Ok(())
}

/// Returns `false` if no VL, P_Key or GID fits the address.
pub fn post(
    firmware: &mut Firmware,
    qp: &mut SpecialQp<MlxSends>,
    tables: &mut PortTables,
    to: &Address,
    packet: &Packet,
) -> Result<bool> {
    let (vl, pkey_index) = match qp.role {
        0 => (VL15, 0),
        _ => match tables.vl(firmware, to.sl & 0xf)? {
            VL15 => return Ok(false),
            vl => (vl, usize::from(to.pkey_index)),
        },
    };
    let Some(&pkey) = tables.pkeys(firmware)?.get(pkey_index) else { return Ok(false) };
    let mut global = None;
    if let Some(route) = to.global.filter(|_| qp.role == 1) {
        let Some(&own) = tables.gids(firmware)?.get(usize::from(route.gid_index)) else { return Ok(false) };
        global = Some(GlobalHeader::new(&route, own, route.gid));
    }
    // The card adds the port's LID to the path bits.
    let keeps_source_lid = to.lid == lid::PERMISSIVE;
    let source = if keeps_source_lid { lid::PERMISSIVE } else { u16::from(to.path_bits & 0x7f) };
    let local =
        LocalRoute::default().with_vl(vl).with_service_level(to.sl).with_destination(to.lid).with_source(source);
    let transport = Transport::default()
        .with_pkey(pkey)
        .with_destination_qp(to.qp)
        .with_sequence_number(qp.sends.queue.posted())
        .with_qkey(if to.qkey & OWN_QKEY == 0 { to.qkey } else { qkey_of(qp.role) })
        .with_source_qp(qp.role);
    let payload = qp.outgoing.stage(packet);
    let request = MlxRequest { headers: &[], payload, dlid: to.lid, sl: to.sl, is_vl15: vl == VL15, keeps_source_lid };
    let queue = &mut qp.sends.queue;
    // SAFETY: `stage` found room, and the buffer is this request's until it completes. The stride fits any headers.
    unsafe {
        match global {
            None => queue
                .post_mlx(&MlxRequest { headers: &headers::join::<LOCAL_HEADERS>(local, &[], transport), ..request }),
            Some(global) => queue.post_mlx(&MlxRequest {
                headers: &headers::join::<GLOBAL_HEADERS>(local, &global.0, transport),
                ..request
            }),
        }
    }
    Ok(true)
}
