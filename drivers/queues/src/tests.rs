//! Bytes as Linux's and rdma-core's structures lay them out, written by hand from their headers.
#![allow(unsafe_code, reason = "no card reads these rings")]

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use mad::GlobalRoute;

use super::*;

const SGE: Sge = Sge { address: 0x1122_3344_5566_7788, length: 0x100, key: 0xabcd_ef01 };
const SGE_BYTES: &str = "00000100 abcdef01 11223344 55667788";
const REMOTE: RemoteAddress = RemoteAddress { address: 0x0102_0304_0506_0708, key: 0x0a0b_0c0d };
const REMOTE_BYTES: &str = "01020304 05060708 0a0b0c0d 00000000";
const GLOBAL: GlobalRoute = GlobalRoute {
    gid: 0xfe80 << 112 | 0x0002_c903_0000_0001,
    gid_index: 3,
    hop_limit: 0x40,
    traffic_class: 0x12,
    flow_label: 0x34567,
};
const PATH: Path = Path { port: 2, dlid: 0x1234, sl: 5, path_bits: 6, global: Some(GLOBAL) };
const SEND: Operation = Operation::Send { immediate: None };

fn memory(bytes: usize) -> Vec<AtomicU32> {
    (0..bytes / 4).map(|_| AtomicU32::new(0)).collect()
}

