//! Disassembly with the share of each instruction.
//!
//! [`listing`] gives rows for any view to draw, and [`write_text`] prints them.

mod binary;
mod code;
mod decode;
mod files;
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
    let binaries = Binaries::of(functions.selection, function.process);
    let code = Code::of(functions, function.process, version.symbol, &binaries)?;
    let targets = Targets::new(
        functions.selection,
        function.process,
        version.symbol,
        version.first..=version.last,
        &binaries,
    );
    let (mut rows, mut notes) = (
        rows::build(functions, &code, &targets, syntax),
        code.notes(),
    );
    let profile = functions.selection.profile;
    notes.extend(source::fill(
        &mut rows,
        profile,
        profile.process(function.process),
    ));
    Ok(Listing {
        function: id,
        version: position,
        symbol: version.symbol,
        address: code.address,
        size: code.bytes.len(),
        weight: code.weight,
        rows,
        notes,
    })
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
