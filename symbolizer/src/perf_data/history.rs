//! The first pass: which processes there were, and what they mapped.

use std::ffi::OsStr;
use std::hash::BuildHasher as _;
use std::io;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use indicatif::ProgressBar;

use super::attr::{Attr, Identity};
use super::event::{Event, Mmap, TscScale};
use super::kernel::Kernel;
use super::records::PerfData;
use crate::event::Region;
use crate::formats::names;
use crate::host::proc;
use crate::profile::Losses;
use crate::units::{ForkGroupId, Pid, ProcessId, Timestamp};

/// One program in one process.
pub(super) struct Life {
    pub id: ProcessId,
    pub pid: Pid,
    pub fork_group: ForkGroupId,
    /// The process that it was seen to fork from.
    pub parent: Option<ProcessId>,
    /// The pid of its parent, if it was already running.
    pub found_under: Option<Pid>,
    /// [`Timestamp::ORIGIN`] if it was already running.
    pub began: Timestamp,
    pub ended: Option<Timestamp>,
    pub comm: String,
    /// The jitdumps that it mapped.
    pub dumps: Vec<PathBuf>,
    /// It has executable memory that is not a file.
    pub has_jit_memory: bool,
    /// How many samples the file has up to its last record.
    pub last_seen: u64,
    awaits_program: bool,
}

/// A user mapping, as the file describes it.
pub(super) struct Mapped {
    pub region: Region,
    pub build_id: Vec<u8>,
    /// The region's inode is the file's own, and not one made up to tell files apart.
    pub has_inode: bool,
    pub is_program: bool,
}

pub(super) enum Change {
    Started,
    Mapped(Timestamp, Box<Mapped>),
    Named(Pid, String),
}

pub(super) struct Step {
    pub samples_before: u64,
    pub process: ProcessId,
    pub change: Change,
}

#[derive(Default)]
pub(super) struct History {
    /// By id.
    pub lives: Vec<Life>,
    pub steps: Vec<Step>,
    pub sampled: HashSet<ForkGroupId>,
    pub kernel: Kernel,
    pub tsc: Option<TscScale>,
    pub first_sample: Option<Timestamp>,
    pub end: Timestamp,
    /// Since 6.1, perf reports at the end how many of the lost records were samples.
    lost: [u64; 2],
    /// The events that have samples.
    pub events: HashSet<Identity>,
    /// By cookie.
    pub user_chains: HashMap<u64, Rc<[u64]>>,
    distinct_chains: HashSet<Rc<[u64]>>,
    /// Records were missing or could not be parsed.
    pub is_damaged: bool,
    samples: u64,
    current: HashMap<Pid, ProcessId>,
    thread_names: HashMap<Pid, String>,
}

impl History {
    pub(super) fn read(data: &PerfData, progress: &ProgressBar) -> io::Result<Self> {
        let mut history = Self::default();
        let is_whole = data.for_each(progress, |record| {
            match record.parse() {
                Some(event) => {
                    if let Event::Sample(sample) = &event {
                        let members = sample.totals.iter().filter(|(_, total)| *total > 0);
                        let members = members.filter_map(|&(id, _)| data.attr_with(id));
                        history
                            .events
                            .extend(members.chain([record.attr]).map(Attr::identity));
                    }
                    history.apply(event, record.time);
                }
                None => history.is_damaged = true,
            }
            Ok(())
        })?;
        history.is_damaged |= !is_whole;
        history.kernel.compare_with_running(&data.header);
        Ok(history)
    }

    pub(super) fn losses(&self) -> Losses {
        let [records, samples] = self.lost;
        let samples = if samples > 0 { samples } else { records };
        Losses {
            samples,
            side_band: records.saturating_sub(samples),
            ..Losses::default()
        }
    }

    pub(super) fn life(&self, id: ProcessId) -> &Life {
        &self.lives[id.0 as usize]
    }