/// In the order of their addresses.
fn hex(words: &[AtomicU32]) -> String {
    let word = |word: &AtomicU32| word.load(Relaxed).to_ne_bytes().map(|byte| format!("{byte:02x}")).concat();
    words.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn put(words: &[AtomicU32], hex: &str) {
    for (word, digits) in words.iter().zip(hex.split_whitespace()) {
        word.store(u32::from_str_radix(digits, 16).unwrap().to_be(), Relaxed);
    }
}

#[track_caller]
fn assert_starts(words: &[AtomicU32], segments: &[&str]) {
    assert_eq!(hex(&words[..4 * segments.len()]), segments.join(" "));
}

#[derive(Default)]
struct Doorbells(RefCell<Vec<(usize, Vec<u8>)>>);

impl Uar for Doorbells {
    fn write32(&self, offset: usize, bytes: [u8; 4]) {
        self.0.borrow_mut().push((offset, bytes.into()));
    }

    fn write64(&self, offset: usize, bytes: [u8; 8]) {
        self.0.borrow_mut().push((offset, bytes.into()));
    }
}

fn request(operation: Operation, payload: Payload) -> SendRequest {
    SendRequest { operation, payload, destination: None, frame_header: None, signalled: true }
}

fn post(queue: &mut SendQueue<&[AtomicU32]>, request: SendRequest) {
    // SAFETY: no card reads the ring.
    unsafe { queue.post(&request) };
}

fn counting(length: u8) -> Vec<u8> {
    (0..length).collect()
}

#[test]
fn mlx4_requests() {
    let (ring, record, uar) = (memory(32 * 128), memory(8), Doorbells::default());
    let mut queue = SendQueue::new(Family::Mlx4, 0x48, &ring[..], 128, &record[..]);
    assert_eq!((hex(&ring[..2]), hex(&ring[16..17])), ("80000000 00000008".into(), "ffffffff".into()));

    post(
        &mut queue,
        request(Operation::Write { remote: REMOTE, immediate: Some(0xdead_beef) }, Payload::Gather(&[SGE])),
    );
    assert_starts(&ring, &["00000009 00000003 0000000c deadbeef", REMOTE_BYTES, SGE_BYTES]);
    assert_eq!(hex(&ring[16..17]), "ffffffff", "an unused block keeps its stamp");

    let swap = Operation::CompareSwap { remote: REMOTE, compare: 1, swap: 2 };
    post(&mut queue, SendRequest { signalled: false, ..request(swap, Payload::Gather(&[SGE])) });
    let operands = "00000000 00000002 00000000 00000001";
    assert_starts(&ring[32..], &["00000011 00000004 00000000 00000000", REMOTE_BYTES, operands, SGE_BYTES]);

    // 44 bytes fill the first block, and the rest starts the second.
    post(&mut queue, request(SEND, Payload::Inline(&counting(50))));
    let inline = [
        "0000000a 00000005 0000000c 00000000",
        "8000002c 00010203 04050607 08090a0b",
        "0c0d0e0f 10111213 14151617 18191a1b",
        "1c1d1e1f 20212223 24252627 28292a2b",
        "80000006 2c2d2e2f 30310000 00000000",
    ];
    assert_starts(&ring[64..], &inline);

    let vector = AddressVector::new(Family::Mlx4, 7, &PATH);
    let destination = Some(Destination { vector: &vector, qp: 0x99, qkey: 0x1111_1111 });
    post(&mut queue, SendRequest { destination, ..request(SEND, Payload::Gather(&[SGE])) });
    let address = ["02000007 00861234 00030040 51234567", "fe800000 00000000 0002c903 00000001"];
    let to = "00000099 11111111 00000000 00000000";
    assert_starts(&ring[96..], &["0000000a 00000005 0000000c 00000000", address[0], address[1], to, SGE_BYTES]);

    queue.ring_doorbell(&uar);
    queue.ring_doorbell(&uar);
    assert_eq!(uar.0.take(), [(0x14, vec![0, 0, 0x48, 0])]);
}

#[test]
fn mlx4_stamps_ahead_and_flips_the_owner_bit_on_each_lap() {
    let (ring, record) = (memory(32 * 128), memory(8));
    let mut queue = SendQueue::new(Family::Mlx4, 1, &ring[..], 128, &record[..]);
    let owners = (0..65).map(|count| {
        post(&mut queue, request(SEND, Payload::Gather(&[SGE; 4])));
        // 2 KiB may be read ahead.
        assert!((1..=17).all(|ahead| hex(&ring[(count + ahead) % 32 * 32 + 16..][..1]) == "ffffffff"));
        hex(&ring[count % 32 * 32..][..1])
    });
    assert_eq!(owners.step_by(32).collect::<Vec<_>>(), ["0000000a", "8000000a", "0000000a"]);
}

#[test]
fn mlx4_packets_with_their_own_headers() {
    let ring = memory(32 * 128);
    let mut queue = mlx4::SendQueue::new(1, &ring[..], 128);
    let (headers, payload) = (&counting(28), SGE);
    // SAFETY: no card reads the ring.
    unsafe {
        queue.post_mlx(&mlx4::MlxRequest {
            headers,
            payload,
            dlid: 0xffff,
            sl: 3,
            is_vl15: true,
            keeps_source_lid: true,
        });
        queue.post(&SendRequest { frame_header: Some(&[0; _]), ..request(SEND, Payload::Inline(&counting(14))) });
    }
    let headers = ["8000001c 00010203 04050607 08090a0b", "0c0d0e0f 10111213 14151617 18191a1b"];
    let icrc = "80000004 00000000 00000000 00000000";
    assert_starts(&ring, &["0000000a 00000005 0003030c ffff0000", headers[0], headers[1], SGE_BYTES, icrc]);
    let frame = ["8000000e 00010203 04050607 08090a0b", "0c0d0000 00000000 00000000 00000000"];
    let padding = "80000003 00000000 00000000 00000000";
    assert_starts(&ring[32..], &["0000000a 00000004 0000000e 00000000", frame[0], frame[1], padding]);
}

#[test]
fn mlx5_requests() {
    let (ring, record, uar) = (memory(4 * 64), memory(8), Doorbells::default());
    let mut queue = SendQueue::new(Family::Mlx5, 0x1a2, &ring[..], 64, &record[..]);
    post(&mut queue, request(Operation::FetchAdd { remote: REMOTE, add: 5 }, Payload::Gather(&[SGE])));
    let operands = "00000000 00000005 00000000 00000000";
    assert_starts(&ring, &["00000012 0001a204 00000008 00000000", REMOTE_BYTES, operands, SGE_BYTES]);

    let vector = AddressVector::new(Family::Mlx5, 7, &PATH);
    let destination = Some(Destination { vector: &vector, qp: 0x99, qkey: 0x1111_1111 });
    post(
        &mut queue,
        SendRequest { destination, ..request(Operation::Send { immediate: Some(9) }, Payload::Gather(&[SGE])) },
    );
    let datagram = [
        "0000010b 0001a205 00000008 00000009",
        "11111111 00000000 80000099 05061234",
        "00000000 00000000 00001240 40334567",
        "fe800000 00000000 0002c903 00000001",
        SGE_BYTES,
    ];
    assert_starts(&ring[16..], &datagram);
    assert_eq!(hex(&record), "00000000 00000000", "the card hears of nothing before the doorbell");

    // It starts in the last block, and ends in the first.
    post(&mut queue, request(SEND, Payload::Inline(&counting(50))));
    assert_starts(&ring[48..], &["0000030a 0001a205 00000008 00000000", "80000032 00010203 04050607 08090a0b"]);
    assert_starts(&ring, &["2c2d2e2f 30310000 00000000 00000000"]);

    queue.ring_doorbell(&uar);
    queue.ring_doorbell(&uar);
    assert_eq!((hex(&record), queue.next_index()), ("00000000 00000005".into(), 5));
    assert_eq!(uar.0.take(), [(0x800, vec![0, 0, 3, 0x0a, 0, 1, 0xa2, 5])]);
}

#[test]
fn an_mlx5_frame_has_its_header_in_the_request() {
    let (ring, record) = (memory(4 * 64), memory(8));
    let mut queue = SendQueue::new(Family::Mlx5, 1, &ring[..], 64, &record[..]);
    let (header, pieces) = (counting(18).try_into().unwrap(), [Sge { length: 14, ..SGE }, SGE]);
    post(&mut queue, SendRequest { frame_header: Some(&header), ..request(SEND, Payload::Gather(&pieces)) });
    let ethernet = ["00000000 00000000 00000000 00120001", "02030405 06070809 0a0b0c0d 0e0f1011"];
    let rest = "000000fc abcdef01 11223344 5566778c";
    assert_starts(&ring, &["0000000a 00000104 00000008 00000000", ethernet[0], ethernet[1], rest]);
}

#[test]
fn receives_end_their_list_and_count_in_the_record() {
    let (ring, record) = (memory(2 * 32), memory(8));
    let mut queue = ReceiveQueue::new(&ring[..], 32, &record[..]);
    // SAFETY: no card reads the ring.
    [&[][..], &[SGE; 2], &[SGE]].into_iter().for_each(|sges| unsafe { queue.post(sges) });
    assert_starts(&ring, &[SGE_BYTES, "00000000 00000100 00000000 00000000", SGE_BYTES, SGE_BYTES]);
    assert_eq!(hex(&record), "00000000 00000000");
    queue.ring_doorbell();
    assert_eq!(hex(&record), "00000003 00000000");
}

const RECEIVED: WorkCompletion = WorkCompletion {
    qp: 0x48,
    is_send: false,
    wqe_index: 7,
    error: None,
    length: 0x128,
    immediate: Some(0xcafe_8005),
    was_write: false,
    source_qp: 0x99,
    source_lid: 0x1234,
    sl: 5,
    path_bits: 6,
    has_grh: true,
    partition: Partition::Index(5),
};

#[test]
fn mlx4_completions_of_both_sizes() {
    for size in [32, 64] {
        let (ring, record, uar) = (memory(2 * size), memory(8), Doorbells::default());
        let mut queue = CompletionQueue::new(CqeFormat::Mlx4 { size }, &ring[..], &record[..]).numbered(0x80);
        let entry = |index: usize| &ring[(index + 1) * size / 4 - 8..];
        assert_eq!(queue.poll(), None);
        put(entry(0), "00000048 cafe8005 86000099 50001234 00000000 00000128 00070000 00000002");
        put(entry(1), "00000049 00000000 00000000 00000000 00000000 00000000 01028115 0000005e");
        assert_eq!(queue.poll(), Some(RECEIVED));
        let failed = queue.poll().unwrap();
        assert_eq!((failed.qp, failed.is_send, failed.wqe_index), (0x49, true, 0x102));
        assert_eq!((failed.error, queue.poll()), (Some(Syndrome { code: 0x15, vendor: 0x81 }), None));
        put(entry(0), "00000048 00000001 00000000 00000000 00000000 00000000 00000000 00000080");
        assert!(queue.poll().is_some_and(|second_lap| second_lap.was_write && second_lap.immediate == Some(1)));
        queue.arm(0, &uar);
        assert_eq!(hex(&record), "00000003 12000003");
        assert_eq!(uar.0.take(), [(0x20, vec![0x12, 0, 0, 0x80, 0, 0, 0, 3])]);
    }
}

#[test]
fn mlx5_completions_by_number_and_by_user_index() {
    for (by_user_index, qp) in [(false, 0x48), (true, 0x77)] {
        let (ring, record, uar) = (memory(2 * 64), memory(8), Doorbells::default());
        let mut queue = CompletionQueue::new(CqeFormat::Mlx5 { by_user_index }, &ring[..], &record[..]).numbered(0x80);
        assert_eq!(
            (queue.poll(), hex(&ring[15..16]), hex(&record)),
            (None, "000000f1".into(), "00000000 20000000".into())
        );
        put(&ring[4..], "00060000 00001234 15000099 00000000 00000077 cafe8005 00000000 00000128");
        put(&ring[14..], "00000048 00070030");
        put(&ring[29..], "00008115 0a000049 010200d0");
        assert_eq!(queue.poll(), Some(WorkCompletion { qp, partition: Partition::Key(0x8005), ..RECEIVED }));
        let failed = queue.poll().unwrap();
        assert_eq!((failed.is_send, failed.wqe_index), (true, 0x102));
        assert_eq!((failed.error, queue.poll()), (Some(Syndrome { code: 0x15, vendor: 0x81 }), None));
        queue.arm(1, &uar);
        assert_eq!(hex(&record), "00000002 10000002");
        assert_eq!(uar.0.take(), [(0x20, vec![0x10, 0, 0, 2, 0, 0, 0, 0x80])]);
    }
}

#[test]
fn cleaning_keeps_the_order_of_the_others_across_the_end_of_the_ring() {
    for (format, qp_word, index_word, owner) in
        [(CqeFormat::Mlx4 { size: 64 }, 8, 14, 0x80), (CqeFormat::Mlx5 { by_user_index: false }, 14, 15, 1)]
    {
        let (ring, record) = (memory(8 * 64), memory(8));
        let mut queue = CompletionQueue::new(format, &ring[..], &record[..]);
        let complete = |count: u32, qp: u32| {
            let mut entry = [0; 16];
            (entry[qp_word], entry[index_word]) = (qp, count << 16);
            entry[15] |= if count & 8 == 0 { 0 } else { owner };
            ring[count as usize % 8 * 16..]
                .iter()
                .zip(entry)
                .for_each(|(word, value)| word.store(value.to_be(), Relaxed));
        };
        (0..5).for_each(|count| complete(count, 1));
        assert_eq!((queue.clean(2), queue.clean(1), queue.poll()), (0, 5, None));
        (5..).zip([1, 2, 1, 2, 2, 1, 2]).for_each(|(count, qp)| complete(count, qp));
        assert_eq!((queue.clean(2), hex(&record[..1])), (4, "00000009".into()));
        complete(12, 2);
        let left: Vec<_> = std::iter::from_fn(|| queue.poll()).map(|done| (done.qp, done.wqe_index)).collect();
        assert_eq!(left, [(1, 5), (1, 7), (1, 10), (2, 12)]);
    }
}

#[test]
fn events_ring_each_family_s_doorbell() {
    let (ring, uar) = (memory(2 * 64), Doorbells::default());
    let mut queue = EventQueue::new(Family::Mlx4, &ring[..], 64).numbered(6);
    assert_eq!(queue.pop::<32>(&uar), None);
    put(&ring[8..], "00090004 00000000 00000000 20000000 00000000 00000000 00000000 00000000");
    assert_eq!(queue.pop::<32>(&uar).unwrap()[..4], [0, 9, 0, 4]);
    queue.arm(&uar);
    assert_eq!((mlx4::eq_uar(6), uar.0.take()), (1, vec![(0x810, vec![0, 0, 0, 1]), (0x810, vec![0x80, 0, 0, 1])]));

    let mut queue = EventQueue::new(Family::Mlx5, &ring[..], 64).numbered(6);
    assert_eq!(queue.pop::<64>(&uar), None);
    put(&ring[15..], "00000000");
    assert_eq!(queue.pop::<64>(&uar), Some([0; 64]));
    queue.arm(&uar);
    assert_eq!(uar.0.take(), [(0x48, vec![6, 0, 0, 1]), (0x40, vec![6, 0, 0, 1])]);
}

#[test]
fn rings_lie_where_the_stock_providers_put_them() {
    let (send, wide) = (WqSize::for_sends(Family::Mlx4, 100, 112), WqSize::for_receives(3, 16));
    assert_eq!((send, wide), (WqSize { entries: 128, stride: 128 }, WqSize { entries: 4, stride: 256 }));
    assert_eq!(WqSize::for_sends(Family::Mlx4, 112, 112).entries, 256, "17 entries are headroom");
    let offsets = |family, is_raw, receive| {
        let QpBuffer { send_offset, receive_offset, size } = QpBuffer::new(family, is_raw, send, receive);
        (send_offset, receive_offset, size)
    };
    let narrow = WqSize::for_receives(3, 1);
    assert_eq!(offsets(Family::Mlx4, false, narrow), (0, 16384, 16448));
    assert_eq!(offsets(Family::Mlx4, false, wide), (1024, 0, 17408));
    assert_eq!(offsets(Family::Mlx5, false, narrow), (64, 0, 16448));
    assert_eq!(offsets(Family::Mlx5, true, narrow), (4096, 0, 20480));
}
