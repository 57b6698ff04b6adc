#!/bin/sh
# What the control path costs under the kernel's driver, and then under ours on the same card.

load_core "${family:?}"
for module in "${family}_ib" ib_umad ib_uverbs; do modprobe "$module"; done
await port_is 1 INIT
name=$(device 1)
opensm --once -f /tmp/opensm.log -g "$(ibstat -p "$name" 1)" >/dev/null
cp "${verbs:?}" ./verbs
echo "the kernel's:"
./verbs "$name" "$name" costs

printf '[[card]]\nmatch = "%s"\ndriver = "vfio"\n' "$name" >ours.toml
qpzero up --config ours.toml >up.log 2>&1 &
await grep 'SUBNET UP' up.log
echo ours:
qpzero exec -- ./verbs "$name" "$name" costs
