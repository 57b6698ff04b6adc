//! An mlx5 function under stock `mlx5_core` and under our driver, with stock mstflint as the judge of its flash.

use support::Guest;

const SCRIPT: &str = r#"
device=/sys/bus/pci/devices/$card
driver() { basename "$(readlink $device/driver)"; }
status_of() { "$@" 2>&1 && echo "status 0" || echo "status $?"; }
# The factory's, the running and the next-boot value.
theirs() {
    mstconfig -d $device/config -e query LINK_TYPE_P1 | grep -Eo '(IB|ETH)\([12]\)' | xargs
}
ours() { qpzero port show | awk '$1 == 1 { print $2, $NF }'; }
configure() { printf '[[card]]\nmatch = "%s"\ndriver = "%s"\nports = ["eth"]\n' mlx5_0 "$1" >/etc/qpzero.toml; }

section passed
status_of qpzero port set 02:00.0 eth --persist --yes
mstconfig -d /sys/bus/pci/devices/0000:02:00.0/config query LINK_TYPE_P1 LINK_TYPE_P2 | grep -c 'IB(1)'
echo 1 >/sys/bus/pci/devices/0000:02:00.0/remove

load_core mlx5 && modprobe mlx5_ib && modprobe ib_umad
await port_is 1 INIT
configure kernel
section mismatch
status_of qpzero port apply
section kernel
theirs
qpzero port set eth --persist --yes >&2
theirs
ours
mstconfig -d $device/config -y set LINK_TYPE_P1=IB >&2
ours

section full
configure vfio
mkdir -p /run/qpzero-cards /full
for folder in /run/qpzero-cards /full; do
    mount -t tmpfs -o size=16k full $folder
done
cp /etc/qpzero.toml /full/
echo '0x1 0x0063 0x0063' >/full/guid2lid
cat /dev/zero >/full/.filler 2>/dev/null || cat /dev/zero >/run/qpzero-cards/.filler 2>/dev/null || true
status_of qpzero up --once
status_of qpzero port set ib --save --config /full/qpzero.toml
cmp /etc/qpzero.toml /full/qpzero.toml
section kept
driver
ls /run/qpzero-cards /full
umount /run/qpzero-cards

section vfio
OSM_CACHE_DIR=/full qpzero up >up.log 2>&1 &
service=$!
await grep -q 'SUBNET UP' up.log
driver
ours
qpzero port set eth --persist --yes >&2
theirs
mstconfig -d $device/config -y set LINK_TYPE_P1=IB >&2
ours
qpzero ibswitches | wc -l
kill $service
wait $service
driver
cat /full/guid2lid
section log
cat up.log
section complaints
kernel_complaints
"#;

#[test]
fn mstconfig_agrees_under_either_driver_and_a_full_disk_loses_nothing() {
    let Some(guest) = Guest::new().filter(|_| support::have(&["mstconfig"])) else { return };
    // The second is one function of a dual-port card, as a virtual machine is given it.
    let guest = guest.option("--second-card", "host-9").option("--second-profile", "connectx6");
    let run = guest.profile("connectx4").run(SCRIPT).ok();
    let has = |section, words| assert!(run.section(section).contains(words), "{words}:\n{}", run.ran.stdout);
    has("passed", "which port it has is unknown");
    has("passed", "status 2\n2\n");
    has("mismatch", "run `qpzero port set 0000:01:00.0 eth --persist`, then reboot\nstatus 1\n");
    assert_eq!(run.section("kernel"), "IB(1) IB(1) IB(1)\nIB(1) IB(1) ETH(2)\nib eth\nib ib\n");
    assert_eq!(run.section("vfio"), "vfio-pci\nib ib\nIB(1) IB(1) ETH(2)\nib ib\n6\nmlx5_core\n0x1 0x0063 0x0063\n");
    has("log", "is ib, not eth");
    has("log", "cannot write /full/guid2lid: No space left");

    assert_eq!(run.section("full").matches("No space left").count(), 2, "{}", run.ran.stdout);
    assert_eq!(run.section("full").matches("status 2").count(), 2, "{}", run.ran.stdout);
    assert_eq!(run.section("kept"), "mlx5_core\n/full:\nguid2lid\nqpzero.toml\n\n/run/qpzero-cards:\n");
    assert_eq!(run.section("complaints"), "");
}
