//! Disassembly with the share of each instruction, or an interpreted function's source with that of each line.
//!
//! [`listing`] gives rows for any view to draw, and [`write_text`] prints them.

mod binary;
mod code;
mod decode;
mod files;
mod interpreted;
mod model;
mod rows;
mod source;
mod targets;
#[cfg(test)]
mod tests;
mod text;

pub(crate) use model::{Error, Instruction, Listing, Row, Source, Syntax};
pub(crate) use text::{write_candidates, write_text};

use crate::profile::{FunctionId, Functions, Symbol};
use crate::units::Address;
use binary::Binaries;
use code::Code;
use targets::Targets;

/// The code of one version of a function: a position in [`Functions::versions`], or else the
/// hottest. It reads the binaries and source files that the profile names, where they are at hand.
pub(crate) fn listing<'a>(
    functions: &Functions<'a>,
    id: FunctionId,
    version: Option<usize>,
    syntax: Syntax,
) -> Result<Listing<'a>, Error> {
    let (function, versions) = (&functions[id], functions.versions(id));
    if let Err(reason) = function.name {
        return Err(Error::Unnamed(reason));
    }
    let position = version
        .or_else(|| hottest(functions, id, |_| true))
        .unwrap_or(0);
    let version = versions
        .get(position)
        .ok_or(Error::NoSuchVersion(versions.len()))?;
    let (selection, symbol) = (functions.selection, &**version.symbol);
    let mut listing = Listing {
        function: id,
        version: position,
        symbol,
        address: Address(symbol.start),
        size: symbol.size as usize,
        weight: version.weight,
        rows: Vec::new(),
        notes: Vec::new(),
    };
    if symbol.is_bytecode() {
        listing.rows = interpreted::rows(selection, symbol);
    } else {
        let binaries = Binaries::of(selection, function.process);
        let code = Code::of(functions, function.process, symbol, &binaries)?;
        let sampled = version.first..=version.last;
        let targets = Targets::new(
            selection,
            function.process,
            version.symbol,
            sampled,
            &binaries,
        );
        listing.rows = rows::build(functions, &code, &targets, syntax);
        (listing.address, listing.size) = (code.address, code.bytes.len());
        (listing.weight, listing.notes) = (code.weight, code.notes());
    }
    let process = selection.profile.process(function.process);
    let notes = source::fill(&mut listing.rows, selection.profile, process);
    listing.notes.extend(notes);
    Ok(listing)
}

/// The position of the version with most samples in itself, among those that are `wanted`.
pub(crate) fn hottest(
    functions: &Functions,
    id: FunctionId,
    wanted: impl Fn(&Symbol) -> bool,
) -> Option<usize> {
    let versions = functions.versions(id);
    let positions = (0..versions.len()).filter(|&at| wanted(versions[at].symbol));
    positions.max_by_key(|&at| (versions[at].weight.own, versions[at].weight.total))
}
