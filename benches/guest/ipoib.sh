#!/bin/sh
# TCP between two cards. The second has ib_ipoib throughout; the first has that, and then our driver.

rates() {
    await ping -c 1 -W 2 10.0.1.2
    for way in 'sending env 10.0.1.2' 'receiving there 10.0.1.1'; do
        # shellcheck disable=SC2086 # It is three words.
        set -- $way
        printf '  %s:' "$1"
        for _ in 1 2 3; do $2 qperf -t 4 -m 64K -uu "$3" tcp_bw | awk '$1 == "bw" { printf " %.1f", $3 / 1e6 }'; done
        echo ' MB/s'
    done
}

load_core "${family:?}"
for module in tun "${family}_ib" ib_umad ib_ipoib; do modprobe "$module"; done
await port_is 1 INIT
name=$(device 1)
opensm -f /tmp/opensm.log -g "$(ibstat -p "$(device 2)" 1)" >/dev/null &
await_both
connect ib 10.0.1 >/dev/null
qperf >/dev/null &
there qperf >/dev/null &
echo ib_ipoib:
rates

ip link set "${near:?}" down
printf '[[card]]\nmatch = "%s"\ndriver = "vfio"\nipoib = true\n' "$name" >ours.toml
qpzero up --config ours.toml --no-sm --force >up.log 2>&1 &
await ip address add 10.0.1.1/24 dev "${name}p1"
ip link set "${name}p1" up
echo ours:
rates
