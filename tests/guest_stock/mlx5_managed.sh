#!/bin/sh
# Two cards are made active by a subnet manager on another host, query it and talk to each other.

load_core mlx5
for module in mlx5_ib ib_umad ib_uverbs; do modprobe $module; done
# The second card may be of the other family.
[ -e /sys/bus/pci/devices/0000:02:00.0/driver ] || modprobe mlx4_ib
touch /shared/loaded
await_both
await saquery -C "$(device 1)" -c
section records
for number in 1 2; do saquery -C "$(device $number)" NodeRecord; done
pair ibv_rc_pingpong -c -n 600 -s 9000
touch /shared/finished
await test -e /shared/stopped
rmmod ib_umad mlx5_ib mlx5_core
section complaints
kernel_complaints
