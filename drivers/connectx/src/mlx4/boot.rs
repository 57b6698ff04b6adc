//! From a card that has just been reset to one that can make queues. No port opens here.
//!
//! The order is that of Linux mlx4/main.c: `mlx4_init_fw`, `mlx4_dev_cap`, `mlx4_init_hca`, `mlx4_setup_hca`.

use std::sync::Arc;
use std::time::Duration;

use hw::config;
use hw::{PAGE_SIZE, Registers};
use mad::class;
use sysfs::{PortMode, PortType};

use super::firmware::{Command, ErrorBuffer, Firmware};
use super::hca::Hca;
use super::icm::{self, Icm};
use super::layouts::{
    AdapterInfo, Capabilities, FirmwareInfo, FunctionLimits, MadDemux, PortCapabilities, StaticConfig,
};
use super::opcodes::*;
use crate::common::port_types;
use crate::error::unless_refused;
use crate::{Error, PortFacts, Result};

/// Revision 2, of firmware before 2.3, has other port commands.
const INTERFACE_REVISION: u16 = 3;
const MAX_PORTS: u8 = 2;
pub const UAR_BAR: u8 = 2;
/// These pages hold the event queues' doorbells, four each.
const EQ_UARS: u64 = 128;
const EQS_PER_UAR: u64 = 4;
/// How long and how often to sense (iPXE hermon.c `hermon_set_port_type`).
const SENSE_ATTEMPTS: u32 = 10;
const SENSE_INTERVAL: Duration = Duration::from_millis(50);
/// Cards before ConnectX-3 sense without saying so (Linux `MLX4_PCI_DEV_FORCE_SENSE_PORT`).
const FIRST_OLD_DEVICE_ID: u16 = 0x6000;
const LOG_CACHE_LINE: u8 = if cfg!(target_arch = "powerpc64") { 7 } else { 6 };
const TOPSPIN_SIGNATURE: u16 = 0x5ad;
const DEMUX_QUERY_RESTRICTIONS: u8 = 2;

/// What booting found out.
pub struct Booted {
    pub hca: Hca,
    pub firmware_version: [u16; 3],
    pub board_id: String,
    /// How many commands firmware takes at once.
    pub max_commands: usize,
    pub ports: Vec<(PortFacts, PortCapabilities)>,
}

pub fn boot(mut firmware: Firmware, requested: &[PortType]) -> Result<Booted> {
    let uars: Arc<dyn Registers> = firmware.device().map_bar(UAR_BAR)?.into();
    let info = start_firmware(&mut firmware, &uars)?;
    let capabilities = query_capabilities(&mut firmware, &*uars)?;
    let ports = choose_port_types(&mut firmware, &capabilities, requested)?;
    let mut icm = Icm::plan(&capabilities)?;
    icm.map(&mut firmware)?;
    init_hca(&mut firmware, &capabilities, &icm)?;
    let (first_eq, first_uar) = first_free_eq_and_uar(&mut firmware, &capabilities)?;
    let board_id = board_id(&firmware.query(Command::new(QUERY_ADAPTER))?);
    if capabilities.mad_demux() {
        configure_mad_demux(&mut firmware)?;
    }
    let firmware_version = [info.major(), info.minor(), info.subminor()];
    let max_commands = 1 << info.log_max_commands().min(16);
    let free_uars = first_uar..uar_count(&capabilities);
    let hca = Hca::new(firmware, capabilities, icm, uars, free_uars, first_eq);
    Ok(Booted { hca, firmware_version, board_id, max_commands, ports })
}

