//! What the function says it can do: QUERY_HCA_CAP and SET_HCA_CAP.
//!
//! The values are those that a ConnectX-4 Lx with firmware 14.12.1220, an Ethernet card, gave to Linux in the trace
//! that the Snabb project published. Each departure is marked.

use super::commands::Request;
use super::features::Management;
use super::{Device, Stage};
use crate::bytes::{be32, put32};
use crate::field::Field;
use crate::hca::receive::MAX_RECEIVE_WQE;
use crate::hca::transitions::LOG_MAX_MESSAGE;
use crate::record::{Outcome, Rule, Verdict, refusal, require};

// `mlx5_cap_type`.
const GENERAL: u16 = 0;
const ETHERNET_OFFLOADS: u16 = 1;
const ATOMIC: u16 = 3;
const ROCE: u16 = 4;
const FLOW_TABLES: u16 = 7;
const SWITCH_FLOW_TABLES: u16 = 8;
const SWITCH: u16 = 9;
const GENERAL_2: u16 = 0x20;

pub(super) const LOG_MAX_WORK_REQUESTS: u32 = 15;
pub(super) const LOG_MAX_ENTRIES: u32 = 22;
pub(super) const MAX_GROUP_MEMBERS: u32 = 48;
pub(super) const CLOCK_MHZ: u32 = 275;

const GENERAL_SIZE: usize = 0x100;
const LOG_MAX_QP: Field = Field(0x09b, 5);
const ATOMICS_IN_HOST_ORDER: Field = Field(0x40, 2);

