//! What look-ups have relied on. A look-up only reads the index, so its caller gathers this and hands
//! it back with [`Index::keep`](super::Index::keep).

use std::sync::Arc;
use std::time::Duration;

use super::store::{CodeId, CodeRef};
use crate::profile::Symbol;
use crate::units::Timestamp;

/// An answer may be used for samples that are so much later, while the index has the same edition.
pub(crate) const REUSE_SPAN: Duration = Duration::from_secs(5);
/// One use stands for all that follow within a second, so most look-ups of hot code note nothing.
/// In return, a replaced version may be kept this much longer.
const USE_SPAN: Duration = REUSE_SPAN.saturating_add(Duration::from_secs(1));

#[derive(Default)]
pub(crate) struct Uses {
    /// Each version, and the time up to which samples' names may depend on it. Correcting those names
    /// will need the version, even after it has been replaced.
    pub(super) versions: Vec<(CodeId, Timestamp)>,
    /// The symbols of code that has just been sampled for the first time.
    pub(super) symbols: Vec<(CodeId, Arc<Symbol>)>,
}

impl Uses {
    pub(super) fn note(&mut self, code: CodeRef<'_>, time: Timestamp) {
        if time + REUSE_SPAN > code.last_needed() {
            self.versions.push((code.id(), time + USE_SPAN));
        }
    }

    /// The symbol of `code`, if it has been sampled.
    pub(crate) fn symbol(&self, code: CodeRef<'_>) -> Option<Arc<Symbol>> {
        let new = || {
            self.symbols
                .iter()
                .find(|(id, _)| *id == code.id())
                .map(|(_, symbol)| symbol)
        };
        code.symbol().or_else(new).cloned()
    }

    pub(crate) fn add_symbol(&mut self, code: CodeRef<'_>, symbol: Arc<Symbol>) {
        self.symbols.push((code.id(), symbol));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.versions.is_empty() && self.symbols.is_empty()
    }
}
