#!/bin/sh
# Stock programs on a card of the family $family, which the service has through VFIO. $verbs is the program of
# tests/verbs_cases, and $kills is how many programs to kill.

name=${family:?}_0
cases() { qpzero exec -- "${verbs:?}" "$name" "$name" "$@"; }
is_active() { qpzero ibstat | grep Active; }
start() {
    rm -f /run/qpzero/socket
    serve
    await is_active
}
listening() { netstat -ltn | grep ":$1 "; }
pair() {
    section "$1"
    port=$((${port:-18000} + 1))
    qpzero exec -- "$@" -p $port >&2 &
    await listening $port
    qpzero exec -- "$@" -p $port 127.0.0.1
    wait $!
}
pinned() {
    # The counters lag until they are refreshed (Linux, Documentation/admin-guide/sysctl/vm.rst).
    echo 1 >/proc/sys/vm/stat_refresh
    awk '/^nr_foll_pin_acquired/ { n += $2 } /^nr_foll_pin_released/ { n -= $2 } END { print n }' /proc/vmstat
}
# Pinned pages, and the service's threads, descriptors and mappings of the card.
holdings() {
    pinned
    find "/proc/${service:?}/task" "/proc/$service/fd" -maxdepth 1 | wc -l
    grep -c vfio "/proc/$service/maps"
}
holds() { [ "$(holdings)" = "$1" ]; }
as_user() {
    groups=$1
    shift
    HOME=/tmp setpriv --reuid 1234 --regid 1234 --groups "$groups" "$@"
}
until_fatal() {
    rm -f fatal.log
    qpzero exec -- "$verbs" "$name" "$name" until_fatal >fatal.log 2>&1 &
    program=$!
    await grep running fatal.log
    "$@"
    await grep -E 'survived|found' fatal.log
    cat fatal.log
}

printf 'watchers:x:4001:\nusers_of_verbs:x:4002:\n' >>/etc/group
config "${card:?}"
printf '[service]\nsocket_group = "watchers"\nverbs_group = "users_of_verbs"\n' >>ours.toml
start

section cases
cases
section 'without the service'
cases no_system_calls "$service"
pair ibv_rc_pingpong -c -n 20 -e
pair ibv_xsrq_pingpong -n 20 -e
pair ib_write_bw -F -n 50
section perf
qpzero perf send --loopback --check -n 10 -s 4K

section 'in socket_group'
status_of as_user 4001 qpzero exec -- ibv_devinfo
section 'in verbs_group'
as_user 4002 qpzero exec -- "$verbs" "$name" "$name" every_byte
section 'over the limit on locked memory'
# shellcheck disable=SC3045 # The guest's shell has it.
(ulimit -l 32 && status_of as_user 4002 qpzero exec -- "$verbs" "$name" "$name" every_byte)

section kills
sleep 2
before=$(holdings)
cases kills "${kills:?}"
await holds "$before"

section 'the service dies'
until_fatal kill -9 "$service"
wait "$service" || true
start
kill "$program"
wait "$program"
section 'the service ends'
until_fatal kill "$service"
wait "$service"
driver
kill "$program"
wait "$program"
# The count is the whole guest's, and each line of our output pins a page on its way through 9p. A leak stays.
none_pinned() { left=$(pinned) && [ "$left" = 0 ]; }
await none_pinned || true
section pinned
echo "$left"
