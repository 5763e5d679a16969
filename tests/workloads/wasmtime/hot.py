"""usage: python hot.py jitdump|perfmap CPU_SECONDS"""

import os
import sys
import time

import wasmtime
from wasmtime import _ffi as ffi

# The C API's numbers. The Python package does not offer the perf map.
PROFILERS = {"jitdump": 1, "perfmap": 3}


def loop(name, constant):
    return f"""
    (func ${name} (param $n i32) (param $x i32) (result i32)
      (loop $again
        (local.set $x (i32.xor
          (i32.add (i32.mul (local.get $x) (i32.const 1103515245)) (i32.const {constant}))
          (i32.shr_u (local.get $x) (i32.const 7))))
        (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
      (local.get $x))"""


MODULE = f"""
(module $hot {loop("hot_a", 12345)} {loop("hot_b", 54321)}
  (func $driver (export "driver") (param $x i32) (result i32)
    (call $hot_b (i32.const 1000000) (call $hot_a (i32.const 3000000) (local.get $x)))))"""

config = wasmtime.Config()
ffi.wasmtime_config_profiler_set(config.ptr(), PROFILERS[sys.argv[1]])
store = wasmtime.Store(wasmtime.Engine(config))
instance = wasmtime.Instance(store, wasmtime.Module(store.engine, MODULE), [])
driver = instance.exports(store)["driver"]
print("START", os.getpid(), flush=True)
end, x = time.process_time() + float(sys.argv[2]), 1
while time.process_time() < end:
    x = driver(store, x)
