//! The part of the sampler that reads a thread's memory: its stack, and its runtime's frames.
//!
//! The eBPF crate compiles these same files, so all but this one and `machine` use only `core`. The kernel
//! runs them for the thread that is on the CPU. A thread that stays blocked never is, so the agent runs them
//! for that, with a `machine` of its own.

mod capturer;
mod cpython;
mod go;
mod hotspot;
mod machine;
mod scan;
mod scratch;
mod stack;
mod v8;
mod verifier;

use self::capturer::Walker;
use self::scratch::Scratch;
use super::abi::{self, CaptureRequest, capture_end};
use crate::runtimes::{cpython_abi, hotspot_abi, v8_abi};
use crate::stamp;
use crate::units::Pid;

/// As many as the kernel allows a program in a row.
const MAX_RUNS: u64 = 33;

/// Boxed zeros.
///
/// # Safety
/// `T` must hold only integers.
unsafe fn zeroed<T>() -> Box<T> {
    // SAFETY: the caller vouches that zeros are a `T`.
    unsafe { Box::new_zeroed().assume_init() }
}

/// Completes the sample of a blocked thread, and returns it last, after its pieces.
///
/// `start` is what the kernel has given: the thread's facts, the sample, and its kernel frames. `request`
/// comes with the name of its program. `tid` is `None` if the thread's memory may not be read.
pub(super) fn complete(
    start: &[u8],
    request: Option<(&str, CaptureRequest)>,
    tid: Option<Pid>,
    stack_bytes: u32,
) -> Vec<Vec<u8>> {
    // SAFETY: it holds only integers.
    let mut scratch = unsafe { zeroed::<Scratch>() };
    let length = start
        .len()
        .min(size_of::<abi::BlockedThread>() + scratch::KERNEL_BYTES);
    // SAFETY: the scratch starts with those three, has room for them, and may hold any bytes.
    unsafe { std::ptr::copy_nonoverlapping(start.as_ptr(), (&raw mut *scratch).cast(), length) };
    let has_user_state = scratch.sample.registers[abi::Register::Ip as usize] != 0;
    let mut output = machine::run(tid, stack_bytes, || {
        if has_user_state {
            scratch.read_user_state();
        }
        match request.filter(|_| has_user_state) {
            Some(("capture_cpython", it)) => capture::<cpython::Walk>(&mut scratch, it),
            Some(("capture_hotspot", it)) => capture::<hotspot::Search>(&mut scratch, it),
            Some(("capture_v8", it)) => capture::<v8::Search>(&mut scratch, it),
            _ => {}
        }
    });
    output.push(scratch.bytes().into());
    output
}

fn capture<W: Walker>(scratch: &mut Scratch, request: CaptureRequest) {
    // SAFETY: a walker holds only integers.
    let mut walker = unsafe { zeroed::<W>() };
    scratch.capturer.start(&request, &mut scratch.sample);
    loop {
        walker.begin_run(scratch);
        (0..W::STEPS).all(|_| walker.step(&mut scratch.capturer));
        scratch.sample.capture_end = scratch.capturer.end_run(walker.has_more());
        if scratch.sample.capture_end != capture_end::TOO_DEEP || scratch.capturer.runs == MAX_RUNS
        {
            return;
        }
    }
}
