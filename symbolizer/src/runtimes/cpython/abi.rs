//! What the sampler and the agent must agree on about CPython's objects. The eBPF crate compiles this
//! same file, so it uses only `core`.

/// The start of a code object, which holds all the fields that are read.
pub(crate) type CodeHead = [u64; 18];
/// What is read of a string or of bytes at one time.
pub(crate) type Chunk = [u64; 8];

/// The position of a record that has only an anchor, if the records since the last anchor are void: the
/// evaluator was caught before it had linked its first frame.
pub(crate) const UNLINKED: u64 = 1;

/// The position of a first record that has neither function nor anchor: the process has several
/// interpreters, so the thread may have newer frames in another.
pub(crate) const ONE_OF_SEVERAL: u64 = 2;

pub(crate) const MAX_BYTECODE_BYTES: u64 = 64 << 20;

/// The length, the hash and the state of a string, or the length of bytes, lie here.
const LENGTH: u64 = 16;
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

/// Copies a process's memory.
pub(crate) trait Peek {
    /// Fills the first `length` bytes of `to`, which has room for them, and says whether they were there.
    fn peek(&mut self, to: &mut Chunk, length: u64, from: u64) -> bool;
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

/// The field at `offset`, with whatever follows it in its word.
#[inline(always)]
pub(crate) fn field<const N: usize>(words: &[u64; N], offset: u32) -> u64 {
    let word = words.get(offset as usize / 8).copied().unwrap_or(0);
    word >> (offset % 8 * 8)
}

#[inline(always)]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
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

    /// `None` if `part` cannot be read, or is a string that keeps its characters elsewhere.
    #[inline(always)]
    pub(crate) fn contents(&self, part: Part, memory: &mut impl Peek) -> Option<Contents> {
        let mut header = Chunk::default();
        if !memory.peek(&mut header, 24, part.address.wrapping_add(LENGTH)) {
            return None;
        }
        let [count, _hash, state, ..] = header;
        let (header, width) = match part.is_text {
            false => (BYTES_HEADER, 1),
            true if state & COMPACT == 0 => return None,
            true if state & ASCII == 0 => (self.compact_header.into(), state >> 2 & 7),
            true => (self.ascii_header.into(), 1),
        };
        Some(Contents {
            start: part.address.wrapping_add(header),
            length: count.wrapping_mul(width),
            width,
        })
    }

    /// Tells a code object from the others that have had its address, or will.
    ///
    /// It goes by what the object says. The parts' addresses are not enough, since they are reused
    /// together. Nor is the version that 3.12 has added: each new interpreter counts from the start, and a
    /// freed object keeps it while its parts are overwritten.
    #[inline(always)]
    pub(crate) fn stamp(&self, code: &CodeHead, memory: &mut impl Peek) -> u64 {
        let [name, file, lines] = self.parts(code);
        let version = match self.code_version {
            0 => 0,
            offset => field(code, offset) as u32,
        };
        let numbers = field(code, self.code_first_line) << 32 | u64::from(version);
        let mut stamp = mix(mix(0, numbers), name.address);
        stamp = mix(mix(stamp, file.address), lines.address);
        stamp = mix(stamp, self.digest(name.address, true, memory));
        stamp = mix(stamp, self.digest(file.address, true, memory));
        mix(stamp, self.digest(lines.address, false, memory))
    }

    /// Of a part's length, and of its first and last 64 bytes. Zero if it cannot be read.
    #[inline(never)]
    fn digest(&self, address: u64, is_text: bool, memory: &mut impl Peek) -> u64 {
        let Some(Contents { start, length, .. }) = self.contents(Part { address, is_text }, memory)
        else {
            return 0;
        };
        let (mut chunk, taken) = (Chunk::default(), length.min(size_of::<Chunk>() as u64));
        if !memory.peek(&mut chunk, taken, start) {
            return 0;
        }
        let digest = chunk.into_iter().fold(mix(1, length), mix);
        match length > taken && memory.peek(&mut chunk, taken, start.wrapping_add(length - taken)) {
            true => chunk.into_iter().fold(digest, mix),
            false => digest,
        }
    }
}
