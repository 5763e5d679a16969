//! What the tests of the runtimes share.

use super::{Runtime, split};
use crate::profile::{Process, Tier};
use crate::units::Pid;

/// Checks each name against `FUNCTION|FILE|LINE|TIER`, followed by `|shared` for a shared name.
#[track_caller]
pub(super) fn assert_splits(runtime: Option<&Runtime>, table: &[(&str, &str)]) {
    for (name, expected) in table {
        let parts = split(name, runtime);
        let found = format!(
            "{}|{}|{}|{}{}",
            parts.function,
            parts.file.unwrap_or_default(),
            parts.line.map(|line| line.to_string()).unwrap_or_default(),
            parts.tier.map(Tier::name).unwrap_or_default(),
            if parts.shared_name { "|shared" } else { "" },
        );
        assert_eq!(found, *expected, "{name}");
    }
}

/// Process 42, from its executable and libraries with commas between them.
pub(super) fn process(binaries: &str) -> Process {
    let binaries: Vec<String> = binaries.split(',').map(String::from).collect();
    Process {
        pid: Pid(42),
        comm: binaries[0].clone(),
        binaries,
        ..Process::default()
    }
}
