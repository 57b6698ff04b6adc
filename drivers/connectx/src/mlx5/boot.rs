//! From a function that has been reset to one that can hold queues.
//!
//! The order is that of core/main.c `mlx5_function_enable` and `mlx5_function_open`, and of rdma-core's
//! providers/mlx5/mlx5_vfio.c `mlx5_vfio_setup_function`.

use mad::Layout;

use super::command::{Command, HEADER_SIZE};
use super::firmware::{Firmware, write_register};
use super::hca::{Hca, PORT_TYPE_ETHERNET};
use super::layouts::{AdapterInfo, AtomicCapabilities, Capabilities, HostEndianness, Interfaces, MoreCapabilities};
use super::opcodes::{
    DISABLE_HCA, ENABLE_HCA, INIT_HCA, QUERY_ADAPTER, QUERY_HCA_CAP, QUERY_ISSI, SET_HCA_CAP, SET_ISSI, TEARDOWN_HCA,
    register,
};
use super::pages::{FOR_BOOT, FOR_INIT};
use crate::common::EVENT_ENTRIES;
use crate::{Error, Result};

/// Groups of capabilities (device.h `mlx5_cap_type`).
const GENERAL: u8 = 0;
const ATOMIC: u8 = 3;
const GENERAL_2: u8 = 0x20;
const CURRENT_VALUES: u8 = 1;
const CAPABILITY_AREA: usize = 4096;
const HOST_ORDER: u8 = 1;
/// device.h `mlx5_to_sw_pkey_sz`, driver.h `mlx5_get_gid_table_len`.
const LARGEST_PKEY_CODE: u16 = 5;
const LARGEST_GID_CODE: u16 = 4;

/// Also returns the board's id.
pub fn boot(mut owned: Firmware, is_virtual: bool) -> Result<(Hca, String)> {
    let firmware = &mut owned;
    firmware.run(&Command::new(ENABLE_HCA))?;
    firmware.on_release(Command::new(DISABLE_HCA));
    if !firmware.query::<Interfaces>(&Command::new(QUERY_ISSI))?.has_version_1() {
        return Err(Error::Unsupported("firmware lacks version 1 of its interface (ISSI); update it".into()));
    }
    firmware.run(&Command::new(SET_ISSI).on(1u8))?;
    firmware.give_startup_pages(FOR_BOOT)?;
    if !is_virtual {
        let order = HostEndianness::default().with_is_big(cfg!(target_endian = "big"));
        firmware.run(&write_register(register::HOST_ENDIANNESS, &order))?;
    }
    choose_capabilities(firmware)?;
    firmware.give_startup_pages(FOR_INIT)?;
    // With no owner's id, as in rdma-core.
    firmware.run(&Command::new(INIT_HCA).followed_by([0; 16]))?;
    firmware.on_release(Command::new(TEARDOWN_HCA));

    let capabilities = check(current(firmware, GENERAL)?)?;
    let has_atomics = capabilities.atomic() && are_usable(&current(firmware, ATOMIC)?);
    let board_id = firmware.query::<AdapterInfo>(&Command::new(QUERY_ADAPTER))?.board_id();
    let board_id = board_id.iter().take_while(|byte| byte.is_ascii_graphic()).map(|&byte| char::from(byte)).collect();
    Ok((Hca { firmware: owned, capabilities, has_atomics, eq: 0, mac: 0 }, board_id))
}

/// Firmware x.40 to x.42 counts one plane on an ordinary port (hw/mlx5/main.c `mlx5_ib_get_plane_num`).
pub fn can_have_planes(firmware: &mut Firmware, capabilities: &Capabilities) -> Result<bool> {
    Ok(capabilities.hca_cap_2() && current::<MoreCapabilities>(firmware, GENERAL_2)?.multiplane())
}

fn current<L: Layout>(firmware: &mut Firmware, group: u8) -> Result<L> {
    let query = Command::new(QUERY_HCA_CAP).op_mod(group << 1 | CURRENT_VALUES);
    Ok(L::from_bytes(&firmware.exchange(&query, HEADER_SIZE + CAPABILITY_AREA)?[HEADER_SIZE..]))
}

fn set(firmware: &mut Firmware, group: u8, values: &impl Layout) -> Result<()> {
    let area = values.as_bytes().iter().copied().chain(std::iter::repeat(0)).take(CAPABILITY_AREA);
    firmware.run(&Command::new(SET_HCA_CAP).op_mod(group << 1).followed_by(area))
}

/// `handle_hca_cap` and `handle_hca_cap_atomic`: 128 P_Keys, no checksums on commands, doorbell pages of 4 KiB, and
/// the results of atomics in the host's byte order.
fn choose_capabilities(firmware: &mut Firmware) -> Result<()> {
    let general: Capabilities = current(firmware, GENERAL)?;
    set(firmware, GENERAL, &general.with_pkey_table_size(0).with_cmdif_checksum(0).with_log_uar_page_sz(0))?;
    if general.atomic() && current::<AtomicCapabilities>(firmware, ATOMIC)?.can_use_host_order() {
        set(firmware, ATOMIC, &AtomicCapabilities::default().with_result_order(HOST_ORDER))?;
    }
    Ok(())
}

/// hw/mlx5/main.c `get_atomic_caps`.
fn are_usable(atomics: &AtomicCapabilities) -> bool {
    atomics.has_compare_swap()
        && atomics.has_fetch_add()
        && atomics.has_8_bytes()
        && atomics.result_order() == HOST_ORDER
}

fn check(capabilities: Capabilities) -> Result<Capabilities> {
    let problem = if !(1..=2).contains(&capabilities.num_ports()) {
        format!("{} ports", capabilities.num_ports())
    } else if capabilities.port_type() > PORT_TYPE_ETHERNET {
        format!("port type {}", capabilities.port_type())
    } else if capabilities.pkey_table_size() > LARGEST_PKEY_CODE || capabilities.gid_table_size() > LARGEST_GID_CODE {
        "a table of P_Keys or GIDs of unknown size".into()
    } else if u32::from(capabilities.log_max_eq_sz()) < EVENT_ENTRIES.ilog2() {
        format!("event queues of fewer than {EVENT_ENTRIES} entries")
    } else {
        return Ok(capabilities);
    };
    Err(unusable(&problem))
}

fn unusable(problem: &str) -> Error {
    Error::Unsupported(format!("firmware reports {problem}, which the driver cannot use"))
}
