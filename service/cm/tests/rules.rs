//! The rules of Linux's core/cm.c and cma.c, against a peer that the tests play.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use control::{QpAttr, QpState};
use mad::sa::{Gid, SaAnswer};
use mad::{Attribute, PortState, PortStatus, Time};
use qpzero_cm::wire::{Drep, Dreq, Mra, Rej, Rep, Req, Rtu, about, packet};
use qpzero_cm::{
    Address, Answer, Attachment, Call, ConnParam, EventKind, Host, Interfaces, Mac, Nearby, Output, Port, Service,
    space,
};

const GUID: u64 = 7;
const PEER_GUID: u64 = 8;
const PEER_LID: u16 = 2;
const BROADCAST_Q_KEY: u32 = 0x1234;

struct OneInterface;

impl Interfaces for OneInterface {
    fn local(&self, address: IpAddr, _: Option<Mac>) -> Option<Attachment> {
        (Some(address) == self.source()).then_some(Attachment { port: GUID, p_key: 0xffff })
    }

    fn source(&self) -> Option<IpAddr> {
        Some([10, 0, 0, 1].into())
    }

    fn q_key(&self, _: Attachment) -> Option<u32> {
        Some(BROADCAST_Q_KEY)
    }

    fn neighbour(&mut self, _: Time, _: Attachment, _: IpAddr, _: IpAddr) -> Result<Option<Gid>, i32> {
        Ok(Some(Gid::new(Gid::LINK_LOCAL_PREFIX, PEER_GUID)))
    }
}

/// The kinds of the messages that the host has sent, and of its events.
type Outputs = (Vec<u16>, Vec<EventKind>);

struct Lab {
    host: Host,
    now: Time,
    packet_life: u8,
}

impl Lab {
    fn new(packet_life: u8) -> Self {
        let (state, pkeys) = (PortState::Active, vec![0xffff]);
        let status = PortStatus { number: 1, state, lid: 1, guid: GUID, pkeys, ..Default::default() };
        let mut host = Host::new(1);
        host.set_ports([Port { device: "mlx4_0".into(), node_guid: GUID, status }]);
        Self { host, now: Time::ZERO, packet_life }
    }

    fn call(&mut self, id: u32, call: Call) -> Answer {
        self.host.call(self.now, &mut OneInterface, 0, id, call).unwrap()
    }

    /// Plays the SA on the way.
    fn outputs(&mut self) -> Outputs {
        let (mut sent, mut events) = Outputs::default();
        for output in self.host.take_output() {
            match output {
                Output::Send { packet, .. } => sent.push(packet.attribute()),
                Output::Event { event, .. } => events.push(event.kind),
                Output::QueryPath { user, record, .. } => {
                    let path = record.with_slid(1).with_dlid(PEER_LID).with_mtu(4).with_packet_life(self.packet_life);
                    self.host.take_answer(user, SaAnswer::Path(Ok(path)));
                }
                other => panic!("{other:?}"),
            }
        }
        (sent, events)
    }

    fn receive(&mut self, message: &impl Attribute) -> Outputs {
        self.host.receive(self.now, GUID, &mad::Address::qp1(PEER_LID), &packet(message, 0));
        self.outputs()
    }

    fn resolved(&mut self, space: u16, service: Service) -> u32 {
        let Answer::Id(id) = self.call(0, Call::CreateId { space, service }) else { panic!("no id") };
        let destination = Address::Ip(SocketAddr::from(([10, 0, 0, 2], 80)));
        self.call(id, Call::ResolveAddr { source: None, destination, nearby: Nearby::default(), timeout: 1 });
        self.call(id, Call::ResolveRoute { timeout: 1 });
        self.outputs();
        id
    }

    fn asking(&mut self, service: Service) -> u32 {
        let id = self.resolved(space::IB, service);
        self.call(id, Call::Connect(ConnParam { qpn: 2, ..ConnParam::default() }));
        assert_eq!(self.outputs().0, [Req::ID]);
        id
    }

