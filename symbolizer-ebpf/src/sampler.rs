//! Takes samples. Each carries its own stacks, so none can get another's.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::{bpf_get_stack, generated};
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::PerfEventContext;

use crate::abi::{Register, Sample, Thread, WATCHED_BUFFERS, kind, lane};
use crate::capture;
use crate::kernel::{Registers, current_task, field, now, read_user};
use crate::rings::{SAMPLES, count, is_agent_dozing, wakeup};
use crate::routine::take_unsampled;
use crate::scratch::{KERNEL_BYTES, Scratch};
use crate::target::{profiled_pid, stamp};

const EXECVE: u64 = 59;
const EXECVEAT: u64 = 322;

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(lane::COUNT, 0);

/// For each pid, the addresses of the write pointers of its JIT files' stdio buffers. Their values
/// in a sample tell exactly which buffered lines came before it.
#[map]
pub(crate) static WATCHED: HashMap<u32, [u64; WATCHED_BUFFERS]> =
    HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);

#[inline(always)]
pub(crate) fn scratch(lane: u32) -> Option<&'static mut Scratch> {
    // SAFETY: the entry belongs to this CPU and this lane, in which programs never nest.
    SCRATCH.get_ptr_mut(lane).map(|it| unsafe { &mut *it })
}

#[inline(always)]
pub(crate) fn send<const LANE: u32>(scratch: &Scratch) {
    // The agent must take hold of a new process's files before it can exit.
    let is_urgent = take_unsampled(scratch.sample.header.task.pid) || is_agent_dozing();
    if is_urgent {
        count(1, |it| &mut it.urgent_samples);
    }
    let flags = wakeup(&SAMPLES, is_urgent);
    if SAMPLES.output::<[u8]>(scratch.bytes(), flags).is_err() {
        count(1, |it| match LANE {
            lane::CPU => &mut it.lost_samples,
            _ => &mut it.lost_waits,
        });
    }
    if LANE == lane::CPU {
        let spent = now() - scratch.sample.header.time;
        count(spent, |it| &mut it.sampler_nanoseconds);
    }
}

#[perf_event]
fn on_sample(context: PerfEventContext) -> u32 {
    if let Some(scratch) = scratch(lane::CPU) {
        take::<{ lane::CPU }>(&context, scratch);
    }
    0
}

/// Samples the current thread, if it is profiled.
#[inline(always)]
pub(crate) fn take<const LANE: u32>(context: &impl EbpfContext, scratch: &mut Scratch) {
    let pid = profiled_pid();
    if pid == 0 {
        return;
    }
    let sample = &mut scratch.sample;
    stamp(&mut sample.header, kind::SAMPLE, pid);
    // SAFETY: each buffer has the stated size.
    let kernel_bytes = unsafe {
        generated::bpf_get_current_comm(sample.comm.as_mut_ptr().cast(), 16);
        bpf_get_stack(
            context.as_ptr(),
            scratch.data.as_mut_ptr().cast(),
            KERNEL_BYTES as u32,
            0,
        )
    };
    sample.kernel_frames = if kernel_bytes > 0 {
        kernel_bytes as u32 / 8
    } else {
        0
    };
    (sample.chain_links, sample.request) = (0, 0);
    sample.registers[Register::Ip as usize] = 0;
    // SAFETY: the helper has no preconditions.
    sample.stream = unsafe { generated::bpf_get_smp_processor_id() } * lane::COUNT + LANE;

    let registers = Registers::of_user();
    let address_space: u64 = field!(current_task(), task_mm);
    if address_space != 0 && !(kernel_bytes > 0 && is_in_exec(registers)) {
        registers.copy_to(&mut sample.registers);
        describe_thread(&mut scratch.thread, current_task());
        read_write_pointers(sample);
        scratch.read_user_state();
        capture::start::<LANE>(context, scratch);
    }
    send::<LANE>(scratch);
}

/// Inside exec, the registers belong to one program and the memory to another.
#[inline(always)]
pub(crate) fn is_in_exec(registers: Registers) -> bool {
    matches!(registers.get(Register::Syscall), EXECVE | EXECVEAT)
}

#[inline(never)]
pub(crate) fn describe_thread(thread: &mut Thread, task: u64) {
    let (address_space, leader): (u64, u64) =
        (field!(task, task_mm), field!(task, task_group_leader));
    thread.pointer = field!(task, task_thread_pointer);
    thread.signal_stack = field!(task, task_signal_stack);
    thread.signal_stack_size = field!(task, task_signal_stack_size);
    thread.first_stack_top = field!(address_space, mm_start_stack);
    thread.is_first = (leader == task).into();
}

#[inline(never)]
fn read_write_pointers(sample: &mut Sample) {
    sample.write_pointers = [0; WATCHED_BUFFERS];
    // SAFETY: the values are copied at once, and the kernel frees entries only after programs end.
    if let Some(addresses) = unsafe { WATCHED.get(sample.header.task.pid) } {
        for (value, &address) in sample.write_pointers.iter_mut().zip(addresses) {
            if address != 0 {
                *value = read_user(address).unwrap_or(0);
            }
        }
    }
}
