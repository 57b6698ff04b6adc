#!/bin/sh
# Load the kernel's drivers, manage the fabric through them, unload, and do it again on the interrupt pin.

load() {
    modprobe mlx4_core "$@"
    modprobe mlx4_ib
    modprobe ib_umad
}

manage() {
    opensm -d2 -f /tmp/opensm.log >/dev/null &
    await port_is 1 ACTIVE
    await port_is 2 ACTIVE
    await grep 'SUBNET UP' /tmp/opensm.log
}

unload() {
    kill $!
    wait
    rm /tmp/opensm.log
    rmmod ib_umad mlx4_ib mlx4_core
}

load debug_level=1
section before
ibstat
section limits
dmesg | grep -E 'reserved|for FW'

manage
section managed
ibstat
section portinfo
smpquery -D portinfo 0 1
section topology
ibnetdiscover
section links
iblinkinfo | grep -o 'Active/'
section records
saquery NodeRecord
section 'own counters'
perfquery
section 'switch counters'
perfquery "$(smpquery -D portinfo 0,1 0 | sed -n 's/^Lid:\.*//p')" 1
unload

load msi_x=0
manage
section reloaded
ibstat
section interrupts
grep mlx4 /proc/interrupts
unload

section complaints
kernel_complaints
