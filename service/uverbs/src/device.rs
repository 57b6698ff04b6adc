//! Starting a context, and describing the device and its ports.

use std::os::fd::IntoRawFd;

use mad::LinkLayer;

use crate::abi::*;
use crate::command::Command;
use crate::error::{Result, require, supported};
use crate::file::File;
use crate::pipe::EventPipe;

const MELLANOX_OUI: u32 = 0x02c9;
/// A data segment, and the control and remote address segments before them.
const SEGMENT: usize = 16;
/// A WQE of an RDMA read has 512 bytes at most (Linux, `MLX4_MAX_SGE_RD` and `MLX5_MAX_SGE_RD`).
const MAX_READ_SGE: u32 = 30;
/// What an mlx4 send queue keeps free for the prefetcher (hw/mlx4/mlx4_ib.h `MLX4_IB_SQ_MAX_SPARE`).
const MLX4_SPARE_WQES: u32 = 33;
/// The registers of one UAR page that a provider gives out (`MLX5_NON_FP_BFREGS_PER_UAR`).
const MLX5_REGISTERS: u32 = 2;
/// For thread domains. Each is the same page, which takes doorbells from any number of threads.
const MLX5_DYNAMIC_REGISTERS: u32 = 128 * MLX5_REGISTERS;

/// `ibv_mtu`.
fn mtu_code(bytes: u16) -> u8 {
    (bytes.max(256).ilog2() - 7) as u8
}

impl File {
    /// Doorbells are mapped without write combining, so there is no BlueFlame.
    pub(crate) fn get_context(&mut self, command: &mut Command) -> Result<()> {
        let device = &self.device;
        if self.is_mlx5() {
            let request: mlx5_ib_alloc_ucontext_req_v2 = command.providers();
            supported(request.flags == 0 && request.comp_mask == 0, "our driver has no DEVX")?;
            self.uses_user_index = device.has_user_index && request.max_cqe_version >= 1;
            command.respond_to_provider(mlx5_ib_alloc_ucontext_resp {
                qp_tab_size: device.qp_table_size,
                tot_bfregs: MLX5_REGISTERS,
                cache_line_size: 64,
                max_sq_desc_sz: device.max_send_wqe as u16,
                max_rq_desc_sz: device.max_receive_wqe as u16,
                max_send_wqebb: device.max_wq_entries,
                max_recv_wr: device.max_wq_entries,
                max_srq_recv_wr: device.max_srq_entries,
                num_ports: device.ports.into(),
                response_length: size_of::<mlx5_ib_alloc_ucontext_resp>() as u32,
                cqe_version: self.uses_user_index.into(),
                log_uar_size: hw::PAGE_SIZE.ilog2(),
                num_uars_per_page: 1,
                num_dyn_bfregs: MLX5_DYNAMIC_REGISTERS,
                ..Default::default()
            });
        } else {
            let cqe_size = device.cqe_format.size() as u32;
            let dev_caps = if cqe_size > 32 { MLX4_USER_DEV_CAP_LARGE_CQE } else { 0 };
            command.respond_to_provider(mlx4_ib_alloc_ucontext_resp {
                dev_caps,
                qp_tab_size: device.qp_table_size,
                cqe_size,
                ..Default::default()
            });
        }
        let (pipe, theirs) = EventPipe::new(size_of::<ib_uverbs_async_event_desc>())?;
        self.uar = Some(self.control().alloc_uar()?);
        self.events.start(pipe);
        command.respond(ib_uverbs_get_context_resp { async_fd: theirs.into_raw_fd() as u32, num_comp_vectors: 1 });
        Ok(())
    }

    pub(crate) fn max_qp_wr(&self) -> u32 {
        self.device.max_wq_entries - if self.is_mlx5() { 0 } else { MLX4_SPARE_WQES }
    }

    pub(crate) fn max_receive_sge(&self) -> u32 {
        (self.device.max_receive_wqe / SEGMENT) as u32
    }

    fn capabilities(&self) -> u32 {
        let [has_type_1, has_type_2] = self.device.has_windows;
        let always = IB_UVERBS_DEVICE_BAD_PKEY_CNTR
            | IB_UVERBS_DEVICE_BAD_QKEY_CNTR
            | IB_UVERBS_DEVICE_PORT_ACTIVE_EVENT
            | IB_UVERBS_DEVICE_SYS_IMAGE_GUID
            | IB_UVERBS_DEVICE_RC_RNR_NAK_GEN;
        let optional = [
            (self.device.has_xrc, IB_UVERBS_DEVICE_XRC),
            (has_type_1, IB_UVERBS_DEVICE_MEM_WINDOW),
            (has_type_2, IB_UVERBS_DEVICE_MEM_WINDOW_TYPE_2B | IB_UVERBS_DEVICE_MEM_MGT_EXTENSIONS),
        ];
        optional.into_iter().filter(|(has, _)| *has).fold(always, |flags, (_, flag)| flags | flag) as u32
    }

