//! Names the addresses that one version of a function refers to.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::binary::Binaries;
use crate::profile::{CodeKind, Selection, Symbol};
use crate::text::printable;
use crate::units::{Address, ProcessId, Timestamp};

pub(super) struct Targets<'a> {
    /// By address, each with the highest end so far. Some may overlap.
    symbols: Vec<(u64, &'a Symbol, u64)>,
    binaries: &'a Binaries<'a>,
}

/// When code that was sampled from `first` to `last` is known to have been in place.
fn lifetime(symbol: &Symbol, first: Timestamp, last: Timestamp) -> RangeInclusive<Timestamp> {
    symbol
        .jit
        .as_ref()
        .map_or(first, |jit| jit.loaded.min(first))..=last
}

impl<'a> Targets<'a> {
    pub(super) fn new(
        selection: &Selection<'a>,
        process: ProcessId,
        symbol: &Symbol,
        sampled: RangeInclusive<Timestamp>,
        binaries: &'a Binaries<'a>,
    ) -> Self {
        let ours = lifetime(symbol, *sampled.start(), *sampled.end());
        let mut found = HashMap::default();
        for visit in selection
            .visits()
            .iter()
            .filter(|visit| selection.process(visit) == process)
        {
            let frame = selection.frame(visit);
            let Ok(symbol) = &frame.symbol else { continue };
            let (first, last) = selection.seen(visit.frame).into_inner();
            let theirs = lifetime(symbol, first, last);
            let start = match (symbol.kind, &frame.placement) {
                (CodeKind::Native, Some(place)) => frame
                    .address
                    .0
                    .wrapping_sub(place.file_offset)
                    .wrapping_add(symbol.start),
                // JIT addresses are reused, so only code that was there at the same time counts.
                (CodeKind::Jit, _)
                    if theirs.start() <= ours.end() && ours.start() <= theirs.end() =>
                {
                    symbol.start
                }
                _ => continue,
            };
            found.insert((start, symbol.id), &**symbol);
        }
        let mut symbols: Vec<_> = found
            .into_iter()
            .map(|((start, _), symbol)| (start, symbol, 0))
            .collect();
        symbols.sort_unstable_by_key(|&(start, ..)| start);
        let mut highest = 0;
        for (start, symbol, reach) in &mut symbols {
            highest = start.saturating_add(symbol.size.max(1)).max(highest);
            *reach = highest;
        }
        Self { symbols, binaries }
    }

    /// The code that a jump or a call to `address` enters.
    pub(super) fn code(&self, address: u64) -> Option<String> {
        self.name(address, |_| true)
    }

    /// What a number stands for, if it is just where some symbol begins.
    pub(super) fn pointer(&self, address: u64) -> Option<String> {
        self.name(address, |offset| offset == 0)
    }

    /// What the dynamic linker stores at `address`.
    pub(super) fn slot(&self, address: u64) -> Option<String> {
        let (binary, address) = self.binaries.at(Address(address))?;
        Some(printable(&binary.import(address)?).into_owned())
    }

    fn name(&self, address: u64, accept: impl Fn(u64) -> bool) -> Option<String> {
        let spell = |name: &str, offset| match offset {
            0 => printable(name).into_owned(),
            _ => format!("{}+{offset:#x}", printable(name)),
        };
        let below = &self.symbols[..self
            .symbols
            .partition_point(|&(start, ..)| start <= address)];
        let near = below
            .iter()
            .rev()
            .take_while(|&&(.., reach)| reach > address);
        let names = near.filter_map(|&(start, symbol, _)| {
            let offset = address - start;
            (offset < symbol.size.max(1) && accept(offset)).then(|| spell(&symbol.name, offset))
        });
        let names: BTreeSet<_> = names.collect();
        match (names.first(), names.last(), names.len()) {
            (Some(only), _, 1) => Some(only.clone()),
            (Some(one), Some(other), 2) => Some(format!("{one} or {other}")),
            (Some(one), _, count) => Some(format!("{one} or one of {} others", count - 1)),
            (None, ..) => {
                let (binary, address) = self.binaries.at(Address(address))?;
                let (name, offset) = binary.symbol(address)?;
                accept(offset).then(|| spell(&name, offset))
            }
        }
    }
}
