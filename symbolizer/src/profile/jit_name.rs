//! The parts of a JIT symbol's name.

use std::borrow::Cow;

use super::{CodeOrigin, Symbol};

/// Takes the names of one process apart.
pub(crate) type Splitter = Box<dyn Fn(&str) -> JitName<'_>>;

/// All versions of one function agree on `function`, `file` and `line`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JitName<'a> {
    pub function: Cow<'a, str>,
    /// The source file or, on .NET, the assembly.
    pub file: Option<&'a str>,
    /// Where the function begins.
    pub line: Option<u32>,
    pub tier: Option<Tier>,
    /// Other functions may carry this very name, and only the address tells them apart.
    pub shared_name: bool,
    pub usage: Usage,
}

/// What a function means for a thread that waits in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Usage {
    #[default]
    Program,
    /// It is in the runtime's standard library, so its caller says more.
    Library,
    /// It waits for work.
    Idle,
}

impl<'a> JitName<'a> {
    pub(crate) fn new(function: impl Into<Cow<'a, str>>) -> Self {
        Self {
            function: function.into(),
            file: None,
            line: None,
            tier: None,
            shared_name: false,
            usage: Usage::default(),
        }
    }

    pub(crate) fn at(self, file: &'a str, line: Option<u32>) -> Self {
        let file = Some(file).filter(|file| !file.is_empty());
        Self { file, line, ..self }
    }

    pub(crate) fn in_tier(self, tier: impl Into<Option<Tier>>) -> Self {
        let tier = tier.into();
        Self { tier, ..self }
    }

    /// Where the name gives no tier, the way in which `symbol` was found may.
    pub(crate) fn or_tier_of(self, symbol: &Symbol) -> Self {
        let found = symbol.jit.as_ref().and_then(|jit| match jit.origin {
            CodeOrigin::Bytecode => Some(Tier::INTERPRETER),
            CodeOrigin::Memory { tier: 1 } => Some(Tier::baseline("tier1")),
            CodeOrigin::Memory { tier: 2 } => Some(Tier::baseline("tier2")),
            CodeOrigin::Memory { tier: 3 } => Some(Tier::baseline("tier3")),
            CodeOrigin::Memory { tier: 4 } => Some(Tier::optimized("tier4")),
            CodeOrigin::Memory { .. } | CodeOrigin::File(_) => None,
        });
        let tier = self.tier.or(found);
        Self { tier, ..self }
    }

    pub(crate) fn shared_if(mut self, shared: bool) -> Self {
        self.shared_name = shared;
        self
    }
}

/// How far code has been optimised, in terms that hold for every runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum TierClass {
    Interpreted,
    Baseline,
    Optimized,
    /// The runtime's own glue, with no source in the program.
    Stub,
}

/// Which of a runtime's compilers made a piece of code. Ordered by class, then by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tier(TierClass, &'static str);

impl Tier {
    pub(crate) const INTERPRETER: Self = Self(TierClass::Interpreted, "interpreter");
    pub(crate) const STUB: Self = Self(TierClass::Stub, "stub");

    pub(crate) const fn baseline(name: &'static str) -> Self {
        Self(TierClass::Baseline, name)
    }

    pub(crate) const fn optimized(name: &'static str) -> Self {
        Self(TierClass::Optimized, name)
    }

    /// The runtime's own word, such as `turbofan`.
    pub(crate) fn name(self) -> &'static str {
        self.1
    }

    pub(crate) fn class(self) -> TierClass {
        self.0
    }
}
