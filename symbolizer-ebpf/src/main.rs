//! The kernel programs of jitsym.
//!
//! Rust has no CO-RE, so every field of a kernel struct is read at an offset that the agent took
//! from the running kernel's BTF.
#![no_std]
#![no_main]

#[path = "../../symbolizer/src/probe/abi.rs"]
#[expect(dead_code, reason = "the agent uses the rest")]
mod abi;
mod capture;
#[path = "../../symbolizer/src/probe/sampling/capturer.rs"]
mod capturer;
#[path = "../../symbolizer/src/probe/sampling/cpython.rs"]
mod cpython;
#[path = "../../symbolizer/src/runtimes/cpython/abi.rs"]
#[expect(dead_code, reason = "the agent uses the rest")]
mod cpython_abi;
mod fentry;
mod files;
mod fsnotify;
#[path = "../../symbolizer/src/probe/sampling/go.rs"]
mod go;
#[path = "../../symbolizer/src/probe/sampling/hotspot.rs"]
mod hotspot;
#[path = "../../symbolizer/src/runtimes/jvm/abi.rs"]
#[expect(dead_code, reason = "the agent uses the rest")]
mod hotspot_abi;
mod kernel;
mod lifetimes;
mod machine;
mod questions;
mod rings;
mod routine;
mod sampler;
#[path = "../../symbolizer/src/probe/sampling/scan.rs"]
mod scan;
#[path = "../../symbolizer/src/probe/sampling/scratch.rs"]
mod scratch;
#[path = "../../symbolizer/src/probe/sampling/stack.rs"]
mod stack;
#[path = "../../symbolizer/src/stamp.rs"]
mod stamp;
mod syscall;
mod target;
mod tracepoint;
#[path = "../../symbolizer/src/probe/sampling/v8.rs"]
mod v8;
#[path = "../../symbolizer/src/runtimes/v8/abi.rs"]
#[expect(dead_code, reason = "the agent uses the rest")]
mod v8_abi;
#[path = "../../symbolizer/src/probe/sampling/verifier.rs"]
mod verifier;
mod waits;

/// The kernel lends its tracing helpers only to GPL-compatible programs.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier refuses an endless loop, so a program that could panic does not load.
    loop {}
}
