//! Our simulator beside stock ibsim, under the same stock programs: `cargo bench --bench simulator [-- SPEC...]`.

use std::process::Command;
use std::time::Instant;

use support::{Daemon, Run, have, qpzero, tempdir};

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn peak_mebibytes(daemon: &Daemon) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
}

fn measure(spec: &str, is_ours: bool, through_exec: bool) {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("net"), fabric::write(&fabric::generate(spec).unwrap())).unwrap();
    let within = |mut command: Command, line: &str| {
        command.args(line.split(' ')).current_dir(&folder).env("IBSIM_SOCKNAME", folder.path().file_name().unwrap());
        command
            .env("QPZERO_SOCKET", folder.path().join("socket"))
            .env("OSM_CACHE_DIR", folder.path())
            .env("OSM_TMP_DIR", folder.path());
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        command
    };
    let simulator = if is_ours { qpzero(&["sim"]) } else { Command::new("ibsim") };
    let mut daemon = within(simulator, "-s -N 16384 -S 2048 -P 131072 net").start();
    let load = seconds(|| daemon.wait_for("sim>"));
    let client = |line| {
        let runner = if through_exec { qpzero(&["exec", "--"]) } else { Command::new("ibsim-run") };
        seconds(|| drop(within(runner, line).run().ok()))
    };
    let (opensm, discovery) = (client("opensm -o -n 64 -R ftree -f osm.log"), client("ibnetdiscover"));
    let names = (if is_ours { "qpzero sim" } else { "ibsim" }, if through_exec { "qpzero exec" } else { "ibsim-run" });
    println!(
        "| {spec} | {} | {} | {load:.2} s | {opensm:.2} s | {discovery:.2} s | {} MiB |",
        names.0,
        names.1,
        peak_mebibytes(&daemon)
    );
}

fn main() {
    if !have(&["ibsim", "opensm", "ibnetdiscover"]) {
        return;
    }
    let mut specs: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if specs.is_empty() {
        specs = vec!["fat-tree:36,2".into(), "fat-tree:24,3".into()];
    }
    println!(
        "| Fabric | Simulator | Clients under | Load | OpenSM | ibnetdiscover | Simulator's peak memory |\n|---|---|---|---|---|---|---|"
    );
    for spec in specs {
        for (is_ours, through_exec) in [(false, false), (true, false), (true, true)] {
            measure(&spec, is_ours, through_exec);
        }
    }
}
