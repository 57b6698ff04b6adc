//! The registers behind ACCESS_REG, after Linux's mlx5/core/port.c.

use mad::{Width, class};

use super::commands::{BAD_PARAMETER, Request};
use super::port::{NODE_DESCRIPTION, PORT, PORT_COUNTERS};
use super::{Device, Stage};
use crate::bytes::{be16, be32, put16, put32};
use crate::field::Field;
use crate::record::{Failure, Outcome, Rule, Verdict, refusal, require};

// `MLX5_REG_*`.
const PCAP: u16 = 0x5001;
const PMTU: u16 = 0x5003;
const PTYS: u16 = 0x5004;
const PAOS: u16 = 0x5006;
const PFCC: u16 = 0x5007;
const PPCNT: u16 = 0x5008;
const PVLC: u16 = 0x500f;
const NODE_DESC: u16 = 0x6001;
const HOST_ENDIANNESS: u16 = 0x7004;

const MAX_FRAME: u16 = 10_000;
const UP: u8 = 1;
const DOWN: u8 = 2;
/// 100GBASE-CR4, in `mlx5e_link_mode`.
const ETHERNET_SPEED: u32 = 1 << 20;
const INFINIBAND_COUNTERS: u8 = 0x20;
/// What the flash says of a register that is not its own.
const UNKNOWN_REGISTER: u8 = 4;

impl Device {
    pub(super) fn access_reg(&mut self, request: &mut Request) -> Outcome {
        let (id, write) = (be16(request.input, 0x0a), request.op_mod == 0);
        // A register is answered in place.
        let len = request.input.len().min(request.output.len());
        let data = &mut request.output[0x10..len];
        data.copy_from_slice(&request.input[0x10..len]);
        match id {
            HOST_ENDIANNESS => {
                require!(!self.features.is_virtual, Rule::BadParameter, "only a physical function has it")
            }
            NODE_DESC if write => self.hca.port.description = data.first_chunk().copied(),
            NODE_DESC => data[..64].copy_from_slice(&self.attribute(class::SUBNET_LID, NODE_DESCRIPTION).data()[..64]),
            PCAP | PMTU | PTYS | PAOS | PFCC | PPCNT | PVLC => {
                require!(self.firmware.stage == Stage::Open, Rule::OutOfOrder, "register {id:#x} before INIT_HCA");
                Self::require_port(data[1])?;
                if write {
                    self.write_port_register(id, data)?;
                }
                self.read_port_register(id, data);
            }
            _ => match self.flash.access(id, write, &mut data[..request.input_len.min(len) - 0x10]) {
                Ok(0) => {}
                Ok(UNKNOWN_REGISTER) => return Err(refusal!(Rule::Unmodelled, "register {id:#x}").into()),
                Ok(_) => return Err(Failure::Status(BAD_PARAMETER)),
                Err(what) => return Err(refusal!(Rule::BadParameter, "{what}").into()),
            },
        }
        Ok(())
    }

    /// Pause frames, advertised speeds and lanes change nothing here.
    fn write_port_register(&mut self, id: u16, data: &[u8]) -> Verdict {
        match id {
            PCAP => {
                self.require_infiniband()?;
                require!(
                    !self.features.ib_virt,
                    Rule::BadParameter,
                    "with ib_virt the capability mask is the virtual port's"
                );
                self.change_capabilities(!0, be32(data, 4))?;
            }
            PMTU => {
                let mtu = be16(data, 8);
                require!(mtu <= MAX_FRAME, Rule::BadParameter, "an MTU of {mtu}");
                self.hca.port.mtu = mtu;
            }
            // `ase` says that the administrative status counts.
            PAOS if Field(0x20, 1).is_set(data) => {
                let status = data[2] & 0xf;
                require!(matches!(status, UP | DOWN), Rule::BadParameter, "administrative status {status}");
                self.hca.port.enabled = status == UP;
                self.update_link();
            }
            _ => {}
        }
        Ok(())
    }

    fn read_port_register(&mut self, id: u16, data: &mut [u8]) {
        let (info, ethernet) = (self.board.card.port_info(PORT), self.flash.is_ethernet());
        let status = |up| if up { UP } else { DOWN };
        data[4..].fill(0);
        match id {
            PCAP => put32(data, 4, info.capability_mask()),
            PMTU => {
                let [largest, running] = [info.mtu_cap(), info.neighbor_mtu()].map(|code| 128 << code.min(5));
                let mtu = self.hca.port.mtu;
                let sizes = if ethernet { [MAX_FRAME, mtu, mtu] } else { [largest, largest, running] };
                (1..).zip(sizes).for_each(|(word, size)| put16(data, 4 * word, size));
            }
            PAOS => [data[2], data[3]] = [status(self.hca.port.enabled), status(self.has_link())],
            PTYS if ethernet => {
                put32(data, 0x0c, ETHERNET_SPEED);
                put32(data, 0x18, ETHERNET_SPEED);
                put32(data, 0x24, if self.has_link() { ETHERNET_SPEED } else { 0 });
            }
            PTYS => {
                // Widths are counts of lanes, with 16 for 12 (`mlx5_ptys_width`). Speeds are `ib_port_speed`.
                let lanes = Width::from_code(info.width_active()).map_or(4, Width::lanes);
                let speed = match (info.speed_ext2_active(), info.speed_ext_active()) {
                    (0, 0) => info.speed_active().into(),
                    (0, extended) => u32::from(extended) << 4,
                    _ => 1 << 8,
                };
                let rate = u32::from(lanes.next_power_of_two()) << 16 | speed;
                [0x10, 0x1c, 0x28].into_iter().for_each(|offset| put32(data, offset, rate));
            }
            PVLC => [data[7], data[11], data[15]] = [info.vl_cap(), info.vl_cap(), info.operational_vls()],
            // `ib_port_cntrs_grp_data_layout` is PortCounters without its first word and its traffic counters.
            PPCNT if data[3] & 0x3f == INFINIBAND_COUNTERS => {
                let counters = self.attribute(class::PERFORMANCE, PORT_COUNTERS);
                data[0x08..0x1c].copy_from_slice(&counters.data()[0x04..0x18]);
                data[0x2c..0x30].copy_from_slice(&counters.data()[0x28..0x2c]);
            }
            _ => {}
        }
    }
}
