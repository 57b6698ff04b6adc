//! Firmware commands, registers and statuses (`MLX5_CMD_OP_*` of mlx5_ifc.h, `MLX5_REG_*` of driver.h).

use crate::Error;
use crate::common::opcode::{self, Opcode, REPORT, RETRY, opcodes};

opcodes! {
    QUERY_HCA_CAP = 0x100,
    QUERY_ADAPTER = 0x101,
    INIT_HCA = 0x102,
    TEARDOWN_HCA = 0x103,
    ENABLE_HCA = 0x104,
    DISABLE_HCA = 0x105,
    QUERY_PAGES = 0x107,
    MANAGE_PAGES = 0x108,
    SET_HCA_CAP = 0x109,
    QUERY_ISSI = 0x10a,
    SET_ISSI = 0x10b,
    CREATE_MKEY = 0x200,
    DESTROY_MKEY = 0x202,
    CREATE_EQ = 0x301,
    DESTROY_EQ = 0x302,
    CREATE_CQ = 0x400,
    DESTROY_CQ = 0x401,
    MODIFY_CQ = 0x403,
    CREATE_QP = 0x500,
    DESTROY_QP = 0x501,
    RST2INIT_QP = 0x502,
    INIT2RTR_QP = 0x503,
    RTR2RTS_QP = 0x504,
    RTS2RTS_QP = 0x505,
    SQERR2RTS_QP = 0x506,
    QUERY_QP = 0x50b,
    SQD_RTS_QP = 0x50c,
    MAD_IFC = 0x50d,
    INIT2INIT_QP = 0x50e,
    CREATE_XRC_SRQ = 0x705,
    DESTROY_XRC_SRQ = 0x706,
    QUERY_XRC_SRQ = 0x707,
    ARM_XRC_SRQ = 0x708,
    QUERY_VPORT_STATE = 0x750,
    MODIFY_VPORT_STATE = 0x751,
    QUERY_NIC_VPORT_CONTEXT = 0x754,
    MODIFY_NIC_VPORT_CONTEXT = 0x755,
    QUERY_HCA_VPORT_CONTEXT = 0x762,
    MODIFY_HCA_VPORT_CONTEXT = 0x763,
    QUERY_HCA_VPORT_GID = 0x764,
    QUERY_HCA_VPORT_PKEY = 0x765,
    ALLOC_PD = 0x800,
    DEALLOC_PD = 0x801,
    ALLOC_UAR = 0x802,
    DEALLOC_UAR = 0x803,
    ACCESS_REG = 0x805,
    ATTACH_TO_MCG = 0x806,
    DETACH_FROM_MCG = 0x807,
    NOP = 0x80d,
    ALLOC_XRCD = 0x80e,
    DEALLOC_XRCD = 0x80f,
    ALLOC_TRANSPORT_DOMAIN = 0x816,
    DEALLOC_TRANSPORT_DOMAIN = 0x817,
    CREATE_TIR = 0x900,
    DESTROY_TIR = 0x902,
    CREATE_SQ = 0x904,
    MODIFY_SQ = 0x905,
    DESTROY_SQ = 0x906,
    CREATE_RQ = 0x908,
    MODIFY_RQ = 0x909,
    DESTROY_RQ = 0x90a,
    CREATE_RMP = 0x90c,
    MODIFY_RMP = 0x90d,
    DESTROY_RMP = 0x90e,
    QUERY_RMP = 0x90f,
    CREATE_TIS = 0x912,
    DESTROY_TIS = 0x914,
    SET_FLOW_TABLE_ROOT = 0x92f,
    CREATE_FLOW_TABLE = 0x930,
    DESTROY_FLOW_TABLE = 0x931,
    CREATE_FLOW_GROUP = 0x933,
    DESTROY_FLOW_GROUP = 0x934,
    SET_FLOW_TABLE_ENTRY = 0x936,
    DELETE_FLOW_TABLE_ENTRY = 0x938,
}

pub const TO_ERROR_QP: Opcode = Opcode { name: "2ERR_QP", number: 0x507 };
pub const TO_RESET_QP: Opcode = Opcode { name: "2RST_QP", number: 0x50a };

pub mod register {
    pub const PCAP: u16 = 0x5001;
    pub const PMTU: u16 = 0x5003;
    pub const PTYS: u16 = 0x5004;
    pub const PAOS: u16 = 0x5006;
    pub const PVLC: u16 = 0x500f;
    pub const NODE_DESCRIPTION: u16 = 0x6001;
    pub const HOST_ENDIANNESS: u16 = 0x7004;
}

/// Says what a status means, and what the operator can do. The syndrome tells the vendor which check failed.
pub fn refusal(opcode: Opcode, status: u8, syndrome: u32) -> Error {
    let (meaning, remedy) = match status {
        0x07 => ("firmware not ready", RETRY),
        0x0f => ("no resources", "free some queues or memory regions, or load the card again"),
        0x50 => ("bad input length", REPORT),
        0x51 => ("bad output length", REPORT),
        _ => opcode::explain(status),
    };
    Error::Command { command: opcode.name, status, syndrome: Some(syndrome).filter(|&code| code != 0), meaning, remedy }
}

/// Why firmware did not take a command at all (core/cmd.c `deliv_status_to_str`).
pub fn undelivered(status: u8) -> &'static str {
    match status {
        0x01 => "wrong signature",
        0x02 => "wrong token",
        0x03 => "wrong block number",
        0x04 | 0x05 => "misaligned mailbox",
        0x06 => "internal error",
        0x07 | 0x08 => "wrong length",
        0x09 => "reserved field set",
        0x10 => "wrong descriptor type",
        _ => "unknown status",
    }
}
