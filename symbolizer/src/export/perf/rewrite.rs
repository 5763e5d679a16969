//! Copies a perf.data's records, and adds mappings for the JIT code in its samples.

use std::io;

use indicatif::ProgressBar;

use super::interrupt;
use super::mappings::{Mappings, Places};
use super::sampled::Sampled;
use crate::perf_data::{Event, PerfData, Sample, Writer};
use crate::profile::{CodeKind, StoredSample};
use crate::units::Address;

pub(super) fn write(
    out: &mut Writer,
    data: &PerfData,
    sampled: &Sampled<'_>,
    places: &Places,
    progress: &ProgressBar,
) -> io::Result<()> {
    let (mut mappings, stacks) = (Mappings::new(places), sampled.stacks);
    let mut is_used = vec![false; sampled.samples.len()];
    progress.inc_length(data.size());
    let copied = data.for_each(progress, |record| {
        interrupt::check()?;
        match record.parse() {
            None => return Ok(()),
            Some(Event::Sample(sample)) => {
                // One that is not there did not pass the filter.
                let Some(stored) = take_stored(sampled, &mut is_used, &sample) else {
                    return Ok(());
                };
                let frames = stacks
                    .ancestry(stored.stack)
                    .map(|stack| stacks.leaf(stack));
                let user = frames.filter(|&id| stacks.frame(id).kind() != CodeKind::Kernel);
                for (depth, id) in user.enumerate() {
                    // perf looks up a chain's return addresses as they are.
                    let is_return = depth > 0 && !sample.has_stack_copy();
                    let address = stacks.frame(id).address;
                    mappings.want(
                        id,
                        address,
                        Address(address.0.wrapping_add(is_return.into())),
                    );
                }
                mappings.write(out, record.attr, &sample.stamp)?;
            }
            Some(Event::Mmap(mmap)) => mappings.forget(mmap.pid, &mmap.range),
            Some(Event::Comm {
                pid, is_exec: true, ..
            }) => mappings.forget_process(pid),
            Some(Event::Fork { pid, tid, .. } | Event::Exit { pid, tid }) if pid == tid => {
                mappings.forget_process(pid);
            }
            Some(_) => {}
        }
        out.copy(&record.bytes)
    });
    copied.map(drop)
}

/// What the profile made of a sample. Several events may sample a thread at one time.
fn take_stored(
    sampled: &Sampled<'_>,
    is_used: &mut [bool],
    sample: &Sample<'_>,
) -> Option<StoredSample> {
    let (samples, stamp) = (&sampled.samples, sample.stamp);
    let first = samples.partition_point(|stored| stored.time < stamp.time);
    let candidates = samples[first..].iter().zip(&mut is_used[first..]);
    let mut candidates = candidates.take_while(|(stored, _)| stored.time == stamp.time);
    let is_same_thread =
        |stored: &StoredSample| sampled.selection.profile.thread(stored.thread).tid == stamp.tid;
    let (stored, is_used) =
        candidates.find(|(stored, is_used)| !**is_used && is_same_thread(stored))?;
    *is_used = true;
    Some(*stored)
}
