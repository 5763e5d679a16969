//! How a sample's stack ends.

/// What is known of the callers beyond a stack's outermost frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum StackEnd {
    /// There are none, so the stack is whole.
    Root,
    Cut(Cut),
    /// perf walked the stack, and ended where both whole and cut stacks do.
    Unjudged,
}

impl StackEnd {
    pub(crate) fn cut(self) -> Option<Cut> {
        match self {
            Self::Cut(cut) => Some(cut),
            Self::Root | Self::Unjudged => None,
        }
    }
}

impl From<Cut> for StackEnd {
    fn from(cut: Cut) -> Self {
        Self::Cut(cut)
    }
}

/// Why the caller of a stack's outermost frame is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Cut {
    StackTooLarge,
    BufferFull,
    TooDeep,
    OtherStack,
    NoUnwindData,
    JitFrame,
    UnreadCode,
    BadReturnAddress,
    NotReadYet,
    UnreadableBinary,
    NoMapping,
    ForeignCode,
    PerfChain,
    Unrecorded,
}

impl Cut {
    /// A stable word for scripts, and a phrase for people.
    fn texts(self) -> (&'static str, &'static str) {
        match self {
            Self::StackTooLarge => ("stack-too-large", "the stack is larger than its copy"),
            Self::BufferFull => (
                "buffer-full",
                "the kernel's buffer had no room for the stack",
            ),
            Self::TooDeep => ("too-deep", "the stack has more frames than jitsym keeps"),
            Self::OtherStack => (
                "other-stack",
                "the caller is on a stack that was not copied",
            ),
            Self::NoUnwindData => ("no-unwind-data", "native code has no usable unwind data"),
            Self::JitFrame => ("jit-frame", "JIT code does not show where its caller is"),
            Self::UnreadCode => ("unread-code", "the bytes of JIT code could not be read"),
            Self::BadReturnAddress => ("bad-return-address", "a return address follows no call"),
            Self::NotReadYet => ("not-read-yet", "the process's files were still being read"),
            Self::UnreadableBinary => ("unreadable-binary", "a binary could not be read"),
            Self::NoMapping => ("no-mapping", "no executable mapping is known for the code"),
            Self::ForeignCode => ("foreign-code", "the program is not for x86-64"),
            Self::PerfChain => ("perf-chain", "perf's call chain stops before the root"),
            Self::Unrecorded => ("unrecorded", "an earlier jitsym recorded no cause"),
        }
    }

    pub(crate) fn key(self) -> &'static str {
        self.texts().0
    }

    pub(crate) fn explanation(self) -> &'static str {
        self.texts().1
    }
}
