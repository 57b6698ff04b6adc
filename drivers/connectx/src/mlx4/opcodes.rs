//! Firmware commands and their statuses (Linux include/linux/mlx4/cmd.h, and `CMD_STAT_*` of mlx4/cmd.c).

use crate::Error;
use crate::common::opcode::{self, Opcode, REPORT, opcodes};

opcodes! {
    QUERY_DEV_CAP = 0x03,
    QUERY_FW = 0x04,
    QUERY_ADAPTER = 0x06,
    INIT_HCA = 0x07,
    CLOSE_HCA = 0x08,
    INIT_PORT = 0x09,
    CLOSE_PORT = 0x0a,
    SET_PORT = 0x0c,
    SW2HW_MPT = 0x0d,
    HW2SW_MPT = 0x0f,
    MAP_EQ = 0x12,
    SW2HW_EQ = 0x13,
    HW2SW_EQ = 0x14,
    SW2HW_CQ = 0x16,
    HW2SW_CQ = 0x17,
    RST2INIT_QP = 0x19,
    INIT2RTR_QP = 0x1a,
    RTR2RTS_QP = 0x1b,
    RTS2RTS_QP = 0x1c,
    SQERR2RTS_QP = 0x1d,
    RTS2SQD_QP = 0x1f,
    SQD2RTS_QP = 0x20,
    QUERY_QP = 0x22,
    CONF_SPECIAL_QP = 0x23,
    MAD_IFC = 0x24,
    WRITE_MCG = 0x26,
    MGID_HASH = 0x27,
    MODIFY_CQ = 0x2c,
    INIT2INIT_QP = 0x2d,
    MOD_STAT_CFG = 0x34,
    SW2HW_SRQ = 0x35,
    HW2SW_SRQ = 0x36,
    QUERY_SRQ = 0x37,
    SQD2SQD_QP = 0x38,
    ARM_SRQ = 0x40,
    QUERY_PORT = 0x43,
    SET_MCAST_FLTR = 0x48,
    SENSE_PORT = 0x4d,
    QUERY_FUNC = 0x56,
    SET_NODE = 0x5a,
    MAD_DEMUX = 0x203,
    RUN_FW = 0xff6,
    UNMAP_ICM = 0xff9,
    MAP_ICM = 0xffa,
    UNMAP_ICM_AUX = 0xffb,
    MAP_ICM_AUX = 0xffc,
    SET_ICM_SIZE = 0xffd,
    UNMAP_FA = 0xffe,
    MAP_FA = 0xfff,
}

pub const TO_ERROR_QP: Opcode = Opcode { name: "2ERR_QP", number: 0x1e };
pub const TO_RESET_QP: Opcode = Opcode { name: "2RST_QP", number: 0x21 };

/// Linux takes this, too, to mean that the card lacks room (`mlx4_status_to_errno`).
pub const STATUS_BAD_SIZE: u8 = 0x40;

/// Says what a status means, and what the operator can do.
pub fn refusal(opcode: Opcode, status: u8) -> Error {
    let (meaning, remedy) = match status {
        0x0b => ("corrupt firmware image", "write the card's firmware again with mstflint"),
        0x0c => ("context memory not mapped", REPORT),
        0x20 => ("bad segment", REPORT),
        0x21 => ("a memory window is bound to the region", "unbind or free that window first"),
        0x50 => ("not the card's primary function", "name the card's first PCI function in the config"),
        _ => opcode::explain(status),
    };
    Error::Command { command: opcode.name, status, syndrome: None, meaning, remedy }
}
