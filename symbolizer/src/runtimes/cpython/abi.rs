//! What the sampler and the agent must agree on about CPython's objects. The eBPF crate compiles this
//! same file, so it uses only `core`.

use crate::stamp::{Peek, field, mix};

/// The start of a code object, which holds all the fields that are read.
pub(crate) type CodeHead = [u64; 18];
/// The start of a string or of bytes: its header, and the words that a stamp takes in.
type PartHead = [u64; HEADER_WORDS + STAMPED_WORDS];
const HEADER_WORDS: usize = 16;
const STAMPED_WORDS: usize = 16;

/// The position of a record that has only an anchor, if the records since the last anchor are void: the
/// evaluator was caught before it had linked its first frame.
pub(crate) const UNLINKED: u64 = 1;

/// The position of a first record that has neither function nor anchor: the process has several
/// interpreters, so the thread may have newer frames in another.
pub(crate) const ONE_OF_SEVERAL: u64 = 2;

pub(crate) const MAX_BYTECODE_BYTES: u64 = 64 << 20;

/// Where an object has its length, and a string its state.
pub(crate) const LENGTH: u32 = 16;
const STATE: u32 = 32;
const BYTES_HEADER: u64 = 32;
/// Bits of a string's state. The three above its lowest two give the bytes of each character.
const COMPACT: u64 = 1 << 5;
const ASCII: u64 = 1 << 6;

/// Where one process keeps each field, in bytes from the start of its struct.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Layout {
    /// The address of the pointer to the newest interpreter.
    pub interpreters: u64,
    /// The 12 of 3.12.
    pub minor: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub thread_next: u32,
    pub thread_id: u32,
    /// Not in 3.11 and 3.12, where the newest C frame has it.
    pub thread_frame: u32,
    /// Up to 3.12.
    pub thread_c_frame: u32,
    /// In 3.11 and 3.12: where the live frames end. The end of their chunk of memory follows it.
    pub thread_data_top: u32,
    pub c_frame_previous: u32,
    pub c_frame_frame: u32,
    /// How much of a frame holds these fields.
    pub frame_bytes: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    pub frame_owner: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_lines: u32,
    pub code_first_line: u32,
    /// Zero before 3.12.
    pub code_version: u32,
    /// Zero in 3.10, where the bytecode is an object of its own.
    pub code_bytecode: u32,
    pub ascii_header: u32,
    pub compact_header: u32,
    pub unused: u32,
}

/// Reads the parts of code objects at one moment. In the sampler each read costs the target about as
/// much as a system call, so a part takes one, and a file that the last function was in takes none.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Parts {
    head: PartHead,
    /// How much of it has been read.
    pub head_bytes: u64,
    pub last_file: u64,
    last_file_digest: u64,
}

/// One of the objects that a code object points to.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub address: u64,
    /// Otherwise it is bytes.
    pub is_text: bool,
}

/// Where a part's characters or bytes are.
#[derive(Clone, Copy)]
pub(crate) struct Contents {
    pub start: u64,
    pub length: u64,
    /// The bytes of each character.
    pub width: u64,
}

impl Layout {
    /// The name, the file and the line table.
    #[inline(always)]
    pub(crate) fn parts(&self, code: &CodeHead) -> [Part; 3] {
        let part = |offset, is_text| Part {
            address: field(code, offset),
            is_text,
        };
        [
            part(self.code_name, true),
            part(self.code_file, true),
            part(self.code_lines, false),
        ]
    }
}

impl Parts {
    /// `None` if `part` cannot be read, or is a string that keeps its characters elsewhere.
    #[inline(always)]
    pub(crate) fn contents(
        &mut self,
        layout: &Layout,
        part: Part,
        memory: &mut impl Peek,
    ) -> Option<Contents> {
        let length = size_of::<PartHead>() as u64;
        self.head_bytes = memory.peek_some(&mut self.head, length, part.address);
        if self.head_bytes <= STATE.into() {
            return None;
        }
        let state = field(&self.head, STATE);
        let (header, width) = match part.is_text {
            false => (BYTES_HEADER, 1),
            true if state & COMPACT == 0 => return None,
            true if state & ASCII == 0 => (layout.compact_header.into(), state >> 2 & 7),
            true => (layout.ascii_header.into(), 1),
        };
        Some(Contents {
            start: part.address.wrapping_add(header),
            length: field(&self.head, LENGTH).wrapping_mul(width),
            width,
        })
    }

    /// Tells a code object from the others that have had its address, or will.
    ///
    /// It goes by what the object says. The parts' addresses are not enough, since they are reused
    /// together. Nor is the version that 3.12 has added: each new interpreter counts from the start, and a
    /// freed object keeps it while its parts are overwritten.
    #[inline(always)]
    pub(crate) fn stamp(
        &mut self,
        layout: &Layout,
        code: &CodeHead,
        memory: &mut impl Peek,
    ) -> u64 {
        let [name, file, lines] = layout.parts(code);
        let version = match layout.code_version {
            0 => 0,
            offset => field(code, offset) as u32,
        };
        let numbers = field(code, layout.code_first_line) << 32 | u64::from(version);
        if file.address != self.last_file {
            self.last_file = file.address;
            self.last_file_digest = self.digest(layout, file.address, true, memory);
        }
        let stamp = mix(mix(0, numbers), self.last_file_digest);
        let stamp = mix(stamp, self.digest(layout, name.address, true, memory));
        mix(stamp, self.digest(layout, lines.address, false, memory))
    }

    /// Of a part's address, its length and its first 128 bytes. Zero if it cannot be read. What fills its
    /// last word belongs to its allocation, and does not change.
    #[inline(never)]
    fn digest(
        &mut self,
        layout: &Layout,
        address: u64,
        is_text: bool,
        memory: &mut impl Peek,
    ) -> u64 {
        let Some(contents) = self.contents(layout, Part { address, is_text }, memory) else {
            return 0;
        };
        let first = contents.start.wrapping_sub(address);
        let end = first + contents.length.min(8 * STAMPED_WORDS as u64);
        if end > self.head_bytes {
            return 0;
        }
        let mut digest = mix(mix(1, address), contents.length);
        for index in 0..STAMPED_WORDS as u64 {
            if 8 * index >= contents.length {
                break;
            }
            digest = mix(
                digest,
                self.head[first as usize / 8 % HEADER_WORDS + index as usize],
            );
        }
        digest
    }
}
