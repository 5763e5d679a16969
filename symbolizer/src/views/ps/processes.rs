//! Finds the processes that have a JIT file or a known runtime.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::files::{self, FoundFile};
use crate::binary;
use crate::event::Task;
use crate::host::proc::MapsEntry;
use crate::host::{ProcessHandle, proc, with_timeout};
use crate::mutex::lock;
use crate::profile::{Hint, Process, ReadRuntime, Reason};
use crate::runtimes::{self, Finder, Runtime};
use crate::units::Pid;

const KERNEL_THREAD: u32 = 0x20_0000;
/// So many processes are examined at once, so a few that are stuck cost the time of one.
const WORKERS: usize = 8;
/// How long one process's files are counted for.
const COUNTING_TIME: Duration = Duration::from_secs(2);
/// A process whose memory map or filesystem has not answered by then is given up.
const PROCESS_TIME: Duration = Duration::from_secs(8);
/// No process is begun after this.
const TOTAL_TIME: Duration = Duration::from_secs(30);

/// Both lists are in the order of their pids.
#[derive(Default)]
pub(crate) struct Survey {
    pub(super) found: Vec<Found>,
    pub(super) unseen: Vec<Unseen>,
}

pub(super) struct Found {
    pub process: Process,
    pub runtimes: Vec<&'static Runtime>,
    pub files: Vec<FoundFile>,
}

/// A process that could not be examined.
pub(super) struct Unseen {
    pub pid: Pid,
    pub comm: String,
    pub obstacle: Obstacle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    Denied,
    TimedOut,
}

type Examined = Result<Option<Found>, Obstacle>;

impl Found {
    pub(super) fn has_output(&self) -> bool {
        self.files.iter().any(|file| file.contents.is_ok())
    }

    /// Whether jitsym would name the functions of this runtime from its memory.
    fn reads(&self, runtime: &str) -> bool {
        let mut read = self.process.read_runtime.iter();
        read.any(|it| it.is_supported && it.name == runtime)
    }

    /// Where its functions' names would come from: `memory`, `file`, both or neither.
    pub(super) fn named_from(&self) -> Vec<&'static str> {
        let is_read = self.process.read_runtime.iter().any(|it| it.is_supported);
        let sources = [("memory", is_read), ("file", self.has_output())];
        sources
            .into_iter()
            .filter_map(|(source, is_used)| is_used.then_some(source))
            .collect()
    }

    /// What would make each of its runtimes write a file, if it has none and needs one.
    pub(super) fn switches(&self) -> impl Iterator<Item = (&'static str, String)> {
        let silent = self
            .runtimes
            .iter()
            .filter(|it| !self.has_output() && !self.reads(it.name));
        silent.map(|runtime| {
            let remedy = runtime.remedy(&self.process, Reason::NoJitFile);
            (runtime.name, Hint::remedy_for(remedy, self.process.pid))
        })
    }
}

impl Survey {
    /// Examines every process in /proc.
    pub(crate) fn take() -> io::Result<Self> {
        let tasks = ProcessHandle::identify_all()?.filter_map(|(task, stat)| {
            (stat.flags & KERNEL_THREAD == 0).then_some((task, stat.comm))
        });
        Ok(Self::of(tasks.collect(), PROCESS_TIME, examine))
    }

    fn of(
        tasks: Vec<(Task, String)>,
        limit: Duration,
        examine: fn(Task, String) -> Examined,
    ) -> Self {
        let end = Instant::now() + TOTAL_TIME;
        let (tasks, survey) = (Mutex::new(tasks), Mutex::new(Self::default()));
        let next = || lock(&tasks).pop();
        let work = || {
            while let Some((task, comm)) = next() {
                let (pid, name) = (task.pid, comm.clone());
                let in_time = || with_timeout(limit, move || examine(task, name));
                let examined = (Instant::now() < end).then(in_time).flatten();
                let mut survey = lock(&survey);
                match examined.unwrap_or(Err(Obstacle::TimedOut)) {
                    Ok(found) => survey.found.extend(found),
                    Err(obstacle) => survey.unseen.push(Unseen {
                        pid,
                        comm,
                        obstacle,
                    }),
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..WORKERS {
                // With fewer threads it only takes longer.
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        let mut survey = survey.into_inner().unwrap_or_else(PoisonError::into_inner);
        survey.found.sort_by_key(|found| found.process.pid);
        survey.unseen.sort_by_key(|unseen| unseen.pid);
        survey
    }
}

fn read_runtime(process: &ProcessHandle, maps: &[MapsEntry]) -> Option<ReadRuntime> {
    let (program, mut finder) = (process.link("exe")?, Finder::default());
    let code = maps.iter().filter(|it| it.executable).map(|it| &it.region);
    let own = code.clone().find(|region| region.path == program);
    let mut candidates = own
        .into_iter()
        .chain(code.filter(|it| Finder::wants_library(it)));
    let mut reader = candidates.find_map(|region| {
        let file = binary::store()
            .open(process.open_mapped(region).ok()?)
            .ok()??;
        finder.consider(&file, region, region.path == program)
    })?;
    reader.prepare(&mut { process });
    Some(reader.runtime())
}

fn examine(task: Task, comm: String) -> Examined {
    let handle = ProcessHandle::new(task, None);
    if !handle.refresh() {
        let is_denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        // Otherwise it has exited.
        let is_denied = handle.read("maps").is_err_and(is_denied);
        return if is_denied {
            Err(Obstacle::Denied)
        } else {
            Ok(None)
        };
    }
    let maps = handle.maps();
    let process = Process {
        pid: task.pid,
        inner_pid: (task.inner_pid != task.pid).then_some(task.inner_pid),
        comm,
        deployment: handle.deployment(),
        binaries: proc::binary_names(&maps, handle.link("exe").as_deref()),
        read_runtime: read_runtime(&handle, &maps),
        ..Process::default()
    }
    .named_for_program();
    let found = Found {
        runtimes: runtimes::recognise_all(&process).collect(),
        files: files::of(&handle, &maps, Instant::now() + COUNTING_TIME),
        process,
    };
    let holds_file = found.files.iter().any(|file| file.is_held);
    Ok((holds_file || found.has_output() || !found.runtimes.is_empty()).then_some(found))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_that_never_answer_are_listed_and_hang_nothing() {
        let (own, _) = ProcessHandle::identify(Pid(std::process::id())).unwrap();
        let pids = (1..=2 * WORKERS as u32).map(Pid);
        let tasks = pids
            .clone()
            .map(|pid| (Task { pid, ..own }, "stuck".into()));
        let survey = Survey::of(tasks.collect(), Duration::from_millis(10), |_, _| {
            loop {
                std::thread::park();
            }
        });
        let unseen = survey.unseen.iter().map(|it| (it.pid, it.obstacle));
        assert!(unseen.eq(pids.map(|pid| (pid, Obstacle::TimedOut))));
    }
}
