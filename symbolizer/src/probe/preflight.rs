//! Checks that this machine and this user can profile, before anything is loaded.

use std::fs::{self, File};
use std::io::{self, BufRead as _, BufReader};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::str::FromStr;

use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

use super::error::ProbeError;
use super::perf_event;
use crate::profile::Machine;
use crate::units::Pid;

const OLDEST_KERNEL: (u8, u8) = (5, 10);
/// Some per-CPU symbols, which come first, have an address of 0 for everyone.
const KALLSYMS_LINES: usize = 2000;

/// Whether /proc/kallsyms gives this user the symbols' addresses.
pub(crate) fn shows_kernel_addresses() -> io::Result<bool> {
    let lines = BufReader::new(File::open("/proc/kallsyms")?).lines();
    let mut lines = lines.map_while(Result::ok).take(KALLSYMS_LINES);
    Ok(lines.any(|line| line.starts_with('f')))
}

pub(crate) fn kernel_release() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

/// The first two numbers of the release. Vendors backport, so they say little of what a kernel can do.
pub(super) fn kernel_series() -> (u8, u8) {
    let release = kernel_release();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next().and_then(|it| it.parse().ok()).unwrap_or(0);
    (next(), next())
}

fn sysctl<T: FromStr>(name: &str) -> Option<T> {
    let text = fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}

/// Finds a better cause for a failure to load the first maps and programs.
pub(super) fn explain(error: ProbeError, is_recent: bool) -> ProbeError {
    let helper = BpfHelper::BPF_FUNC_probe_read_kernel;
    let may_read_kernel = is_helper_supported(ProgramType::RawTracePoint, helper);
    let is_limited = || getrlimit(Resource::Memlock).current.is_some();
    match error {
        ProbeError::Kernel { .. } if kernel_series() < OLDEST_KERNEL => {
            ProbeError::OldKernel(kernel_release())
        }
        ProbeError::Kernel { .. } if matches!(may_read_kernel, Ok(false)) => ProbeError::Lockdown,
        ProbeError::Denied { .. } if !is_recent && is_limited() => ProbeError::LockedMemory,
        other => other,
    }
}

/// Lifts the limit on locked memory until it is dropped. Before Linux 5.11, eBPF maps count against it.
pub(super) struct MemlockLifted(Rlimit);

impl MemlockLifted {
    pub(super) fn new() -> Self {
        let before = getrlimit(Resource::Memlock);
        let raise_to = |maximum| {
            let current = maximum;
            setrlimit(Resource::Memlock, Rlimit { current, maximum })
        };
        let _ = raise_to(None).or_else(|_| raise_to(before.maximum));
        Self(before)
    }
}

impl Drop for MemlockLifted {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::Memlock, self.0);
    }
}

pub(crate) fn check_privileges() -> Result<(), ProbeError> {
    let held =
        rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    if held.contains(CapabilitySet::SYS_ADMIN) {
        return Ok(());
    }
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    let missing: Vec<_> = needed
        .iter()
        .filter(|(one, _)| !held.contains(*one))
        .map(|(_, name)| *name)
        .collect();
    // Debian's and Ubuntu's kernels give the levels above 2 a meaning.
    let paranoia = sysctl("perf_event_paranoid").filter(|&level: &i32| level > 2);
    match paranoia {
        _ if !missing.is_empty() => Err(ProbeError::NoPrivileges(missing.join(" and "), paranoia)),
        Some(level) if perf_event::try_open().is_err() => Err(ProbeError::Paranoid(level)),
        _ => Ok(()),
    }
}

/// The inode number of jitsym's pid namespace, having checked that /proc speaks of the same one.
pub(crate) fn pid_namespace() -> Result<u32, ProbeError> {
    let status = fs::read("/proc/self/status").map_err(|_| ProbeError::ForeignProc)?;
    let status = String::from_utf8_lossy(&status);
    // /proc lists a process's pid in each namespace from its own down.
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    if pids.is_some_and(|pids| pids.split_whitespace().count() > 1) {
        return Err(ProbeError::ForeignProc);
    }
    let namespace = fs::metadata("/proc/self/ns/pid").map_err(|_| ProbeError::ForeignProc)?;
    Ok(namespace.ino() as u32)
}

/// The processes in a cgroup and below it.
pub(super) fn cgroup_members(cgroup: &Path) -> Vec<Pid> {
    let own = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let below = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
    let own = own.lines().filter_map(|line| line.parse().ok().map(Pid));
    own.chain(below.flat_map(|it| cgroup_members(&it.path())))
        .collect()
}

pub(crate) fn machine() -> Machine {
    let (system, boot) = (
        rustix::system::uname(),
        fs::read_to_string("/proc/sys/kernel/random/boot_id"),
    );
    let space = boot.ok().zip(pid_namespace().ok());
    Machine {
        architecture: system.machine().to_string_lossy().into(),
        name: system.nodename().to_string_lossy().into(),
        pid_space: space.map_or_else(String::new, |(boot, it)| format!("{} {it}", boot.trim())),
    }
}

pub(super) fn has_typed_task() -> bool {
    is_helper_supported(ProgramType::RawTracePoint, BpfHelper::BPF_FUNC_task_pt_regs)
        .unwrap_or(false)
}

pub(super) fn check_frequency(frequency: u32) -> Result<(), ProbeError> {
    match sysctl("perf_event_max_sample_rate") {
        Some(limit) if frequency > limit => Err(ProbeError::RateTooHigh(limit)),
        _ => Ok(()),
    }
}

pub(super) fn open_cgroup(path: &Path) -> Result<File, ProbeError> {
    let bad = |reason: String| ProbeError::BadCgroup {
        path: path.to_owned(),
        reason,
    };
    let directory = File::open(path).map_err(|error| bad(error.to_string()))?;
    let filesystem = rustix::fs::fstatfs(&directory).map_err(|error| bad(error.to_string()))?;
    match filesystem.f_type {
        _ if !path.is_dir() => Err(bad("it is not a directory".into())),
        libc::CGROUP2_SUPER_MAGIC => Ok(directory),
        libc::CGROUP_SUPER_MAGIC => Err(ProbeError::OldCgroup(path.to_owned())),
        _ => Err(bad("it is on another kind of filesystem".into())),
    }
}
