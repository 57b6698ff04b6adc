//! IPoIB's datagrams from the fabric, and the host's frames.

use std::net::IpAddr;
use std::time::Duration;

use ipoib::offload::{Joiner, LONGEST_FRAME, split};
use ipoib::{Destination, ETHERNET_HEADER, Interface, Io, Request};
use mad::Time;
use mad::sa::{Gid, McMemberRecord, PathRecord, SaAnswer};

use crate::input::{Input, step};

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 7];
const MTU: usize = 2044;

#[derive(Default)]
struct Ends {
    sent: Vec<Vec<u8>>,
    delivered: Vec<Vec<u8>>,
    joiner: Joiner,
    requests: Vec<Request>,
}

impl Io for Ends {
    fn send(&mut self, _: &Destination, kind: u16, payload: &[u8]) {
        assert!(payload.len() <= MTU);
        self.sent.push([&kind.to_be_bytes()[..], &[0; 2], payload].concat());
    }

    fn deliver(&mut self, header: [u8; ETHERNET_HEADER], payload: &[u8]) {
        self.joiner.add(header, payload, |frame| self.delivered.push(frame.into()));
    }

    fn ask(&mut self, request: Request) {
        self.requests.push(request);
    }
}

/// Plays an SA that grants everything.
fn settle(interface: &mut Interface, ends: &mut Ends, now: Time) {
    interface.advance(now, ends);
    while let Some(request) = ends.requests.pop() {
        let (user, answer) = match request {
            Request::QueryPath(user, _) => (user, SaAnswer::Path(Ok(PathRecord::default().with_dlid(2)))),
            Request::Join(user, join) => (
                user,
                SaAnswer::Joined(Ok(McMemberRecord::default().with_mgid(join.mgid).with_mlid(0xc000).with_mtu(4))),
            ),
            Request::Leave(_) => continue,
        };
        interface.take_answer(now, ends, user, answer);
    }
}

fn started() -> (Interface, Ends) {
    let (mut interface, mut ends) = (Interface::new(MAC), Ends::default());
    interface.set_port(&mut ends, Some((Gid(7), 0xffff)));
    settle(&mut interface, &mut ends, Time::ZERO);
    interface.start(Time::ZERO, 0x48);
    (interface, ends)
}

pub fn run(input: &[u8]) -> bool {
    let (mut input, (mut interface, mut ends), mut now) = (Input(input), started(), Time::ZERO);
    while let Some(kind) = input.step() {
        match kind % 4 {
            0 | 1 => _ = interface.receive(now, &mut ends, 2, kind % 4 == 1, input.chunk()),
            2 => {
                _ = split(&mut input.chunk().to_vec(), &mut Vec::new(), |frame| {
                    _ = interface.transmit(now, &mut ends, frame)
                })
            }
            _ => now = now + Duration::from_secs(input.byte().into()),
        }
        settle(&mut interface, &mut ends, now);
    }
    ends.joiner.flush(|frame| ends.delivered.push(frame.into()));
    assert!(ends.delivered.iter().all(|frame| frame.len() <= LONGEST_FRAME));
    !ends.delivered.is_empty() || !ends.sent.is_empty()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut interface, mut ends) = started();
    for pair in [["10.0.0.1", "10.0.0.2"], ["fd00::1", "fd00::2"]] {
        let [source, wanted]: [IpAddr; 2] = pair.map(|text| text.parse().unwrap());
        interface.resolve(Time::ZERO, &mut ends, source, wanted);
    }
    settle(&mut interface, &mut ends, Time::ZERO);
    // A TCP frame of 300 bytes, to be cut into segments of 100, which then come back.
    let offload =
        [[1, 1], 54u16.to_ne_bytes(), 100u16.to_ne_bytes(), 34u16.to_ne_bytes(), 16u16.to_ne_bytes()].concat();
    let ip = [0x45, 0, 1, 84, 0, 1, 0x40, 0, 64, 6, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
    let tcp = [0, 1, 0, 2, 0, 0, 0, 9, 0, 0, 0, 9, 0x50, 0x10, 1, 0, 0, 0, 0, 0];
    let long = [&offload[..], &[0xff; 6], &MAC, &[8, 0], &ip, &tcp, &[5; 300]].concat();
    split(&mut long.clone(), &mut Vec::new(), |frame| _ = interface.transmit(Time::ZERO, &mut ends, frame));
    let arriving: Vec<u8> = ends.sent.iter().flat_map(|datagram| step(&[0], datagram)).collect();
    ends.sent.clone().iter().for_each(|datagram| _ = interface.receive(Time::ZERO, &mut ends, 2, true, datagram));
    // Its questions about groups, and what it made of those datagrams, serve as frames from the host.
    settle(&mut interface, &mut ends, Time::ZERO + Duration::from_secs(1));
    let leaving = ends.delivered.iter().chain([&long]).flat_map(|frame| step(&[2], frame)).collect();
    vec![arriving, leaving]
}
