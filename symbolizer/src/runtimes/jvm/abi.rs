//! What the sampler and the agent must agree on about HotSpot's objects. The eBPF crate compiles this
//! same file, so it uses only `core`.

use crate::stamp::{Peek, field, mix};

/// The anchor of the record for rbx, which holds a method while the interpreter builds its frame.
pub(crate) const ENTERING: u64 = 1;
pub(crate) const HEAPS: usize = 3;
/// So much of a stub's name is read.
pub(crate) const STUB_NAME_BYTES: u64 = 96;

/// It holds the fields of a compiled method's header that are stamped, with its block's header.
const WINDOW_WORDS: usize = 64;
/// A segment's byte in the map is zero at the start of a block, this if the segment is free, and
/// otherwise a number of segments to step back.
const FREE_SEGMENT: u64 = 255;
const MAX_STEPS: u32 = 48;
/// So much of a symbol is stamped, with its header.
const SYMBOL_WORDS: usize = 16;
/// A method's stamp has a bit for each of its three symbols that could not be read. Those of the JDK's own
/// classes lie in a mapped archive, in pages that the JVM need never have touched.
const UNREAD_SYMBOLS: u64 = 0b111;

/// A part of the code cache, in bytes from the start of that.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Heap {
    /// The address of its segment map.
    pub segments: u64,
    pub start: u32,
    pub end: u32,
}

/// Where one process has its code, and where it keeps each field, in bytes from the start of its struct.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Layout {
    pub cache: u64,
    pub heaps: [Heap; HEAPS],
    pub cache_bytes: u32,
    /// From the start of the code cache.
    pub interpreter_start: u32,
    pub interpreter_bytes: u32,
    pub segment_shift: u16,
    /// The header that lies before each blob.
    pub block_bytes: u16,
    pub block_used: u16,
    pub blob_size: u16,
    pub blob_header_size: u16,
    pub blob_name: u16,
    pub nmethod_bytes: u16,
    pub nmethod_method: u16,
    pub nmethod_compile_id: u16,
    pub method_const: u16,
    /// The bytecode follows a `ConstMethod`, and the line table follows that.
    pub const_bytes: u16,
    pub const_words: u16,
    pub const_pool: u16,
    pub const_code_size: u16,
    pub const_name: u16,
    pub const_signature: u16,
    /// The constants follow a `ConstantPool`.
    pub pool_bytes: u16,
    pub pool_holder: u16,
    /// The index of the source file's name is in the pool from 17, and before that in the class. The
    /// other is zero.
    pub pool_source: u16,
    pub class_source: u16,
    pub class_name: u16,
    pub symbol_length: u16,
    pub symbol_body: u16,
    /// How many words below an interpreted frame's return address its bytecode pointer is saved.
    pub saved_bytecode_pointer: u16,
    pub unused: u32,
}

impl Layout {
    #[inline(always)]
    pub(crate) fn is_generated(&self, address: u64) -> bool {
        address.wrapping_sub(self.cache) < self.cache_bytes.into()
    }

    #[inline(always)]
    pub(crate) fn is_interpreter(&self, address: u64) -> bool {
        let start = self.cache.wrapping_add(self.interpreter_start.into());
        address.wrapping_sub(start) < self.interpreter_bytes.into()
    }

    /// How much of a block says which blob it holds.
    #[inline(always)]
    pub(crate) fn head_bytes(&self) -> u64 {
        (u64::from(self.block_bytes) + u64::from(self.nmethod_bytes)).min(8 * WINDOW_WORDS as u64)
    }

    /// The address of the index that a class's source file has in its pool.
    #[inline(always)]
    pub(crate) fn source_index(&self, pool: u64, class: u64) -> u64 {
        match self.pool_source {
            0 => class.wrapping_add(self.class_source.into()),
            offset => pool.wrapping_add(offset.into()),
        }
    }

    /// From a symbol's first word.
    #[inline(always)]
    pub(crate) fn length_of_symbol(&self, first_word: u64) -> u64 {
        first_word >> (8 * (self.symbol_length % 8)) & 0xffff
    }

    /// The address of a constant.
    #[inline(always)]
    pub(crate) fn slot(&self, pool: u64, index: u64) -> u64 {
        pool.wrapping_add(u64::from(self.pool_bytes) + 8 * (index & 0xffff))
    }
}

