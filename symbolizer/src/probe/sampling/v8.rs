//! Stamps the function of each JavaScript frame on a thread's stack. The agent's `runtimes/v8` explains the
//! structures.

use super::abi::{CapturedFrame, Register, Sample};
use super::capturer::{Capturer, User, Walker, word};
use super::machine::{is_first_sight, send_v8_string};
use super::scan::Scan;
use super::scratch::Scratch;
use super::stamp::{Peek as _, mix};
use super::v8_abi::{
    ADDRESS_BITS, CALL_WORDS, ENTERING, Layout, MAP_TYPE, MAX_TEXT, SCOPE_FLAGS, SCOPE_LOCALS,
    SCRIPT_ID, SCRIPT_NAME, SCRIPT_SOURCE, SHARED_BYTES, STRING_BODY, STRING_LENGTH, Stamper, at,
    call_mark, is_pointer, moved_to, string,
};
use super::verifier::fresh;

/// A function that is about to return has left its frame just below the stack.
const LEFT_BYTES: u64 = 128;
const LINK_SLOTS: usize = 16;
/// One sample describes no more new functions than this. The agent reads the rest.
const MAX_SENT: u64 = 96;
/// A longer name is left for the agent to read.
const MAX_NAME_PARTS: usize = 9;

#[repr(C)]
pub(crate) struct Search {
    layout: Layout,
    scan: Scan,
    /// The latest saved rbps, each with the return address above it.
    links: [[u64; 2]; LINK_SLOTS],
    code: [u64; CALL_WORDS],
    stamper: Stamper,
    /// Differs between threads, and so between isolates.
    thread: u64,
    sp: u64,
    sent: u64,
    last_function: u64,
    last_shared: u64,
    last_stamp: u64,
    last_mark: u64,
}

impl Walker for Search {
    /// Pages, or words that point up the stack.
    const STEPS: usize = 256;

    #[inline(always)]
    fn begin_run(&mut self, scratch: &mut Scratch) {
        if scratch.capturer.runs == 0 {
            self.start(&scratch.sample, &mut scratch.capturer);
        }
    }

    #[inline(always)]
    fn step(&mut self, capturer: &mut Capturer) -> bool {
        let goes_on = self.scan.has_more() && !capturer.is_full();
        if goes_on {
            self.take_next(capturer);
        }
        goes_on
    }

    #[inline(always)]
    fn has_more(&self) -> bool {
        self.scan.has_more()
    }
}

/// Sends a string, with its characters unless other strings have them. Returns its shape.
#[inline(always)]
pub(crate) fn send_string(capturer: &mut Capturer, text: u64) -> u32 {
    if !is_pointer(text) {
        return 0;
    }
    let bits = send_type(capturer, text);
    if bits >= string::FIRST_OTHER_TYPE {
        capturer.send_excerpt(at(text, 0), 8);
        return 0;
    }
    let length = (word(at(text, STRING_LENGTH), 0_u32) >> 32).min(MAX_TEXT);
    let (shape, bytes) = (bits & string::SHAPE, length * string::width(bits));
    let body = if shape == string::SEQUENTIAL {
        bytes
    } else {
        16
    };
    capturer.send_excerpt(at(text, 0), STRING_BODY + body);
    if shape == string::EXTERNAL {
        capturer.send_excerpt(word(at(text, STRING_BODY + 8), 0_u32), bytes);
    }
    shape.into()
}

#[inline(never)]
fn send_type(capturer: &mut Capturer, object: u64) -> u16 {
    let mut map = word(at(object, 0), 0_u32);
    // The collector has moved it there.
    if !is_pointer(map) {
        capturer.send_excerpt(map, 8);
        map = word(map, 0_u32);
    }
    let place = at(map, MAP_TYPE);
    capturer.send_excerpt(place, 8);
    word(place, 0_u32) as u16
}

#[inline(never)]
fn send_object(capturer: &mut Capturer, object: u64, bytes: u64) {
    capturer.send_excerpt(at(object, 0), bytes);
    send_type(capturer, object);
}

/// The string that the word at `place` points to, or the one by which the collector has replaced that.
#[inline(never)]
fn find_string(capturer: &mut Capturer, place: u64) -> u64 {
    let text = word(place, 0_u32);
    if is_pointer(text)
        && let Some(new) = moved_to(word(at(text, 0), 0_u32))
    {
        capturer.send_excerpt(at(text, 0), 8);
        return new;
    }
    text
}

/// A name such as `a.b.c` is a list of its parts.
#[inline(never)]
fn send_name(capturer: &mut Capturer, object: u64, offset: u64) {
    let mut place = at(object, offset);
    for _ in 0..if offset == 0 { 0 } else { MAX_NAME_PARTS } {
        let text = find_string(capturer, place);
        place = at(text, STRING_BODY);
        match send_v8_string(capturer, text) as u16 {
            string::THIN => {}
            string::CONS => {
                let first = find_string(capturer, place);
                send_v8_string(capturer, first);
                place += 8;
            }
            _ => return,
        }
    }
}

