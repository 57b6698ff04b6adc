//! The model of a ConnectX-4 and later.

mod queues;
mod replay;
mod rig;

use std::time::Duration;

use proptest::prelude::*;
use qpzero_cards::Rule::*;
use qpzero_cards::{Command, Fault};
use rig::*;

use crate::{Words, with};

const SENT: (u8, u8) = (0, 0x00);
const RECEIVED: (u8, u8) = (0, 0x20);
const NOTHING: (u8, u8) = (0, 0xf1);

fn card() -> Rig {
    Rig::new("connectx6")
}

#[test]
fn a_driver_that_behaves_reaches_its_neighbour_and_gets_every_page_back() {
    let mut rig = Rig::new("connectx4").ready();
    rig.post_receive(296);
    rig.send(0, 2, rig.request(0));
    assert_eq!([0, 1, 2].map(|index| rig.completion(index)), [SENT, RECEIVED, NOTHING]);
    // A GetResp, after room for a GRH, from a switch.
    assert_eq!(rig.queues.read_be32(INBOUND + 40), 0x0181_0181);
    assert_eq!(rig.queues.read_be32(INBOUND + 40 + 64) >> 8, 0x01_0102);
    assert_eq!(rig.model.take_packets()[0][..12], [0xf0, 2, 0xff, 0xff, 0, 72, 0xff, 0xff, 0x64, 0, 0xff, 0xff]);

    assert_eq!(rig.take(100), 0, "the running firmware needs its pages");
    rig.run(TEARDOWN_HCA, vec![]);
    assert_eq!([0; 5].map(|_| rig.take(5000)), [4096, 4096, 4096, 586, 0]);
    rig.run(DISABLE_HCA, vec![]);
    rig.given.clear();
    rig.broke(&[]);
}

#[test]
fn commands_out_of_order_are_refused() {
    let mut rig = card();
    assert_eq!(rig.status(QUERY_PAGES, vec![(4, 1)]), 4, "before ENABLE_HCA");
    rig.run(ENABLE_HCA, vec![]);
    assert_eq!(rig.status(ENABLE_HCA, vec![]), 4, "twice");
    assert_eq!(rig.status(ALLOC_PD, vec![]), 4, "before INIT_HCA");
    rig.broke(&[OutOfOrder; 3]);

    let mut rig = card().with_queues();
    rig.qp = rig.run(CREATE_QP, rig.qp0());
    assert_eq!(rig.status(INIT2RTR, rig.transition()), 4, "before RST2INIT");
    assert_eq!(rig.status(DESTROY_EQ, vec![(8, rig.eq)]), 4, "under a completion queue");
    assert_eq!(rig.status(SET_HCA_CAP, vec![]), 4, "after INIT_HCA");
    assert_eq!(rig.status(DISABLE_HCA, vec![]), 4, "before TEARDOWN_HCA");
    rig.send(0, 2, rig.request(0));
    rig.broke(&[OutOfOrder; 5]);
}

#[test]
fn a_command_completes_late_and_a_reset_takes_time() {
    let mut rig = card();
    let posted = rig.post(3, &input(ENABLE_HCA, vec![]), 16);
    rig.registers.write_be32(DOORBELL, 1 << 3);
    assert!(!rig.model.is_owned());
    rig.registers.write_be32(DOORBELL, 1 << 3);
    let poll = |_| {
        rig.pci.delay(Duration::ZERO);
        rig.delivery(&posted)
    };
    assert_eq!([0; 3].map(poll), [None, None, Some(0)]);
    assert!(rig.model.is_owned());
    rig.registers.write_be32(DOORBELL, 1 << 3);
    rig.broke(&[OutOfOrder; 2]);

    rig.pci.reset().unwrap();
    rig.publish_queue();
    let posted = rig.post(0, &input(NOP, vec![]), 16);
    assert_eq!(rig.ring(&posted), None);
    assert_eq!([0; 3].map(|_| rig.registers.read_be32(0x1fc) >> 31), [1, 1, 0]);
    assert_eq!(rig.ring(&posted), Some(0));
    rig.broke(&[OutOfOrder; 3]);
}

