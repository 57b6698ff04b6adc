#!/bin/sh
# ib_write_bw at 64 KiB on Soft-RoCE, and then on our simulator, which runs in the guest too.

bandwidth() {
    for _ in 1 2 3 4 5; do
        port=$((${port:-18000} + 1))
        SIM_HOST=host-2 "$@" ib_write_bw -F -n 500 -p $port >/dev/null &
        await listening $port
        SIM_HOST=host-9 "$@" ib_write_bw -F -n 500 -p $port 127.0.0.1 | awk '$1 == 65536 { printf " %s", $4 }'
        wait $!
    done
    echo ' MiB/s'
}

for module in dummy crc32_generic ib_uverbs rdma_rxe; do modprobe $module; done
ip link add wire mtu 9000 type dummy
ip address add 192.0.2.1/24 dev wire
ip link set wire up
rdma link add rxe0 type rxe netdev wire
printf Soft-RoCE:
bandwidth sh -c 'exec "$@" -x 1' sh

export QPZERO_SOCKET=/tmp/fabric
qpzero sim --no-console --card "${family:?}" demo >/dev/null 2>&1 &
await test -S /tmp/fabric
qpzero sm --once -f stderr >/dev/null 2>&1
printf simulator:
bandwidth qpzero exec --
