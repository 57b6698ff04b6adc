//! The same judges on the model of a ConnectX-4 and later.

use support::Guest;

use crate::{assert_pingpong_ran, assert_verbs_ran, count, lines, with_two_cards};

/// The first card takes the place of a host with two cables, whose second then leads to a node of its own.
fn cards(first: &str, second: &str) -> Option<Guest> {
    let guest = Guest::new().filter(|_| support::have(&["ibv_rc_pingpong"]))?;
    Some(guest.profile(first).option("--second-card", "host-5").option("--second-profile", second))
}

#[test]
fn stock_linux_manages_the_fabric_and_carries_traffic_with_and_without_ib_virt() {
    let Some(guest) = cards("connectx4", "connectx6") else { return };
    let run = guest.run(&with_two_cards(include_str!("mlx5_manage.sh"))).ok();
    assert_eq!(run.section("complaints"), "");
    assert_eq!(["CA type: MT4115", "CA type: MT4123"].map(|line| count(&run, "before", line)), [1, 1]);
    for line in ["State: Initializing", "Rate: 56", "Capability mask: 0x26516848", "Link layer: InfiniBand"] {
        assert_eq!(count(&run, "before", line), 2, "{line}");
    }
    for card in 1..=2 {
        for line in ["State: Active", "Capability mask: 0x2651684a"] {
            assert_eq!(count(&run, &format!("managed {card}"), line), 1, "{line} on card {card}");
        }
        assert_eq!(count(&run, &format!("records {card}"), "NodeRecord dump"), 23);
        let counted = |start| count(&run, &format!("counters {card}"), start);
        assert_eq!([counted("PortRcvPkts:"), counted("PortRcvPkts: 0")], [1, 0]);
        assert!(run.section(&format!("sysfs {card}")).trim().parse::<u64>().unwrap() > 0);
    }
    assert_eq!(["Switch", "Ca ", "["].map(|start| count(&run, "topology", start)), [6, 17, 66]);
    assert_eq!(count(&run, "links", "Active"), 66);
    assert_verbs_ran(&run);
}

/// Each pair is made active from elsewhere, reaches the subnet administrator over QP1, and carries RC traffic.
fn assert_managed_from_elsewhere(first: &str, second: &str) {
    let Some(guest) = cards(first, second) else { return };
    let run = guest.host(include_str!("manager.sh")).run(&with_two_cards(include_str!("mlx5_managed.sh"))).ok();
    assert_eq!(run.section("complaints"), "");
    assert_eq!(count(&run, "records", "NodeRecord dump"), 2 * 23);
    assert_pingpong_ran(&run);
}

#[test]
fn stock_linux_takes_a_virtual_function_and_a_port_with_planes() {
    assert_managed_from_elsewhere("connectx6-vf", "connectx7-multiplane");
}

#[test]
fn stock_linux_connects_a_function_without_smi_to_an_mlx4_card() {
    assert_managed_from_elsewhere("connectx6-no-smi", "connectx3");
}

#[test]
fn stock_linux_carries_traffic_between_ethernet_functions() {
    let Some(guest) = cards("connectx4", "connectx6") else { return };
    let run = guest.option("--cable", "1=ethernet").run(&with_two_cards(include_str!("mlx5_ethernet.sh"))).ok();
    assert_eq!(run.section("complaints"), "");
    assert_eq!(lines(&run, "layers"), ["Ethernet"; 2]);
    assert_eq!(run.section("eth"), "intact\n");
}
