//! The firmware's commands: their numbers, their sizes and when each may come; and those that start and stop it.

use std::ops::RangeInclusive;

use super::{Device, Stage};
use crate::BOARD_ID;
use crate::bytes::{be32, only_known_bits, put32};
use crate::field::Field;
use crate::record::{Outcome, Rule, Verdict, refusal, require};

// Statuses (`MLX5_CMD_STAT_*`).
pub(super) const BAD_PARAMETER: u8 = 0x03;
pub(super) const EXCEEDS_LIMIT: u8 = 0x08;
pub(super) const NO_RESOURCES: u8 = 0x0f;
pub(super) const BAD_PACKET: u8 = 0x30;

/// Where most commands have the number of their object, and where those that make one return it.
pub(super) const NUMBER: Field = Field(0x48, 24);

/// A command as its handler sees it. Input and output have the whole size of their structures, or more.
pub(super) struct Request<'a> {
    pub opcode: u16,
    pub op_mod: u16,
    pub input: &'a [u8],
    /// How much of it the driver gave.
    pub input_len: usize,
    /// Starts zeroed.
    pub output: &'a mut [u8],
    pub output_len: usize,
}

pub(super) struct Definition {
    opcode: u16,
    pub name: &'static str,
    stages: RangeInclusive<Stage>,
    largest_op_mod: u16,
    /// The bits that the input's third and fourth words may have.
    head: [u32; 2],
    /// The least that the driver must give, and make room for.
    least: (usize, usize),
    pub sizes: (usize, usize),
    run: fn(&mut Device, &mut Request) -> Outcome,
}

const FIRST: RangeInclusive<Stage> = Stage::Disabled..=Stage::Disabled;
const ANY: RangeInclusive<Stage> = Stage::Disabled..=Stage::Open;
const SETUP: RangeInclusive<Stage> = Stage::Enabled..=Stage::Enabled;
const ENABLED: RangeInclusive<Stage> = Stage::Enabled..=Stage::Open;
const OPEN: RangeInclusive<Stage> = Stage::Open..=Stage::Open;

const NONE: [u32; 2] = [0, 0];
const OBJECT: [u32; 2] = [0xff_ffff, 0];
/// The port of the function's own virtual port.
const PORT: [u32; 2] = [0xf_0000, 0];

macro_rules! commands {
    ($($name:ident $opcode:literal $stages:ident $op_mod:literal $head:expr, $least:expr, $sizes:expr, $run:ident;)+) => {
        #[allow(dead_code, reason = "few commands are named outside the table")]
        mod opcodes {
            $(pub const $name: u16 = $opcode;)+
        }

        const DEFINITIONS: &[Definition] = &[$(Definition {
            opcode: opcodes::$name,
            name: stringify!($name),
            stages: $stages,
            largest_op_mod: $op_mod,
            head: $head,
            least: $least,
            sizes: $sizes,
            run: Device::$run,
        }),+];
    };
}
pub(super) use opcodes::*;