#[test]
fn broken_entries_and_chains_are_not_delivered() {
    // In the entry or else in the input's blocks: an offset, bits to flip there, and what comes of it.
    for (in_entry, offset, flipped, status, rule) in [
        (true, 0x00, 1 << 24, 0x10, BadDescriptor),
        (true, 0x00, 1, 0x9, UnknownBit),
        (true, 0x04, 1 << 31, 0x7, TooShort),
        (true, 0x38, 0x210, 0x8, TooShort),
        (true, 0x0c, 0x100, 0x5, Misaligned),
        (true, 0x34, 0x100, 0x4, Misaligned),
        (true, 0x08, 0x12, 0x6, UnmappedDma),
        (true, 0x3c, 1 << 24, 0x2, BadDescriptor),
        (false, 0x234, 0x200, 0x5, Misaligned),
        (false, 0x638, 1, 0x3, BadDescriptor),
        (false, 0x63c, 1 << 16, 0x2, BadDescriptor),
    ] {
        let mut rig = card();
        let posted = rig.post(0, &input(NOP, vec![(0x400, 0)]), 0x210);
        let memory = if in_entry { &rig.entries } else { &posted.input };
        memory.write_be32(offset, memory.read_be32(offset) ^ flipped);
        assert_eq!(rig.ring(&posted), Some(status), "{flipped:#x} at {offset:#x}");
        rig.broke(&[rule]);
    }
}

#[test]
fn pages_must_be_given_once_whole_and_kept() {
    let mut rig = card();
    rig.run(ENABLE_HCA, vec![]);
    assert_eq!(rig.status(QUERY_HCA_CAP, vec![]), 0xf, "without boot pages");
    let mut pages = rig.pages(6);
    assert_eq!(rig.exchange(0, &pages[..0x38], 16)[0], 0x50);
    pages[0x17] ^= 8;
    assert_eq!(rig.exchange(0, &pages, 16)[0], 3);
    pages[0x17] ^= 8;
    assert_eq!([0; 2].map(|_| rig.exchange(0, &pages, 16)[0]), [0, 9]);
    assert_eq!(rig.status(INIT_HCA, vec![]), 0xf, "without init pages");
    assert_eq!(rig.model.counts().firmware_bytes, 6 * PAGE as u64);
    rig.given.clear();
    rig.broke(&[UnbackedContext, TooShort, Misaligned, BadState, UnbackedContext, UnmappedDma]);
}

#[test]
fn the_running_firmware_asks_for_pages_waits_for_them_and_offers_them_back() {
    let mut rig = card().with_queues();
    assert_eq!([0, 1].map(|index| rig.pages_wanted(index)), [Some(64), None]);
    let mut keys: Vec<u32> = (0..14).map(|_| rig.run(CREATE_MKEY, rig.mkey())).collect();
    let create = input(CREATE_MKEY, rig.mkey());

    let posted = rig.post(0, &create, 16);
    assert_eq!(rig.ring(&posted), None, "it waits for pages");
    rig.pci.delay(Duration::from_secs(1));
    assert_eq!((rig.delivery(&posted), rig.answer(&posted)[0]), (Some(0), 0xf), "but not for ever");

    let posted = rig.post(0, &create, 16);
    assert_eq!(rig.ring(&posted), None);
    rig.exchange(LAST_SLOT, &input(MANAGE_PAGES, vec![]), 16);
    assert_eq!((rig.delivery(&posted), rig.answer(&posted)[0]), (Some(0), 0xf), "the driver has none");

    let posted = rig.post(0, &create, 16);
    assert_eq!((rig.ring(&posted), rig.pages_wanted(1)), (None, Some(64)));
    rig.give(120);
    assert_eq!((rig.delivery(&posted), rig.answer(&posted)[0]), (Some(0), 0));

    keys.drain(..).for_each(|key| _ = rig.run(DESTROY_MKEY, vec![(8, key)]));
    assert_eq!((rig.pages_wanted(2), rig.take(64), rig.pages_wanted(3)), (Some(-64), 64, None));
    rig.broke(&[]);
}

