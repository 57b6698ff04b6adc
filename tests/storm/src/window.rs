//! The adaptive window against fixed ones, on switches with short management queues.
//!
//! A fixed window is given the SMPs that the job needs as one list, with OpenSM's timeout and retries. That flatters
//! it: it never waits for an answer before it knows what to ask next.

use std::sync::LazyLock;
use std::time::Duration;

use fabric::discovery::{Options, discover};
use fabric::{NodeId, Topology};
use mad::attr::PortInfo;
use mad::{
    Address, Attribute, MadPort, Message, Mux, Packet, Patience, Pipeline, PortError, PortStatus, Registration, Time,
    Wire, class, method,
};
use sim::{SimWire, Simulator};
use sm::{Control, Setup};

/// 80 switches and 128 hosts.
const TREE: &str = "fat-tree:8,3";
/// A microsecond for each cable. An agent takes 100 µs for an SMP, and 10 µs to relay one.
const DELAY: &str = "Delay 0.001";
const DEEP: &str = "Queue 1000 0.1 0.01";
const SHORT: &str = "Queue 8 0.1 0.01";
/// The least that a port must hold, with directed routes relayed by hardware.
const ONE_DEEP: &str = "Queue 1 0.1";

#[derive(Debug)]
struct Cost {
    time: Duration,
    sent: usize,
    dropped: u64,
}

/// A wire that keeps the requests that it sends, and stops its manager at the first verdict.
struct Recorder(SimWire, Vec<Packet>, Control);

impl Wire for Recorder {
    fn port_number(&self) -> u8 {
        self.0.port_number()
    }
    fn send(&mut self, to: &Address, packet: &Packet) -> Result<bool, PortError> {
        self.1.extend(
            Some(*packet)
                .filter(|packet| packet.is_directed() && !packet.is_response() && self.2.outcomes().is_empty()),
        );
        self.0.send(to, packet)
    }
    fn flush(&mut self) -> Result<(), PortError> {
        self.0.flush()
    }
    fn receive(&mut self, packet: &mut Packet) -> Result<Option<Address>, PortError> {
        self.0.receive(packet)
    }
    fn ask_firmware(&mut self, from: &Address, packet: &mut Packet) -> Result<bool, PortError> {
        self.0.ask_firmware(from, packet)
    }
    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        self.0.set_is_sm(is_sm)
    }
    fn status(&mut self) -> Result<PortStatus, PortError> {
        self.0.status()
    }
    fn now(&self) -> Time {
        self.0.now()
    }
    fn wait(&mut self, deadline: Time) -> Result<(), PortError> {
        if self.2.outcomes().is_empty() { self.0.wait(deadline) } else { Err(PortError::Failed("done".into())) }
    }
}

fn tree() -> Topology {
    fabric::generate(TREE).unwrap()
}

/// Runs a job on a new fabric, and returns its cost and what it sent.
fn measure(faults: &[&str], job: impl FnOnce(&mut dyn MadPort, &Simulator, &Control)) -> (Cost, Vec<Packet>) {
    let simulator = Simulator::new(&tree(), sim::Options::default());
    faults.iter().for_each(|fault| _ = simulator.command(fault).unwrap());
    let control = Control::default();
    let mut port = Mux::new(Recorder(simulator.wire(NodeId(0), 1).unwrap(), Vec::new(), control.clone()));
    job(&mut port, &simulator, &control);
    let (sent, statistics) = (std::mem::take(&mut port.wire().1), simulator.statistics());
    let dropped = statistics.overflowed + statistics.lost;
    (Cost { time: simulator.now() - Time::ZERO, sent: sent.len(), dropped }, sent)
}

fn send_with_fixed_window(port: &mut dyn MadPort, window: usize, requests: &[Packet]) {
    let agent = port.register(&Registration::client(class::SUBNET_DIRECTED)).unwrap();
    let mut message = Message::default();
    for place in 0..requests.len() + window {
        if place >= window {
            assert!(port.receive(&mut message, Time::NEVER).unwrap());
        }
        if let Some(request) = requests.get(place) {
            let request = request.with_tid(place as u64).with_hop_pointer(0);
            port.send(agent, &Address::DIRECTED, &request.0, Patience::default()).unwrap();
        }
    }
}

type Job = fn(&mut dyn MadPort, &Simulator, &Control);

const JOBS: [(&str, Job); 2] = [("bring-up", bring_up), ("port queries", read_ports)];

