#!/bin/sh
# Traffic between two cards, both under the kernel's drivers: verbs and IPoIB on port 1, Ethernet on port 2.

for module in mlx4_core mlx4_ib mlx4_en ib_umad ib_uverbs ib_ipoib; do modprobe $module; done
opensm -f /tmp/opensm.log >/dev/null &
await_both
verbs
connect ib 10.0.1
connect eth 10.0.2
transfer

section complaints
kernel_complaints
