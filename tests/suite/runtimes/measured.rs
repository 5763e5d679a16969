//! What the two profilers made of one run, and what is asked of jitsym's result.

use std::io::Write as _;

use jitsym_tests::Stack;
use serde_json::Value;

/// The reasons that a frame in JIT code can give for having no name.
const JIT_REASONS: [&str; 7] = [
    "no-jit-file",
    "empty-jit-file",
    "refused-jit-file",
    "not-announced",
    "uncertain",
    "not-read-yet",
    "over-limit",
];

/// How often the stack must reach `driver`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// As often as perf's does.
    AsPerf,
    /// That, and in 95% of the hot samples.
    Driver,
}

pub(crate) struct Measured {
    /// `report --json --lines` for the workload's process.
    pub report: Value,
    pub stacks: Vec<Stack>,
    pub perf_stacks: Vec<Stack>,
}

/// How many samples are in the hot functions, and how many of those have `driver` as a caller.
struct Reached {
    hot: f64,
    driver: f64,
}

impl Reached {
    fn in_stacks(stacks: &[Stack], names: [&str; 2]) -> Self {
        let is_hot = |frame: &String| names.iter().any(|name| frame.contains(name));
        let is_driver = |frame: &String| {
            let mut words = frame.split(|c: char| !c.is_alphanumeric());
            words.any(|word| word == "driver")
        };
        let (mut hot, mut driver) = (0.0, 0.0);
        for stack in stacks {
            if let Some(depth) = stack.frames.iter().position(is_hot) {
                hot += stack.count as f64;
                if stack.frames[..depth].iter().any(is_driver) {
                    driver += stack.count as f64;
                }
            }
        }
        Self { hot, driver }
    }

    fn share(&self) -> f64 {
        self.driver / self.hot.max(1.0)
    }

    /// The two profilers sample at different moments, so equal shares differ by chance.
    fn is_as_good_as(&self, other: &Self) -> bool {
        let pooled = (self.driver + other.driver) / (self.hot + other.hot);
        let variance = pooled * (1.0 - pooled) * (1.0 / self.hot + 1.0 / other.hot.max(1.0));
        self.share() >= other.share() - 4.0 * variance.sqrt()
    }
}

/// The samples in the two functions of a report that bear `names`, with their callees.
pub(crate) fn totals(report: &Value, names: [&str; 2]) -> [f64; 2] {
    let rows = report["functions"].as_array().expect("a list");
    let label = |row: &Value| format!("{} {}:{}", row["name"], row["file"], row["line"]);
    let ranked = |name: &str| {
        let rows = rows.iter().filter(|row| row["kind"] == "jit");
        let rows = rows.filter(|row| label(row).replace('"', "").contains(name));
        let mut totals: Vec<_> = rows.filter_map(|row| row["total"].as_u64()).collect();
        totals.sort_unstable_by(|a, b| b.cmp(a));
        totals
    };
    let second = usize::from(names[0] == names[1]);
    let totals = [(names[0], 0), (names[1], second)];
    totals.map(|(name, rank)| ranked(name).get(rank).map_or(0.0, |&total| total as f64))
}

/// The samples that have JIT code with no name, whether or not the runtime announced it.
pub(crate) fn unnamed_jit(stacks: &[Stack]) -> f64 {
    let is_unnamed = |frame: &String| {
        let reason = frame.strip_prefix("[unknown: ");
        reason.is_some_and(|reason| JIT_REASONS.iter().any(|jit| reason.starts_with(jit)))
    };
    let stacks = stacks
        .iter()
        .filter(|stack| stack.frames.iter().any(is_unnamed));
    stacks.map(|stack| stack.count as f64).sum()
}

/// The commonest stacks, to show with a failure.
pub(crate) fn commonest(stacks: &[Stack]) -> String {
    let mut stacks: Vec<_> = stacks.iter().collect();
    stacks.sort_by_key(|stack| std::cmp::Reverse(stack.count));
    let line = |stack: &&Stack| {
        let inner = &stack.frames[stack.frames.len().saturating_sub(6)..];
        format!("{:>6} {}\n", stack.count, inner.join(";"))
    };
    stacks.iter().take(12).map(line).collect()
}

/// Prints a line for the current test, past libtest's capture of output.
pub(super) fn print_figures(figures: &str) {
    let test = std::thread::current();
    let line = format!("FIGURES {}: {figures}\n", test.name().unwrap_or_default());
    let written = std::io::stderr().write_all(line.as_bytes());
    written.expect("standard error is open");
}

impl Measured {
    pub(super) fn check(&self, reach: Reach) -> &Self {
        self.check_named(["hot_a", "hot_b"], reach)
    }

    /// Checks the functions whose `NAME FILE:LINE` holds `names`, and prints the figures.
    pub(super) fn check_named(&self, names: [&str; 2], reach: Reach) -> &Self {
        let [a, b] = totals(&self.report, names);
        let named = (a + b) / (a + b + unnamed_jit(&self.stacks));
        let ours = Reached::in_stacks(&self.stacks, names);
        let perf = Reached::in_stacks(&self.perf_stacks, names);
        let found = |reached: &Reached, stacks: &[Stack]| {
            100.0 * reached.hot / stacks.iter().map(|it| it.count as f64).sum::<f64>()
        };
        print_figures(&format!(
            "ratio {:.2}, named {:.1}%, hot {:.0}% (perf {:.0}%), driver {:.1}% (perf {:.1}%)",
            a / b,
            100.0 * named,
            found(&ours, &self.stacks),
            found(&perf, &self.perf_stacks),
            100.0 * ours.share(),
            100.0 * perf.share(),
        ));
        let stacks = commonest(&self.stacks);
        assert!(self.perf_stacks.len() > 100, "perf took next to no samples");
        assert!(
            a + b > 1000.0,
            "the hot functions have {a} and {b} samples:\n{stacks}"
        );
        assert!(
            (2.2..=4.0).contains(&(a / b)),
            "the ratio is {a}:{b}:\n{stacks}"
        );
        assert!(
            named >= 0.99,
            "too many have no name: {}\n{stacks}",
            self.report["unnamed"]
        );
        let is_reached =
            ours.is_as_good_as(&perf) && (reach == Reach::AsPerf || ours.share() >= 0.95);
        assert!(is_reached, "too few stacks reach driver:\n{stacks}");
        self
    }

    pub(super) fn check_few_are_cut(&self) {
        let count = |key: &str| self.report["samples"][key].as_u64().expect("a count");
        assert!(
            count("cut") * 4 <= count("total"),
            "{}",
            self.report["samples"]
        );
    }

    /// Checks that the hottest source line is `hot_a`'s, and that its `FILE:LINE` holds one of `places`.
    pub(super) fn check_top_line(&self, places: &[&str]) {
        let top = &self.report["lines"][0];
        let place = format!(
            "{}:{}.",
            top["file"].as_str().unwrap_or_default(),
            top["line"]
        );
        let is_in_loop = places.iter().any(|wanted| place.contains(wanted));
        assert!(
            top["function"] == "hot_a" && is_in_loop,
            "the top line is {top}"
        );
    }
}
