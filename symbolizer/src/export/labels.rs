//! What the exports call a frame, and which colour they give it.

use std::borrow::Cow;

use crate::profile::{
    CodeKind, FrameId, GroupBy, GroupRow, JitName, Profile, Selection, SourceLine, TierClass, Tiers,
};
use crate::runtimes::Runtime;
use crate::views::label;
use crate::views::lens::Names;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Category {
    Interpreted,
    Baseline,
    Optimized,
    Stub,
    /// JIT code whose name tells no tier, or whose tiers are merged.
    Jit,
    Native,
    Kernel,
    /// Code with no name, outside any binary and the kernel.
    Unnamed,
}

impl Category {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Interpreted => "Interpreted",
            Self::Baseline => "Baseline JIT",
            Self::Optimized => "Optimized JIT",
            Self::Stub => "JIT stub",
            Self::Jit => "JIT",
            Self::Native => "Native",
            Self::Kernel => "Kernel",
            Self::Unnamed => "Unnamed",
        }
    }
}

/// A function that is running in a frame. Nothing here is printable yet.
pub(super) struct Label<'a> {
    /// As the runtime wrote it. With tiers merged, it is the function and its place.
    pub name: Cow<'a, str>,
    /// With neither a tier nor a place.
    pub function: Cow<'a, str>,
    pub category: Category,
    pub file: Option<&'a str>,
    /// Where in that file the function begins, and where it is running.
    pub start_line: Option<u32>,
    pub line: Option<u32>,
}

/// By group: the name of its outermost frame, if it has one.
pub(super) fn roots(selection: &Selection) -> Vec<Option<String>> {
    let profile = selection.profile;
    let name = |row: &GroupRow| match (selection.filter.group_by, row.group.process()) {
        (Some(GroupBy::None), _) => None,
        (None, Some(id)) => Some(match &*profile.process(id).comm {
            "" => "[unknown]".into(),
            comm => comm.into(),
        }),
        _ => Some(label::group(profile, row)),
    };
    selection.groups().iter().map(name).collect()
}

pub(super) struct Labeller<'a> {
    profile: &'a Profile,
    names: Names<'a>,
    tiers: Tiers,
}

impl<'a> Labeller<'a> {
    pub(super) fn new(profile: &'a Profile, tiers: Tiers) -> Self {
        let names = Names::new(profile);
        Self {
            profile,
            names,
            tiers,
        }
    }

    /// A frame's function, then those inlined there.
    pub(super) fn of(&mut self, id: FrameId) -> Vec<Label<'a>> {
        let frame = self.profile.stacks().frame(id);
        let mut parts = self.names.of(id).peekable();
        let category = self.category(frame.kind(), parts.peek());
        let inlined = frame
            .inlined
            .iter()
            .map(|call| (Cow::Borrowed(&*call.name), &call.line));
        let calls = std::iter::once((frame.label(), &frame.line)).chain(inlined);
        let label = |(name, source): (Cow<'a, str>, &'a Option<SourceLine>)| {
            let parts = parts.next().unwrap_or_else(|| JitName::new(name.clone()));
            let file = source.as_ref().map(|it| &*it.file).or(parts.file);
            Label {
                name: match (self.tiers, parts.file, parts.line) {
                    (Tiers::Split, ..) => name,
                    (_, None, _) => parts.function.clone(),
                    (_, Some(file), None) => format!("{} {file}", parts.function).into(),
                    (_, Some(file), Some(line)) => {
                        format!("{} {file}:{line}", parts.function).into()
                    }
                },
                category,
                file,
                start_line: parts.line.filter(|_| file == parts.file),
                line: source.as_ref().map(|it| it.line),
                function: parts.function,
            }
        };
        calls.map(label).collect()
    }

    /// The main runtime of a frame's process.
    pub(super) fn runtime(&mut self, id: FrameId) -> Option<&'static Runtime> {
        self.names.runtime(id).0
    }

    fn category(&self, kind: CodeKind, name: Option<&JitName>) -> Category {
        match (kind, name) {
            (CodeKind::Native, _) => Category::Native,
            (CodeKind::Kernel, _) => Category::Kernel,
            (CodeKind::Jit, None) => Category::Unnamed,
            (CodeKind::Jit, Some(name)) => match name.tier.map(|tier| tier.class()) {
                Some(TierClass::Stub) => Category::Stub,
                _ if self.tiers == Tiers::Merged => Category::Jit,
                Some(TierClass::Interpreted) => Category::Interpreted,
                Some(TierClass::Baseline) => Category::Baseline,
                Some(TierClass::Optimized) => Category::Optimized,
                None => Category::Jit,
            },
        }
    }
}
