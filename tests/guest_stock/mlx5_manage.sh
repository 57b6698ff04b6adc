#!/bin/sh
# Manage the fabric through each of two mlx5 cards in turn, with traffic between them and a reload in between.

load() {
    for module in mlx5_core mlx5_ib ib_umad ib_uverbs; do modprobe $module; done
}

manage() {
    opensm -d2 -f "/tmp/opensm$1.log" -g "$(ibstat -p "$(device "$1")")" >/dev/null &
    manager=$!
    await_both
    await grep 'SUBNET UP' "/tmp/opensm$1.log"
    section "managed $1"
    ibstat "$(device "$1")"
    section "records $1"
    saquery -C "$(device "$1")" NodeRecord
    section "counters $1"
    perfquery -C "$(device "$1")" -x
    section "sysfs $1"
    cat "/sys/class/infiniband/$(device "$1")/ports/1/counters/port_rcv_packets"
}

unload() {
    kill "$manager"
    wait "$manager"
    rmmod "$@" ib_umad mlx5_ib mlx5_core
}

load
section before
ibstat
manage 1
section topology
ibnetdiscover
section links
iblinkinfo | grep -o 'Active/'
verbs
unload

load
manage 2
modprobe ib_ipoib
connect ib 10.0.1
unload ib_ipoib

section complaints
kernel_complaints
