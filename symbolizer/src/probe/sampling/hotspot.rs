//! Stamps the code and the methods that a JVM thread's stack refers to. The agent's `runtimes/jvm`
//! explains the structures.

use super::abi::{CapturedFrame, Register, Sample};
use super::capturer::{Capturer, User, Walker, word};
use super::hotspot_abi::{ENTERING, Layout, Position, STUB_NAME_BYTES, Stamper};
use super::machine::is_first_sight;
use super::scan::Scan;
use super::scratch::Scratch;
use super::stamp::mix;
use super::verifier::{PAGE, fresh, to_page_end};

/// A method has up to 65,535 locals, which lie between its return address and its caller's rsp.
const MAX_LOCALS_BYTES: u64 = 8 << 16;
const SEEN_SLOTS: usize = 64;

#[repr(C)]
pub(crate) struct Search {
    layout: Layout,
    scan: Scan,
    /// The addresses whose blobs have a record, each mixed with its sample's time.
    seen: [u64; SEEN_SLOTS],
    stamper: Stamper,
    time: u64,
    last_method: u64,
    last_stamp: u64,
}

impl Walker for Search {
    /// Pages, or words that point to code.
    const STEPS: usize = 128;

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

impl Search {
    /// A register may hold a return address, so they are looked at too.
    #[inline(never)]
    fn start(&mut self, sample: &Sample, capturer: &mut Capturer) {
        // SAFETY: the agent has put a layout there, which any bytes make.
        self.layout = unsafe { capturer.request.settings.as_ptr().cast::<Layout>().read() };
        self.scan
            .start(sample, sample.registers[Register::Sp as usize]);
        self.scan.add_registers(sample);
        (self.time, self.last_method, self.stamper.last_pool) = (sample.header.time, 0, 0);
        let method = sample.registers[Register::Bx as usize];
        if self
            .layout
            .is_interpreter(sample.registers[Register::Ip as usize])
        {
            self.add_method(capturer, method, ENTERING, 0);
        }
    }

    /// Pushes two records at most.
    #[inline(always)]
    fn take_next(&mut self, capturer: &mut Capturer) {
        self.scan.fill();
        if !self.find_address() {
            return;
        }
        let scan = &self.scan;
        let (address, callers_sp, method) = (scan.below(0), scan.below(2), scan.below(4));
        let slot = scan.slot();
        if scan.page != 0 && callers_sp.wrapping_sub(slot) < MAX_LOCALS_BYTES {
            let pointer = scan.below(self.layout.saved_bytecode_pointer.into());
            self.add_method(capturer, method, slot - 8, pointer);
        }
        if !self.layout.is_interpreter(address) {
            self.add_blob(capturer, address);
        }
    }

    /// Goes on to the page's next word that points into the code cache.
    #[inline(never)]
    fn find_address(&mut self) -> bool {
        self.scan
            .find::<0>(self.layout.cache, self.layout.cache_bytes.into())
    }

    #[inline(never)]
    fn add_blob(&mut self, capturer: &mut Capturer, address: u64) {
        let mark = mix(self.time, address);
        if core::mem::replace(&mut self.seen[mark as usize % SEEN_SLOTS], mark) == mark {
            return;
        }
        let stamp = self.stamper.stamp_blob(&self.layout, address, &mut User);
        if stamp == 0 {
            return;
        }
        let Stamper {
            blob,
            blob_method,
            blob_name,
            ..
        } = self.stamper;
        capturer.push(CapturedFrame {
            object: blob,
            stamp,
            position: address,
            anchor: 0,
        });
        if is_first_sight(mix(mix(capturer.process, blob), stamp)) {
            capturer.send_excerpt(blob, self.layout.nmethod_bytes.into());
            match blob_method {
                0 => capturer.send_excerpt(blob_name, to_page_end(blob_name).min(STUB_NAME_BYTES)),
                method => self.send_method(capturer, method),
            }
        }
    }

    #[inline(never)]
    fn add_method(
        &mut self,
        capturer: &mut Capturer,
        method: u64,
        anchor: u64,
        bytecode_pointer: u64,
    ) {
        // A read that fails costs far more than one that does not.
        if !method.is_multiple_of(8) || method < 16 * PAGE as u64 {
            return;
        }
        if method != self.last_method {
            self.last_method = method;
            self.last_stamp = self
                .stamper
                .stamp_method(&self.layout, method, 0, &mut User);
            let stamp = fresh(&self.last_stamp);
            if stamp != 0 && is_first_sight(mix(mix(capturer.process, method), stamp)) {
                self.send_method(capturer, method);
            }
        }
        let Stamper {
            bytecode,
            bytecode_size,
            ..
        } = self.stamper;
        let (stamp, position) = (
            fresh(&self.last_stamp),
            Position::new(bytecode, bytecode_size, bytecode_pointer).0,
        );
        if stamp != 0 {
            capturer.push(CapturedFrame {
                object: method,
                stamp,
                position,
                anchor,
            });
        }
    }

    /// Sends all that the agent reads to name a method.
    #[inline(never)]
    fn send_method(&self, capturer: &mut Capturer, method: u64) {
        let layout = &self.layout;
        let fixed = send_word(capturer, method + u64::from(layout.method_const));
        capturer.send_excerpt(fixed, 8 * (word(fixed, layout.const_words) & 0xffff_ffff));
        let pool = word(fixed, layout.const_pool);
        let class = send_word(capturer, pool + u64::from(layout.pool_holder));
        self.send_symbol(capturer, class + u64::from(layout.class_name));
        self.send_symbol(capturer, layout.slot(pool, word(fixed, layout.const_name)));
        self.send_symbol(
            capturer,
            layout.slot(pool, word(fixed, layout.const_signature)),
        );
        let source = send_word(capturer, layout.source_index(pool, class));
        self.send_symbol(capturer, layout.slot(pool, source));
    }

    /// Sends `pointer` and the symbol that it leads to.
    #[inline(never)]
    fn send_symbol(&self, capturer: &mut Capturer, pointer: u64) {
        let symbol = send_word(capturer, pointer);
        let length = self.layout.length_of_symbol(word(symbol, 0_u32));
        capturer.send_excerpt(symbol, (u64::from(self.layout.symbol_body) + length).max(8));
    }
}

#[inline(never)]
fn send_word(capturer: &mut Capturer, address: u64) -> u64 {
    capturer.send_excerpt(address, 8);
    word(address, 0_u32)
}
