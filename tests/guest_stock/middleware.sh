#!/bin/sh
# UCX and Open MPI over RC, between an mlx4 card and an mlx5 card.

load_core mlx5
for module in mlx4_ib mlx5_ib ib_umad ib_uverbs; do modprobe $module; done
opensm -f /tmp/opensm.log -g "$(ibstat -p mlx4_0 1)" >/dev/null &
await_both

# Takes a test, the only transport that it may use, the server's card and the client's.
ucx() {
    section "$1 $2"
    port=$((${port:-18000} + 1))
    UCX_TLS=$2 UCX_NET_DEVICES=$3:1 ucx_perftest -p $port >&2 &
    await listening $port
    UCX_TLS=$2 UCX_NET_DEVICES=$4:1 ucx_perftest -p $port -t "$1" -s 20000 -n 100 -w 10 127.0.0.1
    wait $!
}

ucx tag_bw rc_v mlx4_0 mlx5_0
ucx ucp_put_bw rc_v mlx5_0 mlx4_0
ucx tag_bw rc_x mlx5_0 mlx5_0
ucx ucp_get rc_x mlx5_0 mlx5_0

# NetPIPE checks every byte. Takes Open MPI's options, and the ranks' settings that choose their cards.
netpipe() {
    # shellcheck disable=SC2086 # The options are several words.
    mpirun --allow-run-as-root --oversubscribe --mca mpi_yield_when_idle 1 $1 \
        -n 1 env "$2" NPopenmpi -i -n 5 -u 200000 : -n 1 env "$3" NPopenmpi -i -n 5 -u 200000 2>&1
}

section 'Open MPI on verbs'
netpipe '--mca pml ob1 --mca btl openib,self --mca btl_openib_allow_ib 1 --mca btl_openib_receive_queues P,256,64:S,65536,64' \
    OMPI_MCA_btl_openib_if_include=mlx4_0:1 OMPI_MCA_btl_openib_if_include=mlx5_0:1
section 'Open MPI on UCX'
netpipe '--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_v,self' \
    UCX_NET_DEVICES=mlx4_0:1 UCX_NET_DEVICES=mlx5_0:1

section complaints
kernel_complaints
