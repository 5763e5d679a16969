//! Runs the reader on a memory image, for the fuzzer and for tests.
//!
//! The image is a tiny heap of Node 22. Its script has `outer`, whose compiled code has `inner` inlined.

use std::sync::Arc;

use super::abi::Stamper;
use super::frames::Running;
use super::layout::{Engine, Types};
use crate::event::{Capture, CapturedFrame, Excerpt, Registers, UserState};
use crate::profile::{CodeKind, Frame, StackEnd, Symbol};
use crate::runtimes::reader::{Excerpts, Memory, Sampled, UserStack};
use crate::units::Address;
use crate::unwind::{Activation, CodeClass};

const START: u64 = 0x1000;
const BYTES: u16 = 0x800;
/// `outer` is on line 1 and has a call on line 2. `inner` is on line 3.
const SOURCE: &str = "outer\n call\ninner";
const BPS: [u64; 2] = [0x7040, 0x7080];
const ONE_BYTE_STRING: u16 = 8;
const ARRAY: u16 = 199;
const TYPES: Types = Types {
    shared: 200,
    scope: 201,
    script: 202,
    bytecode: 203,
    interpreter_data: 204,
    code: 205,
    bytes: 206,
    trusted_bytes: 207,
};

pub(super) fn engine() -> Engine {
    let engine = Engine::of_version([12, 4]).expect("Node 22 is read");
    Engine {
        types: TYPES,
        ..engine
    }
}

fn smi(number: usize) -> u64 {
    (number as u64) << 32
}

#[derive(Clone, Default)]
pub(super) struct Image {
    bytes: Vec<u8>,
    pub script: u64,
    pub source: u64,
    pub file: u64,
    /// That of `outer`'s bytecode.
    pub table: u64,
    pub inner: u64,
    pub outer: u64,
    /// A return address within the inlined call.
    pub call: u64,
}

impl Image {
    fn add(&mut self, kind: u16, words: &[u64], rest: &[u8]) -> u64 {
        let map = START + self.bytes.len() as u64 + 1;
        let words = [&[0, smi(kind.into()), map], words].concat();
        self.bytes
            .extend([bytemuck::cast_slice(&words), rest].concat());
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        map + 16
    }

    fn array(&mut self, kind: u16, bytes: &[u8]) -> u64 {
        self.add(kind, &[smi(bytes.len())], bytes)
    }

    pub(super) fn function(&mut self, name: &str, id: usize, bytecode: u64) -> u64 {
        let start = smi(SOURCE.find(name).unwrap_or(0));
        let name = self.array(ONE_BYTE_STRING, name.as_bytes());
        let scope = self.add(TYPES.scope, &[smi(1 << 12), 0, 0, name, 0, start], &[]);
        self.add(
            TYPES.shared,
            &[bytecode, scope, 0, self.script, 0, smi(id), 0],
            &[],
        )
    }

    pub(super) fn new() -> Self {
        let mut image = Self::default();
        let [source, file] =
            [SOURCE, "/a.js"].map(|it| image.array(ONE_BYTE_STRING, it.as_bytes()));
        (image.source, image.file) = (source, file);
        image.script = image.add(TYPES.script, &[source, file, 0, 0, 0, 0, 0, smi(9)], &[]);
        // Of three bytecodes, the first is at the function's start, and the others are at character 7.
        let table = image.array(TYPES.bytes, &[0, 4, 4, 28]);
        image.table = table;
        let bytecode = image.add(TYPES.bytecode, &[smi(3), 0, table, 0, 0, 0, 0], &[14; 3]);
        image.inner = image.function("inner", 2, 0);
        image.outer = image.function("outer", 1, bytecode);

        let literals = image.add(ARRAY, &[smi(1), image.inner], &[]);
        let inlinings = image.array(TYPES.bytes, bytemuck::cast_slice(&[16_u64, 0]));
        let data = image.add(
            ARRAY,
            &[smi(8), 0, 0, literals, 0, 0, 0, image.outer, inlinings],
            &[],
        );
        // From byte 8 on, the code is that of character 12 in the first inlined call.
        let table = image.array(TYPES.bytes, &[18, 0x80 | 52, 0x80, 0x80, 0x80, 0x10]);
        let stream = image.add(0, &[0, 0, 0], &[0x90; 64]);
        let start = stream + 31;
        let code = image.add(
            TYPES.code,
            &[data, table, 0, stream, start, smi(64) | 12],
            &[],
        );
        image.put(stream + 7, &code.to_le_bytes());
        image.bytes.resize(BYTES.into(), 0);
        Self {
            call: start + 40,
            ..image
        }
    }