/// `cmd_hca_cap`.
const LIMITS: &[(Field, u32)] = &[
    (Field(0x080, 8), LOG_MAX_WORK_REQUESTS),   // log_max_srq_sz
    (Field(0x088, 8), LOG_MAX_WORK_REQUESTS),   // log_max_qp_sz
    (Field(0x0ab, 5), 23),                      // log_max_srq
    (Field(0x0c8, 8), LOG_MAX_ENTRIES),         // log_max_cq_sz
    (Field(0x0db, 5), 24),                      // log_max_cq
    (Field(0x0e0, 8), LOG_MAX_ENTRIES),         // log_max_eq_sz
    (Field(0x0ea, 6), 24),                      // log_max_mkey
    (Field(0x0fc, 4), 8),                       // log_max_eq
    (Field(0x100, 8), 4),                       // max_indirection
    (Field(0x109, 7), 64),                      // log_max_mrw_sz
    (Field(0x112, 6), 16),                      // log_max_bsf_list_size
    (Field(0x11a, 6), 16),                      // log_max_klm_list_size
    (Field(0x12a, 6), 4),                       // log_max_ra_req_dc
    (Field(0x13a, 6), 4),                       // log_max_ra_res_dc
    (Field(0x14a, 6), 4),                       // log_max_ra_req_qp
    (Field(0x15a, 6), 4),                       // log_max_ra_res_qp
    (Field(0x160, 1), 1),                       // end_pad
    (Field(0x161, 1), 1),                       // cc_query_allowed
    (Field(0x162, 1), 1),                       // cc_modify_allowed
    (Field(0x181, 1), 1),                       // vport_counters
    (Field(0x186, 10), 255),                    // max_qp_cnt
    (Field(0x1ab, 5), 16),                      // local_ca_ack_delay
    (Field(0x1b8, 8), 1),                       // num_ports
    (Field(0x1c3, 5), LOG_MAX_MESSAGE),         // log_max_msg
    (Field(0x1e0, 16), 1),                      // stat_rate_support
    (Field(0x1fc, 4), 1),                       // cqe_version
    (Field(0x200, 1), 1),                       // compact_address_vector
    (Field(0x201, 1), 1),                       // striding_rq
    (Field(0x20d, 2), 3),                       // no longer named
    (Field(0x214, 1), 1),                       // wq_signature
    (Field(0x215, 1), 1),                       // sctr_data_cqe
    (Field(0x21e, 1), 1),                       // atomic
    (Field(0x220, 1), 1),                       // cq_oi
    (Field(0x221, 1), 1),                       // cq_resize
    (Field(0x222, 1), 1),                       // cq_moderation
    (Field(0x226, 1), 1),                       // cq_eq_remap
    (Field(0x228, 1), 1),                       // block_lb_mc
    (Field(0x229, 1), 1),                       // no longer named
    (Field(0x22a, 1), 1),                       // scqe_break_moderation
    (Field(0x22b, 1), 1),                       // cq_period_start_from_cqe
    (Field(0x22c, 1), 1),                       // cd
    (Field(0x22e, 1), 1),                       // apm
    (Field(0x236, 1), 1),                       // qkv
    (Field(0x237, 1), 1),                       // pkv
    (Field(0x23c, 1), 1),                       // xrc
    (Field(0x23d, 1), 1),                       // ud
    (Field(0x23e, 1), 1),                       // uc
    (Field(0x23f, 1), 1),                       // rc
    (Field(0x24a, 6), 5),                       // uar_sz
    (Field(0x258, 8), 12),                      // log_pg_sz
    (Field(0x260, 1), 1),                       // bf
    (Field(0x262, 1), 1),                       // pad_tx_eth_packet
    (Field(0x26b, 5), 9),                       // log_bf_reg_size
    (Field(0x290, 16), 1024),                   // max_wqe_sz_sq
    (Field(0x2b0, 16), MAX_RECEIVE_WQE as u32), // max_wqe_sz_rq
    (Field(0x2d0, 16), 256),                    // max_wqe_sz_sq_dc
    (Field(0x2e7, 25), MAX_GROUP_MEMBERS),      // max_qp_mcg
    (Field(0x318, 8), 21),                      // log_max_mcg
    (Field(0x323, 5), 16),                      // log_max_transport_domain
    (Field(0x32b, 5), 24),                      // log_max_pd
    (Field(0x33b, 5), 24),                      // log_max_xrcd
    (Field(0x363, 5), 23),                      // log_max_rq
    (Field(0x36b, 5), 23),                      // log_max_sq
    (Field(0x373, 5), 23),                      // log_max_tir
    (Field(0x37b, 5), 23),                      // log_max_tis
    (Field(0x380, 1), 1),                       // basic_cyclic_rcv_wqe
    (Field(0x383, 5), 23),                      // log_max_rmp
    (Field(0x38b, 5), 16),                      // log_max_rqt
    (Field(0x393, 5), 9),                       // log_max_rqt_size
    (Field(0x3a3, 5), 9),                       // log_max_stride_sz_rq
    (Field(0x3ab, 5), 4),                       // log_min_stride_sz_rq
    (Field(0x3b3, 5), 6),                       // log_max_stride_sz_sq
    (Field(0x3bb, 5), 6),                       // log_min_stride_sz_sq
    (Field(0x3db, 5), LOG_MAX_WORK_REQUESTS),   // log_max_wq_sz
    (Field(0x3eb, 5), 12),                      // log_max_vlan_list
    (Field(0x3f3, 5), 14),                      // log_max_current_mc_list
    (Field(0x3fb, 5), 10),                      // log_max_current_uc_list
    (Field(0x483, 5), 16),                      // log_max_l2_table
    (Field(0x4c0, 32), CLOCK_MHZ),              // device_frequency_mhz
    (Field(0x5bf, 1), 1),                       // cqe_compression
    (Field(0x5c0, 16), 8),                      // cqe_compression_timeout
    (Field(0x5d0, 16), 16),                     // cqe_compression_max_num
    // A departure: the real firmware was too old to have it, and Linux warns without it.
    (Field(0x4e0, 32), 1000 * CLOCK_MHZ), // device_frequency_khz
];

/// What a driver may set, with its largest and its first value.
const SETTINGS: [(Field, u32, u32); 5] = [
    (LOG_MAX_QP, 23, 14),
    (Field(0x170, 16), 4, 0), // gid_table_size
    (Field(0x190, 16), 5, 0), // pkey_table_size
    (Field(0x210, 2), 3, 0),  // cmdif_checksum
    (Field(0x490, 16), 8, 0), // log_uar_page_sz
];