    fn device_attr(&self) -> Result<ib_uverbs_query_device_resp> {
        // Asking anew makes this fail once the card has.
        let device = self.control().query_device()?;
        let (identity, quotas) = (device.identity, device.quotas);
        let count = |quota: usize| quota.min(i32::MAX as usize) as u32;
        let max_sge = self.max_receive_sge().min((device.max_send_wqe / SEGMENT - 2) as u32);
        let largest_page = hw::MAX_DMA_SIZE as u64;
        Ok(ib_uverbs_query_device_resp {
            fw_ver: identity.firmware_version.into_iter().fold(0, |version, part| version << 16 | u64::from(part)),
            node_guid: identity.node_guid.to_be(),
            sys_image_guid: identity.system_guid.to_be(),
            max_mr_size: largest_page.saturating_mul(quotas.pages as u64),
            page_size_cap: 2 * largest_page - hw::PAGE_SIZE as u64,
            vendor_id: MELLANOX_OUI,
            vendor_part_id: identity.device_id.into(),
            hw_ver: identity.hardware_revision,
            max_qp: count(quotas.qps),
            max_qp_wr: self.max_qp_wr(),
            device_cap_flags: self.capabilities(),
            max_sge,
            max_sge_rd: max_sge.min(MAX_READ_SGE),
            max_cq: count(quotas.cqs),
            max_cqe: device.max_cq_entries - 1,
            max_mr: count(quotas.mrs),
            max_pd: count(quotas.pds),
            max_qp_rd_atom: device.max_dest_rd_atomic.into(),
            max_res_rd_atom: count(quotas.qps.saturating_mul(device.max_dest_rd_atomic.into())),
            max_qp_init_rd_atom: device.max_rd_atomic.into(),
            atomic_cap: device.has_atomics.into(),
            max_mw: if device.has_windows[0] { count(quotas.mws) } else { 0 },
            max_mcast_grp: device.max_multicast_groups,
            max_mcast_qp_attach: device.max_group_members,
            max_total_mcast_qp_attach: count(device.max_multicast_groups as usize * device.max_group_members as usize),
            // The providers make address handles by themselves.
            max_ah: count(usize::MAX),
            max_srq: count(quotas.srqs),
            max_srq_wr: device.max_srq_entries.saturating_sub(1),
            max_srq_sge: self.max_receive_sge() - 1,
            max_pkeys: self.pkeys,
            local_ca_ack_delay: device.ack_delay,
            phys_port_cnt: device.ports,
            ..Default::default()
        })
    }

    pub(crate) fn query_device(&mut self, command: &mut Command) -> Result<()> {
        self.device_attr().map(|attr| command.respond(attr))
    }

    pub(crate) fn query_device_ex(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_ex_query_device = command.extensible_request()?;
        require(request.comp_mask == 0 && request.reserved == 0, "a query has unknown flags")?;
        command.respond(ib_uverbs_ex_query_device_resp {
            base: self.device_attr()?,
            response_length: command.response_length::<ib_uverbs_ex_query_device_resp>(),
            device_cap_flags_ex: self.capabilities().into(),
            ..Default::default()
        });
        Ok(())
    }

    /// Only a port's own GID is offered. The others are for virtual functions.
    pub(crate) fn query_port(&mut self, command: &mut Command) -> Result<()> {
        let port = self.control().query_port(command.request::<ib_uverbs_query_port>().port_num)?;
        let (status, link) = (&port.status, &port.link);
        command.respond(ib_uverbs_query_port_resp {
            port_cap_flags: status.capability_mask,
            max_msg_sz: self.device.max_message,
            bad_pkey_cntr: link.pkey_violations.into(),
            qkey_viol_cntr: link.qkey_violations.into(),
            gid_tbl_len: port.gids.min(1).into(),
            pkey_tbl_len: port.pkeys.min(self.pkeys),
            lid: status.lid,
            sm_lid: status.sm_lid,
            state: status.state as u8,
            max_mtu: mtu_code(link.max_mtu),
            active_mtu: mtu_code(link.mtu),
            lmc: status.lmc,
            max_vl_num: link.vl_cap,
            sm_sl: status.sm_sl,
            subnet_timeout: link.subnet_timeout,
            init_type_reply: link.init_type_reply,
            active_width: status.rate.map_or(1, |rate| rate.width.code()),
            // `ib_port_speed`, whose eight bits end at NDR.
            active_speed: status.rate.map_or(1, |rate| 1 << (rate.speed as u8).min(7)),
            phys_state: status.physical_state,
            link_layer: if status.link_layer == LinkLayer::Ethernet { 2 } else { 1 },
            flags: port.is_grh_required.into(),
            reserved: 0,
        });
        Ok(())
    }
}
