//! The binaries that have been sampled, and how long each is kept.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::binary::Binary;
use crate::host::proc;
use crate::index::{BinaryFile, Mapping};
use crate::profile::{Frame, Module, Placement, Reason, SourceLine};
use crate::runtimes::Guest;
use crate::symbolize::memory::Memory;
use crate::units::Address;

/// For how many calls of [`NativeNames::tidy`] a binary outlives its last use, if nothing maps it.
const IDLE_ROUNDS: u32 = 30;
const MAX_IDLE: usize = 64;
/// Beyond this, the binaries that were used longest ago give up their tables.
const MAX_TABLE_BYTES: usize = 256 << 20;
/// Debug info is some ten times larger than symbols.
const MAX_TABLE_BYTES_WITH_LINES: usize = 2 << 30;

struct Cached {
    binary: Binary,
    last_used: u32,
}

pub(crate) struct NativeNames {
    wants_lines: bool,
    binaries: HashMap<*const BinaryFile, Cached>,
    opened: u64,
    round: u32,
}

impl NativeNames {
    pub(crate) fn new(wants_lines: bool) -> Self {
        Self {
            wants_lines,
            binaries: HashMap::default(),
            opened: 0,
            round: 0,
        }
    }

    /// The binary behind a mapping of `process`, if it could be opened.
    pub(crate) fn binary(
        &mut self,
        mapping: &Mapping,
        process: &mut Memory,
    ) -> Option<&mut Binary> {
        let file = mapping.binary.get()?.as_ref()?;
        Some(self.open(file, &mapping.region.path, process, self.wants_lines))
    }

    fn open(
        &mut self,
        file: &Arc<BinaryFile>,
        path: &Path,
        process: &mut Memory,
        wants_lines: bool,
    ) -> &mut Binary {
        let cached = self.binaries.entry(Arc::as_ptr(file)).or_insert_with(|| {
            self.opened += 1;
            Cached {
                binary: Binary::open(self.opened, file, path, process, wants_lines),
                last_used: 0,
            }
        });
        cached.last_used = self.round;
        &mut cached.binary
    }

    /// The function at an address of an emulated program, and the line in it.
    pub(crate) fn guest_function(
        &mut self,
        guest: &Guest,
        address: u64,
        process: &mut Memory,
    ) -> Option<(Box<str>, Option<SourceLine>)> {
        let (text, file_offset) = guest.locate(address)?;
        let file = text.binary.get()?.as_ref()?;
        let binary = self.open(file, &text.region.path, process, true);
        let name = binary.symbol(file_offset).ok()?.name.clone();
        Some((name, binary.source(file_offset).and_then(|it| it.line)))
    }

    pub(crate) fn frame(
        &mut self,
        address: Address,
        mapping: &Mapping,
        process: &mut Memory,
    ) -> Frame {
        let (file_offset, wants_lines) = (mapping.file_offset(address), self.wants_lines);
        let (module, symbol, source) = match self.binary(mapping, process) {
            Some(binary) => (
                Arc::clone(&binary.module),
                binary.symbol(file_offset),
                wants_lines.then(|| binary.source(file_offset)).flatten(),
            ),
            None => {
                let path = proc::undeleted(&mapping.region.path);
                let module = Module {
                    path: path.to_string_lossy().into(),
                    build_id: Vec::new(),
                };
                (Arc::new(module), Err(Reason::UnreadableBinary), None)
            }
        };
        let source = source.unwrap_or_default();
        Frame {
            address,
            symbol,
            placement: Some(Placement {
                module,
                file_offset,
            }),
            line: source.line,
            inlined: source.inlined,
        }
    }

    /// Lets go of what has not been needed lately. It is called about once a second.
    pub(crate) fn tidy(&mut self) {
        let mut latest_first: Vec<_> = self.binaries.iter_mut().collect();
        latest_first.sort_unstable_by_key(|(_, it)| Reverse((it.last_used, it.binary.id)));
        let mut room = match self.wants_lines {
            true => MAX_TABLE_BYTES_WITH_LINES,
            false => MAX_TABLE_BYTES,
        };
        let (mut idle, mut unwanted) = (0, Vec::new());
        for (rank, (&key, cached)) in latest_first.into_iter().enumerate() {
            let binary = &mut cached.binary;
            let is_idle = Arc::strong_count(&binary.elf.file) == 1;
            idle += usize::from(is_idle);
            if is_idle && (idle > MAX_IDLE || self.round - cached.last_used > IDLE_ROUNDS) {
                unwanted.push(key);
            } else if binary.bytes() > room && rank > 0 {
                binary.drop_tables();
            } else {
                room = room.saturating_sub(binary.bytes());
            }
        }
        for key in unwanted {
            self.binaries.remove(&key);
        }
        self.round += 1;
    }
}
