//! A process's memory and descriptors over time.

use std::{fmt, fs};

/// A run with fewer rounds is still warming up at its end.
pub(crate) const WARM_ROUNDS: usize = 100;

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    /// Anonymous memory that is resident.
    megabytes: f64,
    descriptors: f64,
}

impl Usage {
    pub(crate) fn of(pid: u32) -> Self {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let field = status.split_once("RssAnon:").map(|(_, rest)| rest);
        let kib = field.and_then(|rest| rest.split_whitespace().next()?.parse::<f64>().ok());
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"));
        Self {
            megabytes: kib.expect("jitsym is running") * 1024.0 / 1e6,
            descriptors: descriptors.map_or(0, Iterator::count) as f64,
        }
    }
}

/// The median memory and the fewest descriptors, which a leak raises and a busy moment does not. The lowest
/// memory would be a matter of chance: it depends on which runtime was running when the heap was trimmed.
fn level(usages: &[Usage]) -> Usage {
    let mut megabytes = Vec::from_iter(usages.iter().map(|it| it.megabytes));
    megabytes.sort_by(f64::total_cmp);
    let descriptors = usages.iter().map(|it| it.descriptors);
    Usage {
        megabytes: megabytes[(megabytes.len() - 1) / 2],
        descriptors: descriptors.fold(f64::MAX, f64::min),
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:9.1} {:6}", self.megabytes, self.descriptors)
    }
}

#[derive(Default)]
pub(crate) struct History(Vec<Usage>);

impl History {
    pub(crate) fn push(&mut self, usage: Usage) {
        self.0.push(usage);
    }

    pub(crate) fn recent_level(&self, rounds: u32) -> Usage {
        level(&self.0[self.0.len().saturating_sub(rounds as usize)..])
    }

    /// Compares the levels of the last two quarters.
    pub(crate) fn verdict(&self) -> Result<String, String> {
        let rounds = self.0.len();
        let (third, fourth) = self.0[rounds / 2..].split_at(rounds / 4);
        let levels = [third, fourth].map(level);
        let [memory, last_memory] = levels.map(|it| it.megabytes);
        let [open, last_open] = levels.map(|it| it.descriptors);
        let (spare_memory, spare_files) = match rounds < WARM_ROUNDS {
            // Warming up adds about half a megabyte a round. Keeping each round's replaced lines would
            // add a megabyte more, and keeping its ten processes' files ten descriptors.
            true => (third.len() as f64, 5.0 * third.len() as f64),
            false => (1.0 + memory * 0.03, 8.0),
        };
        let peak = self.0.iter().map(|it| it.megabytes).fold(0.0, f64::max);
        let text = format!(
            "from the third quarter to the fourth, {memory:.1} to {last_memory:.1} MB and {open} to {last_open} descriptors; at most {peak:.1} MB"
        );
        match last_memory <= memory + spare_memory && last_open <= open + spare_files {
            true => Ok(text),
            false => Err(text),
        }
    }
}
