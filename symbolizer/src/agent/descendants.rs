//! The processes that a `--pid` had started before the run.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::event::Task;
use crate::host::{ProcessHandle, clock};
use crate::profile::Notice;
use crate::units::{Pid, Timestamp};

/// Less CPU time than this is not worth a warning.
const NOTABLE: Duration = Duration::from_millis(100);

/// Those of `ancestors` that are running now, parents first. jitsym is never among them.
pub(super) fn of(ancestors: &[Task]) -> Vec<Task> {
    let mut children = BTreeMap::<Pid, Vec<Task>>::new();
    for (task, stat) in ProcessHandle::identify_all().into_iter().flatten() {
        if task.pid.0 != std::process::id() && ancestors.iter().all(|known| known.pid != task.pid) {
            children.entry(stat.parent).or_default().push(task);
        }
    }
    let (mut found, mut next) = (ancestors.to_vec(), 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found.split_off(ancestors.len())
}

/// Some processes, each with the CPU time that it had used at first, and when it was last seen.
struct Meter(Vec<(Task, [Duration; 2])>);

fn cpu_time(task: &Task) -> Option<Duration> {
    let (found, stat) = ProcessHandle::identify(task.pid)?;
    found.is_same_process(task).then_some(stat.cpu_time)
}

impl Meter {
    fn start(tasks: &[Task]) -> Self {
        let times = tasks
            .iter()
            .filter_map(|task| Some((*task, [cpu_time(task)?; 2])));
        Self(times.collect())
    }

    fn read(&mut self) -> Duration {
        let used = self.0.iter_mut().map(|(task, [first, last])| {
            *last = cpu_time(task).unwrap_or(*last);
            last.saturating_sub(*first)
        });
        used.sum()
    }
}

/// Watches the descendants that are not profiled.
pub(super) struct LeftOut {
    targets: Meter,
    descendants: Meter,
}

impl LeftOut {
    /// `None` if there are none. Children are followed from the time at which the run has `started`.
    pub(super) fn of(targets: &[Task], started: Timestamp) -> Option<Self> {
        let mut descendants = of(targets);
        descendants.retain(|it| {
            clock::from_boottime(it.start_boottime + Task::START_RESOLUTION) <= started
        });
        (!descendants.is_empty()).then(|| Self {
            targets: Meter::start(targets),
            descendants: Meter::start(&descendants),
        })
    }

    /// A warning, once they have been busier than the targets.
    pub(super) fn check(&mut self) -> Option<Notice> {
        let (theirs, own) = (self.descendants.read(), self.targets.read());
        let text = format!(
            "the target's children ({} that were running already) are not profiled, and have used {:.1} s of CPU time to its {:.1} s; add --children",
            self.descendants.0.len(),
            theirs.as_secs_f64(),
            own.as_secs_f64(),
        );
        let process = None;
        (theirs >= NOTABLE && theirs > own).then_some(Notice { process, text })
    }
}
