//! Captures a thread's Python frames. The agent's `runtimes/cpython` explains the structures.

use super::abi::CapturedFrame;
use super::capturer::{BATCH, Capturer, User, Walker, word};
use super::cpython_abi::{
    CodeHead, Layout, MAX_BYTECODE_BYTES, ONE_OF_SEVERAL, Part, Parts, UNLINKED,
};
use super::machine::{copy_user, is_first_sight, python_thread};
use super::scratch::Scratch;
use super::stamp::{field, mix};
use super::verifier::{PAGE, at_most, fresh};

/// The thread states that one run looks at.
const SEARCH: usize = 128;
const WINDOW_BYTES: usize = 1024;
/// Up to 3.12, a thread's state is no larger.
const THREAD_BYTES: u64 = 512;
/// In every version, it begins with a pointer to the one before it in the list.
const THREAD_PREVIOUS: u32 = 0;
/// A frame with this owner, or a higher one, is the evaluator's own, and runs no function.
const OWNED_BY_EVALUATOR: u8 = 3;
/// From 3.14, the low bits of a frame's pointer to its code say how that is counted.
const TAG_BITS: u64 = 3;

#[repr(C)]
pub(crate) struct Walk {
    layout: Layout,
    /// What `pthread_self` gives in the sampled thread, with glibc and with musl.
    thread_id: u64,
    /// Where the state that it was last found to have is kept. That is checked, so slots may collide.
    slot: u64,
    /// The interpreter whose threads are being searched, or zero once that is over.
    interpreter: u64,
    thread: u64,
    is_walking: u64,
    frame: u64,
    /// Up to 3.12: the C frame of the evaluator that runs `frame`, and that of the evaluator before it.
    c_frame: u64,
    outer_c_frame: u64,
    /// In 3.11 and 3.12: the newest frame of the evaluator before it.
    boundary: u64,
    /// The memory that was last read for a frame. From 3.11 its callers mostly lie just below it.
    window: [u64; WINDOW_BYTES / 8],
    window_start: u64,
    window_end: u64,
    /// Where in the window the frame at hand is.
    frame_offset: u64,
    code_head: CodeHead,
    parts: Parts,
    /// No array may come last: older verifiers take an index into one to reach 7 bytes too far.
    is_first: u64,
}

impl Walker for Walk {
    const STEPS: usize = BATCH;

    #[inline(always)]
    fn begin_run(&mut self, scratch: &mut Scratch) {
        if scratch.capturer.runs == 0 {
            self.thread_id = scratch.thread.pointer;
            self.start(&mut scratch.capturer);
        }
        self.search();
    }

    #[inline(always)]
    fn step(&mut self, capturer: &mut Capturer) -> bool {
        let is_walking = self.is_walking != 0;
        if is_walking {
            self.take_frame(capturer);
        }
        is_walking
    }

    #[inline(always)]
    fn has_more(&self) -> bool {
        fresh(&self.interpreter) | fresh(&self.is_walking) != 0
    }
}

impl Walk {
    #[inline(never)]
    fn start(&mut self, capturer: &mut Capturer) {
        // SAFETY: the agent has put a layout there, which any bytes make.
        self.layout = unsafe { capturer.request.settings.as_ptr().cast::<Layout>().read() };
        self.slot = mix(capturer.process, self.thread_id);
        (self.is_walking, self.is_first) = (0, 1);
        (self.window_end, self.parts.last_file) = (0, 0);
        self.interpreter = word(self.layout.interpreters, 0_u32);
        // A thread may have a state in each interpreter, and the newest interpreter's is the one to take.
        let is_alone = word(self.interpreter, self.layout.interpreter_next) == 0;
        if !is_alone {
            let position = ONE_OF_SEVERAL;
            capturer.push(CapturedFrame {
                position,
                ..CapturedFrame::default()
            });
        }
        self.thread = python_thread(self.slot as u32).map_or(0, |it| *it);
        if !(is_alone && self.thread != 0 && self.is_listed() && self.try_thread()) {
            self.thread = word(self.interpreter, self.layout.interpreter_threads);
        }
    }

    /// Whether `thread` is in the interpreter's list. A freed state may keep its id, which a new thread gets.
    #[inline(never)]
    fn is_listed(&self) -> bool {
        let link = match word(self.thread, THREAD_PREVIOUS) {
            0 => word(self.interpreter, self.layout.interpreter_threads),
            previous => word(previous, self.layout.thread_next),
        };
        link == self.thread
    }

    /// Looks for the thread's state in the interpreters' lists. The C library's and CPython's own
    /// thread-local pointers to it lie elsewhere in each build, and one is cleared without the GIL.
    #[inline(never)]
    fn search(&mut self) {
        for _ in 0..SEARCH {
            if fresh(&self.interpreter) == 0 {
                return;
            }
            if fresh(&self.thread) == 0 {
                self.interpreter = word(self.interpreter, self.layout.interpreter_next);
                self.thread = word(self.interpreter, self.layout.interpreter_threads);
            } else if !self.try_thread() {
                self.thread = word(self.thread, self.layout.thread_next);
            }
        }
    }

    /// Ends the search if `thread` is the sampled thread's state, and is running Python.
    #[inline(never)]
    fn try_thread(&mut self) -> bool {
        let (thread, layout) = (self.thread, &self.layout);
        if word(thread, layout.thread_id) != self.thread_id {
            return false;
        }
        self.frame = word(thread, layout.thread_frame);
        if layout.thread_c_frame != 0 {
            self.enter(word(thread, layout.thread_c_frame));
        } else {
            // From 3.15, an idle thread has one frame, which runs nothing.
            let previous = word(self.frame, layout.frame_previous);
            self.is_walking = previous;
        }
        if fresh(&self.is_walking) == 0 {
            return false;
        }
        self.interpreter = 0;
        if let Some(slot) = python_thread(self.slot as u32) {
            *slot = thread;
        }
        true
    }

