#!/bin/sh
# On the host: manage the fabric while the guest's drivers are loaded. Linux logs an error for an SMP that arrives
# while it is opening or closing a port.

await test -e loaded
SIM_HOST=host-9 OSM_CACHE_DIR=. OSM_TMP_DIR=. qpzero exec -- opensm -f osm.log &
await test -e finished
kill -9 $!
wait
touch stopped
