//! The firmware's commands: their numbers (Linux, include/linux/mlx4/cmd.h), their mailboxes and when each may come.

use std::ops::RangeInclusive;

use super::{Device, Stage};
use crate::record::{Outcome, Rule, require};

pub(super) const MAILBOX_SIZE: usize = 4096;
/// The kind of SET_PORT that has a larger mailbox.
pub(super) const MAC_TABLE: u32 = 2;

/// A command as its handler sees it.
pub(super) struct Request<'a> {
    pub opcode: u16,
    pub op_modifier: u8,
    pub in_modifier: u32,
    pub in_param: u64,
    pub out_param: u64,
    pub input: &'a [u8],
    /// Starts zeroed.
    pub output: &'a mut [u8],
}

pub(super) struct Definition {
    opcode: u16,
    pub name: &'static str,
    stages: RangeInclusive<Stage>,
    /// The bits that the opcode modifier may have.
    op_modifiers: u8,
    /// The bits that the input modifier may have.
    in_modifiers: u32,
    /// The sizes of the input and output mailboxes, where the modifiers do not change them.
    mailboxes: (usize, usize),
    run: fn(&mut Device, &mut Request) -> Outcome,
}

const ANY: RangeInclusive<Stage> = Stage::Boot..=Stage::Open;
const BOOT: RangeInclusive<Stage> = Stage::Boot..=Stage::Boot;
const CLOSED: RangeInclusive<Stage> = Stage::Boot..=Stage::Running;
const RUNNING: RangeInclusive<Stage> = Stage::Running..=Stage::Running;
const STARTED: RangeInclusive<Stage> = Stage::Running..=Stage::Open;
const OPEN: RangeInclusive<Stage> = Stage::Open..=Stage::Open;

/// The input modifier is the number of a queue or key, a port, or a count of chunks.
const NUMBER: u32 = 0xff_ffff;
const PORT: u32 = 0xff;
const CHUNKS: u32 = 0x1ff;

