//! Says which function answers for a sample.
//!
//! The leaf is not always the one that a user can act on. CPython's functions are never the leaf, since
//! its interpreter is. And every wait ends in the kernel's scheduler, below `Lock.acquire` and the like. So
//! a sample is also charged to the innermost of those functions on its stack that have the best claim.

use super::names::{file_name, is_c_library};
use super::{CodeKind, ProfiledFunction, Reason, TierClass, Usage};

/// In rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    Least,
    /// Native code outside the C library.
    Native,
    /// A runtime's standard library.
    Library,
    Program,
}

/// Whether a runtime runs such code, and it is not that runtime's own glue. Code with no name may be.
pub(crate) fn is_run_by_runtime(
    kind: CodeKind,
    tier: Option<TierClass>,
    unnamed: Option<Reason>,
) -> bool {
    kind == CodeKind::Jit && tier != Some(TierClass::Stub) && unnamed != Some(Reason::MissingFrames)
}

impl ProfiledFunction<'_> {
    pub(crate) fn is_runtimes(&self) -> bool {
        let tier = self.tiers.last().map(|it| it.class());
        is_run_by_runtime(self.kind, tier, self.name.as_ref().err().copied())
    }

    pub(super) fn claim(&self, is_waiting: bool) -> Claim {
        let is_in_libc = || {
            self.module
                .is_some_and(|it| is_c_library(file_name(it).as_bytes()))
        };
        match (self.is_runtimes(), is_waiting) {
            (true, true) if self.usage != Usage::Program => Claim::Library,
            (true, _) => Claim::Program,
            (false, true) if self.kind == CodeKind::Native && !is_in_libc() => Claim::Native,
            (false, _) => Claim::Least,
        }
    }

    /// For a function that is next to never the leaf: what it is charged with, which is then what it ranks by.
    pub(crate) fn delegated(&self) -> Option<u64> {
        let is_far_more = self.charged > self.weight.own.saturating_mul(10);
        (self.name.is_ok() && is_far_more).then_some(self.charged)
    }
}
