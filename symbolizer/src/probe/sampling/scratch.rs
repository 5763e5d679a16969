//! The room in which one sample is put together.

use super::abi::{CODE_BYTES, MAX_CHAIN_LINKS, MAX_KERNEL_FRAMES, Register, Sample, Thread};
use super::capturer::Capturer;
use super::machine::copy_user;
use super::stack::Copier;
use super::verifier::{PAGE, at_most, to_page_end};

pub(crate) const KERNEL_BYTES: usize = 8 * MAX_KERNEL_FRAMES;
const MAX_DATA: usize = KERNEL_BYTES + 16 * MAX_CHAIN_LINKS;

#[repr(C)]
pub(crate) struct Scratch {
    pub thread: Thread,
    pub sample: Sample,
    /// The kernel's frames, and then the links of the chain.
    pub data: [u8; MAX_DATA],
    copier: Copier,
    pub capturer: Capturer,
}

impl Scratch {
    /// The sample, with as much of `data` as is filled.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // Reading the counts back from memory makes the verifier forget which way it came, so that it
        // checks what follows once, not once for each stack depth.
        // SAFETY: each pointer comes from a reference.
        let count = |field: &u32| u64::from(unsafe { core::ptr::read_volatile(field) });
        let used = 8 * count(&self.sample.kernel_frames) + 16 * count(&self.sample.chain_links);
        let start = core::ptr::from_ref(self).cast::<u8>();
        let start = start.wrapping_add(core::mem::offset_of!(Self, sample));
        let size = size_of::<Sample>() + at_most(used, MAX_DATA) as usize;
        // SAFETY: the data follows the sample with no gap, and `size` stays within it.
        unsafe { core::slice::from_raw_parts(start, size) }
    }

    /// Adds all that the thread's own memory has, but for a runtime's frames. It needs the registers.
    #[inline(always)]
    pub(crate) fn read_user_state(&mut self) {
        let sample = &mut self.sample;
        (sample.stack_top, sample.copy) = (0, 0);
        (sample.goroutine.sp, sample.goroutine.bp) = (0, 0);
        read_code(sample);
        self.copier.send_stacks(sample, &self.thread);
        walk_chain(self);
    }
}

#[inline(never)]
fn read_code(sample: &mut Sample) {
    let ip = sample.registers[Register::Ip as usize];
    let length = at_most(to_page_end(ip), CODE_BYTES);
    // SAFETY: `length` is at most the array's.
    let copied = unsafe { copy_user(sample.code.as_mut_ptr(), length, ip) };
    sample.code_bytes = if copied { length as u32 } else { 0 };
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
