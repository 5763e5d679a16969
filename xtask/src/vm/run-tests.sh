#!/bin/sh
# Sets the guest up and runs the tests. Any other exit panics the kernel, which the host sees.
# CI, and JITSYM_TEST_FILTER, _HOOKS and _STATIC, come from the kernel's command line.
set -eu
/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/bin HOME=/root RUST_BACKTRACE=0
export JITSYM_BIN=/usr/local/bin/jitsym JITSYM_TEST_JIT=/usr/local/bin/test-jit JITSYM_TEST_VM=1

mkdir -p /dev /etc /proc /root /sys /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t tmpfs tmp /tmp
ln -s /proc/self/fd /dev/fd
ip link set lo up
overlay=/modules/overlay-$(uname -r).ko
[ ! -e "$overlay" ] || insmod "$overlay"
printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/false >/etc/passwd
printf '%s\n' root:x:0: nogroup:x:65534: >/etc/group

cpus=/sys/devices/system/cpu
echo "Linux $(uname -r), CPUs $(cat $cpus/online) of $(cat $cpus/possible), $JITSYM_TEST_HOOKS hooks"
cd /tmp
status=0
IFS=,
# shellcheck disable=SC2086 # The filters are split at their commas.
vm-tests --test-threads=1 --color=never -- $JITSYM_TEST_FILTER </dev/null || status=$?
printf '\njitsym-vm-exit %s\n' "$status"

# Setting the terminal's modes waits until its output has drained.
stty sane
poweroff -f
