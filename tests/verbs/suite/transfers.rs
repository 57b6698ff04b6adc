use qpzero::verbs::*;

use crate::rig::*;

const SIZES: [usize; 11] = [0, 1, 63, 255, 256, 1025, 4096, 4097, 65_537, (2 << 20) + 3, 16 << 20];
const LARGEST: usize = 16 << 20;
/// Not on a word, and not on a page.
const OFFSET: usize = 4093;

#[test]
fn sends_writes_and_reads_of_every_size_move_every_byte_and_no_other() {
    on_each_link(|from, to| {
        let (mut a, mut b) = connected(from, to);
        let region = b.domain.shared_region(OFFSET + LARGEST + 64, Access::READ | Access::WRITE).unwrap();
        let remote = region.remote_address().offset(OFFSET as u64);
        let mut ours = a.domain.buffer(LARGEST + 64).unwrap();
        let mut theirs = b.domain.buffer(LARGEST + 64).unwrap();
        for size in SIZES {
            let data = random(size as u64, size);
            ours.set_len(size);
            ours.copy_from_slice(&data);
            b.pair.receives().post(theirs, 1).unwrap();
            a.post(Work::send(ours).tag(2));
            let (mut sent, mut received) = (a.done(), b.done());
            assert_eq!((sent.kind, sent.tag, sent.length, sent.queue_pair), (Kind::Send, 2, size, a.pair.number()));
            assert_eq!((received.kind, received.tag, received.length), (Kind::Receive, 1, size));
            assert_eq!((received.immediate, received.sender), (None, None));
            theirs = received.buffers.pop().unwrap();
            assert!(theirs[..size] == data && theirs[size..][..64] == [0; 64], "send of {size}");

            a.post(Work::write(sent.buffers.pop().unwrap(), remote));
            ours = a.done().buffers.pop().unwrap();
            // A read follows the write in order, so the bytes are there once it completes.
            ours.fill(0);
            a.post(Work::read(ours, remote));
            ours = a.done().buffers.pop().unwrap();
            assert!(ours[..] == data, "read of {size}");
            let mut found = vec![1; OFFSET + size + 64];
            region.read(0, &mut found);
            assert!(found == [&[0; OFFSET][..], &data, &[0; 64]].concat(), "write of {size}");
        }
    });
}

#[test]
fn immediate_data_and_inline_data_arrive() {
    on_each_link(|from, to| {
        let (mut a, mut b) = connected(from, to);
        let region = b.domain.shared_region(64, Access::WRITE).unwrap();
        for size in [0, 1, 12, 13, 28, 44, 45, 60, 61, 64] {
            let data = random(size as u64, size);
            let receives = [(Buffers::from(b.holding(&[0; 64])), 0), (Buffers::default(), 1)];
            b.pair.receives().post_all(receives).unwrap();
            a.post(Work::send(Data::inline(&data)).immediate(0x0102_0304));
            a.post(Work::write(Data::inline(&data), region.remote_address()).immediate(0xfffe_fdfc));
            assert_eq!([a.done().kind, a.done().kind], [Kind::Send, Kind::Write]);
            let (sent, written) = (b.done(), b.done());
            assert_eq!((sent.immediate, &sent.buffers[0][..sent.length]), (Some(0x0102_0304), &data[..]));
            assert_eq!(
                (written.kind, written.immediate, written.length),
                (Kind::WriteReceived, Some(0xfffe_fdfc), size)
            );
            assert_eq!(contents(&region)[..size], data);
        }
    });
}

#[test]
fn buffers_are_gathered_and_scattered_in_order() {
    on_each_link(|from, to| {
        let (mut a, mut b) = connected(from, to);
        let data = random(1, 10_000);
        let joined = |buffers: &[Buffer]| buffers.iter().flat_map(|buffer| buffer.to_vec()).collect::<Vec<_>>();
        let pieces = [0..1, 1..1, 1..5000, 5000..10_000].map(|range| a.holding(&data[range]));
        let into = [3, 4096, 5000, 901].map(|length| b.holding(&vec![0; length]));
        b.pair.receives().post(into, 0).unwrap();
        a.post(Work::send(pieces));
        assert!(joined(&b.done().buffers) == data);

        let region = b.domain.shared_region(10_000, Access::READ | Access::WRITE).unwrap();
        let pieces = a.done().buffers;
        a.post(Work::write(pieces, region.remote_address()).unsignalled());
        a.post(Work::read([7000, 1, 2999].map(|length| a.holding(&vec![0; length])), region.remote_address()));
        assert_eq!(a.done().kind, Kind::Write);
        assert!(joined(&a.done().buffers) == data && contents(&region) == data);
    });
}