/// A departure: an InfiniBand function has none of these flags, since each describes Ethernet.
const ETHERNET_FLAGS: [Field; 6] = [
    Field(0x1a5, 1), // ets
    Field(0x1a6, 1), // nic_flow_table
    Field(0x1b6, 2), // port_type
    Field(0x21c, 1), // eth_net_offloads
    Field(0x21d, 1), // roce
    Field(0x3e0, 1), // nic_vport_change_event
];
/// `vport_group_manager` and `vhca_group_manager`, which a virtual function lacks.
const MANAGER_FLAGS: [Field; 2] = [Field(0x1a0, 1), Field(0x1a1, 1)];
const SWITCH_MANAGER: Field = Field(0x1a7, 1);
/// `ib_virt` and `set_deth_sqpn`.
const LATER_FLAGS: [Field; 2] = [Field(0x1a2, 1), Field(0x238, 1)];
/// A departure: `imaicl`, by which Linux offers memory windows. Later firmware has it. An Ethernet function here does
/// not, since RoCE is not modelled.
const MEMORY_WINDOWS: Field = Field(0x231, 1);
const HAS_GENERAL_2: Field = Field(0x020, 1);

/// `per_protocol_networking_offload_caps`, by word.
const OFFLOADS: &[(usize, u32)] = &[(0x00, 0xe872_5903), (0x08, 1348), (0x30, 8), (0x34, 16), (0x38, 32), (0x3c, 512)];
/// A departure: Linux warns of firmware that lacks `self_lb_en_modifiable`.
const LOOPBACK_CAN_CHANGE: Field = Field(0x08, 1);
const INLINE_MODE: Field = Field(0x12, 2);
const INLINE_NOT_REQUIRED: u32 = 2;
/// `atomic_caps`. The first word is a departure: it offers results in the host's byte order, without which Linux
/// offers no atomics (mlx5_ib's main.c `get_atomic_caps`).
const ATOMICS: &[(usize, u32)] = &[(0x08, 1 << 25), (0x10, 0xf), (0x14, 0x3c), (0x18, 0x3c)];
/// `roce_cap`.
const ROCE_WORDS: &[(usize, u32)] =
    &[(0x00, 1 << 30), (0x10, 0x0007_0007), (0x14, 4791), (0x18, 0xffff_c000), (0x1c, 256)];
/// `flow_table_prop_layout`, without its first word.
const TABLE_PROPERTIES: &[(usize, u32)] = &[
    (0x04, 0x1000_00ff),
    (0x0c, 9),
    (0x10, 10),
    (0x14, 25),
    (0x20, 0xeeef_ffc0),
    (0x24, 0xeeef_fe00),
    (0x30, 0xeeef_ffc0),
    (0x34, 0xeeef_fe00),
];
/// Where those of receiving, its sniffer, sending and its sniffer lie in `flow_table_nic_cap`, and their first words.
const TABLE_KINDS: [(usize, u32); 4] =
    [(0x40, 0xc800_0000), (0xc0, 0xc800_0000), (0x100, 0x8800_0000), (0x180, 0xc800_0000)];

/// What SET_HCA_CAP has changed.
#[derive(Default)]
pub(super) struct Settings {
    log_max_qp: Option<u32>,
    pub atomics_in_host_order: bool,
}

fn put_words(out: &mut [u8], words: &[(usize, u32)]) {
    words.iter().for_each(|(offset, value)| put32(out, *offset, *value));
}

impl Device {
    /// Every general capability that is not always zero.
    fn general_capabilities(&self, current: bool) -> impl Iterator<Item = (Field, u32)> {
        let flags = |fields: &'static [Field], on: bool| fields.iter().map(move |field| (*field, u32::from(on)));
        let log_max_qp = self.firmware.settings.log_max_qp;
        let settings = SETTINGS.into_iter().map(move |(field, largest, first)| {
            (field, if current { log_max_qp.filter(|_| field == LOG_MAX_QP).unwrap_or(first) } else { largest })
        });
        let (ethernet, physical) = (self.flash.is_ethernet(), !self.features.is_virtual);
        (LIMITS.iter().copied().chain(settings))
            .chain(flags(&ETHERNET_FLAGS, ethernet))
            .chain(flags(&[MEMORY_WINDOWS], !ethernet))
            .chain(flags(&MANAGER_FLAGS, physical))
            .chain(flags(&[SWITCH_MANAGER], ethernet && physical))
            .chain(flags(&LATER_FLAGS, self.features.ib_virt))
            .chain(flags(&[HAS_GENERAL_2], self.has_planes()))
    }

