//! Advice on what a profile lacks.

use foldhash::HashMap;

use crate::text::printable;
use crate::units::Pid;

/// What one process's profile lacks, and how to get it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hint {
    pub comm: String,
    pub pid: Pid,
    /// The share of its samples that lack something, if that is known.
    pub percent: Option<u64>,
    pub missing: String,
    pub remedy: String,
}

impl Hint {
    /// `remedy`, with `pid` in place of the word `PID`.
    pub(crate) fn remedy_for(remedy: &str, pid: Pid) -> String {
        remedy.replace(" PID ", &format!(" {pid} "))
    }

    /// It is the same for every process that has the same trouble.
    pub(crate) fn gist(&self) -> String {
        format!("{}\n{}", self.missing, self.remedy)
    }

    /// What is missing, and what to do. `others` counts the further processes that it holds for.
    pub(crate) fn lines(&self, others: usize) -> [String; 2] {
        let (comm, pid, missing) = (printable(&self.comm), self.pid, &self.missing);
        let more = match others {
            0 => String::new(),
            _ => format!(", and {others} more"),
        };
        let share = self
            .percent
            .map(|it| format!("{it}% of "))
            .unwrap_or_default();
        [
            format!("{comm} (pid {pid}{more}): {share}{missing}"),
            Self::remedy_for(&self.remedy, pid),
        ]
    }

    /// The lines of each different hint, for the first process that has it.
    pub(crate) fn once_each(hints: impl IntoIterator<Item = Self>) -> Vec<[String; 2]> {
        let (mut firsts, mut places) = (Vec::new(), HashMap::default());
        for hint in hints {
            let place = *places.entry(hint.gist()).or_insert(firsts.len());
            match firsts.get_mut(place) {
                Some((_, others)) => *others += 1,
                None => firsts.push((hint, 0)),
            }
        }
        firsts
            .iter()
            .map(|(hint, others)| hint.lines(*others))
            .collect()
    }

    /// All of one process's hints, for where there is room for one line.
    pub(crate) fn in_one_line(hints: &[Self]) -> Option<String> {
        let lines = hints.iter().map(|hint| hint.lines(0).join("; "));
        lines.reduce(|first, second| format!("{first}. {second}"))
    }
}
