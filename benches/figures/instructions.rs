//! Instructions on the drivers' hot paths, counted by callgrind. What runs inside the model is left out.

use std::process::Command;

use cards::{Model, Profile, Setup};
use mad::attr::{NodeInfo, PortInfo};
use mad::{
    Address, Attribute, DirectedPath, MadPort, Message, Mux, Packet, Patience, Pipeline, PortState, Registration, Time,
    class, method,
};
use sim::{Clock, Simulator};
use support::Run;
use verbs::{Data, QueuePairOptions, Status, Transport, Work};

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
    let works =
        [("mad", "an SMP and its answer"), ("post", "posting an inline RC send"), ("poll", "polling a completion")];
    for (family, profile) in [("mlx4", "connectx3"), ("mlx5", "connectx4")] {
        for (work, what) in works {
            let calls = tempfile::NamedTempFile::new().unwrap();
            let mut valgrind = Command::new("valgrind");
            valgrind.args(["--tool=callgrind", "--toggle-collect=*instructions::counted*", "--compress-strings=no"]);
            valgrind.arg(format!("--callgrind-out-file={}", calls.path().display()));
            valgrind.arg(std::env::current_exe().unwrap()).args([ROLE, "instructions", profile, work]).run().ok();
            let calls = std::fs::read_to_string(&calls).unwrap();
            assert!(work == "poll" || calls.contains(MODEL), "a doorbell did not reach {MODEL}");
            let each = outside_the_model(&calls) / (BATCH * BATCHES) as f64;
            table::alone(&format!("Instructions for {what}, {family}"), &Samples::new("", [each]), None);
        }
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

pub fn role(profile: &str, work: &str) {
    let count_if = |name: &str, step: &mut dyn FnMut()| if name == work { counted(step) } else { step() };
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
        count_if("mad", &mut || {
            for tid in 0..BATCH as u64 {
                port.send(agent, &Address::DIRECTED, &request.with_tid(tid).0, patience).unwrap();
            }
            (0..BATCH).for_each(|_| while !port.receive(&mut message, Time::ZERO).unwrap() {});
        });
        assert!(!message.timed_out);
    }

    let device = verbs::open(&*card.verbs_device(), ()).unwrap();
    let (domain, mut queue) = (device.protection_domain().unwrap(), device.completion_queue(256).unwrap());
    let mut pair = domain.queue_pair(&QueuePairOptions::new(Transport::Reliable, 1), &queue, &queue).unwrap();
    pair.connect(&pair.endpoint().unwrap()).unwrap();
    for _ in 0..BATCHES {
        pair.receives().post_all((0..BATCH).map(|_| (domain.buffer(64).unwrap(), 0))).unwrap();
        count_if("post", &mut || {
            pair.sends().post_all((0..BATCH).map(|_| Work::send(Data::inline(b"counted")))).unwrap();
        });
        // Each send completes twice, once at each end, and half of the completions are counted.
        let mut taken = Vec::with_capacity(2 * BATCH);
        let mut take_batch = || taken.extend(std::iter::repeat_with(|| queue.poll().unwrap()).flatten().take(BATCH));
        count_if("poll", &mut take_batch);
        take_batch();
        assert!(taken.iter().all(|completion| completion.status == Status::Success));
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
