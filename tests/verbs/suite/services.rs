//! What a storage or RPC service needs: its own memory, shared receives, groups, chosen limits, and ways to sleep.

use std::time::Duration;

use qpzero::ErrorKind;
use qpzero::verbs::*;

use crate::rig::*;

const PATIENCE: Duration = Duration::from_secs(120);

#[test]
fn a_device_tells_its_limits_gids_and_pkeys() {
    on_each_link(|from, _| {
        let (device, limits) = (&from.device, from.device.limits());
        assert!(
            limits.queue_pairs > 100 && limits.pieces >= 16 && limits.depth >= 1024 && limits.reads_served > 0,
            "{limits:?}"
        );
        assert!(device.gids(from.number).unwrap().contains(&device.port(from.number).unwrap().address.gid));
        assert_eq!(device.pkeys(from.number).unwrap()[0], 0xffff);
        assert_eq!(device.pkeys(9).unwrap_err().kind(), ErrorKind::Refused);
    });
}

#[test]
fn memory_that_the_program_has_is_used_in_place_and_comes_back() {
    on_each_link(|from, to| {
        let ((mut a, b), data) = (connected(from, to), random(1, 3_000_001));
        let (ours, theirs) = (data.clone(), vec![0; data.len()]);
        let (places, target) = ([ours.as_ptr(), theirs.as_ptr()], b.domain.share(theirs, Access::WRITE).unwrap());
        let buffer = a.domain.register(ours).unwrap();
        a.post(Work::write(buffer, target.remote_address()));
        let (mut buffer, stale) = (a.done().buffers.pop().unwrap(), target.remote_address());
        let theirs: Vec<u8> = target.into_memory().unwrap();
        assert!(theirs == data && theirs.as_ptr() == places[1]);

        let constant = b.domain.share_read_only(&b"in a page that nobody may write"[5..]).unwrap();
        let rest = buffer.split_off(constant.len());
        a.post(Work::read(buffer, constant.remote_address()));
        let buffer = a.done().buffers.pop().unwrap().into_memory::<Vec<u8>>().expect_err("a part is still out");
        drop(rest);
        let ours: Vec<u8> = buffer.into_memory::<String>().unwrap_err().into_memory().unwrap();
        assert!(
            ours.starts_with(&constant)
                && ours[constant.len()..] == data[constant.len()..]
                && ours.as_ptr() == places[0]
        );

        a.post(Work::write(Data::inline(b"late"), stale));
        assert_eq!(a.next().status, Status::RemoteAccess);
        assert_eq!(a.domain.register(Vec::new()).unwrap_err().kind(), ErrorKind::Refused);
    });
}

#[test]
fn many_pairs_take_their_receives_from_one_queue() {
    on_each_link(|from, to| {
        let (domain, mut completions) =
            (to.device.protection_domain().unwrap(), to.device.completion_queue(8).unwrap());
        let (shared, mut options) = (
            domain.shared_receive_queue(5, 1, &completions).unwrap(),
            QueuePairOptions::new(Transport::Reliable, to.number),
        );
        options.send_depth = 1;
        let mut ends = [(); 3].map(|()| {
            let (mut client, mut pair) =
                (End::new(from, Transport::Reliable, |_| {}), shared.queue_pair(&options, &completions).unwrap());
            client.pair.connect(&pair.endpoint().unwrap()).unwrap();
            pair.connect(&client.pair.endpoint().unwrap()).unwrap();
            (client, pair)
        });
        (0..5).for_each(|tag| shared.post(domain.buffer(8).unwrap(), tag).unwrap());
        assert_eq!(shared.post(domain.buffer(8).unwrap(), 5).unwrap_err().error.kind(), ErrorKind::Busy);
        assert!(
            ends[0].1.receives().post(domain.buffer(8).unwrap(), 0).unwrap_err().to_string().contains("shared queue")
        );
        for round in 0..40u64 {
            let (client, pair) = &mut ends[round as usize * 7 % 3];
            client.post(Work::send(Data::inline(&round.to_be_bytes())));
            let (_, received) = (client.done(), completions.wait(PATIENCE).unwrap().unwrap());
            assert_eq!(
                (received.queue_pair, received.tag, &received.buffers[0][..]),
                (pair.number(), round, &round.to_be_bytes()[..])
            );
            shared.post(received.buffers, round + 5).unwrap();
        }
        drop((ends, shared));
        assert!(completions.poll().unwrap().is_none());
        domain.shared_receive_queue(8, 1, &completions).expect("all the room has come back");
    });
}