#[test]
fn atomics_return_the_former_value() {
    on_each_link(|from, to| {
        let (mut a, b) = connected(from, to);
        let region = b.domain.shared_region(24, Access::ATOMIC).unwrap();
        let word = region.remote_address().offset(8);
        region.write(8, &0x0102_0304_0506_07ffu64.to_ne_bytes());
        a.post(Work::fetch_add(a.holding(&[0; 8]), word, 0x101));
        a.post(Work::compare_swap(a.holding(&[0; 8]), word, 5, 6));
        a.post(Work::compare_swap(a.holding(&[0; 8]), word, 0x0102_0304_0506_0900, 42));
        let former = [(); 3].map(|()| u64::from_ne_bytes(a.done().buffers[0][..].try_into().unwrap()));
        assert_eq!(former, [0x0102_0304_0506_07ff, 0x0102_0304_0506_0900, 0x0102_0304_0506_0900]);
        assert_eq!(contents(&region), [0, 42, 0].map(u64::to_ne_bytes).concat());
    });
}

/// Rings of 16 go round dozens of times, with every kind of request in every slot.
#[test]
fn mixed_batches_stay_in_order_across_wrap_around() {
    on_each_link(|from, to| {
        let (mut a, mut b) = connected(from, to);
        let region = b.domain.shared_region(512, Access::READ | Access::WRITE | Access::ATOMIC).unwrap();
        let (counter, slot) = (region.remote_address(), region.remote_address().offset(8));
        let mut pool = a.domain.buffer(4 * 300).unwrap();
        let mut ours: Vec<_> = (1..=4).rev().map(|index| pool.split_off((index - 1) * 300)).collect();
        let mut theirs = Buffers::from(b.domain.buffer(300).unwrap());
        for round in 0..150 {
            let data = random(round, round as usize * 2);
            let [mut sent, mut written, mut read, mut former] = ours.try_into().unwrap();
            [&mut sent, &mut written, &mut read].into_iter().for_each(|buffer| buffer.set_len(data.len()));
            former.set_len(8);
            sent.copy_from_slice(&data);
            written.copy_from_slice(&data);
            b.pair.receives().post(theirs, round).unwrap();
            let batch = [
                Work::write(Data::inline(&[1]), slot.offset(400)).unsignalled(),
                Work::send(sent).unsignalled(),
                Work::write(written, slot).unsignalled(),
                Work::read(read, slot).unsignalled(),
                Work::fetch_add(former, counter, 1),
            ];
            a.pair.sends().post_all(batch.into_iter().zip(0..).map(|(work, tag)| work.tag(tag))).unwrap();
            let ended = [0, 1, 2, 3, 4].map(|tag| Some(a.done()).filter(|completion| completion.tag == tag).unwrap());
            ours = ended.into_iter().filter_map(|mut completion| completion.buffers.pop()).collect();
            let received = b.done();
            assert!(received.tag == round && received.buffers[0][..received.length] == data && ours[2][..] == data);
            assert_eq!(ours[3][..], round.to_ne_bytes());
            theirs = received.buffers;
        }
    });
}

#[test]
fn posting_and_polling_work_from_separate_threads() {
    const MESSAGES: u64 = 300;
    on_each_link(|from, to| {
        let (End { pair, mut completions, .. }, mut b) = connected(from, to);
        let (mut sends, unused) = pair.split();
        drop(unused);
        let (freed, room) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for number in 0..MESSAGES {
                    if number >= 16 {
                        room.recv().unwrap()
                    }
                    sends.post(Work::send(Data::inline(&number.to_le_bytes())).tag(number)).unwrap();
                }
                // The pair must live until the last of them is done.
                room.iter().count()
            });
            scope.spawn(move || {
                for number in 0..MESSAGES {
                    let completion = next_of(&mut completions);
                    assert_eq!((completion.status, completion.tag), (Status::Success, number));
                    freed.send(()).unwrap();
                }
            });
            let buffers = [(); 16].map(|()| (b.holding(&[0; 8]), 0));
            b.pair.receives().post_all(buffers).unwrap();
            for number in 0..MESSAGES {
                let received = b.done();
                assert_eq!(received.buffers[0][..], number.to_le_bytes());
                b.pair.receives().post(received.buffers, 0).unwrap();
            }
        });
    });
}
