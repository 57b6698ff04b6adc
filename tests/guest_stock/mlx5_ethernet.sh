#!/bin/sh
# Traffic between two mlx5 functions of the Ethernet type.

for module in mlx5_core mlx5_ib; do modprobe $module; done
section layers
cat /sys/class/infiniband/*/ports/1/link_layer
connect eth 10.0.2
transfer
rmmod mlx5_ib mlx5_core
section complaints
kernel_complaints
