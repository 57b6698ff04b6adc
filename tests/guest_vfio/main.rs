//! Our driver on a stock kernel's VFIO, in a guest with an IOMMU and the modelled card.

mod differences;
mod ip;
mod mlx5;
mod traces;
mod two_hosts;
mod verbs;
mod verbs_differences;

use serde_json::Value;
use support::{Guest, GuestRun, VerbsCases};

const HELPERS: &str = r#"
device=/sys/bus/pci/devices/$card
driver() { if [ -e $device/driver ]; then basename "$(readlink $device/driver)"; else echo none; fi; }
bus_master() { echo $(($(od -An -tu1 -j4 -N1 $device/config) >> 2 & 1)); }
config() { printf '[[card]]\nmatch = "%s"\ndriver = "vfio"\n' "$1" >ours.toml; }
status_of() { "$@" 2>&1 && echo "status 0" || echo "status $?"; }
kernel_driver_works() { await port_is 1 INIT; opensm --once >/dev/null; await port_is 1 ACTIVE; driver; }
serve() { qpzero up --config ours.toml "$@" >up.log 2>&1 & service=$!; await test -S /run/qpzero/socket; }
"#;

fn run(guest: Guest, script: &str) -> GuestRun {
    guest.run(&format!("{HELPERS}{script}\nsection complaints\nkernel_complaints\n")).ok()
}

/// Defines `firmware_commands`, which runs that case on a device. Its arguments go before the program.
fn with_firmware_commands(cases: &VerbsCases, device: &str, script: &str) -> String {
    format!(
        "firmware_commands() {{ \"$@\" '/host{}' {device} {device} firmware_commands >&2; }}\n{script}",
        cases.path()
    )
}

#[track_caller]
fn assert_fabric_is_up(report: &str) {
    let report: Value = serde_json::from_str(report).unwrap();
    let (card, subnet) = (&report["cards"][0], &report["subnets"][0]);
    assert_eq!((&card["driver"], &card["ports"][0]["state"]), (&"mlx4".into(), &"Active".into()), "{report}");
    assert_eq!((&subnet["switches"], &subnet["active_links"]), (&6.into(), &subnet["links"]), "{report}");
}

#[track_caller]
fn assert_has(run: &GuestRun, section: &str, expected: &[&str]) {
    let text = run.section(section);
    for expected in expected {
        assert!(text.contains(expected), "no {expected:?} in section {section}:\n{text}");
    }
}

/// An IOMMU fault would be among the kernel's complaints.
fn take_from_the_kernel_and_hand_back(profile: &str) -> Option<GuestRun> {
    let guest = Guest::new()?;
    let script = r"
        modprobe mlx4_ib; modprobe ib_umad
        await port_is 1 INIT
        config mlx4_0
        section ours
        qpzero up --config ours.toml --once --json
        section afterwards
        kernel_driver_works
        cat $device/driver_override
    ";
    let run = run(guest.profile(profile), script);
    assert_fabric_is_up(run.section("ours"));
    assert_eq!(run.section("afterwards"), "mlx4_core\n(null)\n");
    assert_eq!(run.section("complaints"), "");
    Some(run)
}

#[test]
fn a_connectx3_is_taken_driven_like_linux_and_handed_back() {
    if let Some(run) = take_from_the_kernel_and_hand_back("connectx3") {
        traces::assert_only_listed_differences(&run.trace, differences::DIFFERENCES);
    }
}

#[test]
fn a_connectx2_is_taken_and_handed_back() {
    take_from_the_kernel_and_hand_back("connectx2");
}