    fn has_planes(&self) -> bool {
        matches!(self.features.management, Management::Planes(_))
    }

    pub(super) fn query_hca_cap(&mut self, request: &mut Request) -> Outcome {
        self.require_boot_pages()?;
        let (kind, current, out) = (request.op_mod >> 1, request.op_mod & 1 == 1, &mut request.output[0x10..]);
        let ethernet = self.flash.is_ethernet();
        match kind {
            GENERAL => self.general_capabilities(current).for_each(|(field, value)| field.put(out, value)),
            // `multiplane`.
            GENERAL_2 if self.has_planes() => Field(0xd8, 1).put(out, true),
            ATOMIC => {
                put_words(out, ATOMICS);
                ATOMICS_IN_HOST_ORDER.put(out, current && self.firmware.settings.atomics_in_host_order);
            }
            ETHERNET_OFFLOADS if ethernet => {
                put_words(out, OFFLOADS);
                LOOPBACK_CAN_CHANGE.put(out, true);
                if self.features.ib_virt {
                    INLINE_MODE.put(out, INLINE_NOT_REQUIRED);
                }
            }
            ROCE if ethernet => put_words(out, ROCE_WORDS),
            FLOW_TABLES if ethernet => {
                for (offset, first) in TABLE_KINDS {
                    put32(out, offset, first);
                    put_words(&mut out[offset..], TABLE_PROPERTIES);
                }
                // Received frames can also be matched by their source port.
                out[0x63] |= 1;
                // A departure: Linux chains tables by `identified_miss_table_mode` and `flow_table_modify` without asking.
                out[0x40] |= 0x06;
            }
            // The embedded switch offers nothing.
            SWITCH_FLOW_TABLES | SWITCH if ethernet => {}
            _ => return Err(refusal!(Rule::BadParameter, "capabilities of kind {kind:#x} are not offered").into()),
        }
        Ok(())
    }

    pub(super) fn set_hca_cap(&mut self, request: &mut Request) -> Outcome {
        self.require_boot_pages()?;
        require!(self.firmware.stage == Stage::Enabled, Rule::OutOfOrder, "not allowed after INIT_HCA");
        let given = &request.input[0x10..];
        match request.op_mod >> 1 {
            GENERAL => self.set_general_capabilities(given)?,
            ATOMIC => self.firmware.settings.atomics_in_host_order = ATOMICS_IN_HOST_ORDER.is_set(given),
            kind => return Err(refusal!(Rule::BadParameter, "capabilities of kind {kind:#x} cannot be set").into()),
        }
        Ok(())
    }

    fn set_general_capabilities(&mut self, given: &[u8]) -> Verdict {
        let mut rest = given[..GENERAL_SIZE].to_vec();
        for (field @ Field(offset, _), largest) in self.general_capabilities(false) {
            let value = field.of(given);
            require!(
                value <= largest,
                Rule::BadParameter,
                "the capability at bit {offset:#x} is {value}, over {largest}"
            );
            field.put(&mut rest, 0u8);
        }
        for offset in (0..GENERAL_SIZE).step_by(4) {
            let unknown = be32(&rest, offset);
            require!(
                unknown == 0,
                Rule::UnknownBit,
                "capabilities {unknown:#010x} at byte {offset:#x} are not offered"
            );
        }
        for (field @ Field(offset, _), ..) in &SETTINGS[1..] {
            require!(!field.is_set(given), Rule::Unmodelled, "changing the capability at bit {offset:#x}");
        }
        self.firmware.settings.log_max_qp = Some(LOG_MAX_QP.of(given));
        Ok(())
    }
}
