#!/bin/sh
# Traffic between two cards, both under the kernel's drivers: verbs and IPoIB on port 1, Ethernet on port 2.

for module in mlx4_core mlx4_ib mlx4_en ib_umad ib_uverbs ib_ipoib; do modprobe $module; done
opensm -f /tmp/opensm.log >/dev/null &
for device in mlx4_0 mlx4_1; do await grep ACTIVE /sys/class/infiniband/$device/ports/1/state; done

listening() {
    netstat -ltn | grep ":$1 "
}

# Run a program as a server on the first card and as its client on the second.
pair() {
    section "$1"
    port=$((${port:-18000} + 1))
    "$@" -d mlx4_0 -p $port >&2 &
    await listening $port
    "$@" -d mlx4_1 -p $port 127.0.0.1
    wait $!
}

pair ibv_rc_pingpong -c -n 600 -s 9000
pair ibv_ud_pingpong -c -n 600 -e
pair ib_write_bw -F -n 300 -s 65536
pair ib_read_lat -F -n 300
pair ib_atomic_bw -F -n 300

# The second card's interfaces go into a network namespace, so that packets have to cross the cables.
unshare -n sleep 600 &
far=$!
apart() {
    [ "$(readlink /proc/$far/ns/net)" != "$(readlink /proc/self/ns/net)" ]
}
await apart
there() {
    nsenter -t $far -n "$@"
}

interface() {
    for interface in /sys/bus/pci/devices/"$1"/net/"$2"*; do echo "${interface##*/}"; done
}

head -c 1000000 /dev/urandom >sent
for link in ib:10.0.1 eth:10.0.2; do
    section "${link%:*}"
    network=${link#*:}
    near=$(interface 0000:01:00.0 "${link%:*}")
    other=$(interface 0000:02:00.0 "${link%:*}")
    ip link set "$other" netns $far
    ip address add "$network.1/24" dev "$near"
    there ip address add "$network.2/24" dev "$other"
    ip link set "$near" up
    there ip link set "$other" up
    await ping -c 1 -W 1 "$network.2"
    # IPoIB's segmentation offload is not modelled.
    [ "${link%:*}" = eth ] || continue
    /opt/guest/busybox/nc -l -p 17000 -e cat sent &
    await listening 17000
    there /opt/guest/busybox/nc "$network.1" 17000 -e sh -c 'cat >received'
    cmp sent received && echo intact
done

section complaints
kernel_complaints