/// Both drivers have the card in turn, so this also compares their verbs, on the profile that has memory windows.
#[test]
fn a_card_in_use_is_refused_and_a_killed_service_leaves_it_stopped_and_recoverable() {
    let Some(guest) = Guest::new() else { return };
    let Some(cases) = VerbsCases::build() else { return };
    let script = r#"
        modprobe mlx4_ib; modprobe ib_umad
        await port_is 1 INIT
        config mlx4_0
        sleep 600 </dev/infiniband/umad0 & user=$!
        await test -c /proc/$user/fd/0
        section busy
        status_of qpzero up --config ours.toml --once
        section memlock
        (ulimit -l 64; status_of setpriv --bounding-set -ipc_lock qpzero up --config ours.toml --once --force)
        driver

        serve --force
        await sh -c 'qpzero ibstat | grep Active'
        kill $user
        section running
        echo "$(driver) $(bus_master)"
        section second
        status_of qpzero selftest $card
        kill -9 $service; wait $service || true
        section killed
        echo "$(driver) $(bus_master)"

        rm /run/qpzero/socket
        serve
        await sh -c 'qpzero ibstat | grep Active'
        firmware_commands qpzero exec --
        kill -9 $service; wait $service || true
        section released
        qpzero port release
        kernel_driver_works
        firmware_commands
    "#;
    let run = run(guest.profile("connectx3-pro"), &with_firmware_commands(&cases, "mlx4_0", script));
    assert_has(&run, "busy", &["is in use: sleep (process ", "has umad0 open", "--force", "status 2"]);
    assert_has(&run, "memlock", &["locked memory is 64 KiB", "ulimit -l", "status 2\nmlx4_core\n"]);
    assert_eq!(run.section("running"), "vfio-pci 1\n");
    assert_has(&run, "second", &["another qpzero process has", "status 2"]);
    assert_eq!(run.section("killed"), "vfio-pci 0\n");
    assert_has(&run, "released", &["given back to mlx4_core\nmlx4_core\n"]);
    assert_eq!(run.section("complaints"), "");
    traces::assert_verbs_differ_only_as_listed(&run.trace, verbs_differences::MLX4);
}

#[test]
fn packet_sizes_outlast_the_reset_and_a_restart_and_a_locked_down_kernel_is_found_beforehand() {
    let Some(guest) = Guest::new() else { return };
    let script = r#"
        # Device Control of the model: payloads of 256 bytes, reads of 4,096.
        printf '\040\120' | dd of=$device/config bs=2 seek=52 count=1 conv=notrunc 2>/dev/null
        section dry
        status_of qpzero selftest --dry-run
        test -e /sys/module/vfio || test -e /run/qpzero-cards || echo untouched
        config $card
        serve --no-sm
        section running
        od -An -tx2 -j104 -N2 $device/config

        section restart
        kill -USR2 $service; wait $service
        driver
        # VFIO works although its module neither shows nor loads, as where iommufd stands in for it.
        mkdir broken; ln -s /bin/false broken/modprobe
        mount -t tmpfs none /sys/module
        PATH=$PWD/broken:$PATH serve --no-sm
        umount /sys/module
        : >ours.toml
        kill -USR2 $service; wait $service
        driver

        modprobe mlx4_core
        mount -t securityfs none /sys/kernel/security
        echo integrity >/sys/kernel/security/lockdown
        config $card
        section locked
        status_of qpzero up --config ours.toml --once
        driver
        section all
        echo 'ipoib = true' >>ours.toml
        (ulimit -l 64; status_of setpriv --bounding-set -ipc_lock qpzero selftest --dry-run --config ours.toml $card)
        section user
        cp "$(command -v qpzero)" .
        status_of setpriv --reuid 65534 ./qpzero selftest --dry-run
    "#;
    let run = run(guest, script);
    assert_eq!(run.section("dry"), "0000:01:00.0 can be taken.\nstatus 0\nuntouched\n");
    assert_eq!(run.section("running").trim(), "5020");
    // The second successor's config no longer wants the card.
    assert_eq!(run.section("restart"), "vfio-pci\nnone\n");
    assert_has(&run, "locked", &["resetting 0000:01:00.0", "turn off kernel lockdown", "status 2\nmlx4_core\n"]);
    assert_has(
        &run,
        "all",
        &["cannot be taken", "remedy:  turn off kernel lockdown", "ulimit -l", "modprobe tun", "status 1"],
    );
    assert_has(&run, "user", &["remedy:  run as root, who", "status 1"]);
}

