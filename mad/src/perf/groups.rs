//! The optional counter attributes, most of which repeat one counter for each VL, SL or physical lane.
//!
//! Offsets, widths and labels: rdma-core libibmad/fields.c. Attribute ids: libibmad/mad.h `GSI_ATTR_ID`.

use crate::{Field, Show};

/// An attribute of the performance class. Byte 1 of each selects the port.
#[derive(Clone, Copy, Debug)]
pub struct CounterGroup {
    pub id: u16,
    /// What the stock tools call it.
    pub name: &'static str,
    selectors: &'static [Field],
    counters: &'static [&'static [Field]],
}

impl CounterGroup {
    /// Every field, in the order of the stock dumps.
    pub fn fields(&self) -> impl Iterator<Item = &'static Field> + use<> {
        self.selectors.iter().chain(self.counters())
    }

    /// The fields that are not selectors.
    pub fn counters(&self) -> impl Iterator<Item = &'static Field> + use<> {
        self.counters.iter().copied().flatten()
    }

    /// The mask with which a Set chooses the counters to clear.
    pub fn counter_select(&self) -> Option<&'static Field> {
        self.selectors.get(1)
    }
}

const fn decimal(name: &'static str, label: &'static str, offset: usize, width: usize) -> Field {
    Field { name, label, offset, width, show: Show::Decimal }
}

const fn hex(name: &'static str, label: &'static str, offset: usize, width: usize) -> Field {
    Field { name, label, offset, width, show: Show::Hex }
}

/// Adjacent fields of one width, numbered from zero.
macro_rules! series {
    (12 $($field:tt)*) => { series!([0 1 2 3 4 5 6 7 8 9 10 11] $($field)*) };
    (15 $($field:tt)*) => { series!([0 1 2 3 4 5 6 7 8 9 10 11 12 13 14] $($field)*) };
    (16 $($field:tt)*) => { series!([0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] $($field)*) };
    ([$($n:literal)*] $show:ident($name:literal, $label:literal, $offset:literal, $width:literal)) => {
        &[$($show(concat!($name, "_", $n), concat!($label, $n), $offset + $n * $width, $width)),*]
    };
}

const PORT_SELECT: Field = decimal("port_select", "PortSelect", 8, 8);
const SELECTORS: &[Field] = &[PORT_SELECT, hex("counter_select", "CounterSelect", 16, 16)];
const WIDE_SELECTORS: &[Field] = &[PORT_SELECT, hex("counter_select", "CounterSelect", 64, 64)];

macro_rules! groups {
    ($($constant:ident = $id:literal, $name:literal, $selectors:expr, $counters:expr;)*) => {$(
        pub const $constant: CounterGroup =
            CounterGroup { id: $id, name: $name, selectors: $selectors, counters: &$counters };
    )*};
}

const BLOCK_ERRORS: &[Field] = &[
    decimal("sync_header_errors", "SyncHeaderErrorCounter", 128, 16),
    decimal("unknown_blocks", "UnknownBlockCounter", 144, 16),
];