#[test]
fn unsound_contexts_are_refused() {
    type Make = fn(&Rig) -> Words;
    let cases: [(u32, Make, _); 14] = [
        (0x7ff, |_| vec![], UnknownCommand),
        (ALLOC_PD, |_| vec![(8, 1)], UnknownBit),
        (ALLOC_PD, |_| vec![(4, 1)], UnknownBit),
        (CREATE_EQ, Rig::eq, BadState),
        (CREATE_CQ, |rig| with(rig.cq(), 0x14, 1), UnknownBit),
        (CREATE_CQ, |rig| with(rig.cq(), 0x24, 0), BadState),
        (CREATE_CQ, |rig| with(rig.cq(), 0x1c, 7 << 24 | rig.uar), TooShort),
        (CREATE_CQ, |rig| with(rig.cq(), 0x110, 0), UnmappedDma),
        (CREATE_CQ, |rig| with(rig.cq(), 0x114, rig.queues.address_of(64) as u32), Misaligned),
        (CREATE_CQ, |rig| with(rig.cq(), 0x114, rig.queues.address_of(INBOUND) as u32), UnstampedQueue),
        (CREATE_MKEY, |rig| with(rig.mkey(), 0x1c, 1 << 31), BadState),
        // Pages of 4 KiB under a length of 8 KiB, with none listed.
        (
            CREATE_MKEY,
            |rig| [rig.mkey(), vec![(0x10, 0xd00), (0x1c, rig.pd), (0x2c, 0x2000), (0x48, 12)]].concat(),
            BadParameter,
        ),
        (CREATE_QP, |rig| with(rig.qp0(), 0x18, 7 << 16), BadParameter),
        (CREATE_QP, |rig| with(rig.qp0(), 0xb4, 0), BadState),
    ];
    let (mut rig, mut rules) = (card().with_queues(), Vec::new());
    for (opcode, make, rule) in cases {
        assert_ne!(rig.status(opcode, make(&rig)), 0, "{opcode:#x} after {rules:?}");
        rules.push(rule);
        rig.broke(&rules);
    }

    let mut rig = card().booted();
    assert_eq!(rig.status(SET_HCA_CAP, vec![(0x20, 24)]), 3, "more queue pairs than offered");
    assert_eq!(rig.status(SET_HCA_CAP, vec![(0x54, 1 << 24)]), 3, "paging on demand");
    rig.broke(&[BadParameter, UnknownBit]);
}

#[test]
fn unsound_requests_end_in_error_and_the_rest_are_flushed() {
    for (offset, value, syndrome, rule) in [
        (0x00, 1 << 8 | 0x0a, 2, BadDescriptor),
        (0x08, 0x18, 2, UnknownBit),
        (0x18, 1 << 31 | 1, 2, BadDescriptor),
        (0x40, 255, 2, BadDescriptor),
        (0x44, 0x1234_5600, 4, Protection),
        (0x48, 0, 4, UnmappedDma),
    ] {
        let mut rig = card().ready();
        rig.send(0, 2, with(rig.request(0), offset, value));
        rig.send(2, 4, rig.request(2));
        assert_eq!(
            [0, 1].map(|index| rig.completion(index)),
            [(syndrome, 0xd0), (5, 0xd0)],
            "{value:#x} at {offset:#x}"
        );
        assert_eq!(rig.model.take_packets().len(), 0);
        rig.broke(&[rule]);
    }
}

#[test]
fn stale_doorbell_records_and_short_buffers_are_caught() {
    let mut rig = card().ready();
    rig.send(0, 0, rig.request(0));
    assert_eq!(rig.completion(0), NOTHING);
    rig.post_receive(256);
    rig.send(0, 2, rig.request(0));
    assert_eq!(rig.completion(1), (1, 0xe0), "no room for the GRH");
    rig.registers.write64(rig.uar as usize * PAGE + 0x20, u64::from(1 << 28 | rig.cq).to_be_bytes());
    rig.registers.write64(rig.uar as usize * PAGE + 0x20, (1 << 60 | u64::from(rig.cq)).to_be_bytes());
    rig.broke(&[OutOfOrder, TooShort, BadState, OutOfOrder]);

    let mut rig = card().ready();
    (0..5).for_each(|count| rig.send(2 * count as usize, 2 * count + 2, rig.request(2 * count)));
    rig.broke(&[Overrun]);
}

fn mad_ifc(class: u32, attribute: u32) -> Words {
    vec![(8, 1), (0x10, 0x0100_0101 | class << 16), (0x20, attribute << 16)]
}

const PCAP: (u32, [(usize, u32); 3]) = (ACCESS_REG, [(8, 0x5001), (0x10, 1 << 16), (0x14, 2)]);
const VPORT: (u32, [(usize, u32); 3]) = (0x763, [(8, 0), (0x50, 2), (0x54, 2)]);

