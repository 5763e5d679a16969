//! Turns pieces of a file into items, and finds its way again after damage.

use std::mem;

use super::decode::{self, Stop, require};
use super::layout::{CLOSE, MAX_HEADER, PREFIX_SIZE, Raw};
use super::record::{Item, Record};
use super::repeats::Repeats;
use super::search::{self, EVIDENCE};
use super::vet::Vetter;
use crate::formats::{Damage, DamageKind};

/// The least that is copied from a new piece to complete a record.
const TOP_UP: usize = 256;

/// A buffer that one large record has grown past this is given back.
const KEPT_CAPACITY: usize = 16 << 10;

/// What the next byte is expected to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    Header,
    /// Probably the start of a record, on the caller's word.
    Resumption,
    Record,
    Anything,
}

/// Parses a jitdump as its bytes arrive. It keeps only the record that is not yet complete.
#[derive(Clone, Debug, Default)]
pub struct Parser {
    /// The file offset of `pending`.
    offset: u64,
    /// Bytes that were fed and are not yet used.
    pending: Vec<u8>,
    /// The end of the last record. If that was cut short, the next one starts in here.
    behind: Vec<u8>,
    expect: Expect,
    big_endian: bool,
    in_damage: bool,
    vetter: Vetter,
    repeats: Repeats,
}

impl Parser {
    /// A parser at the start of a file.
    pub fn new() -> Self {
        Self::default()
    }

    /// A parser at `offset` in a file that has this machine's byte order. If no record starts there,
    /// it reports damage and looks for the next. At offset 0 it expects the header.
    pub fn at(offset: u64) -> Self {
        let mut parser = Self::new();
        if offset > 0 {
            parser.offset = offset;
            parser.expect = Expect::Resumption;
            parser.big_endian = cfg!(target_endian = "big");
            parser.vetter.clues.lost = true;
        }
        parser
    }

    /// The file offset after the bytes fed so far.
    pub fn position(&self) -> u64 {
        self.offset.wrapping_add(self.pending.len() as u64)
    }

    /// Whether the bytes fed so far leave no record incomplete or in doubt.
    pub fn is_between_records(&self) -> bool {
        self.pending.is_empty()
    }

