#!/bin/sh
# Pings through the course's driver. Run it in the lab; with --mine it uses your driver.
#
#   eth0 ---cable--- 02:00.0  lesson5.py  03:00.0 ---cable--- eth3
set -e
if [ "$(uname -n)" != lab ] || ! grep -q " 9p " /proc/mounts; then
    echo "This takes over network ports, so run it in the lab:" >&2
    echo "    pydrv lab run --nic 82599 -- sh $0" >&2
    exit 1
fi

pydrv bind 02:00.0 03:00.0

# Each end gets a network stack of its own, or the kernel would take a short cut.
for end in 0 3; do
    ip netns add "host$end"
    ip link set "eth$end" netns "host$end"
    ip -n "host$end" address add "10.0.0.1$end/24" dev "eth$end"
    ip -n "host$end" link set "eth$end" up
done

python "$(dirname "$0")/lesson5.py" "$@" 02:00.0 03:00.0 &
forwarder=$!
trap 'kill $forwarder 2>/dev/null; wait' EXIT

# Python takes a while to start on an emulated CPU.
for _ in $(seq 120); do
    kill -0 $forwarder 2>/dev/null || exit 1
    ip netns exec host0 ping -c 1 -W 1 10.0.0.13 >/dev/null && break
done
ip netns exec host0 ping -q -c 20 -i 0.2 -w 120 10.0.0.13
