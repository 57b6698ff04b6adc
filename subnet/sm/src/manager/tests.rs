//! The manager driven by hand, so that its routing or its SMPs can be held back for as long as a test likes.

use mad::attr::{ClassPortInfo, LinearForwardingTable, PKeyTable, PortInfo, SlToVlTable, VlArbitrationTable};
use mad::{MadPort, Pipeline, Registration};
use sim::Simulator;

use super::*;
use crate::Config;
use crate::partitions::Partitions;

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
fn ask(manager: &mut Manager, now: Time, class: u8, attribute: u16) -> Option<u16> {
    let bytes = Packet::request(class, method::GET, attribute, 0).0.into();
    manager.receive(now, &Message { peer: Address::qp1(1), bytes, ..Message::default() });
    match manager.poll(now).or_else(|| manager.poll(now + Duration::from_secs(1))) {
        Some(Action::Smp(_, packet, _)) => Some(packet.status()),
        Some(Action::Administration(_, bytes, _)) => Some(u16::from_be_bytes([bytes[4], bytes[5]])),
        _ => None,
    }
}

#[test]
fn requests_are_answered_however_long_routing_takes() {
    let topology = fabric::generate("fat-tree:4,2").unwrap();
    let sim = Simulator::new(&topology, sim::Options::default());
    let origin = topology.origin.unwrap();
    let mut port = sim.open(origin.node, origin.number).unwrap();
    let mut manager = Manager::new(Policy::default(), topology[origin].guid, PortDb::default(), sim.now());

    // Until there are first routes, the SA drops a request, and the host asks again.
    for expected in [None, Some(0)] {
        let job = drive(&mut manager, &mut port).unwrap();
        sim.run_for(Duration::from_secs(600));
        assert_eq!(ask(&mut manager, sim.now(), class::SUBNET_LID, SmInfo::ID), Some(0));
        assert_eq!(ask(&mut manager, sim.now(), class::SUBNET_ADMIN, ClassPortInfo::ID), expected);
        manager.routed(job.run());
        assert!(drive(&mut manager, &mut port).is_none());
        assert_eq!(sim.inactive_ports(), []);
        manager.order(crate::Order::Reroute);
    }
}

/// Runs the manager for a while. A packet that `hold` wants is not sent, and times out.
fn run(manager: &mut Manager, port: &mut dyn MadPort, span: Duration, mut hold: impl FnMut(Packet) -> bool) {
    let agent = port.register(&Registration::client(class::SUBNET_DIRECTED)).unwrap();
    let (end, mut message) = (port.now() + span, Message::default());
    while port.now() < end {
        while let Some(action) = manager.poll(port.now()) {
            match action {
                Action::Smp(_, packet, _) if hold(packet) => manager
                    .receive(port.now(), &Message { timed_out: true, bytes: packet.0.into(), ..Message::default() }),
                Action::Smp(to, packet, patience) => port.send(agent, &to, &packet.0, patience).unwrap(),
                Action::Route(job) => manager.routed(job.run()),
                _ => {}
            }
        }
        if port.receive(&mut message, end.min(manager.deadline())).unwrap() {
            manager.receive(port.now(), &message);
        }
    }
}

/// Each version has other settings of every kind.
fn policy(version: u8) -> Policy {
    let text = format!(
        "sweep_interval 0\nsubnet_timeout 1{version}\nqos TRUE\nqos_sl2vl {version}\nqos_vlarb_low 0:{version}"
    );
    let partitions =
        Partitions::parse("", &format!("Default=0x7fff : ALL=full;\nOther={version} : ALL=full;")).unwrap();
    Policy { config: Config::parse("", &text).unwrap().0, partitions: partitions.into(), ..Policy::default() }
}

#[test]
fn what_late_copies_of_its_writes_have_undone_is_written_again() {
    let topology = fabric::generate("fat-tree:4,2").unwrap();
    let sim = Simulator::new(&topology, sim::Options::default());
    let origin = topology.origin.unwrap();
    let mut port = sim.open(origin.node, origin.number).unwrap();
    let mut manager = Manager::new(policy(1), topology[origin].guid, PortDb::default(), sim.now());
    let moment = Duration::from_millis(300);
    run(&mut manager, &mut port, moment, |_| false);

    let mut late = Vec::<Packet>::new();
    manager.reload(policy(2));
    run(&mut manager, &mut port, moment, |smp| {
        let is_first_set = smp.method() == method::SET && !late.contains(&smp.with_tid(0));
        is_first_set.then(|| late.push(smp.with_tid(0))).is_some()
    });
    manager.reload(policy(3));
    run(&mut manager, &mut port, moment, |_| false);

    let send = |port: &mut dyn MadPort, method| -> Vec<Vec<u8>> {
        let requests = late.iter().map(|set| (Address::DIRECTED, set.with_method(method)));
        let answers = Pipeline::new(port).ask_all(requests).unwrap();
        answers.into_iter().map(|answer| answer.unwrap().data().into()).collect()
    };
    let wanted = send(&mut port, method::GET);
    send(&mut port, method::SET);
    let undone =
        late.iter().zip(send(&mut port, method::GET)).zip(&wanted).filter(|((_, held), wanted)| held != *wanted);
    let undone: Vec<_> = undone.map(|((set, _), _)| set.attribute()).collect();
    for kind in [PKeyTable::ID, PortInfo::ID, SlToVlTable::ID, VlArbitrationTable::ID] {
        assert!(undone.contains(&kind), "{kind:#x}");
    }
    run(&mut manager, &mut port, Duration::from_secs(3), |_| false);
    assert_eq!(send(&mut port, method::GET), wanted);
}

#[test]
fn a_forwarding_table_is_not_written_while_a_late_copy_could_undo_that() {
    let topology = fabric::generate("fat-tree:4,2").unwrap();
    let sim = Simulator::new(&topology, sim::Options::default());
    let origin = topology.origin.unwrap();
    let mut port = sim.open(origin.node, origin.number).unwrap();
    let mut manager = Manager::new(policy(1), topology[origin].guid, PortDb::default(), sim.now());
    let tables = || Vec::from_iter(topology.switches().map(|(id, _)| sim.forwarding_table(id)));
    let moment = Duration::from_millis(300);
    run(&mut manager, &mut port, moment, |_| false);
    let intact = tables();

    let mut late = Vec::<Packet>::new();
    sim.command("Unlink \"leaf-3\"[3]").unwrap();
    manager.reload(policy(1));
    run(&mut manager, &mut port, moment, |smp| {
        let is_first_copy = smp.attribute() == LinearForwardingTable::ID && !late.contains(&smp.with_tid(0));
        is_first_copy.then(|| late.push(smp.with_tid(0))).is_some()
    });
    let repaired = tables();
    assert_ne!(repaired, intact);
    sim.command("ReLink \"leaf-3\"[3]").unwrap();
    manager.reload(policy(1));
    run(&mut manager, &mut port, moment, |_| false);
    assert_eq!(tables(), repaired);
    run(&mut manager, &mut port, Duration::from_secs(2), |_| false);
    assert_eq!(tables(), intact);
}
