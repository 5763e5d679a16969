//! One running process, held so that a reused pid cannot pass for it.

mod files;
mod mapped;

use std::fs::File;
use std::io::{self, Read as _};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt as _;
use std::os::unix::fs::FileExt as _;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::process::{PidfdFlags, Signal};

pub(crate) use self::mapped::Likeness;
use super::credentials::Credentials;
use super::proc::{self, MapsEntry, Stat, TimeOffsets};
use super::proxy::Proxy;
use super::{cgroup, clock};
use crate::event::Task;
use crate::mutex::lock;
use crate::profile::Deployment;
use crate::units::Pid;

const FORKED_WITHOUT_EXEC: u32 = libc::PF_FORKNOEXEC.cast_unsigned();
const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

static OWN_USER_NAMESPACE: LazyLock<Option<u64>> = LazyLock::new(|| {
    rustix::fs::stat("/proc/self/ns/user")
        .ok()
        .map(|stat| stat.st_ino)
});

/// How a process sees the filesystem. It stays usable after the process has gone.
#[derive(Debug)]
struct View {
    root: OwnedFd,
    /// Keeps a container's mounts, its private /tmp among them, from going with it.
    mount_namespace: Option<OwnedFd>,
    /// Unless it is jitsym's own.
    user_namespace: Option<OwnedFd>,
    credentials: Credentials,
    time_offsets: TimeOffsets,
    deployment: Deployment,
    working_directory: Option<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct ProcessHandle {
    task: Task,
    directory: OnceLock<OwnedFd>,
    /// Once the main thread has exited, only another's directory shows the maps and descriptors.
    other_thread: OnceLock<OwnedFd>,
    view: Mutex<Option<Arc<View>>>,
    memory: OnceLock<File>,
    /// Kept so that it need not be started for each file.
    proxy: Mutex<Option<Arc<Proxy>>>,
}

fn read_at(directory: &OwnedFd, name: &str) -> io::Result<Vec<u8>> {
    let mut file = File::from(rustix::fs::openat(
        directory,
        name,
        OFlags::RDONLY | OFlags::CLOEXEC,
        Mode::empty(),
    )?);
    let mut bytes = Vec::with_capacity(4096);
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn text_at(directory: &OwnedFd, name: &str) -> String {
    String::from_utf8_lossy(&read_at(directory, name).unwrap_or_default()).into_owned()
}

/// The entries of a /proc directory whose names are numbers.
fn numbers_at(directory: &OwnedFd, name: &str) -> Vec<u32> {
    let listing = rustix::fs::openat(
        directory,
        name,
        OFlags::RDONLY | OFlags::CLOEXEC,
        Mode::empty(),
    );
    let entries = listing
        .and_then(Dir::new)
        .into_iter()
        .flatten()
        .map_while(Result::ok);
    entries
        .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
        .collect()
}

fn proc_directory(id: u32) -> Option<OwnedFd> {
    rustix::fs::open(format!("/proc/{id}"), DIRECTORY, Mode::empty()).ok()
}

fn start_boottime(stat: &Stat) -> u64 {
    clock::outer_boottime(stat.start_ticks.saturating_mul(Task::START_RESOLUTION))
}

impl ProcessHandle {
    /// Opens nothing yet. Until it has been looked at, a child sees files as its parent did.
    pub(crate) fn new(task: Task, parent: Option<&Self>) -> Self {
        let view = Mutex::new(parent.and_then(Self::view));
        Self {
            task,
            directory: OnceLock::new(),
            other_thread: OnceLock::new(),
            view,
            memory: OnceLock::new(),
            proxy: Mutex::default(),
        }
    }

    /// jitsym itself.
    pub(crate) fn own() -> Option<Self> {
        // /proc may be that of an outer pid namespace.
        let link = std::fs::read_link("/proc/self").ok()?;
        let (task, _) = Self::identify(Pid(link.to_str()?.parse().ok()?))?;
        Some(Self::new(task, None)).filter(Self::refresh)
    }

    /// Every process in /proc.
    pub(crate) fn identify_all() -> std::io::Result<impl Iterator<Item = (Task, Stat)>> {
        let entries = std::fs::read_dir("/proc")?.map_while(Result::ok);
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Ok(pids.map(Pid).filter_map(Self::identify))
    }

    /// The process that now has this pid, or a thread with this id.
    pub(crate) fn identify(id: Pid) -> Option<(Task, Stat)> {
        let directory = proc_directory(id.0)?;
        let status = text_at(&directory, "status");
        let pid = Pid(proc::values(&status, "Tgid").next()?.parse().ok()?);
        if pid != id {
            return Self::identify(pid);
        }
        let stat = Stat::parse(&read_at(&directory, "stat").ok()?)?;
        if stat.is_zombie && proc::values(&status, "Threads").next() == Some("1") {
            return None;
        }
        let inner_pid = proc::values(&status, "NStgid")
            .next_back()
            .and_then(|pid| pid.parse().ok());
        let task = Task {
            pid,
            inner_pid: inner_pid.map_or(pid, Pid),
            start_boottime: start_boottime(&stat),
            exec_count: None,
            forked: stat.flags & FORKED_WITHOUT_EXEC != 0,
        };
        Some((task, stat))
    }

    /// Whether no process has this task's pid now. It never waits.
    pub(crate) fn is_gone(task: &Task) -> bool {
        let pid = rustix::process::Pid::from_raw(task.pid.0.cast_signed());
        pid.is_none_or(|pid| {
            rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH)
        })
    }

    pub(crate) fn task(&self) -> &Task {
        &self.task
    }

    fn directory(&self) -> Option<&OwnedFd> {
        if let Some(directory) = self.other_thread.get().or(self.directory.get()) {
            return Some(directory);
        }
        let directory = proc_directory(self.task.pid.0)?;
        let stat = Stat::parse(&read_at(&directory, "stat").ok()?)?;
        let found = Task {
            start_boottime: start_boottime(&stat),
            exec_count: None,
            ..self.task
        };
        if !found.is_same_process(&self.task) {
            return None;
        }
        Some(self.directory.get_or_init(|| directory))
    }

    fn view(&self) -> Option<Arc<View>> {
        lock(&self.view).clone()
    }

    /// Notes the process's root, user and namespaces as they are now. It says whether that worked.
    pub(crate) fn refresh(&self) -> bool {
        let through_other_thread = || {
            let directory = self.directory.get()?;
            let other = numbers_at(directory, "task")
                .into_iter()
                .find(|&tid| tid != self.task.pid.0)?;
            self.other_thread.set(proc_directory(other)?).ok()?;
            self.read_view()
        };
        let Some(view) = self.read_view().or_else(through_other_thread) else {
            return false;
        };
        *lock(&self.view) = Some(Arc::new(view));
        true
    }

    fn read_view(&self) -> Option<View> {
        let directory = self.directory()?;
        let open = |name, flags| rustix::fs::openat(directory, name, flags, Mode::empty()).ok();
        let mount_namespace = open("ns/mnt", OFlags::RDONLY | OFlags::CLOEXEC);
        let root = open("root", DIRECTORY)?;
        let user_namespace = rustix::fs::statat(directory, "ns/user", AtFlags::empty())
            .ok()
            .map(|stat| stat.st_ino);
        let is_own = user_namespace == *OWN_USER_NAMESPACE;
        let uid_map = if is_own {
            String::new()
        } else {
            text_at(directory, "uid_map")
        };
        Some(View {
            root,
            mount_namespace,
            user_namespace: (!is_own)
                .then(|| open("ns/user", OFlags::RDONLY | OFlags::CLOEXEC))
                .flatten(),
            time_offsets: TimeOffsets::parse(&text_at(directory, "timens_offsets")),
            working_directory: self.link("cwd"),
            deployment: cgroup::deployment(&text_at(directory, "cgroup")),
            credentials: Credentials::parse(&text_at(directory, "status"), &uid_map, is_own)?,
        })
    }

    pub(crate) fn deployment(&self) -> Deployment {
        let view = self.view();
        view.map(|it| it.deployment.clone()).unwrap_or_default()
    }

    pub(crate) fn working_directory(&self) -> Option<PathBuf> {
        self.view()?.working_directory.clone()
    }

    /// How far its monotonic clock is ahead of the kernel's, in nanoseconds.
    pub(crate) fn clock_offset(&self) -> i64 {
        self.view().map_or(0, |view| view.time_offsets.monotonic)
    }

    /// A file in its /proc directory, such as `cmdline`.
    pub(crate) fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        read_at(self.directory().ok_or(io::ErrorKind::NotFound)?, name)
    }

