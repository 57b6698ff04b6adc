#!/bin/sh
# Ways to send traffic between the guest's two cards.

# The RDMA device of the first or the second card.
device() {
    ls "/sys/bus/pci/devices/0000:0$1:00.0/infiniband"
}

await_both() {
    for number in 1 2; do await grep ACTIVE "/sys/class/infiniband/$(device $number)/ports/1/state"; done
}

listening() {
    netstat -ltn | grep ":$1 "
}

# Run a program as a server on the first card and as its client on the second.
pair() {
    section "$1"
    port=$((${port:-18000} + 1))
    "$@" -d "$(device 1)" -p $port >&2 &
    await listening $port
    "$@" -d "$(device 2)" -p $port 127.0.0.1
    wait $!
}

verbs() {
    pair ibv_rc_pingpong -c -n 600 -s 9000
    pair ibv_ud_pingpong -c -n 600 -e
    pair ib_write_bw -F -n 300 -s 65536
    pair ib_read_lat -F -n 300
    pair ib_atomic_bw -F -n 300
}

apart() {
    [ "$(readlink "/proc/$far/ns/net")" != "$(readlink /proc/self/ns/net)" ]
}

there() {
    nsenter -t "$far" -n "$@"
}

# The first interface of a kind on a card.
interface() {
    set -- /sys/bus/pci/devices/"$1"/net/"$2"*
    echo "${1##*/}"
}

# Ping between the interfaces of a kind, ib or eth. The second card's goes into a network namespace, so that packets
# have to cross the cables.
connect() {
    section "$1"
    network=$2
    unshare -n sleep 600 &
    far=$!
    await apart
    near=$(interface 0000:01:00.0 "$1")
    other=$(interface 0000:02:00.0 "$1")
    ip link set "$other" netns $far
    ip address add "$network.1/24" dev "$near"
    there ip address add "$network.2/24" dev "$other"
    ip link set "$near" up
    there ip link set "$other" up
    await ping -c 1 -W 1 "$network.2"
}

# Send a file over the last connection.
transfer() {
    head -c 1000000 /dev/urandom >sent
    /opt/guest/busybox/nc -l -p 17000 -e cat sent &
    await listening 17000
    there /opt/guest/busybox/nc "$network.1" 17000 -e sh -c 'cat >received'
    cmp sent received && echo intact
}
