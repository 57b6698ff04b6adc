use std::process::Command;

use qpzero::ErrorKind;
use qpzero::verbs::*;
use support::Run;

use crate::rig::*;

#[test]
fn a_wrong_key_bound_or_right_is_refused_and_touches_nothing() {
    type Mistake = fn(&End, RemoteAddress) -> Work<'static>;
    let mistakes: [(&str, Access, Mistake); 7] = [
        ("key", Access::WRITE, |a, at| {
            Work::write(a.holding(&[1; 8]), RemoteAddress { key: at.key ^ 0x0100_0001, ..at })
        }),
        ("end", Access::WRITE, |a, at| Work::write(a.holding(&[1; 8]), at.offset(993))),
        ("start", Access::WRITE, |a, at| Work::write(a.holding(&[1; 8]), at.offset(u64::MAX))),
        ("write", Access::READ, |a, at| Work::write(a.holding(&[1; 8]), at)),
        ("read", Access::WRITE, |a, at| Work::read(a.holding(&[1; 8]), at)),
        ("read's end", Access::READ, |a, at| Work::read(a.holding(&[1; 8]), at.offset(993))),
        ("atomic", Access::WRITE, |a, at| Work::fetch_add(a.holding(&[1; 8]), at, 1)),
    ];
    on_each_link(|from, to| {
        for (name, access, mistake) in mistakes {
            let (mut a, b) = connected(from, to);
            let region = b.domain.shared_region(1000, access).unwrap();
            let batch =
                [mistake(&a, region.remote_address()), Work::write(Data::inline(&[1]), region.remote_address())];
            a.pair.sends().post_all(batch).unwrap();
            let (refused, after) = (a.next(), a.next());
            assert_eq!((refused.status, after.status), (Status::RemoteAccess, Status::Flushed), "{name}");
            assert_eq!((&refused.buffers[0][..], contents(&region)), (&[1; 8][..], vec![0; 1000]), "{name}");
            // Soft-RoCE fails the responder without an event.
            if !to.device.name().starts_with("rxe") {
                expect_event(&to.device, Event::QueuePairFailed(b.pair.number()));
            }
        }
    });
}

#[test]
fn the_key_of_a_dropped_region_or_of_another_domain_is_refused() {
    on_each_link(|from, to| {
        let elsewhere = to.device.protection_domain().unwrap().shared_region(8, Access::WRITE).unwrap();
        for is_dropped in [true, false] {
            let (mut a, b) = connected(from, to);
            let dropped = b.domain.shared_region(8, Access::WRITE).unwrap().remote_address();
            a.post(Work::write(Data::inline(&[1]), if is_dropped { dropped } else { elsewhere.remote_address() }));
            assert_eq!((a.next().status, contents(&elsewhere)), (Status::RemoteAccess, vec![0; 8]));
        }
    });
}

#[test]
fn a_message_longer_than_its_receive_fails_at_both_ends_and_spills_nothing() {
    on_each_link(|from, to| {
        let (mut a, mut b) = connected(from, to);
        let mut short = b.domain.buffer(200).unwrap();
        let neighbour = short.split_off(100);
        b.pair.receives().post(short, 0).unwrap();
        a.post(Work::send(a.holding(&[1; 101])));
        let statuses = (a.next().status, b.next().status);
        // Soft-RoCE reports it as a malformed receive.
        let soft = to.device.name().starts_with("rxe") && statuses == (Status::RemoteError, Status::LocalError);
        assert!(statuses == (Status::RemoteInvalid, Status::TooLong) || soft, "{statuses:?}");
        assert_eq!(neighbour[..], [0; 100]);
    });
}

#[test]
fn a_send_waits_for_a_receive_as_long_as_it_is_told_to() {
    on_each_link(|from, to| {
        let (mut a, _b) = connected_with(from, to, |options| options.retries.after_not_ready = 2);
        a.post(Work::send(Data::inline(b"early")));
        assert_eq!(a.next().status, Status::ReceiverNotReady);

        let (mut a, mut b) = connected(from, to);
        a.post(Work::send(Data::inline(b"early")));
        a.completions.arm().unwrap();
        assert!(!is_readable_within(&a.completions, std::time::Duration::from_millis(30)));
        let buffer = b.holding(&[0; 5]);
        b.pair.receives().post(buffer, 0).unwrap();
        assert_eq!((a.done().length, &b.done().buffers[0][..]), (5, &b"early"[..]));
    });
}

