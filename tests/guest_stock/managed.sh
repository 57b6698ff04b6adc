#!/bin/sh
# Be made active by a subnet manager on another host, and query it.

for module in mlx4_core mlx4_ib ib_umad; do modprobe $module; done
touch /shared/loaded
await port_is 1 ACTIVE
await saquery -c
section ibstat
ibstat
section portinfo
smpquery -D portinfo 0 1
section records
saquery NodeRecord
touch /shared/finished
await test -e /shared/stopped
rmmod ib_umad mlx4_ib mlx4_core
section complaints
kernel_complaints
