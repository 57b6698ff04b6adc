use qpzero::ErrorKind;
use qpzero::verbs::*;

use crate::rig::*;

const QKEY: u32 = 0x1122_3344;

fn ends(from: &Port, to: &Port) -> (End, End, AddressHandle) {
    let [a, b] = [from, to].map(|port| End::new(port, Transport::Datagram, |options| options.qkey = QKEY));
    let handle = a.domain.address_handle(from.number, b.pair.endpoint().unwrap().address, 0).unwrap();
    (a, b, handle)
}

#[test]
fn datagrams_up_to_the_mtu_arrive_with_their_sender() {
    on_each_link(|from, to| {
        let (mut a, mut b, handle) = ends(from, to);
        let [ours, theirs] = [&a, &b].map(|end| end.pair.endpoint().unwrap());
        let mtu = ours.mtu.min(theirs.mtu) as usize;
        for (round, size) in [0, 1, 64, 65, mtu].into_iter().cycle().take(40).enumerate() {
            let data = random(round as u64, size);
            let buffer = b.holding(&vec![0; 40 + mtu]);
            b.pair.receives().post(buffer, 0).unwrap();
            let work = if size <= 64 { Work::send(Data::inline(&data)) } else { Work::send(a.holding(&data)) };
            a.post(work.to(&handle, theirs.number, QKEY).immediate(round as u32));
            let (_, received) = (a.done(), b.done());
            assert!(received.buffers[0][40..received.length] == data, "{size} bytes");
            let sender = received.sender.unwrap();
            assert_eq!((sender.queue_pair, received.immediate), (ours.number, Some(round as u32)));
            assert_eq!(sender.lid, ours.address.lid);
        }
        let long = Work::send(a.holding(&vec![0; ours.mtu as usize + 1])).to(&handle, theirs.number, QKEY);
        assert_eq!(a.pair.sends().post(long).unwrap_err().error.kind(), ErrorKind::Refused);
    });
}

#[test]
fn a_datagram_with_a_wrong_qkey_is_dropped() {
    on_each_link(|from, to| {
        let (mut a, mut b, handle) = ends(from, to);
        let buffer = b.holding(&[0; 48]);
        b.pair.receives().post(buffer, 0).unwrap();
        a.post(Work::send(Data::inline(b"wrong")).to(&handle, b.pair.number(), QKEY + 1));
        a.post(Work::send(Data::inline(b"right")).to(&handle, b.pair.number(), QKEY));
        assert_eq!(&b.done().buffers[0][40..45], b"right");
    });
}