impl Search {
    #[inline(never)]
    fn start(&mut self, sample: &Sample, capturer: &mut Capturer) {
        // SAFETY: the agent has put a layout there, which any bytes make.
        self.layout = unsafe { capturer.request.settings.as_ptr().cast::<Layout>().read() };
        let register = |register: Register| sample.registers[register as usize];
        (self.sp, self.sent) = (register(Register::Sp), 0);
        self.scan.start(sample, self.sp.wrapping_sub(LEFT_BYTES));
        self.thread = mix(capturer.process, sample.header.tid.into());
        (self.last_function, self.last_mark, self.stamper.last_script) = (0, 0, 0);
        // Code with no frame has been called by that of rbp.
        self.note_link(register(Register::Bp), word(self.sp, 0_u32));
        if self.stamp(register(Register::Di)) {
            self.push(capturer, ENTERING, 0);
            self.send_if_new(capturer);
        }
    }

    #[inline(always)]
    fn note_link(&mut self, bp: u64, return_address: u64) {
        self.links[bp as usize / 8 % LINK_SLOTS] = [bp, return_address];
    }

    #[inline(always)]
    fn take_next(&mut self, capturer: &mut Capturer) {
        self.scan.fill();
        if !self.find_link() {
            return;
        }
        let bp = self.scan.slot() - 8;
        let [own_bp, return_address] = self.links[bp as usize / 8 % LINK_SLOTS];
        if bp >= self.sp {
            self.note_link(self.scan.below(1), self.scan.below(0));
        }
        if is_pointer(self.scan.below(2)) && self.stamp(self.scan.below(3)) {
            self.push(capturer, bp, if own_bp == bp { return_address } else { 0 });
            self.send_if_new(capturer);
        }
    }

    /// Goes on to the page's next word that may be a return address, since the one below points up the stack.
    #[inline(never)]
    fn find_link(&mut self) -> bool {
        let start = self.scan.page.max(self.sp);
        self.scan
            .find::<1>(start, self.scan.end.wrapping_sub(start))
    }

    /// Says whether `function` is one that has a source.
    #[inline(never)]
    fn stamp(&mut self, function: u64) -> bool {
        if !is_pointer(function) {
            return false;
        }
        if function != self.last_function {
            self.last_function = function;
            self.last_shared = word(at(function, 0), self.layout.function_shared);
            self.last_stamp = self
                .stamper
                .stamp(&self.layout, self.last_shared, &mut User);
        }
        fresh(&self.last_stamp) != 0
    }

    /// Pushes the function that was stamped last.
    #[inline(never)]
    fn push(&mut self, capturer: &mut Capturer, anchor: u64, return_address: u64) {
        // All interpreted frames wait at one place.
        if return_address != self.last_mark & ADDRESS_BITS {
            let bytes = 8 * CALL_WORDS as u64;
            let is_read =
                return_address > bytes && User.peek(&mut self.code, bytes, return_address - bytes);
            self.last_mark = if is_read {
                call_mark(return_address, &self.code)
            } else {
                0
            };
        }
        capturer.push(CapturedFrame {
            object: self.last_shared,
            stamp: self.last_stamp,
            position: fresh(&self.last_mark),
            anchor,
        });
    }

    #[inline(always)]
    fn send_if_new(&mut self, capturer: &mut Capturer) {
        let hash = mix(mix(self.thread, self.last_shared), self.last_stamp);
        if fresh(&self.sent) < MAX_SENT && is_first_sight(hash) {
            self.sent += 1;
            self.send_function(capturer);
        }
    }

    /// Sends all that the agent reads to name the function that was stamped last.
    #[inline(never)]
    fn send_function(&self, capturer: &mut Capturer) {
        let (layout, shared) = (&self.layout, self.last_shared);
        send_object(capturer, shared, SHARED_BYTES);
        let script = word(at(shared, 0), layout.shared_script);
        send_object(capturer, script, SCRIPT_ID);
        send_name(capturer, script, SCRIPT_NAME);
        let source = word(at(script, SCRIPT_SOURCE), 0_u32);
        capturer.send_excerpt(at(source, STRING_LENGTH), 8);
        let scope = word(at(shared, 0), layout.shared_scope);
        send_object(capturer, scope, layout.scope_first_local.into());
        let [flags, locals] = [SCOPE_FLAGS, SCOPE_LOCALS].map(|it| word(at(scope, it), 0_u32));
        let slots = layout.name_slots(flags, locals);
        capturer.send_excerpt(at(scope, slots.start), slots.end + 8 - slots.start);
        send_name(capturer, scope, slots.name);
        send_name(capturer, scope, slots.inferred);
    }
}
