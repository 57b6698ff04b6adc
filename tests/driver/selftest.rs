//! `qpzero selftest --sim`. The guest tests run it through VFIO.

use support::{Run, qpzero};

#[test]
fn the_report_has_the_capabilities_the_commands_and_the_checks() {
    let report = qpzero(&["selftest", "--sim"]).run().ok();
    for expected in [
        "self-test of a modelled card, not a physical one",
        "device MT4099",
        "log_reserved_qps        6",
        "\nINIT_HCA op_mod=0x0 in_mod=0x0 status=0x00\n  in  000:02000000",
        "\nUNMAP_FA ",
        "ok      port 1 neighbour",
        "ok      port 1 interrupt",
        "ok      port 2 QP0 loopback",
        "ok      port 1 QP1 loopback",
        "ok      port 1 RC loopback: 80 each of sends, writes, reads and atomics",
        "ok      port 2 UD loopback",
        "ok      unload",
        "No check failed.",
    ] {
        assert!(report.contains(expected), "no {expected:?} in\n{report}");
    }
}

#[test]
fn an_mlx5_card_is_tested_as_far_as_its_function_allows() {
    for (profile, expected) in [
        (
            "connectx4",
            &[
                "device MT4115",
                "\nENABLE_HCA ",
                "\nDISABLE_HCA ",
                "ok      port 1 neighbour",
                "ok      port 1 interrupt",
                "ok      port 1 RC loopback",
                "ok      port 1 UD loopback",
            ][..],
        ),
        ("connectx6", &["ok      port 1 agent", "ok      port 1 QP0 loopback", "ok      port 1 RC loopback"]),
        (
            "connectx6-vf",
            &["skipped port 1 QP0: this virtual function", "skipped port 1 RDMA loopback: no subnet manager"],
        ),
    ] {
        let report = qpzero(&["selftest", "--sim", "--profile", profile]).run().ok();
        for expected in expected.iter().chain(&["ok      unload", "No check failed."]) {
            assert!(report.contains(expected), "no {expected:?} in\n{report}");
        }
    }
}

fn with_config(text: &str, profile: &str) -> String {
    let folder = support::tempdir().unwrap();
    let config = folder.path().join("qpzero.toml");
    std::fs::write(&config, text).unwrap();
    qpzero(&["selftest", "--sim", "--profile", profile, "--config"]).arg(&config).run().ok()
}

#[test]
fn the_config_gives_the_port_types() {
    let report = with_config("[[card]]\nmatch = \"*\"\nports = [\"ib\", \"eth\"]\n", "connectx3");
    assert!(report.contains("port 2 is eth, and supports ib and eth") && !report.contains("port 2 agent"), "{report}");
    assert!(report.contains("skipped port 2 RDMA loopback: the port is Ethernet"), "{report}");
}

#[test]
fn a_port_in_init_carries_only_smps() {
    for (profile, qp0) in [("connectx2", "ok      port 1 QP0 loopback"), ("connectx6", "skipped port 1 QP0 loopback")] {
        let report = with_config("[sm]\nenabled = false\n", profile);
        for expected in [qp0, "skipped port 1 QP1 loopback: no subnet", "skipped port 1 RDMA loopback: no subnet"] {
            assert!(report.contains(expected), "no {expected:?} in\n{report}");
        }
    }
}
