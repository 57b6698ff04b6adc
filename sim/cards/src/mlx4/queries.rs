//! What the firmware says about itself. Each layout is the one that the same-named function of Linux's mlx4/fw.c reads.

use super::commands::Request;
use super::features::{
    COUNTERS, Features, LOG_MAX_CQES, LOG_MAX_OBJECTS, LOG_MAX_WORK_REQUESTS, PORTS, RESERVED_CQS, RESERVED_PDS,
    RESERVED_QPS, RESERVED_SRQS, RESERVED_XRCDS, SYSTEM_EQS,
};
use super::icm::{FIRMWARE_PAGES, MAX_ICM, Table};
use super::{CLEAR_INTERRUPT, CLOCK, Device, ERROR_BUFFER, PAGE, UARS};
use crate::bytes::{only_known_bits, put16, put32, put64};
use crate::hca::receive::MAX_RECEIVE_WQE;
use crate::record::{Outcome, Rule, refusal};

const MAX_SEND_WQE: u16 = 1008;
const CORE_CLOCK_MHZ: u16 = 427;

fn log2(count: u32) -> u8 {
    count.ilog2() as u8
}

impl Device {
    pub(super) fn query_fw(&mut self, request: &mut Request) -> Outcome {
        let out = &mut *request.output;
        let [major, minor, patch] = self.features.firmware;
        // The last, 3, is the revision of the command interface.
        for (offset, value) in [(0x00, FIRMWARE_PAGES), (0x02, major), (0x04, patch), (0x06, minor), (0x0a, 3)] {
            put16(out, offset, value);
        }
        out[0x0f] = log2(16); // Commands in flight.
        put64(out, 0x20, CLEAR_INTERRUPT as u64);
        put64(out, 0x30, ERROR_BUFFER as u64);
        put32(out, 0x38, 0x10); // Its size in words.
        if self.features.recent {
            put64(out, 0x50, CLOCK as u64);
        }
        Ok(())
    }

    pub(super) fn query_dev_cap(&mut self, request: &mut Request) -> Outcome {
        Self::describe_capabilities(self.features, request.output);
        request.output[0x37] = self.board.card.port_count();
        Ok(())
    }

