//! The states of QPs, doorbell pages, shared receive queues and resizing.

use qpzero_cards::Rule::*;

use super::card;
use super::rig::*;
use crate::{Words, wide, with};

const RTS2RTS: u32 = 0x1c;
const SQERR2RTS: u32 = 0x1d;
const TO_ERR: u32 = 0x1e;
const RTS2SQD: u32 = 0x1f;
const SQD2RTS: u32 = 0x20;
const TO_RST: u32 = 0x21 | 2 << 12;
const QUERY_QP: u32 = 0x22;
const MODIFY_CQ: u32 = 0x2c;
const SW2HW_SRQ: u32 = 0x35;
const HW2SW_SRQ: u32 = 0x36 | 1 << 12;
const ARM_SRQ: u32 = 0x40;

const SRQ: u32 = 64;
/// The last page of `Rig::queues`.
const SPARE_PAGE: u32 = 7;
/// In the mailbox of a transition.
const QKEY: usize = 0xb0;
const QKEY_BIT: u32 = 1 << 5;

const SENT: (u8, u8) = (0, 0x4a);
const NOTHING: (u8, u8) = (0, 0x80);

/// The state of QP0 as `mlx4_qp_state` counts, and its Q_Key.
fn query(rig: &mut Rig) -> (u32, u32) {
    assert_eq!(rig.immediate(QUERY_QP, QP0, 0), 0);
    (rig.mailbox.read_be32(8) >> 28, rig.mailbox.read_be32(QKEY))
}

/// Eight WQEs of 32 bytes.
fn srq(rig: &Rig) -> Words {
    let record = wide(0x28, rig.queues.address() + RECORDS as u64 + 16);
    [&[(0, 3 << 24 | SRQ), (4, 1 << 24), (0x14, 8 * (MTT + SPARE_PAGE)), (0x18, PD)][..], &record].concat()
}

#[test]
fn a_transition_takes_only_what_its_mask_names_and_may_name() {
    let mut rig = card().ready();
    let changed = with(rig.qp(), QKEY, 77);
    assert_eq!((rig.command(RTS2RTS, QP0, changed.clone()), query(&mut rig)), (0, (3, 0)));
    assert_eq!(rig.command(RTS2RTS, QP0, with(changed.clone(), 0, QKEY_BIT | 1 << 4)), 3, "with the P_Key index");
    assert_eq!(query(&mut rig), (3, 0), "nothing is half applied");
    assert_eq!((rig.command(RTS2RTS, QP0, with(changed, 0, QKEY_BIT)), query(&mut rig)), (0, (3, 77)));
    assert_eq!([SQD2RTS, SQERR2RTS, RTR2RTS].map(|opcode| rig.command(opcode, QP0, rig.qp())), [4; 3]);
    rig.broke(&[BadParameter, OutOfOrder, OutOfOrder, OutOfOrder]);
}

#[test]
fn a_drained_send_queue_waits_until_it_is_resumed() {
    let mut rig = card().ready();
    assert_eq!((rig.command(RTS2SQD, QP0, rig.qp()), query(&mut rig).0), (0, 5));
    rig.send(0, rig.request());
    assert_eq!(rig.completion(0), NOTHING);
    assert_eq!((rig.command(SQD2RTS, QP0, rig.qp()), rig.completion(0)), (0, SENT));
    rig.broke(&[]);
}

#[test]
fn a_qp_in_error_can_only_be_reset() {
    let mut rig = card().ready();
    rig.post_receive(296);
    assert_eq!((rig.immediate(TO_ERR, QP0, 0), query(&mut rig).0), (0, 6));
    assert_eq!(rig.completion(0), (0x05, 0x1e), "the receive is flushed");
    assert_eq!(rig.command(RTS2RTS, QP0, rig.qp()), 0x10);
    assert_eq!((rig.immediate(TO_RST, QP0, 0), query(&mut rig).0), (0, 0));
    assert_eq!(rig.command(RST2INIT, QP0, rig.qp()), 0);
    rig.broke(&[]);
}