    fn apply(&mut self, event: Event<'_>, time: Timestamp) {
        self.end = self.end.max(time);
        match event {
            Event::Sample(sample) => {
                self.first_sample.get_or_insert(time);
                // A process that is first met here starts before its sample.
                self.living(sample.stamp.pid);
                self.samples += 1;
                let life = self.living(sample.stamp.pid);
                // Threads can outlive the main one, and an exiting thread is still sampled.
                life.ended = life.ended.map(|_| time);
                let fork_group = life.fork_group;
                self.sampled.insert(fork_group);
            }
            Event::Mmap(mmap) if mmap.is_kernel => self.kernel.note_mapping(&mmap),
            Event::Mmap(mmap) => self.map(&mmap, time),
            Event::Comm {
                pid,
                tid,
                name,
                is_exec,
            } => {
                if is_exec {
                    self.begin(pid, time, None).awaits_program = true;
                }
                self.name(pid, tid, String::from_utf8_lossy(name).into_owned());
            }
            Event::Fork {
                pid,
                tid,
                parent_pid,
                parent_tid,
                traced,
            } => {
                if pid == tid && pid != parent_pid && traced {
                    let parent = self.living(parent_pid).id;
                    self.begin(pid, time, Some(parent));
                } else if pid == tid && !traced {
                    self.living(pid).found_under = Some(parent_pid);
                }
                if let Some(name) = self.thread_names.get(&parent_tid).filter(|_| traced) {
                    self.name(pid, tid, name.clone());
                }
            }
            Event::Exit { pid, tid } => {
                let life = self.living(pid);
                if pid == tid || life.ended.is_some() {
                    life.ended = Some(time);
                }
            }
            Event::Lost(count) => self.lost[0] = self.lost[0].saturating_add(count),
            Event::LostSamples(count) => self.lost[1] = self.lost[1].saturating_add(count),
            Event::UserChain(cookie, words) => {
                let chain: Rc<[u64]> = words.iter().copied().map(u64::from_le_bytes).collect();
                let chain = self.distinct_chains.get(&chain).cloned().unwrap_or(chain);
                self.distinct_chains.insert(Rc::clone(&chain));
                self.user_chains.insert(cookie, chain);
            }
            Event::KernelCode(range, name) => self.kernel.note_code(range, name),
            Event::Tsc(scale) => self.tsc = Some(scale),
            Event::Other => {}
        }
    }

    fn push(&mut self, process: ProcessId, change: Change) {
        let samples_before = self.samples;
        self.steps.push(Step {
            samples_before,
            process,
            change,
        });
    }

    /// The process that has this pid. One that nothing has announced was already running.
    fn living(&mut self, pid: Pid) -> &mut Life {
        let Some(id) = self.current.get(&pid) else {
            return self.begin(pid, Timestamp::ORIGIN, None);
        };
        let life = &mut self.lives[id.0 as usize];
        life.last_seen = self.samples;
        life
    }

    fn begin(&mut self, pid: Pid, began: Timestamp, parent: Option<ProcessId>) -> &mut Life {
        let id = ProcessId(self.lives.len() as u64);
        if let Some(before) = self.current.insert(pid, id) {
            self.lives[before.0 as usize].ended.get_or_insert(began);
        }
        self.push(id, Change::Started);
        let forked_from = parent.map(|parent| self.life(parent));
        let life = Life {
            id,
            pid,
            fork_group: forked_from.map_or(ForkGroupId(id.0), |parent| parent.fork_group),
            parent,
            found_under: None,
            began,
            ended: None,
            comm: if pid == Pid(0) { "swapper" } else { "" }.into(),
            dumps: Vec::new(),
            has_jit_memory: forked_from.is_some_and(|parent| parent.has_jit_memory),
            last_seen: self.samples,
            awaits_program: false,
        };
        self.lives.push(life);
        &mut self.lives[id.0 as usize]
    }

    fn name(&mut self, pid: Pid, tid: Pid, name: String) {
        let life = self.living(pid);
        if pid == tid {
            life.comm.clone_from(&name);
        }
        let id = life.id;
        self.thread_names.insert(tid, name.clone());
        self.push(id, Change::Named(tid, name));
    }

    fn map(&mut self, mmap: &Mmap<'_>, time: Timestamp) {
        let path = Path::new(OsStr::from_bytes(mmap.path));
        let life = self.living(mmap.pid);
        if names::is_jitdump(proc::file_name(path)) {
            if !life
                .dumps
                .iter()
                .any(|known| known == proc::undeleted(path))
            {
                life.dumps.push(proc::undeleted(path).to_owned());
            }
            return;
        }
        if !mmap.is_executable || mmap.range.is_empty() {
            return;
        }
        let is_file = mmap.path.starts_with(b"/") && !mmap.path.starts_with(b"//");
        let mut file = mmap.file;
        if !is_file {
            file.inode = 0;
        } else if file.inode == 0 {
            let hasher = foldhash::fast::FixedState::default();
            file.inode = hasher.hash_one((mmap.path, mmap.build_id)) | 1;
        }
        let is_kernels = [&b"[vdso]"[..], b"[vsyscall]"].contains(&mmap.path);
        life.has_jit_memory |=
            !is_kernels && (!is_file || mmap.is_shared || proc::undeleted(path) != path);
        let mapped = Mapped {
            region: Region {
                range: mmap.range.clone(),
                file_offset: mmap.file_offset,
                file,
                shared: mmap.is_shared,
                path: path.to_owned(),
            },
            build_id: mmap.build_id.to_vec(),
            has_inode: mmap.file.inode != 0,
            is_program: is_file && std::mem::take(&mut life.awaits_program),
        };
        let id = life.id;
        self.push(id, Change::Mapped(time, Box::new(mapped)));
    }
}