fn start_firmware(firmware: &mut Firmware, uars: &Arc<dyn Registers>) -> Result<FirmwareInfo> {
    let info: FirmwareInfo = firmware.query(Command::new(QUERY_FW))?;
    if info.interface_revision() != INTERFACE_REVISION {
        return Err(Error::Unsupported(format!(
            "the firmware's command interface has revision {}, and the driver needs {INTERFACE_REVISION}; update the \
             card's firmware",
            info.interface_revision()
        )));
    }
    let registers = if info.error_bar() == 0 { firmware.registers().clone() } else { uars.clone() };
    let end = info.error_offset().saturating_add(4 * u64::from(info.error_words().max(1)));
    if info.error_bar() > 1 || end > registers.size() as u64 {
        return Err(Error::Unsupported("firmware puts its error buffer outside the card's registers".into()));
    }
    let (offset, words) = (info.error_offset() as usize, info.error_words() as usize);

    icm::map_area(firmware, MAP_FA, info.pages().into())?;
    firmware.on_unload(Command::new(UNMAP_FA));
    firmware.run(Command::new(RUN_FW))?;
    firmware.error_buffer = Some(ErrorBuffer { registers, offset, words });
    // Asks for pages of 4 KiB. Linux, too, carries on if this is refused.
    unless_refused(firmware.send(Command::new(MOD_STAT_CFG), &StaticConfig::default().with_set_page_size(1)))?;
    Ok(info)
}

fn uar_count(capabilities: &Capabilities) -> u64 {
    (1 << 20) / PAGE_SIZE as u64 * (1 << capabilities.log_uar_megabytes().min(32))
}

fn query_capabilities(firmware: &mut Firmware, uars: &dyn Registers) -> Result<Capabilities> {
    let capabilities: Capabilities = firmware.query(Command::new(QUERY_DEV_CAP))?;
    let problem = if !(1..=MAX_PORTS).contains(&capabilities.ports()) {
        format!("{} ports", capabilities.ports())
    } else if u32::from(capabilities.log_min_page_size()) > PAGE_SIZE.ilog2() {
        format!("a smallest page of 2^{} bytes", capabilities.log_min_page_size())
    } else if uar_count(&capabilities) > (uars.size() / PAGE_SIZE) as u64 {
        format!("{} doorbell pages, more than its BAR holds", uar_count(&capabilities))
    } else {
        return Ok(capabilities);
    };
    Err(Error::Unsupported(format!("firmware reports {problem}, which the driver cannot use")))
}

fn choose_port_types(
    firmware: &mut Firmware,
    capabilities: &Capabilities,
    requested: &[PortType],
) -> Result<Vec<(PortFacts, PortCapabilities)>> {
    let query = |port| firmware.query::<PortCapabilities>(Command::new(QUERY_PORT).on(port));
    let ports = (1..=capabilities.ports()).map(query).collect::<Result<Vec<_>>>()?;
    let types_of = |port: &PortCapabilities| {
        [(port.infiniband(), PortType::Ib), (port.ethernet(), PortType::Eth)]
            .into_iter()
            .filter_map(|(supported, port_type)| supported.then_some(port_type))
            .collect::<Vec<_>>()
    };
    let supported: Vec<_> = ports.iter().map(types_of).collect();
    let combinations = port_types::combinations(&supported, capabilities.mixed_port_types(), requested)?;

    let suggestion = |port: &PortCapabilities| {
        if port.suggests_ethernet() { PortType::Eth } else { PortType::Ib }
    };
    let mut preferred: Vec<_> = ports.iter().map(suggestion).collect();
    let is_old = firmware.device().config16(config::DEVICE_ID)? >= FIRST_OLD_DEVICE_ID;
    if capabilities.mixed_port_types() && (capabilities.sensing() || is_old) {
        let is_open = |&index: &usize| combinations.iter().any(|types| types[index] != combinations[0][index]);
        sense(firmware, (0..ports.len()).filter(is_open).collect(), &mut preferred)?;
    }

    let chosen = port_types::closest(combinations, &preferred);
    let facts = (1..).zip(supported).zip(chosen).map(|((number, supported), current)| {
        let chosen = requested.get(usize::from(number) - 1).copied().unwrap_or(PortType::Auto);
        PortFacts { number, supported, mode: PortMode { chosen, current }, without_qp0: None }
    });
    Ok(facts.zip(ports).collect())
}

