//! Asks a JVM to write its perf map.

use super::shared::Outbox;
use crate::fact::Birth;
use crate::host::proc::MapsEntry;

#[derive(Default)]
pub(super) struct Asker {}

impl Asker {
    /// Called at a process's first sample, and again while it has samples with no name.
    pub(super) fn consider(&mut self, birth: &Birth, _: &[MapsEntry], out: &mut Outbox<'_>) {
        out.warn(birth.id, "--ask-jvm is not built yet".into());
    }
}
