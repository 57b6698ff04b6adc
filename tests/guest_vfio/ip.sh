#!/bin/sh
# IPoIB and librdmacm between our driver on the first card and stock Linux on the second. $family is the first's.

second=0000:02:00.0
echo vfio-pci >"${device:?}/driver_override"
for module in tun mlx4_ib ib_umad ib_uverbs ib_ipoib rdma_ucm; do modprobe $module; done
await test -e /sys/bus/pci/devices/$second/net/ib0
theirs=$(ls /sys/bus/pci/devices/$second/infiniband)
config "${card:?}"
printf 'ipoib = true\nipoib_pkeys = [0x8001]\n' >>ours.toml
serve
name=$(qpzero ibstat -l | grep "^${family:?}" | grep -v "$theirs")
near=${name}p1

# In a namespace of its own, so that packets have to cross the cables.
unshare -n sleep 3600 &
far=$!
await apart
ip link set ib0 netns $far
for place in "$near 1" "ib0 2"; do
    # shellcheck disable=SC2086 # It is two words.
    set -- $place
    printf 'link set lo up\nlink set %s up\naddress add 10.0.1.%s/24 dev %s\naddress add fd00::%s/64 dev %s nodad\n' \
        "$1" "$2" "$1" "$2" "$1" >"batch$2"
done
ip -batch batch1
there ip -batch batch2
answers() { ping -c 1 -W 2 "$@"; }
both_ways() {
    section "$1"
    await answers 10.0.1.2
    await there ping -c 1 -W 2 10.0.1.1
    await there ping -c 1 -W 2 fd00::1
    await answers -s 5000 fd00::2
    echo reached
}

both_ways 'under our manager'
section 'TCP'
network=10.0.1
transfer
/opt/guest/busybox/nc -l -p 17001 -e sh -c 'cat >back' &
await listening 17001
there /opt/guest/busybox/nc "$network.1" 17001 -e cat sent
wait $!
cmp sent back && echo intact
section groups
echo 0 >/proc/sys/net/ipv4/icmp_echo_ignore_broadcasts
ip address add 239.5.5.5/32 dev "$near" autojoin
for group in 10.0.1.255 239.5.5.5; do await there ping -c 1 -W 2 -I ib0 $group; done
echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_broadcasts
there sh -c 'echo 0 >/proc/sys/net/ipv4/icmp_echo_ignore_broadcasts'
for group in 10.0.1.255 224.0.0.1; do await answers -I "$near" $group; done
there ip address add 198.51.100.1/32 dev lo
ip route add 198.51.100.0/24 via 10.0.1.2
answers 198.51.100.1 >/dev/null && echo reached

# A client is repeated until its server listens.
ours() { qpzero exec -- "$@"; }
connect_both_ways() {
    section "$1"
    # shellcheck disable=SC2086 # They are several words.
    for way in 'ours there 10.0.1.1' 'there ours 10.0.1.2'; do
        set -- "$1" "$2" $way
        $3 $1 >&2 &
        await $4 $2 $5
        wait $!
        echo passed
    done
}
connect_both_ways 'rping -s -V' 'rping -c -C 5 -V -a'
connect_both_ways 'ucmatose -c 3' 'ucmatose -c 3 -s'
connect_both_ways udaddy 'udaddy -s'
connect_both_ways rdma_server 'rdma_client -s'
connect_both_ways 'rstream -S 9000 -C 5 -T v -T b' 'rstream -S 9000 -C 5 -T v -T b -s'
section 'over IPv6'
there rping -s -a :: >&2 &
await ours rping -c -C 1 -a fd00::2
wait $! && echo passed
section 'with a device'
for way in "ours $name 10.0.1.1 there $theirs 10.0.1.2" "there $theirs 10.0.1.2 ours $name 10.0.1.1"; do
    # shellcheck disable=SC2086 # They are several words.
    set -- $way
    $1 ib_write_bw -R -F -n 20 -d "$2" >&2 &
    await "$4" ib_write_bw -R -F -n 20 -d "$5" "$3"
    wait $!
    $1 fi_pingpong -p verbs -e msg -c -S 1024 -I 3 -d "$2" >&2 &
    await "$4" fi_pingpong -p verbs -e msg -c -S 1024 -I 3 -d "$5" "$3"
    wait $!
    $1 stdbuf -oL mckey -m 239.1.2.3 -b "$3" >mckey.log &
    await grep 'receiving data' mckey.log
    $4 mckey -m 239.1.2.3 -b "$6" -s >&2
    wait $! && echo passed
    rm mckey.log
done

section 'connected mode'
there sh -c 'ip link set ib0 down && ip link set ib0 type ipoib mode connected && ip link set ib0 mtu 65520 up'
there ip address add fd00::2/64 dev ib0 nodad
await there ping -c 1 -W 2 -s 30000 10.0.1.1
await answers -s 30000 10.0.1.2
there ip link set ib0 mtu 2044
echo reached

# OpenSM takes over from the other card, gives our port another LID, and adds a partition with a larger MTU.
printf '[sm]\nenabled = false\n' >>ours.toml
kill -HUP "${service:?}"
await grep 'is reloaded' up.log
echo "$(qpzero ibstat -p "$name" | head -n 1) 0x00c8 0x00c8" >guid2lid
printf 'Default=0x7fff,ipoib:ALL=full;\nred=0x0001,ipoib,mtu=5:ALL=full;\n' >partitions.conf
OSM_CACHE_DIR=$PWD opensm -f /tmp/opensm.log -P partitions.conf -g "$(ibstat -p "$theirs" 1)" >/dev/null &
await sh -c "qpzero ibstat $name 1 | grep 'Base lid: 200'"
both_ways 'under OpenSM'
section partition
there sh -c 'ip link add link ib0 name red type ipoib pkey 0x8001 && ip address add 10.0.2.2/24 dev red && ip link set red up'
ip address add 10.0.2.1/24 dev "$near.8001"
ip link set "$near.8001" up
await answers -s 4000 10.0.2.2
cat "/sys/class/net/$near/mtu" "/sys/class/net/$near.8001/mtu"

carrier_changed() { [ "$(cat "/sys/class/net/$near/carrier_changes")" -ge $((changes + 2)) ]; }
changes=$(cat "/sys/class/net/$near/carrier_changes")
qpzero ibportstate -C "$name" -D 0 1 reset >&2
await carrier_changed
both_ways 'after a bounce'

# A new type for the other port has the card reset and loaded again.
if [ "$family" = mlx4 ]; then
    changes=$(cat "/sys/class/net/$near/carrier_changes")
    sed -i 's/^ipoib = true/&\nports = ["ib", "eth"]/' ours.toml
    kill -HUP "$service"
    await carrier_changed
    both_ways 'after a reset'
fi
kill "$service"
wait "$service"
section afterwards
test -e "/sys/class/net/$near" || echo gone
