//! Holds one layer's announced code, packed.
//!
//! Most code is never sampled, so what it takes to keep is what counts. A record has only what a
//! look-up reads. The rest is a few varints and the name, in one buffer for each page of records.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::timeline::VersionStore;
use super::uses::Uses;
use crate::index::{Code, DumpSpans, DumpStore};
use crate::profile::{JitFormat, Symbol};
use crate::units::{Address, Pid, Timestamp, Window};

/// Small in tests, so that they fill pages.
const PAGE_RECORDS: usize = if cfg!(test) { 4 } else { 1024 };
/// What the tree spends on each range that a record holds.
const RANGE_BYTES: usize = 24;

/// A record's number, from 1. It is used again once the record has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slot(NonZeroU32);

impl Slot {
    /// Its page, and its place there.
    fn place(self) -> (usize, usize) {
        let number = self.0.get() as usize - 1;
        (number / PAGE_RECORDS, number % PAGE_RECORDS)
    }
}

#[derive(Debug)]
struct Record {
    start: Address,
    born: Window,
    /// No sample after this time has a name that depends on it.
    last_needed: Timestamp,
    /// Where its [`Packed`] part starts in the page's bytes.
    packed_at: u32,
    /// Tells it from the earlier records in its slot.
    serial: u32,
    /// How many ranges of the tree hold it, and one more while it is being added.
    holders: u32,
    is_reuse: bool,
    has_name: bool,
}

#[derive(Serialize, Deserialize)]
struct Packed<'a> {
    name: &'a str,
    size: u32,
    format: JitFormat,
    writer_pid: Pid,
    index: u64,
    spans: Option<PackedSpans>,
}

#[derive(Serialize, Deserialize)]
struct PackedSpans {
    /// A position in [`Store::dumps`].
    dump: usize,
    /// Where the load starts in it.
    base: u64,
    /// Each span of [`DumpSpans`], as its distance from there and its length.
    spans: [(i64, u64); 3],
}

#[derive(Debug, Default)]
struct Page {
    records: Vec<Record>,
    bytes: Vec<u8>,
    /// How many of those belong to records that have gone.
    spent: usize,
}

/// What lies at `at`, and its length.
fn unpack(bytes: &[u8], at: u32) -> (Packed<'_>, usize) {
    let bytes = &bytes[at as usize..];
    let (packed, rest) = postcard::take_from_bytes(bytes).expect("it was packed here");
    (packed, bytes.len() - rest.len())
}

impl Page {
    fn append(&mut self, packed: &[u8]) -> u32 {
        let at = self.bytes.len();
        if self.bytes.capacity() - at < packed.len() && self.records.len() == PAGE_RECORDS {
            self.bytes.reserve_exact(packed.len() + at / 4);
        }
        self.bytes.extend_from_slice(packed);
        u32::try_from(at).expect("names are bounded, and at most half of a page is spent")
    }

    fn compact(&mut self) {
        let mut kept = Vec::with_capacity(self.bytes.len() - self.spent);
        for record in self.records.iter_mut().filter(|record| record.holders > 0) {
            let (_, length) = unpack(&self.bytes, record.packed_at);
            let from = std::mem::replace(&mut record.packed_at, kept.len() as u32);
            kept.extend_from_slice(&self.bytes[from as usize..][..length]);
        }
        (self.bytes, self.spent) = (kept, 0);
    }
}

#[derive(Debug)]
pub(super) struct Store {
    id: u64,
    pages: Vec<Page>,
    free: Vec<Slot>,
    next_serial: u32,
    /// Each dump that records point into, and how many do. A dump holds a descriptor.
    dumps: Vec<Option<(Arc<DumpStore>, usize)>>,
    /// Made when the code is first sampled.
    symbols: HashMap<Slot, Arc<Symbol>>,
    scratch: Vec<u8>,
    bytes: usize,
}

