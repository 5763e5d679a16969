//! Goes through the words of a thread's stack, for runtimes whose frames are found by their shape.

use super::abi::Sample;
use super::machine::copy_user;
use super::verifier::{PAGE, fresh};

const PAGE_WORDS: usize = PAGE / 8;
/// So many words of the page before are kept: a frame lies below its return address.
const KEPT_WORDS: usize = 16;
const MAX_SCANNED_BYTES: u64 = 1 << 20;

#[repr(C)]
pub(crate) struct Scan {
    /// Each page of the stack in turn.
    words: [u64; KEPT_WORDS + PAGE_WORDS],
    /// The address of the page, or zero for the registers.
    pub page: u64,
    /// The words of it that are still to be looked at.
    index: u64,
    count: u64,
    /// The part of the stack that is still to be copied.
    next: u64,
    pub end: u64,
    has_top: u64,
}

impl Scan {
    #[inline(always)]
    pub(crate) fn start(&mut self, sample: &Sample, from: u64) {
        let from = from & !7;
        (self.page, self.index, self.count) = (0, 0, 0);
        (self.next, self.has_top) = (from, sample.stack_top);
        self.end = from + sample.stack_top.wrapping_sub(from).min(MAX_SCANNED_BYTES);
    }

    /// Makes the registers come before the stack.
    #[inline(always)]
    pub(crate) fn add_registers(&mut self, sample: &Sample) {
        for (to, from) in self.words[KEPT_WORDS..].iter_mut().zip(&sample.registers) {
            *to = fresh(from);
        }
        self.count = sample.registers.len() as u64;
    }

    #[inline(always)]
    pub(crate) fn has_more(&self) -> bool {
        fresh(&self.index) < fresh(&self.count) || fresh(&self.next) < fresh(&self.end)
    }

    /// Goes on to the next word for which the one `BELOW` words below it lies in so many `bytes` from `start`.
    /// False means that the page has none. A caller makes this a function that is not inlined.
    #[inline(always)]
    pub(crate) fn find<const BELOW: usize>(&mut self, start: u64, bytes: u64) -> bool {
        let (mut index, count) = (self.index, self.count);
        for _ in 0..PAGE_WORDS {
            let word = self.words[KEPT_WORDS - BELOW + index as usize % PAGE_WORDS];
            if index >= count || word.wrapping_sub(start) < bytes {
                break;
            }
            index += 1;
        }
        self.index = index + 1;
        fresh(&self.index) <= count
    }

    /// The address of the word that was found.
    #[inline(always)]
    pub(crate) fn slot(&self) -> u64 {
        self.page + 8 * (fresh(&self.index) - 1)
    }

    /// The word so many below the one that was found.
    #[inline(always)]
    pub(crate) fn below(&self, words: u64) -> u64 {
        let index = (fresh(&self.index) - 1) as usize % PAGE_WORDS;
        self.words[KEPT_WORDS + index - words as usize % KEPT_WORDS]
    }

    /// Goes on to the next page, if this one is done.
    #[inline(always)]
    pub(crate) fn fill(&mut self) {
        if fresh(&self.index) >= fresh(&self.count) {
            self.next_page();
        }
    }

    /// A page that cannot be read is one that the thread has never touched, unless the top is not known.
    #[inline(never)]
    fn next_page(&mut self) {
        for index in 0..KEPT_WORDS {
            self.words[index] = fresh(&self.words[PAGE_WORDS + index]);
        }
        let next = self.next;
        self.page = next - next % PAGE as u64;
        (self.next, self.index) = (self.page + PAGE as u64, (next - self.page) / 8);
        self.count = (self.end - self.page).min(PAGE as u64) / 8;
        let to = self.words[KEPT_WORDS..].as_mut_ptr().cast();
        // SAFETY: the array has room for a page there.
        if !unsafe { copy_user(to, PAGE as u64, self.page) } {
            self.count = 0;
            if self.has_top == 0 {
                self.end = 0;
            }
        }
    }
}
