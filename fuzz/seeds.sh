#!/bin/bash
# Has gcc and perf write seeds into the corpus at $1. The tests' tools are in $2.
set -euo pipefail

corpus=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cat >seed.cc <<'END'
extern int imported(int);
int total;
static inline int inner(int n) { return imported(n) * 3; }
template <class T> [[gnu::noinline]] T twice(T n) { return inner(n) + inner(n + 1); }
int outer(int n) { return total += twice(n); }
END

build() {
    c++ -O2 -shared -fPIC -nostdlib -Wl,-z,norelro,--build-id seed.cc "$@"
}

# Small files: their segments share a page.
packed=-Wl,-z,noseparate-code
build "$packed" -g -o "$corpus/elf/debug"
build "$packed" -g -gz -o "$corpus/elf/compressed"
build "$packed" -m32 -o "$corpus/elf/i386"
build "$packed" -s -o stripped
objcopy --only-keep-debug --strip-debug "$corpus/elf/debug" mini
xz mini
objcopy --add-section .gnu_debugdata=mini.xz stripped "$corpus/elf/mini-debug-info"
# With no offset and no count of sections, as sstrip leaves a file.
cp stripped "$corpus/elf/no-sections"
for field in 40 60; do
    dd if=/dev/zero of="$corpus/elf/no-sections" bs=1 seek=$field count=4 conv=notrunc status=none
done

for version in 4 5; do
    build -gdwarf-$version -o whole
    for section in info abbrev line str line_str ranges rnglists aranges addr str_offsets; do
        : >part
        objcopy --dump-section .debug_$section=part whole unused 2>/dev/null || true
        cat part
        printf -- --next--
    done >"$corpus/dwarf/whole-$version"
    printf 'supplement\0id' | cat "$corpus/dwarf/whole-$version" - >"$corpus/dwarf/split-$version"
done

objcopy -O binary -j .eh_frame_hdr -j .eh_frame whole "$corpus/eh-frame/indexed"
build -Wl,--no-eh-frame-hdr -o unindexed
objcopy -O binary -j .eh_frame unindexed "$corpus/eh-frame/unindexed"

# Only .NET's own build has the compiler that makes these.
for image in "$2"/dotnet-sdk-*/lib/dotnet/shared/*/*/System.{Resources.Writer,Net.WebProxy}.dll; do
    if [[ -f $image ]]; then
        cp "$image" "$corpus/ready-to-run/$(basename "${image%/*}")-${image##*/}"
    else
        echo "ready-to-run has no seeds until 'cargo xtask test' has fetched .NET" >&2
    fi
done

record() {
    perf record -q --no-buildid-cache -e cpu-clock:u -c 200000 "$@" true
}
record -g -k mono -o plain
record -z -o compressed
record --call-graph dwarf,64 -o - >piped
cp plain compressed piped "$corpus/perf-data"
