//! The manager driven by hand, so that its routing can be held back for as long as a test likes.

use mad::attr::ClassPortInfo;
use mad::{MadPort, Registration};
use sim::Simulator;

use super::*;

/// Runs the manager's SMPs on the port until it waits for routes or has ended a sweep.
fn drive(manager: &mut Manager, port: &mut dyn MadPort) -> Option<Box<RoutingJob>> {
    let agent = port.register(&Registration::client(class::SUBNET_DIRECTED)).unwrap();
    let (mut job, mut message) = (None, Message::default());
    for _ in 0..10_000 {
        while let Some(action) = manager.poll(port.now()) {
            match action {
                Action::Smp(to, packet, patience) => port.send(agent, &to, &packet.0, patience).unwrap(),
                Action::Route(asked) => job = Some(asked),
                Action::Report { .. } => return None,
                _ => {}
            }
        }
        if manager.awaits_routes() {
            return job;
        }
        if port.receive(&mut message, port.now() + Duration::from_secs(1)).unwrap() {
            manager.receive(port.now(), &message);
        }
    }
    panic!("the sweep does not end");
}

/// The status of the answer to a request from the manager's own LID, within a second.
fn ask(manager: &mut Manager, now: Time, class: u8, attribute: u16) -> u16 {
    let bytes = Packet::request(class, method::GET, attribute, 0).0.into();
    manager.receive(now, &Message { peer: Address::qp1(1), bytes, ..Message::default() });
    match manager.poll(now).or_else(|| manager.poll(now + Duration::from_secs(1))) {
        Some(Action::Smp(_, packet, _)) => packet.status(),
        Some(Action::Administration(_, bytes, _)) => u16::from_be_bytes([bytes[4], bytes[5]]),
        _ => panic!("no answer"),
    }
}

#[test]
fn requests_are_answered_however_long_routing_takes() {
    let topology = fabric::generate("fat-tree:4,2").unwrap();
    let sim = Simulator::new(&topology, sim::Options::default());
    let origin = topology.origin.unwrap();
    let mut port = sim.open(origin.node, origin.number).unwrap();
    let mut manager = Manager::new(Policy::default(), topology[origin].guid, Memory::default(), sim.now());

    // Until there are first routes, the SA can only ask for patience.
    for expected in [status::BUSY, 0] {
        let job = drive(&mut manager, &mut port).unwrap();
        sim.run_for(Duration::from_secs(600));
        assert_eq!(ask(&mut manager, sim.now(), class::SUBNET_LID, SmInfo::ID), 0);
        assert_eq!(ask(&mut manager, sim.now(), class::SUBNET_ADMIN, ClassPortInfo::ID), expected);
        manager.routed(job.run());
        assert!(drive(&mut manager, &mut port).is_none());
        assert_eq!(sim.inactive_ports(), []);
        manager.reload(Policy::default());
    }
}