commands! {
    MAD_IFC                   0x50d OPEN    3    [0xffff_00ff, 0],   (0x110, 0x110), (0x110, 0x110), mad_ifc;
    QUERY_HCA_CAP             0x100 ENABLED 0xff NONE,               (8, 0x20),      (0, 0x1010),    query_hca_cap;
    QUERY_ADAPTER             0x101 ENABLED 0    NONE,               (8, 0x110),     (0, 0x110),     query_adapter;
    INIT_HCA                  0x102 SETUP   0    NONE,               (8, 8),         (0, 0),         init_hca;
    TEARDOWN_HCA              0x103 OPEN    0    NONE,               (8, 8),         (0, 0),         teardown_hca;
    ENABLE_HCA                0x104 FIRST   0    NONE,               (8, 8),         (0, 0),         enable_hca;
    DISABLE_HCA               0x105 SETUP   0    NONE,               (8, 8),         (0, 0),         disable_hca;
    QUERY_PAGES               0x107 ENABLED 3    NONE,               (8, 16),        (0, 0),         query_pages;
    MANAGE_PAGES              0x108 ENABLED 2    [0, !0],            (16, 8),        (0, 0),         manage_pages;
    SET_HCA_CAP               0x109 ENABLED 0xff NONE,               (0x110, 8),     (0x1010, 0),    set_hca_cap;
    QUERY_ISSI                0x10a ENABLED 0    NONE,               (8, 0x70),      (0, 0x70),      query_issi;
    SET_ISSI                  0x10b SETUP   0    [0xffff, 0],        (12, 8),        (0, 0),         set_issi;
    CREATE_MKEY               0x200 OPEN    0    NONE,               (0x110, 12),    (0x110, 0),     create_mkey;
    DESTROY_MKEY              0x202 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    QUERY_SPECIAL_CONTEXTS    0x203 OPEN    0    NONE,               (8, 16),        (0, 0),         query_special_contexts;
    CREATE_EQ                 0x301 OPEN    0    NONE,               (0x118, 12),    (0x110, 0),     create_eq;
    DESTROY_EQ                0x302 OPEN    0    [0xff, 0],          (12, 8),        (0, 0),         destroy;
    CREATE_CQ                 0x400 OPEN    0    NONE,               (0x118, 12),    (0x110, 0),     create_cq;
    DESTROY_CQ                0x401 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    MODIFY_CQ                 0x403 OPEN    1    [0xff_ffff, !0],    (0x50, 8),      (0x110, 0),     modify_cq;
    CREATE_QP                 0x500 OPEN    0    NONE,               (0x110, 12),    (0x110, 0),     create_qp;
    DESTROY_QP                0x501 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    RST2INIT_QP               0x502 OPEN    0    OBJECT,             (0x100, 8),     (0x110, 0),     modify_qp;
    INIT2RTR_QP               0x503 OPEN    0    OBJECT,             (0x100, 8),     (0x110, 0),     modify_qp;
    RTR2RTS_QP                0x504 OPEN    0    OBJECT,             (0x100, 8),     (0x110, 0),     modify_qp;
    RTS2RTS_QP                0x505 OPEN    0    OBJECT,             (0x100, 8),     (0x110, 0),     modify_qp;
    SQERR2RTS_QP              0x506 OPEN    0    OBJECT,             (0x100, 8),     (0x110, 0),     modify_qp;
    TO_ERR_QP                 0x507 OPEN    0    OBJECT,             (12, 8),        (0, 0),         fail_qp;
    TO_RST_QP                 0x50a OPEN    0    OBJECT,             (12, 8),        (0, 0),         reset_qp;
    QUERY_QP                  0x50b OPEN    0    OBJECT,             (12, 0x100),    (0, 0x110),     query_qp;
    SQD_RTS_QP                0x50c OPEN    0    OBJECT,             (0x100, 8),     (0x110, 0),     modify_qp;
    INIT2INIT_QP              0x50e OPEN    0    OBJECT,             (0x100, 8),     (0x110, 0),     modify_qp;
    CREATE_XRC_SRQ            0x705 OPEN    0    NONE,               (0x118, 12),    (0x110, 0),     create_xrc_srq;
    DESTROY_XRC_SRQ           0x706 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    QUERY_XRC_SRQ             0x707 OPEN    0    OBJECT,             (12, 0x50),     (0, 0x110),     query_xrc_srq;
    ARM_XRC_SRQ               0x708 OPEN    1    [0xff_ffff, 0xffff], (16, 8),       (0, 0),         arm_xrc_srq;
    QUERY_VPORT_STATE         0x750 OPEN    2    NONE,               (8, 16),        (0, 0),         query_vport_state;
    MODIFY_VPORT_STATE        0x751 OPEN    2    [0, 0xf0],          (16, 8),        (0, 0),         acknowledge;
    QUERY_NIC_VPORT_CONTEXT   0x754 ENABLED 0    [0, 0x0700_0000],   (8, 0x110),     (0, 0x110),     query_nic_vport_context;
    MODIFY_NIC_VPORT_CONTEXT  0x755 OPEN    0    [0, 0x2ffe],        (0x200, 8),     (0x200, 0),     modify_nic_vport_context;
    SET_ROCE_ADDRESS          0x761 OPEN    0    [0xffff_000f, 0],   (0x30, 8),      (0, 0),         acknowledge;
    QUERY_HCA_VPORT_CONTEXT   0x762 OPEN    0    PORT,               (12, 0x80),     (0, 0x210),     query_hca_vport_context;
    MODIFY_HCA_VPORT_CONTEXT  0x763 OPEN    0    PORT,               (0x60, 8),      (0x210, 0),     modify_hca_vport_context;
    QUERY_HCA_VPORT_GID       0x764 OPEN    0    [0xf_0000, 0xffff], (16, 0x20),     (0, 0),         query_hca_vport_gid;
    QUERY_HCA_VPORT_PKEY      0x765 OPEN    0    [0xf_0000, 0xffff], (16, 0x14),     (0, 0),         query_hca_vport_pkey;
    QUERY_VPORT_COUNTER       0x770 OPEN    0    PORT,               (12, 0x10),     (0x20, 0x210),  query_vport_counter;
    ALLOC_Q_COUNTER           0x771 OPEN    0    NONE,               (8, 12),        (0, 0),         allocate;
    DEALLOC_Q_COUNTER         0x772 OPEN    0    [0xff, 0],          (12, 8),        (0, 0),         destroy;
    QUERY_Q_COUNTER           0x773 OPEN    0    NONE,               (0x20, 8),      (0, 0),         acknowledge;
    ALLOC_PD                  0x800 OPEN    0    NONE,               (8, 12),        (0, 0),         allocate;
    DEALLOC_PD                0x801 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    ALLOC_UAR                 0x802 OPEN    0    NONE,               (8, 12),        (0, 0),         allocate;
    DEALLOC_UAR               0x803 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    ACCESS_REG                0x805 ENABLED 1    [0xffff, !0],       (0x14, 8),      (0x110, 0x110), access_reg;
    ATTACH_TO_MCG             0x806 OPEN    0    OBJECT,             (0x20, 8),      (0, 0),         attach_to_mcg;
    DETACH_FROM_MCG           0x807 OPEN    0    OBJECT,             (0x20, 8),      (0, 0),         detach_from_mcg;
    NOP                       0x80d ANY     0    NONE,               (8, 8),         (0, 0),         acknowledge;
    ALLOC_XRCD                0x80e OPEN    0    NONE,               (8, 12),        (0, 0),         allocate;
    DEALLOC_XRCD              0x80f OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    ALLOC_TRANSPORT_DOMAIN    0x816 OPEN    0    NONE,               (8, 12),        (0, 0),         allocate;
    DEALLOC_TRANSPORT_DOMAIN  0x817 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    QUERY_CONG_STATISTICS     0x826 OPEN    0    [1 << 31, 0],       (8, 8),         (0, 0),         acknowledge;
    ADD_VXLAN_UDP_DPORT       0x827 OPEN    0    [0, 0xffff],        (16, 8),        (0, 0),         acknowledge;
    DELETE_VXLAN_UDP_DPORT    0x828 OPEN    0    [0, 0xffff],        (16, 8),        (0, 0),         acknowledge;
    SET_L2_TABLE_ENTRY        0x829 OPEN    0    NONE,               (0x28, 8),      (0, 0),         acknowledge;
    DELETE_L2_TABLE_ENTRY     0x82b OPEN    0    NONE,               (0x18, 8),      (0, 0),         acknowledge;
    CREATE_TIR                0x900 OPEN    0    NONE,               (0x110, 12),    (0x110, 0),     create_tir;
    MODIFY_TIR                0x901 OPEN    0    OBJECT,             (0x110, 8),     (0x110, 0),     modify_tir;
    DESTROY_TIR               0x902 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    CREATE_SQ                 0x904 OPEN    0    NONE,               (0x118, 12),    (0x110, 0),     create_sq;
    MODIFY_SQ                 0x905 OPEN    0    [0xf0ff_ffff, 0],   (0x24, 8),      (0x110, 0),     modify_work_queue;
    DESTROY_SQ                0x906 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    CREATE_RQ                 0x908 OPEN    0    NONE,               (0x118, 12),    (0x110, 0),     create_rq;
    MODIFY_RQ                 0x909 OPEN    0    [0xf0ff_ffff, 0],   (0x24, 8),      (0x110, 0),     modify_work_queue;
    DESTROY_RQ                0x90a OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    CREATE_RMP                0x90c OPEN    0    NONE,               (0x118, 12),    (0x110, 0),     create_rmp;
    MODIFY_RMP                0x90d OPEN    0    [0xf0ff_ffff, 0],   (0x58, 8),      (0x110, 0),     modify_rmp;
    DESTROY_RMP               0x90e OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    QUERY_RMP                 0x90f OPEN    0    OBJECT,             (12, 0x74),     (0, 0x110),     query_rmp;
    CREATE_TIS                0x912 OPEN    0    NONE,               (0xc0, 12),     (0xc0, 0),      create_tis;
    DESTROY_TIS               0x914 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    CREATE_RQT                0x916 OPEN    0    NONE,               (0x114, 12),    (0x114, 0),     create_rqt;
    MODIFY_RQT                0x917 OPEN    0    OBJECT,             (0x114, 8),     (0x114, 0),     modify_rqt;
    DESTROY_RQT               0x918 OPEN    0    OBJECT,             (12, 8),        (0, 0),         destroy;
    SET_FLOW_TABLE_ROOT       0x92f OPEN    0    NONE,               (0x18, 8),      (0x40, 0),      set_flow_table_root;
    CREATE_FLOW_TABLE         0x930 OPEN    0    NONE,               (0x20, 12),     (0x40, 0),      create_flow_table;
    DESTROY_FLOW_TABLE        0x931 OPEN    0    NONE,               (0x18, 8),      (0x40, 0),      destroy_flow_table;
    CREATE_FLOW_GROUP         0x933 OPEN    0    NONE,               (0x40, 12),     (0x400, 0),     create_flow_group;
    DESTROY_FLOW_GROUP        0x934 OPEN    0    NONE,               (0x1c, 8),      (0x40, 0),      destroy_flow_group;
    SET_FLOW_TABLE_ENTRY      0x936 OPEN    0    NONE,               (0x340, 8),     (0x340, 0),     set_flow_table_entry;
    DELETE_FLOW_TABLE_ENTRY   0x938 OPEN    0    NONE,               (0x24, 8),      (0x40, 0),      delete_flow_table_entry;
    MODIFY_FLOW_TABLE         0x93c OPEN    0    [0, 1],             (0x20, 8),      (0x40, 0),      modify_flow_table;
}

