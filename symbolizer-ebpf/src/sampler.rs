//! Takes CPU samples. Each carries its own stacks, so none can get another's.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::{bpf_get_stack, generated};
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::PerfEventContext;

use crate::abi::{
    CODE_BYTES, MAX_CHAIN_LINKS, MAX_KERNEL_FRAMES, MAX_STACK_BYTES, Sample, WATCHED_BUFFERS, kind,
};
use crate::kernel::{
    Register, Registers, at_most, copy_user, current_task, field, read_user, setting,
};
use crate::rings::{SAMPLES, count_lost, wakeup};
use crate::target::{profiled_pid, stamp};

const PAGE: usize = 4096;
/// An epilogue's unwind rules may point at registers that it has already popped.
const RED_ZONE: u64 = 128;
const KERNEL_BYTES: usize = 8 * MAX_KERNEL_FRAMES;
const MAX_DATA: usize = KERNEL_BYTES + 16 * MAX_CHAIN_LINKS + MAX_STACK_BYTES;
const EXECVE: u64 = 59;
const EXECVEAT: u64 = 322;

#[repr(C)]
struct Scratch {
    sample: Sample,
    /// The spare page is for the verifier, which bounds an offset and a length one at a time.
    data: [u8; MAX_DATA + PAGE],
}

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

/// For each pid, the addresses of the write pointers of its JIT files' stdio buffers. Their values
/// in a sample tell exactly which buffered lines came before it.
#[map]
pub(crate) static WATCHED: HashMap<u32, [u64; WATCHED_BUFFERS]> =
    HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);

impl Scratch {
    /// How much of `data` is filled. Reading the counts back from memory makes the verifier forget
    /// which way it came, so that it checks what follows once, not once for each stack depth.
    #[inline(always)]
    fn used(&self) -> u64 {
        // SAFETY: each pointer comes from a reference.
        let count = |field: &u32| u64::from(unsafe { core::ptr::read_volatile(field) });
        let sample = &self.sample;
        let frames = 8 * count(&sample.kernel_frames) + 16 * count(&sample.chain_links);
        at_most(frames + count(&sample.stack_bytes), MAX_DATA)
    }

    #[inline(always)]
    fn end(&mut self) -> *mut u8 {
        let used = self.used();
        self.data.as_mut_ptr().wrapping_add(used as usize)
    }
}

#[perf_event]
fn on_sample(context: PerfEventContext) -> u32 {
    let pid = profiled_pid();
    let (Some(scratch), true) = (SCRATCH.get_ptr_mut(0), pid != 0) else {
        return 0;
    };
    // SAFETY: the entry belongs to this CPU, and the kernel never nests perf event programs.
    let scratch = unsafe { &mut *scratch };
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
    sample.chain_links = 0;
    sample.stack_bytes = 0;
    sample.ip = 0;

    let registers = Registers::of_user();
    let address_space: u64 = field!(current_task(), task_mm);
    let syscall = registers.get(Register::Syscall);
    // Inside exec, the registers belong to one program and the memory to another.
    let in_exec = kernel_bytes > 0 && (syscall == EXECVE || syscall == EXECVEAT);
    if address_space != 0 && !in_exec {
        sample.ip = registers.get(Register::Ip);
        sample.sp = registers.get(Register::Sp);
        sample.bp = registers.get(Register::Bp);
        read_code_and_write_pointers(sample);
        walk_chain(scratch);
        copy_stack(scratch);
    }

    let flags = wakeup(&SAMPLES, false);
    let size = size_of::<Sample>() + scratch.used() as usize;
    // SAFETY: `used` keeps `size` within the struct.
    let bytes = unsafe { core::slice::from_raw_parts((&raw const *scratch).cast::<u8>(), size) };
    if SAMPLES.output::<[u8]>(bytes, flags).is_err() {
        count_lost(|lost| &mut lost.samples);
    }
    0
}

#[inline(always)]
fn to_page_end(address: u64) -> u64 {
    PAGE as u64 - address % PAGE as u64
}

#[inline(never)]
fn read_code_and_write_pointers(sample: &mut Sample) {
    let length = at_most(to_page_end(sample.ip), CODE_BYTES);
    // SAFETY: `length` is at most the array's.
    let copied = unsafe { copy_user(sample.code.as_mut_ptr(), length, sample.ip) };
    sample.code_bytes = if copied { length as u32 } else { 0 };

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

/// Copies each saved frame pointer and return address. `bpf_get_stack` would stop at 127.
#[inline(never)]
fn walk_chain(scratch: &mut Scratch) {
    let start = at_most(8 * u64::from(scratch.sample.kernel_frames), KERNEL_BYTES) as usize;
    let mut link = scratch.data.as_mut_ptr().wrapping_add(start);
    let mut frame = scratch.sample.bp;
    for count in 1..=MAX_CHAIN_LINKS as u32 {
        // SAFETY: `data` has room for every link after the kernel frames.
        if !unsafe { copy_user(link, 16, frame) } {
            return;
        }
        scratch.sample.chain_links = count;
        // SAFETY: the link was just written, and is aligned.
        let next = unsafe { link.cast::<u64>().read_volatile() };
        // A caller's frame may lie lower, on a signal or coroutine stack: the agent judges that.
        if next == frame || next < PAGE as u64 {
            return;
        }
        frame = next;
        link = link.wrapping_add(16);
    }
}

/// Copies the top of the stack page by page, since one absent page fails a whole read.
#[inline(never)]
fn copy_stack(scratch: &mut Scratch) {
    let sp = scratch.sample.sp;
    let start = sp - at_most(sp % PAGE as u64, RED_ZONE as usize);
    scratch.sample.stack_start = start;
    for _ in 0..=MAX_STACK_BYTES / PAGE {
        let copied = u64::from(scratch.sample.stack_bytes);
        let wanted = u64::from(setting!(stack_bytes)) - copied;
        let end = scratch.end();
        let length = at_most(to_page_end(start + copied).min(wanted), PAGE);
        // SAFETY: a spare page follows the end.
        if length == 0 || !unsafe { copy_user(end, length, start + copied) } {
            return;
        }
        scratch.sample.stack_bytes += length as u32;
    }
}
