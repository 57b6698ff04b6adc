//! Our own cases in C, which stock Linux passes too (`tests/guest_stock`), and the devices that hosts have.

use support::{Run, Served, VerbsCases, have};

use crate::{Cluster, FAMILIES, HOSTS};

pub fn run_all(cluster: &Cluster, cases: &VerbsCases) {
    let ran = cluster.case(cases, &[]).run().exits(0);
    assert_eq!(ran.stdout.lines().filter(|line| line.starts_with("ok ")).count(), VerbsCases::COUNT, "{ran:?}");
}

#[test]
fn every_case_passes_and_a_quota_ends_in_its_context() {
    let Some(cases) = VerbsCases::build() else { return };
    for cluster in FAMILIES.map(Cluster::new) {
        run_all(&cluster, &cases);
        assert!(cluster.case(&cases, &["firmware_commands"]).run().ok().ends_with("ok firmware_commands\n"));
        assert!(cluster.case(&cases, &["quotas"]).run().exits(0).stderr.contains("at most 2048 completion queues"));
        cluster.end();
    }
}

#[test]
fn the_card_of_a_simulated_service_has_memory_windows_if_its_profile_does() {
    let Some(cases) = VerbsCases::build() else { return };
    let mut served = Served::qpzero(&["up", "--sim", "demo", "--profile", "connectx3-pro"]);
    served.daemon.wait_for("SUBNET UP");
    let output = served.stock(&[&cases.path(), "mlx4_0", "mlx4_0"]).run().ok();
    assert!(output.matches("ok ").count() == VerbsCases::COUNT && !output.contains("has no windows"), "{output}");
    assert!(!served.daemon.stop().exits(0).stderr.contains("refused"));
}

#[test]
fn libibumad_and_libibverbs_show_the_same_devices() {
    if !have(&["ibstat", "ibv_devinfo", "ib_send_bw"]) {
        return;
    }
    let folder = support::tempdir().unwrap();
    let file = folder.path().join("two-cables");
    let topology = "Switch 4 \"s\"\n[1] \"a\"[1]\n[2] \"a\"[2]\n[3] \"b\"[1]\n\nCa 2 \"a\"\n[1] \"s\"[1]\n[2] \"s\"[2]\n\nCa 1 \"b\"\n[1] \"s\"[3]\n";
    std::fs::write(&file, topology).unwrap();
    for (flags, names) in
        [(&[][..], &["ibsim0"][..]), (&["--card", "mlx4"], &["mlx4_0"]), (&["--card", "mlx5"], &["mlx5_0", "mlx5_1"])]
    {
        let served = Served::qpzero(&[&["sim", file.to_str().unwrap()], flags].concat());
        served.ours(&["sm", "-o", "-f", "stderr"]).run().exits(0);
        let values = |arguments: &[&str], key: &str| -> Vec<String> {
            let output = served.stock(arguments).env("SIM_HOST", "a").run().ok();
            output
                .lines()
                .filter_map(|line| Some(line.trim().strip_prefix(key)?.trim().trim_matches('\'').into()))
                .collect()
        };
        assert_eq!(
            (values(&["ibstat"], "CA '"), values(&["ibv_devinfo"], "hca_id:")),
            (names.iter().map(|name| name.to_string()).collect(), names.iter().map(|name| name.to_string()).collect())
        );
        let lids = values(&["ibstat"], "Base lid:");
        assert!(lids.len() == 2 && lids[0] != lids[1] && lids == values(&["ibv_devinfo"], "port_lid:"), "{lids:?}");
        assert_eq!(served.stock(&["ibv_devices"]).run().ok().lines().count(), 2, "a switch has no verbs");
    }
    // perftest joins its group through libibumad, on the device that it has open for verbs.
    let cluster = Cluster::new("mlx4");
    cluster.pair(HOSTS, &["ib_send_lat", "-F", "-n", "20", "-c", "UD", "-g"]);
    cluster.end();

    let cluster = Cluster::of("mlx5", file.to_str().unwrap(), &[]);
    let (mut server, port) = cluster.server("a", &["ibv_rc_pingpong", "-c", "-n", "20", "-d", "mlx5_1"], "-p");
    cluster.on("b", &["ibv_rc_pingpong", "-n", "20", "-c", "-p", &port, "127.0.0.1"]).run().exits(0);
    server.finish().exits(0);
    cluster.end();
}
