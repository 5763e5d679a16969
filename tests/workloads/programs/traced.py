"""Runs a script under cProfile, and writes each of its call edges to trace.txt.

A line is CALLER;CALLEE;KIND, with the names that `-X perf` gives to the functions.
"""

import cProfile
import inspect
import runpy
import sys

RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def name(code):
    return f"py::{code.co_qualname}:{code.co_filename}"


profile = cProfile.Profile(builtins=False)
profile.runcall(runpy.run_path, sys.argv[1], run_name="__main__")
with open("trace.txt", "w", encoding="utf-8") as trace:
    for caller in profile.getstats():
        for callee in caller.calls or []:
            is_resumable = getattr(callee.code, "co_flags", 0) & RESUMABLE
            kind = "resumable" if is_resumable else "plain"
            print(name(caller.code), name(callee.code), kind, sep=";", file=trace)
