//! Checks that could not run.

use anyhow::{Result, ensure};

use crate::host;
use crate::process::echo;

const MARK: &str = "SKIPPED ";

/// The checks that could not run, each as `name: reason`.
#[derive(Default)]
pub(crate) struct Skips(Vec<String>);

impl Skips {
    /// Says that one of xtask's own checks cannot run.
    pub(crate) fn add(&mut self, name: &str, reason: &str) {
        let line = format!("{MARK}{name}: {reason}");
        echo(&line);
        self.see(&line);
    }

    /// Notes the skip that a line of a test's output announces, if any.
    pub(crate) fn see(&mut self, line: &str) {
        // With one thread, libtest has already begun the line with the test's name.
        let line = line.split_once(" ... ").map_or(line, |(start, rest)| {
            if start.starts_with("test ") {
                rest
            } else {
                line
            }
        });
        if let Some(skip) = line.strip_prefix(MARK) {
            self.0.push(skip.to_owned());
        }
    }

    pub(crate) fn extend(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub(crate) fn list(&self) -> &[String] {
        &self.0
    }

    /// In CI, everything must run.
    pub(crate) fn forbid_in_ci(&self) -> Result<()> {
        ensure!(
            self.0.is_empty() || !host::is_ci(),
            "with CI=true nothing may be skipped: {}",
            self.0.join("; ")
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skips_are_found_alone_and_after_a_test_name() {
        let mut skips = Skips::default();
        skips.see("SKIPPED java: no JVM ... at all");
        skips.see("test node::hot ... SKIPPED node::hot: no node");
        skips.see("test other ... ok");
        skips.see("a line that mentions SKIPPED tests");
        assert_eq!(
            skips.list(),
            ["java: no JVM ... at all", "node::hot: no node"]
        );
    }
}
