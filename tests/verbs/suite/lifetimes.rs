use qpzero::verbs::*;

use crate::rig::*;

#[test]
fn a_dropped_pair_gives_its_buffers_back_and_its_room_too() {
    on_each_link(|from, _| {
        let End { domain, mut pair, mut completions } = End::new(from, Transport::Reliable, |_| {});
        let mut options = QueuePairOptions::new(Transport::Reliable, from.number);
        (options.send_depth, options.receive_depth) = (16, 16);
        for _ in 0..3 {
            pair.receives().post_all((0..3).map(|tag| (domain.buffer(10).unwrap(), tag))).unwrap();
            drop(pair);
            let back = std::iter::from_fn(|| completions.poll().unwrap());
            let back: Vec<_> = back.map(|ended| (ended.tag, ended.status, ended.buffers[0].len())).collect();
            assert_eq!(back, [0, 1, 2].map(|tag| (tag, Status::Flushed, 10)));
            pair = domain.queue_pair(&options, &completions, &completions).unwrap();
        }
    });
}

/// A card refuses to destroy what is in use, and faults on memory that is gone.
#[test]
fn a_receive_outlives_everything_but_its_pair() {
    on_each_link(|from, to| {
        let (mut a, End { domain, mut pair, completions }) = connected(from, to);
        pair.receives().post(domain.buffer(5).unwrap(), 0).unwrap();
        let (sends, receives) = pair.split();
        drop((domain, completions, receives));
        a.post(Work::send(Data::inline(b"hello")));
        a.done();
        drop(sends);
    });
}

#[test]
fn pairs_share_a_completion_queue() {
    on_each_link(|from, _| {
        let (domain, mut completions) =
            (from.device.protection_domain().unwrap(), from.device.completion_queue(1024).unwrap());
        let options = QueuePairOptions::new(Transport::Reliable, from.number);
        let mut pairs = [(); 4].map(|()| domain.queue_pair(&options, &completions, &completions).unwrap());
        let endpoints = pairs.each_ref().map(|pair| pair.endpoint().unwrap());
        for (index, pair) in pairs.iter_mut().enumerate() {
            pair.connect(&endpoints[index ^ 1]).unwrap();
            pair.receives().post(domain.buffer(1).unwrap(), index as u64).unwrap();
        }
        for (index, pair) in pairs.iter_mut().enumerate() {
            pair.sends().post(Work::send(Data::inline(&[index as u8])).tag(index as u64)).unwrap();
        }
        for _ in 0..8 {
            let Completion { queue_pair, tag, status, buffers, .. } = next_of(&mut completions);
            assert_eq!((status, queue_pair), (Status::Success, endpoints[tag as usize].number));
            assert!(buffers.iter().all(|buffer| buffer[..] == [tag as u8 ^ 1]));
        }
    });
}
