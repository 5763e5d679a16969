#!/bin/sh
# usage: start.sh JITSYM PYTHON
# Runs three services under `jitsym top`. It must be the first process of new pid and mount
# namespaces, so that they are all that jitsym sees, and all end with it.
set -eu
[ $$ -eq 1 ]
mount -t tmpfs picture /srv
cp "$(dirname "$0")"/* /srv
cp "$1" /srv/jitsym
mount -t tmpfs picture /tmp
cd /srv

node api.js >/dev/null &
java Ledger.java >/dev/null &
unshare --pid --fork --mount-proc sh -c 'mount -t tmpfs picture /tmp && exec "$@"' sh \
    "$2" ranker.py >/dev/null &
until [ -e warm ]; do sleep 1; done
./jitsym top
