//! One symbol's bytes, and what the profile knows of each offset in them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::binary::{Binaries, Binary};
use super::model::Error;
use crate::profile::{
    CodeKind, CodeOrigin, Frame, FrameId, FunctionId, Functions, JitFormat, Module, SourceLine,
    Symbol, Weight,
};
use crate::text::printable;
use crate::units::{Address, ProcessId};

/// No more than this is listed.
const MAX_SIZE: usize = 4 << 20;
const MAX_INSTRUCTION: usize = 15;

/// An offset that frames point at.
#[derive(Default)]
pub(super) struct Site<'a> {
    pub weight: Weight,
    /// The user code that was sampled in a call from here. The offset is then the call's last byte.
    pub callees: BTreeMap<FunctionId, u64>,
    line: Option<&'a SourceLine>,
}

pub(super) struct Code<'a> {
    symbol: &'a Symbol,
    pub address: Address,
    pub bytes: Cow<'a, [u8]>,
    pub sites: BTreeMap<usize, Site<'a>>,
    pub weight: Weight,
    /// With the address of offset 0 as that binary counts it.
    binary: Option<(&'a Binary, u64)>,
}

impl<'a> Code<'a> {
    pub(super) fn of(
        functions: &Functions<'a>,
        process: ProcessId,
        symbol: &'a Symbol,
        binaries: &'a Binaries,
    ) -> Result<Self, Error> {
        let selection = functions.selection;
        let stacks = selection.profile.stacks();
        let offset = |id: FrameId| {
            offset_in(symbol, stacks.frame(id)).filter(|_| stacks.process(id) == process)
        };
        let mut sites: BTreeMap<usize, Site> = BTreeMap::new();
        for (at, weight) in selection.weigh(|visit| offset(visit.frame)) {
            sites.entry(at).or_default().weight = weight;
        }
        let (mut address, mut module) = (Address(symbol.start), None);
        for visit in selection.visits() {
            let frame = selection.frame(visit);
            if let Some(at) = offset(visit.frame) {
                address = Address(frame.address.0.wrapping_sub(at as u64));
                module = frame.placement.as_ref().map(|place| &*place.module);
                let innermost = frame.inlined.last().map_or(&frame.line, |call| &call.line);
                sites.entry(at).or_default().line = innermost.as_ref();
            }
            let caller = visit
                .caller()
                .and_then(|at| offset(selection.visits()[at].frame));
            if let Some(at) = caller.filter(|_| frame.kind() != CodeKind::Kernel) {
                let callees = &mut sites.entry(at).or_default().callees;
                *callees.entry(functions.of(visit)[0]).or_default() += visit.weight.total;
            }
        }
        let module = module.filter(|_| symbol.kind == CodeKind::Native);
        let binary = module.and_then(|module| binaries.get(module).ok());
        let whole = selection
            .weigh(|visit| offset(visit.frame).map(drop))
            .next();
        let last = sites.last_key_value().map_or(0, |(&at, _)| at);
        Ok(Self {
            symbol,
            address,
            bytes: bytes(symbol, module, binaries, last)?,
            sites,
            weight: whole.map(|((), weight)| weight).unwrap_or_default(),
            binary: binary.and_then(|binary| Some((binary, binary.link_address(symbol.start)?))),
        })
    }

    /// The source of the instruction that spans `offsets`.
    pub(super) fn line(&self, offsets: std::ops::Range<usize>) -> Option<SourceLine> {
        let start = offsets.start;
        let rows = self.symbol.jit.as_ref().map_or(&[][..], |jit| &jit.lines);
        let row = rows[..rows.partition_point(|row| row.offset as usize <= start)].last();
        let from_binary = || {
            let (binary, base) = self.binary?;
            binary.line(base.checked_add(start as u64)?)
        };
        let from_frames = || {
            self.sites
                .range(offsets)
                .find_map(|(_, site)| site.line)
                .cloned()
        };
        row.map_or_else(
            || from_binary().or_else(from_frames),
            |row| row.source.clone(),
        )
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let (listed, size) = (self.bytes.len(), self.symbol.size);
        let mut notes = Vec::new();
        if size == 0 {
            notes.push(
                "the symbol has no size, so the function may not end where the listing does".into(),
            );
        } else if size > listed as u64 {
            notes.push(format!(
                "only the first {listed} of its {size} bytes are listed"
            ));
        }
        let beyond = self.sites.range(listed..).map(|(_, site)| site.weight.own);
        if let beyond @ 1.. = beyond.sum::<u64>() {
            notes.push(format!(
                "{beyond} of its samples lie past the end of the listing"
            ));
        }
        notes
    }
}

fn offset_in(symbol: &Symbol, frame: &Frame) -> Option<usize> {
    frame.symbol.as_deref().ok().filter(|&own| own == symbol)?;
    let position = match (symbol.kind, &frame.placement) {
        (CodeKind::Native, Some(place)) => place.file_offset,
        _ => frame.address.0,
    };
    position.wrapping_sub(symbol.start).try_into().ok()
}

fn bytes<'a>(
    symbol: &'a Symbol,
    module: Option<&Module>,
    binaries: &Binaries,
    last_site: usize,
) -> Result<Cow<'a, [u8]>, Error> {
    if let Some(code) = symbol.code.get().filter(|code| !code.is_empty()) {
        return Ok(code[..code.len().min(MAX_SIZE)].into());
    }
    let Some(module) = module else {
        return Err(
            match (symbol.kind, symbol.jit.as_ref().map(|jit| jit.origin)) {
                (CodeKind::Kernel, _) => Error::Kernel,
                (_, Some(CodeOrigin::File(JitFormat::Jitdump))) => Error::NotInDump,
                (_, Some(CodeOrigin::Memory { .. })) => Error::Gone,
                _ => Error::NotInMap,
            },
        );
    };
    let size = match symbol.size {
        0 => last_site.saturating_add(MAX_INSTRUCTION),
        size => size.try_into().unwrap_or(MAX_SIZE),
    };
    let read = |binary: &Binary| {
        binary
            .read(symbol.start, size.min(MAX_SIZE))
            .map_err(|error| error.to_string())
    };
    binaries
        .get(module)
        .and_then(read)
        .map(Cow::Owned)
        .map_err(|why| Error::NoBinary {
            path: printable(&module.path).into(),
            why,
        })
}