#[test]
fn the_attached_pairs_of_a_port_hear_a_group() {
    on_each_link(|from, _| {
        if from.device.port(from.number).unwrap().is_ethernet {
            return;
        }
        let group = PortAddress::new(0xc123, 0xff12_0001 << 96 | 7);
        let [mut sender, mut member, mut former] =
            [(); 3].map(|()| End::new(from, Transport::Datagram, |options| options.qkey = 5));
        for end in [&mut member, &mut former] {
            end.pair.attach(group).unwrap();
            let buffer = end.holding(&[0; 43]);
            end.pair.receives().post(buffer, 0).unwrap();
        }
        former.pair.detach(group).unwrap();
        let handle = sender.domain.address_handle(from.number, group, 0).unwrap();
        sender.post(Work::send(Data::inline(b"all")).to(&handle, 0xff_ffff, 5));
        let (_, heard) = (sender.done(), member.done());
        assert_eq!((&heard.buffers[0][24..40], &heard.buffers[0][40..]), (&group.gid.to_be_bytes()[..], &b"all"[..]));
        assert!(former.completions.wait(Duration::from_millis(20)).unwrap().is_none());
    });
}

#[test]
fn inline_bytes_and_pieces_go_as_far_as_was_chosen() {
    on_each_link(|from, to| {
        for (inline, pieces) in [(0, 1), (300, 9)] {
            let (mut a, mut b) = connected_with(from, to, |options| {
                (options.max_inline, options.send_pieces, options.receive_pieces) = (inline, pieces, pieces);
                (options.reads_in_flight, options.rnr_timer) = (1, 1);
            });
            let mut room: Buffers = (0..pieces).map(|_| b.holding(&[0; 40])).collect::<Vec<_>>().into();
            let parts = |count| (0..count).map(|part| a.holding(&[part as u8; 40])).collect::<Vec<_>>();
            let (fitting, too_many) = (parts(pieces), parts(pieces + 1));
            // Every length, so that requests lie across blocks and across the ring's end in every way.
            for data in (0..=inline).step_by(7).chain([inline]).map(|length| random(2, length)) {
                b.pair.receives().post(room, 0).unwrap();
                a.post(Work::send(Data::inline(&data)));
                let (_, received) = (a.done(), b.done());
                assert!(received.buffers.iter().flat_map(|piece| piece.iter()).take(received.length).eq(&data));
                room = received.buffers;
            }
            b.pair.receives().post(room, 0).unwrap();
            a.post(Work::send(fitting));
            assert!(b.done().buffers.iter().enumerate().all(|(part, piece)| piece[..] == [part as u8; 40]));
            for work in [Work::send(too_many), Work::send(Data::inline(&vec![0; inline + 1]))] {
                assert_eq!(a.pair.sends().post(work).unwrap_err().error.kind(), ErrorKind::Refused);
            }
        }
    });
}

#[test]
#[allow(unsafe_code)]
fn a_completion_queue_wakes_tokio() {
    on_each_link(|from, to| {
        let (mut a, mut b) = connected(from, to);
        let buffer = b.holding(&[0]);
        b.pair.receives().post(buffer, 9).unwrap();
        let received = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(async {
            // SAFETY: a completion queue owns its descriptor, which stays the same until it is dropped.
            let mut queue = unsafe { tokio::io::unix::AsyncFd::register(b.completions) }.unwrap();
            queue.get_mut().arm().unwrap();
            a.post(Work::send(Data::inline(b"!")));
            queue.readable_mut().await.unwrap().get_inner_mut().poll().unwrap()
        });
        assert_eq!(received.unwrap().tag, 9);
    });
}