/// For each job, its cost and that of its SMPs under fixed windows of 4 and 64.
fn compare(faults: &[&str]) -> [[Cost; 3]; 2] {
    static NEEDED: LazyLock<[Vec<Packet>; 2]> = LazyLock::new(|| JOBS.map(|(_, job)| measure(&[], job).1));
    [0, 1].map(|index| {
        let (name, job) = JOBS[index];
        let fixed = |window| measure(faults, |port, _, _| send_with_fixed_window(port, window, &NEEDED[index])).0;
        let [ours, four, sixty_four] = [measure(faults, job).0, fixed(4), fixed(64)];
        println!("{name}, {faults:?}:\n  adaptive {ours:?}\n  4        {four:?}\n  64       {sixty_four:?}");
        [ours, four, sixty_four]
    })
}

/// Until SUBNET UP. After a drop, `-o` would go on to wait for late copies, whatever the window.
fn bring_up(port: &mut dyn MadPort, simulator: &Simulator, control: &Control) {
    sm::run(port, &Setup::default(), control).unwrap_err();
    assert!(control.outcomes()[0].is_up());
    assert_eq!(simulator.inactive_ports(), []);
}

/// A query for each port of each switch, the switches taking turns, and all that ten times.
static PORT_QUERIES: LazyLock<Vec<(Address, Packet)>> = LazyLock::new(|| {
    let simulator = Simulator::new(&tree(), sim::Options::default());
    let found = discover(&mut simulator.open(NodeId(0), 1).unwrap(), &Options::default(), drop).unwrap();
    let query = |switch, number| Packet::directed(method::GET, PortInfo::ID, number, &found.node(switch).path);
    let round = |turn: u32| found.topology.switches().map(move |(id, _)| (Address::DIRECTED, query(id, 1 + turn % 8)));
    (0..80).flat_map(round).collect()
});

fn read_ports(port: &mut dyn MadPort, _: &Simulator, _: &Control) {
    assert!(Pipeline::new(port).ask_all(PORT_QUERIES.clone()).unwrap().iter().all(Option::is_some));
}

#[test]
fn nothing_is_held_back_or_repeated_while_nothing_drops() {
    for [ours, four, sixty_four] in compare(&[DELAY, DEEP]) {
        assert_eq!((ours.dropped, ours.sent), (0, four.sent));
        assert!(ours.time < four.time.mul_f64(0.6) && ours.time < sixty_four.time.mul_f64(1.1));
    }
}

#[test]
fn short_queues_cost_one_timeout_and_few_drops() {
    for [ours, four, sixty_four] in compare(&[DELAY, SHORT]) {
        assert!(ours.time < four.time + Patience::default().timeout && ours.time < sixty_four.time.mul_f64(0.6));
        assert!(ours.dropped < sixty_four.dropped && ours.dropped < ours.sent as u64 / 50);
    }
}

#[test]
fn an_agent_with_room_for_one_smp_is_not_overrun() {
    let [[ours, four, sixty_four], [queries, ..]] = compare(&[DELAY, ONE_DEEP]);
    assert!(ours.time < four.time.min(sixty_four.time) && ours.dropped < ours.sent as u64 / 50);
    assert_eq!(queries.dropped, 0);
}

#[test]
fn random_loss_does_not_stall_the_window() {
    for [ours, four, sixty_four] in compare(&[DELAY, DEEP, "Loss 0.2"]) {
        assert!(ours.time < four.time / 5 && ours.time < sixty_four.time.mul_f64(1.5));
    }
}

#[test]
fn the_window_opens_again_when_the_drops_end() {
    measure(&[DELAY], |port, simulator, _| {
        let mut pipeline = Pipeline::new(port);
        let mut time_with = |queue| {
            simulator.command(queue).unwrap();
            let start = simulator.now();
            pipeline.ask_all(PORT_QUERIES.clone()).unwrap();
            simulator.now() - start
        };
        let [before, narrow, opening, after] = [DEEP, "Queue 2 0.1 0.01", DEEP, DEEP].map(&mut time_with);
        println!("{before:?}, then {narrow:?} with short queues, {opening:?} and {after:?}");
        assert!(narrow > before * 3 && opening < before * 2 && after == before);
    });
}

#[test]
fn silent_nodes_are_waited_for_together() {
    let topology = tree();
    let hosts = topology.nodes().filter(|(_, node)| !node.is_switch()).skip(1).take(100);
    let faults: Vec<_> = hosts.map(|(_, host)| format!("Silent \"{}\"", host.id)).collect();
    let faults: Vec<_> = faults.iter().map(String::as_str).collect();
    let (cost, _) = measure(&faults, |port, _, _| {
        assert_eq!(discover(port, &Options::default(), drop).unwrap().unanswered.len(), 100);
    });
    println!("{cost:?}");
    // One of them takes 1.8 s to give up on.
    assert!(cost.time < Duration::from_secs(3), "{cost:?}");
}
