use std::collections::BTreeSet;
use std::process::Command;

use support::{Run, Served, field, have};

#[test]
fn the_stock_stack_runs_a_real_fabric_through_our_driver() {
    let Some(topology) = field("fabrics/selene-storage.topo") else { return };
    if !have(&["opensm", "saquery"]) {
        return;
    }
    let mut served = Served::qpzero(&["up", "--sim", topology.to_str().unwrap(), "--no-sm"]);
    // The long timeout is for a loaded machine.
    let mut opensm = served.stock(&["opensm", "-n", "64", "-t", "2000", "-d2", "-f", "stdout"]).start();
    opensm.wait_for("SUBNET UP");
    let stock = |arguments: &[&str]| served.stock(arguments).run().ok();

    let discovered = stock(&["ibnetdiscover"]);
    assert_eq!(discovered.lines().filter(|line| line.starts_with('[')).count(), 2 * 3286);
    assert_eq!(stock(&["saquery", "-t", "60000", "NodeRecord"]).matches("NodeRecord dump").count(), 1407);
    assert!(stock(&["smpquery", "portinfo", "1380", "1"]).contains("LinkState:.......................Active"));
    assert!(stock(&["perfquery", "1380", "1"]).contains("PortXmitPkts:"));
    assert!(stock(&["ibstat"]).contains("CA type: MT4099"));

    opensm.stop().ok();
    served.daemon.stop().ok();
}

#[test]
fn a_stock_program_gets_real_timeouts_and_a_second_opensm_is_refused() {
    if !have(&["opensm", "smpquery"]) {
        return;
    }
    let mut served = Served::qpzero(&["sim", "demo"]);
    let mut opensm = served.stock(&["opensm", "-d2", "-f", "stdout"]).start();
    opensm.wait_for("SUBNET UP");
    let silent = served.stock(&["smpquery", "-t", "20", "nodeinfo", "4000"]).run();
    assert!(silent.status == Some(255) && silent.stdout.contains("node info query failed"), "{silent:?}");
    let second = served.stock(&["opensm", "-o", "-f", "stdout"]).run();
    assert!(second.stderr.contains("another program already serves"), "{second:?}");
    opensm.stop().ok();
    served.daemon.stop().ok();
}

#[test]
fn opensm_ends_with_an_error_when_the_simulator_exits() {
    if !have(&["opensm"]) {
        return;
    }
    let mut served = Served::qpzero(&["sim", "demo"]);
    served.daemon.type_line("Delay 100\n# slow");
    served.daemon.wait_for("# slow");
    let mut opensm = served.stock(&["opensm", "-d2", "-f", "stdout"]).start();
    opensm.wait_for("Setting IS_SM");
    served.daemon.stop().ok();
    let ran = opensm.finish().exits(2);
    assert!(ran.stdout.contains("Input/output error"), "{ran:?}");
    assert_eq!(ran.stderr.matches("simulator has ended").count(), 1, "{ran:?}");
}

#[test]
fn the_programs_status_and_children_pass_through() {
    if !have(&["ibstat"]) {
        return;
    }
    let served = Served::qpzero(&["sim", "demo"]);
    let ran = served.stock(&["sh", "-c", "cd / && ibstat -l; exit 7"]).run().exits(7);
    assert_eq!(ran.stdout.lines().count(), 1, "{ran:?}");
    assert!(served.stock(&["no-such-program"]).run().exits(2).stderr.contains("cannot run no-such-program"));
}

#[test]
fn the_preload_library_replaces_every_function_of_libibumad_that_touches_a_device_or_a_buffer() {
    if !have(&["ibstat", "nm"]) {
        return;
    }
    let served = Served::qpzero(&["sim", "demo"]);
    let libraries = served.stock(&["sh", "-c", "ldd $(command -v ibstat)"]).run().ok();
    let symbols = |name: &str| -> BTreeSet<String> {
        let path = libraries.split_whitespace().find(|word| word.starts_with('/') && word.contains(name)).unwrap();
        let listing = Command::new("nm").args(["-D", "--defined-only", path]).run().ok();
        listing.lines().filter_map(|line| line.split([' ', '@']).nth(2)).map(String::from).collect()
    };
    let (real, ours) = (symbols("libibumad"), symbols("preload-"));
    let only_prints = |name: &str| name.ends_with("_str") || name.ends_with("_dump") || name == "umad_debug";
    let left: Vec<_> = real.difference(&ours).filter(|name| name.starts_with("umad_") && !only_prints(name)).collect();
    // It reorders the caller's list, and neither allocates nor frees its nodes.
    assert_eq!(left, ["umad_sort_ca_device_list"]);
    let others: Vec<_> = ours.iter().filter(|name| !name.starts_with("umad_")).map(String::as_str).collect();
    // Through these, libibverbs, librdmacm and UCX find the kernel's devices and speak to them.
    let of_libc = "__fxstat __fxstat64 __lxstat __lxstat64 __open64_2 __open_2 __realpath_chk __xstat __xstat64 access \
        close faccessat fopen fopen64 fstat fstat64 fstatat fstatat64 getifaddrs ioctl lstat lstat64 open open64 openat \
        openat64 opendir realpath scandir scandir64 socket stat stat64 statx write";
    assert_eq!(others.join(" "), of_libc, "it would replace these in every program");
}
