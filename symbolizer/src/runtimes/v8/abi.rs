//! What the sampler and the agent must agree on about V8's objects. The eBPF crate compiles this same
//! file, so it uses only `core`.
//!
//! A pointer to an object is its address plus one. A small integer, or Smi, fills a word's upper half.

use crate::stamp::{Peek, field, mix};

/// The anchor of the record for rdi, which holds a function until its frame is built.
pub(crate) const ENTERING: u64 = 1;
/// So much of the code before a return address tells one compilation from another.
pub(crate) const CALL_WORDS: usize = 4;
pub(crate) const ADDRESS_BITS: u64 = (1 << 47) - 1;

pub(crate) const SHARED_BYTES: u64 = 64;
pub(crate) const SCRIPT_SOURCE: u64 = 8;
pub(crate) const SCRIPT_NAME: u64 = 16;
pub(crate) const SCRIPT_ID: u64 = 64;
pub(crate) const SCOPE_FLAGS: u64 = 8;
pub(crate) const SCOPE_LOCALS: u64 = 24;
/// Where a map has the type of its objects.
pub(crate) const MAP_TYPE: u64 = 12;
/// A string's length fills the upper half of this word.
pub(crate) const STRING_LENGTH: u64 = 8;
/// Where a string has its characters, or the string that has them.
pub(crate) const STRING_BODY: u64 = 16;

/// Longer names and paths are cut here.
pub(crate) const MAX_TEXT: u64 = 1024;

/// The bits of a string's type, which say how its characters are kept.
pub(crate) mod string {
    /// Lower types are those of strings.
    pub(crate) const FIRST_OTHER_TYPE: u16 = 128;
    pub(crate) const SHAPE: u16 = 7;
    pub(crate) const SEQUENTIAL: u16 = 0;
    pub(crate) const CONS: u16 = 1;
    pub(crate) const EXTERNAL: u16 = 2;
    pub(crate) const SLICED: u16 = 3;
    pub(crate) const THIN: u16 = 5;
    const ONE_BYTE: u16 = 8;
    pub(crate) const UNCACHED: u16 = 16;

    /// The bytes in a character: one of Latin-1, or two of UTF-16.
    #[inline(always)]
    pub(crate) fn width(bits: u16) -> u64 {
        1 + u64::from(bits & ONE_BYTE == 0)
    }
}

/// Bits of a scope's flags, which say what follows its locals.
const HAS_CLASS_VARIABLE: u64 = 1 << 10;
const HAS_NAME: u64 = 0b11 << 12;
const HAS_INFERRED_NAME: u64 = 1 << 14;
/// From so many locals, one hash table stands for their names.
const HASHED_LOCALS: u64 = 75;

/// Where one version keeps each field, in bytes from the start of its object.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Layout {
    /// A closure's `SharedFunctionInfo`, which is what all closures of one function share.
    pub function_shared: u32,
    pub shared_scope: u32,
    pub shared_script: u32,
    pub shared_literal_id: u32,
    /// The flags are a Smi in older versions.
    pub scope_flags_shift: u32,
    pub scope_first_local: u32,
}

/// Where a function's `ScopeInfo` has what follows its locals. Zero if it has no such name.
pub(crate) struct NameSlots {
    pub start: u64,
    pub name: u64,
    /// That of the variable or the property that an anonymous function was assigned to.
    pub inferred: u64,
    pub end: u64,
}

#[inline(always)]
pub(crate) fn is_pointer(word: u64) -> bool {
    word % 8 == 1 && (1 << 12..1 << 47).contains(&word)
}

/// The new address of an object that begins with `map`, if the collector has moved it.
#[inline(always)]
pub(crate) fn moved_to(map: u64) -> Option<u64> {
    Some(map.wrapping_add(1)).filter(|&it| is_pointer(it))
}

/// The address of a field.
#[inline(always)]
pub(crate) fn at(object: u64, offset: u64) -> u64 {
    object.wrapping_sub(1).wrapping_add(offset)
}

/// What a frame's record has as its position: its return address, below a hash of the code before that.
#[inline(always)]
pub(crate) fn call_mark(address: u64, code: &[u64; CALL_WORDS]) -> u64 {
    let hash = code.iter().fold(1, |hash, &word| mix(hash, word));
    hash & !ADDRESS_BITS | address & ADDRESS_BITS
}

impl Layout {
    /// `flags` and `locals` are the words that the scope has.
    #[inline(always)]
    pub(crate) fn name_slots(&self, flags: u64, locals: u64) -> NameSlots {
        let (flags, locals) = (flags >> (self.scope_flags_shift % 64), locals >> 32);
        let bytes = |bits: u64, bytes: u64| if flags & bits == 0 { 0 } else { bytes };
        let names = if locals < HASHED_LOCALS { locals } else { 1 };
        let name =
            u64::from(self.scope_first_local) + 8 * (names + locals) + bytes(HAS_CLASS_VARIABLE, 8);
        let inferred = name + bytes(HAS_NAME, 16);
        NameSlots {
            start: name,
            name: bytes(HAS_NAME, name),
            inferred: bytes(HAS_INFERRED_NAME, inferred),
            end: inferred + bytes(HAS_INFERRED_NAME, 8),
        }
    }
}

/// Stamps functions at one moment.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Stamper {
    shared: [u64; SHARED_BYTES as usize / 8],
    id: [u64; 1],
    /// A caller is often in the same script, which then takes no read.
    pub last_script: u64,
}

impl Stamper {
    /// The id of a function's script above its own id in that script, or zero. The collector moves both
    /// objects and changes neither id, and an isolate never uses a script's id again.
    #[inline(never)]
    pub(crate) fn stamp(&mut self, layout: &Layout, shared: u64, memory: &mut impl Peek) -> u64 {
        if !is_pointer(shared) || !memory.peek(&mut self.shared, SHARED_BYTES, at(shared, 0)) {
            return 0;
        }
        let script = field(&self.shared, layout.shared_script);
        let literal_id = field(&self.shared, layout.shared_literal_id) as u32;
        // V8's own functions have no source.
        if literal_id.cast_signed() < 0 || !is_pointer(script) {
            return 0;
        }
        if script != self.last_script {
            let is_read = memory.peek(&mut self.id, 8, at(script, SCRIPT_ID));
            self.last_script = if is_read { script } else { 0 };
        }
        match self.last_script != 0 && self.id[0] as u32 == 0 && self.id[0] != 0 {
            true => self.id[0] | u64::from(literal_id),
            false => 0,
        }
    }
}
