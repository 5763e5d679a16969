//! Says each warning and hint once.

use foldhash::HashSet;

use super::data::Overview;
use crate::units::ProcessId;

const MAX_REMEMBERED_HINTS: usize = 10_000;

/// What the user has been told.
#[derive(Clone, Default)]
pub(super) struct Advised {
    notices: HashSet<String>,
    /// Without their numbers, which change with every refresh.
    others: HashSet<(Option<ProcessId>, String)>,
}

impl Advised {
    /// The lines for standard error that are new in `overview`.
    pub(super) fn news(&mut self, overview: &Overview) -> Vec<String> {
        let notices = overview
            .notices
            .iter()
            .filter(|text| !self.notices.contains(*text));
        let mut lines: Vec<_> = notices.map(|text| format!("warning: {text}")).collect();
        self.notices = overview.notices.iter().cloned().collect();
        if self.others.len() > MAX_REMEMBERED_HINTS {
            self.others.clear();
        }
        let gaps = overview.gaps.iter().map(|text| (None, "warning", &**text));
        let hints = overview.hints().map(|(id, text)| (Some(id), "hint", text));
        for (process, kind, text) in gaps.chain(hints) {
            let gist = text.replace(|c: char| c.is_ascii_digit(), "");
            if self.others.insert((process, gist)) {
                lines.push(format!("{kind}: {text}"));
            }
        }
        lines
    }
}
