//! An incremental parser for perf maps, the `perf-PID.map` files with a line for each function.
//!
//! The result does not depend on how the file is split into pieces.
//!
//! ```
//! use jitsym::perf_map::{Item, Parser};
//!
//! let mut found = Vec::new();
//! let mut visit = |item: Item<'_>| {
//!     if let Item::Entry(entry) = item {
//!         found.push((entry.start, entry.size, entry.name.to_vec()));
//!     }
//! };
//! let mut parser = Parser::new();
//! parser.feed(b"0x7f0000001000 2f hot", &mut visit);
//! parser.feed(b" loop\n", &mut visit);
//! parser.finish(&mut visit);
//! assert_eq!(found, [(0x7f00_0000_1000, 0x2f, b"hot loop".to_vec())]);
//! ```

mod line;
#[cfg(test)]
mod tests;

use std::mem;
use std::ops::Range;

use self::line::{Fields, Previous};
use super::limits::MAX_NAME;
pub use super::{Damage, DamageKind};

/// Leaves room for the numbers, however they are padded.
const MAX_LINE: usize = MAX_NAME + 256;

/// A writer that buffers flushes multiples of this, wherever in a line that falls.
const STDIO_BLOCK: u64 = 4096;

/// Something found in a perf map.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Item<'a> {
    /// A line that names code.
    Entry(Entry<'a>),
    /// One or more lines in a row that do not.
    Damage(Damage),
}

/// A range of code and its name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// The address of the code.
    pub start: u64,
    /// Its length, which may be zero. `start + size` does not overflow.
    pub size: u64,
    /// Never empty, and not always UTF-8.
    pub name: &'a [u8],
    /// Where the line is in the file, its newline included.
    pub span: Range<u64>,
}

/// Parses a perf map as its bytes arrive. It keeps only the line that is not yet complete.
#[derive(Clone, Debug, Default)]
pub struct Parser {
    position: u64,
    line_start: u64,
    /// The start of the current line, unless that is too long.
    partial: Vec<u8>,
    after_hole: bool,
    in_damage: bool,
    previous: Previous,
}

impl Parser {
    /// A parser at the start of a file.
    pub fn new() -> Self {
        Self::default()
    }

    /// A parser at the line that starts at `offset` in the file.
    pub fn at(offset: u64) -> Self {
        Self {
            position: offset,
            line_start: offset,
            ..Self::default()
        }
    }

    /// The file offset after the bytes fed so far.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether the bytes fed so far leave no line incomplete.
    pub fn is_between_records(&self) -> bool {
        self.position == self.line_start
    }

    /// Takes the file's next bytes, and visits what they complete.
    pub fn feed(&mut self, mut bytes: &[u8], mut visit: impl FnMut(Item<'_>)) {
        while let Some(end) = memchr::memchr2(b'\n', 0, bytes) {
            let (text, rest) = bytes.split_at(end);
            let hole = rest.iter().take_while(|&&byte| byte == 0).count();
            let ending = hole.max(1);
            let fits = self.advance(text.len());
            self.position = self.position.saturating_add(ending as u64);
            if !fits {
                self.damage(DamageKind::NameTooLong, &mut visit);
            } else if hole > 0 {
                self.damage(DamageKind::Hole, &mut visit);
            } else if self.partial.is_empty() {
                self.line(text, &mut visit);
            } else {
                let mut whole = mem::take(&mut self.partial);
                whole.extend_from_slice(text);
                self.line(&whole, &mut visit);
                self.partial = whole;
            }
            self.partial.clear();
            self.line_start = self.position;
            self.after_hole = hole > 0;
            bytes = &rest[ending..];
        }
        if self.advance(bytes.len()) {
            self.partial.extend_from_slice(bytes);
        } else {
            self.damage(DamageKind::NameTooLong, &mut visit);
        }
    }

    /// Ends the file. A last line with no newline is damage, since its name may be incomplete.
    pub fn finish(mut self, mut visit: impl FnMut(Item<'_>)) {
        if !self.partial.trim_ascii().is_empty() {
            self.damage(DamageKind::Truncated, &mut visit);
        }
    }

    /// Counts more bytes of the current line, and tells whether it is still within the limit.
    fn advance(&mut self, length: usize) -> bool {
        self.position = self.position.saturating_add(length as u64);
        self.position - self.line_start <= MAX_LINE as u64
    }

    fn line(&mut self, mut text: &[u8], visit: &mut impl FnMut(Item<'_>)) {
        if self.line_start == 0 {
            text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        }
        // Such a line may have lost the first digits of its address to the hole.
        let headless = self.after_hole && self.line_start.is_multiple_of(STDIO_BLOCK);
        if headless || text.trim_ascii_start().is_empty() {
            return;
        }
        match Fields::parse(text) {
            Err(kind) => self.damage(kind, visit),
            Ok(fields) if self.previous.continues_in(&fields) => {
                self.damage(DamageKind::BadLine, visit);
            }
            Ok(fields) => {
                self.in_damage = false;
                self.previous = Previous::of(&fields);
                visit(Item::Entry(Entry {
                    start: fields.start,
                    size: fields.size,
                    name: fields.name,
                    span: self.line_start..self.position,
                }));
            }
        }
    }

    fn damage(&mut self, kind: DamageKind, visit: &mut impl FnMut(Item<'_>)) {
        if !mem::replace(&mut self.in_damage, true) {
            let offset = self.line_start;
            visit(Item::Damage(Damage { offset, kind }));
        }
    }
}
