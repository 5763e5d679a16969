//! A recording, as jitsym's own commands show it.

use serde_json::Value;

use crate::judge::Judge;
use crate::lab::Lab;
use crate::process::Outcome;

/// One line of folded output.
#[derive(Clone, Debug)]
pub struct Stack {
    /// The process's name.
    pub comm: String,
    /// Outermost first.
    pub frames: Vec<String>,
    /// How many samples had this stack.
    pub count: u64,
}

impl Stack {
    /// Exports the lab's recording with `flags`, and parses it.
    #[track_caller]
    pub fn export(lab: &Lab, flags: &[&str]) -> Vec<Self> {
        Self::parse(&Self::try_export(lab, flags).success().stdout)
    }

    pub(crate) fn try_export(lab: &Lab, flags: &[&str]) -> Outcome {
        lab.jitsym(&[&["export", "--format", "folded", "-o", "-"], flags].concat())
    }

    /// Parses folded output, and asserts that it is well formed and printable.
    pub fn parse(folded: &str) -> Vec<Self> {
        let parse_line = |line: &str| {
            let (stack, count) = line.rsplit_once(' ')?;
            let mut frames = stack.split(';').map(String::from);
            let stack = Self {
                comm: frames.next()?,
                frames: frames.collect(),
                count: count.parse().ok()?,
            };
            (!line.contains(char::is_control)).then_some(stack)
        };
        let lines = folded.split_terminator('\n');
        lines
            .map(|line| parse_line(line).unwrap_or_else(|| panic!("a bad folded line: {line:?}")))
            .collect()
    }

    /// Its frames without the kernel's.
    pub fn user_frames(&self) -> Vec<&str> {
        let frames = self.frames.iter().map(String::as_str);
        frames.filter(|frame| !frame.ends_with("_[k]")).collect()
    }
}

/// A finished recording.
pub struct Profile {
    /// How `record` ended.
    pub outcome: Outcome,
    /// The folded export.
    pub stacks: Vec<Stack>,
    /// What `report --json` gives.
    pub report: Value,
}

impl Profile {
    /// Reads the lab's recording, and asserts that the export and the report count the same samples.
    #[track_caller]
    pub fn read(lab: &Lab, outcome: Outcome) -> Self {
        let report = lab.jitsym(&["report", "--json"]).success().stdout;
        let profile = Self {
            outcome,
            stacks: Stack::export(lab, &[]),
            report: serde_json::from_str(&report).expect("the report is JSON"),
        };
        assert_eq!(profile.samples(|_| true), profile.number("/samples/total"));
        profile
    }

    /// A judge of all its samples.
    pub fn judge(&self) -> Judge {
        Judge::new(self.stacks.clone())
    }

    /// A judge of the samples of the processes named `comm`.
    pub fn judge_of(&self, comm: &str) -> Judge {
        let stacks = self.stacks.iter().filter(|stack| stack.comm == comm);
        Judge::new(stacks.cloned().collect())
    }

    /// How many samples have a stack that `wanted` accepts.
    pub fn samples(&self, wanted: impl Fn(&Stack) -> bool) -> u64 {
        let stacks = self.stacks.iter().filter(|stack| wanted(stack));
        stacks.map(|stack| stack.count).sum()
    }

    /// The samples that have a frame for each of `words`, from the root on.
    pub fn samples_through(&self, words: &[&str]) -> u64 {
        self.samples(|stack| {
            let mut frames = stack.frames.iter();
            words
                .iter()
                .all(|word| frames.any(|frame| frame.contains(word)))
        })
    }

    /// Asserts that at least 50 samples of the processes named `comm` end in `frames`, and that those
    /// are most of their samples.
    #[track_caller]
    pub fn assert_mostly(&self, comm: &str, frames: &[&str]) {
        let all = self.samples(|stack| stack.comm == comm);
        let right =
            self.samples(|stack| stack.comm == comm && stack.user_frames().ends_with(frames));
        assert!(
            right >= 50 && 2 * right > all,
            "{comm} is not in {frames:?}: {:?}\n{}",
            self.stacks,
            self.outcome
        );
    }

    /// The number at a JSON pointer in the report.
    #[track_caller]
    pub fn number(&self, pointer: &str) -> u64 {
        let number = self.report.pointer(pointer).and_then(Value::as_u64);
        number.unwrap_or_else(|| panic!("no number at {pointer} in {:#}", self.report))
    }

    fn list(&self, field: &str) -> impl Iterator<Item = &Value> {
        self.report[field].as_array().into_iter().flatten()
    }

    /// The report's rows for the function `name`.
    pub fn rows(&self, name: &str) -> Vec<&Value> {
        let rows = self.list("functions");
        rows.filter(|row| row["name"] == name).collect()
    }

    /// The report's entry for the busiest process with this pid.
    #[track_caller]
    pub fn process(&self, pid: &str) -> &Value {
        let pid: u64 = pid.parse().expect("a pid");
        let entries = self.list("processes").filter(|entry| entry["pid"] == pid);
        let busiest = entries.max_by_key(|entry| entry["samples"].as_u64());
        busiest.unwrap_or_else(|| panic!("no process {pid} in {:#}", self.report["processes"]))
    }

    /// Asserts that `hot_a` and `hot_b` have over 85% of the samples, at about 3:1.
    #[track_caller]
    pub fn assert_hot(&self) {
        let [a, b] = ["hot_a", "hot_b"].map(|name| match self.rows(name)[..] {
            [row] => row["self"].as_f64().expect("a count"),
            _ => panic!("{name} is not one row of {:#}", self.report["functions"]),
        });
        let total = self.number("/samples/total") as f64;
        let counts = format!("hot_a has {a} and hot_b {b} of {total} samples");
        assert!(a + b > 0.85 * total, "{counts}");
        assert!((2.0..4.7).contains(&(a / b)), "{counts}");
    }

    /// Asserts that exactly one warning mentions `subject`, and that the recording keeps it too.
    #[track_caller]
    pub fn warning_about(&self, subject: &str) -> &str {
        let mut warnings = self.outcome.warnings();
        warnings.retain(|warning| warning.contains(subject));
        let [warning] = warnings[..] else {
            panic!("not one warning about {subject}: {}", self.outcome);
        };
        let kept = self.list("warnings").any(|kept| kept == warning);
        assert!(kept, "`{warning}` is not in {:#}", self.report["warnings"]);
        warning
    }

    /// Asserts that no warning mentions a perf map or a jitdump.
    #[track_caller]
    pub fn assert_no_file_warning(&self) {
        let about_a_file = |warning: &&str| warning.contains(".map") || warning.contains(".dump");
        let warned = self.outcome.warnings().iter().any(about_a_file);
        assert!(!warned, "{}", self.outcome);
    }
}
