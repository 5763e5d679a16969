//! Copies as much of a thread's stack as is in use.
//!
//! A stack grows down from its top, so the part in use lies between the stack pointer and the top. It
//! goes out a page at a time, ahead of its sample: no buffer here need hold it all, and a page that the
//! thread has never touched costs only itself.

use super::abi::{Piece, Register, Sample, Thread, USUAL_STACK_BYTES, copy, kind};
use super::go;
use super::machine::{copy_user, is_short_of_room, read_user, send_piece, stack_bytes};
use super::verifier::{PAGE, at_most, fresh, to_page_end};

/// An epilogue's unwind rules may point at registers that it has already popped.
const RED_ZONE: usize = 128;
/// A stack pointer that lies further than this below a top belongs to another stack.
const DEEPEST_STACK: u64 = 16 << 20;
/// Go always keeps frame pointers, so the chain has all but a goroutine's newest frames.
const GOROUTINE_BYTES: u64 = 4096;
/// Go's system stack ends a few frames above the bound that it keeps.
const ABOVE_SYSTEM_STACK: u64 = 256;

/// The kernel's signal frame starts a signal stack. It has the FPU's state, at a multiple of 64, and
/// below that a `ucontext`, which points to that state and holds the interrupted stack pointer.
const FPU_ALIGNMENT: u64 = 64;
const MAX_FPU_BYTES: u64 = 12 << 10;
const POINTER_BELOW_FPU: u64 = 224;
const SP_BELOW_FPU: u64 = 288;

/// The state of one sample's copy. It lies in a map, where the verifier does not follow values, so
/// that it checks each loop once and not once for each way into it.
#[repr(C)]
pub(crate) struct Copier {
    next: u64,
    end: u64,
    sent: u64,
    skips_holes: u64,
    piece: Piece,
    page: [u8; PAGE],
}

impl Copier {
    /// Sends the stacks that a walk of `sample` will cross, and notes in it how that went.
    #[inline(always)]
    pub(crate) fn send_stacks(&mut self, sample: &mut Sample, thread: &Thread) {
        (self.piece.kind, self.piece.stream) = (kind::STACK, sample.stream);
        self.piece.time = sample.header.time;
        self.sent = 0;
        let sp = self.leave_signal_stack(sample, thread);
        self.send_stack(sample, thread, sp);
        let waiting = fresh(&sample.goroutine.sp);
        if waiting != 0 {
            self.send(sample, waiting, waiting + GOROUTINE_BYTES, false);
        }
    }

    /// If a handler is running on a signal stack, sends that. Returns the stack pointer on the other stack.
    #[inline(never)]
    fn leave_signal_stack(&mut self, sample: &mut Sample, thread: &Thread) -> u64 {
        let sp = sample.registers[Register::Sp as usize];
        let (bottom, size) = (thread.signal_stack, thread.signal_stack_size);
        if sp.wrapping_sub(bottom) >= size {
            return sp;
        }
        let top = bottom + size;
        self.send_within_limit(sample, sp, top);
        self.next = top - top % FPU_ALIGNMENT;
        for _ in 0..MAX_FPU_BYTES / FPU_ALIGNMENT {
            let fpu = fresh(&self.next);
            if read_user(fpu - POINTER_BELOW_FPU) == Some(fpu) {
                return read_user(fpu - SP_BELOW_FPU).unwrap_or(0);
            }
            self.next = fpu - FPU_ALIGNMENT;
        }
        0
    }

    #[inline(never)]
    fn send_stack(&mut self, sample: &mut Sample, thread: &Thread, sp: u64) {
        let limit = u64::from(stack_bytes());
        let is_goroutine = find_top(sample, thread, sp);
        let top = fresh(&sample.stack_top);
        if is_goroutine {
            self.send(sample, sp, top.min(sp + GOROUTINE_BYTES), false);
        } else if top != 0 {
            self.send_within_limit(sample, sp, top);
        } else if sp != 0 {
            // A coroutine's stack usually ends at a page that is not there.
            let end = sp + limit.min((limit / 2).max(USUAL_STACK_BYTES as u64));
            self.send(sample, sp, end, false);
            if fresh(&self.next) >= end {
                sample.copy |= copy::AT_LIMIT;
            }
        }
    }

    /// Of a stack that is over the limit, it sends both ends. Frame pointers often bridge the middle,
    /// where a runtime's code recurses, and seldom the event loop at the root.
    #[inline(always)]
    fn send_within_limit(&mut self, sample: &mut Sample, sp: u64, top: u64) {
        let limit = u64::from(stack_bytes());
        if top - sp <= limit {
            return self.send(sample, sp, top, true);
        }
        sample.copy |= copy::AT_LIMIT;
        let root = (limit / 4) & !(PAGE as u64 - 1);
        self.send(sample, sp, sp + limit - root, true);
        if root != 0 {
            self.send(sample, top - root, top, true);
        }
    }

    #[inline(never)]
    fn send(&mut self, sample: &mut Sample, sp: u64, end: u64, skips_holes: bool) {
        self.next = sp - at_most(sp % PAGE as u64, RED_ZONE);
        (self.end, self.skips_holes) = (end, skips_holes.into());
        for _ in 0..stack_bytes() / PAGE as u32 + 2 {
            let (next, end) = (fresh(&self.next), fresh(&self.end));
            if next >= end {
                return;
            }
            // Samples matter more than the depth of their stacks.
            if fresh(&self.sent) >= USUAL_STACK_BYTES as u64 && is_short_of_room() {
                sample.copy |= copy::BUFFER_FULL;
                return;
            }
            let length = at_most(to_page_end(next).min(end - next), PAGE);
            // SAFETY: `length` is at most the array's.
            if unsafe { copy_user(self.page.as_mut_ptr(), length, next) } {
                self.piece.address = next;
                let size = size_of::<Piece>() + length as usize;
                let start = core::ptr::from_mut(self).cast::<u8>();
                let start = start.wrapping_add(core::mem::offset_of!(Self, piece));
                // SAFETY: the page follows the piece with no gap.
                let bytes = unsafe { core::slice::from_raw_parts(start, size) };
                if !send_piece(bytes) {
                    sample.copy |= copy::BUFFER_FULL;
                    return;
                }
                self.sent += length;
            } else if fresh(&self.skips_holes) == 0 {
                return;
            }
            self.next = next + length;
        }
    }
}

/// Notes the top of the stack that `sp` lies in, if that is known, and says whether it is a goroutine's.
#[inline(never)]
fn find_top(sample: &mut Sample, own: &Thread, sp: u64) -> bool {
    let (thread_pointer, first_top) = (own.pointer, own.first_stack_top);
    if let Some(thread) = go::Thread::find(thread_pointer) {
        sample.stack_top = thread.goroutine_top(sp);
        if sample.stack_top != 0 {
            return true;
        }
        thread.read_waiting(&mut sample.goroutine);
        let top = thread.system_top(sp);
        if top != 0 {
            sample.stack_top = top + ABOVE_SYSTEM_STACK;
            return false;
        }
    }
    // glibc and musl put a thread's own data just above its stack, but not the first thread's. That
    // thread is on such a stack only if another has forked it.
    let reach = match own.is_first != 0 {
        true => stack_bytes().into(),
        false => DEEPEST_STACK,
    };
    if first_top.wrapping_sub(sp) < DEEPEST_STACK {
        sample.stack_top = first_top;
    } else if thread_pointer.wrapping_sub(sp) < reach {
        sample.stack_top = thread_pointer;
    }
    false
}
