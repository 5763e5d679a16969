//! What an oracle made of the distinct edges from a caller to a callee.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Verdict {
    /// The oracle has nothing to say.
    Unchecked,
    /// The caller does make a call there, but its target is not known.
    Plausible,
    /// The caller calls this very callee.
    Confirmed,
    Impossible(&'static str),
}

#[derive(Default)]
pub(super) struct Edges {
    pub checked: usize,
    pub confirmed: usize,
    /// Each with the number of times that it was sampled.
    pub impossible: Vec<(u64, String)>,
}

impl Edges {
    pub(super) fn add(&mut self, verdict: Verdict, count: u64, describe: impl FnOnce() -> String) {
        self.checked += usize::from(verdict != Verdict::Unchecked);
        self.confirmed += usize::from(verdict == Verdict::Confirmed);
        if let Verdict::Impossible(reason) = verdict {
            self.impossible
                .push((count, format!("{}: {reason}", describe())));
        }
    }
}

/// The lines with the highest counts, to show with a failure.
pub(super) fn commonest(mut lines: Vec<(u64, String)>) -> String {
    lines.sort_by(|one, other| other.cmp(one));
    let lines = lines.iter().take(15);
    lines
        .map(|(count, line)| format!("{count:>6} {line}\n"))
        .collect()
}
