//! The stock kernel's IPoIB, on a modelled card, as a client of our SA.

use support::Guest;

/// Runs our manager on another host, and lists the members of the groups when the guest asks.
const HOST: &str = r#"
export SIM_HOST=host-9 OSM_CACHE_DIR=$PWD OSM_TMP_DIR=$PWD
echo 'Default=0x7fff, ipoib: ALL=full; Blue=0x12, ipoib, mtu=3: ALL=full; Fast=0x13, ipoib, rate=21: ALL=full;' >partitions
# Linux misses what a manager does to a port while mlx4_ib is loading, and the model's links train at once.
await test -e loaded
qpzero sm -P "$PWD/partitions" -f "$PWD/sm.log" -s 1 &
await test -e asked
qpzero saquery -t 30000 --smkey 1 -m >members
touch answered
wait
"#;

const GUEST: &str = r#"
modprobe mlx4_core
modprobe mlx4_ib
modprobe ib_ipoib
touch /shared/loaded
await port_is 1 ACTIVE
net=/sys/class/net
echo 0x8012 >$net/ib0/create_child
echo 0x8013 >$net/ib0/create_child
for link in ib0 ib0.8012 ib0.8013; do ip link set $link up; done
await grep -q 1 $net/ib0/carrier
await grep -q 1 $net/ib0.8012/carrier
await grep -q 'ff12:401b:8013::ffff:ffff' /shared/sm.log
touch /shared/asked
await test -e /shared/answered
section links
for link in ib0 ib0.8012 ib0.8013; do echo "$link carrier $(cat $net/$link/carrier)"; done
section mtu
cat $net/ib0/mtu $net/ib0.8012/mtu
section members
cat /shared/members
section log
cat /shared/sm.log
"#;

#[test]
fn ipoib_joins_its_broadcast_groups_and_gets_carrier() {
    let Some(guest) = Guest::new() else { return };
    let run = guest.host(HOST).run(GUEST).ok();
    let lines = |name| Vec::from_iter(run.section(name).lines().map(str::to_owned));
    assert_eq!(lines("links"), ["ib0 carrier 1", "ib0.8012 carrier 1", "ib0.8013 carrier 0"]);
    // Each group's MTU, less IPoIB's header.
    assert_eq!(lines("mtu"), ["2044", "1020"]);
    for mgid in ["ff12:401b:ffff::ffff:ffff", "ff12:401b:8012::ffff:ffff"] {
        let is_member = |record: &str| record.contains(mgid) && record.contains("ScopeState..............0x21");
        assert!(run.section("members").split("dump:").any(is_member), "{}", run.section("members"));
    }
    assert!(run.section("log").contains("the group's rate is 400 Gb/s, but the port's link runs at only 56 Gb/s"));
}
