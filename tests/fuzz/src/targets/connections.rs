//! The connection manager's messages from other hosts, among a program's calls.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use cm::{
    Address, Answer, Attachment, Call, ConnParam, EventKind, Host, Interfaces, Nearby, Output, Port, Service, space,
};
use mad::sa::{Gid, PathRecord, SaAnswer};
use mad::{Packet, PortState, PortStatus, Time};

use crate::input::{Input, mad_step};

const GUID: u64 = 7;
const AT: Attachment = Attachment { port: GUID, p_key: 0xffff };
const OWN: [u8; 4] = [10, 0, 0, 1];

struct OneAddress;

impl Interfaces for OneAddress {
    fn local(&self, address: IpAddr, _: Option<cm::Mac>) -> Option<Attachment> {
        (address == IpAddr::from(OWN)).then_some(AT)
    }

    fn source(&self) -> Option<IpAddr> {
        Some(OWN.into())
    }

    fn neighbour(&mut self, _: Time, _: Attachment, _: IpAddr, _: IpAddr) -> Result<Option<Gid>, i32> {
        Ok(None)
    }
}

/// A host that listens in both port spaces, and has asked itself for a connection in each.
struct Lab {
    host: Host,
    now: Time,
    sent: Vec<Packet>,
    established: usize,
    newest: u32,
}

impl Lab {
    fn new() -> Self {
        let status = PortStatus {
            number: 1,
            state: PortState::Active,
            lid: 1,
            guid: GUID,
            pkeys: vec![0xffff],
            ..Default::default()
        };
        let mut lab = Self { host: Host::new(1), now: Time::ZERO, sent: Vec::new(), established: 0, newest: 0 };
        lab.host.set_ports([Port { device: "mlx4_0".into(), node_guid: GUID, status }]);
        let (destination, nearby) = (Address::Ip(SocketAddr::from((OWN, 80))), Nearby::default());
        for (space, service) in [(space::TCP, Service::Rc), (space::UDP, Service::Ud)] {
            let create = Call::CreateId { space, service };
            let listen = [create.clone(), Call::Bind(destination, nearby), Call::Listen];
            let resolve = Call::ResolveAddr { source: None, destination, nearby, timeout: 1 };
            let connect = Call::Connect(ConnParam { qpn: 2, ..ConnParam::default() });
            for call in listen.into_iter().chain([create, resolve, Call::ResolveRoute { timeout: 1 }, connect]) {
                assert!(lab.call(call));
                lab.react();
            }
        }
        lab
    }

    fn call(&mut self, call: Call) -> bool {
        let answer = self.host.call(self.now, &mut OneAddress, 0, self.newest, call);
        if let Ok(Answer::Id(id)) = answer {
            self.newest = id;
        }
        answer.is_ok()
    }

    /// Plays the SA, and a program that accepts everything.
    fn react(&mut self) {
        self.host.advance(self.now, &mut OneAddress);
        while let Some(outputs) = Some(self.host.take_output()).filter(|outputs| !outputs.is_empty()) {
            for output in outputs {
                match output {
                    Output::Send { packet, .. } => self.sent.push(*packet),
                    Output::QueryPath { user, record, .. } => {
                        let path: PathRecord = record.with_sgid(record.dgid()).with_slid(1).with_dlid(1).with_mtu(4);
                        self.host.take_answer(user, SaAnswer::Path(Ok(path)));
                    }
                    Output::Event { event, .. } => {
                        self.newest = event.id;
                        self.established += usize::from(event.kind == EventKind::Established);
                        let param = (event.kind == EventKind::ConnectRequest)
                            .then(|| ConnParam { qpn: 3, ..ConnParam::default() });
                        let _ = (param.is_some() || event.kind == EventKind::ConnectResponse)
                            && self.call(Call::Accept(param));
                    }
                    Output::Join { .. } | Output::Leave { .. } => {}
                }
            }
        }
    }

    fn receive(&mut self, packet: &Packet) {
        self.host.receive(self.now, GUID, &mad::Address::qp1(1), packet);
        self.react();
    }
}

pub fn run(input: &[u8]) -> bool {
    let (mut input, mut lab) = (Input(input), Lab::new());
    while let Some(kind) = input.step() {
        match kind % 3 {
            0 => lab.receive(&input.packet()),
            1 => lab.now = lab.now + Duration::from_millis(100) * input.byte().into(),
            _ => _ = protocol::decode(input.chunk()).map(|call| lab.call(call)),
        }
        lab.react();
        lab.sent.clear();
    }
    lab.host.forget(lab.now, 0);
    for _ in 0..64 {
        lab.now = lab.now + Duration::from_secs(100_000);
        lab.react();
    }
    assert!(lab.host.is_idle(), "a connection outlasts all its timers");
    lab.established > 0
}

/// What the host says to itself until both connections stand, and one has ended.
pub fn seeds() -> Vec<Vec<u8>> {
    let (mut lab, mut steps) = (Lab::new(), Vec::new());
    for _ in 0..2 {
        while !lab.sent.is_empty() {
            let packet = lab.sent.remove(0);
            steps.extend(mad_step(&[0], &packet));
            lab.receive(&packet);
        }
        lab.call(Call::Disconnect);
        lab.react();
    }
    vec![steps]
}
