//! The programs of rdma-core, perftest and qperf.

use support::{Run, VerbsCases, current_rdma_core, have};

use crate::{Cluster, FAMILIES, HOSTS};

fn rdma_cores_own(cluster: &Cluster) {
    assert!(cluster.on(HOSTS[0], &["ibv_devices"]).run().ok().contains(&cluster.device));
    let info = cluster.on(HOSTS[0], &["ibv_devinfo", "-v"]).run().ok();
    assert!(info.contains("PORT_ACTIVE (4)") && info.contains("fe80:0000:0000:0000:0200:0000:0010:0005"), "{info}");
    for kind in ["rc", "uc", "ud", "srq", "xsrq"] {
        for events in [&[][..], &["-e"]] {
            let (program, check) = (format!("ibv_{kind}_pingpong"), if kind == "xsrq" { &[][..] } else { &["-c"] });
            let output = cluster.pair(HOSTS, &[&[&program, "-n", "50"], check, events].concat());
            assert!(output.contains("50 iters in") || output.contains("success"), "{output}");
        }
    }
}

fn perftest(cluster: &Cluster) {
    for operation in ["send", "write", "read", "atomic"] {
        for measure in ["bw", "lat"] {
            let output = cluster.pair(HOSTS, &[&format!("ib_{operation}_{measure}"), "-F", "-n", "50"]);
            assert!(output.lines().any(|line| line.split_whitespace().nth(1) == Some("50")), "{output}");
        }
    }
}

#[test]
fn the_programs_of_rdma_core_pass() {
    if !have(&["ibv_devinfo"]) {
        return;
    }
    for cluster in FAMILIES.map(Cluster::new) {
        rdma_cores_own(&cluster);
        cluster.end();
    }
}

#[test]
fn perftest_passes() {
    if !have(&["ib_write_bw"]) {
        return;
    }
    for cluster in FAMILIES.map(Cluster::new) {
        perftest(&cluster);
        for options in [&["-c", "UD", "-s", "2048"][..], &["-c", "UC"], &["-c", "XRC"], &["--use-srq", "-q", "4", "-b"]]
        {
            cluster.pair(HOSTS, &[&["ib_send_bw", "-F", "-n", "200"], options].concat());
        }
        cluster.end();
    }
}

#[test]
fn a_current_rdma_core_passes_too() {
    let Some((folder, cases)) = current_rdma_core().filter(|_| have(&["ib_write_bw"])).zip(VerbsCases::build()) else {
        return;
    };
    for family in FAMILIES {
        let cluster = Cluster { rdma_core: Some(folder.clone()), ..Cluster::new(family) };
        rdma_cores_own(&cluster);
        perftest(&cluster);
        crate::cases::run_all(&cluster, &cases);
        cluster.end();
    }
}

#[test]
fn qperf_passes() {
    if !have(&["qperf"]) {
        return;
    }
    let tests = ["rc_bw", "rc_lat", "rc_rdma_read_bw", "rc_rdma_write_poll_lat", "ver_rc_fetch_add", "uc_bw", "ud_lat"];
    for cluster in FAMILIES.map(Cluster::new) {
        let (_server, port) = cluster.server(HOSTS[0], &["qperf"], "-lp");
        let output = cluster.on(HOSTS[1], &["qperf", "-lp", &port, "-t", "1", "127.0.0.1"]).args(tests).run().ok();
        assert!(tests.iter().all(|test| output.contains(&format!("{test}:\n "))), "{output}");
        cluster.end();
    }
}

#[test]
fn programs_run_under_valgrind_and_gdb() {
    if !have(&["ibv_rc_pingpong", "valgrind", "gdb"]) {
        return;
    }
    // A card's writes are unknown to valgrind, on a real one too.
    let valgrind = ["valgrind", "-q", "--undef-value-errors=no", "--error-exitcode=9"];
    let gdb = ["gdb", "-nx", "-batch", "-return-child-result", "-ex", "run", "--args"];
    for (family, tool) in FAMILIES.into_iter().zip([&valgrind[..], &gdb]) {
        let cluster = Cluster::new(family);
        assert!(cluster.pair(HOSTS, &[tool, &["ibv_rc_pingpong", "-c", "-n", "20"]].concat()).contains("20 iters in"));
        cluster.end();
    }
}

#[test]
fn polling_programs_may_outnumber_the_cores_and_share_hosts() {
    if !have(&["ibv_rc_pingpong"]) {
        return;
    }
    let (cluster, pairs) = (Cluster::new("mlx5"), std::thread::available_parallelism().unwrap().get().min(8) + 1);
    std::thread::scope(|scope| {
        for index in 0..pairs {
            let (cluster, hosts) = (&cluster, [HOSTS[0], HOSTS[index % 2]]);
            scope.spawn(move || {
                assert!(cluster.pair(hosts, &["ibv_rc_pingpong", "-c", "-n", "50"]).contains("50 iters in"))
            });
        }
    });
    cluster.end();
}
