//! Several programs on one fabric and one clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mad::attr::{NodeDescription, SmInfo};
use mad::{Address, Attribute, MadPort, Message, Patience, PortError, Registration, Time, Wire, class, method};
use qpzero_sim::{Clock, Options};

use crate::bench::*;

/// Answers SMInfo until its port fails.
fn answer_for_ever(port: &mut dyn MadPort) -> Result<(), PortError> {
    let agent = port.register(&Registration::server(class::SUBNET_DIRECTED, &[method::GET]))?;
    let mut message = Message::default();
    while port.receive(&mut message, Time::NEVER)? {
        let answer = message.packet().into_response(0).with_payload(&SmInfo::default().with_priority(9));
        port.send(agent, &message.peer, &answer.0, Patience::NO_RESPONSE)?;
    }
    Ok(())
}

#[test]
fn a_program_answers_until_it_is_killed() {
    for clock in [Clock::Jumping, Clock::Real] {
        let mut bench = Bench::with(Options { clock, ..Options::default() });
        let mut port = bench.sim.open(bench.node("right"), 1).unwrap();
        let program = bench.sim.spawn(move || answer_for_ever(&mut port));
        support::wait_until("it answers", || {
            bench.try_get::<SmInfo>(RIGHT, 0).is_some_and(|info| info.priority() == 9)
        });
        assert!(program.kill().is_err());
    }
}

#[test]
fn programs_wake_in_the_order_of_their_deadlines() {
    let (bench, order) = (Bench::cold(), Arc::new(Mutex::new(Vec::new())));
    let programs = [3, 2].map(|hours| {
        let (sim, order) = (bench.sim.clone(), order.clone());
        bench.sim.spawn(move || {
            for _ in 0..2 {
                sim.run_for(Duration::from_secs(hours * 3600));
                order.lock().unwrap().push((sim.now() - Time::ZERO).as_secs() / 3600);
            }
        })
    });
    programs.into_iter().for_each(|program| program.join());
    assert_eq!(*order.lock().unwrap(), [2, 3, 4, 6]);
}

#[test]
fn waiting_for_ever_in_vain_is_an_error() {
    assert!(Bench::cold().port.receive(&mut Message::default(), Time::NEVER).is_err());
}

#[test]
fn wires_on_one_port_get_their_own_answers() {
    let bench = Bench::cold();
    let mut wires = [A, B].map(|path| {
        let mut wire = bench.sim.wire(bench.node("left"), 1).unwrap();
        wire.send(
            &Address::DIRECTED,
            &directed(method::GET, NodeDescription::ID, 0, path).with_hop_pointer(1).with_tid(5),
        )
        .unwrap();
        wire
    });
    bench.pass(1);
    let answers = wires
        .each_mut()
        .map(|wire| traps(wire).iter().map(|(_, answer)| (answer.tid(), answer.data()[0])).collect::<Vec<_>>());
    assert_eq!(answers, [[(5, b'a')], [(5, b'b')]]);
}
