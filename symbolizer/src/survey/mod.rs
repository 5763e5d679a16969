//! Finds the JIT processes that are running.
