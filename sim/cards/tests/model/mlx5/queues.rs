//! The states of QPs, doorbell pages, shared receive queues, resizing and regions.

use qpzero_cards::Rule::*;

use super::rig::*;
use super::{NOTHING, SENT};
use crate::{Words, wide, with};

const MODIFY_CQ: u32 = 0x403;
const DESTROY_QP: u32 = 0x501;
const RTS2RTS: u32 = 0x505;
const SQERR2RTS: u32 = 0x506;
const TO_ERR: u32 = 0x507;
const TO_RST: u32 = 0x50a;
const QUERY_QP: u32 = 0x50b;
const SQD_RTS: u32 = 0x50c;
const DEALLOC_UAR: u32 = 0x803;
const CREATE_RMP: u32 = 0x90c;
const MODIFY_RMP: u32 = 0x90d;
const DESTROY_RMP: u32 = 0x90e;

/// A page of `Rig::queues` that the rig does not use.
const SPARE: usize = 0x7000;
// In the input of a transition.
const MASK: usize = 0x10;
const QKEY: usize = 0xc0;
const QKEY_BIT: u32 = 1 << 5;

fn card() -> Rig {
    Rig::new("connectx4")
}

/// The QP's state as `mlx5_qp_state` counts, and its Q_Key.
fn query(rig: &mut Rig) -> (u32, u32) {
    let output = rig.query(QUERY_QP, vec![(8, rig.qp)]);
    (word(&output, 0x18) >> 28, word(&output, QKEY))
}

/// Eight WQEs of 32 bytes.
fn rmp(rig: &Rig) -> Words {
    let places = [wide(0x60, rig.queues.address_of(RECORDS + 16)), wide(0x110, rig.queues.address_of(SPARE))];
    [vec![(0x20, 1 << 20), (0x58, rig.pd), (0x70, 5 << 16 | 3)], places.concat()].concat()
}

#[test]
fn a_transition_takes_only_what_its_mask_names_and_may_name() {
    let mut rig = card().ready();
    let changed = with(rig.transition(), QKEY, 77);
    assert_eq!((rig.status(RTS2RTS, changed.clone()), query(&mut rig)), (0, (3, 0)));
    assert_eq!(rig.status(RTS2RTS, with(changed.clone(), MASK, QKEY_BIT | 1 << 4)), 3, "with the P_Key index");
    assert_eq!(query(&mut rig), (3, 0), "nothing is half applied");
    assert_eq!((rig.status(RTS2RTS, with(changed, MASK, QKEY_BIT)), query(&mut rig)), (0, (3, 77)));
    assert_eq!([SQD_RTS, SQERR2RTS, RTR2RTS].map(|opcode| rig.status(opcode, rig.transition())), [4; 3]);
    rig.broke(&[BadParameter, OutOfOrder, OutOfOrder, OutOfOrder]);
}

#[test]
fn a_qp_in_error_can_only_be_reset() {
    let mut rig = card().ready();
    rig.post_receive(296);
    assert_eq!((rig.status(TO_ERR, vec![(8, rig.qp)]), query(&mut rig).0), (0, 6));
    assert_eq!(rig.completion(0), (0x05, 0xe0), "the receive is flushed");
    assert_eq!(rig.status(RTS2RTS, rig.transition()), 0x10);
    assert_eq!((rig.status(TO_RST, vec![(8, rig.qp)]), query(&mut rig).0), (0, 0));
    assert_eq!(rig.status(RST2INIT, rig.transition()), 0);
    rig.broke(&[]);
}

#[test]
fn a_nop_completes_and_sends_nothing() {
    let mut rig = card().ready();
    rig.send(0, 1, vec![(4, rig.qp << 8 | 1), (8, 8)]);
    assert_eq!((rig.completion(0), rig.model.take_packets().len()), (SENT, 0));
    rig.broke(&[]);
}

