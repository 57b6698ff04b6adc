//! The model of a ConnectX-3.

mod keys;
mod queues;
mod rig;

use std::time::Duration;

use proptest::prelude::*;
use qpzero_cards::Rule::*;
use qpzero_cards::{Command, Fault, PortType, Rule};
use rig::*;

use crate::{Words, with};

fn card() -> Rig {
    Rig::new("connectx3")
}

#[test]
fn a_driver_that_behaves_reaches_its_neighbour() {
    let rig = card().ready();
    rig.post_receive(296);
    rig.send(0, rig.request());
    assert_eq!([0, 1, 2].map(|index| rig.completion(index).1), [0x4a, 0x01, 0x80]);
    // A GetResp, after room for a GRH, from a switch.
    assert_eq!(rig.queues.read_be32(INBOUND + 40), 0x0181_0181);
    assert_eq!(rig.queues.read_be32(INBOUND + 40 + 64) >> 8, 0x01_0102);
    assert_eq!(rig.model.take_packets()[0][..12], [0xf0, 2, 0xff, 0xff, 0, 72, 0xff, 0xff, 0x64, 0, 0xff, 0xff]);
    assert_eq!((rig.model.counts().doorbells, rig.model.port_history(1)), (1, vec![PortType::Ib]));
    rig.broke(&[]);
}

#[test]
fn commands_out_of_order_are_refused() {
    let mut rig = card();
    assert_eq!(rig.immediate(RUN_FW, 0, 0), 4, "without a firmware area");
    assert_eq!(rig.immediate(QUERY_PORT, 1, 0), 4, "before the firmware runs");
    let mut rig = rig.booted();
    assert_eq!(rig.command(SW2HW_EQ, EQ, Rig::eq()), 4, "before INIT_HCA");
    rig.broke(&[OutOfOrder; 3]);

    let mut rig = card().with_queues();
    assert_eq!(rig.command(INIT2RTR, QP0, rig.qp()), 4, "before RST2INIT");
    assert_eq!(rig.immediate(HW2SW_EQ | 1 << 12, EQ, 0), 4, "under a completion queue");
    assert_eq!(rig.immediate(UNMAP_ICM, 1, TABLES), 4, "under live contexts");
    rig.registers.write_be32(0x8_069c, 0);
    assert_eq!(rig.immediate(QUERY_FW, 0, 0), 4, "without ownership");
    rig.broke(&[OutOfOrder; 4]);
}

#[test]
fn unknown_bits_are_refused() {
    let mut rig = card().booted();
    assert_eq!(rig.command(INIT_HCA, 0, with(Rig::hca(), 0x14, 1 << 20)), 3);
    assert_eq!(rig.immediate(QUERY_FW | 1 << 12, 0, 0), 3);
    assert_eq!(rig.immediate(QUERY_PORT, 1 << 8 | 1, 0), 3);
    rig.broke(&[UnknownBit; 3]);

    let mut rig = card().with_queues();
    assert_eq!(rig.command(RST2INIT, QP0, with(rig.qp(), 0xf0, 1)), 3);
    assert_eq!(rig.immediate(0x123, 0, 0), 2);
    rig.broke(&[UnknownBit, UnknownCommand]);

    let mut old = Rig::new("connectx2").booted();
    assert_eq!(old.command(INIT_HCA, 0, with(Rig::hca(), 0x58, 3 << 29)), 3, "64-byte entries");
    old.broke(&[UnknownBit]);
}

#[test]
fn unmapped_dma_is_refused() {
    let mut rig = card().opened();
    let freed = rig.pci.allocate_dma(4096).unwrap().address();
    assert_eq!(rig.immediate(SW2HW_EQ, EQ, freed), 1, "a mailbox");
    assert_eq!(rig.map(MAP_ICM, 1 << 20, freed, 0), 1, "a chunk");
    assert_eq!(rig.command(SW2HW_EQ, EQ, with(Rig::eq(), 0x1c, 8 * (MTT + 100))), 1, "a page without an MTT");
    drop(rig.given.remove(0));
    rig.pci.write_config(4, &[2, 0]).unwrap();
    assert_eq!(rig.immediate(QUERY_FW, 0, 0), 1, "without bus mastering");
    rig.broke(&[UnmappedDma; 5]);

    let rig = card().ready();
    rig.send(0, with(rig.request(), 56, 0));
    assert_eq!(rig.completion(0), (0x04, 0x5e), "an address cut to 32 bits");
    rig.broke(&[UnmappedDma]);
}