    /// Where a link in its /proc directory leads, such as `exe`.
    pub(crate) fn link(&self, name: &str) -> Option<PathBuf> {
        let target = rustix::fs::readlinkat(self.directory()?, name, Vec::new()).ok()?;
        Some(std::ffi::OsString::from_vec(target.into_bytes()).into())
    }

    /// Empty once it has exited.
    pub(crate) fn maps(&self) -> Vec<MapsEntry> {
        proc::parse_maps(&self.read("maps").unwrap_or_default())
    }

    /// Its open descriptors, and where each leads.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = (u32, PathBuf)> {
        let numbers = self
            .directory()
            .map(|directory| numbers_at(directory, "fd"));
        numbers
            .into_iter()
            .flatten()
            .filter_map(|number| Some((number, self.link(&format!("fd/{number}"))?)))
    }

    /// The flags that a descriptor was opened with.
    pub(crate) fn descriptor_flags(&self, descriptor: u32) -> Option<OFlags> {
        let info = text_at(self.directory()?, &format!("fdinfo/{descriptor}"));
        let flags = u32::from_str_radix(proc::values(&info, "flags").next()?, 8).ok()?;
        Some(OFlags::from_bits_retain(flags))
    }

    /// Reads its memory, which neither stops nor changes it. It returns how much was there.
    pub(crate) fn read_memory(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if self.memory.get().is_none() {
            let directory = self.directory().ok_or(io::ErrorKind::NotFound)?;
            let memory = rustix::fs::openat(
                directory,
                "mem",
                OFlags::RDONLY | OFlags::CLOEXEC,
                Mode::empty(),
            )?;
            let _ = self.memory.set(memory.into());
        }
        self.memory
            .get()
            .ok_or(io::ErrorKind::NotFound)?
            .read_at(buffer, address)
    }

    /// Exactly `length` bytes of its memory.
    pub(crate) fn memory(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        (length == 0 || self.read_memory(address, &mut bytes).ok()? == length).then_some(bytes)
    }

    /// The names of its threads. Empty once it has exited.
    pub(crate) fn thread_names(&self) -> impl Iterator<Item = String> {
        self.directory().into_iter().flat_map(|directory| {
            let name = move |tid| text_at(directory, &format!("task/{tid}/comm"));
            let tids = numbers_at(directory, "task").into_iter();
            tids.map(move |tid| name(tid).trim_end().to_owned())
        })
    }

    /// Signals this process, and never another that has taken its pid.
    pub(crate) fn signal(&self, signal: Signal) -> io::Result<()> {
        let pid = rustix::process::Pid::from_raw(self.task.pid.0.cast_signed());
        let pid = pid.ok_or(io::ErrorKind::NotFound)?;
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        // If the process is still there now, the pid was its own a moment ago.
        self.read("stat")?;
        Ok(rustix::process::pidfd_send_signal(pidfd, signal)?)
    }
}
