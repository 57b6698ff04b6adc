#!/bin/sh
# Every kind of queue and key between an mlx4 card and an mlx5 card, and IPoIB in both modes. $verbs is the program of
# tests/verbs_cases.

load_core mlx5
for module in mlx4_ib mlx5_ib ib_umad ib_uverbs ib_ipoib; do modprobe $module; done
opensm -f /tmp/opensm.log -g "$(ibstat -p mlx4_0 1)" >/dev/null &
await_both

section 'cases on mlx4'
"${verbs:?}" mlx4_0 mlx5_0
section 'cases on mlx5'
"$verbs" mlx5_0 mlx4_0

pair ibv_srq_pingpong -c -n 200 -q 4 -s 5000
pair ibv_uc_pingpong -c -n 200 -s 5000
pair ibv_xsrq_pingpong -n 200 -s 5000
pair ib_send_bw -F -n 200 -s 5000
pair ib_send_lat -F -n 200 -s 5000 --use-srq
pair ib_write_bw -F -n 200 -s 5000 -c UC
pair ib_read_bw -F -n 200 -s 5000 -c XRC

# How many packets the first card's interface was handed for the file.
transfer_and_count() {
    before=$(cat "/sys/class/net/${near:?}/statistics/tx_packets")
    transfer
    echo $(($(cat "/sys/class/net/$near/statistics/tx_packets") - before))
}

connect ib 10.0.1
section 'datagram mode'
transfer_and_count
ip link set "$near" down
there ip link set "${other:?}" down
ip link set "$near" type ipoib mode connected
there ip link set "$other" type ipoib mode connected
ip link set "$near" mtu 65520 up
there ip link set "$other" mtu 65520 up
await ping -c 1 -W 1 -s 30000 10.0.1.2
section 'connected mode'
transfer_and_count
section retransmissions
awk '/^Tcp: [0-9]/ { print $13 }' /proc/net/snmp

rmmod ib_ipoib
section complaints
kernel_complaints | grep -v 'will cause multicast packet drops' || true
