//! Makes the files that a day of `record --switch-output 5m` would leave.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use crate::agent::sink::{Files, Policy, Sink as _};
use crate::profile::{Filter, Record, Run, Sample, Status};
use crate::recording;

const FREQUENCY: u32 = 99;
const SECONDS: u64 = 24 * 60 * 60;
const POLICY: Policy = Policy {
    period: Duration::from_secs(300),
    file_bytes: u64::MAX,
    files: usize::MAX,
    total_bytes: u64::MAX,
};

/// One busy CPU takes the stacks of the recording `source`, over and over.
pub(super) fn write(source: &Path, template: &Path) -> anyhow::Result<super::Figures> {
    let (profile, filter) = (recording::read(File::open(source)?)?, Filter::everything());
    let run = Run {
        frequency: FREQUENCY,
        ..profile.run().clone()
    };
    let mut sink = Files::series(template, POLICY, &run)?;
    for process in profile.processes() {
        let mut process = (**process).clone();
        process.ended = None;
        sink.write(&Record::Process(process.into()))?;
    }
    anyhow::ensure!(profile.samples(&filter).next().is_some(), "it is empty");
    let records = std::iter::repeat_with(|| profile.records(&filter)).flatten();
    let mut samples = records.filter_map(|record| match record {
        Record::Sample(sample) => Some(sample),
        _ => None,
    });
    let (mut time, weight) = (run.started, run.period());
    for _ in 0..SECONDS {
        for sample in samples.by_ref().take(FREQUENCY as usize) {
            time = time + Duration::from_nanos(weight);
            sink.write(&Record::Sample(Sample {
                time,
                weight,
                ..sample
            }))?;
        }
        sink.write(&Record::Status(Status {
            time,
            ..Status::default()
        }))?;
    }
    sink.flush()?;
    let bytes = sink.bytes();
    sink.finish()?;
    Ok(vec![("megabytes", bytes as f64 / 1e6)])
}
