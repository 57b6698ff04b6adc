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
        "skipped port 1 QP1 loopback: no subnet manager",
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
            ][..],
        ),
        ("connectx6", &["ok      port 1 agent", "skipped port 1 QP0 loopback: no subnet manager"]),
        ("connectx6-vf", &["skipped port 1 QP0: this virtual function"]),
    ] {
        let report = qpzero(&["selftest", "--sim", "--profile", profile]).run().ok();
        for expected in expected.iter().chain(&["ok      unload", "No check failed."]) {
            assert!(report.contains(expected), "no {expected:?} in\n{report}");
        }
    }
}

#[test]
fn the_config_gives_the_port_types() {
    let folder = support::tempdir().unwrap();
    let config = folder.path().join("qpzero.toml");
    std::fs::write(&config, "[[card]]\nmatch = \"*\"\nports = [\"ib\", \"eth\"]\n").unwrap();
    let report = qpzero(&["selftest", "--sim", "--config"]).arg(&config).run().ok();
    assert!(report.contains("port 2 is eth, and supports ib and eth") && !report.contains("port 2 agent"), "{report}");
}
