//! Shared receive queues. A plain one is an RMP, and one for XRC is an object of its own (hw/mlx5/srq_cmd.c).

use control::SrqInit;

use super::command::Command;
use super::firmware::Firmware;
use super::hca::Hca;
use super::layouts::{RmpContext, XrcSrqContext, XrcSrqLimit};
use super::opcodes::{
    ARM_XRC_SRQ, CREATE_RMP, CREATE_XRC_SRQ, DESTROY_RMP, DESTROY_XRC_SRQ, MODIFY_RMP, QUERY_RMP, QUERY_XRC_SRQ,
};
use crate::Result;

/// `MLX5_RMPC_STATE_RDY`.
const READY: u8 = 1;
/// `MLX5_ARM_XRC_SRQ_IN_OP_MOD_XRC_SRQ`.
const OF_XRC: u8 = 1;

pub fn create(hca: &mut Hca, init: &SrqInit) -> Result<u32> {
    let (log_entries, log_stride) = (init.size.entries.ilog2() as u8, init.size.stride.ilog2() as u8);
    let Some(xrc) = init.xrc else {
        let context = (RmpContext::default().with_state(READY).with_domain(init.pd).with_doorbell_record(init.record))
            .with_log_entries(log_entries)
            .with_log_stride(log_stride);
        return hca.firmware.create(&Command::with(CREATE_RMP, &context).listing(&init.pages), DESTROY_RMP);
    };
    let context = (XrcSrqContext::default().with_domain(init.pd).with_xrcd(xrc.xrcd).with_cq(xrc.cq))
        .with_user_index(if hca.capabilities.cqe_version() == 0 { 0 } else { xrc.user_index })
        .with_doorbell_record(init.record)
        .with_log_entries(log_entries)
        .with_log_stride(log_stride - 4);
    hca.firmware.create(&Command::with(CREATE_XRC_SRQ, &context).listing(&init.pages), DESTROY_XRC_SRQ)
}

pub fn arm(firmware: &mut Firmware, srq: u32, is_xrc: bool, limit: u16) -> Result<()> {
    if is_xrc {
        let input = XrcSrqLimit::default().with_number(srq).with_limit(limit);
        return firmware.run(&Command::with(ARM_XRC_SRQ, &input).op_mod(OF_XRC));
    }
    let change = RmpContext::default().with_number(srq).with_former_state(READY).with_state(READY);
    firmware.run(&Command::with(MODIFY_RMP, &change.with_change_limit(true).with_limit(limit)))
}

pub fn query(firmware: &mut Firmware, srq: u32, is_xrc: bool) -> Result<u16> {
    Ok(match is_xrc {
        true => firmware.query::<XrcSrqContext>(&Command::new(QUERY_XRC_SRQ).on(srq))?.limit(),
        false => firmware.query::<RmpContext>(&Command::new(QUERY_RMP).on(srq))?.limit(),
    })
}
