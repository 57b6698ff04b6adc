//! Unmodified Linux drivers and rdma-core programs on the modelled card. These judge the model, not our driver.

mod features;
mod mlx5;
mod suites;

use support::{Guest, GuestRun, Run};

/// The lines of a section, without the spaces and dots that align them.
fn lines(run: &GuestRun, section: &str) -> Vec<String> {
    let words = |line: &str| {
        line.replace(":.", ": .")
            .split_whitespace()
            .map(|word| word.trim_start_matches('.'))
            .collect::<Vec<_>>()
            .join(" ")
    };
    run.section(section).lines().map(words).collect()
}

#[track_caller]
fn count(run: &GuestRun, section: &str, start: &str) -> usize {
    lines(run, section).iter().filter(|line| line.starts_with(start)).count()
}

/// The script, after the functions of `two_cards.sh`.
fn with_two_cards(script: &str) -> String {
    [include_str!("two_cards.sh"), script].concat()
}

/// A guest with an mlx4 card and an mlx5 card, which both have memory windows. With the IOMMU passing addresses
/// through, a region's pages are as scattered for the cards as they are in memory.
fn both_families() -> Option<Guest> {
    let guest = Guest::new()?.profile("connectx3-pro").option("--kernel-option", "iommu=pt");
    Some(guest.option("--second-card", "host-9").option("--second-profile", "connectx4"))
}

#[track_caller]
fn assert_pingpong_ran(run: &GuestRun) {
    assert_eq!(count(run, "ibv_rc_pingpong", "10800000 bytes in"), 1);
    assert!(!(run.ran.stdout.clone() + &run.ran.stderr).contains("invalid data"));
}

/// Checks what its function `verbs` printed.
#[track_caller]
fn assert_verbs_ran(run: &GuestRun) {
    assert_pingpong_ran(run);
    assert_eq!(count(run, "ibv_ud_pingpong", "600 iters in"), 1);
    for (program, size_and_count) in
        [("ib_write_bw", "65536 300 "), ("ib_read_lat", "2 300 "), ("ib_atomic_bw", "8 300 ")]
    {
        assert_eq!(count(run, program, size_and_count), 1, "{}", run.section(program));
    }
}

#[test]
fn stock_linux_loads_manages_the_fabric_unloads_and_reloads() {
    let Some(guest) = Guest::new() else { return };
    let run = guest.run(include_str!("manage.sh")).ok();
    assert_eq!(run.section("complaints"), "");

    assert_eq!(count(&run, "before", "CA type: MT4099"), 1);
    for line in ["State: Initializing", "Rate: 56", "Capability mask: 0x02514868", "Link layer: InfiniBand"] {
        assert_eq!(count(&run, "before", line), 2, "{line}");
    }
    // What Linux itself made of QUERY_DEV_CAP, against the log of a real card.
    for limit in [
        "reserved QPs: 64, entry size: 256",
        "reserved CQs: 128, entry size: 128",
        "max EQs: 32, reserved EQs: 28, entry size: 128",
        "reserved MPTs: 256, reserved MTTs: 32",
        "Max PDs: 131072, reserved PDs: 4, reserved UARs: 7",
        "6168 KB for FW",
    ] {
        assert!(run.section("limits").contains(limit), "{limit} is not in:\n{}", run.section("limits"));
    }

    assert_eq!(count(&run, "managed", "State: Active"), 2);
    assert_eq!(count(&run, "managed", "Capability mask: 0x0251486a"), 1, "IsSM on one port");
    assert_eq!(count(&run, "portinfo", "VLCap: VL0-7"), 1);
    // The built-in fabric has 6 switches, 16 hosts and 33 links, each listed from both ends.
    assert_eq!(["Switch", "Ca ", "["].map(|start| count(&run, "topology", start)), [6, 16, 66]);
    assert_eq!(count(&run, "links", "Active"), 66);
    assert_eq!(count(&run, "records", "NodeRecord dump"), 23, "the card has a record for each port");
    for section in ["own counters", "switch counters"] {
        assert_eq!(count(&run, section, "PortRcvPkts:"), 1);
        assert_eq!(count(&run, section, "PortRcvPkts: 0"), 0, "{section}");
    }
    assert_eq!(count(&run, "reloaded", "State: Active"), 2);
    assert!(run.section("interrupts").contains("IO-APIC"), "{}", run.section("interrupts"));
}

