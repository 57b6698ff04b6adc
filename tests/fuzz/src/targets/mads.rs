//! MADs and RMPP transfers into a [`Mux`].

use std::collections::VecDeque;
use std::time::Duration;

use mad::{
    Address, AgentId, DirectedPath, MadPort, Message, Mux, Packet, Patience, PortError, PortStatus, Registration, Time,
    Wire, class, method,
};

use crate::input::{Input, mad_step};
use crate::liar::sender;

#[derive(Default)]
struct End {
    arriving: VecDeque<(Address, Packet)>,
    sent: Vec<Packet>,
    is_full: bool,
}

impl Wire for End {
    fn port_number(&self) -> u8 {
        1
    }

    fn send(&mut self, _: &Address, packet: &Packet) -> Result<bool, PortError> {
        self.sent.extend((!self.is_full).then_some(*packet));
        Ok(!self.is_full)
    }

    fn flush(&mut self) -> Result<(), PortError> {
        Ok(())
    }

    fn receive(&mut self, packet: &mut Packet) -> Result<Option<Address>, PortError> {
        let Some((from, arrived)) = self.arriving.pop_front() else { return Ok(None) };
        *packet = arrived;
        Ok(Some(from))
    }

    fn ask_firmware(&mut self, _: &Address, packet: &mut Packet) -> Result<bool, PortError> {
        *packet = packet.into_response(0);
        Ok(packet.modifier() == 0)
    }

    fn set_is_sm(&mut self, _: bool) -> Result<(), PortError> {
        Ok(())
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        Ok(PortStatus { number: 1, lid: 1, sm_lid: 2, ..PortStatus::default() })
    }
}

fn sa_server() -> (Mux<End>, AgentId) {
    let mut mux = Mux::new(End::default());
    let agent = mux.register(&Registration::server(class::SUBNET_ADMIN, &[method::GET, method::GET_TABLE])).unwrap();
    (mux, agent)
}

fn table_request() -> Packet {
    let request = Packet::request(class::SUBNET_ADMIN, method::GET_TABLE, 0x11, 0);
    request.with_rmpp_version(1).with_rmpp_type(1).with_rmpp_active(true).with_tid(1 << 32)
}

pub fn mux_seeds() -> Vec<Vec<u8>> {
    let (request, response) = (table_request(), table_request().into_response(0));
    let segment = |packet: Packet, number| {
        let packet = packet.with_rmpp_segment(number).with_rmpp_first(number == 1).with_rmpp_last(number == 3);
        mad_step(&[0, 2], &packet.with_rmpp_length_or_window(100))
    };
    let ack =
        |number| mad_step(&[0, 2], &request.with_rmpp_type(2).with_rmpp_segment(number).with_rmpp_length_or_window(9));
    let directed = Packet::directed(method::GET, 0x11, 0, &DirectedPath::from_ports(&[1]).unwrap()).with_tid(1 << 32);
    vec![
        [1, 2, 3].map(|number| segment(request, number)).concat(),
        [mad_step(&[1, 2], &request.with_rmpp_active(false)), segment(response, 1), segment(response, 2), vec![3, 9]]
            .concat(),
        [mad_step(&[2, 2, 4], &response), ack(1), ack(2), mad_step(&[0, 2], &request.with_rmpp_active(false))].concat(),
        [mad_step(&[1, 2], &directed), vec![4], mad_step(&[0, 2], &directed.into_response(0).with_hop_pointer(1))]
            .concat(),
    ]
}

/// Whatever arrives, each request ends exactly once, and the port falls silent in the end.
pub fn mux(input: &[u8]) -> bool {
    let ((mut mux, agent), mut input) = (sa_server(), Input(input));
    let (mut now, mut message, mut open, mut delivered) = (Time::ZERO, Message::default(), 0, false);
    let mut poll = |mux: &mut Mux<End>, now, open: &mut u32| {
        mux.poll(now).unwrap();
        while mux.take(&mut message) {
            delivered = true;
            if message.timed_out || message.packet().is_response() {
                *open = open.checked_sub(1).expect("no request ends twice");
            }
        }
    };
    while let Some(step) = input.step() {
        match step % 5 {
            0 => {
                let (lid, packet) = (input.byte() % 4, input.packet());
                mux.wire().arriving.push_back((sender(lid.into(), &packet), packet));
            }
            kind @ (1 | 2) => {
                let (lid, copies) = (input.byte() % 4, if kind == 2 { input.byte() % 128 } else { 1 });
                let packet = input.packet();
                let (to, bytes) = (sender(lid.into(), &packet), packet.0.repeat(copies.into()));
                open += u32::from(mux.send(agent, &to, &bytes, Patience::default()).is_ok() && !packet.is_response());
            }
            3 => now = now + Duration::from_millis(50) * input.byte().into(),
            _ => mux.wire().is_full ^= true,
        }
        poll(&mut mux, now, &mut open);
    }
    mux.wire().is_full = false;
    for _ in 0..10_000 {
        if mux.deadline() == Time::NEVER {
            assert_eq!(open, 0, "every request ends");
            return delivered;
        }
        now = now.max(mux.deadline());
        poll(&mut mux, now, &mut open);
    }
    panic!("the timers never end");
}

pub fn rmpp_seeds() -> Vec<Vec<u8>> {
    vec![vec![0, 0, 0, 0], vec![0, 3, 0, 60, 0, 0, 1, 0, 2, 0, 3, 0, 0, 1]]
}

/// A long request and its long response cross a cable that loses, repeats and reorders as the input says. Each
/// arrives whole or not at all.
pub fn rmpp(input: &[u8]) -> bool {
    let mut input = Input(input);
    let [request, response] = [table_request(), table_request().into_response(0)].map(|headers| {
        let data = (0..u16::from_le_bytes(input.array()) / 2).map(|index| (index % 251) as u8);
        headers.0[..mad::sa::HEADER_SIZE].iter().copied().chain(data).collect::<Vec<u8>>()
    });
    let mut ends = [sa_server(), sa_server()];
    let (agent, peer, patience) =
        (ends[0].1, Address::qp1(2), Patience { timeout: Duration::from_secs(1), retries: 3 });
    ends[0].0.send(agent, &peer, &request, patience).unwrap();
    let (mut now, mut message, mut endings) = (Time::ZERO, Message::default(), Vec::new());
    for _ in 0..100_000 {
        let mut moved = false;
        for end in 0..2 {
            let (mux, agent) = &mut ends[end];
            moved |= mux.poll(now).unwrap();
            while mux.take(&mut message) {
                let expected = if end == 0 { &response } else { &request };
                assert!(message.timed_out || message.bytes[mad::sa::HEADER_SIZE..] == expected[mad::sa::HEADER_SIZE..]);
                match end {
                    0 => endings.push(message.timed_out),
                    _ => mux.send(*agent, &peer, &response, Patience::NO_RESPONSE).unwrap(),
                }
            }
            for packet in std::mem::take(&mut mux.wire().sent) {
                let arriving = &mut ends[1 - end].0.wire().arriving;
                match input.byte() % 8 {
                    1 => {}
                    2 => arriving.extend([(peer, packet); 2]),
                    3 => arriving.push_front((peer, packet)),
                    _ => arriving.push_back((peer, packet)),
                }
            }
        }
        match ends[0].0.deadline().min(ends[1].0.deadline()) {
            _ if moved => {}
            Time::NEVER => {
                assert_eq!(endings.len(), 1, "the request ends once");
                return !endings[0];
            }
            deadline => now = now.max(deadline),
        }
    }
    panic!("the two ends never fall silent");
}
