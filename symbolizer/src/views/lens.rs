//! What a view leaves out of the stacks and the samples, before anything is added up.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::profile::{CodeKind, Event, Filter, FrameId, JitName, Profile, StackEnd, Usage, Wait};
use crate::runtimes::{self, Runtime};
use crate::units::ProcessId;

#[derive(Clone, Debug, Default)]
pub(crate) struct Lens {
    pub only_jit: bool,
    /// Samples are left out if a name on their stack has one of these in it.
    pub ignored: Vec<String>,
}

impl Lens {
    /// It also tells the idle waits from the other sleeps.
    pub(crate) fn apply(&self, profile: &mut Profile) {
        if profile.run().has_waits {
            mark_idle(profile);
        }
        if !self.ignored.is_empty() {
            self.drop_ignored(profile);
        }
        if self.only_jit {
            let mut names = Names::new(profile);
            let frames = profile.stacks().frame_ids();
            let kept: Vec<_> = frames.map(|id| names.is_runtimes(id)).collect();
            profile.retain_frames(&kept);
        }
    }

    /// The same on a copy, if it would change what `filter` passes.
    pub(crate) fn applied<'a>(&self, profile: &'a Profile, filter: &Filter) -> Cow<'a, Profile> {
        let mut seen = Cow::Borrowed(profile);
        if self.only_jit || !self.ignored.is_empty() || filter.events.has_waits() {
            self.apply(seen.to_mut());
        }
        seen
    }

    fn drop_ignored(&self, profile: &mut Profile) {
        let is_ignored = |name: &str| self.ignored.iter().any(|part| name.contains(part));
        let found = profile.innermost(|id| {
            let frame = profile.stacks().frame(id);
            let mut inlined = frame.inlined.iter();
            (is_ignored(&frame.label()) || inlined.any(|call| is_ignored(&call.name))).then_some(())
        });
        profile.relabel(|it| found[it.stack.index()].is_none().then_some(it.event));
    }
}

/// A sleep is idle if a function that waits for work is nearer to its leaf than any of the program's. In a
/// runtime whose functions are all named, it is idle too if the stack is whole and has none of them.
fn mark_idle(profile: &mut Profile) {
    let (mut names, stacks) = (Names::new(profile), profile.stacks());
    let nearest = profile.innermost(|id| Some(names.usage(id)).filter(|&it| it != Usage::Library));
    let is_managed = Vec::from_iter(stacks.ids().map(|id| names.runtime(stacks.leaf(id)).1));
    profile.relabel(|it| {
        let is_idle = match nearest[it.stack.index()] {
            Some(usage) => usage == Usage::Idle,
            None => is_managed[it.stack.index()] && it.end == StackEnd::Root,
        };
        Some(match it.event {
            Event::Wait(Wait::Sleeping) if is_idle => Event::Wait(Wait::Idle),
            event => event,
        })
    });
}

/// Reads each JIT name in the syntax of its process's runtime.
pub(crate) struct Names<'a> {
    profile: &'a Profile,
    /// With whether every function of the program is sure to have a frame.
    runtimes: HashMap<ProcessId, (Option<&'static Runtime>, bool)>,
}

impl<'a> Names<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        let runtimes = HashMap::default();
        Self { profile, runtimes }
    }

    pub(crate) fn runtime(&mut self, id: FrameId) -> (Option<&'static Runtime>, bool) {
        let entry = self.runtimes.entry(self.profile.stacks().process(id));
        *entry.or_insert_with_key(|&id| {
            let process = self.profile.process(id);
            (runtimes::recognise(process), runtimes::is_managed(process))
        })
    }

    /// A frame's function, then those inlined there. Empty unless it is named JIT code.
    pub(crate) fn of(&mut self, id: FrameId) -> impl Iterator<Item = JitName<'a>> + use<'a> {
        let (frame, (runtime, _)) = (self.profile.stacks().frame(id), self.runtime(id));
        let symbol = frame.symbol.iter().filter(|it| it.kind == CodeKind::Jit);
        symbol.flat_map(move |symbol| {
            let inlined = frame.inlined.iter();
            let inlined = inlined.map(move |call| runtimes::split(&call.name, runtime));
            std::iter::once(runtimes::split_symbol(symbol, runtime)).chain(inlined)
        })
    }

    /// Whether the frame is that of a function which a runtime runs, or may be.
    fn is_runtimes(&mut self, id: FrameId) -> bool {
        let frame = self.profile.stacks().frame(id);
        let tier = self.of(id).next().and_then(|name| name.tier);
        let unnamed = frame.symbol.as_ref().err().copied();
        crate::profile::is_run_by_runtime(frame.kind(), tier.map(|it| it.class()), unnamed)
    }

    fn usage(&mut self, id: FrameId) -> Usage {
        let frame = self.profile.stacks().frame(id);
        match &frame.symbol {
            Err(_) if self.is_runtimes(id) => Usage::Program,
            Ok(_) if self.is_runtimes(id) => {
                let usages = self.of(id).map(|name| name.usage);
                let telling = usages.filter(|&it| it != Usage::Library);
                telling.last().unwrap_or(Usage::Library)
            }
            Ok(symbol) if !self.runtime(id).1 && runtimes::waits_for_work(&symbol.name) => {
                Usage::Idle
            }
            _ => Usage::Library,
        }
    }
}
