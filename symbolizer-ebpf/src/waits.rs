//! Samples the time that threads spend off the CPU.
//!
//! A thread's stack stays as it is while it waits. So the stack is taken when the thread runs again, and the
//! wait's length is known. A long wait is always taken, and weighs what it lasted. A thread's short waits are
//! laid end to end and cut into periods, and in each period one random moment is sampled, with the period as
//! its weight. That is unbiased, and a thread's total is off by less than one period.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::helpers::generated;
use aya_ebpf::macros::{kprobe, map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};

use crate::abi::{BlockedThread, LONG_WAIT, Register, Wait, kind, lane, role, scope, wait};
use crate::kernel::{Registers, current_task, field, load, now, setting};
use crate::rings::count;
use crate::sampler::{self, describe_thread, is_in_exec, scratch};
use crate::scratch::KERNEL_BYTES;
use crate::target::{pid_of, profiled_pid, role_of, stamp_task};
use crate::verifier::{at_most, fresh};

/// Bits of a task's state.
const UNINTERRUPTIBLE: u32 = 0x2;
const DEAD: u32 = 0x80;
const NO_LOAD: u32 = 0x400;
const NEW: u32 = 0x800;

/// A period is this many steps, whatever its length.
const STEPS: u64 = 1 << 24;
/// A CPU's period is adjusted this often.
const WINDOW: u64 = 100_000_000;
const MAX_DOUBLINGS: u64 = 12;

/// By task. The loader sets its size.
#[map]
static WAITS: HashMap<u64, Wait> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[map]
static PACE: PerCpuArray<Pace> = PerCpuArray::with_max_entries(1, 0);

/// Bounds how many waits one CPU samples, however many threads wait there.
#[repr(C)]
struct Pace {
    window_start: u64,
    samples: u64,
    doublings: u64,
}

impl Pace {
    #[inline(always)]
    fn period(&mut self, now: u64) -> u64 {
        if let windows @ 1.. = (now - self.window_start) / WINDOW {
            let was_quiet = self.samples < u64::from(setting!(waits_per_window)) / 3;
            self.doublings = self
                .doublings
                .saturating_sub(windows - u64::from(!was_quiet));
            (self.window_start, self.samples) = (now, 0);
        }
        u64::from(setting!(wait_period)) << (self.doublings % 32)
    }

    #[inline(always)]
    fn count(&mut self) {
        let budget = u64::from(setting!(waits_per_window));
        self.samples += 1;
        if self.samples >= budget && self.doublings < MAX_DOUBLINGS {
            (self.doublings, self.samples) = (self.doublings + 1, budget / 4 * 3);
        }
    }
}

#[inline(always)]
fn random_step() -> u32 {
    // SAFETY: the helper has no preconditions.
    (unsafe { generated::bpf_get_prandom_u32() }) % STEPS as u32
}

#[inline(always)]
fn kind_of(state: u32) -> u32 {
    match state {
        0 => wait::PREEMPTED,
        _ if state & (UNINTERRUPTIBLE | NO_LOAD) == UNINTERRUPTIBLE => wait::UNINTERRUPTIBLE,
        _ => wait::SLEEPING,
    }
}

#[inline(always)]
fn entry(task: u64) -> Option<&'static mut Wait> {
    // SAFETY: the kernel frees entries only after programs end. Another CPU may only read it, or mark it.
    WAITS.get_ptr_mut(task).map(|it| unsafe { &mut *it })
}

