#!/bin/sh
# Change the port types under the kernel's drivers, then store others with Mellanox's own tool.

device=/sys/bus/pci/devices/${card:?}

# Bring every interface up, and say what there is.
report() {
    interfaces=0
    for interface in "$device"/net/*; do
        [ -e "$interface" ] || continue
        interfaces=$((interfaces + 1))
        ip link set "${interface##*/}" up
        # Only port 2 has an Ethernet cable.
        [ "$(cat "$interface/dev_port")" = 0 ] || await grep 1 "$interface/carrier"
    done
    layers=$(cat /sys/class/infiniband/*/ports/*/link_layer | xargs)
    echo "$(cat "$device/mlx4_port1"), $(cat "$device/mlx4_port2"): $layers: $interfaces interfaces"
}

change() {
    echo "$1" >"$device/mlx4_port1"
    echo "$2" >"$device/mlx4_port2"
    report
}

for module in mlx4_core mlx4_ib mlx4_en; do modprobe $module; done
section types
report
change ib ib
change ib eth
change eth eth
change ib ib

section stored
mstconfig -y -d "$card" set LINK_TYPE_P1=ETH LINK_TYPE_P2=IB >&2
mstconfig -d "$card" query | grep LINK_TYPE
rmmod mlx4_en mlx4_ib mlx4_core
modprobe mlx4_core
section 'after reset'
cat "$device/mlx4_port1" "$device/mlx4_port2"

section complaints
kernel_complaints
