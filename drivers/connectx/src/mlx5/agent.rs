//! Asking firmware about an InfiniBand port: through its management agent, or as a virtual port where firmware has
//! those (hw/mlx5/main.c `mlx5_get_vport_access_method`, hw/mlx5/mad.c, core/vport.c).

use control::LinkAttr;
use mad::attr::{GuidInfo, NodeInfo, PortInfo, capability};
use mad::{LinkLayer, Packet, PortState, PortStatus, Rate, Speed, Width};

use super::boot::can_have_planes;
use super::command::{Command, HEADER_SIZE};
use super::firmware::{Firmware, write_register};
use super::hca::Hca;
use super::layouts::{
    InfinibandVport, PortCapabilities, PortMtu, PortRate, PortVls, RelayedMad, VportQuery, VportState,
};
use super::opcodes::{
    MAD_IFC, MODIFY_HCA_VPORT_CONTEXT, QUERY_HCA_VPORT_CONTEXT, QUERY_HCA_VPORT_GID, QUERY_HCA_VPORT_PKEY,
    QUERY_VPORT_STATE, register,
};
use crate::common::driver::{Channel, EthernetLink};
use crate::common::function::Function;
use crate::common::opcode::Opcode;
use crate::common::port_tables::Agent;
use crate::error::unless_refused;
use crate::{Error, Result};

/// An op_mod of MAD_IFC (`mlx5_MAD_IFC`).
const SKIP_KEY_CHECKS: u8 = 0b11;
const WHOLE_TABLE: u16 = 0xffff;
const VPORT_UP: u8 = 1;

const MULTI_PLANE: &str = "this port has several planes, and our driver has no QP0 for them, so it carries no SMPs; run \
                           the subnet manager and its tools on another port, or under the kernel's driver";
const VIRTUAL_FUNCTION: &str = "this virtual function may not use QP0, so it carries no SMPs; run the subnet manager \
                                and its tools on the physical function";
const NO_SMI: &str = "firmware does not let this function use QP0 (has_smi is off), so it carries no SMPs; run the \
                      subnet manager and its tools on another port";

/// What a load learns of an InfiniBand port.
pub struct PortIdentity {
    pub guid: u64,
    pub node_guid: u64,
    pub system_guid: u64,
    pub without_qp0: Option<&'static str>,
    pub is_grh_required: bool,
}

impl Agent for Firmware {
    fn ask(&mut self, port: u8, request: &Packet) -> Result<Packet> {
        let input = RelayedMad::default().with_port(port).with_packet(*request);
        Ok(self.query::<RelayedMad>(&Command::with(MAD_IFC, &input).op_mod(SKIP_KEY_CHECKS))?.packet())
    }
}

/// Hands a request over with its keys checked. The command has a field for the sender's LID, which Linux leaves zero
/// (hw/mlx5/cmd.c `mlx5_cmd_mad_ifc`), so nothing says what firmware would do with one.
pub fn relay(firmware: &mut Firmware, port: u8, request: &Packet) -> Result<Packet> {
    let input = RelayedMad::default().with_port(port).with_packet(*request);
    Ok(firmware.query::<RelayedMad>(&Command::with(MAD_IFC, &input))?.packet())
}

impl Hca {
    fn has_vports(&self) -> bool {
        self.capabilities.ib_virt()
    }

    /// A function with one port leaves its number out.
    fn vport_number(&self, port: u8) -> u8 {
        if self.capabilities.num_ports() > 1 { port } else { 0 }
    }

    fn vport(&mut self, port: u8) -> Result<InfinibandVport> {
        let query = VportQuery::default().with_port(self.vport_number(port));
        self.firmware.query(&Command::with(QUERY_HCA_VPORT_CONTEXT, &query))
    }

    fn vport_table<const SIZE: usize>(&mut self, opcode: Opcode, port: u8, count: usize) -> Result<Vec<[u8; SIZE]>> {
        let query = VportQuery::default().with_port(self.vport_number(port));
        let mut read = |index, count| {
            self.firmware.exchange(&Command::with(opcode, &query.with_index(index)), HEADER_SIZE + count * SIZE)
        };
        // core/vport.c provides for a whole table, but Linux only ever asks for one entry.
        let output = unless_refused(read(WHOLE_TABLE, count))?.map_or_else(|| read(0, 1), Ok)?;
        Ok(output[HEADER_SIZE..].as_chunks().0.into())
    }

    /// `set_has_smi_cap`.
    pub fn identify(&mut self, port: u8, is_virtual: bool) -> Result<PortIdentity> {
        if !self.has_vports() {
            let node: NodeInfo = self.firmware.get(port, 0)?;
            let (guid, node_guid) = (self.firmware.get::<GuidInfo>(port, 0)?.get(0), node.node_guid());
            let system_guid = node.system_guid();
            return Ok(PortIdentity { guid, node_guid, system_guid, without_qp0: None, is_grh_required: false });
        }
        let vport = self.vport(port)?;
        let has_planes = vport.planes() != 0 && can_have_planes(&mut self.firmware, &self.capabilities)?;
        Ok(PortIdentity {
            guid: vport.port_guid(),
            node_guid: vport.node_guid(),
            system_guid: vport.system_guid(),
            without_qp0: match (has_planes, vport.has_smi()) {
                (true, _) => Some(MULTI_PLANE),
                (false, true) => None,
                (false, false) => Some(if is_virtual { VIRTUAL_FUNCTION } else { NO_SMI }),
            },
            is_grh_required: vport.is_grh_required(),
        })
    }

