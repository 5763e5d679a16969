//! Judging one boot by its console. Only proof that tests ran and passed is a pass.

use anyhow::{Result, bail, ensure};

use super::qemu::End;
use crate::libtest;

/// Starts the line in which run-tests.sh gives the tests' exit status.
const EXIT: &str = "jitsym-vm-exit ";

const PANIC: &str = "Kernel panic - not syncing: ";

#[derive(Default)]
pub(super) struct Evidence {
    statuses: Vec<String>,
    panic: Option<String>,
    passed: usize,
    failures: libtest::Failures,
    /// In a guest that hangs, this names the test.
    last_line: String,
}

impl Evidence {
    pub(super) fn see(&mut self, line: &str) {
        if let Some(status) = line.strip_prefix(EXIT) {
            self.statuses.push(status.to_owned());
        }
        if let Some((_, cause)) = line.split_once(PANIC) {
            self.panic.get_or_insert_with(|| cause.to_owned());
        }
        self.passed += libtest::passed(line).unwrap_or(0);
        self.failures.see(line);
        line.clone_into(&mut self.last_line);
    }

    /// The number of tests that passed, or why the boot is a failure.
    pub(super) fn judge(self, end: End) -> Result<usize> {
        if let Some(cause) = self.panic {
            bail!("the kernel panicked: {cause}");
        }
        let last = &self.last_line;
        match end {
            End::Exited => {}
            End::Silent(time) => bail!("the guest was silent for {} s at `{last}`", time.as_secs()),
            End::TimedOut(time) => bail!("the guest used up its {} s at `{last}`", time.as_secs()),
        }
        let status = match self.statuses.as_slice() {
            [] => bail!("the guest stopped without reporting a result"),
            [status] => status,
            _ => bail!("the guest reported more than one result"),
        };
        if let Some(report) = self.failures.report() {
            bail!(report);
        }
        ensure!(status == "0", "the tests exited with status {status}");
        ensure!(self.passed > 0, "no test ran");
        Ok(self.passed)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const THREE: &str = "test result: ok. 3 passed; 0 failed; 0 ignored";
    const NONE: &str = "test result: ok. 0 passed; 0 failed; 0 ignored";
    const SUCCESS: &str = "jitsym-vm-exit 0";

    fn judge(console: &[&str], end: End) -> Result<usize, String> {
        let mut evidence = Evidence::default();
        console.iter().for_each(|line| evidence.see(line));
        evidence.judge(end).map_err(|error| error.to_string())
    }

    #[test]
    fn passing_tests_and_a_clean_exit_pass() {
        assert_eq!(judge(&["noise", THREE, SUCCESS], End::Exited), Ok(3));
    }

    #[test]
    fn anything_less_fails_with_its_reason() {
        let panic = "test a ... [ 9.1] Kernel panic - not syncing: Fatal exception";
        let cases: &[(&[&str], &str)] = &[
            (&[], "the guest stopped without reporting a result"),
            (&[THREE], "the guest stopped without reporting a result"),
            (&[SUCCESS], "no test ran"),
            (&[NONE, SUCCESS], "no test ran"),
            (
                &[THREE, SUCCESS, SUCCESS],
                "the guest reported more than one result",
            ),
            (
                &[THREE, "jitsym-vm-exit 139"],
                "the tests exited with status 139",
            ),
            (
                &[
                    "---- top::all stdout ----",
                    "no name",
                    "failures:",
                    "jitsym-vm-exit 101",
                ],
                "top::all\n    no name",
            ),
            (
                &[THREE, SUCCESS, panic],
                "the kernel panicked: Fatal exception",
            ),
        ];
        for (console, reason) in cases {
            assert_eq!(judge(console, End::Exited).unwrap_err(), *reason);
        }
    }

    #[test]
    fn a_hang_fails_even_after_the_tests_passed() {
        let time = Duration::from_secs(7);
        let reason = |end| judge(&[THREE, SUCCESS, "bye"], end).unwrap_err();
        assert_eq!(
            reason(End::Silent(time)),
            "the guest was silent for 7 s at `bye`"
        );
        assert_eq!(
            reason(End::TimedOut(time)),
            "the guest used up its 7 s at `bye`"
        );
    }
}
