//! Recognises a binary's code after its program has copied it to other memory at the same address.
//!
//! Node with `--use-largepages=on`, HHVM and BOLT's `-hugify` do that to get huge pages. The binary's
//! other segments stay mapped beside the copy, and say where each of its bytes belongs. A JIT may have
//! taken such a place too, so the bytes must also be the file's.

use std::sync::Arc;

use crate::binary::{BinaryFile, span, store};
use crate::event::Region;
use crate::host::ProcessHandle;
use crate::host::proc::MapsEntry;
use crate::index::{Backing, Mapping};
use crate::units::Address;

/// So many bytes are compared, at each of so many places. One place may have been patched.
const COMPARED_BYTES: u64 = 64;
const COMPARED_PLACES: u64 = 4;

/// Finds moved text among one listing of a process's mappings.
pub(super) struct MovedText<'a> {
    process: &'a ProcessHandle,
    /// The private mappings of files, in order, each with its binary once that has been looked for.
    files: Vec<(&'a Region, Option<Option<Arc<BinaryFile>>>)>,
}

impl<'a> MovedText<'a> {
    pub(super) fn new(process: &'a ProcessHandle, maps: &'a [MapsEntry]) -> Self {
        let is_file = |region: &&Region| {
            Mapping::new((*region).clone(), false).is_native() && region.file.inode != 0
        };
        let files = maps.iter().map(|entry| &entry.region).filter(is_file);
        Self {
            process,
            files: files.map(|region| (region, None)).collect(),
        }
    }

    /// The mapping of a binary that `copy` has taken the place of, if it has.
    pub(super) fn original(&mut self, copy: &Region) -> Option<Mapping> {
        // Data comes after code, so the next file is the one unless it only begins there. If the data
        // was moved too, the headers are still just before.
        let next = self
            .files
            .partition_point(|(file, _)| file.range.start < copy.range.end);
        let previous = self
            .files
            .partition_point(|(file, _)| file.range.end <= copy.range.start)
            .checked_sub(1);
        let next = Some(next).filter(|&at| {
            self.files
                .get(at)
                .is_some_and(|(file, _)| file.file_offset > 0)
        });
        let previous = previous.filter(|&at| {
            self.files[at].0.range.end == copy.range.start && self.files[at].0.file_offset == 0
        });
        [next, previous].into_iter().flatten().find_map(|at| {
            let (neighbour, binary) = &mut self.files[at];
            let open = || {
                store()
                    .open(self.process.open_mapped(neighbour).ok()?)
                    .ok()?
            };
            let file = binary.get_or_insert_with(open).clone()?;
            let region =
                places(&file, neighbour, copy).find(|region| holds(self.process, &file, region))?;
            Some(Mapping {
                region,
                is_program: false,
                backing: Backing::Binary(file),
            })
        })
    }
}

/// The parts of `copy` at which the code of `file` belongs, given that `neighbour` maps another part of it.
fn places<'a>(
    file: &'a BinaryFile,
    neighbour: &'a Region,
    copy: &'a Region,
) -> impl Iterator<Item = Region> + 'a {
    // Two segments may share a page of the file, so the neighbour may be either.
    let segments = file
        .layout
        .loads()
        .filter(|it| it.pages().contains(&neighbour.file_offset));
    let load_biases = segments.map(|it| {
        neighbour
            .bias()
            .wrapping_add(it.bytes.start)
            .wrapping_sub(it.address)
    });
    load_biases.flat_map(move |load_bias| {
        file.layout.texts().filter_map(move |text| {
            let bias = load_bias
                .wrapping_add(text.address)
                .wrapping_sub(text.bytes.start);
            let [start, end] = [text.pages().start, text.pages().end]
                .map(|offset| Address(offset.wrapping_add(bias)));
            let range = start.max(copy.range.start)..end.min(copy.range.end);
            let file_offset = range.start.0.wrapping_sub(bias);
            (!range.is_empty()).then(|| Region {
                range,
                file_offset,
                ..neighbour.clone()
            })
        })
    })
}

/// Whether the process's memory has the file's bytes where `region` would map them.
fn holds(process: &ProcessHandle, file: &BinaryFile, region: &Region) -> bool {
    let offsets = region.file_range();
    let step = offsets
        .end
        .min(file.layout.size)
        .saturating_sub(offsets.start)
        / COMPARED_PLACES;
    // Padding is the same everywhere, and so proves nothing.
    let pairs = (0..COMPARED_PLACES).filter_map(|place| {
        let offset = offsets.start + place * step;
        let bytes = file
            .elf()
            .read(span(offset, COMPARED_BYTES), COMPARED_BYTES)?;
        let bytes = Some(bytes).filter(|bytes| bytes.iter().any(|&byte| byte != bytes[0]))?;
        Some(process.memory(offset.wrapping_add(region.bias()), bytes.len()) == Some(bytes))
    });
    let (same, different): (Vec<_>, Vec<_>) = pairs.partition(|&is_same| is_same);
    same.len() > different.len() && different.len() <= 1
}
