//! What the exports call a frame, and which colour they give it.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::profile::{CodeKind, Frame, FrameId, Profile};
use crate::profile::{JitName, TierClass};
use crate::runtimes::{self, Runtime};
use crate::units::ProcessId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Category {
    Interpreted,
    Baseline,
    Optimized,
    Stub,
    /// JIT code whose name tells no tier.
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

/// A frame's function, then those inlined there. The names are not yet printable.
pub(super) fn names(frame: &Frame) -> impl Iterator<Item = Cow<'_, str>> {
    let inlined = frame.inlined.iter().map(|call| Cow::Borrowed(&*call.name));
    std::iter::once(frame.label()).chain(inlined)
}

/// Reads each JIT name in the syntax of its process's runtime.
pub(super) struct Classifier<'a> {
    profile: &'a Profile,
    runtimes: HashMap<ProcessId, Option<&'static Runtime>>,
}

impl<'a> Classifier<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        let runtimes = HashMap::default();
        Self { profile, runtimes }
    }

    /// `None` unless the frame is named JIT code.
    pub(super) fn jit_name(&mut self, id: FrameId) -> Option<JitName<'a>> {
        let (profile, stacks) = (self.profile, self.profile.stacks());
        let symbol = stacks.frame(id).symbol.as_ref().ok()?;
        let runtime = self.runtimes.entry(stacks.process(id));
        let runtime = runtime.or_insert_with_key(|&id| runtimes::recognise(profile.process(id)));
        (symbol.kind == CodeKind::Jit).then(|| runtimes::split_symbol(symbol, *runtime))
    }

    pub(super) fn category(&mut self, id: FrameId) -> Category {
        match (self.profile.stacks().frame(id).kind(), self.jit_name(id)) {
            (CodeKind::Native, _) => Category::Native,
            (CodeKind::Kernel, _) => Category::Kernel,
            (CodeKind::Jit, None) => Category::Unnamed,
            (CodeKind::Jit, Some(name)) => match name.tier.map(|tier| tier.class()) {
                Some(TierClass::Interpreted) => Category::Interpreted,
                Some(TierClass::Baseline) => Category::Baseline,
                Some(TierClass::Optimized) => Category::Optimized,
                Some(TierClass::Stub) => Category::Stub,
                None => Category::Jit,
            },
        }
    }
}