    pub(super) fn describe_capabilities(features: &Features, out: &mut [u8]) {
        for (offset, value) in [
            (0x10, LOG_MAX_WORK_REQUESTS),
            (0x11, LOG_MAX_WORK_REQUESTS),
            (0x12, log2(RESERVED_QPS)),
            (0x13, LOG_MAX_OBJECTS),
            (0x14, log2(RESERVED_SRQS) << 4),
            (0x15, LOG_MAX_OBJECTS),
            (0x19, LOG_MAX_CQES),
            (0x1a, log2(RESERVED_CQS)),
            (0x1b, LOG_MAX_OBJECTS),
            (0x1d, LOG_MAX_OBJECTS),
            // Real cards report at most 8 here. A driver has to add the EQs of the reserved UAR pages itself.
            (0x1e, log2(features.reserved_eqs().min(8))),
            (0x1f, log2(features.max_eqs)),
            (0x20, log2(features.reserved_mtts) << 4),
            (0x21, 64), // Log of the largest region.
            (0x22, log2(features.reserved_mpts)),
            (0x29, 7),    // Log of outstanding reads as requester,
            (0x2b, 7),    // and as responder.
            (0x2d, 17),   // Log of the largest segmentation offload.
            (0x2e, 0x38), // Both receive hashes, over 256 queues.
            (0x2f, 26),   // Log of outstanding reads in all.
            (0x35, 15),   // Acknowledgement delay.
            (0x37, PORTS),
            (0x38, 30), // Log of the largest message.
            (0x48, features.reserved_uars << 4),
            (0x49, log2((UARS * PAGE) as u32 >> 20)),
            (0x4b, 9),    // Log of the smallest page.
            (0x4c, 0x80), // BlueFlame,
            (0x4d, 9),    // in registers of 512 bytes,
            (0x4e, 3),    // eight to a page.
            (0x51, 62),   // Segments in a send,
            (0x55, 32),   // and in a receive.
            (0x61, 17),   // Log of members in a multicast group,
            (0x63, 17),   // and of groups.
            (0x64, (RESERVED_PDS as u8) << 4),
            (0x65, log2(features.max_pds)),
            (0x66, (RESERVED_XRCDS as u8) << 4),
            (0x67, 16), // Log of XRC domains.
        ] {
            out[offset] = value;
        }
        put16(out, 0x3c, 0x7fff); // Static rates.
        put64(out, 0x40, features.flags);
        put16(out, 0x52, MAX_SEND_WQE);
        put16(out, 0x56, MAX_RECEIVE_WQE as u16);
        put32(out, 0x68, if features.has(COUNTERS) { 256 } else { 0 });
        use Table::*;
        for (index, table) in [Rdmarc, Qp, Auxc, Altc, Eq, Cq, Srq, Cmpt, Mtt, Dmpt].into_iter().enumerate() {
            put16(out, 0x80 + 2 * index, table.entry_size() as u16);
        }
        put32(out, 0x94, features.memory_flags);
        put32(out, 0x98, features.reserved_lkey);
        put64(out, 0xa0, MAX_ICM);
        if features.recent {
            put16(out, 0x26, SYSTEM_EQS as u16);
            out[0x3e] |= 0x80; // Time stamps.
            put32(out, 0x70, 1 << 23); // Software may initialise completion queues.
            out[0x7a] = 0xc0; // Strides for both kinds of entry.
            out[0x94] |= 0x20; // CONFIG_DEV.
            put32(out, 0xb0, 1); // MAD_DEMUX.
        }
        if features.settings && features.ethernet {
            put32(out, 0xc0, 0x18); // The flash holds both ports' types (mstflint's `VPI_P1_MASK`, `VPI_P2_MASK`).
        }
    }

    pub(super) fn query_func(&mut self, request: &mut Request) -> Outcome {
        self.recent_only(request)?;
        put16(request.output, 0x04, self.features.reserved_eqs() as u16);
        put16(request.output, 0x06, self.features.max_eqs as u16);
        request.output[0x0b] = self.features.reserved_uars;
        Ok(())
    }

    pub(super) fn query_adapter(&mut self, request: &mut Request) -> Outcome {
        // The board id comes with each word's bytes reversed (`get_board_id`).
        let board = &mut request.output[0xf0..];
        board[..crate::BOARD_ID.len()].copy_from_slice(crate::BOARD_ID.as_bytes());
        board.chunks_exact_mut(4).for_each(<[u8]>::reverse);
        Ok(())
    }

    pub(super) fn query_hca(&mut self, request: &mut Request) -> Outcome {
        let parameters = &self.hca.layout.parameters;
        request.output[..parameters.len()].copy_from_slice(parameters);
        put16(request.output, 0x0c, CORE_CLOCK_MHZ);
        Ok(())
    }

    /// Sets the page size (`mlx4_MOD_STAT_CFG`), or reads a port's GUID (`mlx4_get_phys_port_id`) or its wake-on-LAN
    /// setting (`mlx4_wol_read`).
    pub(super) fn mod_stat_cfg(&mut self, request: &mut Request) -> Outcome {
        match request.op_modifier {
            0 => only_known_bits(request.input, &[(0x00, 1, 0x01ff)])?,
            2 => {
                let guid = self.board.card.port_guid(Self::require_port(request.in_modifier >> 8)?);
                put32(request.output, 0x14, (guid >> 32) as u32);
                put32(request.output, 0x1c, guid as u32);
            }
            3 => {}
            _ => return Err(refusal!(Rule::Unmodelled, "wake-on-LAN cannot be set").into()),
        }
        Ok(())
    }
}