#[test]
fn is_sm_is_set_in_the_way_that_the_card_has() {
    for (profile, right, wrong, rule) in
        [("connectx4", PCAP, VPORT, UnknownCommand), ("connectx6", VPORT, PCAP, BadParameter)]
    {
        let mut rig = Rig::new(profile).open();
        let is_sm = |rig: &mut Rig| word(&rig.query(MAD_IFC, mad_ifc(1, 0x15)), 0x10 + 64 + 20) & 2 != 0;
        assert_ne!(rig.status(wrong.0, wrong.1.to_vec()), 0);
        assert!(!is_sm(&mut rig));
        rig.run(right.0, right.1.to_vec());
        assert!(is_sm(&mut rig));
        rig.broke(&[rule]);
    }
}

#[test]
fn functions_without_qp0_are_refused_all_subnet_management() {
    // `has_smi` and the count of planes, which the ConnectX-6's firmware wrongly gives as one.
    for (profile, flags) in [("connectx6-no-smi", 1), ("connectx6-vf", 1), ("connectx7-multiplane", 0x4002)] {
        let mut rig = Rig::new(profile).with_queues();
        assert_eq!(word(&rig.query(0x762, vec![]), 0x30) >> 16, flags);
        assert_ne!(rig.status(MAD_IFC, mad_ifc(1, 0x15)), 0);
        assert_ne!(rig.status(VPORT.0, VPORT.1.to_vec()), 0);
        rig.run(MAD_IFC, mad_ifc(4, 0x01));
        rig.qp = rig.run(CREATE_QP, rig.qp0());
        rig.run(RST2INIT, rig.transition());
        if rig.status(INIT2RTR, rig.transition()) == 0 {
            rig.run(RTR2RTS, rig.transition());
            rig.send(0, 2, rig.request(0));
        }
        rig.broke(&[BadState, BadState, if flags == 1 { BadState } else { BadParameter }]);
    }
}

#[test]
fn a_frame_needs_its_header_inline_both_ports_up_and_a_flow_entry() {
    let simulator = card().simulator;
    let [mut sender, mut receiver] =
        ["host-8", "host-9"].map(|host| Rig::at(&simulator, host, "connectx4", true).with_queues());
    let enable = |rig: &mut Rig| rig.run(ACCESS_REG, vec![(8, 0x5006), (0x10, 0x1_0100), (0x14, 1 << 31)]);
    let domain = sender.run(0x816, vec![]);
    let tis = sender.run(0x912, vec![(0x44, domain)]);
    (sender.qp, sender.sends) = (sender.work_queue(0x904, vec![(0x40, 1 << 16), (0x4c, tis)], 6), RECEIVES);
    let (rq, domain) = (receiver.work_queue(0x908, vec![(0x24, 0x12_3456)], 4), receiver.run(0x816, vec![]));
    let tir = receiver.run(0x900, vec![(0x3c, rq), (0x44, domain)]);
    receiver.post_receive(2048);
    let table = receiver.run(0x930, vec![]);
    let group = receiver.run(0x933, vec![(0x14, table)]);
    let entry = vec![(0x14, table), (0x44, group), (0x4c, 4), (0x50, 1), (0x340, 2 << 24 | tir), (0x344, 0)];
    assert_eq!(receiver.status(0x936, with(entry.clone(), 0x88, 1)), 3, "a value outside the mask");
    receiver.run(0x936, [entry, vec![(0x48, 0xab_cdef)]].concat());

    let mut block = 0;
    let mut send = |sender: &mut Rig, inline| {
        sender.queues.write_be32(RECORDS, block);
        sender.send(block as usize, block + 1, with(sender.frame(inline), 0, block << 8 | 0x0a));
        block += 1;
    };
    enable(&mut sender);
    send(&mut sender, 18);
    assert_eq!((receiver.completion(0), receiver.model.counts().dropped), (NOTHING, 0), "the port is down");
    enable(&mut receiver);
    send(&mut sender, 18);
    assert_eq!((receiver.completion(0), receiver.model.counts().dropped), (NOTHING, 1), "the table is not the root");
    receiver.run(0x92f, vec![(0x14, table)]);
    send(&mut sender, 18);
    assert_eq!((receiver.completion(0), receiver.queues.read_be32(COMPLETIONS + 0x2c)), (RECEIVED, 64));
    let names = [0x20, 0x38].map(|offset| receiver.queues.read_be32(COMPLETIONS + offset));
    assert_eq!(names, [0x12_3456, 0xab_cdef], "the user index and the flow tag, and nowhere the queue's number");
    send(&mut sender, 0);
    assert_eq!([2, 3].map(|index| sender.completion(index)), [SENT, (2, 0xd0)]);
    assert_eq!(receiver.status(0x902, vec![(8, tir)]), 4, "a TIR under a flow entry");
    sender.broke(&[BadDescriptor]);
    receiver.broke(&[BadParameter, OutOfOrder]);
}