/// Where an interpreted frame stands, packed into its record's position.
#[derive(Clone, Copy)]
pub(crate) struct Position(pub u64);

impl Position {
    #[inline(always)]
    pub(crate) fn new(bytecode: u64, size: u64, saved_pointer: u64) -> Self {
        let offset = saved_pointer.wrapping_sub(bytecode);
        Self(bytecode << 32 | size << 16 | if offset < size { offset } else { 0 })
    }

    /// The offset in the bytecode. The register for that counts, unless it points elsewhere.
    pub(crate) fn offset(self, register: Option<u64>) -> u64 {
        let live = register.map(|it| it.wrapping_sub(self.0 >> 32) & u64::from(u32::MAX));
        let live = live.filter(|&offset| offset < self.0 >> 16 & 0xffff);
        live.unwrap_or(self.0 & 0xffff)
    }
}

/// Finds and stamps blobs and methods, at one moment. Besides the stamp, each call leaves its findings here.
#[repr(C)]
pub(crate) struct Stamper {
    window: [u64; WINDOW_WORDS],
    pub blob: u64,
    /// Zero unless the blob is a compiled method.
    pub blob_method: u64,
    pub blob_name: u64,
    pub bytecode: u64,
    pub bytecode_size: u64,
    /// A caller is often in the same class, which then takes no read.
    pub last_pool: u64,
    last_class_digest: u64,
    segment: u64,
    /// The first segment whose byte is in the window.
    first_read: u64,
}

impl Default for Stamper {
    fn default() -> Self {
        Self {
            window: [0; WINDOW_WORDS],
            blob: 0,
            blob_method: 0,
            blob_name: 0,
            bytecode: 0,
            bytecode_size: 0,
            last_pool: 0,
            last_class_digest: 0,
            segment: 0,
            first_read: 0,
        }
    }
}

impl Stamper {
    #[inline(always)]
    fn get(&self, offset: u16) -> u64 {
        field(&self.window, offset.into())
    }

    /// Zero if it cannot be read.
    #[inline(always)]
    fn word(&mut self, address: u64, memory: &mut impl Peek) -> u64 {
        match memory.peek(&mut self.window, 8, address) {
            true => self.window[0],
            false => 0,
        }
    }

    /// The block of the code cache that holds `address`, or zero.
    #[inline(never)]
    fn block(&mut self, layout: &Layout, address: u64, memory: &mut impl Peek) -> u64 {
        let offset = address.wrapping_sub(layout.cache);
        let holds = |heap: &&Heap| (heap.start.into()..heap.end.into()).contains(&offset);
        let Some(&Heap {
            segments, start, ..
        }) = layout.heaps.iter().find(holds)
        else {
            return 0;
        };
        let shift = layout.segment_shift % 64;
        (self.segment, self.first_read) = ((offset - u64::from(start)) >> shift, u64::MAX);
        for _ in 0..MAX_STEPS {
            match self.step_back(segments, memory) {
                0 => {
                    return layout
                        .cache
                        .wrapping_add(u64::from(start) + (self.segment << shift));
                }
                FREE_SEGMENT => break,
                _ => {}
            }
        }
        0
    }

    /// Follows one byte of the segment map at `segments`, and returns it. What changes lies in `self`,
    /// where the verifier does not follow it: Linux 6.12's would try each way through all of the steps.
    #[inline(never)]
    fn step_back(&mut self, segments: u64, memory: &mut impl Peek) -> u64 {
        if self.segment < self.first_read {
            self.first_read = self.segment.saturating_sub(FREE_SEGMENT);
            let (length, from) = (
                self.segment - self.first_read + 1,
                segments.wrapping_add(self.first_read),
            );
            if !memory.peek(&mut self.window, length, from) {
                return FREE_SEGMENT;
            }
        }
        let step = self.get(self.segment.wrapping_sub(self.first_read) as u16) & 0xff;
        let is_inside = step <= self.segment;
        self.segment = self.segment.wrapping_sub(step);
        if is_inside { step } else { FREE_SEGMENT }
    }