    pub(super) fn put(&mut self, address: u64, bytes: &[u8]) {
        let place = self.bytes.iter_mut().skip((address - START) as usize);
        place.zip(bytes).for_each(|(to, from)| *to = *from);
    }

    fn memory(&self) -> [Excerpt; 1] {
        [Excerpt {
            start: START,
            bytes: self.bytes.clone().into(),
        }]
    }

    /// What the sampler makes of a stack in which the interpreter runs `outer`, and has called its compiled
    /// code. With `is_copied`, it meets that function for the first time.
    pub(super) fn capture(&self, is_copied: bool) -> Capture {
        let image = self.memory();
        let mut memory: &mut dyn Memory = &mut Excerpts(&image);
        let stamp = Stamper::default().stamp(&engine().layout, self.outer, &mut memory);
        let record = |anchor| CapturedFrame {
            object: self.outer,
            stamp,
            position: 0,
            anchor,
        };
        let function = Excerpt {
            start: self.outer - 1,
            bytes: Default::default(),
        };
        Capture {
            frames: BPS.map(record).into(),
            excerpts: image
                .into_iter()
                .chain([function])
                .filter(|_| is_copied)
                .collect(),
            ..Capture::default()
        }
    }

    /// The two frames of `capture`, where this is the memory of the living process.
    pub(super) fn frames(&self, reader: &mut Running, capture: &Capture) -> Vec<Arc<Frame>> {
        let activation = |(ip, class, bp)| Activation {
            ip,
            class,
            is_interrupted: false,
            is_linked: true,
            registers: Registers::of_stack(bp - 48, Some(bp)),
        };
        let builtin = |name| {
            Arc::new(Frame::new(
                Address(1),
                Ok(Arc::new(Symbol::new(CodeKind::Native, name, 0, 2))),
            ))
        };
        let machine = [
            (self.call, CodeClass::Unannounced, BPS[0]),
            (1, CodeClass::Native, BPS[1]),
        ];
        let activations: Vec<_> = [Activation::default()]
            .into_iter()
            .chain(machine.map(activation))
            .collect();
        // The interpreter is at the second bytecode.
        let offset = Excerpt {
            start: BPS[1] - 40,
            bytes: smi(64).to_le_bytes().into(),
        };
        let user = UserState {
            stack: vec![offset],
            ..UserState::default()
        };
        let (sample, image) = (Sampled::of(capture, &user), self.memory());
        let memory = &mut Excerpts(&image);
        reader.preview(sample, &mut |_| true, memory);
        let compiled = reader
            .frame(&activations[..2], sample, memory)
            .expect("it has a record");
        let frames = vec![
            builtin("leaf"),
            compiled,
            builtin("Builtins_InterpreterEntryTrampoline"),
        ];
        let mut stack = UserStack {
            frames,
            activations,
            end: StackEnd::Root,
        };
        reader.finish(&mut stack, sample, memory);
        stack.frames.split_off(1)
    }
}

/// Each four bytes of `input` spoil the image: before the sample, or between it and the late read.
pub(crate) fn exercise(input: &[u8]) {
    let (mut before, mut after) = (Image::new(), Image::new());
    for &[low, high, value, when] in input.as_chunks().0 {
        let address = START + u64::from(u16::from_le_bytes([low, high]) % BYTES);
        let bytes = vec![value; 1 << (when % 4)];
        after.put(address, &bytes);
        if when < 128 {
            before.put(address, &bytes);
        }
    }
    for frame in after.frames(
        &mut Running::new(engine()),
        &before.capture(input.len() % 2 == 1),
    ) {
        if let Ok(symbol) = &frame.symbol {
            assert!(frame.address.offset_from(Address(symbol.start)) < symbol.size);
        }
    }
}
