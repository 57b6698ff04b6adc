//! Times the fabric-wide diagnostics beside the stock programs, on stock ibsim under stock OpenSM.

use std::process::{Command, ExitCode};
use std::time::Instant;

use support::{Daemon, Run, Served};

const RUNS: usize = 5;

fn main() -> ExitCode {
    if !support::have(&["ibsim", "ibsim-run", "opensm", "ibnetdiscover"]) {
        return ExitCode::FAILURE;
    }
    let source = std::env::args().skip(1).find(|word| word != "--bench");
    let source = source.as_deref().unwrap_or("fat-tree:36,2");
    let folder = support::tempdir().unwrap();
    let file = folder.path().join("fabric.topo");
    std::fs::write(&file, fabric::write(&fabric::load(source).unwrap().topology)).unwrap();

    let served = Served::stock_ibsim(&file);
    let flags = ["opensm", "-s", "0", "-n", "64", "-R", "ftree", "-d", "2", "-f", "opensm.log"];
    let log = served.folder().join("opensm.log");
    let mut manager = served.stock(&flags).start();
    let up = |_: &Daemon| std::fs::read_to_string(&log).is_ok_and(|log| log.contains("SUBNET UP"));
    manager.wait_until("OpenSM has brought the subnet up", up);

    println!("{source}: seconds, median (lowest to highest) of {RUNS} runs\n");
    println!("| Tool | Stock | qpzero | Ratio |\n|---|--:|--:|--:|");
    for line in [&["ibnetdiscover"][..], &["ibqueryerrors"], &["dump_fts", "-n", "1", "1000"]] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..RUNS {
            let [stock, ours] = [served.stock(line), served.ours(line)].map(timed);
            assert_eq!(ours.1, stock.1, "{line:?} printed another number of lines");
            times[0].push(stock.0);
            times[1].push(ours.0);
        }
        times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
        let ratio = times[0][RUNS / 2] / times[1][RUNS / 2];
        let [stock, ours] = times.map(|all| format!("{:.2} ({:.2} to {:.2})", all[RUNS / 2], all[0], all[RUNS - 1]));
        println!("| `{}` | {stock} | {ours} | {ratio:.1} |", line.join(" "));
    }
    ExitCode::SUCCESS
}

/// The seconds that a command takes, and the lines that it prints.
fn timed(mut command: Command) -> (f64, usize) {
    let start = Instant::now();
    let output = command.output().unwrap();
    (start.elapsed().as_secs_f64(), output.stdout.split(|byte| *byte == b'\n').count())
}