/// On the profile with 32-byte entries, and a card that has never had a driver.
#[test]
fn stock_opensm_elsewhere_activates_our_port_and_reads_its_counters() {
    let Some(guest) = Guest::new() else { return };
    let fabric = r#"
        Hca 1 "guest"
        [1] "switch"[1]

        Hca 1 "manager"
        [1] "switch"[2]

        Switch 8 "switch"
        [1] "guest"[1]
        [2] "manager"[1]
    "#;
    let host = r#"
        export SIM_HOST=manager OSM_CACHE_DIR=$PWD OSM_TMP_DIR=$PWD
        await test -e serving
        qpzero exec -- opensm --once --log_file opensm.log --timeout 5000 >/dev/null
        lid=$(qpzero exec -- smpquery -t 5000 -D portinfo 0,1,1 1 | sed -n 's/^Lid:\.*//p')
        { qpzero exec -- smpquery -t 5000 nodedesc "$lid"; qpzero exec -- perfquery -t 5000 "$lid" 1; } >seen.new
        mv seen.new seen
    "#;
    let script = r#"
        section selftest
        qpzero selftest | sed -n '/^Checks/,$p'
        config $card
        serve --no-sm
        await sh -c 'qpzero ibstat | grep Initializing'
        touch /shared/serving
        await cat /shared/seen
        section seen
        cat /shared/seen
        section ours
        qpzero ibstat mlx4_0 1
        kill $service; wait $service
        section afterwards
        driver
    "#;
    let run = run(guest.profile("connectx2").fabric_text(fabric).host(host), script);
    assert_has(&run, "selftest", &["ok      port 1 interrupt", "ok      port 1 QP0 loopback", "No check failed."]);
    assert_has(&run, "ours", &["State: Active"]);
    assert_has(&run, "seen", &["guest mlx4_0", "# Port counters: Lid"]);
    let received = run.section("seen").lines().find_map(|line| line.strip_prefix("PortRcvPkts:"));
    assert!(received.unwrap().trim_start_matches('.').parse::<u64>().unwrap() > 0);
    assert_eq!(run.section("afterwards"), "none\n");
    assert_eq!(run.section("complaints"), "");
}

#[test]
fn stock_mlx4_en_pings_our_tap_interface_on_another_card() {
    let Some(guest) = Guest::new() else { return };
    let script = r#"
        second=/sys/bus/pci/devices/0000:02:00.0
        modprobe tun; modprobe mlx4_en
        await sh -c "ls $second/net/*"
        theirs=$(ls $second/net | head -n 1)
        config $card
        printf 'ports = ["ib", "eth"]\ntap = true\n' >>ours.toml
        serve --no-sm
        ours=$(cd /sys/class/net && echo mlx4_*p2)

        # In a namespace of its own, so that the kernel cannot take a short cut.
        unshare --net sleep 600 & far=$!
        await sh -c "[ \$(readlink /proc/$far/ns/net) != $(readlink /proc/self/ns/net) ]"
        there() { nsenter --net=/proc/$far/ns/net "$@"; }
        ip link set "$theirs" netns $far
        there ip address add 192.0.2.2/24 dev "$theirs"; there ip link set "$theirs" up
        ip address add 192.0.2.1/24 dev "$ours"; ip link set "$ours" up
        ping=/opt/guest/busybox/ping
        await there $ping -c 1 -W 5 192.0.2.1
        section inward
        there $ping -q -A -c 600 -w 200 -s 1472 192.0.2.1
        section outward
        $ping -q -A -c 5 -w 200 192.0.2.2
        kill $service; wait $service
        section afterwards
        test -e "/sys/class/net/$ours" || driver
    "#;
    let run = run(
        guest.option("--cable", "2=ethernet").option("--cable", "1=ethernet").option("--second-card", "host-2"),
        script,
    );
    assert_has(&run, "inward", &["600 packets received"]);
    assert_has(&run, "outward", &["5 packets received"]);
    assert_eq!(run.section("afterwards"), "mlx4_core\n");
    assert_eq!(run.section("complaints"), "");
}
