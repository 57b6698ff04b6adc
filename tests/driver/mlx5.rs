//! What only mlx5 has: pages on demand, a health counter, functions without QP0, and a port type in flash.

use std::sync::atomic::Ordering::SeqCst;

use cards::Fault;
use mad::attr::{PKeyTable, PortInfo};
use mad::{Address, LinkLayer, MadPort, Mux, Packet, Pipeline, PortError, PortState, Wire, class, method};
use sysfs::PortType::{Eth, Ib};

use crate::probe::watch;
use crate::rig::*;

const GIVE: u16 = 1;
const TAKE: u16 = 2;

fn page_commands(rig: &Rig, variant: u16) -> usize {
    rig.model
        .commands()
        .iter()
        .filter(|command| (command.name(), command.op_modifier) == ("MANAGE_PAGES", variant))
        .count()
}

/// Nothing polls the card while the queues are made, so firmware stalls a command until it has its pages.
#[test]
fn firmware_gets_pages_in_the_middle_of_a_command_and_gives_them_back() {
    let rig = Rig::new("connectx4");
    let mut card = rig.load();
    let device = verbs::open(&*card.verbs_device(), ()).unwrap();
    card.next_event().unwrap();
    let (idle, gifts) = (rig.model.counts(), page_commands(&rig, GIVE));
    let queues: Vec<_> = (0..200).map(|_| device.completion_queue(1).unwrap()).collect();
    let busy = rig.model.counts();
    assert!(busy.firmware_bytes > idle.firmware_bytes && page_commands(&rig, GIVE) > gifts + 1);

    drop(queues);
    support::wait_until("pages to come back", || {
        card.next_event().unwrap();
        page_commands(&rig, TAKE) > 0 && rig.model.counts().firmware_bytes < busy.firmware_bytes
    });
    card.unload().unwrap();
    rig.assert_clean("after the pages");
}

#[test]
fn firmware_is_told_when_there_are_no_pages_and_the_card_goes_on() {
    let rig = Rig::new("connectx4");
    let (device, watch) = watch(rig.model.open());
    let mut card = connectx::load(device, &types(&[])).unwrap();
    let device = verbs::open(&*card.verbs_device(), ()).unwrap();
    let mut queues = Vec::new();
    while page_commands(&rig, 0) == 0 {
        assert!(queues.len() < 200, "firmware never asks");
        // The queue's ring is one allocation, and the pages are the next.
        watch.failing_allocation.store(watch.allocations.load(SeqCst) + 2, SeqCst);
        queues.push(device.completion_queue(1));
        card.next_event().unwrap();
    }
    watch.failing_allocation.store(0, SeqCst);
    ask(&mut Mux::new(card.take_wire(1).unwrap()), Address::DIRECTED, node_query(&[1]));
    drop(queues);
    card.unload().unwrap();
    rig.assert_clean("after the want");
}

#[test]
fn a_function_without_qp0_says_why_and_serves_qp1() {
    for (profile, cause) in [
        ("connectx6-no-smi", "has_smi"),
        ("connectx6-vf", "virtual function"),
        ("connectx7-multiplane", "several planes"),
    ] {
        let rig = Rig::new(profile);
        let mut card = rig.load();
        let reason = card.facts().ports[0].without_qp0.unwrap();
        assert!(reason.contains(cause), "{profile}: {reason}");
        let mut port = Mux::new(card.take_wire(1).unwrap());
        let is_refused = |error| matches!(error, PortError::Refused(text) if text == reason);
        assert!(is_refused(Pipeline::new(&mut port).ask(Address::DIRECTED, node_query(&[])).unwrap_err()));
        assert!(is_refused(port.wire().send(&Address::DIRECTED, &node_query(&[1])).unwrap_err()));
        assert!(is_refused(port.set_is_sm(true).unwrap_err()));

        // Firmware answers the subnet manager, which is at the other end.
        let mut peer = Mux::new(rig.peer_wire());
        for state in [PortState::Armed, PortState::Active] {
            for (path, lid) in [(&[][..], PEER_LID), (&[1], CARD_LID)] {
                edit_port(&mut peer, path, |info: PortInfo| {
                    info.with_lid(lid).with_sm_lid(PEER_LID).with_port_state(state as u8)
                });
            }
        }
        let status = port.status().unwrap();
        assert_eq!((status.state, status.lid, status.sm_lid), (PortState::Active, CARD_LID, PEER_LID), "{profile}");
        ask(&mut port, Address::qp1(PEER_LID), Packet::request(class::PERFORMANCE, method::GET, 1, 0));
        send(
            peer.wire(),
            &Address::qp1(CARD_LID),
            &Packet::request(class::SUBNET_ADMIN, method::GET, 1, 0).with_tid(7),
        );
        assert_eq!(next_mad(port.wire(), || ()).1.tid(), 7);
        drop(port);
        card.unload().unwrap();
        rig.assert_clean(profile);
    }
}

#[test]
fn qp1_sends_on_many_partitions_without_overrunning_their_one_completion_queue() {
    let rig = Rig::new("connectx6");
    let (card, mut port) = rig.active();
    for path in [&[][..], &[1]] {
        edit(&mut port, path, 0, |_: PKeyTable| [0xffff, 0x8001, 0x8002, 0x8003, 0x8004].into_iter().collect());
    }
    let (mut peer, mut queued) = (rig.peer_wire(), 0);
    let request = |tid| Packet::request(class::SUBNET_ADMIN, method::GET, 1, 0).with_tid(tid);
    for received in 0..2000 {
        let to = |tid| Address { pkey_index: (tid % 5) as u16, ..Address::qp1(PEER_LID) };
        while queued < 2000.min(received + 400) && port.wire().send(&to(queued), &request(queued)).unwrap() {
            queued += 1;
        }
        let (from, mad) = next_mad(&mut peer, || port.wire().flush().unwrap());
        assert_eq!((from.qp, u64::from(from.pkey_index)), (1, mad.tid() % 5));
    }
    card.unload().unwrap();
    rig.assert_clean("after the partitions");
}