macro_rules! commands {
    ($($name:ident $opcode:literal $stages:ident $op_modifiers:literal $in_modifiers:tt $mailboxes:tt $run:ident;)+) => {
        $(#[allow(dead_code, reason = "only some opcodes are named elsewhere")] pub(super) const $name: u16 = $opcode;)+

        static DEFINITIONS: &[Definition] = &[$(Definition {
            opcode: $opcode,
            name: stringify!($name),
            stages: $stages,
            op_modifiers: $op_modifiers,
            in_modifiers: $in_modifiers,
            mailboxes: $mailboxes,
            run: Device::$run,
        }),+];
    };
}

commands! {
    MAD_IFC          0x024  OPEN     0x7  0xffff_00ff  (0x100, 0x100)  mad_ifc;
    QUERY_FW         0x004  ANY      0x0  0            (0, 0x100)      query_fw;
    MAP_FA           0xfff  BOOT     0x0  CHUNKS       (0, 0)          map_fa;
    RUN_FW           0xff6  BOOT     0x0  0            (0, 0)          run_fw;
    UNMAP_FA         0xffe  CLOSED   0x0  0            (0, 0)          unmap_fa;
    MOD_STAT_CFG     0x034  STARTED  0x3  0xf000_ff00  (0, 0)          mod_stat_cfg;
    QUERY_DEV_CAP    0x003  STARTED  0x0  0            (0, 0x100)      query_dev_cap;
    QUERY_PORT       0x043  STARTED  0x0  PORT         (0, 0x100)      query_port;
    QUERY_ADAPTER    0x006  STARTED  0x0  0            (0, 0x100)      query_adapter;
    QUERY_FUNC       0x056  STARTED  0x0  0            (0, 0x100)      query_func;
    QUERY_HCA        0x00b  STARTED  0x0  0            (0, 0x200)      query_hca;
    SENSE_PORT       0x04d  STARTED  0x0  PORT         (0, 0)          sense_port;
    SET_ICM_SIZE     0xffd  RUNNING  0x0  0            (0, 0)          set_icm_size;
    MAP_ICM_AUX      0xffc  RUNNING  0x0  CHUNKS       (0, 0)          map_icm_aux;
    UNMAP_ICM_AUX    0xffb  RUNNING  0x0  0            (0, 0)          unmap_icm_aux;
    MAP_ICM          0xffa  STARTED  0x0  CHUNKS       (0, 0)          map_icm;
    UNMAP_ICM        0xff9  STARTED  0x0  0xffff_ffff  (0, 0)          unmap_icm;
    INIT_HCA         0x007  RUNNING  0x0  0            (0x200, 0)      init_hca;
    CLOSE_HCA        0x008  OPEN     0x1  0            (0, 0)          close_hca_command;
    NOP              0x031  STARTED  0x0  0x1f         (0, 0)          acknowledge;
    HW_HEALTH_CHECK  0x050  OPEN     0x0  0            (0, 0)          acknowledge;
    CONFIG_DEV       0x03a  OPEN     0x1  0            (0, 0)          recent_only;
    MAD_DEMUX        0x203  OPEN     0x3  0x1          (0, 0)          recent_only;
    SW2HW_EQ         0x013  OPEN     0x0  0x3ff        (0x40, 0)       sw2hw_eq;
    HW2SW_EQ         0x014  OPEN     0x1  0x3ff        (0, 0x40)       hw2sw_eq;
    MAP_EQ           0x012  OPEN     0x0  0x8000_03ff  (0, 0)          map_eq;
    SW2HW_MPT        0x00d  OPEN     0x0  NUMBER       (0x40, 0)       sw2hw_mpt;
    HW2SW_MPT        0x00f  OPEN     0x1  NUMBER       (0, 0x40)       hw2sw_mpt;
    SYNC_TPT         0x02f  OPEN     0x0  0            (0, 0)          sync_tpt;
    SW2HW_CQ         0x016  OPEN     0x1  NUMBER       (0x40, 0)       sw2hw_cq;
    HW2SW_CQ         0x017  OPEN     0x1  NUMBER       (0, 0x40)       hw2sw_cq;
    MODIFY_CQ        0x02c  OPEN     0x1  NUMBER       (0x40, 0)       modify_cq;
    SW2HW_SRQ        0x035  OPEN     0x0  NUMBER       (0x30, 0)       sw2hw_srq;
    HW2SW_SRQ        0x036  OPEN     0x1  NUMBER       (0, 0x30)       hw2sw_srq;
    QUERY_SRQ        0x037  OPEN     0x0  NUMBER       (0, 0x30)       query_srq;
    ARM_SRQ          0x040  OPEN     0x0  NUMBER       (0, 0)          arm_srq;
    CONF_SPECIAL_QP  0x023  OPEN     0x0  NUMBER       (0, 0)          conf_special_qp;
    RST2INIT_QP      0x019  OPEN     0x0  NUMBER       (0x100, 0)      create_qp;
    INIT2INIT_QP     0x02d  OPEN     0x0  NUMBER       (0x100, 0)      modify_qp;
    INIT2RTR_QP      0x01a  OPEN     0x0  NUMBER       (0x100, 0)      modify_qp;
    RTR2RTS_QP       0x01b  OPEN     0x0  NUMBER       (0x100, 0)      modify_qp;
    RTS2RTS_QP       0x01c  OPEN     0x0  NUMBER       (0x100, 0)      modify_qp;
    SQERR2RTS_QP     0x01d  OPEN     0x0  NUMBER       (0x100, 0)      modify_qp;
    RTS2SQD_QP       0x01f  OPEN     0x0  0x80ff_ffff  (0x100, 0)      modify_qp;
    SQD2SQD_QP       0x038  OPEN     0x0  NUMBER       (0x100, 0)      modify_qp;
    SQD2RTS_QP       0x020  OPEN     0x0  NUMBER       (0x100, 0)      modify_qp;
    TO_ERR_QP        0x01e  OPEN     0x0  NUMBER       (0, 0)          fail_qp;
    TO_RST_QP        0x021  OPEN     0x3  NUMBER       (0, 0)          reset_qp;
    QUERY_QP         0x022  OPEN     0x0  NUMBER       (0, 0x100)      query_qp;
    SET_PORT         0x00c  OPEN     0x1  0xffff       (0x100, 0)      set_port;
    INIT_PORT        0x009  OPEN     0x0  PORT         (0, 0)          init_port;
    CLOSE_PORT       0x00a  OPEN     0x0  PORT         (0, 0)          close_port;
    SET_NODE         0x05a  OPEN     0x0  0x1          (0x40, 0)       acknowledge;
    MGID_HASH        0x027  OPEN     0x1  0            (0x10, 0)       mgid_hash;
    READ_MCG         0x025  OPEN     0x0  NUMBER       (0, 0)          read_mcg;
    WRITE_MCG        0x026  OPEN     0x1  NUMBER       (0, 0)          write_mcg;
    SET_VLAN_FLTR    0x047  OPEN     0x0  PORT         (0x200, 0)      ethernet_only;
    SET_MCAST_FLTR   0x048  OPEN     0x3  PORT         (0, 0)          ethernet_only;
    DUMP_ETH_STATS   0x049  OPEN     0x0  0xffff       (0, 0x800)      ethernet_only;
    QUERY_IF_STAT    0x054  OPEN     0x0  0x8000_00ff  (0, 0x100)      acknowledge;
    DIAG_RPRT        0x030  OPEN     0x2  PORT         (0, 0x200)      acknowledge;
}

/// The status that a refused command ends with (Linux, mlx4/cmd.c `CMD_STAT_*`).
pub(super) fn status_of(rule: Rule) -> u8 {
    match rule {
        Rule::UnmappedDma => 0x01,
        Rule::UnknownCommand | Rule::Unmodelled => 0x02,
        Rule::OutOfOrder => 0x04,
        Rule::ReservedNumber => 0x05,
        Rule::BadState => 0x09,
        Rule::UnbackedContext => 0x0c,
        _ => 0x03,
    }
}

pub(crate) fn command_name(opcode: u16) -> Option<&'static str> {
    find(opcode).map(|definition| definition.name)
}

