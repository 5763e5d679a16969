//! The strings, functions, locations and mappings that samples refer to.

use foldhash::HashMap;

use super::proto;
use crate::export::labels::Labeller;
use crate::profile::{CodeKind, FrameId, Module, Profile, Tiers, file_name};
use crate::text::printable;
use crate::units::ProcessId;

const PAGE: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Region<'a> {
    /// With the distance from a file offset to its address.
    Binary(ProcessId, &'a Module, u64),
    Jit(ProcessId),
    Kernel,
}

pub(super) struct Tables<'a> {
    profile: &'a Profile,
    labeller: Labeller<'a>,
    out: proto::Profile,
    strings: HashMap<String, i64>,
    functions: HashMap<(i64, i64, i64), u64>,
    locations: HashMap<FrameId, u64>,
    /// Positions in `out.mapping`.
    mappings: HashMap<Region<'a>, usize>,
}

impl<'a> Tables<'a> {
    pub(super) fn new(profile: &'a Profile, tiers: Tiers) -> Self {
        let mut tables = Self {
            profile,
            labeller: Labeller::new(profile, tiers),
            out: proto::Profile::default(),
            strings: HashMap::default(),
            functions: HashMap::default(),
            locations: HashMap::default(),
            mappings: HashMap::default(),
        };
        tables.string("");
        tables
    }

    /// The tables, with the executable of `main` as the main binary.
    pub(super) fn finish(mut self, main: Option<ProcessId>) -> proto::Profile {
        let executable = main.and_then(|id| self.profile.process(id).binaries.first());
        let positions = self
            .mappings
            .iter()
            .filter_map(|(region, &at)| match region {
                Region::Binary(process, module, _) if Some(*process) == main => {
                    (file_name(module) == executable?).then_some(at)
                }
                _ => None,
            });
        if let Some(at) = positions.min() {
            self.out.mapping.swap(0, at);
        }
        self.out
    }

    pub(super) fn string(&mut self, text: &str) -> i64 {
        let text = printable(text);
        if let Some(&known) = self.strings.get(&*text) {
            return known;
        }
        let position = self.out.string_table.len() as i64;
        self.out.string_table.push(text.to_string());
        self.strings.insert(text.into_owned(), position);
        position
    }

    pub(super) fn location(&mut self, frame: FrameId) -> u64 {
        if let Some(&known) = self.locations.get(&frame) {
            return known;
        }
        let id = self.out.location.len() as u64 + 1;
        let location = proto::Location {
            id,
            mapping_id: self.mapping(frame),
            address: self.profile.stacks().frame(frame).address.0,
            line: self.lines(frame),
        };
        self.out.location.push(location);
        self.locations.insert(frame, id);
        id
    }

    /// A location that is no code, and only has a name.
    pub(super) fn root(&mut self, name: &str) -> u64 {
        let (id, function_id) = (
            self.out.location.len() as u64 + 1,
            self.function(name, "", 0),
        );
        let line = vec![proto::Line {
            function_id,
            line: 0,
        }];
        self.out.location.push(proto::Location {
            id,
            line,
            ..proto::Location::default()
        });
        id
    }

    fn lines(&mut self, id: FrameId) -> Vec<proto::Line> {
        let labels = self.labeller.of(id).into_iter().rev();
        let lines = labels.map(|it| {
            let (file, start) = (it.file.unwrap_or(""), it.start_line.unwrap_or(0));
            proto::Line {
                function_id: self.function(&it.name, file, start.into()),
                line: it.line.unwrap_or(0).into(),
            }
        });
        lines.collect()
    }

    fn function(&mut self, name: &str, file: &str, start_line: i64) -> u64 {
        let (name, filename) = (self.string(name), self.string(file));
        let entry = self.functions.entry((name, filename, start_line));
        *entry.or_insert_with(|| {
            let id = self.out.function.len() as u64 + 1;
            self.out.function.push(proto::PprofFunction {
                id,
                name,
                filename,
                start_line,
            });
            id
        })
    }

    /// A recording holds no mappings, so each spans the pages that were sampled.
    fn mapping(&mut self, id: FrameId) -> u64 {
        let stacks = self.profile.stacks();
        let (frame, process) = (stacks.frame(id), stacks.process(id));
        let address = frame.address.0;
        let region = match (frame.kind(), &frame.placement) {
            (CodeKind::Kernel, _) => Region::Kernel,
            (CodeKind::Native, Some(at)) => {
                Region::Binary(process, &at.module, address.wrapping_sub(at.file_offset))
            }
            _ => Region::Jit(process),
        };
        let at = match self.mappings.get(&region) {
            Some(&at) => at,
            None => self.add_mapping(region),
        };
        let (mapping, page) = (&mut self.out.mapping[at], address / PAGE * PAGE);
        mapping.memory_start = mapping.memory_start.min(page);
        mapping.memory_limit = mapping.memory_limit.max(page.saturating_add(PAGE));
        if let Region::Binary(_, _, bias) = region {
            mapping.file_offset = mapping.memory_start.wrapping_sub(bias);
        }
        mapping.id
    }

    fn add_mapping(&mut self, region: Region<'a>) -> usize {
        let (path, build_id) = match region {
            Region::Binary(_, module, _) => (&*module.path, &*module.build_id),
            Region::Jit(_) => ("[jit]", &[][..]),
            Region::Kernel => ("[kernel.kallsyms]", &[][..]),
        };
        let hex = crate::text::hex(build_id);
        let at = self.out.mapping.len();
        // Claiming all four keeps pprof from naming addresses again from some other binary.
        let mapping = proto::Mapping {
            id: at as u64 + 1,
            memory_start: u64::MAX,
            memory_limit: 0,
            file_offset: 0,
            filename: self.string(path),
            build_id: self.string(&hex),
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        self.out.mapping.push(mapping);
        self.mappings.insert(region, at);
        at
    }
}
