//! Instructions for an SMP and its answer, counted by callgrind. What runs inside the model is left out.

use std::process::Command;

use cards::{Model, Profile, Setup};
use mad::attr::{NodeInfo, PortInfo};
use mad::{
    Address, Attribute, DirectedPath, MadPort, Message, Mux, Packet, Patience, Pipeline, PortState, Registration, Time,
    class, method,
};
use sim::{Clock, Simulator};
use support::Run;

use crate::stage::{ROLE, Scale};
use crate::table::{self, Samples};

/// Everything that the card and the fabric do happens inside this function.
const MODEL: &str = "qpzero_cards::shared::Shared::with";
const BATCH: usize = 32;
const BATCHES: usize = 100;

pub fn count(_: &Scale) {
    if !support::have(&["valgrind"]) {
        return;
    }
    for (family, profile) in [("mlx4", "connectx3"), ("mlx5", "connectx4")] {
        let calls = tempfile::NamedTempFile::new().unwrap();
        let mut valgrind = Command::new("valgrind");
        valgrind.args(["--tool=callgrind", "--toggle-collect=*instructions::counted*", "--compress-strings=no"]);
        valgrind.arg(format!("--callgrind-out-file={}", calls.path().display()));
        valgrind.arg(std::env::current_exe().unwrap()).args([ROLE, "instructions", profile]).run().ok();
        let calls = std::fs::read_to_string(&calls).unwrap();
        assert!(calls.contains(MODEL), "a doorbell did not reach {MODEL}");
        let each = outside_the_model(&calls) / (BATCH * BATCHES) as f64;
        table::alone(
            &format!("Instructions for an SMP and its answer, {family}"),
            &Samples::new("", [each]),
            Some(2000.0),
        );
    }
}

/// The total, less the calls into the model. A call is a `cfn=` line, a `calls=` line, and its inclusive cost.
fn outside_the_model(profile: &str) -> f64 {
    let total = profile.lines().find_map(|line| line.strip_prefix("summary: ")).unwrap();
    let into_model = format!("\ncfn={MODEL}\n");
    let calls = profile.split(&into_model).skip(1);
    let inside = calls.filter_map(|call| call.lines().nth(1)?.split(' ').nth(1)?.parse::<f64>().ok());
    total.parse::<f64>().unwrap() - inside.sum::<f64>()
}

#[inline(never)]
fn counted(work: &mut dyn FnMut()) {
    work();
    // Not a tail call, which callgrind would take for the end of this function.
    std::hint::black_box(());
}

pub fn role(profile: &str) {
    let topology = fabric::generate("demo").unwrap();
    let (host, _) = topology.nodes().find(|(_, node)| !node.is_switch()).unwrap();
    let simulator = Simulator::new(&topology, sim::Options { clock: Clock::Real, ..Default::default() });
    let setup = Setup { profile: Profile::named(profile).unwrap(), ..Setup::default() };
    let model = Model::new(&simulator, host, setup).unwrap();
    let mut card = connectx::load(model.open(), &Default::default()).unwrap();
    let mut port = Mux::new(card.take_wire(1).unwrap());
    activate(&mut port, topology.peer(host.port(1)).unwrap().number);

    let agent = port.register(&Registration::client(class::SUBNET_DIRECTED)).unwrap();
    let request = Packet::directed(method::GET, NodeInfo::ID, 0, &DirectedPath::from_ports(&[1]).unwrap());
    let patience = Patience { timeout: std::time::Duration::from_secs(60), retries: 0 };
    let mut message = Message::default();
    for _ in 0..BATCHES {
        counted(&mut || {
            for tid in 0..BATCH as u64 {
                port.send(agent, &Address::DIRECTED, &request.with_tid(tid).0, patience).unwrap();
            }
            (0..BATCH).for_each(|_| while !port.receive(&mut message, Time::ZERO).unwrap() {});
        });
        assert!(!message.timed_out);
    }
}

fn activate(port: &mut dyn MadPort, switch_port: u8) {
    let mut pipeline = Pipeline::new(port);
    for state in [PortState::Armed, PortState::Active] {
        for (path, number) in [(&[][..], 1), (&[1], switch_port)] {
            let path = DirectedPath::from_ports(path).unwrap();
            let request = |method| Packet::directed(method, PortInfo::ID, number.into(), &path);
            let mut ask = |request| pipeline.ask(Address::DIRECTED, request).unwrap().unwrap().packet();
            let info = ask(request(method::GET)).payload::<PortInfo>().with_lid(1).with_sm_lid(1);
            let info = info.with_physical_state(0).with_port_state(state as u8);
            assert_eq!(ask(request(method::SET).with_payload(&info)).status(), 0);
        }
    }
}
