//! Tells the user once of each kind of fault in a file.

use std::mem::{Discriminant, discriminant};

use crate::formats::DamageKind;
use crate::formats::limits::MAX_CODE_BYTES;
use crate::jit_files::decoder::{Fault, Owner};
use crate::jit_files::shared::Outbox;
use crate::units::ProcessId;

pub(super) struct Warnings {
    process: ProcessId,
    /// `/tmp/perf-42.map of pid 42`
    label: String,
    /// The kinds of damage that have been reported, and where. `None` is an impossible size.
    reported: Vec<(Option<Discriminant<DamageKind>>, u64)>,
    has_reported_clock: bool,
}

impl Warnings {
    pub(super) fn new(owner: &Owner, path: &str) -> Self {
        Self {
            process: owner.id,
            label: format!("{path} of pid {}", owner.pid),
            reported: Vec::new(),
            has_reported_clock: false,
        }
    }

    pub(super) fn warn(&self, text: &str, out: &mut Outbox<'_>) {
        out.warn(self.process, format!("{}: {text}", self.label));
    }

    pub(super) fn check_clock(&mut self, is_wrong: bool, out: &mut Outbox<'_>) {
        if is_wrong && !std::mem::replace(&mut self.has_reported_clock, true) {
            self.warn("its timestamps are not on the clock that its header names; jitsym goes by the clock that fits, or by the times of the writes", out);
        }
    }

    pub(super) fn report(&mut self, fault: Fault, out: &mut Outbox<'_>) {
        let (kind, offset) = match fault {
            Fault::Damage(damage) => (Some(damage.kind), damage.offset),
            Fault::Oversized(offset) => (None, offset),
        };
        let key = kind.as_ref().map(discriminant);
        if self
            .reported
            .iter()
            .any(|&(known, at)| known == key || at == offset)
        {
            return;
        }
        self.reported.push((key, offset));
        let oversized = || {
            format!(
                "a function is over the limit of {} MiB",
                MAX_CODE_BYTES >> 20
            )
        };
        let cause = kind.map_or_else(oversized, |kind| kind.to_string());
        self.warn(
            &format!("damage at offset {offset}: {cause}; the rest is kept"),
            out,
        );
    }
}
