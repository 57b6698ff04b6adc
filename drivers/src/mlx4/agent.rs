//! The management agents in firmware, reached through MAD_IFC (Linux drivers/infiniband/hw/mlx4/mad.c).

use mad::{Address, Layout, Packet, class, method};

use super::firmware::{Command, Firmware};
use super::layouts::RelayedMad;
use super::opcodes::MAD_IFC;
use crate::Result;
use crate::error::optional;
use crate::headers::GlobalHeader;
use crate::port_tables::{Agent, refused_query};

/// Variants of MAD_IFC (`mlx4_MAD_IFC`).
const SKIP_KEY_CHECKS: u8 = 0b011;
const WITH_SENDER: u8 = 0b100;

impl Agent for Firmware {
    fn query(&mut self, port: u8, attribute: u16, modifier: u32) -> Result<[u8; 64]> {
        let request = Packet::request(class::SUBNET_LID, method::GET, attribute, modifier);
        let mut response = Packet::default();
        self.exchange(Command::new(MAD_IFC).variant(SKIP_KEY_CHECKS).on(port), &request.0, &mut response.0)?;
        match response.status_word() {
            0 => Ok(std::array::from_fn(|index| response.0[class::data_offset(class::SUBNET_LID) + index])),
            status => Err(refused_query(MAD_IFC.name, status)),
        }
    }
}

/// Hands a request over with its keys checked and its sender named, so that firmware can report a violation.
pub fn relay(
    firmware: &mut Firmware,
    port: u8,
    from: &Address,
    global: Option<GlobalHeader>,
    request: &Packet,
) -> Result<Option<Packet>> {
    let input = RelayedMad::default()
        .with_packet(*request)
        .with_our_qp((!class::is_subnet_management(request.class())).into())
        .with_their_qp(from.qp & 0xff_ffff)
        .with_service_level(from.sl)
        .with_path_bits(from.path_bits)
        .with_pkey_index(from.pkey_index)
        .with_has_global_header(global.is_some())
        .with_global_header(global.unwrap_or_default());
    let command = Command::new(MAD_IFC).variant(WITH_SENDER).on(u32::from(from.lid) << 16 | u32::from(port));
    let mut response = Packet::default();
    // Firmware fails the command to drop a request, as it does one with the wrong key.
    let answered = optional(firmware.exchange(command, input.as_bytes(), &mut response.0))?.is_some();
    Ok((answered && request.method() != method::TRAP_REPRESS).then_some(response))
}