#[test]
fn a_full_queue_is_busy_gives_the_buffer_back_and_drains() {
    on_each_link(|from, to| {
        let (mut a, mut b) = connected(from, to);
        let region = b.domain.shared_region(1, Access::WRITE).unwrap();
        let write = |buffer| Work::write(buffer, region.remote_address()).unsignalled();
        let batch: Vec<_> = (0..17).map(|number| write(a.holding(&[number]))).collect();
        let Rejected { error, buffers, .. } = a.pair.sends().post_all(batch).unwrap_err();
        assert_eq!((error.kind(), &buffers[0][..], a.pair.sends().room()), (ErrorKind::Busy, &[16][..], 0));
        // None asked for a completion, but the one that filled the queue gets one.
        assert!((0..16).all(|number| a.done().buffers[0][..] == [number]));
        assert_eq!((a.pair.sends().room(), contents(&region)), (16, vec![15]));

        let refused = b.pair.receives().post_all((0..17).map(|tag| (Buffers::default(), tag))).unwrap_err();
        assert_eq!(refused.error.kind(), ErrorKind::Busy);
    });
}

#[test]
fn mistakes_are_refused_before_the_card_sees_them() {
    on_each_link(|from, to| {
        let (mut a, b) = connected(from, to);
        let nowhere = RemoteAddress::default();
        let mistakes = [
            (Work::send(b.holding(&[0])), "another protection domain"),
            (Work::send(Data::inline(&[0; 65])), "max_inline"),
            (Work::fetch_add(a.holding(&[0; 4]), nowhere, 1), "8 bytes"),
            (Work::read(a.holding(&[0]), nowhere).immediate(1), "immediate"),
        ];
        for (work, words) in mistakes {
            assert!(a.pair.sends().post(work).unwrap_err().to_string().contains(words), "{words}");
        }
        assert!(a.pair.connect(&b.pair.endpoint().unwrap()).unwrap_err().to_string().contains("only once"));
        let options = QueuePairOptions::new(Transport::Reliable, from.number);
        assert!(
            a.domain.queue_pair(&options, &a.completions, &a.completions).unwrap_err().to_string().contains("deeper")
        );
        let mut fresh = End::new(from, Transport::Reliable, |_| {});
        assert!(
            fresh.pair.sends().post(Work::send(Data::inline(&[]))).unwrap_err().to_string().contains("not connected")
        );
        assert!(from.device.port(9).is_err() && a.domain.buffer(0).is_err() && a.domain.buffer(1 << 50).is_err());
        assert!(a.completions.poll().unwrap().is_none());
    });
}

/// In the guest it runs last and alone, with `QPZERO_TEST_CUT` as the command that cuts the second port's link.
#[test]
fn a_cut_link_ends_in_an_error_and_an_event() {
    match (named_links(), std::env::var("QPZERO_TEST_CUT")) {
        (Some(links), Ok(command)) => cut_between(links, || _ = Command::new("sh").args(["-c", &command]).run().ok()),
        (Some(_), Err(_)) => panic!("set QPZERO_TEST_CUT, or skip this test"),
        (None, _) => {
            for (simulator, [a, b]) in PAIRINGS.map(modelled) {
                cut_between(&[[a.clone(), b.clone()], [b, a]], || {
                    _ = simulator.command("Unlink \"host-9\"[1]").unwrap()
                });
            }
        }
    }
}

fn cut_between(links: &[[Port; 2]], cut: impl FnOnce()) {
    let impatient =
        |options: &mut QueuePairOptions| (options.retries.timeout_exponent, options.retries.after_timeout) = (14, 2);
    let pairs: Vec<_> = links.iter().map(|[from, to]| connected_with(from, to, impatient)).collect();
    cut();
    let cut_off = &links[0][1];
    expect_event(&cut_off.device, Event::PortDown(cut_off.number));
    for (mut a, b) in pairs {
        let region = b.domain.shared_region(1, Access::WRITE).unwrap();
        a.pair.sends().post_all([(); 2].map(|()| Work::write(Data::inline(&[1]), region.remote_address()))).unwrap();
        assert_eq!([a.next().status, a.next().status], [Status::RetriesExceeded, Status::Flushed]);
        assert_eq!(contents(&region), [0]);
    }
}
