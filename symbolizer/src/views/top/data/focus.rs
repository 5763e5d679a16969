//! The sums that only one page needs.

use std::ops::RangeInclusive;

use super::calls::Calls;
use super::table::{Key, Table};
use super::timeline::Timeline;
use crate::profile::Tier;
use crate::profile::{CodeKind, FunctionId, Functions, SymbolId, Weight};
use crate::runtimes;
use crate::text::printable;
use crate::units::Timestamp;
use crate::views::annotate::{self, Syntax};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::views::top) enum Focus {
    #[default]
    Nothing,
    /// Of all code, or of one kind.
    Calls(Option<CodeKind>),
    /// With callers and callees of any kind, or the nearest of one.
    Detail(Key, Option<CodeKind>),
    /// Of one version, or else of the busiest.
    Code(Key, Option<SymbolId>),
    Timeline,
}

#[derive(Default)]
pub(in crate::views::top) enum Extra {
    /// Nothing was asked for, or the function has no samples.
    #[default]
    Nothing,
    Calls(Calls),
    Detail(Detail),
    Code(Code),
    Timeline(Timeline),
}

/// Functions are positions in the table's rows.
pub(in crate::views::top) struct Detail {
    pub function: usize,
    /// With the samples under those calls, most first.
    pub callers: Vec<(usize, u64)>,
    pub callees: Vec<(usize, u64)>,
    /// Oldest first.
    pub versions: Vec<Version>,
}

pub(in crate::views::top) struct Version {
    pub symbol: SymbolId,
    pub tier: Option<Tier>,
    pub start: u64,
    pub size: u64,
    /// When it was announced, if that is known.
    pub loaded: Option<Timestamp>,
    pub sampled: RangeInclusive<Timestamp>,
    pub samples: u64,
}

impl Extra {
    pub(in crate::views::top) fn new(functions: &Functions, table: &Table, focus: Focus) -> Self {
        let find = |key| {
            let mut ids = functions.iter().map(|(id, _)| id);
            ids.find(|id| table.rows[id.index()].key == key)
        };
        let found = match focus {
            Focus::Nothing => None,
            Focus::Timeline => Some(Self::Timeline(Timeline::new(functions))),
            Focus::Calls(only) => Some(Self::Calls(Calls::new(functions, table, only))),
            Focus::Detail(key, only) => {
                find(key).map(|id| Self::Detail(Detail::new(functions, id, only)))
            }
            Focus::Code(key, symbol) => {
                find(key).and_then(|id| Some(Self::Code(Code::new(functions, id, symbol)?)))
            }
        };
        found.unwrap_or_default()
    }
}

impl Detail {
    fn new(functions: &Functions, id: FunctionId, only: Option<CodeKind>) -> Self {
        let keep = |other| only.is_none_or(|kind| kind == functions[other].kind);
        let positions = |calls: Vec<(FunctionId, u64)>| {
            let calls = calls.into_iter();
            calls.map(|(id, samples)| (id.index(), samples)).collect()
        };
        let process = functions.selection.profile.process(functions[id].process);
        let runtime = runtimes::recognise(process);
        let versions = functions.versions(id).into_iter().map(|version| {
            let (symbol, jit) = (version.symbol, version.symbol.jit.as_ref());
            let is_jit = symbol.kind == CodeKind::Jit;
            Version {
                symbol: symbol.id,
                tier: runtimes::split_symbol(symbol, runtime)
                    .tier
                    .filter(|_| is_jit),
                start: symbol.start,
                size: symbol.size,
                loaded: jit.map(|it| it.loaded).filter(|&it| it > Timestamp::ORIGIN),
                sampled: version.first..=version.last,
                samples: version.weight.total,
            }
        });
        Self {
            function: id.index(),
            callers: positions(functions.callers_among(id, keep)),
            callees: positions(functions.callees_among(id, keep)),
            versions: versions.collect(),
        }
    }
}

pub(in crate::views::top) struct Code {
    /// A position in the table's rows.
    pub function: usize,
    /// Or why there is none.
    pub listing: Result<Listing, String>,
}

/// An [`annotate::Listing`] that borrows nothing.
pub(in crate::views::top) struct Listing {
    /// As the runtime wrote it, and safe to print.
    pub name: String,
    /// Counting from 1, and how many there are.
    pub version: (usize, usize),
    pub weight: Weight,
    pub rows: Vec<annotate::Row>,
    pub notes: Vec<String>,
}

impl Code {
    /// `None` if that version has no samples.
    fn new(functions: &Functions, id: FunctionId, symbol: Option<SymbolId>) -> Option<Self> {
        let versions = functions.versions(id);
        let version = match symbol {
            Some(symbol) => Some(versions.iter().position(|it| it.symbol.id == symbol)?),
            None => None,
        };
        let listing = annotate::listing(functions, id, version, Syntax::default());
        let listing = listing.map(|listing| Listing {
            name: printable(&listing.symbol.name).into(),
            version: (listing.version + 1, versions.len()),
            weight: listing.weight,
            rows: listing.rows,
            notes: listing.notes,
        });
        Some(Self {
            function: id.index(),
            listing: listing.map_err(|error| printable(&error.to_string()).into()),
        })
    }
}
