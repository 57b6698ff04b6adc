//! A port of type `ib`: opening it, and addressing its MADs.

use mad::attr::{GuidInfo, PortInfo, capability};
use mad::{Address, lid};

use super::Mlx4;
use super::firmware::{Command, Firmware};
use super::hca::Hca;
use super::layouts::{InfinibandPort, PortCapabilities};
use super::opcodes::{CLOSE_PORT, INIT_PORT, SET_PORT, STATUS_BAD_SIZE, STATUS_EXCEEDS_LIMIT};
use super::qp_context::MTU_4096;
use super::queues::CompletionQueue;
use super::special_qp::{self, MANAGEMENT_LANE, Placement};
use crate::common::special_qp::{SEND_ENTRIES, qkey_of};
use crate::common::{Completions, Port, RECEIVE_COMPLETIONS};
use crate::headers::{GlobalHeader, Headers, LocalRoute, Transport};
use crate::port_tables::Agent;
use crate::{Error, Result};

/// A Q_Key with this bit stands for the sending queue pair's own.
const OWN_QKEY: u32 = 1 << 31;

/// Gives the port the largest MTU, and as many lanes as the card has buffers for (Linux mlx4/port.c `mlx4_SET_PORT`).
fn configure(firmware: &mut Firmware, port: u8) -> Result<()> {
    let mask = firmware.get::<PortInfo>(port, port.into())?.capability_mask() & !capability::IS_SM;
    let settings = InfinibandPort::default()
        .with_change_mtu(true)
        .with_mtu(MTU_4096)
        .with_change_lanes(true)
        .with_capability_mask(mask);
    let mut lanes = 8;
    loop {
        match firmware.send(Command::new(SET_PORT).on(port), &settings.with_lanes(lanes)) {
            Err(Error::Command { status: STATUS_EXCEEDS_LIMIT | STATUS_BAD_SIZE, .. }) if lanes > 1 => lanes /= 2,
            result => return result,
        }
    }
}

/// The link comes up last, when both queue pairs can take what arrives.
pub(super) fn open(
    hca: &mut Hca,
    port: u8,
    limits: &PortCapabilities,
    first_special_qp: u32,
    key: u32,
) -> Result<Port<Mlx4>> {
    configure(&mut hca.firmware, port)?;
    let guid = hca.firmware.get::<GuidInfo>(port, 0)?.get(0);
    let sends = CompletionQueue::create(hca, 2 * SEND_ENTRIES)?;
    let receives = CompletionQueue::create(hca, RECEIVE_COMPLETIONS)?;
    let placement = Placement { first_special_qp, port, key, send_cq: sends.number(), receive_cq: receives.number() };
    let mut opened = Port::new(port, guid, 1 << limits.log_pkeys(), sends, receives);
    opened.qps = vec![special_qp::create(hca, 0, &placement)?, special_qp::create(hca, 1, &placement)?];
    hca.firmware.run(Command::new(INIT_PORT).on(port))?;
    hca.firmware.on_unload(Command::new(CLOSE_PORT).on(port));
    Ok(opened)
}

/// The whole mask is written each time (Linux hw/mlx4/main.c `mlx4_ib_modify_port`).
pub fn set_is_sm(firmware: &mut Firmware, port: u8, is_sm: bool) -> Result<()> {
    let others = firmware.get::<PortInfo>(port, port.into())?.capability_mask() & !capability::IS_SM;
    let mask = if is_sm { others | capability::IS_SM } else { others };
    firmware.send(Command::new(SET_PORT).on(port), &InfinibandPort::default().with_capability_mask(mask))
}

/// Linux hw/mlx4/qp.c `build_mlx_header`.
pub(super) fn headers(
    port: &mut Port<Mlx4>,
    firmware: &mut Firmware,
    role: usize,
    to: &Address,
) -> Result<Option<Headers>> {
    let (lane, pkey_index) = match role {
        0 => (MANAGEMENT_LANE, 0),
        _ => match port.tables.lane(firmware, to.sl & 0xf)? {
            MANAGEMENT_LANE => return Ok(None),
            lane => (lane, usize::from(to.pkey_index)),
        },
    };
    let Some(&pkey) = port.tables.pkeys(firmware)?.get(pkey_index) else { return Ok(None) };
    let mut global = None;
    if let Some(route) = to.global.filter(|_| role == 1) {
        let Some(&own) = port.tables.gids(firmware)?.get(usize::from(route.gid_index)) else {
            return Ok(None);
        };
        global = Some(GlobalHeader::new(&route, own, route.gid));
    }
    // The card adds the port's LID to the path bits.
    let source = if to.lid == lid::PERMISSIVE { lid::PERMISSIVE } else { u16::from(to.path_bits & 0x7f) };
    let local =
        LocalRoute::default().with_lane(lane).with_service_level(to.sl).with_destination(to.lid).with_source(source);
    let transport = Transport::default()
        .with_pkey(pkey)
        .with_destination_qp(to.qp)
        .with_sequence_number(port.qps[role].sends.sequence_number())
        .with_qkey(if to.qkey & OWN_QKEY == 0 { to.qkey } else { qkey_of(role as u32) })
        .with_source_qp(role as u32);
    Ok(Some(Headers::new(local, global, transport)))
}
