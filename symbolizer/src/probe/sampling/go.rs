//! Finds a Go thread's stacks. Go keeps their bounds itself, in a `g` for each stack and an `m` for
//! each thread.
//!
//! A goroutine moves to its thread's system stack, that of `m.g0`, to grow its own stack, to collect
//! garbage or to call C. It leaves its registers in `g.sched`.

use super::abi::Goroutine;
use super::machine::read_user;

/// Offsets in a `g`, which starts with the bounds of its stack. An `m` starts with its `g0`.
const STACK_HIGH: u64 = 8;
const THREAD: u64 = 48;
const SAVED_SP: u64 = 56;
const SAVED_IP: u64 = 64;
/// The offsets of `m.curg` and of `g.sched.bp`: since Go 1.25, and before it.
const LAYOUTS: [(u64, u64); 2] = [(184, 96), (192, 104)];

#[derive(Clone, Copy)]
pub(crate) struct Thread {
    current: u64,
    m: u64,
    g0: u64,
}

/// Zero if there is none. Most values are refused unread, since a read that faults is slow.
#[inline(never)]
fn word(base: u64, offset: u64) -> u64 {
    if !(1 << 16..1 << 47).contains(&base) || !base.is_multiple_of(8) {
        return 0;
    }
    read_user(base + offset).unwrap_or(0)
}

/// The top of the stack of `g`, if `sp` lies in it, and otherwise zero.
#[inline(always)]
fn top(g: u64, sp: u64) -> u64 {
    let high = word(g, STACK_HIGH);
    if word(g, 0) <= sp && sp < high {
        high
    } else {
        0
    }
}

impl Thread {
    /// The running `g` is the thread-local word just below `thread_pointer`. It is known by its `m`,
    /// whose `g0` points back.
    #[inline(always)]
    pub(crate) fn find(thread_pointer: u64) -> Option<Self> {
        let current = word(thread_pointer.wrapping_sub(8), 0);
        let m = word(current, THREAD);
        let g0 = word(m, 0);
        (m != 0 && word(g0, THREAD) == m).then_some(Self { current, m, g0 })
    }

    #[inline(always)]
    pub(crate) fn system_top(self, sp: u64) -> u64 {
        top(self.g0, sp)
    }

    /// The goroutine that the thread works for, and the offset of its saved rbp.
    #[inline(always)]
    fn goroutine(self) -> (u64, u64) {
        let [(new, new_bp), (old, old_bp)] = LAYOUTS;
        let g = word(self.m, new);
        if word(g, THREAD) == self.m {
            return (g, new_bp);
        }
        let g = word(self.m, old);
        (if word(g, THREAD) == self.m { g } else { 0 }, old_bp)
    }

    #[inline(always)]
    pub(crate) fn goroutine_top(self, sp: u64) -> u64 {
        top(self.goroutine().0, sp)
    }

    /// Fills in the registers of the goroutine that waits while the thread is on its system stack.
    #[inline(always)]
    pub(crate) fn read_waiting(self, out: &mut Goroutine) {
        if self.current != self.g0 {
            return;
        }
        let (g, saved_bp) = self.goroutine();
        let (sp, bp) = (word(g, SAVED_SP), word(g, saved_bp));
        let high = top(g, sp);
        if high != 0 {
            // While the stack is being moved, rbp already points to where nothing has been copied yet.
            let is_moving = bp < sp || bp >= high;
            *out = Goroutine {
                ip: word(g, SAVED_IP),
                sp,
                bp: if is_moving { 0 } else { bp },
            };
        }
    }
}