#[test]
fn a_nop_completes_and_sends_nothing() {
    let rig = card().ready();
    rig.send(0, vec![(4, 1), (8, 0xc)]);
    assert_eq!((rig.completion(0), rig.model.take_packets().len()), ((0, 0x40), 0));
    rig.broke(&[]);
}

#[test]
fn a_doorbell_counts_only_on_the_page_in_the_context() {
    let rig = card().ready();
    let [own, other] = [UAR, UAR + 1].map(|uar| 4096 * uar as usize);
    rig.queues.write(SEND_QUEUE, &[0; 128]);
    rig.request().into_iter().for_each(|(offset, word)| rig.queues.write_be32(SEND_QUEUE + offset, word));
    rig.doorbells.write_be32(other + 0x14, QP0 << 8);
    assert_eq!(rig.completion(0), NOTHING);
    rig.doorbells.write_be32(own + 0x14, QP0 << 8);
    assert_eq!(rig.completion(0), SENT);

    let arm = (u64::from(2 << 24 | CQ) << 32).to_be_bytes();
    let has_event = || rig.queues.read_be32(4) == CQ;
    rig.doorbells.write64(other + 0x20, arm);
    assert!(!has_event());
    rig.doorbells.write64(own + 0x20, arm);
    assert!(has_event());
    rig.broke(&[Protection; 2]);
}

#[test]
fn a_shared_receive_queue_is_checked_and_outlives_its_qps() {
    let mut rig = card().with_queues();
    let attached = with(rig.qp(), 0xb4, 1 << 24 | SRQ);
    assert_eq!(rig.command(RST2INIT, QP0, attached.clone()), 4, "before the SRQ exists");
    assert_eq!(rig.command(SW2HW_SRQ, SRQ, with(srq(&rig), 4, 0)), 3, "with no room for a segment");
    assert_eq!(rig.command(SW2HW_SRQ, SRQ, srq(&rig)), 0);
    assert_eq!([7, 8].map(|limit| rig.immediate(ARM_SRQ, SRQ, limit)), [0, 3]);
    assert_eq!(rig.command(RST2INIT, QP0, attached), 0);
    assert_eq!([(HW2SW_SRQ, SRQ), (TO_RST, QP0), (HW2SW_SRQ, SRQ)].map(|(op, of)| rig.immediate(op, of, 0)), [4, 0, 0]);
    rig.broke(&[OutOfOrder, BadParameter, BadParameter, OutOfOrder]);
}

#[test]
fn a_reliable_qp_on_an_srq_counts_no_credits_and_xrc_keeps_out_of_that_srq_s_domain() {
    let mut rig = card().with_queues();
    let for_xrc = |rig: &Rig, xrcd: u32| with(with(srq(rig), 8, CQ), 4, 1 << 24 | xrcd);
    assert_ne!(rig.command(SW2HW_SRQ, SRQ, for_xrc(&rig, 0)), 0);
    assert_eq!([rig.command(SW2HW_SRQ, SRQ, for_xrc(&rig, 1)), rig.immediate(HW2SW_SRQ, SRQ, 0)], [0, 0]);
    assert_eq!(rig.command(SW2HW_SRQ, SRQ, srq(&rig)), 0);
    let reliable = with(with(rig.qp(), 8, 0), 0xb4, 1 << 24 | SRQ);
    assert_eq!([0, 1 << 4].map(|ric| rig.command(RST2INIT, QP0 + 8, with(reliable.clone(), 0x98, ric))), [3, 0]);
    rig.broke(&[ReservedNumber, BadParameter]);
}

#[test]
fn a_resize_needs_room_for_the_unread_completions() {
    let mut rig = card().ready();
    (0..3).for_each(|slot| rig.send(slot, rig.request()));
    let ring = |log_len: u32| vec![(0x0c, log_len << 24), (0x1c, 8 * (MTT + SPARE_PAGE))];
    assert_eq!([1, 2].map(|log_len| rig.command(MODIFY_CQ, CQ, ring(log_len))), [0x40, 0]);
    assert_eq!(rig.completion(3), (0, 0x16), "the old ring's end");
    rig.broke(&[]);
}
