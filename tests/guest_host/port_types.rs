//! `qpzero port` on stock `mlx4_core`.

use support::Guest;

/// `state` prints the driver's two types, and the ports that `mlx4_en` has given an interface.
const START: &str = r#"
modprobe mlx4_core && modprobe mlx4_ib && modprobe mlx4_en
device=/sys/bus/pci/devices/$card
state() {
    interfaces=$(cat $device/net/*/dev_port 2>/dev/null | sort | tr 01 12 | xargs)
    echo "$(cat $device/mlx4_port1)/$(cat $device/mlx4_port2) [$interfaces]"
}
"#;

#[test]
fn every_change_is_made_and_ethernet_ports_get_interfaces() {
    let Some(guest) = Guest::new() else { return };
    let script = r#"
        qpzero port set ib ib
        section changes
        for types in ib/eth eth/eth ib/ib eth/eth ib/eth ib/ib; do
            qpzero port set $card $types >&2
            state
        done
        section apply
        printf '[[card]]\nmatch = "%s"\nports = ["ib", "eth"]\n' "$(cat $device/infiniband/*/node_guid)" >/etc/qpzero.toml
        qpzero port apply
        cat $device/infiniband/*/ports/*/link_layer
        section again
        qpzero port apply 2>&1
        section show
        qpzero port show
        section complaints
        # mlx4_en logs these two as warnings for every interface (en_netdev.c `mlx4_en_init_netdev`).
        kernel_complaints | grep -Ev 'Using [0-9]+ [RT]X rings|Initializing port' || true
    "#;
    let run = guest.run(&format!("{START}{script}")).ok();
    let changes = ["ib/eth [2]", "eth/eth [1 2]", "ib/ib []", "eth/eth [1 2]", "ib/eth [2]", "ib/ib []"];
    assert_eq!(run.section("changes").lines().collect::<Vec<_>>(), changes);
    assert_eq!(run.section("apply"), "0000:01:00.0 (mlx4_0): ib/ib -> ib/eth\nInfiniBand\nEthernet\n");
    assert_eq!(run.section("again"), "");
    assert!(run.section("show").contains("  2     eth         eth         ib eth auto  auto\n"), "{}", run.ran.stdout);
    assert_eq!(run.section("complaints"), "");
}

#[test]
fn a_card_that_cannot_mix_types_refuses_clearly_and_still_changes_both() {
    let Some(guest) = Guest::new() else { return };
    let script = r#"
        section refusal
        qpzero port set ib eth --save 2>&1 || echo "status $?"
        section after
        state
        test ! -e /etc/qpzero.toml
        # Were the refused type still remembered, this write would change both ports.
        echo eth >$device/mlx4_port1 || true
        state
        section both
        qpzero port set eth eth >&2 && state
        qpzero port set ib ib >&2 && state
    "#;
    let run = guest.profile("connectx3-unmixed").run(&format!("{START}{script}")).ok();
    let refusal = run.section("refusal");
    assert!(refusal.contains("refused ib/eth") && refusal.contains("so the ports stay ib/ib"), "{refusal}");
    assert!(refusal.ends_with("This card cannot mix port types; it can do ib/ib or eth/eth\nstatus 2\n"), "{refusal}");
    assert_eq!(run.section("after"), "ib/ib []\nib/ib []\n");
    assert_eq!(run.section("both"), "eth/eth [1 2]\nib/ib []\n");
}

#[test]
fn the_driver_attaches_in_the_persisted_types_and_mstconfig_agrees() {
    let Some(guest) = Guest::new().filter(|_| support::have(&["mstconfig"])) else { return };
    let script = r#"
        flash() {
            mstconfig -d $device/config query LINK_TYPE_P1 LINK_TYPE_P2 | awk '/LINK_TYPE/ { print $2 }' | xargs
        }
        reload() {
            rmmod mlx4_en mlx4_ib mlx4_core
            modprobe mlx4_core && modprobe mlx4_ib && modprobe mlx4_en
        }
        section declined
        echo n | qpzero port set ib eth --persist 2>&1 || echo "status $?"
        section flash
        flash
        echo y | qpzero port set ib eth --persist >&2
        flash
        reload && state
        section again
        qpzero port set ib eth --persist 2>&1
        section theirs
        mstconfig -d $device/config -y set LINK_TYPE_P1=2 >&2
        qpzero port set ib eth --persist --dry-run
    "#;
    let run = guest.run(&format!("{START}{script}")).ok();
    let declined = run.section("declined");
    for words in
        ["port 1 auto -> ib, port 2 auto -> eth", "not run on a physical card", "port_type_array=1,2", "status 2"]
    {
        assert!(declined.contains(words), "{declined}");
    }
    assert_eq!(run.section("flash"), "VPI(3) VPI(3)\nIB(1) ETH(2)\nib/eth [2]\n");
    assert_eq!(run.section("again"), "0000:01:00.0 (mlx4_0): the flash already says ib/eth\n");
    assert!(run.section("theirs").contains("would write the flash: port 1 eth -> ib\n"), "{}", run.ran.stdout);
}