    /// Goes on with the evaluator that has this C frame. The last C frame is no evaluator's: it is part of
    /// the thread's state, and 3.10 leaves its link unset.
    #[inline(never)]
    fn enter(&mut self, c_frame: u64) {
        let layout = &self.layout;
        self.c_frame = c_frame;
        self.outer_c_frame = match c_frame.wrapping_sub(self.thread) {
            ..THREAD_BYTES => 0,
            _ => word(c_frame, layout.c_frame_previous),
        };
        self.is_walking = self.outer_c_frame;
        if layout.minor > 10 {
            self.frame = word(c_frame, layout.c_frame_frame);
            self.boundary = word(self.outer_c_frame, layout.c_frame_frame);
        }
    }

    /// Pushes one record at most.
    #[inline(always)]
    fn take_frame(&mut self, capturer: &mut Capturer) {
        let (frame, minor) = (self.frame, self.layout.minor);
        let has_boundary = minor == 11 || minor == 12;
        let is_first = core::mem::take(&mut self.is_first) != 0;
        let mut record = CapturedFrame::default();
        let is_over = frame == 0 || has_boundary && frame == self.boundary;
        let is_read = !is_over && self.read_frame();
        // A C frame is linked before it is filled in, so its first frame may be a stale word.
        if !is_read || has_boundary && !self.is_plausible() {
            if !(is_over || has_boundary && (is_first || is_read)) {
                (capturer.is_lost, self.is_walking) = (1, 0);
                return;
            }
            record.anchor = self.c_frame;
            record.position = u64::from(has_boundary && frame != self.boundary) * UNLINKED;
            capturer.push(record);
            return self.enter(self.outer_c_frame);
        }
        self.frame = self.in_frame(self.layout.frame_previous);
        let is_evaluators = self.in_frame(self.layout.frame_owner) as u8 >= OWNED_BY_EVALUATOR;
        if minor == 10 {
            // Each frame has an evaluator of its own.
            if self.outer_c_frame != 0 {
                record.anchor = self.c_frame;
                self.enter(self.outer_c_frame);
            }
            self.is_walking = self.frame | self.outer_c_frame;
        } else if has_boundary {
            if is_evaluators || is_first && self.is_dead(frame) {
                return;
            }
        } else {
            self.is_walking = self.frame;
            if is_evaluators {
                record.anchor = frame;
                return capturer.push(record);
            }
        }
        record.object = self.in_frame(self.layout.frame_code) & !TAG_BITS;
        record.position = self.in_frame(self.layout.frame_instruction);
        record.stamp = self.identify(capturer, record.object);
        capturer.push(record);
    }

    #[inline(always)]
    fn read_frame(&mut self) -> bool {
        let (frame, bytes) = (self.frame, u64::from(self.layout.frame_bytes));
        let end = frame.wrapping_add(bytes);
        if frame < fresh(&self.window_start) || end > fresh(&self.window_end) {
            let below = (frame % PAGE as u64).min((WINDOW_BYTES as u64 - bytes) & !7);
            let length = at_most(below + bytes, WINDOW_BYTES);
            (self.window_start, self.window_end) = (frame - below, 0);
            // SAFETY: `length` is at most the array's.
            if !unsafe { copy_user(self.window.as_mut_ptr().cast(), length, frame - below) } {
                return false;
            }
            self.window_end = end;
        }
        self.frame_offset = frame - fresh(&self.window_start);
        true
    }

    #[inline(always)]
    fn in_frame(&self, offset: u32) -> u64 {
        field(&self.window, fresh(&self.frame_offset) as u32 + offset)
    }

    /// Whether the frame's instruction may lie in its code object.
    #[inline(always)]
    fn is_plausible(&self) -> bool {
        let code = self.in_frame(self.layout.frame_code);
        let instruction = self.in_frame(self.layout.frame_instruction);
        (size_of::<CodeHead>() as u64..MAX_BYTECODE_BYTES).contains(&instruction.wrapping_sub(code))
    }

    /// Whether `frame` lies in the part of the thread's stack of frames that is not in use.
    #[inline(always)]
    fn is_dead(&self, frame: u64) -> bool {
        let top = self.layout.thread_data_top;
        (word(self.thread, top)..word(self.thread, top + 8)).contains(&frame)
    }

    /// The stamp of a code object, or zero. The first time, it sends all that the agent reads to name it.
    #[inline(never)]
    fn identify(&mut self, capturer: &mut Capturer, code: u64) -> u64 {
        let length = size_of::<CodeHead>() as u64;
        // SAFETY: `length` is the array's.
        if !unsafe { copy_user(self.code_head.as_mut_ptr().cast(), length, code) } {
            return 0;
        }
        let stamp = self.parts.stamp(&self.layout, &self.code_head, &mut User);
        if is_first_sight(mix(mix(capturer.process, code), stamp)) {
            capturer.send_excerpt(code, length);
            for Part { address, is_text } in self.layout.parts(&self.code_head) {
                self.send_part(capturer, address, is_text);
            }
        }
        stamp
    }

    #[inline(never)]
    fn send_part(&mut self, capturer: &mut Capturer, address: u64, is_text: bool) {
        let part = Part { address, is_text };
        if let Some(contents) = self.parts.contents(&self.layout, part, &mut User) {
            // The agent reads its head as the sampler has.
            let length = (contents.start - address + contents.length).max(self.parts.head_bytes);
            capturer.send_excerpt(address, length);
        }
    }
}
