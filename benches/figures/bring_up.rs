//! From a cold fabric to an Active one.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use support::{Served, qpzero};

use crate::judge::assert_sound;
use crate::stage::{Cost, Fabric, Manager, OPENSM, OURS, Scale, cost, cpu_time};
use crate::table::{self, Samples};

#[derive(Default)]
struct Costs {
    time: Samples,
    memory: Samples,
    /// The time, divided by the CPU time that the simulator took meanwhile.
    overhead: Samples,
}

impl Costs {
    fn of(runs: &[Cost]) -> Self {
        Self {
            time: Samples::new("s", runs.iter().map(|run| run.seconds)),
            memory: Samples::new("MB", runs.iter().map(|run| run.megabytes)),
            overhead: Samples::default(),
        }
    }
}

fn cold(scale: &Scale, fabric: &Fabric, simulator: fn(&Fabric) -> Served, manager: Manager) -> Costs {
    let mut overheads = Vec::new();
    let runs = scale.repeat(|| {
        let served = simulator(fabric);
        let loading = cpu_time(&served.daemon);
        let cost = cost(&manager.command(&served, &["--once"]));
        overheads.push(cost.seconds / (cpu_time(&served.daemon) - loading).as_secs_f64());
        assert_sound(&served, manager, fabric.topology.links().count());
        cost
    });
    Costs { overhead: Samples::new("times", overheads), ..Costs::of(&runs) }
}

pub fn compare(scale: &Scale) {
    let fabric = Fabric::fat_tree(scale.large);
    let stock = scale.of_peer(|| cold(scale, &fabric, Fabric::on_ibsim, OPENSM));
    let ours = cold(scale, &fabric, Fabric::on_ibsim, OURS);
    let size = fabric.size();
    table::compare(&format!("Cold bring-up, {size}, both on stock ibsim"), &stock.time, &ours.time, Some(6.0));
    table::alone("… against ibsim's own CPU time", &ours.overhead, Some(1.5));
    table::compare("… the manager's peak memory", &stock.memory, &ours.memory, Some(5.0));
    let ours = cold(scale, &fabric, Fabric::on_our_simulator, OURS);
    table::compare("… each on its own simulator", &stock.time, &ours.time, Some(15.0));

    let largest = Fabric::fat_tree(scale.largest);
    let ours = cold(scale, &largest, Fabric::on_our_simulator, OURS);
    let work = format!("Cold bring-up, {} on our simulator, against OpenSM's {size}", largest.size());
    table::compare(&work, &stock.time, &ours.time, Some(1.0));
    table::alone("… the manager's peak memory", &ours.memory, Some(2000.0));
}

pub fn with_qos(scale: &Scale) {
    let fabric = Fabric::fat_tree(scale.medium);
    let opensm = |flags| scale.of_peer(|| cold(scale, &fabric, Fabric::on_ibsim, Manager::OpenSm(flags))).time;
    let ours = |simulator| cold(scale, &fabric, simulator, Manager::Ours(&[])).time;
    let (stock, on_ibsim) = (opensm(&[]), ours(Fabric::on_ibsim));
    let work = format!("Cold bring-up, {}, both at their defaults, on stock ibsim", fabric.size());
    table::compare(&work, &stock, &on_ibsim, None);
    table::compare("… each on its own simulator", &stock, &ours(Fabric::on_our_simulator), None);
    let work = "… on stock ibsim, against OpenSM at its fastest with `-Q`";
    table::compare(work, &opensm(&["-R", "ftree", "-n", "64", "-Q"]), &on_ibsim, None);
}

pub fn growth(scale: &Scale) {
    for fabric in scale.growth.map(Fabric::fat_tree) {
        let ours = cold(scale, &fabric, Fabric::on_our_simulator, OURS);
        table::alone(&format!("Cold bring-up, {}, on our simulator", fabric.size()), &ours.time, None);
        table::alone("… the manager's peak memory", &ours.memory, None);
    }
}

/// The main job. `up --once` succeeds only with every link Active and its tables verified.
pub fn field(scale: &Scale) {
    let Some(source) = support::field("fabrics/ufm-director.topo") else { return };
    let ours = Costs::of(&scale.repeat(|| cost(qpzero(&["up", "--once", "--sim"]).arg(&source))));
    // Stock ibsim cannot read the file as it was saved, and ftree does not take this fabric.
    let fabric = Fabric::new(fabric::load(&source).unwrap().topology);
    let opensm = || cost(&fabric.on_ibsim().stock(&["opensm", "--once", "-n", "64", "-f", "stdout"]));
    let runs = scale.of_peer(|| scale.repeat(opensm));
    assert!(runs.iter().all(|run| run.stdout.contains("SUBNET UP")));
    let stock = Costs::of(&runs);
    let work = format!("A real site's fabric, {}, through our driver on the model", fabric.size());
    table::compare(&work, &stock.time, &ours.time, None);
    table::compare("… peak memory, ours with the simulator's", &stock.memory, &ours.memory, None);
}

pub fn idle(scale: &Scale) {
    let mut served = Served::qpzero(&["up", "--sim"]);
    served.daemon.wait_for("SUBNET UP");
    std::thread::sleep(Duration::from_secs(1));
    let before = cpu_time(&served.daemon);
    std::thread::sleep(scale.idle);
    let percent = 100.0 * (cpu_time(&served.daemon) - before).div_duration_f64(scale.idle);
    table::alone("The idle service, on the model", &Samples::new("% of a core", [percent]), Some(1.0));
}

pub fn loading(scale: &Scale) {
    let fabric = Fabric::fat_tree(scale.large);
    let folder = support::tempdir().unwrap();
    let seconds = |mut simulator: Command| {
        simulator.args(["-s", "-N", "16384", "-S", "2048", "-P", "131072"]).arg(fabric.file.path());
        simulator.env("IBSIM_SOCKNAME", folder.path().file_name().unwrap());
        simulator.env("QPZERO_SOCKET", folder.path().join("socket"));
        Samples::new("s", scale.repeat(|| seconds_to_prompt(&mut simulator)))
    };
    let (stock, ours) = (scale.of_peer(|| seconds(Command::new("ibsim"))), seconds(qpzero(&["sim"])));
    table::compare(&format!("Loading {} into the simulator", fabric.size()), &stock, &ours, Some(30.0));
}

fn seconds_to_prompt(simulator: &mut Command) -> f64 {
    let start = Instant::now();
    let mut child = simulator.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut output, mut chunk) = (Vec::new(), [0; 4096]);
    while !output.trim_ascii_end().ends_with(b"sim>") {
        let length = child.stdout.as_mut().unwrap().read(&mut chunk).unwrap();
        assert_ne!(length, 0, "{simulator:?} ended before its prompt");
        output.extend_from_slice(&chunk[..length]);
    }
    let seconds = start.elapsed().as_secs_f64();
    child.kill().unwrap();
    child.wait().unwrap();
    seconds
}