    /// The peer's queue pair is always the same.
    fn connected(&mut self, service: Service) -> u32 {
        let id = self.asking(service);
        assert_eq!(self.receive(&reply_to(id, service)), (vec![], vec![EventKind::ConnectResponse]));
        self.call(id, Call::Accept(None));
        assert_eq!(self.outputs().0, [Rtu::ID]);
        id
    }

    fn qp_attr(&mut self, id: u32, state: QpState) -> QpAttr {
        let Answer::QpAttr(attr, _) = self.call(id, Call::QpAttr(state)) else { panic!("no attributes") };
        *attr
    }

    fn next_deadline(&mut self) -> Time {
        self.host.advance(self.now, &mut OneInterface)
    }
}

fn reply_to(id: u32, service: Service) -> Rep {
    let reply = Rep::default().with_local_id(!id).with_remote_id(id).with_ca_guid(PEER_GUID).with_ack_delay(14);
    if service == Service::XrcInitiator { reply.with_eecn(0x48) } else { reply.with_qpn(0x48) }
}

fn code(power: u8) -> Duration {
    Duration::from_nanos(4096 << power)
}

#[test]
fn a_late_copy_of_a_reply_leaves_the_next_connection_of_its_queue_pair_alone() {
    let mut lab = Lab::new(18);
    let former = lab.connected(Service::Rc);
    lab.call(former, Call::Disconnect);
    let ended = lab.receive(&Drep::default().with_local_id(!former).with_remote_id(former));
    assert_eq!(ended, (vec![Dreq::ID], vec![EventKind::Disconnected]));
    lab.connected(Service::Rc);
    assert_eq!(lab.receive(&reply_to(former, Service::Rc)), (vec![], vec![]));
}

#[test]
fn a_reply_with_a_connected_queue_pair_is_stale_unless_that_connection_s_id_is_destroyed() {
    for service in [Service::Rc, Service::XrcInitiator] {
        let mut lab = Lab::new(18);
        let (former, id) = (lab.connected(service), lab.asking(service));
        assert_eq!(lab.receive(&reply_to(id, service)), (vec![Dreq::ID, Rej::ID], vec![]));
        lab.call(former, Call::DestroyId);
        assert_eq!(lab.receive(&reply_to(id, service)), (vec![], vec![EventKind::ConnectResponse]));
    }
}

#[test]
fn a_request_waits_for_a_round_trip_too_and_only_the_first_mra_makes_it_wait_longer() {
    let mut lab = Lab::new(21);
    let id = lab.asking(Service::Rc);
    assert_eq!(lab.next_deadline() - lab.now, code(20) + 2 * code(21));
    let wait = Mra::default().with_local_id(!id).with_remote_id(id).with_message(about::REQ).with_service_timeout(24);
    for _ in 0..2 {
        lab.receive(&wait);
        assert_eq!(lab.next_deadline() - Time::ZERO, code(24) + 2 * code(21));
        lab.now = lab.now + Duration::from_secs(5);
    }
}

/// `cm_ack_timeout`, for a peer whose delay has the code 14.
#[test]
fn the_timeout_of_the_queue_pair_has_the_delay_of_the_peer_s_card_and_not_of_ours() {
    for (packet_life, timeout) in [(0, 14), (12, 15), (14, 16), (15, 16), (18, 19), (63, 31)] {
        let mut lab = Lab::new(packet_life);
        let id = lab.connected(Service::Rc);
        assert_eq!(lab.qp_attr(id, QpState::Rts).timeout, timeout, "{packet_life}");
    }
}

#[test]
fn ipoib_s_port_space_has_the_q_key_of_the_broadcast_group() {
    let mut lab = Lab::new(18);
    let ids = [space::IPOIB, space::UDP].map(|space| lab.resolved(space, Service::Ud));
    assert_eq!(ids.map(|id| lab.qp_attr(id, QpState::Init).qkey), [BROADCAST_Q_KEY, 0x0123_4567]);
}
