//! UCX and Open MPI on a simulated cluster, and rdma-core's own tests.

use std::process::Command;

use support::{Run, have, qpzero_path};

use crate::{Cluster, FAMILIES, HOSTS};

/// What the switches have had from a host, in bytes.
fn sent_by(cluster: &Cluster, host: &str) -> u64 {
    let ask = |arguments: &[&str]| cluster.served.ours(arguments).env("SIM_HOST", host).run().ok();
    let field = |text: String, name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim_matches('.').to_owned()
    };
    let port = field(ask(&["smpquery", "-D", "nodeinfo", "0,1"]), "LocalPort:");
    let lid = field(ask(&["smpquery", "-D", "portinfo", "0,1", "0"]), "Lid:");
    4 * field(ask(&["perfquery", "-x", &lid, &port]), "PortRcvData:").parse::<u64>().unwrap()
}

#[test]
fn ucx_runs_over_rc_and_ud() {
    if !have(&["ucx_perftest"]) {
        return;
    }
    for cluster in FAMILIES.map(Cluster::new) {
        let accelerated = if cluster.device.starts_with("mlx5") { &["rc_x", "ud_x"][..] } else { &[] };
        for transport in [&["rc_v", "ud_v"], accelerated].concat() {
            let (before, only) = (sent_by(&cluster, HOSTS[1]), format!("UCX_TLS={transport}"));
            let (mut server, port) = cluster.server(HOSTS[0], &["env", &only, "ucx_perftest"], "-p");
            let test = ["-p", &port, "-t", "tag_bw", "-n", "100", "-w", "1", "-s", "20000"];
            let client =
                cluster.on(HOSTS[1], &["env", &only, "ucx_perftest", &cluster.address(HOSTS[0])]).args(test).run();
            assert!(client.exits(0).stdout.contains("Final:"));
            server.finish().exits(0);
            assert!(sent_by(&cluster, HOSTS[1]) - before > 2_000_000, "{transport}");
        }
        cluster.end();
    }
}

#[test]
fn an_mpi_job_has_a_rank_on_each_of_sixteen_hosts() {
    if !have(&["mpicc", "mpirun"]) {
        return;
    }
    for cluster in FAMILIES.map(Cluster::new) {
        let job = cluster.served.folder().join("job");
        Command::new("mpicc")
            .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpi/job.c"), "-o"])
            .arg(&job)
            .run()
            .ok();
        let mut mpirun = Command::new("mpirun");
        mpirun.args(["--allow-run-as-root", "--oversubscribe", "-np", "16"]).arg(qpzero_path());
        let ran = mpirun.args(["exec", "--mpi", "--"]).arg(job).env("QPZERO_SOCKET", cluster.served.socket()).run();
        assert_eq!(ran.ok(), "16 ranks, 0 wrong bytes\n");
        assert!((0..16).all(|rank| sent_by(&cluster, &format!("#{rank}")) > 15 * 100_000));
        cluster.end();
    }
}

#[test]
fn the_commands_of_the_page_on_ci_work() {
    if !have(&["rping", "ib_write_bw"]) {
        return;
    }
    let page = include_str!("../../docs/testing-programs.md");
    let script = page.split("```sh\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let (folder, ours) = (support::tempdir().unwrap(), qpzero_path());
    let path = format!("{}:{}", ours.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let ran = Command::new("sh").args(["-c", script]).env("PATH", path).current_dir(folder.path()).run().exits(0);
    assert!(ran.stdout.contains("survived") && ran.stdout.contains("failed, as it must"), "{ran:?}");
}

#[test]
fn a_share_of_rdma_cores_own_tests_passes() {
    if !have(&["ibv_devinfo", "gunzip"]) {
        return;
    }
    let mut suite = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rdma-core-suite"));
    let ran =
        suite.args(["test_mr", "test_cq", "test_addr", "test_pd"]).env("QPZERO_BIN", qpzero_path()).run().exits(0);
    assert_eq!(ran.stdout.matches(" 0 failed").count(), 2, "{ran:?}");
}
