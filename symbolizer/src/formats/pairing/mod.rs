//! Finds the debug and unwind records that belong to each load.

use std::ops::Range;

use foldhash::HashMap;

use super::jitdump::{Body, DebugInfo, Load, Record};
use super::{lines, unwind};

/// The most debug records that wait for their loads. LLVM ORC writes a whole object's first.
const MAX_WAITING: usize = 1 << 16;

/// A debug record that is a minute older than a load was meant for an earlier one.
const MAX_WAIT_NS: u64 = 60_000_000_000;

/// Too short a time for code to be run, freed and replaced.
const AT_ONCE_NS: u64 = 100_000;

/// What a record means for the loads around it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    None,
    /// It is a load, and these are the spans of its records.
    Load {
        debug: Option<Range<u64>>,
        unwind: Option<Range<u64>>,
    },
    /// It is a debug record for the load just before it.
    LateDebug {
        code_address: u64,
    },
}

/// Follows the records of one file, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pairer {
    /// Where the last record ended.
    end: u64,
    /// Debug records by address, with their times.
    waiting: HashMap<u64, (u64, Range<u64>)>,
    unwind: Option<Unwind>,
    /// The last record, if it was a load with no debug record.
    bare_load: Option<BareLoad>,
    /// This writer has put a debug record before its load.
    debug_comes_first: bool,
}

#[derive(Clone, Debug)]
struct Unwind {
    span: Range<u64>,
    covers_batch: bool,
    used: bool,
}

#[derive(Clone, Copy, Debug)]
struct BareLoad {
    address: u64,
    size: u64,
    vma: u64,
    time: u64,
}

impl Pairer {
    pub(crate) fn push(&mut self, record: &Record<'_>) -> Pairing {
        if record.span.start != self.end {
            // The loads that these were for may have been lost in the damage.
            self.waiting = HashMap::default();
            (self.unwind, self.bare_load) = (None, None);
        }
        self.end = record.span.end;
        let bare_load = self.bare_load.take();
        match &record.body {
            Body::Load(load) => return self.load(load, record.timestamp),
            Body::DebugInfo(debug) => {
                let code_address = debug.code_address;
                let may_be_late = bare_load.filter(|_| !self.debug_comes_first);
                if may_be_late.is_some_and(|load| load.owns(debug, record.timestamp)) {
                    return Pairing::LateDebug { code_address };
                }
                // A debug record after a batch's loads starts the next batch.
                self.unwind.take_if(|unwind| unwind.used);
                if self.waiting.len() >= MAX_WAITING {
                    self.waiting.clear();
                }
                let waiting = (record.timestamp, record.span.clone());
                self.waiting.insert(code_address, waiting);
            }
            Body::UnwindInfo(info) => {
                self.unwind = Some(Unwind {
                    span: record.span.clone(),
                    covers_batch: unwind::covers_batch(info),
                    used: false,
                });
            }
            Body::Move(_) | Body::Close | Body::Unknown(_) => {}
        }
        Pairing::None
    }

    fn load(&mut self, load: &Load<'_>, time: u64) -> Pairing {
        let debug = self.waiting.remove(&load.code_address);
        let debug = debug.filter(|(written, _)| time.saturating_sub(*written) <= MAX_WAIT_NS);
        self.debug_comes_first |= debug.is_some();
        self.bare_load = debug.is_none().then_some(BareLoad {
            address: load.code_address,
            size: load.code_size,
            vma: load.vma,
            time,
        });
        let unwind = self.unwind.as_mut().map(|unwind| {
            unwind.used = true;
            unwind.span.clone()
        });
        self.unwind.take_if(|unwind| !unwind.covers_batch);
        Pairing::Load {
            debug: debug.map(|(_, span)| span),
            unwind,
        }
    }
}

impl BareLoad {
    /// Whether the debug record right after this load is its own, and not that of a coming load at
    /// the same address.
    fn owns(self, debug: &DebugInfo<'_>, time: u64) -> bool {
        let mut offsets = debug
            .entries()
            .map(|entry| entry.address.wrapping_sub(self.address));
        if debug.code_address != self.address || offsets.clone().any(|offset| offset > self.size) {
            return false;
        }
        // V8 of 2016 has no vma. Nor has LLVM's listener, but that shifts its entries.
        let is_old_v8 = self.vma == 0 && offsets.next() != Some(lines::SHIFT as u64);
        // Times so small that they may be a mere count prove nothing, unless they are equal.
        is_old_v8 || time.abs_diff(self.time) <= AT_ONCE_NS.min(self.time >> 16)
    }
}

#[cfg(test)]
mod tests;