pub(super) fn find(opcode: u16) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|definition| definition.opcode == opcode)
}

pub(crate) fn command_name(opcode: u16) -> Option<&'static str> {
    match opcode {
        TO_ERR_QP => Some("2ERR_QP"),
        TO_RST_QP => Some("2RST_QP"),
        _ => find(opcode).map(|definition| definition.name),
    }
}

/// The status that a refused command ends with.
pub(super) fn status_of(rule: Rule) -> u8 {
    match rule {
        Rule::UnmappedDma => 0x01,
        Rule::UnknownCommand | Rule::Unmodelled => 0x02,
        Rule::OutOfOrder => 0x04,
        Rule::ReservedNumber => 0x05,
        Rule::BadState => 0x09,
        Rule::UnbackedContext => NO_RESOURCES,
        Rule::TooShort => 0x50,
        _ => BAD_PARAMETER,
    }
}

impl Device {
    pub(super) fn execute(&mut self, definition: Option<&Definition>, request: &mut Request) -> Outcome {
        let Request { opcode, op_mod, input_len, output_len, .. } = *request;
        let definition = definition.ok_or_else(|| refusal!(Rule::UnknownCommand, "opcode {opcode:#x}"))?;
        let when = match self.firmware.stage {
            Stage::Disabled => "before ENABLE_HCA",
            Stage::Enabled => "between ENABLE_HCA and INIT_HCA, or after TEARDOWN_HCA",
            Stage::Open => "between INIT_HCA and TEARDOWN_HCA",
        };
        require!(definition.stages.contains(&self.firmware.stage), Rule::OutOfOrder, "not allowed {when}");
        let ([third, fourth], (least_input, least_output)) = (definition.head, definition.least);
        only_known_bits(&request.input[..16], &[(0, 1, 0xffff_0000), (4, 1, 0xffff), (8, 1, third), (12, 1, fourth)])?;
        require!(op_mod <= definition.largest_op_mod, Rule::UnknownBit, "opcode modifier {op_mod:#x}");
        require!(input_len >= least_input, Rule::TooShort, "{input_len} bytes of input, not {least_input}");
        require!(
            output_len >= least_output,
            Rule::TooShort,
            "room for {output_len} bytes of output, not {least_output}"
        );
        (definition.run)(self, request)
    }