#[test]
fn misalignment_is_refused() {
    let mut rig = card().booted();
    let memory = rig.pci.allocate_dma(4 * 4096).unwrap();
    assert_eq!(rig.map(MAP_ICM, 1 << 20, memory.address() + 4096, 1), 3, "an ICM chunk");
    assert_eq!(rig.map(MAP_ICM, 1 << 20, memory.address() + 8192, 1), 0);
    assert_eq!(rig.immediate(INIT_HCA, 0, rig.mailbox.address() + 256), 3, "a mailbox");
    assert_eq!(rig.command(INIT_HCA, 0, with(Rig::hca(), 0x34, 4096 | 9)), 3, "a table");
    assert_eq!(rig.command(INIT_HCA, 0, Rig::hca()), 0);
    assert_eq!(rig.immediate(CONF_SPECIAL_QP, QP0 + 4, 0), 3, "the special queue pairs");
    rig.broke(&[Misaligned; 4]);
}

#[test]
fn reserved_numbers_are_refused() {
    let mut rig = card().with_queues();
    let statuses = [
        rig.command(SW2HW_EQ, EQ - 1, Rig::eq()),
        rig.command(SW2HW_EQ, EQ + 1, with(Rig::eq(), 0x1c, 8 * (MTT - 1))),
        rig.command(SW2HW_CQ, CQ - 1, rig.cq()),
        rig.command(SW2HW_CQ, CQ + 1, with(rig.cq(), 0x0c, 3 << 24 | (UAR - 1))),
        rig.command(SW2HW_MPT, MPT - 1, Rig::mpt(MPT - 1)),
        rig.command(SW2HW_MPT, MPT + 1, with(Rig::mpt(MPT + 1), 0x0c, PD - 1)),
        rig.command(RST2INIT, QP0 - 1, rig.qp()),
        rig.immediate(CONF_SPECIAL_QP, QP0 - 8, 0),
    ];
    assert_eq!(statuses, [5; 8]);
    rig.broke(&[ReservedNumber; 8]);
}

#[test]
fn an_object_without_context_memory_is_refused() {
    let mut rig = card().with_queues();
    assert_eq!(rig.command(RST2INIT, 300, rig.qp()), 0x0c);
    rig.broke(&[UnbackedContext]);
}

#[test]
fn an_unstamped_send_queue_is_refused() {
    for (offset, what) in [(128 * 20, "an ownership bit"), (128 * 20 + 64, "a second block")] {
        let mut rig = card().with_queues();
        rig.queues.write_be32(SEND_QUEUE + offset, 0);
        assert_eq!(rig.start_qp0(), 3, "{what}");
        rig.broke(&[UnstampedQueue]);
    }

    // Half a lap on, the prefetcher reaches the first request again.
    let rig = card().ready();
    let unsignalled = with(rig.request(), 8, 0x3_0000);
    (0..16).for_each(|slot| rig.send(slot, unsignalled.clone()));
    rig.broke(&[]);
    rig.send(16, unsignalled);
    rig.broke(&[UnstampedQueue]);
}

#[test]
fn a_command_has_no_effect_until_the_driver_has_waited() {
    let mut rig = card();
    rig.post(QUERY_FW, 0, 0);
    assert_ne!(rig.registers.read_be32(HCR + 24) & GO, 0);
    assert_eq!(rig.mailbox.read_be32(8), 0);
    rig.registers.write_be32(HCR, 0);
    rig.broke(&[OutOfOrder]);
    assert!((0..10).any(|_| rig.registers.read_be32(HCR + 24) & GO == 0));
    assert_eq!(rig.mailbox.read_be32(8), 3, "the interface's revision");

    rig.registers.write_be32(HCR + 24, GO | 1 << 21 | QUERY_FW);
    assert!(rig.model.refusals()[1].detail.contains("toggle"));
}

#[test]
fn a_reset_needs_the_semaphore_a_second_and_restored_configuration() {
    let mut rig = card();
    rig.registers.write_be32(0xf_0010, 1);
    assert_eq!([0, 1].map(|_| rig.registers.read_be32(0xf_03fc)), [0, 1]);
    rig.registers.write_be32(0xf_0010, 1);
    assert_eq!(rig.registers.read_be32(0xf_0014), !0);
    rig.pci.delay(Duration::from_secs(1));
    assert_eq!(rig.registers.read_be32(0xf_0014), !0);
    rig.pci.write_config(0x14, &[1, 0, 0, 0]).unwrap();
    rig.pci.write_config(0x1c, &[2, 0, 0, 0]).unwrap();
    rig.pci.write_config(4, &[6, 0]).unwrap();
    assert_eq!(rig.registers.read_be32(0xf_0014) & 0xffff, 0x1f5);
    rig.broke(&[OutOfOrder; 3]);
}

