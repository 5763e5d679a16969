//! Reading the output of Rust's test runner.

/// How many tests passed, if `line` closes a run in which none failed.
pub(crate) fn passed(line: &str) -> Option<usize> {
    let counts = line.strip_prefix("test result: ok. ")?;
    counts.split_once(" passed;")?.0.parse().ok()
}

/// The name of the test that `line` reports as failed.
fn failed(line: &str) -> Option<&str> {
    line.strip_prefix("---- ")?.strip_suffix(" stdout ----")
}

/// The start of what each failed test printed. It is repeated last, where a cut log still has it.
#[derive(Default)]
pub(crate) struct Failures {
    /// Each test's name and lines.
    list: Vec<(String, Vec<String>)>,
    is_inside: bool,
}

impl Failures {
    const MAX_LINES: usize = 40;
    const MAX_COLUMNS: usize = 200;

    pub(crate) fn see(&mut self, line: &str) {
        self.is_inside &= line != "failures:";
        if let Some(name) = failed(line) {
            self.list.push((name.into(), Vec::new()));
            self.is_inside = true;
        } else if let Some((_, lines)) = self.list.last_mut().filter(|_| self.is_inside)
            && lines.len() < Self::MAX_LINES
            && !line.is_empty()
        {
            lines.push(line.chars().take(Self::MAX_COLUMNS).collect());
        }
    }

    /// Their names on one line, and then what each printed. `None` if no test failed.
    pub(crate) fn report(&self) -> Option<String> {
        let names: Vec<_> = self.list.iter().map(|(name, _)| name.as_str()).collect();
        let printed = self.list.iter().flat_map(|(_, lines)| lines);
        let printed: String = printed.map(|line| format!("\n    {line}")).collect();
        (!names.is_empty()).then(|| names.join(", ") + &printed)
    }
}

#[cfg(test)]
#[test]
fn what_failed_tests_printed_is_kept() {
    let mut failures = Failures::default();
    assert_eq!(failures.report(), None);
    let output = "failures:\n\n---- a stdout ----\none\n\n---- b stdout ----\ntwo\nfailures:\n  a";
    output.lines().for_each(|line| failures.see(line));
    assert_eq!(failures.report().unwrap(), "a, b\n    one\n    two");
}
