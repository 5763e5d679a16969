//! Reads the plain objects of V8's heap: strings and arrays.

use super::abi::string::{
    self, CONS, EXTERNAL, FIRST_OTHER_TYPE, SEQUENTIAL, SHAPE, SLICED, THIN, UNCACHED,
};
use super::abi::{MAP_TYPE, STRING_BODY, STRING_LENGTH, Stamper, at, is_pointer, moved_to};
use super::layout::Engine;
use crate::runtimes::reader::{Excerpts, Memory};

const ARRAY_LENGTH: u64 = 8;
const ARRAY_ITEMS: u64 = 16;
const MAX_ARRAY_BYTES: u64 = 2 << 20;

/// How many strings may make up one.
const MAX_PIECES: usize = 64;

pub(super) struct Heap<'a> {
    pub engine: &'a Engine,
    pub memory: &'a mut dyn Memory,
    /// The memory is the sampler's copy, in which an object that is being moved is still whole.
    is_copy: bool,
}

impl<'a> Heap<'a> {
    pub(super) fn living(engine: &'a Engine, memory: &'a mut dyn Memory) -> Self {
        Self {
            engine,
            memory,
            is_copy: false,
        }
    }

    pub(super) fn copied(engine: &'a Engine, memory: &'a mut Excerpts<'_>) -> Self {
        Self {
            engine,
            memory,
            is_copy: true,
        }
    }
}

/// A stretch of a string's characters, each of `width` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub address: u64,
    pub length: u64,
    pub width: u64,
}

impl Heap<'_> {
    pub(super) fn word(&mut self, object: u64, offset: u64) -> Option<u64> {
        is_pointer(object).then(|| self.memory.word(at(object, offset)))?
    }

    /// `None` if the word is no Smi, or is negative.
    pub(super) fn smi(&mut self, object: u64, offset: u64) -> Option<u32> {
        let word = self.word(object, offset).filter(|&word| word as u32 == 0)?;
        (word.cast_signed() >> 32).try_into().ok()
    }

    /// Once the collector has moved an object, its new address stands where its map was.
    pub(super) fn type_of(&mut self, object: u64) -> Option<u16> {
        let mut map = self.word(object, 0)?;
        if self.is_copy && !is_pointer(map) {
            map = self.memory.word(map)?;
        }
        Some(self.word(map, MAP_TYPE)? as u16)
    }

    /// Where a string is now. The collector may have replaced it by its only part, which has another shape.
    fn forwarded(&mut self, string: u64) -> Option<u64> {
        Some(match self.is_copy {
            true => moved_to(self.word(string, 0)?).unwrap_or(string),
            false => string,
        })
    }

    /// The object in a field, if it has the type `wanted`.
    pub(super) fn object(&mut self, holder: u64, offset: u64, wanted: u16) -> Option<u64> {
        let object = self.word(holder, offset)?;
        (self.type_of(object)? == wanted).then_some(object)
    }

    /// The sampler's stamp for a `SharedFunctionInfo`.
    pub(super) fn stamp(&mut self, shared: u64) -> Option<u64> {
        let is_shared = self.type_of(shared)? == self.engine.types.shared;
        let stamp = Stamper::default().stamp(&self.engine.layout, shared, &mut self.memory);
        (is_shared && stamp != 0).then_some(stamp)
    }

    /// The bytes of an array, which follow a header of this size.
    pub(super) fn array(&mut self, array: u64, header: u64) -> Option<Vec<u8>> {
        // A length is a Smi, or in newer versions the word's other half.
        let word = self.word(array, ARRAY_LENGTH)?;
        let length = if word as u32 == 0 {
            word >> 32
        } else {
            word & 0xffff_ffff
        };
        let bytes = Some(length).filter(|&bytes| bytes <= MAX_ARRAY_BYTES)?;
        self.memory.read_all(at(array, header), bytes as usize)
    }

    pub(super) fn bytes(&mut self, array: u64) -> Option<Vec<u8>> {
        let types = &self.engine.types;
        let is_bytes = [types.bytes, types.trusted_bytes].contains(&self.type_of(array)?);
        is_bytes.then(|| self.array(array, ARRAY_ITEMS))?
    }

    /// One word of an array of objects. The length is not checked.
    pub(super) fn item(&mut self, array: u64, index: usize) -> Option<u64> {
        self.word(array, ARRAY_ITEMS + 8 * index as u64)
    }

    pub(super) fn length(&mut self, string: u64) -> Option<u64> {
        Some(self.word(string, STRING_LENGTH)? >> 32)
    }

    /// Where a string has its characters.
    pub(super) fn pieces(&mut self, string: u64) -> Option<Vec<Piece>> {
        let (mut pieces, mut pending) = (Vec::new(), vec![(string, None)]);
        for _ in 0..MAX_PIECES {
            let Some((string, slice)) = pending.pop() else {
                return Some(pieces);
            };
            let string = self.forwarded(string)?;
            let bits = self.type_of(string).filter(|&it| it < FIRST_OTHER_TYPE)?;
            let (skipped, length) = slice.or_else(|| Some((0, self.length(string)?)))?;
            let start = match bits & SHAPE {
                SEQUENTIAL => at(string, STRING_BODY),
                EXTERNAL if bits & UNCACHED == 0 => self.word(string, STRING_BODY + 8)?,
                shape => {
                    let first = self.word(string, STRING_BODY)?;
                    match (shape, slice) {
                        (THIN, _) => pending.push((first, slice)),
                        (SLICED, None) => pending.push((
                            first,
                            Some((self.smi(string, STRING_BODY + 8)?.into(), length)),
                        )),
                        (CONS, None) => pending
                            .extend([(self.word(string, STRING_BODY + 8)?, None), (first, None)]),
                        _ => return None,
                    }
                    continue;
                }
            };
            let width = string::width(bits);
            let address = start.wrapping_add(skipped * width);
            pieces.extend((length > 0).then_some(Piece {
                address,
                length,
                width,
            }));
        }
        None
    }

    /// Shows `visit` the characters of `pieces` in turn, a stretch at a time.
    pub(super) fn characters(
        &mut self,
        pieces: &[Piece],
        mut visit: impl FnMut(&mut dyn Iterator<Item = u16>),
    ) -> Option<()> {
        const STRETCH: u64 = 256 << 10;
        for &Piece {
            address,
            length,
            width,
        } in pieces
        {
            for done in (0..length).step_by(STRETCH as usize) {
                let bytes = (length - done).min(STRETCH) * width;
                let bytes = self
                    .memory
                    .read_all(address.wrapping_add(done * width), bytes as usize)?;
                match width {
                    1 => visit(&mut bytes.iter().map(|&byte| byte.into())),
                    _ => visit(
                        &mut bytes
                            .as_chunks()
                            .0
                            .iter()
                            .map(|&pair| u16::from_le_bytes(pair)),
                    ),
                }
            }
        }
        Some(())
    }

    /// The first `limit` characters of a string. Whatever else stands where one may, such as `undefined`,
    /// counts as empty.
    pub(super) fn text(&mut self, string: u64, mut limit: u64) -> Option<String> {
        if !is_pointer(string) || self.type_of(string)? >= FIRST_OTHER_TYPE {
            return Some(String::new());
        }
        let (mut pieces, mut units) = (self.pieces(string)?, Vec::new());
        for piece in &mut pieces {
            piece.length = piece.length.min(limit);
            limit -= piece.length;
        }
        self.characters(&pieces, |more| units.extend(more))?;
        Some(String::from_utf16_lossy(&units))
    }
}
