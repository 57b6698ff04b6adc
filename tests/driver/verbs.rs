//! What the verbs provider holds of the card, and gives back. tests/verbs has the data path.

use std::os::fd::AsFd;
use std::time::Duration;

use cards::{Cable, Command, Fault, Model, Setup};
use nix::poll::{PollFd, PollFlags, poll};
use sysfs::PortType::{Eth, Ib};
use verbs::{
    Access, Completion, CompletionQueue, Data, Device, ErrorKind, Event, QueuePairOptions, Status, Transport, Work,
};

use crate::rig::{CARDS, PROFILES, Rig, activate, await_failure, setup, types};

fn open(rig: &Rig) -> (Box<dyn connectx::Card>, Device) {
    let mut card = rig.try_load(&types(&[Ib, Eth])).unwrap();
    card.take_wire(1).into_iter().for_each(|wire| activate(&mut mad::Mux::new(wire)));
    let device = verbs::open(&*card.verbs_device(), ()).unwrap();
    (card, device)
}

/// Makes one of everything, and drops it all.
fn make_everything(device: &Device) -> verbs::Result<()> {
    let (domain, queue) = (device.protection_domain()?, device.completion_queue(1024)?);
    let _memory = (domain.buffer(100)?, domain.shared_region(5 << 20, Access::READ | Access::WRITE | Access::ATOMIC)?);
    let make = |transport, port| domain.queue_pair(&QueuePairOptions::new(transport, port), &queue, &queue);
    let mut pairs = Vec::new();
    for port in 1..=device.port_count() {
        if device.port(port)?.is_ethernet {
            pairs.push(make(Transport::RawEthernet, port)?);
            // The first ConnectX steers a port's frames to one pair only.
            pairs.extend((device.provider() == "mlx5").then(|| make(Transport::RawEthernet, port)).transpose()?);
        } else {
            let mut reliable = make(Transport::Reliable, port)?;
            reliable.connect(&reliable.endpoint()?)?;
            pairs.extend([reliable, make(Transport::Datagram, port)?]);
        }
    }
    Ok(())
}

fn next_of(queue: &mut CompletionQueue) -> Completion {
    let mut completion = None;
    support::wait_until("a completion", || {
        completion = queue.poll().unwrap();
        completion.is_some()
    });
    completion.unwrap()
}

fn is_readable(descriptor: impl AsFd) -> bool {
    poll(&mut [PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)], 0u8).unwrap() == 1
}

#[test]
fn objects_that_are_dropped_leave_no_memory_behind() {
    for rig in PROFILES.map(Rig::new).into_iter().chain([Rig::ethernet("connectx4")]) {
        let profile = rig.model.profile().name;
        let (card, device) = open(&rig);
        make_everything(&device).unwrap_or_else(|error| panic!("{profile}: {error}: {:?}", rig.model.refusals()));
        let held = rig.model.counts().dma_bytes;
        (0..70).for_each(|_| make_everything(&device).unwrap());
        assert_eq!(rig.model.counts().dma_bytes, held);
        card.unload().unwrap();
        let last = rig.model.commands().last().unwrap().name();
        assert!(["UNMAP_FA", "DISABLE_HCA"].contains(&last), "an orderly unload");
        rig.assert_clean(profile);
    }
}

#[test]
fn each_refused_command_of_the_verbs_leaves_a_card_that_unloads_cleanly() {
    refuse_each_command(|| Rig::new("connectx3"));
    refuse_each_command(|| Rig::new("connectx6"));
    refuse_each_command(|| Rig::ethernet("connectx6"));
}

