//! The suite and `qpzero perf` in a stock Linux guest: on the kernel's driver through libibverbs, on our driver through
//! VFIO, between the two, and on Soft-RoCE.

use serde_json::Value;
use support::{Guest, GuestRun, have};

const FABRIC: &str = "\
Switch 4 \"switch\"\n[1] \"stock\"[1]\n[2] \"ours\"[1]\n[3] \"manager\"[1]\n
Hca 2 \"stock\"\n[1] \"switch\"[1]\n
Hca 2 \"ours\"\n[1] \"switch\"[2]\n
Hca 1 \"manager\"\n[1] \"switch\"[3]\n";

/// Defines `suite LINKS [FILTER...]`, which runs this program in the guest.
fn with_suite(script: &str) -> String {
    let program = std::env::current_exe().unwrap();
    format!(
        "suite() {{ links=$1; shift; QPZERO_TEST_LINKS=$links '/host{}' --test-threads=1 \"$@\"; }}\n{script}",
        program.display()
    )
}

#[track_caller]
fn assert_passed(run: &GuestRun, section: &str, at_least: usize) {
    let passed = run.section(section).matches("... ok").count();
    assert!(passed >= at_least, "{passed} tests passed:\n{}", run.section(section));
}

#[track_caller]
fn assert_measured(run: &GuestRun, section: &str, provider: &str, modelled: bool) {
    let reports = serde_json::Deserializer::from_str(run.section(section)).into_iter::<Value>();
    let facts = |report: Value| ["provider", "modelled", "bytes", "mismatches"].map(|key| report[key].clone());
    let expected: [Value; 4] = [provider.into(), modelled.into(), 200_000.into(), 0.into()];
    let found: Vec<_> = reports.map(|report| facts(report.unwrap())).collect();
    assert!(!found.is_empty() && found.iter().all(|facts| *facts == expected), "{section}: {found:?}");
}

#[test]
fn between_stock_linux_and_our_driver_on_mlx4() {
    between_stock_linux_and_our_driver("mlx4");
}

#[test]
fn between_stock_linux_and_our_driver_on_mlx5() {
    between_stock_linux_and_our_driver("mlx5");
}

fn between_stock_linux_and_our_driver(family: &str) {
    let Some(guest) = Guest::new().filter(|_| have(&["ibv_devices", "ibportstate"])) else {
        return;
    };
    let script = r#"
        ours=0000:02:00.0
        printf '[[card]]\nmatch = "%s"\ndriver = "vfio"\n' $ours > ours.toml
        export QPZERO_TEST_CONFIG=$PWD/ours.toml
        echo vfio-pci > /sys/bus/pci/devices/$ours/driver_override
        load_core FAMILY
        for module in FAMILY_ib ib_umad ib_uverbs; do modprobe $module; done
        section up
        qpzero up --once --json --config ours.toml
        touch /shared/loaded
        await port_is 1 ACTIVE
        perf() { qpzero perf "$@" --size 10000 --iters 20 --check --json; }

        section suite
        suite "FAMILY_0@1>$ours@1 $ours@1>FAMILY_0@1 FAMILY_0@1>FAMILY_0@1 $ours@1>$ours@1" suite:: --skip cut_link
        section kernel
        for operation in write read send; do perf $operation --loopback; done
        section ours
        perf write --loopback --config ours.toml
        section between
        qpzero perf send --listen 127.0.0.1:18515 2> listening &
        await grep -q waiting listening
        perf send --connect 127.0.0.1:18515 --config ours.toml
        wait $!
        section cut
        QPZERO_TEST_CUT='ibportstate -D 0,1 2 disable' suite "FAMILY_0@1>$ours@1 $ours@1>FAMILY_0@1" cut_link
        section complaints
        kernel_complaints
    "#;
    // The kernel logs an error for an SMP that arrives while `ib_mad_init_device` is half done.
    let manager = "await test -e loaded; SIM_HOST=manager exec qpzero sm -f stderr";
    let guest =
        guest.fabric_text(FABRIC).option("--card", family).option("--at", "stock").option("--second-card", "ours");
    let run = guest.host(manager).run(&with_suite(&script.replace("FAMILY", family))).ok();
    // One process with a card of its own and one of the kernel's, and one manager for the subnet that they share.
    let up: Value = serde_json::from_str(run.section("up")).unwrap();
    let card = |index: usize| [&up["cards"][index]["driver"], &up["cards"][index]["ports"][0]["state"]];
    assert_eq!([card(0), card(1)], [[family, "Active"], ["kernel", "Active"]], "{up}");
    assert_eq!((up["subnets"].as_array().unwrap().len(), &up["subnets"][0]["active_links"]), (1, &3.into()));
    assert_passed(&run, "suite", 23);
    assert_measured(&run, "kernel", "rdma-core", true);
    assert_measured(&run, "ours", family, true);
    assert_measured(&run, "between", family, true);
    assert_passed(&run, "cut", 1);
    assert_eq!(run.section("complaints"), "");
}

#[test]
fn on_soft_roce() {
    let Some(guest) = Guest::new().filter(|_| have(&["ibv_devices", "rdma"])) else { return };
    let script = r#"
        for module in crc32_generic dummy ib_uverbs rdma_rxe rdma_ucm; do modprobe $module; done
        ip link add soft type dummy
        ip address add 192.0.2.1/24 dev soft
        ip link set soft up
        rdma link add rxe0 type rxe netdev soft
        await grep -rqs 'ffff:c000:0201' /sys/class/infiniband/rxe0/ports/1/gids/0 /sys/class/infiniband/rxe0/ports/1/gids/1
        section suite
        suite "rxe0@1>rxe0@1" suite:: --skip cut_link
        section connections
        ip link set lo up
        QPZERO_ADDRESS=192.0.2.1 suite "rxe0@1>rxe0@1" --ignored a_listener
        section perf
        qpzero perf read --loopback --size 10000 --iters 20 --check --json
    "#;
    let run = guest.run(&with_suite(script)).ok();
    assert_passed(&run, "suite", 23);
    assert_passed(&run, "connections", 1);
    assert_measured(&run, "perf", "rdma-core", false);
}
