//! From cutting a link until the manager's last SMP, as stock ibsim sees it. No manager's log is believed.

use std::time::{Duration, Instant};

use support::Served;

use crate::judge::assert_sound;
use crate::stage::{Fabric, Manager, OPENSM, OURS, Scale, cpu_time};
use crate::table::{self, Samples};

/// A manager has finished once it has neither sent nor computed for this long.
const QUIET: Duration = Duration::from_millis(1500);
/// A single MAD after this much silence is no work: our master reads its own port twice a second.
const SILENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Healing {
    time: Samples,
    smps: Samples,
}

pub fn compare(scale: &Scale) {
    let fabric = Fabric::fat_tree(scale.medium);
    let ours = heal(scale, &fabric, OURS);
    let caching = Manager::OpenSm(&["-R", "ftree", "-n", "64", "--ucast_cache"]);
    for (manager, flag) in [(OPENSM, ""), (caching, ", against `--ucast_cache`")] {
        let stock = scale.of_peer(|| heal(scale, &fabric, manager));
        let work = format!("Healing one cut link, {}, on stock ibsim{flag}", fabric.size());
        table::compare(&work, &stock.time, &ours.time, Some(20.0));
        table::compare("… SMPs", &stock.smps, &ours.smps, Some(20.0));
    }
}

fn heal(scale: &Scale, fabric: &Fabric, manager: Manager) -> Healing {
    let topology = &fabric.topology;
    // An uplink of the last leaf, which is far from the manager.
    let leaf = topology.peer(fabric.hosts().next_back().unwrap().port(1)).unwrap().node;
    let (uplink, _) = topology[leaf].cables().find(|(_, peer)| topology[peer.node].is_switch()).unwrap();
    let runs = scale.repeat(|| {
        let mut served = fabric.on_ibsim();
        let daemon = manager.start(&served);
        await_quiet(&served, &daemon);
        let (start, before) = (Instant::now(), reads(&served));
        served.daemon.type_line(&format!("Unlink \"{}\"[{uplink}]", topology[leaf].id));
        let (last_smp, after) = await_quiet(&served, &daemon);
        // One read was of the console.
        let smps = after - before - 1;
        assert_sound(&served, manager, topology.links().count() - 1);
        ((last_smp - start).as_secs_f64(), smps as f64)
    });
    Healing {
        time: Samples::new("s", runs.iter().map(|run| run.0)),
        smps: Samples::new("", runs.iter().map(|run| run.1)),
    }
}

/// ibsim makes one `read` for each MAD that a client sends (ibsim/ibsim.c `sim_read_pkt`).
fn reads(served: &Served) -> u64 {
    let counts = std::fs::read_to_string(format!("/proc/{}/io", served.daemon.pid())).unwrap();
    counts.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse().unwrap()
}

/// Returns when the last MAD of the work was seen, and ibsim's count then.
fn await_quiet(served: &Served, manager: &support::Daemon) -> (Instant, u64) {
    let (mut last_mad, mut count) = (Instant::now(), reads(served));
    let (mut cpu, mut last_work, mut end) = (cpu_time(manager), last_mad, (last_mad, count));
    while end.0.max(last_work).elapsed() < QUIET {
        std::thread::sleep(Duration::from_millis(1));
        let new = reads(served) - count;
        if new != 0 {
            let is_work = new > 1 || last_mad.elapsed() < SILENCE;
            (last_mad, count) = (Instant::now(), count + new);
            if is_work {
                end = (last_mad, count);
            }
        }
        if cpu_time(manager) > cpu + QUIET / 10 {
            (cpu, last_work) = (cpu_time(manager), Instant::now());
        }
    }
    end
}
