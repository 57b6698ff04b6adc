//! Our IPoIB and connection manager, against those of stock Linux on another card.

use support::{Guest, have};

use crate::run;

fn talks_with_linux(family: &str, profile: &str) {
    let Some(guest) = Guest::new().filter(|_| have(&["rping", "fi_pingpong"])) else { return };
    let guest = guest.profile(profile).option("--second-card", "host-9").option("--second-profile", "connectx3");
    let script = format!("family={family}\n{}{}", include_str!("../guest_stock/two_cards.sh"), include_str!("ip.sh"));
    let run = run(guest.option("--kernel-option", "iommu=pt").option("--timeout", "1800"), &script);
    for section in ["under our manager", "groups", "connected mode", "under OpenSM", "after a bounce"] {
        assert_eq!(run.section(section), "reached\n", "{section}");
    }
    assert!(family != "mlx4" || run.section("after a reset") == "reached\n");
    assert_eq!(run.ran.stdout.matches("passed\n").count(), 13, "{}", run.ran.stdout);
    assert_eq!([run.section("TCP"), run.section("partition")], ["intact\nintact\n", "2044\n4092\n"]);
    assert_eq!(run.section("afterwards"), "gone\n");
    // Linux warns of these whenever it is in connected mode.
    let is_expected = |line: &str| line.contains("multicast packet drops") || line.contains("too long to send");
    assert!(run.section("complaints").lines().all(is_expected), "{}", run.section("complaints"));
}

#[test]
fn an_mlx4_card_talks_with_linux() {
    talks_with_linux("mlx4", "connectx3");
}

#[test]
fn an_mlx5_card_talks_with_linux() {
    talks_with_linux("mlx5", "connectx4");
}
