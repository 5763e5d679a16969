//! Says each warning and hint once.

use foldhash::HashSet;

use super::data::Overview;
use crate::profile::Hint;

const MAX_REMEMBERED_HINTS: usize = 10_000;

/// What the user has been told.
#[derive(Clone, Default)]
pub(super) struct Advised {
    notices: HashSet<String>,
    /// Without their numbers, which change with every refresh.
    others: HashSet<String>,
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
        let gist = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        for text in &overview.gaps {
            if self.others.insert(gist(text)) {
                lines.push(format!("warning: {text}"));
            }
        }
        if let Some(text) = &overview.other_view
            && self.others.insert(gist(text))
        {
            lines.push(format!("hint: {text}"));
        }
        let hints = overview.processes.iter().flat_map(|process| &process.hints);
        let new: Vec<_> = hints
            .filter(|hint| !self.others.contains(&hint.gist()))
            .cloned()
            .collect();
        self.others.extend(new.iter().map(Hint::gist));
        for [missing, remedy] in Hint::once_each(new) {
            lines.extend([format!("hint: {missing}"), format!("      {remedy}")]);
        }
        lines
    }
}
