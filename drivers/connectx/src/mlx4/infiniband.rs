//! A port of type `ib`: opening it, and marking it as a subnet manager's.

use mad::attr::{GuidInfo, PortInfo, capability};

use super::firmware::{Command, Firmware};
use super::hca::Hca;
use super::layouts::InfinibandPort;
use super::opcodes::{CLOSE_PORT, INIT_PORT, SET_PORT, STATUS_BAD_SIZE};
use super::special_qp::{self, MlxSends};
use super::verbs::Held;
use crate::common::driver::VerbsDriver;
use crate::common::port_tables::Agent;
use crate::common::qp::MTU_4096;
use crate::common::special_qp::{Management, SpecialQps};
use crate::error::STATUS_EXCEEDS_LIMIT;
use crate::{Error, Result};

/// Gives the port the largest MTU, and as many VLs as the card has buffers for (Linux mlx4/port.c `mlx4_SET_PORT`).
fn configure(firmware: &mut Firmware, port: u8) -> Result<()> {
    let mask = firmware.get::<PortInfo>(port, port.into())?.capability_mask() & !capability::IS_SM;
    let settings = InfinibandPort::default()
        .with_change_mtu(true)
        .with_mtu(MTU_4096)
        .with_change_vls(true)
        .with_capability_mask(mask);
    let mut vls = 8;
    loop {
        match firmware.send(Command::new(SET_PORT).on(port), &settings.with_vls(vls)) {
            Err(Error::Command { status: STATUS_EXCEEDS_LIMIT | STATUS_BAD_SIZE, .. }) if vls > 1 => vls /= 2,
            result => return result,
        }
    }
}

/// Also returns the port's GUID. The link comes up last, when both queue pairs can take what arrives.
pub fn open(
    hca: &mut Hca,
    port: u8,
    first_special_qp: u32,
    management: &Management,
) -> Result<(u64, SpecialQps<MlxSends>)> {
    configure(&mut hca.firmware, port)?;
    let guid = hca.firmware.get::<GuidInfo>(port, 0)?.get(0);
    let mut qps = SpecialQps::new(&hca.firmware.shared_function(), (port, management), hca.cqe_format(), |init| {
        let mut held = Held::default();
        let created = hca.create_cq(&mut held, init);
        held.undo.into_iter().for_each(|undo| hca.firmware.on_unload(undo));
        created
    })?;
    (0..2).try_for_each(|role| special_qp::add(hca, &mut qps, first_special_qp, role))?;
    hca.firmware.run(Command::new(INIT_PORT).on(port))?;
    hca.firmware.on_unload(Command::new(CLOSE_PORT).on(port));
    Ok((guid, qps))
}

/// The whole mask is written each time (Linux hw/mlx4/main.c `mlx4_ib_modify_port`).
pub fn set_is_sm(firmware: &mut Firmware, port: u8, is_sm: bool) -> Result<()> {
    let others = firmware.get::<PortInfo>(port, port.into())?.capability_mask() & !capability::IS_SM;
    let mask = if is_sm { others | capability::IS_SM } else { others };
    firmware.send(Command::new(SET_PORT).on(port), &InfinibandPort::default().with_capability_mask(mask))
}
