//! An mlx5 card, in one boot: taken from stock `mlx5_core`, driven, killed, released and handed back.

use serde_json::Value;
use support::{Guest, VerbsCases};

use crate::differences::Place::{Bits, OnlyLinux};
use crate::differences::{Difference, differs};
use crate::{assert_has, run, traces, verbs_differences, with_firmware_commands};

const RINGS: &[&str] = &["CREATE_EQ", "CREATE_CQ", "CREATE_QP"];
const QP_CONTEXTS: &[&str] = &["CREATE_QP", "RST2INIT_QP", "INIT2RTR_QP", "RTR2RTS_QP"];
#[rustfmt::skip]
const BY_NUMBER: &[&str] = &[
    "DEALLOC_UAR", "DEALLOC_PD", "DESTROY_MKEY", "DESTROY_EQ", "DESTROY_CQ", "DESTROY_QP", "2RST_QP", "RST2INIT_QP",
    "INIT2RTR_QP", "RTR2RTS_QP",
];
const TO_THE_END: usize = 4096 * 8;
const XRC: &str = "placeholders for XRC, which we make only when a client needs them";

/// Every way in which our commands differ from those of Linux 6.12 on the connectx4 profile, and why. Offsets are those
/// of the inputs in include/linux/mlx5/mlx5_ifc.h.
#[rustfmt::skip]
const DIFFERENCES: &[Difference] = &[
    differs(&["ALLOC_XRCD", "DEALLOC_XRCD", "CREATE_XRC_SRQ", "DESTROY_XRC_SRQ"], OnlyLinux, XRC),
    differs(&["CREATE_RMP", "DESTROY_RMP"], OnlyLinux, "a shared receive queue that XRC needs as a placeholder"),
    differs(&["ALLOC_Q_COUNTER", "QUERY_Q_COUNTER", "DEALLOC_Q_COUNTER"], OnlyLinux, "counters for sysfs"),
    differs(&["QUERY_CONG_STATISTICS"], OnlyLinux, "more counters for sysfs"),
    differs(&["QUERY_HCA_VPORT_CONTEXT"], OnlyLinux, "we ask for it only where firmware has virtual ports"),

    differs(&["SET_HCA_CAP"], Bits(0x11b, 5), "the number of queue pairs: we keep firmware's"),
    differs(&["MANAGE_PAGES"], Bits(0x60, TO_THE_END), "each driver has its own pages, and its own number of them"),
    differs(RINGS, Bits(0x880, TO_THE_END), "the addresses of the ring's pages"),
    differs(BY_NUMBER, Bits(0x48, 24), "the object's number: Linux has more objects"),

    differs(&["CREATE_EQ", "CREATE_CQ"], Bits(0xe3, 5), "the ring's size"),
    differs(&["CREATE_CQ"], Bits(0x120, 32), "the event queue: our one for events also serves completions"),
    differs(&["CREATE_CQ"], Bits(0x240, 64), "the address of the doorbell record"),
    differs(&["CREATE_MKEY"], Bits(0xb8, 8), "the key's tag: Linux counts its keys, and our first has none"),

    differs(&["CREATE_QP"], Bits(0x10d, 3), "the receive stride: our second segment takes an overlong packet"),
    differs(&["CREATE_QP"], Bits(0x111, 4), "the send queue's size"),
    differs(&["CREATE_QP", "RST2INIT_QP"], Bits(0x11b, 1), "Linux allows the reserved key, which we do not use"),
    differs(&["RST2INIT_QP"], Bits(0x120, 8), "Linux gives the queue pair a set of counters"),
    differs(&["CREATE_QP"], Bits(0x454, 1), "Linux allows fast registration, which we do not use"),
    differs(QP_CONTEXTS, Bits(0x4a8, 24), "the send completion queue: Linux has another for QP1"),
    differs(&["CREATE_QP"], Bits(0x588, 24), XRC),
    differs(QP_CONTEXTS, Bits(0x5a8, 24), "the receive completion queue: we keep sends and receives apart"),
    differs(&["CREATE_QP", "RST2INIT_QP"], Bits(0x5c0, 64), "the address of the doorbell record"),
    differs(&["CREATE_QP"], Bits(0x628, 24), "the placeholder for a shared receive queue"),
];

#[test]
fn a_connectx4_brings_a_fabric_up_is_driven_like_linux_and_survives_a_kill() {
    let Some(guest) = Guest::new() else { return };
    let Some(cases) = VerbsCases::build() else { return };
    let script = r#"
        load_core mlx5; modprobe mlx5_ib; modprobe ib_umad
        await port_is 1 INIT
        config $card
        section ours
        qpzero up --config ours.toml --once --json

        await test -e /sys/class/infiniband/mlx5_0
        serve
        await sh -c 'qpzero ibstat | grep Active'
        firmware_commands qpzero exec --
        section running
        echo "$(driver) $(bus_master)"
        kill -9 $service; wait $service || true
        section killed
        echo "$(driver) $(bus_master)"
        section selftest
        qpzero selftest --sweep $card | sed -n '/^Checks/,$p'
        section released
        qpzero port release
        await port_is 1 'INIT\|ACTIVE'
        driver
        await test -c /dev/infiniband/uverbs0
        firmware_commands
    "#;
    let guest = match support::field("fabrics/ufm-lab.topo") {
        Some(fabric) => guest.option("--fabric", fabric),
        None => guest,
    };
    let run = run(guest.profile("connectx4"), &with_firmware_commands(&cases, "mlx5_0", script));
    let report: Value = serde_json::from_str(run.section("ours")).unwrap();
    let (card, subnet) = (&report["cards"][0], &report["subnets"][0]);
    assert_eq!([&card["driver"], &card["ports"][0]["state"]], ["mlx5", "Active"], "{report}");
    assert!(subnet["switches"].as_u64() > Some(1) && subnet["active_links"] == subnet["links"], "{report}");
    assert_eq!([run.section("running"), run.section("killed")], ["vfio-pci 1\n", "vfio-pci 0\n"]);
    assert_has(
        &run,
        "selftest",
        &["ok      port 1 interrupt", "ok      port 1 neighbour", "ok      port 1 RC loopback", "No check failed."],
    );
    assert_has(&run, "released", &["mlx5_core\n"]);
    assert_eq!(run.section("complaints"), "");
    traces::assert_only_listed_differences(&run.trace, DIFFERENCES);
    traces::assert_verbs_differ_only_as_listed(&run.trace, verbs_differences::MLX5);
}