#[test]
fn stock_linux_takes_the_other_profiles_with_a_manager_elsewhere() {
    for (profile, kind, lanes) in [("connectx2", "MT26428", "VL0-3"), ("connectx3-pro", "MT4103", "VL0-7")] {
        let Some(guest) = Guest::new() else { return };
        let run = guest.profile(profile).host(include_str!("manager.sh")).run(include_str!("managed.sh")).ok();
        assert_eq!(run.section("complaints"), "", "{profile}");
        assert_eq!(count(&run, "ibstat", &format!("CA type: {kind}")), 1);
        assert_eq!(count(&run, "portinfo", &format!("VLCap: {lanes}")), 1);
        assert_eq!(count(&run, "records", "NodeRecord dump"), 23);
    }
}

#[test]
fn stock_linux_changes_port_types_and_obeys_those_in_flash() {
    let Some(guest) = Guest::new().filter(|_| support::have(&["mstconfig"])) else { return };
    let run = guest.option("--cable", "2=ethernet").run(include_str!("port_types.sh")).ok();
    assert_eq!(run.section("complaints"), "");
    assert_eq!(
        lines(&run, "types"),
        [
            "auto (ib), auto (eth): InfiniBand Ethernet: 1 interfaces",
            "ib, ib: InfiniBand InfiniBand: 0 interfaces",
            "ib, eth: InfiniBand Ethernet: 1 interfaces",
            "eth, eth: Ethernet Ethernet: 2 interfaces",
            "ib, ib: InfiniBand InfiniBand: 0 interfaces",
        ]
    );
    assert_eq!(lines(&run, "stored"), ["LINK_TYPE_P1 ETH(2)", "LINK_TYPE_P2 IB(1)"]);
    assert_eq!(lines(&run, "after reset"), ["eth", "ib"], "against both cables");
}

#[test]
fn stock_verbs_programs_and_network_interfaces_carry_traffic_between_two_cards() {
    let programs = ["ibv_rc_pingpong", "ib_write_bw"];
    let Some(guest) = Guest::new().filter(|_| support::have(&programs)) else { return };
    let guest = guest.option("--second-card", "host-9").option("--cable", "2=ethernet");
    let run = guest.run(&with_two_cards(include_str!("traffic.sh"))).ok();
    assert_eq!(run.section("complaints"), "");
    assert_verbs_ran(&run);
    assert_eq!(run.section("eth"), "intact\n");
}

#[test]
fn the_guest_passes_on_output_and_status_and_refuses_what_it_cannot_do() {
    let Some(guest) = Guest::new() else { return };
    let script = "pwd; id -u; ls /sys/bus/pci/devices/$card | grep -cx driver || true; sleep 999 & echo oops >/dev/stderr; exit 7";
    let ran = guest.run(script).ran.exits(7);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("/tmp\n0\n0\n", "oops\n"));

    for (option, value, status, message) in [
        ("--card", "mlx6", 125, "--card takes"),
        ("--fabric", "absent.topo", 125, "absent.topo"),
        ("--profile", "connectx9", 125, "connectx3-pro"),
        ("--timeout", "3", 124, "within 3 s"),
    ] {
        let ran = Guest::new().unwrap().option(option, value).run("sleep 999").ran.exits(status);
        assert!(ran.stderr.contains(message), "{}", ran.stderr);
    }
}

#[test]
fn the_cards_socket_replaces_no_file_and_survives_garbage() {
    use std::io::{Read, Write};

    let folder = support::tempdir().unwrap();
    let path = folder.path().join("card");
    let arguments = ["sim", "demo", "--vfio-user", path.to_str().unwrap()];
    std::fs::write(&path, "precious").unwrap();
    let ran = support::qpzero(&arguments).env("QPZERO_SOCKET", folder.path().join("fabric")).run().exits(2);
    assert!(ran.stderr.contains("cannot listen on"), "{}", ran.stderr);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "precious");

    std::fs::remove_file(&path).unwrap();
    let mut served = support::Served::qpzero(&arguments);
    let exchange = |message: &[u8]| {
        let (mut client, mut reply) = (std::os::unix::net::UnixStream::connect(&path).unwrap(), Vec::new());
        client.write_all(message).unwrap();
        client.shutdown(std::net::Shutdown::Write).unwrap();
        let _ = client.read_to_end(&mut reply);
        reply
    };
    // A version message that is shorter than its own header.
    exchange(&[1 << 16, 4, 0, 0, 0].map(u32::to_le_bytes).concat());
    exchange(b"GET / HTTP/1.1\r\n\r\n");
    // A read of four bytes at the start of configuration space.
    let reply = exchange(&[9 << 16, 32, 0, 0, 0, 0, 7, 4].map(u32::to_le_bytes).concat());
    assert_eq!(reply[32..], [0xb3, 0x15, 0x03, 0x10]);
    served.daemon.stop().exits(0);
    assert!(!path.exists());
}