#[test]
fn a_doorbell_counts_only_on_the_page_in_the_context_while_that_is_allocated() {
    let mut rig = card().with_queues();
    let (cq_page, qp_page) = (rig.uar, rig.run(ALLOC_UAR, vec![]));
    rig.qp = rig.run(CREATE_QP, with(rig.qp0(), 0x24, qp_page));
    [RST2INIT, INIT2RTR, RTR2RTS].into_iter().for_each(|opcode| _ = rig.run(opcode, rig.transition()));
    rig.send(0, 2, rig.request(0));
    assert_eq!(rig.completion(0), NOTHING);
    rig.uar = qp_page;
    rig.send(0, 2, rig.request(0));
    assert_eq!(rig.completion(0), SENT);

    let has_event = [qp_page, cq_page].map(|page| {
        rig.registers.write64(page as usize * PAGE + 0x20, u64::from(rig.cq).to_be_bytes());
        (0..8).any(|index| rig.queues.read_be32(EVENTS + 64 * index + 0x38) == rig.cq)
    });
    assert_eq!(has_event, [false, true]);

    assert_eq!([cq_page, qp_page].map(|page| rig.status(DEALLOC_UAR, vec![(8, page)])), [4, 0], "the EQ has the first");
    rig.send(2, 4, rig.request(2));
    assert_eq!(rig.completion(1), NOTHING);
    rig.broke(&[Protection, Protection, OutOfOrder, BadState]);
}

#[test]
fn a_shared_receive_queue_is_checked_and_outlives_its_qps() {
    let mut rig = card().with_queues();
    assert_eq!(rig.status(CREATE_RMP, with(rmp(&rig), 0x70, 4 << 16 | 3)), 3, "with no room for a segment");
    let srq = rig.run(CREATE_RMP, rmp(&rig));
    let arming = |limit| vec![(8, 1 << 28 | srq), (0x14, 1), (0x20, 1 << 20), (0x54, limit)];
    assert_eq!([7, 8].map(|limit| rig.status(MODIFY_RMP, arming(limit))), [0, 3]);
    let qp = rig.run(CREATE_QP, with(rig.qp0(), 0xc4, 1 << 24 | srq));
    let steps = [(DESTROY_RMP, srq), (DESTROY_QP, qp), (DESTROY_RMP, srq)];
    assert_eq!(steps.map(|(opcode, number)| rig.status(opcode, vec![(8, number)])), [4, 0, 0]);
    rig.broke(&[BadParameter, BadParameter, OutOfOrder]);
}

#[test]
fn a_resize_needs_an_empty_ring_with_room_for_the_unread_completions() {
    let mut rig = card().ready();
    (0..2).for_each(|slot| rig.send(2 * slot, 2 * slot as u32 + 2, rig.request(2 * slot as u32)));
    let (cq, page) = (rig.cq, wide(0x110, rig.queues.address_of(SPARE)));
    let ring = |log_len: u32| [&[(4, 1), (8, cq), (0x0c, 7), (0x1c, log_len << 24)][..], &page].concat();
    assert_eq!(rig.status(MODIFY_CQ, ring(3)), 3, "a ring of zeros");
    (0..8).for_each(|entry| rig.queues.write(SPARE + 64 * entry + 63, &[0xf1]));
    assert_eq!([1, 3].map(|log_len| rig.status(MODIFY_CQ, ring(log_len))), [0x40, 0]);
    assert_eq!(rig.completion(2), (0, 0x50), "the old ring's end");
    rig.broke(&[UnstampedQueue]);
}

#[test]
fn a_region_starts_anywhere_in_scattered_pages_and_ends_exactly() {
    /// Odd, and 101 bytes before the end of a page.
    const START: u64 = 0x7f00_0000_0f9b;
    let mut rig = card().ready();
    let (pages, mut mad) = (rig.pci.allocate_dma(0x3000).unwrap(), [0; 256]);
    rig.request(0);
    rig.queues.read(OUTBOUND, &mut mad);
    mad[64..128].fill(0xa5);
    pages.write(0x2f9b, &mad[..101]);
    pages.write(0, &mad[101..]);
    let context =
        vec![(0x10, 0xd00), (0x14, 0xffff_ff00), (0x1c, rig.pd), (0x2c, 256), (0x44, 1), (0x48, 12), (0x60, 1)];
    let places = [wide(0x20, START), wide(0x110, pages.address_of(0x2000)), wide(0x118, pages.address_of(0))];
    let region = [context, places.concat()].concat();
    assert_eq!(rig.status(CREATE_MKEY, with(region.clone(), 0x2c, 101 + 4096 + 1)), 3, "a page is missing");
    let key = rig.run(CREATE_MKEY, region) << 8;

    let request = |rig: &Rig, index, address| [rig.request(index), vec![(0x44, key)], wide(0x48, address).to_vec()];
    rig.send(0, 2, request(&rig, 0, START).concat());
    assert_eq!((rig.completion(0), &rig.model.take_packets()[0][28..][..256]), (SENT, &mad[..]));
    rig.send(2, 4, request(&rig, 2, START + 1).concat());
    assert_eq!(rig.completion(1), (0x04, 0xd0));
    rig.broke(&[BadParameter, Protection]);
}
