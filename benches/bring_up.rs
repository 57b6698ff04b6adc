//! Times the main job on a topology file, beside stock OpenSM on stock ibsim, and the idle service's use of a core.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use support::{Run, Served, qpzero_path};

const DEFAULT_FABRIC: &str = "fabrics/ufm-director.topo";
const MOST_MEGABYTES: f64 = 300.0;
const MOST_IDLE_PERCENT: f64 = 1.0;
const IDLE_TIME: Duration = Duration::from_secs(30);
const RUNS: usize = 5;

fn main() -> ExitCode {
    let named = std::env::args().skip(1).find(|word| word != "--bench").map(PathBuf::from);
    let Some(source) = named.or_else(|| support::field(DEFAULT_FABRIC)) else {
        return ExitCode::FAILURE;
    };
    if !support::have(&["time", "ibsim", "ibsim-run", "opensm"]) {
        return ExitCode::FAILURE;
    }
    let ours = report("qpzero up --sim --once, with loading the file and the simulator", || {
        let mut command = Command::new("time");
        command.args(["-f%M"]).arg(qpzero_path()).args(["up", "--once", "--sim"]).arg(&source);
        measure(command, "links Active")
    });

    // Stock ibsim cannot read every file as it was saved, so it gets a clean copy.
    let clean = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&clean, fabric::write(&fabric::load(&source).unwrap().topology)).unwrap();
    let stock = report("opensm -o -n 64, without ibsim's loading or memory", || {
        let served = Served::stock_ibsim(clean.path());
        measure(served.stock(&["time", "-f%M", "opensm", "-o", "-n", "64", "-f", "stdout"]), "SUBNET UP")
    });

    let idle = idle_percent(Path::new("demo"));
    println!("the idle service: {idle:.2}% of a core over {} s", IDLE_TIME.as_secs());
    ExitCode::from(u8::from(ours.0 >= stock.0 || ours.1 >= MOST_MEGABYTES || idle >= MOST_IDLE_PERCENT))
}

/// Seconds and peak megabytes of a run under `time -f%M` that prints `proof`.
fn measure(mut command: Command, proof: &str) -> (f64, f64) {
    let start = Instant::now();
    let ran = command.run().exits(0);
    let seconds = start.elapsed().as_secs_f64();
    assert!(ran.stdout.contains(proof), "{ran:?}");
    (seconds, ran.stderr.lines().last().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6)
}

/// Returns the median time and the highest peak.
fn report(name: &str, mut run: impl FnMut() -> (f64, f64)) -> (f64, f64) {
    let mut runs = [(); RUNS].map(|()| run());
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (median, peak) = (runs[RUNS / 2].0, runs.iter().map(|run| run.1).fold(0.0, f64::max));
    println!("{name}: {median:.2} s ({:.2} to {:.2} in {RUNS} runs), {peak:.0} MB", runs[0].0, runs[RUNS - 1].0);
    (median, peak)
}

fn idle_percent(topology: &Path) -> f64 {
    let mut served = Served::qpzero(&["up", "--sim", topology.to_str().unwrap()]);
    served.daemon.wait_for("SUBNET UP");
    let nanoseconds = || -> u64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", served.daemon.pid())).unwrap();
        let on_cpu = |text: String| text.split(' ').next()?.parse::<u64>().ok();
        threads.filter_map(|thread| on_cpu(std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?)).sum()
    };
    std::thread::sleep(Duration::from_secs(1));
    let before = nanoseconds();
    std::thread::sleep(IDLE_TIME);
    100.0 * (nanoseconds() - before) as f64 / IDLE_TIME.as_nanos() as f64
}
