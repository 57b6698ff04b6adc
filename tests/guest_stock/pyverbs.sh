#!/bin/sh
# The vendor-neutral part of rdma-core's own test suite, on a card of the family $family.

load_core "${family:?}"
for module in "${family}_ib" ib_umad ib_uverbs ib_ipoib rdma_ucm; do modprobe "$module"; done
opensm -f /tmp/opensm.log >/dev/null &
await port_is 1 ACTIVE
# The connection manager's tests look for an address on the card.
ip address add 10.0.1.1/24 dev ib0
ip link set ib0 up
ip link set lo up
await grep 1 /sys/class/net/ib0/carrier

# Debian ships the suite as documentation, and so compresses its larger files.
cp -r /usr/share/doc/rdma-core/tests .
rm tests/test_mlx5_* tests/test_efa* tests/test_cuda_*
gunzip tests/*.gz

section results
PYTHONPATH=. python3 tests/run_tests.py --dev "${family}_0" --port 1 -v 2>&1 || true
section complaints
kernel_complaints