/// Starts to follow a thread that is off the CPU.
#[inline(always)]
fn follow(task: u64, kind: u32) {
    let address_space: u64 = field!(task, task_mm);
    let wait = Wait {
        began: now(),
        kind,
        is_reported: 0,
        step: 0,
        sampled_step: random_step(),
    };
    // The kernel's own threads wait for nothing that a user can change.
    if address_space != 0
        && WAITS.insert(task, wait, BPF_NOEXIST.into()).is_err()
        && entry(task).is_none()
    {
        count(1, |it| &mut it.lost_waits);
    }
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn on_switch(context: RawTracePointContext) -> u32 {
    let (is_preempted, task) = (context.arg::<u64>(0) as u8 != 0, context.arg::<u64>(1));
    let state = match setting!(has_switch_state) {
        0 => field!(task, task_state),
        _ => context.arg::<u64>(3) as u32,
    };
    let kind = kind_of(if is_preempted { 0 } else { state });
    let has_left = || setting!(scope) == scope::CGROUP && profiled_pid() == 0;
    match entry(task) {
        Some(_) if state & DEAD != 0 || has_left() => drop(WAITS.remove(task)),
        Some(wait) => (wait.kind, wait.is_reported, wait.began) = (kind, 0, now()),
        None if state & DEAD == 0 && profiled_pid() != 0 => follow(task, kind),
        None => {}
    }
    0
}

/// From Linux 6.16.
#[raw_tracepoint(tracepoint = "sched_exit_tp")]
fn tp_resume(context: RawTracePointContext) -> u32 {
    resume(&context);
    0
}

/// On `finish_task_switch`.
#[kprobe]
fn kp_resume(context: ProbeContext) -> u32 {
    resume(&context);
    0
}

/// How many of the sampled moments lie in a short wait of so many `steps`.
#[inline(always)]
fn moments(wait: &mut Wait, steps: u32) -> u64 {
    let (start, end) = (wait.step, wait.step + steps);
    let first = (start..end).contains(&wait.sampled_step);
    wait.step = end % STEPS as u32;
    if end < STEPS as u32 {
        return first.into();
    }
    wait.sampled_step = random_step();
    u64::from(first) + u64::from(wait.sampled_step < wait.step)
}

#[inline(always)]
fn resume(context: &impl EbpfContext) {
    let Some(wait) = entry(current_task()).filter(|it| it.began != 0) else {
        return;
    };
    // SAFETY: the entry belongs to this CPU, and only this program uses it.
    let Some(pace) = PACE.get_ptr_mut(0).map(|it| unsafe { &mut *it }) else {
        return;
    };
    let (began, now) = (core::mem::take(&mut wait.began), now());
    let (length, period) = (now.saturating_sub(began), pace.period(now).max(1));
    let mut weight = 0;
    if length < period && wait.is_reported == 0 {
        // A wait under 18 minutes cannot overflow this, and no period is so long.
        weight = period * moments(wait, (length * STEPS / period) as u32);
        if weight == 0 {
            return;
        }
    }
    pace.count();
    if let Some(scratch) = scratch(lane::WAIT) {
        let sample = &mut scratch.sample;
        (sample.wait, sample.began, sample.weight) = (wait.kind, began, weight);
        sampler::take::<{ lane::WAIT }>(context, scratch);
    }
}

#[map]
static BLOCKED: PerCpuArray<Listed> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Listed {
    blocked: BlockedThread,
    kernel_frames: [u8; KERNEL_BYTES],
}

/// The agent sets it for the last listing.
#[map]
static LISTS_ALL: Array<u32> = Array::with_max_entries(1, 0);

/// Lists the threads that are in a long wait, and starts to follow those that have not switched yet.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn list_blocked(context: *mut c_void) -> u32 {
    let (meta, task): (u64, u64) = (load(context as u64), load(context as u64 + 8));
    // SAFETY: the entry belongs to this CPU, and the agent runs one listing at a time.
    let listed = BLOCKED.get_ptr_mut(0).map(|it| unsafe { &mut *it });
    let Some(listed) = listed.filter(|_| task != 0) else {
        return 0;
    };
    // Through memory, it becomes a plain number, to which any offset may be added.
    listed.blocked.thread.key = task;
    let key = fresh(&listed.blocked.thread.key);
    let (state, is_on_cpu): (u32, u8) = (field!(key, task_state), field!(key, task_on_cpu));
    if state & (DEAD | NEW) != 0 || setting!(offsets.task_on_cpu) != 0 && is_on_cpu != 0 {
        return 0;
    }
    let pid = pid_of(key);
    let sample = &mut listed.blocked.sample;
    (sample.began, sample.kernel_frames) = (0, 0);
    match entry(key) {
        None if pid != 0 && (setting!(scope) == scope::ALL || role_of(pid) == role::PROFILED) => {
            follow(key, kind_of(state));
        }
        Some(wait) => {
            let least = if LISTS_ALL.get(0) == Some(&0) {
                LONG_WAIT
            } else {
                0
            };
            (sample.began, sample.wait) = (fresh(&wait.began), wait.kind);
            if sample.began == 0 || now().saturating_sub(sample.began) < least {
                return 0;
            }
            wait.is_reported = 1;
        }
        None => return 0,
    }
    let address_space: u64 = field!(key, task_mm);
    if address_space == 0 {
        return 0;
    }
    stamp_task(&mut sample.header, kind::SAMPLE, key, pid);
    sample.comm = field!(key, task_comm);
    describe_thread(&mut listed.blocked.thread, key);
    let registers = Registers::of(task);
    registers.copy_to(&mut sample.registers);
    if is_in_exec(registers) {
        sample.registers[Register::Ip as usize] = 0;
    }
    let frames = listed.kernel_frames.as_mut_ptr().cast();
    // SAFETY: the buffer has the stated size, and the task is the iterator's.
    let bytes = unsafe { generated::bpf_get_task_stack(task as _, frames, KERNEL_BYTES as u32, 0) };
    let bytes = at_most(bytes.max(0) as u64, KERNEL_BYTES) as u32;
    sample.kernel_frames = bytes / 8;
    let size = size_of::<BlockedThread>() as u32 + bytes;
    // SAFETY: the frames follow with no gap. The iterator's file is the first field of its state.
    unsafe {
        generated::bpf_seq_write(
            load::<u64>(meta) as _,
            core::ptr::from_mut(listed).cast(),
            size,
        )
    };
    0
}