impl Default for Store {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            pages: Vec::new(),
            free: Vec::new(),
            next_serial: 0,
            dumps: Vec::new(),
            symbols: HashMap::default(),
            scratch: Vec::new(),
            bytes: 0,
        }
    }
}

impl Store {
    /// About how much memory the code takes, with its share of the tree.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, slot: Slot) -> CodeRef<'_> {
        let (page, at) = slot.place();
        CodeRef {
            store: self,
            record: &self.pages[page].records[at],
            slot,
        }
    }

    fn record_mut(&mut self, slot: Slot) -> &mut Record {
        let (page, at) = slot.place();
        &mut self.pages[page].records[at]
    }

    /// The caller holds the new record, and releases it once the tree has it.
    pub(super) fn add(&mut self, code: &Code) -> Slot {
        let packed = self.pack(code);
        let slot = self.free.pop().unwrap_or_else(|| self.new_slot());
        let (page, at) = slot.place();
        let page = &mut self.pages[page];
        self.next_serial = self.next_serial.wrapping_add(1);
        let record = Record {
            start: code.start,
            born: code.born,
            last_needed: Timestamp::ORIGIN,
            packed_at: page.append(&packed),
            serial: self.next_serial,
            holders: 1,
            is_reuse: false,
            has_name: !code.name.is_empty(),
        };
        match page.records.get_mut(at) {
            Some(old) => *old = record,
            None => page.records.push(record),
        }
        self.bytes += size_of::<Record>() + RANGE_BYTES + packed.len();
        self.scratch = packed;
        slot
    }

    pub(super) fn note_reuse(&mut self, slot: Slot) {
        self.record_mut(slot).is_reuse = true;
    }

    /// Takes the uses of this store's records. None of them may have been removed since.
    pub(super) fn keep(&mut self, uses: &mut Uses) {
        let own = self.id;
        for (id, time) in uses.versions.extract_if(.., |(id, _)| id.store == own) {
            let record = self.record_mut(id.slot);
            record.last_needed = record.last_needed.max(time);
        }
        let symbols = uses.symbols.extract_if(.., |(id, _)| id.store == own);
        self.symbols
            .extend(symbols.map(|(id, symbol)| (id.slot, symbol)));
    }

    fn pack(&mut self, code: &Code) -> Vec<u8> {
        let spans = code.spans.as_ref().map(|spans| {
            let base = spans.load.start;
            let relative = |span: &Range<u64>| match span.is_empty() {
                true => (0, 0),
                false => (
                    span.start.wrapping_sub(base).cast_signed(),
                    span.end - span.start,
                ),
            };
            let all = [&spans.load, &spans.debug, &spans.unwind];
            PackedSpans {
                dump: self.hold_dump(&spans.store),
                base,
                spans: all.map(relative),
            }
        });
        let packed = Packed {
            name: &code.name,
            size: code.size,
            format: code.format,
            writer_pid: code.writer_pid,
            index: code.index,
            spans,
        };
        self.scratch.clear();
        postcard::to_extend(&packed, std::mem::take(&mut self.scratch)).expect("a vector has room")
    }

    fn hold_dump(&mut self, dump: &Arc<DumpStore>) -> usize {
        for (number, known) in self.dumps.iter_mut().enumerate() {
            if let Some((_, users)) = known.as_mut().filter(|known| Arc::ptr_eq(&known.0, dump)) {
                *users += 1;
                return number;
            }
        }
        let number = self.dumps.iter().position(Option::is_none);
        let number = number.unwrap_or_else(|| {
            self.dumps.push(None);
            self.dumps.len() - 1
        });
        self.dumps[number] = Some((Arc::clone(dump), 1));
        number
    }

    fn new_slot(&mut self) -> Slot {
        match self.pages.last_mut() {
            None => self.pages.push(Page::default()),
            Some(full) if full.records.len() == PAGE_RECORDS => {
                full.bytes.shrink_to_fit();
                let next = Page {
                    records: Vec::with_capacity(PAGE_RECORDS),
                    bytes: Vec::with_capacity(full.bytes.len()),
                    spent: 0,
                };
                self.pages.push(next);
            }
            Some(_) => {}
        }
        let page = self.pages.len() - 1;
        let number = page * PAGE_RECORDS + self.pages[page].records.len() + 1;
        let number = u32::try_from(number).ok().and_then(NonZeroU32::new);
        Slot(number.expect("that many records would take 300 GB"))
    }

    fn remove(&mut self, slot: Slot) {
        let (page, at) = slot.place();
        let page = &mut self.pages[page];
        let (packed, length) = unpack(&page.bytes, page.records[at].packed_at);
        if let Some(PackedSpans { dump, .. }) = packed.spans {
            self.dumps[dump].take_if(|(_, users)| {
                *users -= 1;
                *users == 0
            });
        }
        page.spent += length;
        if page.spent > page.bytes.len() / 2 {
            page.compact();
        }
        self.bytes -= size_of::<Record>() + length;
        self.symbols.remove(&slot);
        self.free.push(slot);
    }
}

