//! Runs the programs that capture a runtime's frames.
//!
//! The sampler calls one for the processes that the agent has asked about. Such a program takes one batch of
//! frames, sends it, and calls itself for the next. A program can call only those of its own type, so each
//! runtime has one for each kind of hook that takes samples.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::{kprobe, map, perf_event, raw_tracepoint};
use aya_ebpf::maps::{HashMap, PerCpuArray, ProgramArray};
use aya_ebpf::programs::{PerfEventContext, ProbeContext, RawTracePointContext};

use crate::abi::{CaptureRequest, capture_end, lane};
use crate::capturer::Walker;
use crate::sampler::{scratch, send};
use crate::scratch::Scratch;
use crate::{cpython, hotspot, v8};

/// What the agent wants of each pid.
#[map]
pub(crate) static REQUESTS: HashMap<u32, CaptureRequest> =
    HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);

#[map]
static CAPTURERS: ProgramArray = ProgramArray::with_max_entries(8, 0);
#[map]
static WAIT_CAPTURERS: ProgramArray = ProgramArray::with_max_entries(8, 0);

/// It returns only if the kernel refuses.
#[inline(always)]
fn call<const LANE: u32>(context: &impl EbpfContext, scratch: &Scratch) {
    let programs = match LANE {
        lane::CPU => &CAPTURERS,
        _ => &WAIT_CAPTURERS,
    };
    // SAFETY: the agent fills each array with programs of the type that calls through it.
    unsafe { programs.tail_call(context, scratch.capturer.request.program) };
}

/// Hands the sample to its runtime's program, which sends it. If there is none, this returns.
#[inline(always)]
pub(crate) fn start<const LANE: u32>(context: &impl EbpfContext, scratch: &mut Scratch) {
    // SAFETY: the value is copied at once, and the kernel frees entries only after programs end.
    if let Some(request) = unsafe { REQUESTS.get(scratch.sample.header.task.pid) } {
        scratch.capturer.start(request, &mut scratch.sample);
        call::<LANE>(context, scratch);
    }
}

#[inline(always)]
fn state<W: 'static>(
    walkers: &PerCpuArray<W>,
    lane: u32,
) -> Option<(&'static mut Scratch, &'static mut W)> {
    // SAFETY: the entry belongs to this CPU and this lane, in which programs never nest.
    scratch(lane).zip(walkers.get_ptr_mut(lane).map(|it| unsafe { &mut *it }))
}

#[inline(always)]
fn run<const LANE: u32, W: Walker + 'static>(
    context: &impl EbpfContext,
    walkers: &PerCpuArray<W>,
    step: impl Fn(u32) -> u32,
) -> u32 {
    if let Some((scratch, walker)) = state(walkers, LANE) {
        walker.begin_run(scratch);
    }
    for _ in 0..W::STEPS {
        if step(LANE) == 0 {
            break;
        }
    }
    if let Some((scratch, walker)) = state(walkers, LANE) {
        scratch.sample.capture_end = scratch.capturer.end_run(walker.has_more());
        if scratch.sample.capture_end == capture_end::TOO_DEEP {
            call::<LANE>(context, scratch);
        }
        send::<LANE>(scratch);
    }
    0
}

/// The agent finds the programs by these names.
macro_rules! programs {
    ($walker:ty, $map:ident, $step:ident, $on_cpu:ident, $by_tracepoint:ident, $by_kprobe:ident) => {
        #[map]
        static $map: PerCpuArray<$walker> = PerCpuArray::with_max_entries(lane::COUNT, 0);

        /// The verifier checks an exported function once, and any other again for each call.
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $step(lane: u32) -> u32 {
            let state = state(&$map, lane);
            state
                .is_some_and(|(scratch, walker)| walker.step(&mut scratch.capturer))
                .into()
        }

        #[perf_event]
        fn $on_cpu(context: PerfEventContext) -> u32 {
            run::<{ lane::CPU }, _>(&context, &$map, |lane| $step(lane))
        }

        #[raw_tracepoint]
        fn $by_tracepoint(context: RawTracePointContext) -> u32 {
            run::<{ lane::WAIT }, _>(&context, &$map, |lane| $step(lane))
        }

        #[kprobe]
        fn $by_kprobe(context: ProbeContext) -> u32 {
            run::<{ lane::WAIT }, _>(&context, &$map, |lane| $step(lane))
        }
    };
}

programs!(
    cpython::Walk,
    PYTHON_WALK,
    cpython_step,
    capture_cpython,
    tp_capture_cpython,
    kp_capture_cpython
);
programs!(
    hotspot::Search,
    HOTSPOT_SEARCH,
    hotspot_step,
    capture_hotspot,
    tp_capture_hotspot,
    kp_capture_hotspot
);
programs!(
    v8::Search,
    V8_SEARCH,
    v8_step,
    capture_v8,
    tp_capture_v8,
    kp_capture_v8
);