    /// `mlx5_ib_modify_port`.
    pub fn set_is_sm(&mut self, port: u8, is_sm: bool) -> Result<()> {
        let bit = if is_sm { capability::IS_SM } else { 0 };
        if !self.has_vports() {
            let others = self.firmware.get::<PortInfo>(port, port.into())?.capability_mask() & !capability::IS_SM;
            let mask = PortCapabilities::default().with_port(port).with_mask(others | bit);
            return self.firmware.run(&write_register(register::PCAP, &mask));
        }
        if self.vport(port)?.capability_selection() & capability::IS_SM == 0 {
            return Err(Error::Unsupported(format!(
                "firmware does not let this function mark port {port} as a subnet manager's; use another port"
            )));
        }
        let change = InfinibandVport::default()
            .with_port(self.vport_number(port))
            .with_capability_selection(capability::IS_SM)
            .with_capability_mask(bit);
        self.firmware.run(&Command::with(MODIFY_HCA_VPORT_CONTEXT, &change))
    }
}

impl Channel for Hca {
    fn function(&self) -> &Function {
        &self.firmware
    }

    fn ethernet_link(&mut self, _port: u8) -> Result<EthernetLink> {
        let now: VportState = self.firmware.query(&Command::new(QUERY_VPORT_STATE))?;
        Ok(EthernetLink { is_up: now.state() == VPORT_UP, mac: self.mac })
    }
}

impl Agent for Hca {
    fn ask(&mut self, port: u8, request: &Packet) -> Result<Packet> {
        self.firmware.ask(port, request)
    }

    fn pkeys(&mut self, port: u8, count: usize) -> Result<Vec<u16>> {
        if !self.has_vports() {
            return self.firmware.pkeys(port, count);
        }
        let entries = self.vport_table(QUERY_HCA_VPORT_PKEY, port, count)?;
        Ok(entries.into_iter().map(|entry| u32::from_be_bytes(entry) as u16).collect())
    }

    fn gids(&mut self, port: u8) -> Result<Vec<u128>> {
        if !self.has_vports() {
            return self.firmware.gids(port);
        }
        Ok(self
            .vport_table(QUERY_HCA_VPORT_GID, port, self.gid_count())?
            .into_iter()
            .map(u128::from_be_bytes)
            .collect())
    }

    fn link_attr(&mut self, port: u8) -> Result<LinkAttr> {
        if !self.has_vports() {
            return self.firmware.link_attr(port);
        }
        let (vport, mtu) =
            (self.vport(port)?, self.firmware.read_register(register::PMTU, &PortMtu::default().with_port(port))?);
        Ok(LinkAttr {
            mtu: mtu.current(),
            max_mtu: mtu.largest(),
            vl_cap: self.firmware.read_register(register::PVLC, &PortVls::default().with_port(port))?.vl_cap(),
            subnet_timeout: vport.subnet_timeout(),
            init_type_reply: vport.init_type_reply(),
            pkey_violations: vport.pkey_violations(),
            qkey_violations: vport.qkey_violations(),
        })
    }

    /// `mlx5_query_hca_port`. The bits of a width or speed are in rising order (port.h `mlx5_ptys_width`,
    /// include/rdma/ib_verbs.h `ib_port_speed`).
    fn link(&mut self, port: u8) -> Result<PortStatus> {
        if !self.has_vports() {
            return self.firmware.link(port);
        }
        let vport = self.vport(port)?;
        let link = self
            .firmware
            .read_register(register::PTYS, &PortRate::default().with_port(port).with_is_infiniband(true))?;
        let width = Width::ALL.get(link.width().trailing_zeros() as usize);
        let speed = Speed::ALL.get(link.speed().trailing_zeros() as usize);
        let first_gid = VportQuery::default().with_port(self.vport_number(port));
        let gid = self.firmware.exchange(&Command::with(QUERY_HCA_VPORT_GID, &first_gid), HEADER_SIZE + 16)?;
        Ok(PortStatus {
            number: port,
            link_layer: LinkLayer::InfiniBand,
            state: PortState::from_code(vport.state()),
            physical_state: vport.physical_state(),
            rate: width.zip(speed).map(|(&width, &speed)| Rate { width, speed }),
            lid: vport.lid(),
            lmc: vport.lmc(),
            sm_lid: vport.sm_lid(),
            sm_sl: vport.sm_sl(),
            capability_mask: vport.capability_mask(),
            gid_prefix: u64::from_be_bytes(std::array::from_fn(|index| gid[HEADER_SIZE + index])),
            ..PortStatus::default()
        })
    }
}