    /// Takes the file's next bytes, and visits what they complete.
    pub fn feed(&mut self, mut bytes: &[u8], mut visit: impl FnMut(Item<'_>)) {
        while !bytes.is_empty() {
            if self.pending.is_empty() {
                bytes = &bytes[self.parse(bytes, false, &mut visit)..];
                if !self.step_back() {
                    self.pending.extend_from_slice(bytes);
                    break;
                }
                continue;
            }
            let copied = bytes.len().min(self.pending.len().max(TOP_UP));
            self.pending.extend_from_slice(&bytes[..copied]);
            self.parse_pending(false, &mut visit);
            if self.pending.len() < copied {
                // What is left is all in this piece, so parse it there.
                bytes = &bytes[copied - self.pending.len()..];
                self.pending.clear();
            } else {
                bytes = &bytes[copied..];
            }
        }
        if self.pending.len() < KEPT_CAPACITY {
            self.pending.shrink_to(KEPT_CAPACITY);
        }
    }

    /// Ends the file. An incomplete record is damage.
    pub fn finish(mut self, mut visit: impl FnMut(Item<'_>)) {
        self.parse_pending(true, &mut visit);
    }

    fn parse_pending(&mut self, ended: bool, visit: &mut impl FnMut(Item<'_>)) {
        loop {
            let mut pending = mem::take(&mut self.pending);
            pending.drain(..self.parse(&pending, ended, visit));
            self.pending = pending;
            if !self.step_back() {
                break;
            }
        }
    }

    /// After damage, puts the end of the last record back to be searched. Tells whether it did.
    fn step_back(&mut self) -> bool {
        let due = self.expect == Expect::Anything && !self.behind.is_empty();
        if due {
            self.offset = self.offset.wrapping_sub(self.behind.len() as u64);
            self.pending.splice(..0, self.behind.drain(..));
        }
        due
    }

    /// Returns how many bytes it used. It stops when it needs more, or needs a step back.
    fn parse(&mut self, bytes: &[u8], ended: bool, visit: &mut impl FnMut(Item<'_>)) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() {
            let raw = Raw {
                bytes: rest,
                big_endian: self.big_endian,
            };
            let step = match self.expect {
                Expect::Anything => self.search(raw, ended),
                Expect::Resumption => self.resume(raw),
                Expect::Header | Expect::Record => self.item(raw, ended, visit),
            };
            let used = match step {
                Ok(used) => used,
                Err(Stop::NotYet) if !ended => break,
                Err(stop) => {
                    let kind = match stop {
                        Stop::NotYet => DamageKind::Truncated,
                        Stop::Bad(kind) => kind,
                    };
                    self.damage(kind, visit);
                    self.vetter.move_on();
                    self.vetter.clues.lost = true;
                    self.expect = Expect::Anything;
                    1
                }
            };
            if self.expect == Expect::Anything && !self.behind.is_empty() {
                break;
            }
            rest = &rest[used..];
            self.offset = self.offset.wrapping_add(used as u64);
        }
        bytes.len() - rest.len()
    }

    /// Skips bytes that start no record.
    fn search(&mut self, raw: Raw<'_>, ended: bool) -> Result<usize, Stop> {
        match search::candidate(raw, 0) {
            Err(_) if ended => Ok(raw.bytes.len()),
            Err(0) => Err(Stop::NotYet),
            Ok(0) if self.vetter.clues.is_start(raw).ok_or(Stop::NotYet)? => {
                self.expect = Expect::Record;
                Ok(0)
            }
            Ok(skipped) | Err(skipped) => Ok(skipped.max(1)),
        }
    }

    fn resume(&mut self, raw: Raw<'_>) -> Result<usize, Stop> {
        let prefix = raw.prefix().ok_or(Stop::NotYet)?;
        let is_start = (prefix.id, prefix.size) == (CLOSE, PREFIX_SIZE)
            || self.vetter.clues.is_start(raw).ok_or(Stop::NotYet)?;
        require(is_start, DamageKind::BadRecord)?;
        self.expect = Expect::Record;
        Ok(0)
    }

    /// Visits the header or record that starts here, and returns its length.
    #[inline]
    fn item(
        &mut self,
        raw: Raw<'_>,
        ended: bool,
        visit: &mut impl FnMut(Item<'_>),
    ) -> Result<usize, Stop> {
        raw.u32(0).ok_or(Stop::NotYet)?;
        let size = match decode::header_is_big_endian(raw.bytes) {
            Some(big_endian) => self.header(Raw { big_endian, ..raw }, visit)?,
            None if self.expect == Expect::Header => return Err(Stop::Bad(DamageKind::BadHeader)),
            None => self.record(raw, ended, visit)?,
        };
        self.vetter.clues.lost = false;
        self.behind.clear();
        let tail = size.saturating_sub(EVIDENCE).max(1)..size;
        self.behind.extend_from_slice(&raw.bytes[tail]);
        Ok(size)
    }

    fn header(&mut self, raw: Raw<'_>, visit: &mut impl FnMut(Item<'_>)) -> Result<usize, Stop> {
        let (header, size) = decode::header(raw).ok_or(Stop::NotYet)?;
        let is_first = self.expect == Expect::Header;
        if is_first {
            self.big_endian = header.big_endian;
        } else {
            self.damage(DamageKind::SecondHeader, visit);
        }
        require(size <= MAX_HEADER, DamageKind::BadHeader)?;
        if raw.bytes.len() < size {
            return Err(Stop::NotYet);
        }
        self.big_endian = header.big_endian;
        self.vetter = Vetter::default();
        self.vetter.clues.pid = Some(header.pid);
        self.expect = Expect::Record;
        visit(Item::Header(header));
        Ok(size)
    }

    #[inline]
    fn record(
        &mut self,
        raw: Raw<'_>,
        ended: bool,
        visit: &mut impl FnMut(Item<'_>),
    ) -> Result<usize, Stop> {
        let (prefix, body) = self.vetter.record(raw, ended)?;
        if self.repeats.check(prefix, &body, self.in_damage) {
            self.damage(DamageKind::Repeated, visit);
        } else {
            self.in_damage = false;
            visit(Item::Record(Record {
                timestamp: prefix.timestamp,
                span: self.offset..self.offset.wrapping_add(prefix.size as u64),
                body,
            }));
        }
        Ok(prefix.size)
    }

    fn damage(&mut self, kind: DamageKind, visit: &mut impl FnMut(Item<'_>)) {
        if !mem::replace(&mut self.in_damage, true) {
            let offset = self.offset;
            visit(Item::Damage(Damage { offset, kind }));
        }
    }
}