pub(super) fn find(opcode: u16) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|definition| definition.opcode == opcode)
}

impl Device {
    /// How many bytes the command takes from its input mailbox and leaves in its output mailbox.
    pub(super) fn mailbox_sizes(&self, definition: &Definition, request: &Request) -> (usize, usize) {
        let group = self.hca.layout.group_size;
        match (request.opcode, request.op_modifier) {
            (MAP_FA | MAP_ICM | MAP_ICM_AUX, _) => (MAILBOX_SIZE.min(16 * (request.in_modifier & CHUNKS) as usize), 0),
            (MAD_IFC, 4..) => (0x200, 0x100),
            (MOD_STAT_CFG | CONFIG_DEV | MAD_DEMUX, 0) => (0x100, 0),
            (MOD_STAT_CFG, 2) | (CONFIG_DEV | MAD_DEMUX, _) => (0, 0x100),
            (HW2SW_EQ | HW2SW_MPT | HW2SW_CQ | HW2SW_SRQ, 1) => (0, 0),
            (SET_PORT, 1) if request.in_modifier >> 8 == MAC_TABLE => (0x400, 0),
            (READ_MCG, _) => (0, group),
            (WRITE_MCG, _) => (group, 0),
            _ => definition.mailboxes,
        }
    }

    pub(super) fn execute(&mut self, definition: &Definition, request: &mut Request) -> Outcome {
        let stage = self.firmware.stage;
        let when = match stage {
            Stage::Boot => "before RUN_FW",
            Stage::Running => "between RUN_FW and INIT_HCA",
            Stage::Open => "between INIT_HCA and CLOSE_HCA",
        };
        require!(definition.stages.contains(&stage), Rule::OutOfOrder, "not allowed {when}");
        let Request { op_modifier, in_modifier, .. } = *request;
        require!(op_modifier & !definition.op_modifiers == 0, Rule::UnknownBit, "opcode modifier {op_modifier:#x}");
        require!(in_modifier & !definition.in_modifiers == 0, Rule::UnknownBit, "input modifier {in_modifier:#x}");
        (definition.run)(self, request)
    }

    /// For commands that change nothing in the model. Counters that they return are zero.
    fn acknowledge(&mut self, _: &mut Request) -> Outcome {
        Ok(())
    }

    /// The answers are all zero: no SMP firewall, and the default checksum mode.
    pub(super) fn recent_only(&mut self, _: &mut Request) -> Outcome {
        require!(self.features.recent, Rule::UnknownCommand, "this firmware does not offer it");
        Ok(())
    }
}