#[test]
fn a_load_keeps_the_type_in_flash_and_writes_none() {
    for (rig, asked, kept) in [(Rig::new("connectx4"), Eth, Ib), (Rig::ethernet("connectx4"), Ib, Eth)] {
        let mut card = rig.try_load(&types(&[asked])).unwrap();
        let (facts, status) = (card.facts().ports.clone(), card.status().unwrap().ports);
        assert_eq!((facts.len(), facts[0].mode.current, &facts[0].supported[..]), (1, kept, &[kept][..]));
        assert_eq!(status[0].link_layer == LinkLayer::Ethernet, kept == Eth);
        card.unload().unwrap();
        assert_eq!(rig.model.counts().flash_writes, 0);
        rig.assert_clean("after the mismatch");
    }
}

#[test]
fn a_function_that_a_killed_driver_left_running_is_recovered() {
    let rig = Rig::new("connectx4");
    std::mem::forget(rig.active());
    assert!(rig.model.is_owned());
    connectx::recover(rig.model.open()).unwrap();
    assert_eq!((rig.model.is_owned(), rig.model.counts().firmware_bytes), (false, 0));
    std::mem::forget(rig.active());
    rig.active().0.unload().unwrap();
    assert_eq!(rig.model.refusals(), []);
}

#[test]
fn a_refusal_names_firmware_s_syndrome() {
    let rig = Rig::new("connectx4");
    rig.model.fault_command(0, Fault::Fail(3));
    let message = rig.try_load(&types(&[])).err().unwrap().to_string();
    assert!(
        message.starts_with("firmware refused ENABLE_HCA with status 0x03 (bad parameter) and syndrome 0x"),
        "{message}"
    );
}

#[test]
fn each_sign_of_ill_health_fails_the_card_and_a_fault_that_firmware_survives_does_not() {
    let check = |registers: &[(usize, u32)]| {
        let rig = Rig::new("connectx6");
        let (device, watch) = watch(rig.model.open());
        let card = connectx::load(device, &types(&[])).unwrap();
        watch.stuck_registers.set(registers.into()).unwrap();
        (rig, card)
    };
    for (registers, cause) in [
        (&[(0x230, u32::MAX)][..], "the card no longer answers on the PCI bus"),
        (&[(0x238, 1 << 31), (0x23c, 0x09 << 16)], "firmware reports a catastrophic error (firmware CRC error: "),
        (&[(0x14, 1 << 8)], "firmware has shut the function down"),
    ] {
        let (rig, mut card) = check(registers);
        let message = await_failure(&mut *card);
        assert!(message.starts_with(cause), "{message}");
        card.unload().unwrap();
        rig.assert_clean(cause);
    }
    // A high temperature, and a counter that has stopped.
    for worry in [(0x23c, 0x10 << 16), (0x1010, 5)] {
        let (rig, mut card) = check(&[worry]);
        support::wait_until("a command to see if firmware runs", || {
            card.check_health().unwrap();
            rig.model.commands().iter().any(|command| command.name() == "NOP")
        });
    }
}

/// Fills each event and completion queue with random entries, of plausible types and for the card's own queues.
#[test]
fn nothing_that_the_card_writes_into_a_ring_panics_or_hangs_the_driver() {
    const RING_ADDRESS: usize = 0x110;
    let mut failures = 0;
    for seed in 0..60 {
        let (rig, mut random) = (Rig::new("connectx6"), fastrand::Rng::with_seed(seed));
        let (device, watch) = watch(rig.model.open());
        let mut card = connectx::load(device, &types(&[])).unwrap();
        let mut wire = card.take_wire(1).unwrap();
        let commands = rig.model.commands();
        let named = |names: &'static [&str]| commands.iter().filter(|command| names.contains(&command.name()));
        let qps: Vec<_> = named(&["CREATE_QP"]).map(|command| &command.output[9..12]).collect();
        let ring = &named(&["CREATE_EQ", "CREATE_CQ"]).nth(seed as usize % 4).unwrap().input[RING_ADDRESS..];
        let ring = watch.memory_at(u64::from_be_bytes(*ring.first_chunk().unwrap()));
        for offset in (0..ring.size()).step_by(64) {
            let mut entry: [u8; 64] = std::array::from_fn(|_| random.u8(..));
            (entry[1], entry[63]) = (entry[1] % 0x18, entry[63] & 0xfe);
            // A plausible number of pages would only make the test slow.
            entry[36] |= 0x40;
            if random.u8(..) > 8 {
                entry[57..60].copy_from_slice(random.choice(&qps).unwrap());
            }
            ring.write(offset, &entry);
        }
        let mut packet = Packet::default();
        let mut poll = || wire.receive(&mut packet).is_ok() && card.arm().is_ok() && card.next_event().is_ok();
        failures += usize::from(!(0..100).all(|_| poll()));
        drop((card.unload(), ring));
        assert_eq!(rig.model.counts().dma_bytes, 0, "seed {seed}");
    }
    assert!(failures >= 30, "only {failures} cards were found faulty");
}
