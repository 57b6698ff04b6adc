//! A raw packet queue pair, which the card has as four objects: a send queue with its TIS, and a receive queue with its
//! TIR (hw/mlx5/qp.c `create_raw_packet_qp`, `modify_raw_packet_qp`).

use control::{CreatedQp, QpInit, QpState};
use hw::PAGE_SIZE;
use queues::{Family, QpBuffer, WqSize};

use super::command::Command;
use super::firmware::Firmware;
use super::hca::Hca;
use super::layouts::{NewTir, NewTis, RawQueue};
use super::opcodes::{
    CREATE_RQ, CREATE_SQ, CREATE_TIR, CREATE_TIS, DESTROY_RQ, DESTROY_SQ, DESTROY_TIR, DESTROY_TIS, MODIFY_RQ,
    MODIFY_SQ,
};
use super::qp::timestamp_format;
use crate::common::opcode::Opcode;
use crate::{Error, Result};

const CYCLIC: u8 = 1;
const HEADER_IS_INLINE: u8 = 1;
/// States of a raw queue.
const RESET: u8 = 0;
const READY: u8 = 1;
const FAILED: u8 = 3;
/// The statuses that can mean that a queue is in another state than was named.
const WRONG_STATE: [u8; 4] = [0x03, 0x04, 0x09, 0x10];

struct Queue {
    modify: Opcode,
    number: u32,
    /// As we last set it.
    state: u8,
}

pub struct RawQp {
    send: Queue,
    receive: Queue,
    /// What frames are steered to.
    pub tir: u32,
}

impl RawQp {
    pub fn create(hca: &mut Hca, transport_domain: u32, init: &QpInit) -> Result<Self> {
        let (firmware, card) = (&mut hca.firmware, &hca.capabilities);
        // Only version 1 says which queue received a frame (hw/mlx5/qp.c `check_valid_flow`).
        if card.cqe_version() == 0 {
            return Err(Error::Unsupported(
                "firmware lacks version 1 of completions, which raw Ethernet needs; update it".into(),
            ));
        }
        let buffer = QpBuffer::new(Family::Mlx5, true, init.send, init.receive);
        let (receive_pages, send_pages) = init.pages.split_at(buffer.send_offset / PAGE_SIZE);
        let queue = |cq, size: WqSize| {
            RawQueue::default()
                .with_user_index(init.user_index)
                .with_cq(cq)
                .with_ring_type(CYCLIC)
                .with_domain(init.pd)
                .with_doorbell_record(init.record)
                .with_log_entries(size.entries.ilog2() as u8)
                .with_log_stride(size.stride.ilog2() as u8)
        };
        let tis = NewTis::default().with_transport_domain(transport_domain);
        let context = queue(init.send_cq, init.send)
            .with_tis_count(1)
            .with_tis(firmware.create(&Command::with(CREATE_TIS, &tis), DESTROY_TIS)?)
            .with_uar(init.uar)
            .with_inline_mode(HEADER_IS_INLINE)
            .with_flush_sends_on_error(true)
            .with_timestamp_format(timestamp_format(card.sq_ts_format()));
        let number = firmware.create(&Command::with(CREATE_SQ, &context).listing(send_pages), DESTROY_SQ)?;
        let send = Queue { modify: MODIFY_SQ, number, state: RESET };

        let context = queue(init.receive_cq, init.receive)
            .with_keep_vlan_tags(true)
            .with_flush_receives_on_error(true)
            .with_timestamp_format(timestamp_format(card.rq_ts_format()));
        let number = firmware.create(&Command::with(CREATE_RQ, &context).listing(receive_pages), DESTROY_RQ)?;
        let tir = NewTir::default().with_queue(number).with_transport_domain(transport_domain);
        let tir = firmware.create(&Command::with(CREATE_TIR, &tir), DESTROY_TIR)?;
        Ok(Self { send, receive: Queue { modify: MODIFY_RQ, number, state: RESET }, tir })
    }

    /// It goes by the number of its receive queue.
    pub fn numbers(&self) -> CreatedQp {
        CreatedQp { number: self.receive.number, sq_number: self.send.number }
    }

    pub fn modify(&mut self, firmware: &mut Firmware, state: QpState) -> Result<()> {
        match state {
            QpState::Reset => self.receive.enter(firmware, RESET).and_then(|()| self.send.enter(firmware, RESET)),
            QpState::Error => self.receive.enter(firmware, FAILED).and_then(|()| self.send.enter(firmware, FAILED)),
            QpState::Init => self.receive.enter(firmware, READY),
            QpState::Rtr => Ok(()),
            QpState::Rts => self.send.enter(firmware, READY),
            QpState::Sqd | QpState::Sqe => {
                Err(Error::Invalid("an mlx5 card cannot drain a send queue, as under Linux".into()))
            }
        }
    }
}

impl Queue {
    /// A transition names the state that it starts from, and the card may have failed a queue that was ready.
    fn enter(&mut self, firmware: &mut Firmware, to: u8) -> Result<()> {
        let mut change = |from| match (from, to) {
            (RESET, RESET | FAILED) | (READY, READY) | (FAILED, FAILED) => Ok(from),
            _ => {
                let states = RawQueue::default().with_number(self.number).with_former_state(from).with_state(to);
                firmware.run(&Command::with(self.modify, &states)).map(|()| to)
            }
        };
        self.state = match change(self.state) {
            Err(Error::Command { status, .. }) if self.state == READY && WRONG_STATE.contains(&status) => {
                change(FAILED)
            }
            other => other,
        }?;
        Ok(())
    }
}