fn refuse_each_command(make: fn() -> Rig) {
    for skipped in 0.. {
        let rig = make();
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

    let rig = Rig::new("connectx4");
    let (_card, device) = open(&rig);
    let (domain, queue) = (device.protection_domain().unwrap(), device.completion_queue(1 << 15).unwrap());
    let mut deep = QueuePairOptions::new(Transport::Datagram, 1);
    deep.send_depth = 16384;
    assert!(domain.queue_pair(&deep, &queue, &queue).unwrap_err().to_string().contains("at most 10922 sends"));
    deep.transport = Transport::Reliable;
    domain.queue_pair(&deep, &queue, &queue).unwrap();
}

#[test]
fn a_failed_card_wakes_its_users_and_is_reset_under_their_objects() {
    for profile in CARDS {
        let rig = Rig::new(profile);
        let (mut card, device) = open(&rig);
        let (domain, mut queue) = (device.protection_domain().unwrap(), device.completion_queue(256).unwrap());
        let mut pair = domain.queue_pair(&QueuePairOptions::new(Transport::Datagram, 1), &queue, &queue).unwrap();
        pair.receives().post(domain.buffer(100).unwrap(), 0).unwrap();
        let handle = domain.address_handle(1, device.port(1).unwrap().address, 0).unwrap();
        queue.arm().unwrap();
        while device.next_event().unwrap().is_some() {}
        assert!(!is_readable(&device) && !is_readable(&queue));
        assert_eq!(device.wait_for_event(Duration::from_millis(1)).unwrap(), None);

        rig.model.fail_catastrophically();
        await_failure(&mut *card);
        assert!(is_readable(&device) && is_readable(&queue));
        assert_eq!(device.wait_for_event(Duration::ZERO).unwrap(), Some(Event::DeviceFailed));
        assert_eq!(queue.poll().unwrap_err().kind(), ErrorKind::Failed);
        card.unload().unwrap();
        let writes = rig.model.counts().register_writes;
        let refused = pair.sends().post(Work::send(Data::inline(b"late")).to(&handle, 9, 1)).unwrap_err();
        assert_eq!((refused.error.kind(), rig.model.counts().register_writes), (ErrorKind::Failed, writes));
        drop((handle, pair, queue, domain, device));
        rig.assert_clean("after the failure");
    }
}

/// The numbers of the completion queues that the card has been given, oldest first.
fn completion_queues(rig: &Rig) -> Vec<u32> {
    let number = |command: Command| match command.name() {
        "SW2HW_CQ" => Some(command.in_modifier),
        "CREATE_CQ" => Some(u32::from_be_bytes(command.output[8..12].try_into().unwrap())),
        _ => None,
    };
    rig.model.commands().into_iter().filter_map(number).collect()
}

#[test]
fn the_error_of_a_completion_queue_ends_in_it_and_its_queue_pairs() {
    let infiniband = CARDS.map(|profile| (Rig::new(profile), Transport::Reliable));
    for (rig, transport) in infiniband.into_iter().chain([(Rig::ethernet("connectx4"), Transport::RawEthernet)]) {
        let (mut card, device) = open(&rig);
        let domain = device.protection_domain().unwrap();
        let region = domain.shared_region(64, Access::WRITE).unwrap();
        let [(mut bystander, mut sound), (mut victim, mut broken)] = [(); 2].map(|()| {
            let queue = device.completion_queue(256).unwrap();
            let mut pair = domain.queue_pair(&QueuePairOptions::new(transport, 1), &queue, &queue).unwrap();
            if transport == Transport::Reliable {
                pair.connect(&pair.endpoint().unwrap()).unwrap();
            }
            (pair, queue)
        });
        let work = |tag| match (transport, domain.buffer(64).unwrap()) {
            (Transport::Reliable, buffer) => Work::write(buffer, region.remote_address()).tag(tag),
            (_, buffer) => Work::send(buffer).tag(tag),
        };
        [&mut sound, &mut broken].into_iter().for_each(|queue| queue.arm().unwrap());
        while card.next_event().unwrap().is_some() || device.next_event().unwrap().is_some() {}
        let mut next_event = || {
            let mut event = None;
            support::wait_until("an event", || {
                card.next_event().unwrap();
                event = device.next_event().unwrap();
                event.is_some()
            });
            event.unwrap()
        };

        rig.model.fail_completion_queue(completion_queues(&rig).pop().unwrap());
        assert_eq!(next_event(), Event::CompletionQueueFailed);
        assert!(is_readable(&broken) && !is_readable(&sound));
        assert_eq!([broken.poll().unwrap_err().kind(), broken.arm().unwrap_err().kind()], [ErrorKind::Failed; 2]);
        victim.sends().post(work(1)).unwrap();
        assert_eq!(next_event(), Event::QueuePairFailed(victim.number()));
        drop(victim);
        let back = broken.poll().unwrap().unwrap();
        assert_eq!((back.tag, back.status, back.buffers[0].len()), (1, Status::Flushed, 64));
        assert!(broken.poll().unwrap_err().to_string().contains("this completion queue"));
        drop((back, broken));

        bystander.sends().post(work(2)).unwrap();
        assert_eq!(next_of(&mut sound).status, Status::Success);
        // The next queue has the failed one's number.
        assert!(device.completion_queue(1).unwrap().poll().unwrap().is_none());
        card.check_health().unwrap();
        drop((bystander, sound, region, domain, device));
        card.unload().unwrap();
        rig.assert_clean("after the error");
    }
}

#[test]
fn the_error_of_a_completion_queue_for_mads_fails_the_card() {
    for rig in CARDS.map(Rig::new) {
        let mut card = rig.load();
        rig.model.fail_completion_queue(completion_queues(&rig)[0]);
        assert!(card.next_event().unwrap_err().to_string().contains("which carries MADs"));
    }
}

#[test]
fn frames_of_every_shape_pass_between_cards_and_short_ones_are_padded() {
    for (profile, port) in [("connectx3", 2), ("connectx4", 1)] {
        let rig = Rig::ethernet(profile);
        let other = Model::new(&rig.simulator, rig.peer, Setup { cables: [Cable::Ethernet; 2], ..setup("connectx3") });
        let cards =
            [rig.model.clone(), other.unwrap()].map(|model| connectx::load(model.open(), &types(&[Eth, Eth])).unwrap());
        let mut ends = [(0, port), (1, 1)].map(|(card, port)| {
            let device = verbs::open(&*cards[card].verbs_device(), ()).unwrap();
            let (domain, queue) = (device.protection_domain().unwrap(), device.completion_queue(512).unwrap());
            let pair = domain.queue_pair(&QueuePairOptions::new(Transport::RawEthernet, port), &queue, &queue).unwrap();
            (pair, queue, domain)
        });
        // The header may be shorter than what a card takes inline, and may span buffers.
        for lengths in [[14, 0, 0], [5, 9, 3], [10, 8, 1], [18, 0, 0], [1, 1000, 513]].repeat(2) {
            ends.reverse();
            let [(from, sent, from_domain), (to, received, to_domain)] = &mut ends;
            let frame: Vec<u8> = (0..lengths.iter().sum()).map(|index: usize| 0xff - (index / 6) as u8).collect();
            let mut bytes = frame.iter();
            let parts = lengths.map(|length| {
                let mut part = from_domain.buffer(1000).unwrap();
                part.set_len(length);
                part.fill_with(|| *bytes.next().unwrap());
                part
            });
            let mut room = to_domain.buffer(1600).unwrap();
            room.fill(0xee);
            to.receives().post(room, 0).unwrap();
            from.sends().post(Work::send(parts)).unwrap();
            let [sent, mut received] = [sent, received].map(next_of);
            assert_eq!([sent.queue_pair, received.queue_pair], [from.number(), to.number()]);
            let arrived = &received.buffers.pop().unwrap()[..received.length];
            assert_eq!(arrived[..frame.len()], frame, "{profile}");
            assert!(arrived.len() >= 17 && arrived[frame.len()..].iter().all(|&padding| padding == 0));
        }
        assert_eq!(rig.model.refusals(), []);
    }
}

/// The completion of a frame has its flow tag where others have their queue's number.
#[test]
fn raw_pairs_that_share_a_completion_queue_each_get_their_own_completions_on_mlx5() {
    let rig = Rig::ethernet("connectx4");
    let other = Model::new(&rig.simulator, rig.peer, Setup { cables: [Cable::Ethernet; 2], ..setup("connectx3") });
    let cards =
        [rig.model.clone(), other.unwrap()].map(|model| connectx::load(model.open(), &types(&[Eth, Eth])).unwrap());
    let [ours, theirs] = cards.each_ref().map(|card| verbs::open(&*card.verbs_device(), ()).unwrap());
    let options = QueuePairOptions::new(Transport::RawEthernet, 1);
    let (domain, mut queue) = (ours.protection_domain().unwrap(), ours.completion_queue(768).unwrap());
    let mut pairs = [(); 3].map(|()| domain.queue_pair(&options, &queue, &queue).unwrap());
    let mut expected = Vec::new();
    for (tag, pair) in (0..).step_by(2).zip(&mut pairs) {
        pair.receives().post(domain.buffer(100).unwrap(), tag).unwrap();
        pair.sends().post(Work::send(Data::inline(&[0xff; 64])).tag(tag + 1)).unwrap();
        expected.extend([tag, tag + 1].map(|tag| (tag, pair.number(), Status::Success)));
    }
    let sent = theirs.completion_queue(256).unwrap();
    let mut sender = theirs.protection_domain().unwrap().queue_pair(&options, &sent, &sent).unwrap();
    sender.sends().post(Work::send(Data::inline(&[0xff; 64]))).unwrap();

    let mut completed = [(); 6].map(|()| next_of(&mut queue)).map(|done| (done.tag, done.queue_pair, done.status));
    completed.sort_by_key(|(tag, ..)| *tag);
    assert_eq!(completed[..], expected);
    assert_eq!(rig.model.refusals(), []);
}
