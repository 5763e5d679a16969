//! Takes CPU samples. Each carries its own stacks, so none can get another's.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::{bpf_get_stack, generated};
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::PerfEventContext;

use crate::abi::{CODE_BYTES, MAX_CHAIN_LINKS, MAX_KERNEL_FRAMES, Sample, WATCHED_BUFFERS, kind};
use crate::capture::Capturer;
use crate::kernel::{
    PAGE, Register, Registers, at_most, copy_user, current_task, field, read_user, to_page_end,
};
use crate::rings::{SAMPLES, count_lost, wakeup};
use crate::stack::Copier;
use crate::target::{profiled_pid, stamp};

const KERNEL_BYTES: usize = 8 * MAX_KERNEL_FRAMES;
const MAX_DATA: usize = KERNEL_BYTES + 16 * MAX_CHAIN_LINKS;
const EXECVE: u64 = 59;
const EXECVEAT: u64 = 322;

#[repr(C)]
pub(crate) struct Scratch {
    pub sample: Sample,
    data: [u8; MAX_DATA],
    copier: Copier,
    pub capturer: Capturer,
}

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

/// For each pid, the addresses of the write pointers of its JIT files' stdio buffers. Their values
/// in a sample tell exactly which buffered lines came before it.
#[map]
pub(crate) static WATCHED: HashMap<u32, [u64; WATCHED_BUFFERS]> =
    HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);

impl Scratch {
    #[inline(always)]
    pub(crate) fn of_this_cpu() -> Option<&'static mut Self> {
        // SAFETY: the entry belongs to this CPU, and the kernel never nests perf event programs.
        SCRATCH.get_ptr_mut(0).map(|it| unsafe { &mut *it })
    }

    #[inline(always)]
    pub(crate) fn send(&self) {
        let flags = wakeup(&SAMPLES, false);
        let size = size_of::<Sample>() + self.used() as usize;
        let start = core::ptr::from_ref(self).cast::<u8>();
        // SAFETY: `used` keeps `size` within the struct.
        let bytes = unsafe { core::slice::from_raw_parts(start, size) };
        if SAMPLES.output::<[u8]>(bytes, flags).is_err() {
            count_lost(|lost| &mut lost.samples);
        }
    }

    /// How much of `data` is filled. Reading the counts back from memory makes the verifier forget
    /// which way it came, so that it checks what follows once, not once for each stack depth.
    #[inline(always)]
    fn used(&self) -> u64 {
        // SAFETY: each pointer comes from a reference.
        let count = |field: &u32| u64::from(unsafe { core::ptr::read_volatile(field) });
        let sample = &self.sample;
        let frames = 8 * count(&sample.kernel_frames) + 16 * count(&sample.chain_links);
        at_most(frames, MAX_DATA)
    }
}

#[perf_event]
fn on_sample(context: PerfEventContext) -> u32 {
    let pid = profiled_pid();
    let (Some(scratch), true) = (Scratch::of_this_cpu(), pid != 0) else {
        return 0;
    };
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
    sample.cpu = unsafe { generated::bpf_get_smp_processor_id() };

    let registers = Registers::of_user();
    let address_space: u64 = field!(current_task(), task_mm);
    let syscall = registers.get(Register::Syscall);
    // Inside exec, the registers belong to one program and the memory to another.
    let in_exec = kernel_bytes > 0 && (syscall == EXECVE || syscall == EXECVEAT);
    if address_space != 0 && !in_exec {
        registers.copy_to(&mut sample.registers);
        (sample.stack_top, sample.copy) = (0, 0);
        (sample.goroutine.sp, sample.goroutine.bp) = (0, 0);
        read_code_and_write_pointers(sample);
        scratch.copier.send_stacks(sample);
        walk_chain(scratch);
        scratch.capturer.start(&context, &mut scratch.sample);
    }
    scratch.send();
    0
}

#[inline(never)]
fn read_code_and_write_pointers(sample: &mut Sample) {
    let ip = sample.registers[Register::Ip as usize];
    let length = at_most(to_page_end(ip), CODE_BYTES);
    // SAFETY: `length` is at most the array's.
    let copied = unsafe { copy_user(sample.code.as_mut_ptr(), length, ip) };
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
    // Go's system stack has been copied, and does not always link to the goroutine's.
    let mut frame = match scratch.sample.goroutine.bp {
        0 => scratch.sample.registers[Register::Bp as usize],
        saved => saved,
    };
    scratch.sample.chain_start = frame;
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
