//! Runs the reader on a memory image, for the fuzzer and for tests.
//!
//! The image is a tiny JVM at address 0. It has a compiled method `outer`, with `inner` inlined at one call.

use std::sync::Arc;

use super::abi::{Heap, Layout, Stamper};
use super::layout::{Link, Vm};
use super::reader::Running;
use super::tables::{Roots, Tables};
use crate::event::{Capture, CapturedFrame, Excerpt, Registers, UserState};
use crate::profile::Frame;
use crate::runtimes::reader::{Excerpts, Memory, Sampled};
use crate::units::Address;
use crate::unwind::Activation;

pub(super) const OUTER: u64 = 0x100;
pub(super) const BLOB: u64 = 0x408;
/// The return address of the call.
pub(super) const CALL: u64 = BLOB + 0x60 + 5;
const INTERPRETER: u64 = 0x600;
const BP: u64 = 0x7000;

fn vm() -> Vm {
    let inside = |offset| Link {
        pointer: None,
        offset: Some(offset),
    };
    let heap = Heap {
        segments: 0x40,
        start: 0,
        end: 0x400,
    };
    let layout = Layout {
        cache: 0x400,
        heaps: [heap, Heap::default(), Heap::default()],
        cache_bytes: 0x400,
        interpreter_start: 0x200,
        interpreter_bytes: 0x100,
        segment_shift: 6,
        block_bytes: 8,
        block_used: 4,
        blob_size: 8,
        blob_header_size: 12,
        nmethod_bytes: 80,
        nmethod_method: 16,
        nmethod_compile_id: 24,
        method_const: 8,
        const_bytes: 24,
        const_pool: 8,
        const_code_size: 16,
        const_name: 18,
        const_signature: 20,
        pool_bytes: 16,
        pool_source: 8,
        symbol_length: 4,
        symbol_body: 6,
        ..Layout::default()
    };
    Vm {
        version: 17,
        layout,
        frame_complete: 14,
        frame_words: 28,
        code: [32, 36].map(inside),
        metadata: [36, 40].map(inside),
        scopes: [40, 44].map(inside),
        pc_descs: [44, 8].map(inside),
        oop_maps: 56,
        tier: 64,
        original_pc: 68,
        deopt_handlers: [72, 72].map(inside),
        const_flags: 22,
    }
}

pub(super) struct Image(pub [Excerpt; 1]);

impl Image {
    pub(super) fn new() -> Self {
        let mut image = Self([Excerpt {
            start: 0,
            bytes: vec![0; 0x800].into(),
        }]);
        let mut words = |at, words: &[u64]| image.put(at, bytemuck::cast_slice(words));
        for (method, name) in [(OUTER, 1_u64), (0x140, 4)] {
            // 8 bytes of bytecode, at line 5 and from their middle at line 6
            words(
                method + 8,
                &[
                    method + 16,
                    5,
                    0x180,
                    1 << 48 | 2 << 32 | name << 16 | 8,
                    0,
                    0x21_05,
                ],
            );
        }
        words(0x180, &[0x1c0, 3, 0, 0x220, 0x240, 0x260, 0x280]);
        words(0x1c0, &[0x200, 1]);
        words(
            BLOB - 8,
            &[
                1 << 32,
                0,
                80 << 32 | 0xb0,
                OUTER,
                4 << 32 | 7,
                0x80 << 32 | 0x60,
                0xa0 << 32 | 0x90,
            ],
        );
        words(BLOB + 56, &[0x1c8, 4, 0x70]);
        words(
            BLOB + 0x80,
            &[OUTER, 0x140, 0x01_02_01_05_01_00_00, 0, 4 << 32 | 5],
        );
        image.put(0x40, &[0, 1, 2, 255]);
        for (at, text) in (0x204..)
            .step_by(0x20)
            .zip(["a/B", "outer", "(I)V", "B.java", "inner"])
        {
            image.put(at, &[&[text.len() as u8, 0], text.as_bytes()].concat());
        }
        image
    }

    pub(super) fn put(&mut self, address: u64, bytes: &[u8]) {
        let place = self.0[0].bytes.iter_mut().skip(address as usize);
        place.zip(bytes).for_each(|(to, from)| *to = *from);
    }

    /// What the sampler makes of a stack in which the interpreter runs `outer`, and has called its compiled
    /// code. With `is_copied`, it meets both for the first time.
    pub(super) fn capture(&self, is_copied: bool) -> Capture {
        let (layout, mut stamper) = (vm().layout, Stamper::default());
        let mut memory: &mut dyn Memory = &mut Excerpts(&self.0);
        let stamp = stamper.stamp_blob(&layout, CALL, &mut memory);
        let compiled = CapturedFrame {
            object: stamper.blob,
            stamp,
            position: CALL,
            anchor: 0,
        };
        let stamp = stamper.stamp_method(&layout, OUTER, 0, &mut memory);
        let interpreted = CapturedFrame {
            object: OUTER,
            stamp,
            position: 4,
            anchor: BP,
        };
        Capture {
            frames: vec![compiled, interpreted],
            excerpts: self.0.iter().filter(|_| is_copied).cloned().collect(),
            ..Capture::default()
        }
    }

    pub(super) fn reader(&self) -> Running {
        Running::new(vm(), &mut Excerpts(&self.0))
    }

    /// The two frames of `capture`, where this is the memory of the living process.
    pub(super) fn frames(&self, reader: &mut Running, capture: &Capture) -> [Arc<Frame>; 2] {
        let stack = [CALL, INTERPRETER].map(|ip| Activation {
            ip,
            is_linked: true,
            registers: Registers::of_stack(BP - 64, Some(BP)),
            ..Activation::default()
        });
        let user = UserState::default();
        let sample = Sampled::of(capture, &user);
        let memory = &mut Excerpts(&self.0);
        reader.record(CALL, sample, memory);
        let frames = [1, 2].map(|end| reader.frame(&stack[..end], sample, memory));
        reader.keep_copies(sample);
        frames.map(|frame| frame.expect("both lie in the code cache"))
    }
}

/// Each four bytes of `input` spoil the image: before the sample, or between it and the late read.
pub(crate) fn exercise(input: &[u8]) {
    let (mut before, mut after) = (Image::new(), Image::new());
    for &[low, high, value, when] in input.as_chunks().0 {
        let address = u64::from(u16::from_le_bytes([low, high]) % 0x800);
        let bytes = vec![value; 1 << (when % 4)];
        after.put(address, &bytes);
        if when < 128 {
            before.put(address, &bytes);
        }
    }
    for frame in after.frames(&mut before.reader(), &before.capture(input.len() % 2 == 1)) {
        if let Ok(symbol) = &frame.symbol {
            assert!(frame.address.offset_from(Address(symbol.start)) < symbol.size);
        }
    }
    let memory = &mut Excerpts(&after.0);
    if let Some(tables) = Tables::read(
        Roots {
            fields: 0,
            types: 8,
        },
        memory,
    ) {
        super::layout::version(&tables, memory);
        Vm::read(17, &tables, memory);
    }
}
