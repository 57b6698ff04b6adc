//! The management agents in firmware, reached through MAD_IFC (Linux drivers/infiniband/hw/mlx4/mad.c).

use mad::{Address, Layout, Packet, class};

use super::ethernet;
use super::firmware::{Command, Firmware};
use super::layouts::RelayedMad;
use super::opcodes::MAD_IFC;
use crate::Result;
use crate::common::driver::{Channel, EthernetLink};
use crate::common::function::Function;
use crate::common::headers::GlobalHeader;
use crate::common::port_tables::Agent;

/// Opcode modifiers of MAD_IFC (`mlx4_MAD_IFC`).
const SKIP_KEY_CHECKS: u8 = 0b011;
const WITH_SENDER: u8 = 0b100;

impl Agent for Firmware {
    fn ask(&mut self, port: u8, request: &Packet) -> Result<Packet> {
        let (command, mut response) = (Command::new(MAD_IFC).op_mod(SKIP_KEY_CHECKS).on(port), Packet::default());
        self.exchange(command, &request.0, &mut response.0).map(|_| response)
    }
}

impl Channel for Firmware {
    fn function(&self) -> &Function {
        self
    }

    fn ethernet_link(&mut self, port: u8) -> Result<EthernetLink> {
        ethernet::link(self, port)
    }
}

/// Hands a request over with its keys checked and its sender named, so that firmware can report a violation.
pub fn relay(
    firmware: &mut Firmware,
    port: u8,
    from: &Address,
    global: Option<GlobalHeader>,
    request: &Packet,
) -> Result<Packet> {
    let input = RelayedMad::default()
        .with_packet(*request)
        .with_our_qp((!class::is_subnet_management(request.class())).into())
        .with_their_qp(from.qp & 0xff_ffff)
        .with_service_level(from.sl)
        .with_path_bits(from.path_bits)
        .with_pkey_index(from.pkey_index)
        .with_has_global_header(global.is_some())
        .with_global_header(global.unwrap_or_default());
    let command = Command::new(MAD_IFC).op_mod(WITH_SENDER).on(u32::from(from.lid) << 16 | u32::from(port));
    let mut response = Packet::default();
    firmware.exchange(command, input.as_bytes(), &mut response.0).map(|_| response)
}
