use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use super::Policy;
use super::series::Series;
use crate::profile::testing::{SECOND, correction, jit, sample, unnamed};
use crate::profile::{Losses, Notice, Process, Reason, Record, Run, Status};
use crate::recording::{self, Recording};
use crate::units::{Pid, ProcessId, Timestamp};

const EVERY_TEN_SECONDS: Policy = Policy {
    period: Duration::from_secs(10),
    file_bytes: u64::MAX,
    files: usize::MAX,
    total_bytes: u64::MAX,
};

fn begin(directory: &TempDir, policy: Policy) -> Series {
    let run = Run {
        started_unix_ns: 1,
        ..Run::default()
    };
    Series::begin(&directory.path().join("a.jitsym"), policy, &run).unwrap()
}

/// A sample is lost each second.
fn tick(second: u64) -> Record {
    Record::Status(Status {
        time: Timestamp(second * SECOND),
        lost: Losses {
            samples: second,
            ..Losses::default()
        },
        ..Status::default()
    })
}

fn feed(series: &mut Series, records: impl IntoIterator<Item = Record>) {
    for record in records {
        series.write(&record).unwrap();
        series.flush().unwrap();
    }
}

fn files(directory: &TempDir) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// For each file, its samples' names and then its warnings.
fn contents(directory: &TempDir) -> Vec<String> {
    let describe = |path| {
        let recording = Recording::open(path).unwrap();
        let leaves = recording.samples().filter_map(|it| it.frames().next());
        let names = leaves.map(|leaf| leaf.name().unwrap_or("?"));
        let words: Vec<_> = names.chain(recording.warnings()).collect();
        words.join(" ")
    };
    files(directory).into_iter().map(describe).collect()
}

#[test]
fn each_file_has_its_own_time_losses_processes_and_warnings() {
    let directory = TempDir::new().unwrap();
    let mut series = begin(&directory, EVERY_TEN_SECONDS);
    let process = Record::Process(Arc::new(Process {
        id: ProcessId(1),
        pid: Pid(42),
        ..Process::default()
    }));
    let notice = Record::Notice(Notice {
        process: Some(ProcessId(1)),
        text: "damaged".into(),
    });
    let at = |second, name| sample(1, second * SECOND, &[jit(name, 16)]);
    let first = [notice, process, at(1, "a"), tick(10)];
    feed(&mut series, first);
    feed(&mut series, [at(9, "b"), at(11, "c"), tick(13)]);
    let said = series.finish().unwrap();
    assert!(said.starts_with("2 files") && said.ends_with("/a-19700101T000010Z.jitsym"));
    assert_eq!(contents(&directory), ["a b damaged", "c damaged"]);

    let second = recording::read(File::open(&files(&directory)[1]).unwrap()).unwrap();
    assert_eq!(second.status().lost.samples, 3);
    assert_eq!(second.duration(), Duration::from_secs(3));
    assert_eq!(second.process(ProcessId(1)).pid, Pid(42));
}

#[test]
fn a_late_name_reaches_every_file_that_holds_its_samples() {
    let directory = TempDir::new().unwrap();
    let mut series = begin(&directory, EVERY_TEN_SECONDS);
    let stale = [jit("stale", 16)];
    for second in [0, 10, 20, 30] {
        let nameless = [unnamed(Reason::NotAnnounced, 32)];
        let samples = [&stale, &nameless].map(|frames| sample(1, (second + 5) * SECOND, frames));
        feed(&mut series, [tick(second)].into_iter().chain(samples));
    }
    feed(
        &mut series,
        [
            correction(1, 10 * SECOND..=40 * SECOND, &jit("fresh", 16)),
            correction(1, 0..=20 * SECOND, &jit("late", 32)),
        ],
    );
    series.finish().unwrap();
    assert_eq!(
        contents(&directory),
        ["stale late", "fresh late", "fresh ?", "fresh ?"]
    );
}

#[test]
fn a_cap_deletes_only_what_this_run_wrote_and_nobody_has_changed() {
    let directory = TempDir::new().unwrap();
    let name = |time| directory.path().join(format!("a-19700101T{time}.jitsym"));
    fs::write(name("000000Z"), "an earlier run").unwrap();
    let policy = Policy {
        files: 3,
        ..EVERY_TEN_SECONDS
    };
    let mut series = begin(&directory, policy);
    feed(&mut series, [10, 20, 21].map(tick));
    fs::write(name("000010Z"), "put in its place").unwrap();
    feed(&mut series, [30, 40, 50].map(tick));
    assert!(series.finish().unwrap().ends_with("deleted the oldest 2"));
    let kept = ["000000Z", "000010Z", "000030Z", "000040Z", "000050Z"];
    assert_eq!(files(&directory), kept.map(name));
    assert_eq!(fs::read(name("000000Z")).unwrap(), b"an earlier run");
}

#[test]
fn files_switch_by_size_and_their_total_stays_under_the_cap() {
    let directory = TempDir::new().unwrap();
    let policy = Policy {
        period: Duration::MAX,
        file_bytes: 1000,
        files: usize::MAX,
        total_bytes: 4000,
    };
    let mut series = begin(&directory, policy);
    for second in 1..200 {
        let frames = [jit(&format!("f{second}"), second)];
        feed(
            &mut series,
            [sample(1, second * SECOND, &frames), tick(second)],
        );
        let sizes = files(&directory).into_iter();
        let total: u64 = sizes.map(|path| path.metadata().unwrap().len()).sum();
        assert!(total <= 4000, "{total}");
    }
    series.finish().unwrap();
    let kept = contents(&directory);
    assert!(kept.len() >= 3 && kept.join(" ").trim_end().ends_with("f198 f199"));
}