    /// The stamp of the blob that holds `address`, or zero. A compilation's id is never used again, and its
    /// method is cleared or its block freed before any class that it refers to is unloaded.
    #[inline(never)]
    pub(crate) fn stamp_blob(
        &mut self,
        layout: &Layout,
        address: u64,
        memory: &mut impl Peek,
    ) -> u64 {
        let block = self.block(layout, address, memory);
        if block == 0 {
            return 0;
        }
        let read = memory.peek_some(&mut self.window, layout.head_bytes(), block);
        let in_blob = |offset: u16| {
            field(
                &self.window,
                u32::from(layout.block_bytes) + u32::from(offset),
            )
        };
        let blob = block.wrapping_add(layout.block_bytes.into());
        let (size, name) = (
            in_blob(layout.blob_size) & 0xffff_ffff,
            in_blob(layout.blob_name),
        );
        let (method, compile_id) =
            match in_blob(layout.blob_header_size) as u16 == layout.nmethod_bytes {
                true => (
                    in_blob(layout.nmethod_method),
                    in_blob(layout.nmethod_compile_id) << 32,
                ),
                false => (0, 0),
            };
        (self.blob, self.blob_method, self.blob_name) = (blob, method, name);
        let is_used = self.get(layout.block_used) & 0xff != 0;
        match read != 0 && is_used && address.wrapping_sub(blob) < size {
            true => mix(mix(mix(1, compile_id | size), name), method) | 1,
            false => 0,
        }
    }

    /// The stamp of a method, or zero. It goes by the names, since a method and all that it points to are
    /// freed and reused together. The symbols that an `earlier` stamp lacks are left out again.
    #[inline(never)]
    pub(crate) fn stamp_method(
        &mut self,
        layout: &Layout,
        method: u64,
        earlier: u64,
        memory: &mut impl Peek,
    ) -> u64 {
        let fixed = self.word(method.wrapping_add(layout.method_const.into()), memory);
        if fixed == 0 || !memory.peek(&mut self.window, (layout.const_bytes % 256).into(), fixed) {
            return 0;
        }
        let pool = self.get(layout.const_pool);
        let name = layout.slot(pool, self.get(layout.const_name));
        let signature = layout.slot(pool, self.get(layout.const_signature));
        self.bytecode = fixed.wrapping_add(layout.const_bytes.into());
        self.bytecode_size = self.get(layout.const_code_size) & 0xffff;
        if pool != self.last_pool {
            let class = self.word(pool.wrapping_add(layout.pool_holder.into()), memory);
            if class == 0 {
                return 0;
            }
            self.last_pool = pool;
            self.last_class_digest =
                self.digest(layout, class.wrapping_add(layout.class_name.into()), memory);
        }
        let (mut stamp, mut unread) = (mix(mix(mix(1, fixed), name), signature), 0);
        let mut add = |bit: u64, digest: u64| {
            let digest = if earlier & bit == 0 { digest } else { 0 };
            (stamp, unread) = (
                mix(stamp, digest),
                unread | if digest == 0 { bit } else { 0 },
            );
        };
        add(1, self.last_class_digest);
        add(2, self.digest(layout, name, memory));
        add(4, self.digest(layout, signature, memory));
        (mix(stamp, self.bytecode_size) | 8) & !UNREAD_SYMBOLS | unread
    }

    /// Of the address, the length and the first bytes of the symbol that `pointer` leads to. Zero if it
    /// cannot be read.
    #[inline(never)]
    fn digest(&mut self, layout: &Layout, pointer: u64, memory: &mut impl Peek) -> u64 {
        let symbol = self.word(pointer, memory);
        if symbol == 0 {
            return 0;
        }
        let read = memory.peek_some(&mut self.window, 8 * SYMBOL_WORDS as u64, symbol);
        let (body, length) = (
            u64::from(layout.symbol_body),
            self.get(layout.symbol_length) & 0xffff,
        );
        let end = (body + length).min(8 * SYMBOL_WORDS as u64);
        if end > read {
            return 0;
        }
        // The rest of the first word has a count of references, which changes.
        let first = self.window[0].checked_shr(8 * body as u32).unwrap_or(0);
        let mut digest = mix(mix(mix(1, symbol), length), first);
        for index in 1..SYMBOL_WORDS as u64 {
            if 8 * index >= end {
                break;
            }
            digest = mix(digest, self.window[index as usize]);
        }
        digest | 1
    }
}