groups! {
    SAMPLES_CONTROL = 0x10, "PortSamplesControl", &[], [
        &[
            hex("opcode", "OpCode", 0, 8),
            PORT_SELECT,
            hex("tick", "Tick", 16, 8),
            decimal("counter_width", "CounterWidth", 29, 3),
            hex("counter_mask_0", "CounterMask0", 34, 3),
            hex("counter_masks_1_to_9", "CounterMasks1to9", 37, 27),
            hex("counter_masks_10_to_14", "CounterMasks10to14", 65, 15),
            decimal("sample_mechanisms", "SampleMechanisms", 80, 8),
            decimal("sample_status", "SampleStatus", 94, 2),
            hex("option_mask", "OptionMask", 96, 64),
            hex("vendor_mask", "VendorMask", 160, 64),
            decimal("sample_start", "SampleStart", 224, 32),
            decimal("sample_interval", "SampleInterval", 256, 32),
            hex("tag", "Tag", 288, 16),
        ],
        series!(15 hex("counter_select", "CounterSelect", 304, 16)),
        &[hex("samples_only_option_mask", "SamplesOnlyOptionMask", 576, 64)],
    ];
    RECEIVE_ERROR_DETAILS = 0x15, "PortRcvErrorDetails", SELECTORS, [&[
        decimal("local_physical_errors", "PortLocalPhysicalErrors", 32, 16),
        decimal("malformed_packets", "PortMalformedPktErrors", 48, 16),
        decimal("buffer_overruns", "PortBufferOverrunErrors", 64, 16),
        decimal("dlid_mapping_errors", "PortDLIDMappingErrors", 80, 16),
        decimal("vl_mapping_errors", "PortVLMappingErrors", 96, 16),
        decimal("looping_errors", "PortLoopingErrors", 112, 16),
    ]];
    TRANSMIT_DISCARD_DETAILS = 0x16, "PortXmitDiscardDetails", SELECTORS, [&[
        decimal("inactive_discards", "PortInactiveDiscards", 32, 16),
        decimal("neighbor_mtu_discards", "PortNeighborMTUDiscards", 48, 16),
        decimal("switch_lifetime_discards", "PortSwLifetimeLimitDiscards", 64, 16),
        decimal("head_of_queue_discards", "PortSwHOQLifetimeLimitDiscards", 80, 16),
    ]];
    OPCODE_RECEIVE = 0x17, "PortOpRcvCounters", SELECTORS, [&[
        decimal("receive_packets", "PortOpRcvPkts", 32, 32),
        decimal("receive_data", "PortOpRcvData", 64, 32),
    ]];
    FLOW_CONTROL = 0x18, "PortFlowCtlCounters", SELECTORS, [&[
        decimal("transmit_packets", "PortXmitFlowPkts", 32, 32),
        decimal("receive_packets", "PortRcvFlowPkts", 64, 32),
    ]];
    VL_OPCODE_PACKETS = 0x19, "PortVLOpPackets", SELECTORS,
        [series!(16 decimal("vl", "PortVLOpPackets", 32, 16))];
    VL_OPCODE_DATA = 0x1a, "PortVLOpData", SELECTORS,
        [series!(16 decimal("vl", "PortVLOpData", 32, 32))];
    VL_FLOW_CONTROL_ERRORS = 0x1b, "PortVLXmitFlowCtlUpdateErrors", SELECTORS,
        [series!(16 decimal("vl", "PortVLXmitFlowCtlUpdateErrors", 32, 2))];
    VL_TRANSMIT_WAIT = 0x1c, "PortVLXmitWaitCounters", SELECTORS,
        [series!(16 decimal("vl", "PortVLXmitWait", 32, 16))];
    EXTENDED_SPEEDS = 0x1f, "PortExtendedSpeedsCounters", WIDE_SELECTORS, [
        BLOCK_ERRORS,
        series!(12 decimal("detected_errors_lane", "ErrorDetectionCounterLane", 160, 16)),
        series!(12 decimal("correctable_blocks_lane", "FECCorrectableBlockCtrLane", 352, 32)),
        series!(12 decimal("uncorrectable_blocks_lane", "FECUncorrectableBlockCtrLane", 736, 32)),
    ];
    EXTENDED_SPEEDS_RS_FEC = 0x1f, "PortExtendedSpeedsCounters with RS-FEC Active", WIDE_SELECTORS, [
        BLOCK_ERRORS,
        series!(12 decimal("correctable_symbols_lane", "FECCorrectableSymbolCtrLane", 352, 32)),
        &[
            decimal("correctable_blocks", "PortFECCorrectableBlockCtr", 1120, 32),
            decimal("uncorrectable_blocks", "PortFECUncorrectableBlockCtr", 1152, 32),
            decimal("corrected_symbols", "PortFECCorrectedSymbolCtr", 1184, 32),
        ],
    ];
    VL_CONGESTION = 0x30, "SwPortVLCongestion", SELECTORS,
        [series!(16 decimal("vl", "SWPortVLCongestion", 32, 16))];
    RECEIVE_CONGESTION = 0x31, "PortRcvConCtrl", SELECTORS, [&[
        decimal("fecn_packets", "PortPktRcvFECN", 32, 32),
        decimal("becn_packets", "PortPktRcvBECN", 64, 32),
    ]];
    SL_RECEIVE_FECN = 0x32, "PortSLRcvFECN", SELECTORS,
        [series!(16 decimal("sl", "PortSLRcvFECN", 32, 32))];
    SL_RECEIVE_BECN = 0x33, "PortSLRcvBECN", SELECTORS,
        [series!(16 decimal("sl", "PortSLRcvBECN", 32, 32))];
    TRANSMIT_CONGESTION = 0x34, "PortXmitConCtrl", SELECTORS,
        [&[decimal("congested_time", "PortXmitTimeCong", 32, 32)]];
    VL_TRANSMIT_CONGESTION = 0x35, "PortVLXmitTimeCong", SELECTORS,
        [series!(15 decimal("vl", "PortVLXmitTimeCong", 32, 32))];
    SL_TRANSMIT_DATA = 0x36, "PortXmitDataSL", SELECTORS,
        [series!(16 decimal("sl", "XmtDataSL", 32, 32))];
    SL_RECEIVE_DATA = 0x37, "PortRcvDataSL", SELECTORS,
        [series!(16 decimal("sl", "RcvDataSL", 32, 32))];
}
