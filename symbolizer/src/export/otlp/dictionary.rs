//! The strings, functions, locations and stacks that one request's samples refer to.
//!
//! A location has no address, and a function no tier. So a stack is the same in every process and on every
//! host that runs the same code, and a backend can add them up.

use std::borrow::Cow;
use std::hash::Hash;

use foldhash::HashMap;
use indexmap::IndexSet;
use prost::Message;

use super::attributes::{clip, text};
use super::proto;
use crate::export::labels::{Category, Label, Labeller};
use crate::profile::{CodeKind, Cut, FrameId, Module, Profile, StackEnd, StackId, Tiers};
use crate::runtimes;
use crate::text::hex;

/// Pyroscope would cut a deeper stack at its leaf.
const MAX_FRAMES: usize = 1000;
/// An entry's tag and length, and what a backend adds to it when it is made into pprof.
const OVERHEAD: usize = 8;

struct Table<T> {
    entries: IndexSet<T, foldhash::fast::RandomState>,
    bytes: usize,
}

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        let entries = [T::default()].into_iter().collect();
        Self { entries, bytes: 0 }
    }
}

impl<T: Eq + Hash + Message> Table<T> {
    fn intern(&mut self, entry: T) -> i32 {
        let (position, is_new) = self.entries.insert_full(entry);
        if is_new {
            self.bytes += self.entries[position].encoded_len() + OVERHEAD;
        }
        position as i32
    }

    fn finish(self) -> Vec<T> {
        self.entries.into_iter().collect()
    }
}

/// A backend's flame graph shows only names, so `(anonymous)` or `<lambda>` is told by its place.
fn name<'a>(label: &'a Label) -> Cow<'a, str> {
    let is_nameless = label.function.starts_with(['(', '<']) && label.category != Category::Native;
    let file = label.file.filter(|_| is_nameless);
    match (file.and_then(|it| it.rsplit('/').next()), label.start_line) {
        (Some(file), Some(line)) => format!("{} {file}:{line}", label.function).into(),
        (Some(file), None) => format!("{} {file}", label.function).into(),
        (None, _) => Cow::Borrowed(&label.function),
    }
}

pub(super) struct Dictionary<'a> {
    profile: &'a Profile,
    labeller: Labeller<'a>,
    frames: HashMap<FrameId, i32>,
    strings: Table<String>,
    attributes: Table<proto::Attribute>,
    mappings: Table<proto::Mapping>,
    functions: Table<proto::OtlpFunction>,
    locations: Table<proto::Location>,
    stacks: Table<proto::Stack>,
}

impl<'a> Dictionary<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            labeller: Labeller::new(profile, Tiers::Split),
            frames: HashMap::default(),
            strings: Table::default(),
            attributes: Table::default(),
            mappings: Table::default(),
            functions: Table::default(),
            locations: Table::default(),
            stacks: Table::default(),
        }
    }

    /// Its size, less that of its stacks. pprof repeats a stack in each sample, so the samples count them.
    pub(super) fn bytes(&self) -> usize {
        self.strings.bytes
            + self.attributes.bytes
            + self.mappings.bytes
            + self.functions.bytes
            + self.locations.bytes
    }

    pub(super) fn stack_bytes(&self, stack: i32) -> usize {
        self.stacks.entries[stack as usize].encoded_len() + OVERHEAD
    }

    pub(super) fn finish(self) -> proto::Dictionary {
        proto::Dictionary {
            mappings: self.mappings.finish(),
            locations: self.locations.finish(),
            functions: self.functions.finish(),
            links: vec![proto::Link {}],
            strings: self.strings.finish(),
            attributes: self.attributes.finish(),
            stacks: self.stacks.finish(),
        }
    }

    pub(super) fn string(&mut self, text: &str) -> i32 {
        self.strings.intern(clip(text))
    }

    pub(super) fn attribute(&mut self, attribute: proto::KeyValue) -> i32 {
        let (key, value) = (self.string(&attribute.key), Some(attribute.value));
        self.attributes.intern(proto::Attribute { key, value })
    }

    /// A stack that is cut gets a root which says why, such as `[cut: stack-too-large]`.
    pub(super) fn stack(&mut self, stack: StackId, end: StackEnd) -> i32 {
        let stacks = self.profile.stacks();
        let mut frames = stacks.ancestry(stack).map(|id| stacks.leaf(id));
        let kept = frames.by_ref().take(MAX_FRAMES - 1);
        let mut locations: Vec<_> = kept.map(|frame| self.location(frame)).collect();
        if let Some(cause) = frames.next().map(|_| Cut::TooDeep).or(end.cut()) {
            let function = self.function(&format!("[cut: {}]", cause.key()), "", 0);
            locations.push(self.locations.intern(proto::Location {
                lines: vec![proto::Line { function, line: 0 }],
                ..proto::Location::default()
            }));
        }
        self.stacks.intern(proto::Stack { locations })
    }

    fn location(&mut self, id: FrameId) -> i32 {
        if let Some(&known) = self.frames.get(&id) {
            return known;
        }
        let frame = self.profile.stacks().frame(id);
        let labels = self.labeller.of(id).into_iter().rev();
        let lines = labels.map(|it| {
            let (file, start) = (it.file.unwrap_or(""), it.start_line.unwrap_or(0));
            proto::Line {
                function: self.function(&name(&it), file, start),
                line: it.line.unwrap_or(0).into(),
            }
        });
        let lines = lines.collect();
        let kind = text("profile.frame.type", &self.frame_type(id));
        let location = proto::Location {
            mapping: (frame.placement.as_ref()).map_or(0, |it| self.mapping(&it.module)),
            lines,
            attributes: vec![self.attribute(kind)],
        };
        let position = self.locations.intern(location);
        self.frames.insert(id, position);
        position
    }

    fn frame_type(&mut self, id: FrameId) -> String {
        let frame = self.profile.stacks().frame(id);
        match frame.kind() {
            CodeKind::Kernel => "kernel".into(),
            CodeKind::Native => "native".into(),
            CodeKind::Jit => runtimes::author(&frame.label(), self.labeller.runtime(id))
                .map_or_else(|| "jit".into(), |it| it.frame_type()),
        }
    }

    fn function(&mut self, name: &str, file: &str, start_line: u32) -> i32 {
        let function = proto::OtlpFunction {
            name: self.string(name),
            filename: self.string(file),
            start_line: start_line.into(),
        };
        self.functions.intern(function)
    }

    fn mapping(&mut self, module: &Module) -> i32 {
        let build_id = (!module.build_id.is_empty()).then(|| hex(&module.build_id));
        let build_id = build_id.map(|id| text("process.executable.build_id.gnu", &id));
        let mapping = proto::Mapping {
            filename: self.string(&module.path),
            attributes: build_id.into_iter().map(|it| self.attribute(it)).collect(),
        };
        self.mappings.intern(mapping)
    }
}
