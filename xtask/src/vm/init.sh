#!/bin/sh
# The guest's first process. Mount namespaces cannot pivot away from the initramfs, so leave it.
set -eu
/bin/busybox mkdir /new
/bin/busybox mount -t tmpfs -o mode=755,size=75% root /new
/bin/busybox cp -a /guest/. /new
exec /bin/busybox switch_root /new /bin/sh /run-tests
