//! The parts of a JIT symbol's name.

use std::borrow::Cow;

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
}

impl<'a> JitName<'a> {
    pub(super) fn new(function: impl Into<Cow<'a, str>>) -> Self {
        Self {
            function: function.into(),
            file: None,
            line: None,
            tier: None,
            shared_name: false,
        }
    }

    pub(super) fn at(self, file: &'a str, line: Option<u32>) -> Self {
        let file = Some(file).filter(|file| !file.is_empty());
        Self { file, line, ..self }
    }

    pub(super) fn in_tier(self, tier: impl Into<Option<Tier>>) -> Self {
        let tier = tier.into();
        Self { tier, ..self }
    }

    pub(super) fn shared_if(mut self, shared: bool) -> Self {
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
    pub(super) const INTERPRETER: Self = Self(TierClass::Interpreted, "interpreter");
    pub(super) const STUB: Self = Self(TierClass::Stub, "stub");

    pub(super) const fn baseline(name: &'static str) -> Self {
        Self(TierClass::Baseline, name)
    }

    pub(super) const fn optimized(name: &'static str) -> Self {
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

/// The tier of the first prefix that `text` has, and what follows it.
pub(super) fn strip_tier<'a>(text: &'a str, prefixes: &[(&str, Tier)]) -> Option<(Tier, &'a str)> {
    prefixes
        .iter()
        .find_map(|(prefix, tier)| Some((*tier, text.strip_prefix(prefix)?)))
}

pub(super) fn is_decimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Splits `text` into what precedes its last `separator` and the number that follows it.
pub(super) fn trailing_number(text: &str, separator: char) -> Option<(&str, u32)> {
    let (head, digits) = text.rsplit_once(separator)?;
    is_decimal(digits).then_some((head, digits.parse().ok()?))
}