impl VersionStore for Store {
    type Version = Slot;

    fn born(&self, slot: &Slot) -> Window {
        self.get(*slot).born()
    }

    fn is_same(one: &Slot, other: &Slot) -> bool {
        one == other
    }

    fn hold(&mut self, slot: &Slot) -> Slot {
        self.record_mut(*slot).holders += 1;
        self.bytes += RANGE_BYTES;
        *slot
    }

    fn release(&mut self, slot: Slot) {
        self.bytes -= RANGE_BYTES;
        let record = self.record_mut(slot);
        record.holders -= 1;
        if record.holders == 0 {
            self.remove(slot);
        }
    }
}

/// Announced code, as the index holds it.
#[derive(Clone, Copy)]
pub(crate) struct CodeRef<'a> {
    store: &'a Store,
    record: &'a Record,
    slot: Slot,
}

/// Tells a [`CodeRef`] from every other, even after it has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CodeId {
    store: u64,
    slot: Slot,
    serial: u32,
}

impl<'a> CodeRef<'a> {
    pub(crate) fn id(self) -> CodeId {
        CodeId {
            store: self.store.id,
            slot: self.slot,
            serial: self.record.serial,
        }
    }

    pub(crate) fn start(self) -> Address {
        self.record.start
    }

    pub(super) fn born(self) -> Window {
        self.record.born
    }

    /// Whether other code has been announced where it is.
    pub(super) fn is_reuse(self) -> bool {
        self.record.is_reuse
    }

    /// False where it only marks that its range holds no known code.
    pub(super) fn has_name(self) -> bool {
        self.record.has_name
    }

    pub(super) fn last_needed(self) -> Timestamp {
        self.record.last_needed
    }

    fn packed(self) -> Packed<'a> {
        let page = &self.store.pages[self.slot.place().0];
        unpack(&page.bytes, self.record.packed_at).0
    }

    pub(super) fn name(self) -> &'a str {
        self.packed().name
    }

    /// All that was announced.
    pub(crate) fn code(self) -> Code {
        let packed = self.packed();
        let spans = packed.spans.and_then(|PackedSpans { dump, base, spans }| {
            let [load, debug, unwind] = spans.map(|(offset, length)| {
                let start = base.wrapping_add_signed(offset);
                if length == 0 {
                    0..0
                } else {
                    start..start + length
                }
            });
            Some(DumpSpans {
                store: Arc::clone(&self.store.dumps[dump].as_ref()?.0),
                load,
                debug,
                unwind,
            })
        });
        Code {
            start: self.start(),
            size: packed.size,
            name: packed.name.into(),
            born: self.born(),
            format: packed.format,
            writer_pid: packed.writer_pid,
            index: packed.index,
            spans,
        }
    }

    pub(super) fn symbol(self) -> Option<&'a Arc<Symbol>> {
        self.store.symbols.get(&self.slot)
    }
}

impl fmt::Debug for CodeRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.code().fmt(f)
    }
}
