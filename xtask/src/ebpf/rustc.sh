#!/bin/sh
# The compiler, with another sysroot. Cargo keeps RUSTFLAGS from build scripts, which need it too.
exec "$SYSROOT/bin/rustc" --sysroot "$SYSROOT" "$@"
