#!/bin/sh
# Makes two hosts of the guest. Each is a shell that sees one card, and has its own network, /run and config.

ln -s /run/qpzero.toml /etc/qpzero.toml

# Starts the host with this name, which does not see the card at this address.
start_host() {
    mkdir "$1"
    mkfifo "$1/steps" "$1/ended"
    # shellcheck disable=SC2016 # The inner shell expands them.
    (cd "$1" && exec unshare --net --mount sh -ec '
        mount -t tmpfs none "$(realpath "/sys/bus/pci/devices/$0")"
        mount -t tmpfs none /run
        touch /run/qpzero.toml
        while read -r step <&3; do . "$step" 3<&- 4>&-; echo >&4; done
    ' "$2" 3<steps 4>ended) &
}

start_host A 0000:02:00.0
host_a=$!
exec 3>A/steps 4<A/ended
start_host B 0000:01:00.0 3>&- 4<&-
host_b=$!
exec 5>B/steps 6<B/ended

# The kernel makes its interfaces in the first namespace. That of each card's port 1 goes to its host.
hand_out_interfaces() {
    for place in "1 $host_a" "2 $host_b"; do
        for folder in /sys/bus/pci/devices/0000:0"${place% *}":00.0/net/*; do
            if [ -e "$folder" ] && read -r index <"$folder/dev_port" && [ "$index" = 0 ]; then
                ip link set "${folder##*/}" netns "${place#* }" name ib0
            fi
        done
    done
}

# A reader takes longer to reach the other host than `perf` does to listen.
await_listener() {
    await grep ":$(printf %04X 18515) 00000000:0000 0A" "/proc/$host_a/net/tcp"
}

# Runs the commands on standard input on a host.
on() {
    cat >step
    IFS=. read -r now _ </proc/uptime
    echo "$1 at $now s: $(head -n 1 step)" >&2
    hand_out_interfaces
    if grep -q -e --connect step; then await_listener; fi
    case $1 in
    A) echo /tmp/step >&3 && read -r _ <&4 ;;
    B) echo /tmp/step >&5 && read -r _ <&6 ;;
    esac
}
