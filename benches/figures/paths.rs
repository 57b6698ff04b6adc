//! The CPU time that the manager's whole process spends on a PathRecord.

use mad::sa::{self, Gid, PathRecord};
use mad::{Address, Pipeline, method};
use support::{Run, Served};

use crate::judge::assert_sound;
use crate::stage::{Fabric, Manager, OPENSM, OURS, Scale, cpu_time, in_role};
use crate::table::{self, Samples};

pub fn compare(scale: &Scale) {
    let fabric = Fabric::fat_tree(scale.medium);
    let stock = scale.of_peer(|| microseconds(scale, &fabric, &fabric.on_ibsim(), OPENSM));
    let ours = microseconds(scale, &fabric, &fabric.on_our_simulator(), OURS);
    let work = format!("CPU for a PathRecord by GID, {}, each on its own simulator", fabric.size());
    table::compare(&work, &stock[0], &ours[0], Some(4.0));
    table::compare("… by LID", &stock[1], &ours[1], Some(4.0));
}

fn microseconds(scale: &Scale, fabric: &Fabric, served: &Served, manager: Manager) -> [Samples; 2] {
    let daemon = manager.start(served);
    assert_sound(served, manager, fabric.topology.links().count());
    // Each run has a host of its own, so that none meets our limit on one host's queries.
    let mut askers = fabric.hosts().rev().map(|host| &fabric.topology[host].id);
    ["gid", "lid"].map(|by| {
        let run = || {
            let (asker, before) = (askers.next().unwrap(), cpu_time(&daemon));
            in_role(served, &["paths", by, &scale.queries.to_string()]).env("SIM_HOST", asker).run().ok();
            (cpu_time(&daemon) - before).as_secs_f64() * 1e6 / scale.queries as f64
        };
        Samples::new("µs", scale.repeat(run))
    })
}

/// Asks for paths between random hosts, and checks each answer's ends.
pub fn role(by: &str, count: usize) {
    let mut port = client::open(&Default::default()).unwrap();
    let local = port.status().unwrap();
    let topology = fabric::discovery::discover(&mut *port, &Default::default(), drop).unwrap().topology;
    let hosts: Vec<_> = topology.end_ports().filter(|end| end.number != 0).map(|end| &topology[end]).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let request = || {
        let [from, to] = [(); 2].map(|()| hosts[random.usize(..hosts.len())]);
        let gid = |guid| Gid::new(Gid::LINK_LOCAL_PREFIX, guid);
        let empty = PathRecord::default();
        let (wanted, mask) = match by {
            "gid" => (empty.with_sgid(gid(from.guid)).with_dgid(gid(to.guid)), PathRecord::SGID | PathRecord::DGID),
            _ => (empty.with_slid(from.lid).with_dlid(to.lid), PathRecord::SLID | PathRecord::DLID),
        };
        ((from.lid, to.lid), Address::qp1(local.sm_lid), sa::request(method::GET, &wanted, mask))
    };
    let mut pipeline = Pipeline::new(&mut *port);
    pipeline.patience.timeout = std::time::Duration::from_secs(10);
    let asked = pipeline.ask_each(std::iter::repeat_with(request).take(count), |ends, answer| {
        let answer = answer.expect("the administrator answers").packet();
        let path: PathRecord = answer.payload();
        assert_eq!((answer.status(), (path.slid(), path.dlid())), (0, ends));
    });
    asked.unwrap();
}
