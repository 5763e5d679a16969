//! Numbers and names as the views spell them.

use std::time::Duration;

use crate::profile::CodeKind;
pub(super) use crate::views::cells::{head, tail, wrap};
pub(super) use crate::views::label::{amount, count, percent};

pub(super) fn duration(time: Duration) -> String {
    match time.as_secs() {
        ..9 => format!("{:.1} s", time.as_secs_f64()),
        9..120 => format!("{:.0} s", time.as_secs_f64()),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

pub(super) fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

/// Tells kinds of code apart where there is no colour.
pub(super) fn mark(kind: CodeKind) -> &'static str {
    match kind {
        CodeKind::Jit => "j",
        CodeKind::Native => ".",
        CodeKind::Kernel => "k",
    }
}

/// Words that must all be found, in any case of ASCII.
pub(super) struct Search(Vec<String>);

impl Search {
    pub(super) fn new(text: &str) -> Self {
        Self(
            text.split_whitespace()
                .map(str::to_ascii_lowercase)
                .collect(),
        )
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `places` are in lower case.
    pub(super) fn finds(&self, places: &[&str]) -> bool {
        let is_found = |word: &String| places.iter().any(|place| place.contains(word));
        self.0.iter().all(is_found)
    }
}