#[test]
fn commands_fail_or_hang_on_request_and_a_dead_card_says_so() {
    let mut rig = card();
    rig.model.fault_command(1, Fault::Fail(0x06));
    assert_eq!([0; 3].map(|_| rig.status(NOP, vec![])), [0, 0x06, 0]);
    rig.model.fault_command(0, Fault::Hang);
    let posted = rig.post(1, &input(NOP, vec![]), 16);
    rig.ring(&posted);
    rig.pci.delay(Duration::from_secs(60));
    assert_eq!((rig.delivery(&posted), rig.status(NOP, vec![])), (None, 0), "other slots go on");

    // Whether the counter moves, and the syndrome.
    let health = |rig: &Rig| {
        (rig.registers.read_be32(0x1010) != rig.registers.read_be32(0x1010), rig.registers.read_be32(0x23c) >> 16)
    };
    assert_eq!(health(&rig), (true, 0));
    rig.model.fail_catastrophically();
    assert_eq!(health(&rig), (false, 1));
    rig.pci.reset().unwrap();
    assert_eq!(health(&rig), (true, 0));

    let commands = rig.model.commands();
    assert_eq!(
        (commands[1].name(), Command::parse_trace(&commands[1].to_string())),
        ("NOP", Ok(vec![commands[1..2].to_vec()]))
    );
    rig.broke(&[]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Whatever is in a context or a request, the model answers and goes on.
    #[test]
    fn no_spoiled_word_stops_the_model(step in 0..5, place in 1..70usize, word in prop_oneof![any::<u32>(), (0..32).prop_map(|bit| 1u32 << bit)]) {
        let mut rig = Rig::new("connectx6-vf").with_queues();
        let spoil = |at, words: Words| if at == step { with(words, 4 * place, word) } else { words };
        rig.status(CREATE_EQ, spoil(0, with(rig.eq(), 0x5c, 0)));
        rig.status(CREATE_CQ, spoil(1, rig.cq()));
        rig.status(CREATE_MKEY, spoil(2, rig.mkey()));
        let datagrams = with(rig.qp0(), 0x18, 2 << 16 | 3 << 11);
        rig.qp = rig::word(&rig.exchange(0, &input(CREATE_QP, spoil(3, datagrams)), 16), 8);
        [RST2INIT, INIT2RTR, RTR2RTS].into_iter().for_each(|opcode| _ = rig.status(opcode, spoil(4, rig.transition())));
        rig.send(0, 2, with(rig.request(0), 4 * place % 80, word));
        prop_assert_eq!(rig.status(NOP, vec![]), 0);
    }
}

/// Every opcode, with nothing but zeros or ones after its header, at the least and at a generous length.
#[test]
fn no_command_stops_the_model() {
    let simulator = card().simulator;
    for (host, ethernet) in [("host-8", false), ("host-9", true)] {
        let mut rig = Rig::at(&simulator, host, "connectx6-vf", ethernet).with_queues();
        let opcodes =
            (0x200..0x940).filter(|opcode| Command { opcode: *opcode, ..Command::default() }.name() != "UNKNOWN");
        for opcode in opcodes {
            for (len, fill) in [(16, 0), (0x14, 0xff), (0x110, 0), (0x118, 0xff), (0x400, 0), (0x400, 0xff)] {
                let mut input = bytes(16, &[(0, u32::from(opcode) << 16)]);
                input.resize(len, fill);
                rig.exchange(0, &input, len);
            }
        }
        assert_eq!(rig.status(NOP, vec![]), 0);
    }
}
