//! DWARF that is spread over several files: a dwz supplement, a `.dwp` package or `.dwo` files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation as _, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, EndianRcSlice, EndianSlice, RunTimeEndian, SectionId};
use object::Endian as _;

use super::dwarf::{inlined_call, source_line};
use super::mapped::MappedFile;
use super::protocol::{Failure, Source, Wanted};
use super::reader::Ask;
use crate::text::until_nul;

type Bytes = EndianRcSlice<RunTimeEndian>;

pub(super) struct SplitDwarf {
    context: Context<Bytes>,
    package: Option<DwarfPackage<Bytes>>,
}

impl From<gimli::Error> for Failure {
    fn from(error: gimli::Error) -> Self {
        Self::of(error)
    }
}

fn endian(file: &MappedFile) -> RunTimeEndian {
    match file.layout.endian.is_big_endian() {
        true => RunTimeEndian::Big,
        false => RunTimeEndian::Little,
    }
}

fn section(file: &MappedFile, name: Option<&str>) -> Result<Bytes, Failure> {
    let content = name.map(|name| file.section(name)).transpose()?;
    Ok(Bytes::new(
        Rc::from(content.unwrap_or_default()),
        endian(file),
    ))
}

/// Leaves out the large sections that no line or name comes from. A package needs them all, since
/// its index must fit.
fn name_if_needed(id: SectionId) -> Option<&'static str> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro};
    (![DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro].contains(&id)).then(|| id.name())
}

/// Whether any of the DWARF in `file` lies in another.
pub(super) fn is_split(file: &MappedFile) -> Result<bool, Failure> {
    if [".gnu_debugaltlink", ".debug_sup"]
        .iter()
        .any(|name| file.layout.section(name).is_some())
    {
        return Ok(true);
    }
    // A split unit's addresses are always kept apart, so most files need no closer look.
    if file.layout.section(".debug_addr").is_none() {
        return Ok(false);
    }
    let [info, abbreviations] = [".debug_info", ".debug_abbrev"].map(|name| file.section(name));
    let (info, abbreviations) = (info?, abbreviations?);
    let dwarf = Dwarf {
        debug_info: EndianSlice::new(&info, endian(file)).into(),
        debug_abbrev: EndianSlice::new(&abbreviations, endian(file)).into(),
        ..Dwarf::default()
    };
    let mut units = dwarf.units();
    while let Ok(Some(header)) = units.next() {
        let has_gnu_id = || {
            let abbreviations = dwarf.abbreviations(&header).ok()?;
            header
                .entry(&abbreviations, header.root_offset())
                .ok()?
                .attr_value(gimli::DW_AT_GNU_dwo_id)
        };
        if matches!(header.type_(), gimli::UnitType::Skeleton(_))
            || header.version() < 5 && has_gnu_id().is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The path and the checksum in `.debug_sup`, which follow its version and a flag.
fn standard_link(content: &[u8]) -> Option<(&[u8], &[u8])> {
    let path = until_nul(content.get(3..)?);
    Some((path, content.get(3 + path.len()..)?))
}

fn supplement(file: &MappedFile, ask: Ask<'_>) -> Option<MappedFile> {
    let wanted = |path, build_id: &[u8]| Wanted::Supplement {
        path: OsStr::from_bytes(path).into(),
        build_id: build_id.to_vec(),
    };
    let (gnu, standard) = (
        file.section(".gnu_debugaltlink").ok()?,
        file.section(".debug_sup").ok()?,
    );
    if let Some((path, checksum)) = standard_link(&standard) {
        let found = ask(wanted(path, &[]))?;
        let is_it = standard_link(&found.section(".debug_sup").ok()?)?.1 == checksum;
        return is_it.then_some(found);
    }
    let path = until_nul(&gnu);
    ask(wanted(
        path,
        gnu.get(path.len() + 1..).filter(|id| !id.is_empty())?,
    ))
}

impl SplitDwarf {
    pub(super) fn open(file: &MappedFile, ask: Ask<'_>) -> Result<Self, Failure> {
        let mut dwarf = Dwarf::load(|id| section(file, name_if_needed(id)))?;
        if let Some(supplement) = supplement(file, ask) {
            dwarf.load_sup(|id| section(&supplement, name_if_needed(id)))?;
        }
        let package = ask(Wanted::Package).and_then(|package| {
            let empty = Bytes::new(Rc::default(), endian(file));
            DwarfPackage::load(|id| section(&package, id.dwo_name()), empty).ok()
        });
        Ok(Self {
            context: Context::from_dwarf(dwarf)?,
            package,
        })
    }

    pub(super) fn source(&self, address: u64, ask: Ask<'_>) -> Option<Source> {
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames.ok()?,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.unit(&load, ask).map(Arc::new))
                }
            }
        };
        let calls = std::iter::from_fn(|| frames.next().ok()?).map(|frame| {
            let line = frame
                .location
                .and_then(|place| source_line(place.file?.as_ref(), place.line?));
            inlined_call(
                frame.function.as_ref().map_or(&[], |it| it.name.bytes()),
                line,
            )
        });
        Source::of_calls(calls.collect())
    }

    /// A split unit, from the package or else from its own file.
    fn unit(&self, load: &SplitDwarfLoad<Bytes>, ask: Ask<'_>) -> Option<Dwarf<Bytes>> {
        let packaged = self
            .package
            .as_ref()
            .and_then(|it| it.find_cu(load.dwo_id, &load.parent).ok()?);
        packaged.or_else(|| {
            let [directory, name] = [&load.comp_dir, &load.path]
                .map(|it| Path::new(OsStr::from_bytes(it.as_deref().unwrap_or_default())));
            let file = ask(Wanted::SplitUnit(directory.join(name).into()))?;
            let mut dwarf = Dwarf::load(|id| section(&file, id.dwo_name())).ok()?;
            // A file that has been compiled again since has another id.
            let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
            dwarf.make_dwo(&load.parent);
            (id == Some(load.dwo_id)).then_some(dwarf)
        })
    }
}
