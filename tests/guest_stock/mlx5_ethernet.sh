#!/bin/sh
# Traffic between two mlx5 functions of the Ethernet type.

load_core mlx5
modprobe mlx5_ib
section layers
cat /sys/class/infiniband/*/ports/1/link_layer
connect eth 10.0.2
transfer
rmmod mlx5_ib mlx5_core
section complaints
kernel_complaints
