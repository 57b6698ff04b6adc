//! What the mlx4 verbs provider holds of the card, and gives back. tests/verbs has the data path.

use std::os::fd::AsFd;

use drivers::verbs::{Access, Data, Device, ErrorKind, Event, QueuePairOptions, Transport, Work, device_of};
use nix::poll::{PollFd, PollFlags, poll};
use sim::model::{Cable, Fault, Setup};
use sysfs::PortType::{Eth, Ib};

use crate::rig::{PROFILES, Rig, activate, setup, types};

fn open(rig: &Rig) -> (Box<dyn drivers::Card>, Device) {
    let mut card = rig.try_load(&types(&[Ib, Eth])).unwrap();
    activate(&mut mad::Mux::new(card.take_wire(1).unwrap()));
    let device = device_of(card.verbs().unwrap(), ());
    (card, device)
}

/// Makes one of everything, and drops it all.
fn make_everything(device: &Device) -> drivers::verbs::Result<()> {
    let (domain, queue) = (device.protection_domain()?, device.completion_queue(1024)?);
    let _memory = (domain.buffer(100)?, domain.shared_region(5 << 20, Access::READ | Access::WRITE | Access::ATOMIC)?);
    let make = |transport, port| domain.queue_pair(&QueuePairOptions::new(transport, port), &queue, &queue);
    let (mut reliable, _datagram, _raw) =
        (make(Transport::Reliable, 1)?, make(Transport::Datagram, 1)?, make(Transport::RawEthernet, 2)?);
    reliable.connect(&reliable.endpoint()?)
}

fn is_readable(descriptor: impl AsFd) -> bool {
    poll(&mut [PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)], 0u8).unwrap() == 1
}

#[test]
fn objects_that_are_dropped_leave_no_memory_behind() {
    for profile in PROFILES {
        let rig = Rig::new(profile);
        let (card, device) = open(&rig);
        make_everything(&device).unwrap_or_else(|error| panic!("{profile}: {error}: {:?}", rig.model.refusals()));
        let held = rig.model.counts().dma_bytes;
        (0..70).for_each(|_| make_everything(&device).unwrap());
        assert_eq!(rig.model.counts().dma_bytes, held);
        card.unload().unwrap();
        assert_eq!(rig.model.commands().last().unwrap().name(), "UNMAP_FA", "an orderly unload");
        rig.assert_clean(profile);
    }
}

#[test]
fn each_refused_command_of_the_verbs_leaves_a_card_that_unloads_cleanly() {
    for skipped in 0.. {
        let rig = Rig::new(PROFILES[0]);
        let (card, device) = open(&rig);
        let before = rig.model.counts().commands;
        rig.model.fault_command(skipped, Fault::Fail(1));
        let result = make_everything(&device);
        if rig.model.counts().commands - before <= skipped {
            return assert!(result.is_ok() && skipped > 20);
        }
        drop(device);
        card.unload().unwrap();
        rig.assert_clean(&format!("command {skipped}: {result:?}"));
    }
}

#[test]
fn what_the_card_cannot_do_is_refused_with_its_limit() {
    let rig = Rig::new(PROFILES[0]);
    let (_card, device) = open(&rig);
    let (domain, queue) = (device.protection_domain().unwrap(), device.completion_queue(1 << 15).unwrap());
    let mut deep = QueuePairOptions::new(Transport::Reliable, 1);
    deep.send_depth = 16384;
    for (options, text) in
        [(deep, "at most 16367 sends"), (QueuePairOptions::new(Transport::Reliable, 2), "only raw queue pairs")]
    {
        let error = domain.queue_pair(&options, &queue, &queue).unwrap_err();
        assert!(error.kind() == ErrorKind::Refused && error.to_string().contains(text), "{error}");
    }
    make_everything(&device).unwrap();
}

#[test]
fn a_failed_card_wakes_its_users_and_is_reset_under_their_objects() {
    let rig = Rig::new(PROFILES[0]);
    let (mut card, device) = open(&rig);
    let (domain, mut queue) = (device.protection_domain().unwrap(), device.completion_queue(256).unwrap());
    let mut pair = domain.queue_pair(&QueuePairOptions::new(Transport::Datagram, 1), &queue, &queue).unwrap();
    pair.receives().post(domain.buffer(100).unwrap(), 0).unwrap();
    let handle = domain.address_handle(1, device.port(1).unwrap().address, 0).unwrap();
    queue.arm().unwrap();
    while device.next_event().unwrap().is_some() {}
    assert!(!is_readable(&device) && !is_readable(&queue));

    rig.model.fail_catastrophically();
    card.check_health().unwrap_err();
    assert!(is_readable(&device) && is_readable(&queue));
    assert_eq!(device.next_event().unwrap(), Some(Event::DeviceFailed));
    assert_eq!(queue.poll().unwrap_err().kind(), ErrorKind::Failed);
    card.unload().unwrap();
    let writes = rig.model.counts().register_writes;
    let refused = pair.sends().post(Work::send(Data::inline(b"late")).to(&handle, 9, 1)).unwrap_err();
    assert_eq!((refused.error.kind(), rig.model.counts().register_writes), (ErrorKind::Failed, writes));
    drop((handle, pair, queue, domain, device));
    rig.assert_clean("after the failure");
}

#[test]
fn a_bare_ethernet_header_is_padded_for_the_card() {
    let rig = Rig::with(Setup { cables: [Cable::Ethernet; 2], ..setup(PROFILES[0]) });
    let mut card = rig.try_load(&types(&[Eth, Eth])).unwrap();
    let device = device_of(card.verbs().unwrap(), ());
    let (domain, mut queue) = (device.protection_domain().unwrap(), device.completion_queue(512).unwrap());
    let [mut from, mut to] = [1, 2]
        .map(|port| domain.queue_pair(&QueuePairOptions::new(Transport::RawEthernet, port), &queue, &queue).unwrap());
    let mut room = domain.buffer(100).unwrap();
    room.fill(0xee);
    to.receives().post(room, 0).unwrap();
    from.sends().post(Work::send(Data::inline(&[0xff; 14])).unsignalled()).unwrap();
    let mut received = None;
    support::wait_until("the frame", || {
        received = queue.poll().unwrap();
        received.is_some()
    });
    assert_eq!(received.unwrap().buffers.pop().unwrap()[13..17], [0xff, 0, 0, 0]);
    assert_eq!(rig.model.refusals(), []);
}