#[test]
fn a_faulty_send_ends_in_error_and_the_next_is_flushed() {
    let faults: [(usize, u32, Rule, &str); 7] = [
        (8, 0x1_000c, BadDescriptor, "VL15"),
        (8, 0x2_000c, BadDescriptor, "SLR"),
        (12, 1 << 16, BadDescriptor, "LID"),
        (24, 71 << 16 | 0xffff, BadDescriptor, "LRH says"),
        (4, 4, BadDescriptor, "ICRC"),
        (16, 1 << 31 | 60, BadDescriptor, "64-byte boundary"),
        (52, MPT, Protection, "key"),
    ];
    for (offset, word, rule, named) in faults {
        let rig = card().ready();
        rig.send(0, with(rig.request(), offset, word));
        rig.send(1, rig.request());
        rig.broke(&[rule]);
        assert!(rig.model.refusals()[0].detail.contains(named), "{:?}", rig.model.refusals());
        assert_eq!((rig.completion(0).1, rig.completion(1)), (0x5e, (0x05, 0x5e)));
        assert_eq!(rig.model.take_packets().len(), 0);
    }
}

#[test]
fn a_receive_without_room_for_a_grh_is_too_short() {
    let rig = card().ready();
    rig.post_receive(256);
    rig.send(0, rig.request());
    assert_eq!(rig.completion(1), (0x01, 0x1e));
    assert_eq!(rig.queues.read_be32(INBOUND + 256), 0);
    rig.broke(&[TooShort]);
}

#[test]
fn a_completion_queue_that_is_not_emptied_overruns() {
    let rig = card().ready();
    (0..8).for_each(|slot| rig.send(slot, rig.request()));
    rig.queues.write_be32(RECORDS, 1);
    rig.send(8, rig.request());
    assert_eq!(rig.completion(0).1, 0xca, "the second lap");
    rig.broke(&[]);
    rig.send(9, rig.request());
    rig.broke(&[Overrun]);
}

#[test]
fn ports_take_only_the_types_that_the_card_has() {
    let mut unmixed = Rig::new("connectx3-unmixed").opened();
    assert_eq!(unmixed.command(SET_PORT | 1 << 12, 2, vec![]), 0);
    assert_eq!([1, 2].map(|port| unmixed.immediate(INIT_PORT, port, 0)), [0, 3]);
    assert_eq!(unmixed.command(SET_PORT | 1 << 12, 1, vec![]), 4, "while it is open");
    unmixed.broke(&[BadParameter, OutOfOrder]);

    let mut infiniband = Rig::new("connectx3-ib").opened();
    assert_eq!(infiniband.command(SET_PORT | 1 << 12, 1, vec![]), 3);
    infiniband.broke(&[BadParameter]);
}

#[test]
fn commands_fail_or_hang_on_request_and_the_trace_reads_back() {
    let mut rig = card();
    rig.model.fault_command(1, Fault::Fail(0x0b));
    assert_eq!([0, 1, 2].map(|_| rig.immediate(QUERY_FW, 0, 0)), [0, 0x0b, 0]);
    rig.model.fault_command(0, Fault::Hang);
    rig.post(QUERY_FW, 0, 0);
    rig.pci.delay(Duration::from_secs(3600));
    assert_ne!(rig.registers.read_be32(HCR + 24) & GO, 0);
    rig.model.fail_catastrophically();
    assert_ne!(rig.registers.read_be32(0x1_f020), 0);
    rig.pci.reset().unwrap();
    assert_eq!((rig.registers.read_be32(0x1_f020), rig.registers.read_be32(HCR + 24)), (0, 0));

    let commands = rig.model.commands();
    let trace = format!("# reset\n{}\n{}\n# reset\n# remark\n{}\n", commands[0], commands[1], commands[2]);
    assert_eq!(Command::parse_trace(&trace), Ok(vec![commands[..2].to_vec(), commands[2..].to_vec()]));
    assert_eq!(Command::parse_trace("NOP opcode=31"), Err("NOP opcode=31"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Whatever is in a context or a request, the model answers and goes on.
    #[test]
    fn no_spoiled_word_stops_the_model(step in 0..6, place in 0..64usize, word in prop_oneof![any::<u32>(), (0..32).prop_map(|bit| 1u32 << bit)]) {
        let spoil = |words: Words, len: usize| with(words, 4 * place % len, word);
        let mut rig = if step == 0 { card().booted() } else { card().with_queues() };
        match step {
            0 => _ = rig.command(INIT_HCA, 0, with(Rig::hca(), 0x30 + 4 * place, word)),
            1 => _ = rig.command(SW2HW_EQ, EQ + 1, spoil(Rig::eq(), 64)),
            2 => _ = rig.command(SW2HW_CQ, CQ + 1, spoil(rig.cq(), 64)),
            3 => _ = rig.command(SW2HW_MPT, MPT + 1, spoil(Rig::mpt(MPT + 1), 64)),
            4 => [RST2INIT, INIT2RTR, RTR2RTS].into_iter().for_each(|opcode| _ = rig.command(opcode, QP0, spoil(rig.qp(), 256))),
            _ => _ = rig.start_qp0(),
        }
        rig.post_receive(296);
        rig.send(0, spoil(rig.request(), 80));
        prop_assert_eq!(rig.immediate(QUERY_FW, 0, 0), 0);
    }
}