    /// For commands that change nothing in the model. Counters that they return are zero.
    fn acknowledge(&mut self, _: &mut Request) -> Outcome {
        Ok(())
    }

    fn enable_hca(&mut self, _: &mut Request) -> Outcome {
        self.firmware.stage = Stage::Enabled;
        Ok(())
    }

    /// Pages that were not taken back stay the firmware's until a reset.
    fn disable_hca(&mut self, _: &mut Request) -> Outcome {
        (self.firmware.stage, self.firmware.issi) = (Stage::Disabled, 0);
        self.firmware.settings = Default::default();
        Ok(())
    }

    fn query_issi(&mut self, request: &mut Request) -> Outcome {
        put32(request.output, 0x08, self.firmware.issi);
        put32(request.output, 0x6c, 1 << 1);
        Ok(())
    }

    fn set_issi(&mut self, request: &mut Request) -> Outcome {
        let issi = be32(request.input, 8);
        require!(issi == 1, Rule::BadParameter, "interface step {issi} is not offered");
        self.firmware.issi = issi;
        Ok(())
    }

    pub(super) fn require_issi(&self) -> Verdict {
        require!(self.firmware.issi == 1, Rule::OutOfOrder, "SET_ISSI has not chosen the interface that has this");
        Ok(())
    }

    fn init_hca(&mut self, _: &mut Request) -> Outcome {
        self.require_init_pages()?;
        self.firmware.stage = Stage::Open;
        self.open_port();
        Ok(())
    }

    fn teardown_hca(&mut self, _: &mut Request) -> Outcome {
        self.close_hca();
        self.firmware.pages.forget_request();
        self.firmware.stage = Stage::Enabled;
        Ok(())
    }

    /// `query_adapter_param_block`: Mellanox's OUI and PCI vendor id, and the board.
    fn query_adapter(&mut self, request: &mut Request) -> Outcome {
        put32(request.output, 0x28, 0x02c9);
        put32(request.output, 0x2c, 0x15b3);
        request.output[0x100..][..BOARD_ID.len()].copy_from_slice(BOARD_ID.as_bytes());
        Ok(())
    }
}