/// Replaces the type of each port in `undecided` by what is on its cable, if anything (Linux mlx4/sense.c).
fn sense(firmware: &mut Firmware, mut undecided: Vec<usize>, types: &mut [PortType]) -> Result<()> {
    for _ in 0..SENSE_ATTEMPTS {
        for index in std::mem::take(&mut undecided) {
            match unless_refused(firmware.run(Command::new(SENSE_PORT).on(index as u32 + 1)))? {
                Some(0) => undecided.push(index),
                Some(1) => types[index] = PortType::Ib,
                Some(2) => types[index] = PortType::Eth,
                _ => {}
            }
        }
        if undecided.is_empty() {
            break;
        }
        firmware.delay(SENSE_INTERVAL);
    }
    Ok(())
}

/// Turns on the features that Linux does, needed or not, since that is the configuration real cards are run in.
fn init_hca(firmware: &mut Firmware, card: &Capabilities, icm: &Icm) -> Result<()> {
    let parameters = icm
        .describe(card)
        .with_version(2)
        .with_log_cache_line(LOG_CACHE_LINE - 4)
        .with_cache_line_valid(true)
        .with_big_endian_host(cfg!(target_endian = "big"))
        .with_check_datagram_port(true)
        .with_ipoib_checksums(card.ipoib_checksums())
        .with_counters(card.counters())
        .with_rss_fragments(card.rss_fragments())
        .with_large_eqes(card.large_eqes())
        .with_large_cqes(card.large_cqes())
        .with_cable_events(card.cable_events())
        .with_unicast_steering(card.unicast_steering() && card.multicast_steering())
        .with_memory_windows(card.memory_windows() || card.type_2_windows())
        .with_log_uars(uar_count(card).ilog2() as u8);
    firmware.send(Command::new(INIT_HCA), &parameters)?;
    firmware.on_unload(Command::new(CLOSE_HCA));
    Ok(())
}

/// Linux mlx4/main.c `mlx4_query_func` and `mlx4_set_num_reserved_uars`, and the end of `mlx4_QUERY_DEV_CAP`.
fn first_free_eq_and_uar(firmware: &mut Firmware, card: &Capabilities) -> Result<(u8, u64)> {
    let (eq, eq_count, reserved_uars) = if card.system_eqs() == 0 {
        let on_reserved_pages = u64::from(card.reserved_uars()) * EQS_PER_UAR;
        (on_reserved_pages.max(1 << card.log_reserved_eqs()), 1 << icm::log_eqs(card), card.reserved_uars())
    } else {
        let function: FunctionLimits = firmware.query(Command::new(QUERY_FUNC))?;
        (function.reserved_eqs().into(), function.max_eqs().into(), function.reserved_uars())
    };
    // A completion queue's context has one byte for its event queue. The next queue is for commands.
    let free_eq = u8::try_from(eq).ok().filter(|&free| free < u8::MAX && eq + 1 < eq_count).ok_or_else(|| {
        Error::Unsupported(format!("firmware reserves {eq} of {eq_count} event queues, which leaves too few to use"))
    })?;
    Ok((free_eq, EQ_UARS.max(reserved_uars.into())))
}

fn board_id(adapter: &AdapterInfo) -> String {
    let bytes: Vec<u8> = if [adapter.first_signature(), adapter.second_signature()] == [TOPSPIN_SIGNATURE; 2] {
        adapter.topspin_board_id().into()
    } else {
        adapter.board_id().chunks(4).flat_map(|word| word.iter().rev().copied()).collect()
    };
    bytes.split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii().to_string()
}

/// Lets firmware answer by itself the SMPs that it insists on (Linux mlx4/fw.c `mlx4_config_mad_demux`).
fn configure_mad_demux(firmware: &mut Firmware) -> Result<()> {
    let command = Command::new(MAD_DEMUX).on(class::SUBNET_LID);
    let kept: MadDemux = firmware.query(command.op_mod(DEMUX_QUERY_RESTRICTIONS))?;
    firmware.send(command, &kept)?;
    if [kept.set(), kept.get_response(), kept.trap(), kept.trap_repress()].iter().all(|&mask| mask != 0) {
        tracing::warn!(
            "{}: the card is in secure-host mode, so its firmware filters SMPs and a subnet manager may not work on it",
            firmware.name()
        );
    }
    Ok(())
}
